"""Times `ortops.infer_shapes` on deep symbolic graphs, beside onnx-shape-inference on the same graphs.

Usage: python -m benchmarks.shapes [NODES...]
"""

import sys
import time

import onnx
import onnx_ir
import onnx_shape_inference

import ortops

_BLOCK = """
    conv# = Conv<pads=[1, 1, 1, 1]>(IN, w)
    sum# = Add(conv#, IN)
    small# = MaxPool<kernel_shape=[3, 3], strides=[2, 2], pads=[1, 1, 1, 1]>(sum#)
    size# = Shape(sum#)
    map# = Resize(small#, , , size#)
    picked# = NonZero(flags)
    rows# = Transpose(picked#)
    boxes# = GatherND(rois, rows#)
    pooled# = ai.ortops.RoiPool<pooled_height=7, pooled_width=7>(small#, boxes#)
    flat# = Reshape(pooled#, flatten)
"""
_PEER_LIMIT = 5000


def build(nodes: int) -> onnx.ModelProto:
    """Blocks of ten nodes. Each has one of ours, and a size of its own that depends on data."""
    count = nodes // 10
    blocks = (_BLOCK.replace("#", str(index + 1)).replace("IN", f"map{index}") for index in range(count))
    return onnx.parser.parse_model(f"""
        <ir_version: 10, opset_import: ["": 18, "ai.ortops": 1]>
        deep (float[N, 8, H, W] map0, float[R, 5] rois, bool[R] flags, float[8, 8, 3, 3] w)
        => (float[] map{count}) <int64[2] flatten = {{-1, 392}}> {{ {"".join(blocks)} }}""")


def main(sizes: list[int]) -> None:
    ortops.infer_shapes(build(10))
    for nodes in sizes:
        model = build(nodes)
        start = time.perf_counter()
        ortops.infer_shapes(model)
        print(f"{nodes:>7} nodes  ortops {time.perf_counter() - start:6.2f} s", end="")
        if nodes <= _PEER_LIMIT:
            start = time.perf_counter()
            onnx_shape_inference.infer_symbolic_shapes(onnx_ir.from_proto(model), warn_on_missing=False)
            print(f"  onnx-shape-inference, skipping our nodes {time.perf_counter() - start:6.2f} s", end="")
        print()


if __name__ == "__main__":
    main([int(argument) for argument in sys.argv[1:]] or [500, 5000, 50000])
