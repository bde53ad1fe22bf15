"""Which function translates which Paddle operator, and how the operator becomes its arguments."""

import inspect
import keyword
import re
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Any, TypeVar

from ortops.errors import OrtopsError
from ortops.paddle_format.program import Op

Function = TypeVar("Function", bound=Callable[..., Any])

_LEGACY_SPELLING = re.compile(r"(?P<name>\w+)\((?P<arguments>.*)\)(?: -> (?P<outputs>.+))?")

# Bookkeeping, the choice of device or library, and what only training, calibration or a server reads.
_NEVER_MATTER = re.compile(
    r"op_\w+|struct_name|stop_gradient|persistable|place|place_type|force_cpu|is_test|with_quant_attr"
    r"|use_(cudnn|mkldnn|onednn|quantizer|addto)|(mkldnn|onednn)_data_type|force_fp32_output"
    r"|workspace_size_MB|exhaustive_search|[xy]_data_format|[sS]cale_(x|y|in|in_eltwise|out|weights)"
    r"|fuse_(alpha|beta|brelu_threshold)|out_(threshold|min|max)|\w+\d_threshold|skip_quant|grad_inplace"
    r"|quantization_type|bit_length|(activation|weight)_bits|.+\.(min|max)|entry(_config)?|table_class"
)
# Fusions that Paddle's optimizer switches on, and parameter servers. They do not matter while they are off.
_MATTER_WHEN_SET = re.compile(
    r"fused?_\w+|act|is_distributed|remote_prefetch|table_names|epmap|height_sections|slot|trainer_id"
)


@dataclass(frozen=True)
class Translation:
    function: Callable[..., Any]
    # For a legacy operator: each argument's sources, the attributes' new names, and the result slots.
    sources: tuple[tuple[str, ...], ...] | None = None
    renamed: tuple[tuple[str, str], ...] = ()
    results: tuple[str, ...] = ()

    @cached_property
    def _signature(self) -> inspect.Signature:
        return inspect.signature(self.function)

    def unread(self, op: Op) -> list[str]:
        """The inputs and attributes of `op` that would be ignored, and might matter."""
        read = {source.rstrip("*") for sources in self.sources or () for source in sources}
        slots = [] if self.sources is None else [f"input {slot}" for slot in op.inputs if slot not in read]
        return slots + [
            f"attribute {name} = {value!r:.60}"
            for name, value in op.attributes.items()
            if name not in read and self._keyword(op, name) is None and not _harmless(name, value)
        ]

    def arguments(self, op: Op, graph: object, fetch: Callable[[str], Any]) -> inspect.BoundArguments:
        if self.sources is None:
            positional = [fetch(names[0]) if names else None for names in op.inputs.values()]
        else:
            positional = [_first_present(op, sources, fetch) for sources in self.sources]
        keywords = {key: value for name, value in op.attributes.items() if (key := self._keyword(op, name))}
        return self._signature.bind(graph, *positional, **keywords)

    def targets(self, op: Op) -> list[str | list[str] | None]:
        """The variables for the function's results, in order; a list stands for a list of tensors."""
        if self.sources is None:
            return [*op.writes]
        slots = [(op.outputs.get(slot.rstrip("*")), slot.endswith("*")) for slot in self.results]
        return [names if is_list or names is None else names[0] for names, is_list in slots]

    def _keyword(self, op: Op, attribute: str) -> str | None:
        name = dict(self.renamed).get(attribute, attribute + "_" * keyword.iskeyword(attribute))
        taken = len(op.inputs if self.sources is None else self.sources)
        return name if name in list(self._signature.parameters)[1 + taken :] else None


def _harmless(name: str, value: object) -> bool:
    return bool(_NEVER_MATTER.fullmatch(name) or (_MATTER_WHEN_SET.fullmatch(name) and not value))


def _first_present(op: Op, sources: tuple[str, ...], fetch: Callable[[str], Any]) -> Any:
    for source in sources:
        if names := op.inputs.get(source.rstrip("*")):
            values = [fetch(name) for name in names]
            return values if source.endswith("*") or len(values) > 1 else values[0]
        if source in op.attributes:
            return op.attributes[source]
    return None


_TRANSLATIONS: dict[tuple[str, bool], Translation] = {}


def translates(*spellings: str) -> Callable[[Function], Function]:
    """Registers a function as the translation of Paddle operators, in place of any earlier one.

    It is called with a `Graph`, the operator's inputs by position and its attributes by name, and returns
    the result, or a tuple of them. An attribute for which it has no parameter is refused.

    A bare name is an operator of .json files. One of .pdmodel files is spelt with its slots:
    `"top_k_v2(X, K|k, largest=is_max) -> Out Indices"`. `K|k` takes the first of these inputs or
    attributes that is present, `largest=is_max` passes an attribute under another name, and `X*` is a list
    of tensors. The result slot is `Out` unless given.
    """

    def register(function: Function) -> Function:
        for spelling in spellings:
            if re.fullmatch(r"[\w.]+", spelling):
                _TRANSLATIONS[spelling, False] = Translation(function)
            elif match := _LEGACY_SPELLING.fullmatch(spelling):
                _TRANSLATIONS[match["name"], True] = _legacy_translation(function, match)
            else:
                raise OrtopsError(f'expected "name" or "name(X, Y) -> Out", got {spelling!r}')
        return function

    return register


def _legacy_translation(function: Callable[..., Any], spelling: re.Match[str]) -> Translation:
    arguments = [argument.partition("=") for argument in spelling["arguments"].replace(",", " ").split()]
    return Translation(
        function,
        sources=tuple(tuple(name.split("|")) for name, _, attribute in arguments if not attribute),
        renamed=tuple((attribute, name) for name, _, attribute in arguments if attribute),
        results=tuple((spelling["outputs"] or "Out").split()),
    )


def find(op_type: str, is_legacy: bool) -> Translation | None:
    return _TRANSLATIONS.get((op_type, is_legacy))


def supported_operators() -> dict[str, list[str]]:
    """The names of the operators that have a translation, by file format."""
    return {
        suffix: sorted(name for name, is_legacy in _TRANSLATIONS if is_legacy == (suffix == ".pdmodel"))
        for suffix in (".json", ".pdmodel")
    }
