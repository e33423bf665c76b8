"""The classifiers that a fleet's profiles may share: features [n, width] to logits."""

from itertools import pairwise

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn

from train.model.architecture import KERNEL, POOL, ClassifierSpec, last_positions
from train.model.fourier import QuickConv2d
from train.model.rp_layers import RPConv2d, RPLinear


class Block(nn.Module):
    def __init__(self, width: int, hidden: int) -> None:
        super().__init__()
        self.norm = nn.LayerNorm(width)
        self.up = nn.Linear(width, hidden)
        self.down = nn.Linear(hidden, width)

    def forward(self, features: Tensor) -> Tensor:
        change: Tensor = self.down(nn.functional.gelu(self.up(self.norm(features))))
        return features + change


class ResidualMLP(nn.Module):
    """Features [n, width] to logits [n, classes]."""

    def __init__(self, spec: ClassifierSpec) -> None:
        super().__init__()
        self.blocks = nn.Sequential(*(Block(spec.width, spec.hidden) for _ in range(spec.blocks)))
        self.norm = nn.LayerNorm(spec.width)
        self.head = nn.Linear(spec.width, spec.classes)

    def forward(self, features: Tensor) -> Tensor:
        logits: Tensor = self.head(self.norm(self.blocks(features)))
        return logits


def _residual(spec: ClassifierSpec) -> nn.Module:
    mlp = ResidualMLP(spec)
    if spec.n:
        for block in mlp.blocks:
            block.up = RPLinear(spec.width, spec.hidden, spec.n)
            block.down = RPLinear(spec.hidden, spec.width, spec.n)
    return mlp


def _dense(spec: ClassifierSpec) -> nn.Module:
    """The paper's fully connected network."""
    layers: list[nn.Module] = []
    for before, after in pairwise((spec.width, *spec.widths)):
        layers += RPLinear(before, after, spec.n) if spec.n else nn.Linear(before, after), nn.ReLU()
    return nn.Sequential(*layers, nn.Linear(spec.widths[-1], spec.classes))


class ToMaps(nn.Module):
    """Flat samples as [n, channels, rows, columns]. Moves no data."""

    def __init__(self, spec: ClassifierSpec) -> None:
        super().__init__()
        rows, columns, channels = spec.shape
        self.shape = (channels, rows, columns) if spec.channels_first else spec.shape
        self.order = (0, 1, 2, 3) if spec.channels_first else (0, 3, 1, 2)

    def forward(self, features: Tensor) -> Tensor:
        return features.reshape(-1, *self.shape).permute(self.order)


class FromMaps(nn.Module):
    """Maps as flat features, channels last, which is how a CPU has them."""

    def forward(self, maps: Tensor) -> Tensor:
        return maps.movedim(1, -1).flatten(1)


def _stage(spec: ClassifierSpec, before: int, after: int) -> nn.Sequential:
    """The paper pools last. Pooling first leaves the other two a quarter of the work.

    A signal is an image of one row, since every runtime's 2-D kernels are its fastest.
    """
    kernel, pool = ((1 if spec.shape[0] == 1 else size, size) for size in (KERNEL, POOL))
    same = (kernel[0] // 2, kernel[1] // 2)
    return nn.Sequential(
        RPConv2d(before, after, kernel, spec.n, approach=spec.approach, padding=same, bias=False)
        if spec.n
        else QuickConv2d(before, after, kernel),
        nn.MaxPool2d(pool, stride=(2, 2), padding=(pool[0] // 2, pool[1] // 2)),
        nn.BatchNorm2d(after),
        nn.ReLU(),
    )


def _convolutional(spec: ClassifierSpec) -> nn.Module:
    """The paper's CNN, on images or on windows of a signal."""
    channels, positions = spec.shape[-1], last_positions(spec.shape, len(spec.widths))
    return nn.Sequential(
        ToMaps(spec),
        *(_stage(spec, *pair) for pair in pairwise((channels, *spec.widths))),
        FromMaps(),
        nn.Linear(positions * spec.widths[-1], spec.hidden, bias=False),
        nn.BatchNorm1d(spec.hidden),
        nn.ReLU(),
        nn.Linear(spec.hidden, spec.classes),
    )


def build_classifier(spec: ClassifierSpec) -> nn.Module:
    return {"mlp": _residual, "dense": _dense, "cnn": _convolutional}[spec.family](spec)


def frozen_classifier(spec: ClassifierSpec, weights: dict[str, NDArray[np.float32]]) -> nn.Module:
    with torch.device("meta"):  # draws no random numbers
        classifier = build_classifier(spec)
    classifier.load_state_dict({k: torch.tensor(v) for k, v in weights.items()}, assign=True)
    return classifier.requires_grad_(False).eval()
