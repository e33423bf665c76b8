"""Random-projection layers for your own torch models."""

import copy
from collections.abc import Iterable

import torch
from torch import nn

from fewbytes.errors import UserError
from train.model.rp_layers import RPConv1d, RPConv2d, RPLayer, RPLinear

__all__ = ["RPConv1d", "RPConv2d", "RPLinear", "convert", "to_plain"]


def _converted(name: str, layer: nn.Module, n: int, approach: int) -> RPLayer:
    new: RPLayer
    if isinstance(layer, nn.Linear):
        new = RPLinear(layer.in_features, layer.out_features, n, layer.bias is not None)
    elif not isinstance(layer, nn.Conv1d | nn.Conv2d):
        raise UserError(f"{name!r} is a {type(layer).__name__}; name a Linear, Conv1d or Conv2d.")
    elif layer.groups != 1 or layer.padding_mode != "zeros":
        raise UserError(f"{name!r} has groups or is not padded with zeros; leave it out.")
    else:
        new = (RPConv1d if isinstance(layer, nn.Conv1d) else RPConv2d)(
            layer.in_channels,
            layer.out_channels,
            layer.kernel_size,
            n,
            approach=approach,
            stride=layer.stride,
            padding=layer.padding,
            dilation=layer.dilation,
            bias=layer.bias is not None,
        )
    new.to(layer.weight).train(layer.training)
    with torch.no_grad():
        fixed = new.A.flatten(1).double()
        rows = layer.weight.reshape(-1, fixed.shape[1]).double()
        new.U.copy_((rows @ torch.linalg.pinv(fixed)).reshape(new.U.shape))
        if new.bias is not None and layer.bias is not None:
            new.bias.copy_(layer.bias)
    return new


def _with_layers(model: nn.Module, new: dict[nn.Module, nn.Module]) -> nn.Module:
    """A copy of the model with these layers replaced, wherever each is used."""
    return copy.deepcopy(model, {id(old): layer for old, layer in new.items()})


def convert(model: nn.Module, layers: Iterable[str], n: int, *, approach: int = 1) -> nn.Module:
    """A copy of the model in which the named layers are random-projection layers.

    Names are those of model.named_modules(). Each U starts where U·A is nearest to the old weight,
    which loses all of it that A does not span, so train the copy.
    """
    modules, new = dict(model.named_modules(remove_duplicate=False)), {}
    for name in [layers] if isinstance(layers, str) else layers:
        if name not in modules:
            raise UserError(f"The model has no layer {name!r}; see its named_modules().")
        new[modules[name]] = _converted(name, modules[name], n, approach)
    return _with_layers(model, dict(new))


def to_plain(model: nn.Module) -> nn.Module:
    """A copy for inference and export, with ordinary layers for the random-projection ones."""
    readers = nn.MultiheadAttention, nn.TransformerEncoderLayer  # they need a layer's weight
    kept = {layer for m in model.modules() if isinstance(m, readers) for layer in m.children()}
    layers = (m for m in model.modules() if isinstance(m, RPLayer) and m not in kept)
    return _with_layers(model, {layer: layer.plain() for layer in layers})
