"""Int8 forms of one calibrated model, with different layers left in float."""

import copy
from collections.abc import Collection, Iterable, Sequence
from pathlib import Path

import onnx
import onnx_ir as ir

from ortops.errors import OrtopsError
from ortops.graph.editing import Editor
from ortops.graph.files import PathLike, save_model
from ortops.inputs import Feeds
from ortops.quantization.calibration import calibrate
from ortops.quantization.layers import choose_nodes, last_convolutions
from ortops.quantization.qdq import insert_quantizers
from ortops.shapes import write_shapes


class Drafts:
    """Each draft replaces the one before it, in the folder that holds the model's weights."""

    def __init__(
        self,
        model: onnx.ModelProto,
        folder: Path,
        samples: Iterable[Feeds],
        excluded: Collection[str],
        full_range: bool,
        libraries: Sequence[PathLike],
    ) -> None:
        self._model, self._folder, self._excluded = model, folder, excluded
        self._highest_level = 127 if full_range else 64
        nodes = choose_nodes(Editor(model).graph, excluded)
        self.layers = [str(node.name) for node in nodes if node.op_type == "Conv"]
        if not self.layers:
            raise OrtopsError("nothing to quantize: the main graph has no float32 Conv with constant weights")
        self._statistics = calibrate(model, folder, nodes, samples, libraries)

    def write(self, in_float: Collection[str], *, heads_only: bool = False) -> Path:
        """With `heads_only`, the outputs are those of the last convolutions."""
        editor = Editor(model := copy.deepcopy(self._model))
        ir.external_data.set_base_dir(editor.graph, self._folder)
        if heads_only:
            editor.graph.outputs.clear()
            editor.graph.outputs.extend(
                node.outputs[0] for node in last_convolutions(editor.graph, set(self.layers))
            )
        nodes = choose_nodes(editor.graph, {*self._excluded, *in_float})
        insert_quantizers(editor, nodes, self._statistics, self._highest_level)
        editor.write_back()
        if not heads_only:
            write_shapes(model)
        save_model(model, path := self._folder / "int8.onnx", external_weights=True)
        return path
