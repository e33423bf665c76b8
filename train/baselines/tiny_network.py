"""A design as a network to train, and then as the integers that a device would run."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn

from fewbytes.projection import Projection
from train.baselines.designs import Design, Layer
from train.baselines.task import MatrixInstructions
from train.fitting.pruning import due
from train.model.projection import Whitening
from train.model.quantise import quantise
from train.model.sparse import Covariance, SparseRows

_RIDGE, _RANK = 0.3, 128


def _read(maps: Tensor, picked: Tensor) -> Tensor:
    return maps.flatten(1).index_select(1, picked)[:, None, None] if len(picked) else maps


def _windows(maps: Tensor, layer: Layer) -> Tensor:
    """[n, rows, columns, channels] to [n, rows, columns, inputs], channel by channel."""
    for axis in (0, 1):
        maps = maps.unfold(1 + axis, layer.window[axis], layer.stride[axis])
    return maps.flatten(3)


def _means(maps: Tensor, layer: Layer) -> Tensor:
    return nn.functional.avg_pool2d(maps.movedim(3, 1), layer.window, layer.stride).movedim(1, 3)


def _centred(windows: Tensor) -> Tensor:
    inputs = windows.flatten(0, 2)
    return inputs - inputs.mean(dim=0)


def _whitening(windows: Tensor) -> Whitening:
    inputs = _centred(windows)
    _, values, directions = torch.svd_lowrank(inputs, min(_RANK, *inputs.shape))
    ridge = _RIDGE * inputs.square().sum() / inputs.shape[1] + 1e-6
    return Whitening(directions, (1 + values.square() / ridge).rsqrt() - 1)


class _Weights(nn.Module):
    """Trained behind a batch norm and, as W is, in softly whitened coordinates. Both fold in."""

    def __init__(self, layer: Layer, windows: Tensor | None) -> None:
        super().__init__()
        self.rows = nn.Parameter(torch.randn(layer.width, layer.inputs) / layer.inputs**0.5)
        self.norm = nn.BatchNorm1d(layer.width)
        nn.init.constant_(self.norm.bias, 0.5)  # so that few of these few units start silent
        self.whitening = None if windows is None else _whitening(windows)
        self.sparse = SparseRows(layer.width, layer.inputs, layer.kept) if layer.kept else None
        self._inputs: Covariance | None = None

    def _matrix(self) -> Tensor:
        if self.sparse and self.sparse.has_begun:
            return self.sparse.forward(self.rows)
        return self.whitening(self.rows) if self.whitening else self.rows

    @torch.no_grad()
    def prune(self, step: int, steps: int, windows: Callable[[], Tensor]) -> None:
        """As W is. Only a first layer's inputs stay as they are from one stage to the next."""
        if self.sparse and (counts := due(self.sparse, step, steps)):
            if not (self._inputs and self.whitening):
                self._inputs = Covariance.of(_centred(windows()))
            self.sparse.prune(self.rows, self._matrix(), self._inputs, *counts)

    def forward(self, windows: Tensor) -> Tensor:
        sums: Tensor = self.norm(windows.flatten(0, 2) @ self._matrix().T)
        return sums.view(*windows.shape[:3], -1)

    def folded(self) -> tuple[Tensor, Tensor]:
        norm: Any = self.norm
        gain = norm.weight * (norm.running_var + norm.eps).rsqrt()
        return self._matrix() * gain[:, None], norm.bias - gain * norm.running_mean


class TinyNetwork(nn.Module):
    """Maps of bytes, as floats, to logits [n, classes]."""

    def __init__(self, design: Design, ranking: Sequence[int], calibration: Tensor) -> None:
        super().__init__()
        self.design, self.parts = design, nn.ModuleList()
        self.picked = torch.tensor(ranking[: design.picked], dtype=torch.long)
        first = design.layers[0]
        maps = _read(calibration, self.picked) if first.width else _means(calibration, first)
        for layer in design.layers:
            if layer.width:
                self.parts.append(_Weights(layer, None if self.parts else _windows(maps, layer)))

    def _windows_of(self, layer_number: int, maps: Tensor) -> Tensor:
        maps, parts = _read(maps, self.picked), iter(self.parts)
        for layer in self.design.layers[:layer_number]:
            maps = next(parts)(_windows(maps, layer)).relu() if layer.width else _means(maps, layer)
        return _windows(maps, self.design.layers[layer_number])

    def forward(self, maps: Tensor) -> Tensor:
        logits: Tensor = self.parts[-1](self._windows_of(-1, maps))
        return logits.flatten(1)

    def prune(self, step: int, steps: int, maps: Tensor) -> None:
        """Call it after each step's update, with enough augmented maps for a covariance."""
        numbers = (number for number, layer in enumerate(self.design.layers) if layer.width)
        for number, part in zip(numbers, self.parts, strict=True):
            assert isinstance(part, _Weights)
            part.prune(step, steps, partial(self._windows_of, number, maps))


