"""Learned int8 convolutions along time, whose outputs are pooled."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any, ClassVar

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import NDArray

from fewbytes.errors import UserError
from fewbytes.front_ends.interface import Costs, Signal, in_words

MAX_INPUTS = 512  # of one filter: float32 then holds every sum of products exactly
_CODE_BYTES, _CODE_BYTES_A_LAYER = 1100, 120
_FOR_A_TILE, _FOR_AN_OUTPUT, _FOR_A_WINDOW, _FOR_POOLING, _FOR_A_READING = 97, 41, 122, 5, 18


@dataclass(frozen=True, eq=False)
class Convolution:
    """y = clamp((weights · x + bias) >> shift, 0, 255), wherever all taps fit, a stride apart."""

    weights: NDArray[np.int8]  # [filters, taps, channels], -127..127
    bias: NDArray[np.int32]  # [filters], within ±2^30
    shifts: NDArray[np.uint8]  # [filters], 0..24
    stride: int

    def __post_init__(self) -> None:
        if self.weights[0].size > MAX_INPUTS:
            raise UserError(f"A learned filter may have up to {MAX_INPUTS} weights.")

    @cached_property
    def tiles(self) -> NDArray[np.int8]:
        """The weights as the C reads them: [filters / 4, inputs / 4, 4 filters, 4 inputs]."""
        rows = self.weights.reshape(self.filters, -1)
        rows = np.pad(rows, [(0, -size % 4) for size in rows.shape])
        return rows.reshape(len(rows) // 4, 4, -1, 4).swapaxes(1, 2)

    @property
    def filters(self) -> int:
        return len(self.weights)

    @property
    def taps(self) -> int:
        return int(self.weights.shape[1])

    def positions(self, time: int) -> int:
        return (time - self.taps) // self.stride + 1

    @cached_property
    def _columns(self) -> NDArray[np.float32]:
        return self.weights.reshape(self.filters, -1).T.astype(np.float32)

    def __call__(self, x: NDArray[Any]) -> NDArray[np.uint8]:
        """Bytes [n, time, channels] to [n, positions, filters]."""
        inputs, step = len(self._columns), self.stride * x.shape[2]
        windows = sliding_window_view(x.reshape(len(x), -1), inputs, axis=1)[:, ::step]
        sums = windows.astype(np.float32).reshape(-1, inputs) @ self._columns
        y = (sums.astype(np.int32) + self.bias >> self.shifts).clip(0, 255)
        return np.asarray(y, np.uint8).reshape(len(x), -1, self.filters)

    def to_json(self) -> dict[str, Any]:
        return {
            "taps": self.taps,
            "stride": self.stride,
            "weights": [row.tobytes().hex() for row in self.weights],
            "bias": self.bias.tolist(),
            "shifts": self.shifts.tolist(),
        }

    @classmethod
    def from_json(cls, fields: dict[str, Any]) -> "Convolution":
        weights = np.frombuffer(bytes.fromhex("".join(fields["weights"])), np.int8)
        return cls(
            weights.reshape(len(fields["bias"]), fields["taps"], -1),
            np.array(fields["bias"], np.int32),
            np.array(fields["shifts"], np.uint8),
            fields["stride"],
        )


@dataclass(frozen=True, eq=False)
class LearnedFilters:
    """Bytes [time, channels] through each layer in turn, to [slices + 1, filters].

    A row is the mean of the last layer's outputs in one slice of time, rounded down. The last row
    is their maximum over the whole sample.
    """

    name: ClassVar[str] = "learned_filters"
    level_bits: ClassVar[int] = 8
    keeps_time: ClassVar[bool] = False

    layers: tuple[Convolution, ...]
    slices: int  # at most the last layer's positions

    def times(self, time: int) -> list[int]:
        """The instants that each layer takes, and then those that the last one gives."""
        times = [time]
        for layer in self.layers:
            times.append(layer.positions(times[-1]))
        return times

    def bounds(self, time: int) -> list[int]:
        """Slice s is of the last layer's positions from bounds[s] to just before bounds[s + 1]."""
        return [self.times(time)[-1] * s // self.slices for s in range(self.slices + 1)]

    def output_shape(self, signal: Signal) -> tuple[int, ...]:
        return self.slices + 1, self.layers[-1].filters

    def __call__(self, levels: NDArray[Any]) -> NDArray[np.uint8]:
        y, bounds = levels, self.bounds(levels.shape[1])
        for layer in self.layers:
            y = layer(y)
        means = np.add.reduceat(y, bounds[:-1], axis=1, dtype=np.int32) // np.diff(bounds)[:, None]
        return np.concatenate([means, y.max(axis=1, keepdims=True)], axis=1).astype(np.uint8)

    def costs(self, signal: Signal) -> Costs:
        layers = list(zip(self.layers, self.times(signal.time)[1:], strict=True))
        windows = sum(4 * layer.tiles.shape[1] for layer in self.layers)
        last, pooled = layers[-1]
        return Costs(
            flash_bytes=sum(layer.tiles.size + 5 * layer.filters for layer in self.layers),
            code_bytes=_CODE_BYTES + _CODE_BYTES_A_LAYER * len(layers),
            ram_bytes=in_words(12 + 4 * len(layers) + windows + 5 * last.filters),
            plain=_FOR_A_READING * signal.time * signal.channels
            + sum(n * (_FOR_AN_OUTPUT * layer.filters + _FOR_A_WINDOW) for layer, n in layers)
            + _FOR_POOLING * last.filters * (pooled + 4 * self.slices),
            packed=sum(_FOR_A_TILE * n * layer.tiles.size // 16 for layer, n in layers),
        )

    def describe(self) -> str:
        widths = " and ".join(str(layer.filters) for layer in self.layers)
        return f"learned filters, in layers of {widths}"

    def describe_output(self) -> str:
        filters = self.layers[-1].filters
        return f"the means of {filters} filters in {self.slices} slices of time, then their maxima"

    def to_json(self) -> dict[str, Any]:
        return {"layers": [layer.to_json() for layer in self.layers], "slices": self.slices}

    @classmethod
    def from_json(cls, fields: dict[str, Any]) -> "LearnedFilters":
        return cls(tuple(map(Convolution.from_json, fields["layers"])), fields["slices"])
