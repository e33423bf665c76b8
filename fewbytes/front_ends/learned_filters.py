"""Learned int8 convolutions along time, whose outputs are pooled."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, ClassVar

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import NDArray

from fewbytes.errors import UserError
from fewbytes.front_ends.costs import DSP_CORES, Core, Work
from fewbytes.front_ends.interface import Mask, Signal, in_words

MAX_INPUTS = 512  # of one filter: float32 then holds every sum of products exactly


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

    def laid_out(self, core: Core) -> NDArray[Any]:
        """The weights, padded to fours both ways, as templates/front_ends/multiply/ reads them."""
        rows = self.weights.reshape(self.filters, -1)
        rows = np.pad(rows, [(0, -size % 4) for size in rows.shape])
        tiles = rows.reshape(len(rows) // 4, 4, -1, 4).swapaxes(1, 2)  # [.., 4 filters, 4 inputs]
        if core != "cortex-m4":
            return rows.ravel() if core == "cortex-m55" else tiles.ravel()
        pairs = 256 * tiles[:, :, ::2].astype("<i2") + tiles[:, :, 1::2]
        return np.asarray(pairs[..., [0, 2, 1, 3]].ravel().view("<u4"))

    def centred_bias(self, zero: int) -> NDArray[np.int32]:
        """For inputs from which zero has been subtracted."""
        return np.asarray(self.bias + zero * self.weights.sum(axis=(1, 2), dtype=np.int32))

    @property
    def inputs(self) -> int:
        return int(self.weights[0].size)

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
class Plan:
    """The learned filters as the C has them."""

    layers: tuple[Convolution, ...]
    places: NDArray[Any] | None  # of the last layer's filters among all, if some are left out
    core: Core

    @property
    def zero(self) -> int:
        """What is subtracted from each input, where signed bytes are quicker."""
        return 128 * (self.core in DSP_CORES)

    @property
    def window_bytes(self) -> int:
        """Of each layer's inputs, and then of the last one's outputs."""
        return sum(in_words(layer.inputs) for layer in self.layers) + self.layers[-1].filters

    @cached_property
    def tables(self) -> dict[str, NDArray[Any]]:
        sizes = [(it.inputs, it.filters, it.stride * it.weights.shape[2]) for it in self.layers]
        return {
            "layer_sizes": np.ravel(sizes).astype(np.min_scalar_type(np.max(sizes))),
            "filter_weights": np.concatenate([it.laid_out(self.core) for it in self.layers]),
            "filter_biases": np.concatenate([it.centred_bias(self.zero) for it in self.layers]),
            "filter_shifts": np.concatenate([it.shifts for it in self.layers]),
        } | ({} if self.places is None else {"filter_places": self.places})


@dataclass(frozen=True, eq=False)
class LearnedFilters:
    """Bytes [time, channels] through each layer in turn, to [slices + 1, filters].

    A row is the mean of the last layer's outputs in one slice of time, rounded down. The last row
    is their maximum over the whole sample.
    """

    name: ClassVar[str] = "learned_filters"
    level_bits: ClassVar[int] = 8
    keeps_time: ClassVar[bool] = False
    skips_channels: ClassVar[bool] = False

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

    def needs(self, signal: Signal) -> Mask:
        times = self.times(signal.time)
        needed = np.tile(signal.wanted_of(self.output_shape(signal)).any(axis=0), (times[-1], 1))
        for layer, time in zip(self.layers[::-1], times[-2::-1], strict=True):
            outputs, needed = needed, np.zeros((time, layer.weights.shape[2]), bool)
            for tap in range(layer.taps):
                needed[tap :: layer.stride][: len(outputs)] |= outputs @ (
                    layer.weights[:, tap] != 0
                )
        return needed

    def plan(self, signal: Signal, core: Core) -> Plan:
        """Without the last layer's unwanted filters, as far as they come in fours."""
        *earlier, last = self.layers
        wanted = signal.wanted_of(self.output_shape(signal)).any(axis=0)
        kept = np.sort(np.argsort(~wanted, kind="stable")[: in_words(max(1, int(wanted.sum())))])
        places = kept.astype(np.min_scalar_type(last.filters))
        if (last.filters - len(kept)) * last.inputs <= places.nbytes:
            return Plan(self.layers, None, core)
        fewer = replace(
            last, weights=last.weights[kept], bias=last.bias[kept], shifts=last.shifts[kept]
        )
        return Plan((*earlier, fewer), places, core)

    def work(self, signal: Signal, core: Core) -> Work:
        plan, times = self.plan(signal, core), self.times(signal.time)[1:]
        layers, pooled = list(zip(plan.layers, times, strict=True)), plan.layers[-1].filters
        fours = [(n * in_words(layer.filters) // 4, layer.inputs) for layer, n in layers]
        block = 16 if core == "cortex-m55" else 4
        return Work(
            flash_bytes=sum(table.nbytes for table in plan.tables.values()),
            ram_bytes=in_words(16 + 4 * len(layers) + plan.window_bytes + 5 * pooled),
            code={"learned filters": 1},
            steps={
                "filtered reading" if signal.value_bytes > 1 else "filtered byte": signal.time
                * signal.channels,
                "window": sum(times),
                "four filters": sum(n for n, _ in fours),
                "block of products": sum(n * -(-inputs // block) for n, inputs in fours),
                "pooled output": pooled * (times[-1] + 2 * self.slices),
            },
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
