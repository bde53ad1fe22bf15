"""Finding the layers that must stay in float."""

from collections.abc import Callable, Sequence

import numpy as np

from ortops.graph.files import PathLike
from ortops.inputs import Feeds
from ortops.quantization.drafts import Drafts
from ortops.runtime.opening import open_session
from ortops.runtime.session import CPU

# Each trial runs the whole model, so a deeper one has its layers tried in groups of neighbours.
_MOST_TRIALS = 128


def rank_layers(drafts: Drafts, samples: Sequence[Feeds], libraries: Sequence[PathLike]) -> dict[str, float]:
    """The relative error in the model's heads when a layer alone is int8, the worst first."""

    def heads(int8_layers: Sequence[str]) -> list[np.ndarray]:
        path = drafts.write(set(drafts.layers) - set(int8_layers), heads_only=True)
        session = open_session(path, "the quantized model", provider=CPU, libraries=libraries, optimize=False)
        return [head for feeds in samples for head in session.run(None, feeds)]

    exact, damage = heads([]), dict[str, float]()
    size = -(-len(drafts.layers) // _MOST_TRIALS)
    for start in range(0, len(drafts.layers), size):
        group = drafts.layers[start : start + size]
        damage |= dict.fromkeys(group, float(np.mean(list(map(_relative_error, heads(group), exact)))))
    return dict(sorted(damage.items(), key=lambda item: -item[1]))


def fewest_that_pass(passes: Callable[[int], bool], most: int) -> int | None:
    """A count from 1 to `most` that passes, by doubling and then halving the gap. 0 is known to fail."""
    failing, count = 0, min(1, most)
    while failing < count and not passes(count):
        failing, count = count, min(2 * count, most)
    if failing == count:
        return None
    while count - failing > 1 + count // 8:  # Closer than this, chance decides.
        middle = (failing + count) // 2
        failing, count = (failing, middle) if passes(middle) else (middle, count)
    return count


def _relative_error(got: np.ndarray, want: np.ndarray) -> float:
    """At most 1, which is also that of a head that got another number of boxes."""
    if got.shape != want.shape:
        return 1.0
    error = float(np.linalg.norm(got - want))
    return error and error / max(error, float(np.linalg.norm(want - want.mean())))
