"""Fixed kernels along time, whose outputs are counted. They need only additions and comparisons.

After MiniRocket (Dempster, Schmidt and Webb, 2021).
"""

from dataclasses import dataclass
from typing import Any, ClassVar, NamedTuple

import numpy as np
from numpy.typing import NDArray

from fewbytes.front_ends.interface import Costs, Signal

TAPS = 9
LEVEL_BITS = 16
_CODE_BYTES, _FOR_AN_OUTPUT, _FOR_A_THRESHOLD, _FOR_A_READING = 900, 60, 9, 30


class Kernel(NamedTuple):
    """Nine taps, a dilation apart, on one channel. Three of them are 2, and the others -1."""

    channel: int
    dilation: int
    taps: tuple[int, ...]  # the three, counted from the earliest

    @property
    def reach(self) -> int:
        """From its first tap to its last."""
        return (TAPS - 1) * self.dilation


def kernel_outputs(
    kernels: tuple[Kernel, ...], levels: NDArray[Any], stride: int
) -> list[NDArray[np.int32]]:
    """For levels [n, time, channels], each kernel's outputs [positions, n].

    A kernel is applied wherever it fits with its last tap on a multiple of the stride.
    """
    series = np.ascontiguousarray(levels.transpose(2, 1, 0), np.int32)
    shared: dict[tuple[int, int], tuple[list[NDArray[np.int32]], NDArray[np.int32]]] = {}
    outputs = []
    for kernel in kernels:
        if (key := kernel[:2]) not in shared:
            first, end = -kernel.reach % stride, series.shape[1] - kernel.reach
            tripled = 3 * series[kernel.channel]
            starts = range(0, kernel.reach + 1, kernel.dilation)
            taps = [tripled[start + first : start + end : stride] for start in starts]
            shared[key] = taps, sum(taps[1:], taps[0]) // 3
        taps, total = shared[key]
        a, b, c = (taps[tap] for tap in kernel.taps)
        outputs.append(a + b + c - total)
    return outputs


@dataclass(frozen=True)
class FixedFilters:
    """Levels [time, channels] to one row of bytes.

    For each kernel and each of its thresholds, 255 times the share of its outputs that exceed it,
    rounded down. Then the top byte of each channel's mean level.
    """

    name: ClassVar[str] = "fixed_filters"
    level_bits: ClassVar[int] = LEVEL_BITS
    keeps_time: ClassVar[bool] = False

    kernels: tuple[
        Kernel, ...
    ]  # sorted, so that those which share their nine readings are adjacent
    thresholds: tuple[tuple[int, ...], ...]  # as many for each kernel, rising
    stride: int = 1

    @property
    def counts(self) -> int:
        return len(self.kernels) * len(self.thresholds[0])

    def positions(self, kernel: Kernel, time: int) -> int:
        return len(range(-kernel.reach % self.stride, time - kernel.reach, self.stride))

    def output_shape(self, signal: Signal) -> tuple[int, ...]:
        return 1, self.counts + signal.channels

    def __call__(self, levels: NDArray[Any]) -> NDArray[np.uint8]:
        rows = [
            255 * (output > threshold).sum(axis=0, dtype=np.int32) // len(output)
            for output, own in zip(
                kernel_outputs(self.kernels, levels, self.stride), self.thresholds, strict=True
            )
            for threshold in own
        ]
        means = levels.sum(axis=1, dtype=np.int64) // (levels.shape[1] << LEVEL_BITS - 8)
        return np.concatenate([np.transpose(rows), means], axis=1).astype(np.uint8)[:, None]

    def costs(self, signal: Signal) -> Costs:
        outputs = sum(self.positions(kernel, signal.time) for kernel in self.kernels)
        held = (1 + max(kernel.reach for kernel in self.kernels)) * signal.channels
        return Costs(
            flash_bytes=8 * len(self.kernels) + 4 * self.counts,
            code_bytes=_CODE_BYTES,
            ram_bytes=2 * (held + self.counts) + 4 * signal.channels + 12,
            instructions=outputs * (_FOR_AN_OUTPUT + _FOR_A_THRESHOLD * len(self.thresholds[0]))
            + _FOR_A_READING * signal.time * signal.channels,
        )

    def describe(self) -> str:
        return f"{len(self.kernels)} fixed filters, counted at {len(self.thresholds[0])} thresholds"

    def describe_output(self) -> str:
        return f"the {self.counts} counts of the filters, and then the mean of each channel"

    def to_json(self) -> dict[str, Any]:
        return {
            "kernels": [[channel, dilation, *taps] for channel, dilation, taps in self.kernels],
            "thresholds": [list(own) for own in self.thresholds],
            "stride": self.stride,
        }

    @classmethod
    def from_json(cls, fields: dict[str, Any]) -> "FixedFilters":
        kernels = (Kernel(c, dilation, tuple(taps)) for c, dilation, *taps in fields["kernels"])
        return cls(tuple(kernels), tuple(map(tuple, fields["thresholds"])), fields["stride"])
