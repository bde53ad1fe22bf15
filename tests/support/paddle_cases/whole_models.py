"""Families of small networks, as Paddle's own tools save them."""

import numpy as np
import paddle

from support.paddle_cases import drawing
from support.paddle_cases.drawing import family

NAMES = {"model_filename": "model.pdmodel", "params_filename": "model.pdiparams"}


def network(d):
    paddle.disable_static()
    nn, d.feeds["image"] = paddle.nn, d.normal(2, 3, 6, 6)
    layers = nn.Conv2D(3, 4, 3), nn.ReLU(), nn.Conv2D(4, 4, 3, groups=4), nn.Flatten(), nn.Linear(16, 5)
    return nn.Sequential(*layers), [paddle.static.InputSpec([None, 3, 6, 6], "float32", "image")]


@family(before=(3, 0))
def quantized_in_training(d):
    net, specs = network(d)
    tool = paddle.quantization.ImperativeQuantAware(
        weight_quantize_type=d.choice(["abs_max", "channel_wise_abs_max"]),
        onnx_format=d.flag(),
    )
    tool.quantize(net)
    net(paddle.to_tensor(d.normal(4, 3, 6, 6)))
    net.eval()
    tool.save_quantized_model(net, str(d.folder / "model"), input_spec=specs)
    paddle.enable_static()


@family(before=(3, 0))
def quantized_by_calibration(d):
    from paddle.static.quantization import PostTrainingQuantization

    net, specs = network(d)
    net.eval()
    paddle.jit.save(net, str(d.folder / "model"), specs)
    paddle.enable_static()

    class Batches(paddle.io.DataLoader):
        def __init__(self):
            self.batches = [{"image": d.normal(2, 3, 6, 6)} for _ in range(2)]

        def __len__(self):
            return len(self.batches)

        def __iter__(self):
            return iter(self.batches)

    tool = PostTrainingQuantization(
        paddle.static.Executor(),
        str(d.folder),
        data_loader=Batches(),
        batch_nums=2,
        algo=d.choice(["abs_max", "avg", "min_max"]),
        quantizable_op_type=["conv2d", "depthwise_conv2d", "matmul_v2"],
        weight_quantize_type=d.choice(["abs_max", "channel_wise_abs_max"]),
        activation_quantize_type=d.choice(["range_abs_max", "moving_average_abs_max"]),
        onnx_format=d.flag(),
        **NAMES,
    )
    tool.quantize()
    tool.save_quantized_model(str(d.folder), **NAMES)


@family()
def text_recogniser(d):
    """A CRNN, with a buffer among its weights."""
    paddle.disable_static()

    class Recogniser(paddle.nn.Layer):
        def __init__(self):
            super().__init__()
            self.convolution = paddle.nn.Conv2D(3, 6, (8, 2), (8, 2))
            self.reader = d.choice([paddle.nn.LSTM, paddle.nn.GRU])(6, 5, 2, direction="bidirectional")
            self.register_buffer("mean", paddle.to_tensor(d.normal(3, 1, 1)), persistable=d.flag())

        def forward(self, image):
            return self.reader(self.convolution(image - self.mean).squeeze(2).transpose([0, 2, 1]))[0]

    net, d.feeds["image"] = Recogniser(), d.normal(2, 3, 8, 14)
    net.eval()
    specs = [paddle.static.InputSpec([None, 3, 8, None], "float32", "image")]
    paddle.jit.save(paddle.jit.to_static(net, specs, full_graph=True), str(d.folder / "model"))
    paddle.enable_static()


@family(since=(1, 8), before=(2, 0))
def first_yolo(d):
    """The layers of a YOLOv3 and of a classifier, as `fluid.layers` builds them."""
    layers = drawing.fluid.layers
    image, size = d.input(d.normal(2, 3, 16, 16), [1]), d.input(np.int32([[30, 50], [41, 27]]), [1])
    x = layers.leaky_relu(layers.batch_norm(layers.conv2d(image, 8, 3, 2, 1), is_test=True), 0.1)
    coarse = layers.resize_nearest(layers.pool2d(x, 2, pool_stride=2), scale=2.0)
    x = layers.conv2d(layers.concat([x, coarse], 1), 14, 1)
    boxes, scores = layers.yolo_box(x, size, [10, 13, 16, 30], 2, 0.01, 2)
    detections = layers.multiclass_nms(boxes, layers.transpose(scores, [0, 2, 1]), 0.1, 50, 10, 0.45, False)
    pooled = layers.dropout(layers.pool2d(x, pool_type="avg", global_pooling=True), 0.2, is_test=True)
    return detections, layers.fc(pooled, 3, act="softmax"), layers.conv2d_transpose(x, 2, None, 2, stride=2)
