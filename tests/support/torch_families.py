"""Today's detector families in shrunken configurations, with random weights whose results are not tied."""

from types import SimpleNamespace

import torch
from torch import nn

from support.torch_models import picture

_DECODER = {"d_model": 32, "decoder_layers": 2, "decoder_ffn_dim": 32, "num_queries": 20, "num_labels": 5}
_ENCODER = {"encoder_layers": 1, "encoder_ffn_dim": 32, "encoder_attention_heads": 2}
_HYBRID = {"encoder_hidden_dim": 32, "encoder_in_channels": [16, 24, 32], "decoder_in_channels": [32] * 3}


def pictures(batch, height, width):
    return torch.stack([picture(height, width, seed) for seed in range(batch)])


def _swin(transformers, stages):
    return transformers.SwinConfig(
        embed_dim=16, depths=[2, 1, 1, 1], num_heads=[1, 2, 2, 2], out_indices=stages
    )


def _configuration(transformers, name):
    resnet = {"embedding_size": 8, "hidden_sizes": [8, 16, 24, 32], "depths": [1] * 4, "layer_type": "basic"}
    resnet["out_indices"] = [2, 3, 4]
    common = _DECODER | _ENCODER | {"decoder_attention_heads": 2}
    match name:
        case "RTDetr" | "RTDetrV2":
            return common | _HYBRID | {"backbone_config": transformers.RTDetrResNetConfig(**resnet)}
        case "DFine":
            backbone = transformers.HGNetV2Config(
                stem_channels=[3, 8, 8],
                stage_in_channels=[8, 8, 16, 24],
                stage_mid_channels=[8] * 4,
                stage_out_channels=resnet["hidden_sizes"],
                hidden_sizes=resnet["hidden_sizes"],
                stage_num_blocks=[1] * 4,
                stage_numb_of_layers=[1] * 4,
                out_indices=[2, 3, 4],
            )
            return common | _HYBRID | {"backbone_config": backbone, "depth_mult": 0.34}
        case "DeformableDetr":
            two_stages = {"two_stage": True, "with_box_refine": True, "two_stage_num_proposals": 20}
            return common | two_stages | {"backbone_config": transformers.ResNetConfig(**resnet)}
        case "RfDetr":
            backbone = transformers.RfDetrDinov2Config(
                hidden_size=32,
                num_hidden_layers=3,
                num_attention_heads=2,
                patch_size=16,
                image_size=128,
                num_windows=2,
                out_indices=[2, 3],
            )
            heads = {"decoder_self_attention_heads": 2, "decoder_cross_attention_heads": 2}
            return _DECODER | heads | {"backbone_config": backbone, "group_detr": 2}
        case "GroundingDino":
            text = transformers.BertConfig(
                vocab_size=2000,
                hidden_size=32,
                num_hidden_layers=1,
                num_attention_heads=2,
                intermediate_size=32,
            )
            return common | {"backbone_config": _swin(transformers, [2, 3, 4]), "text_config": text}
        case "Mask2Former":
            return {
                "backbone_config": _swin(transformers, [1, 2, 3, 4]),
                **dict.fromkeys(["feature_size", "mask_feature_size", "hidden_dim"], 32),
                **dict.fromkeys(["encoder_feedforward_dim", "dim_feedforward"], 32),
                **{"encoder_layers": 1, "decoder_layers": 3, "num_attention_heads": 2},
                **{"num_queries": 20, "num_labels": 5},
            }


class Heads(nn.Module):
    """The two outputs that post-processing reads."""

    def __init__(self, net, names):
        super().__init__()
        self.net, self.names = net, names

    def forward(self, pixel_values, input_ids=None):
        outputs = self.net(pixel_values, **{} if input_ids is None else {"input_ids": input_ids})
        return {name: outputs[name] for name in self.names}


def inputs_for(name, batch, height, width, phrases=2):
    images = pictures(batch, height, width)
    if name != "GroundingDino":
        return (images,)
    # BERT's tokens for the start, a full stop and the end.
    words = [token for phrase in range(phrases) for token in (*range(1100, 1101 + phrase), 1012)]
    return images, torch.tensor([[101, *words, 102]] * batch)


def from_transformers(name):
    import transformers

    torch.manual_seed(0)
    task, outputs = "ForObjectDetection", ["logits", "pred_boxes"]
    if name == "Mask2Former":
        task, outputs = "ForUniversalSegmentation", ["class_queries_logits", "masks_queries_logits"]
    configuration = getattr(transformers, f"{name}Config")(**_configuration(transformers, name))
    module = Heads(getattr(transformers, name + task)(configuration), outputs)
    return enlivened(module, inputs_for(name, 1, 160, 192))


def from_ultralytics(name, batch=1):
    """The model inside its NMS wrapper, set up as Ultralytics' own exporter does."""
    from ultralytics import YOLO
    from ultralytics.engine.exporter import NMSModel

    torch.manual_seed(0)
    net = YOLO(f"{name}.yaml")
    net.model.task = net.task
    net = net.model.eval().fuse(verbose=False)
    vars(net.model[-1]).update(dynamic=True, export=True, format="onnx", xyxy=True)
    # With more gain, scores saturate at 1 and tie, and each library's rounding of the sigmoid picks the rows.
    enlivened(net, (pictures(2, 160, 192),), gain=0.3)
    settings = {"conf": 0.25, "iou": 0.5, "max_det": 30, "agnostic_nms": False, "opset": 18}
    return NMSModel(net, SimpleNamespace(format="onnx", dynamic=True, batch=batch, **settings))


def enlivened(module, inputs, gain=1.0):
    """Fresh weights that keep each layer's output near 1. The initial ones let the image fade away."""
    layers = [part for part in module.modules() if isinstance(part, nn.Conv2d | nn.Linear)]
    scaled = set()

    def scale(layer, _, output):
        if layer not in scaled and output.any():
            scaled.add(layer)
            factor = gain / output.square().mean().sqrt()
            for parameter in layer.parameters():
                parameter *= factor
            return output * factor

    with torch.no_grad():
        for layer in layers:
            nn.init.kaiming_normal_(layer.weight)
            if layer.bias is not None:
                nn.init.normal_(layer.bias, std=0.1)
        hooks = [layer.register_forward_hook(scale) for layer in layers]
        module.eval()(*inputs)
    for hook in hooks:
        hook.remove()
    return module
