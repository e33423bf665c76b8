"""FLOPs and parameters as the paper counts them, read off the networks that we really build."""

from typing import Any

import torch
from torch import Tensor, nn

from train.model.architecture import ClassifierSpec
from train.model.classifiers import build_classifier
from train.model.rp_layers import RPConv2d, RPLayer, RPLinear


def paper_counts(spec: ClassifierSpec) -> tuple[int, int]:
    """FLOPs and parameters of a CNN's convolutions, or of a dense network's hidden layers.

    A multiply-add is two FLOPs, in the factored form. A counts in the FLOPs only. Biases and
    batch norm count in neither.
    """
    flops = parameters = 0

    def count(layer: Any, _: object, output: Tensor) -> None:
        nonlocal flops, parameters
        is_projected = isinstance(layer, RPLayer)
        weights = (layer.U if is_projected else layer.weight).numel()
        flops += 2 * (layer.factored_macs if is_projected else weights) * output[0, 0].numel()
        parameters += weights

    kinds = (nn.Conv2d, RPConv2d) if spec.family == "cnn" else (nn.Linear, RPLinear)
    with torch.device("meta"):
        network = build_classifier(spec).eval()
        *hidden, _head = network.modules()
        for layer in hidden:
            if isinstance(layer, kinds):
                layer.register_forward_hook(count)
        network(torch.empty(1, spec.width))
    return flops, parameters