def _integer_step(maps: Tensor, layer: Layer, projection: Projection | None) -> Tensor:
    """Bytes to bytes. A hidden layer is the product's own projection, whose clamp is a ReLU."""
    windows = _windows(maps, layer)
    if projection is None:
        count = layer.inputs // layer.channels
        sums = windows.reshape(*windows.shape[:3], -1, count).sum(dim=4)
        return ((sums + count // 2) // count).byte()
    z = projection(windows.flatten(0, 2).numpy())
    return torch.from_numpy(z).view(*windows.shape[:3], -1)


@dataclass(frozen=True)
class IntegerNetwork:
    """int8 weights, one byte for each value between the layers, and 32-bit sums."""

    design: Design
    picked: Tensor  # positions in a flattened map, if it does not read them all
    projections: Sequence[Projection | None]  # for each layer; None for a mean

    def instructions(self, of_matrix: MatrixInstructions) -> int:
        """Each layer counts as a projection at each of its positions, and an addition as one."""
        return sum(
            layer.positions * (of_matrix(projection.weights) if projection else layer.inputs)
            for layer, projection in zip(self.design.layers, self.projections, strict=True)
        )

    def __call__(self, maps: Tensor) -> NDArray[np.int64]:
        """The class of each sample, from maps of bytes."""
        maps = _read(maps, self.picked)
        *hidden, (last, scores) = zip(self.design.layers, self.projections, strict=True)
        for layer, projection in hidden:
            maps = _integer_step(maps, layer, projection)
        assert scores is not None
        return np.asarray(scores.accumulate(_windows(maps, last).flatten(1).numpy()).argmax(axis=1))


@torch.no_grad()
def to_integers(network: TinyNetwork, calibration: Tensor) -> IntegerNetwork:
    """Each channel's byte spans what the channel reaches on these maps of bytes."""
    maps, parts = _read(calibration, network.picked), iter(network.parts)
    units = torch.ones(maps.shape[3])  # what 1 in each channel's byte stands for
    projections: list[Projection | None] = []
    for count, layer in enumerate(network.design.layers, 1):
        projection = None
        if layer.width:
            part = next(parts)
            assert isinstance(part, _Weights)
            weights, bias = part.folded()
            weights = weights * units.repeat_interleave(layer.inputs // layer.channels)
            inputs = _windows(maps, layer).flatten(0, 2)
            if count == len(network.design.layers):
                projections.append(_scores(weights, bias, inputs))
                break
            units = (inputs.float() @ weights.T + bias).amax(dim=0).clamp(min=1e-3) / 255
            units = units.maximum(weights.abs().amax(dim=1) / 63)  # a divisor is at least 2
            weights, bias = weights / units[:, None], bias / units + 0.5
            projection = quantise(weights.numpy(), bias.numpy(), inputs.numpy())
        projections.append(projection)
        maps = _integer_step(maps, layer, projection)
    return IntegerNetwork(network.design, network.picked, projections)


def _scores(weights: Tensor, bias: Tensor, inputs: Tensor) -> Projection:
    """All rows share one scale, so that their sums can be compared. The divisors go unused."""
    mean = inputs.float().mean(dim=0)
    centred = bias + weights @ mean
    largest_sum = 255 * weights.abs().sum(dim=1).max() + centred.abs().max()
    scale = min(127 / (weights.abs().max() + 1e-12), 2**29 / (largest_sum + 1e-12))
    rounded = (weights * scale).round()
    biases = (centred * scale - rounded @ mean).round().int()
    return Projection(rounded.char().numpy(), biases.numpy(), np.full(len(bias), 2, np.int32))
