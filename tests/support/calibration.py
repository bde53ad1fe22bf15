"""Makes a detector with random weights behave like a trained one on a few photos.

Left as initialised, a detector gives nearly the same score everywhere, and so tests nothing.
"""

import torch
from torch import nn


def smooth_convolutions(model):
    """Makes kernels partly blurs, so that neighbouring anchors agree and masks are blobs."""
    for layer in model.modules():
        if isinstance(layer, nn.Conv2d | nn.ConvTranspose2d) and layer.kernel_size[0] > 1:
            detail = 0 if isinstance(layer, nn.ConvTranspose2d) else 2.5
            weight = layer.weight.data
            weight.copy_(weight[..., :1, :1] + detail * weight.roll(1, 0))


@torch.no_grad()
def calibrate(model, images, spreads):
    """Fits every batch norm to the images, and gives each layer in `spreads` outputs of a (mean, deviation).

    Returns the input of each of those layers.
    """
    inputs = {}

    def normalise(norm, arguments):
        variance, mean = torch.var_mean(arguments[0], (0, 2, 3))
        norm.running_mean, norm.running_var = mean, variance
        # Activations stay in their nearly straight part. A deep random network would otherwise be chaotic,
        # and amplify rounding errors as no trained one does.
        nn.init.constant_(norm.weight, 0.6)
        nn.init.constant_(norm.bias, 0.6)

    def spread(layer, arguments, output):
        deviation, mean = torch.std_mean(_rows(layer, output), (0, 1))
        wanted_mean, wanted_deviation = spreads[layer]
        gain = wanted_deviation / deviation
        layer.weight *= gain.view(-1, *[1] * (layer.weight.dim() - 1))
        layer.bias.copy_((layer.bias - mean) * gain + wanted_mean)
        inputs[layer] = arguments[0]
        return layer.forward(arguments[0])

    norms = [layer for layer in model.modules() if isinstance(layer, nn.BatchNorm2d)]
    hooks = [norm.register_forward_pre_hook(normalise) for norm in norms]
    hooks += [layer.register_forward_hook(spread) for layer in spreads]
    model.eval()(images)
    for hook in hooks:
        hook.remove()
    return inputs


def fit_scores(layers, inputs, passing, *, softmax=False):
    """Tunes the layers that give class logits, until about `passing` anchors of each image score over 0.25.

    With `softmax` the last class is the background.
    """
    features = [_rows(layer, inputs[layer]) for layer in layers]
    centres = [each.mean((0, 1)) for each in features]
    features = [each - centre for each, centre in zip(features, centres, strict=True)]
    weights = [layer.weight.detach().flatten(1).clone().requires_grad_() for layer in layers]
    biases = [(layer.bias + w @ c).detach() for layer, w, c in zip(layers, weights, centres, strict=True)]
    shift = torch.zeros((), requires_grad=True)
    shifted = torch.ones_like(biases[0])
    shifted[-1] = 0 if softmax else 1
    ranks = torch.arange(3 * passing) / passing
    wanted = torch.logit(torch.tensor(0.25)) + 3.3 * (1 - ranks.sqrt())
    step = 0.03 * weights[0].std().item()
    optimizer = torch.optim.Adam([{"params": weights, "lr": step}, {"params": [shift], "lr": 0.1}])
    schedule = torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, 120)
    for _ in range(120):
        logits = torch.cat([f @ w.T + b for f, w, b in zip(features, weights, biases, strict=True)], 1)
        logits = logits + shift * shifted
        best = logits.softmax(2)[..., :-1].max(2).values.logit(1e-6) if softmax else logits.max(2).values
        optimizer.zero_grad()
        (best.topk(len(wanted)).values - wanted).square().mean().backward()
        optimizer.step()
        schedule.step()
    with torch.no_grad():
        for layer, weight, bias, centre in zip(layers, weights, biases, centres, strict=True):
            layer.weight.copy_(weight.view_as(layer.weight))
            layer.bias.copy_(bias + shift * shifted - weight @ centre)


def _rows(layer, tensor):
    """`[N, anchors, channels]`."""
    return tensor.flatten(2).mT if isinstance(layer, nn.Conv2d) else tensor
