"""Fixed kernels along time, whose outputs are counted. They need only additions and comparisons.

After MiniRocket (Dempster, Schmidt and Webb, 2021).
"""

from dataclasses import dataclass
from functools import cached_property
from typing import Any, ClassVar, NamedTuple

import numpy as np
from numpy.typing import NDArray

from fewbytes.errors import UserError
from fewbytes.front_ends.interface import Costs, Signal, in_words

TAPS = 9
LEVEL_BITS = 16
_CODE_BYTES = 1600
_FOR_AN_OUTPUT, _FOR_A_TOTAL, _FOR_NINE_TAPS, _FOR_A_BATCH = 25, 11, 41, 123
_FOR_A_SHARE, _FOR_A_READING, _FOR_A_MOVE = 62, 48, 6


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
            starts = range(0, kernel.reach + 1, kernel.dilation)
            taps = [series[kernel.channel, at + first : at + end : stride] for at in starts]
            total = taps[0] + taps[1]
            for tap in taps[2:]:
                total += tap
            shared[key] = taps, total
        taps, total = shared[key]
        a, b, c = (taps[at] for at in kernel.taps)
        output = a + b  # the rest is in place, which is quicker
        output += c
        output *= 3
        output -= total
        outputs.append(output)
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
    batch: ClassVar[int] = 64  # instants that the C filters together

    kernels: tuple[Kernel, ...]  # sorted, so that those with the same nine readings are adjacent
    thresholds: tuple[tuple[int, ...], ...]  # as many for each kernel, rising
    stride: int = 1

    def __post_init__(self) -> None:
        if (np.diff(self.thresholds) < 0).any():
            raise UserError("Each fixed filter's thresholds must rise.")

    @property
    def reach(self) -> int:
        return max(kernel.reach for kernel in self.kernels)

    @cached_property
    def settings(self) -> NDArray[np.unsignedinteger[Any]]:
        """[kernels, 5]: a channel, a dilation and three taps."""
        rows = np.array([(channel, dilation, *taps) for channel, dilation, taps in self.kernels])
        return rows.astype(np.min_scalar_type(rows.max()))

    @cached_property
    def quartets(self) -> NDArray[np.int32]:
        """Each kernel's thresholds, padded to whole fours with its last."""
        padding = (0, 0), (0, -len(self.thresholds[0]) % 4)
        return np.pad(np.array(self.thresholds, np.int32), padding, "edge")

    def held(self, time: int) -> int:
        """The instants that the C holds."""
        return min(time, self.reach + self.batch)

    def count_type(self, time: int) -> np.dtype[Any]:
        return np.min_scalar_type(max(self.positions(kernel, time) for kernel in self.kernels))

    @property
    def counts(self) -> int:
        return len(self.kernels) * len(self.thresholds[0])

    def positions(self, kernel: Kernel, time: int) -> int:
        return len(range(-kernel.reach % self.stride, time - kernel.reach, self.stride))

    def output_shape(self, signal: Signal) -> tuple[int, ...]:
        return 1, self.counts + signal.channels

    def __call__(self, levels: NDArray[Any]) -> NDArray[np.uint8]:
        n, time, channels = levels.shape
        x = np.empty((self.counts + channels, n), np.uint8)
        shares = x[: self.counts].reshape(len(self.kernels), len(self.thresholds[0]), n)
        count_type = self.count_type(time)
        for at, output in enumerate(kernel_outputs(self.kernels, levels, self.stride)):
            above = output > self.quartets[at, : shares.shape[1], None, None]
            counts = above.view(np.uint8).sum(axis=1, dtype=count_type)
            shares[at] = 255 * counts.astype(np.uint32) // len(output)
        x[self.counts :] = np.einsum("ntc->cn", levels, dtype=np.int64) // (time << LEVEL_BITS - 8)
        return x.T[:, None]

    def costs(self, signal: Signal) -> Costs:
        time, channels, passes = signal.time, signal.channels, self.quartets.shape[1] // 4
        groups = {kernel[:2]: kernel for kernel in self.kernels}.values()
        batches = -(-time // self.batch)
        totals = sum(self.positions(kernel, time) for kernel in groups)
        # Those totals are summed from nine taps which cannot be had from an earlier one.
        summed = totals
        if self.stride == 1:
            summed = sum(
                kernel.dilation * (batches - kernel.reach // self.batch) for kernel in groups
            )
        outputs = sum(self.positions(kernel, time) for kernel in self.kernels)
        counts_bytes = self.quartets.size * self.count_type(time).itemsize
        return Costs(
            flash_bytes=self.settings.nbytes + self.quartets.nbytes,
            code_bytes=_CODE_BYTES,
            ram_bytes=in_words(4 + counts_bytes + (5 + 2 * self.held(time)) * channels),
            plain=_FOR_AN_OUTPUT * passes * outputs
            + _FOR_A_TOTAL * totals
            + _FOR_NINE_TAPS * summed
            + _FOR_A_BATCH * batches * len(self.kernels)
            + _FOR_A_SHARE * self.counts
            + _FOR_A_READING * time * channels
            + _FOR_A_MOVE * self.reach * channels * max(0, batches - 1 - self.reach // self.batch),
        )

    def describe(self) -> str:
        return f"{len(self.kernels)} fixed filters, counted at {len(self.thresholds[0])} thresholds"

    def describe_output(self) -> str:
        return f"the {self.counts} counts of the filters, and then the mean of each channel"

    def to_json(self) -> dict[str, Any]:
        return {
            "kernels": self.settings.tolist(),
            "thresholds": [list(own) for own in self.thresholds],
            "stride": self.stride,
        }

    @classmethod
    def from_json(cls, fields: dict[str, Any]) -> "FixedFilters":
        kernels = (Kernel(c, dilation, tuple(taps)) for c, dilation, *taps in fields["kernels"])
        return cls(tuple(kernels), tuple(map(tuple, fields["thresholds"])), fields["stride"])
