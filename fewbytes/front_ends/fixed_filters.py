"""Fixed kernels along time, whose outputs are counted. They need only additions and comparisons.

After MiniRocket (Dempster, Schmidt and Webb, 2021).
"""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from itertools import groupby
from typing import Any, ClassVar, NamedTuple

import numpy as np
from numpy.typing import NDArray

from fewbytes.errors import UserError
from fewbytes.front_ends.costs import DSP_CORES, Core, Work
from fewbytes.front_ends.interface import Mask, Signal

TAPS = 9
LEVEL_BITS = 12  # so that an output fits a halfword
_TOP = (1 << LEVEL_BITS) - 1


class Kernel(NamedTuple):
    """Nine taps, a dilation apart, on one channel. Three of them are 2, and the others -1."""

    channel: int
    dilation: int
    taps: tuple[int, ...]  # the three, counted from the earliest

    @property
    def reach(self) -> int:
        """From its first tap to its last."""
        return (TAPS - 1) * self.dilation


def _outputs(
    kernels: tuple[Kernel, ...], levels: NDArray[Any], stride: int
) -> Iterator[NDArray[np.int16]]:
    series = np.ascontiguousarray(levels.astype(np.int16).transpose(2, 1, 0))
    for (channel, dilation), group in groupby(kernels, lambda kernel: kernel[:2]):
        reach = (TAPS - 1) * dilation
        first, end = -reach % stride, series.shape[1] - reach
        starts = range(0, reach + 1, dilation)
        taps = [series[channel, at + first : at + end : stride] for at in starts]
        total = taps[0] + taps[1]  # which may wrap, and is right again in each output
        for tap in taps[2:]:
            total += tap
        for kernel in group:
            a, b, c = (taps[at] for at in kernel.taps)
            output = a + b  # the rest is in place, which is quicker
            output += c
            output *= 3
            output -= total
            yield output


def kernel_outputs(
    kernels: tuple[Kernel, ...], levels: NDArray[Any], stride: int
) -> list[NDArray[np.int16]]:
    """For levels [n, time, channels], each kernel's outputs [positions, n].

    A kernel is applied wherever it fits with its last tap on a multiple of the stride.
    """
    return list(_outputs(kernels, levels, stride))


class Tally(NamedTuple):
    """One pass of the C over a kernel's outputs, for one to four adjacent thresholds."""

    kernel: Kernel
    place: int  # of its first byte
    thresholds: list[int]


@dataclass(frozen=True, eq=False)
class Plan:
    """The fixed filters as the C has them: see templates/front_ends/fixed_filters.c.jinja."""

    tallies: list[Tally]
    channels: Mask  # that it scales
    batch: int  # columns that are filtered together; a column is a stride's worth of instants
    back: int  # the columns before a batch that its kernels reach
    columns: int  # that it holds
    count_type: np.dtype[Any]
    sum_type: np.dtype[Any]  # of a channel's levels

    @property
    def groups(self) -> list[list[Tally]]:
        """Those of one channel and dilation, which share the sums of their nine taps."""
        return [list(own) for _, own in groupby(self.tallies, lambda tally: tally.kernel[:2])]

    @property
    def rests(self) -> int:
        """The sums of nine taps that it holds, in whole vectors."""
        return -(-min(self.batch, self.columns) // 8) * 8

    @property
    def widths(self) -> list[int]:
        return sorted({len(tally.thresholds) for tally in self.tallies})

    @cached_property
    def tables(self) -> dict[str, NDArray[Any]]:
        groups = np.ravel([(*own[0].kernel[:2], len(own)) for own in self.groups])
        rows = []
        for (_, _, (a, b, c)), place, thresholds in self.tallies:
            limits = [9 * _TOP + 1 + each for each in (thresholds + thresholds[-1:] * 3)[:4]]
            rows += [place, a | b << 4 | c << 8 | len(thresholds) << 12, *limits]
        return {
            "tap_groups": groups.astype(np.min_scalar_type(groups.max())),
            "tallies": np.array(rows, np.min_scalar_type(max(rows))),
        }


@dataclass(frozen=True)
class FixedFilters:
    """Levels [time, channels] to one row of bytes.

    For each kernel and each of its thresholds, 255 times the share of its outputs that exceed it,
    rounded down. Then the top byte of each channel's mean level.
    """

    name: ClassVar[str] = "fixed_filters"
    level_bits: ClassVar[int] = LEVEL_BITS
    keeps_time: ClassVar[bool] = False
    skips_channels: ClassVar[bool] = True

    kernels: tuple[Kernel, ...]  # sorted, so that those with the same nine readings are adjacent
    thresholds: tuple[tuple[int, ...], ...]  # as many for each kernel, rising
    stride: int = 1

    def __post_init__(self) -> None:
        if (np.diff(self.thresholds) < 0).any():
            raise UserError("Each fixed filter's thresholds must rise.")

    @cached_property
    def _thresholds(self) -> NDArray[np.int16]:
        """Those beyond every output are brought to the nearest that counts the same."""
        return np.clip(self.thresholds, -6 * _TOP - 1, 6 * _TOP).astype(np.int16)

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
        for at, output in enumerate(_outputs(self.kernels, levels, self.stride)):
            above = output > self._thresholds[at, :, None, None]
            counts = above.view(np.uint8).sum(axis=1, dtype=count_type)
            shares[at] = 255 * counts.astype(np.uint32) // len(output)
        x[self.counts :] = np.einsum("ntc->cn", levels, dtype=np.int64) // (time << LEVEL_BITS - 8)
        return x.T[:, None]

    def _wanted(self, signal: Signal) -> tuple[Mask, Mask]:
        """Of the counts [kernels, thresholds], and of the means."""
        wanted = signal.wanted_of((self.counts + signal.channels,))
        return wanted[: self.counts].reshape(len(self.kernels), -1), wanted[self.counts :]

    def needs(self, signal: Signal) -> Mask:
        counts, means = self._wanted(signal)
        needed = np.tile(means, (signal.time, 1))
        for kernel in {self.kernels[at]._replace(taps=()) for at in np.nonzero(counts)[0]}:
            starts = np.arange(-kernel.reach % self.stride, signal.time - kernel.reach, self.stride)
            needed[starts[:, None] + kernel.dilation * np.arange(TAPS), kernel.channel] = True
        return needed

    def plan(self, signal: Signal) -> Plan:
        counts, means = self._wanted(signal)
        tallies, channels = [], means.copy()
        for at, (kernel, wanted) in enumerate(zip(self.kernels, counts, strict=True)):
            left = np.flatnonzero(wanted).tolist()
            while left:
                first, last = left[0], max(each for each in left if each < left[0] + 4)
                thresholds = self._thresholds[at, first : last + 1].tolist()
                tallies.append(Tally(kernel, at * len(wanted) + first, thresholds))
                left, channels[kernel.channel] = [each for each in left if each > last], True
        tallies = tallies or [Tally(self.kernels[0], 0, [0])]  # C has no empty tables
        batch = min(8 * -(-16 // self.stride), -(-512 // self.stride))
        back = -(-max(tally.kernel.reach for tally in tallies) // self.stride)
        columns = min(-(-signal.time // self.stride), back + batch)
        sum_type = np.promote_types(np.uint32, np.min_scalar_type(signal.time * _TOP))
        count_type = self.count_type(signal.time)
        return Plan(tallies, channels, batch, back, columns + columns % 2, count_type, sum_type)

    def work(self, signal: Signal, core: Core) -> Work:
        plan, time, channels = self.plan(signal), signal.time, signal.channels
        columns, lanes = -(-time // self.stride), 8 if core in DSP_CORES else 1

        def batches(tally: Tally) -> NDArray[np.intp]:
            """How many of its outputs are in each batch, in whole vectors."""
            first = columns - self.positions(tally.kernel, time)
            sizes = np.bincount(np.arange(first, columns) // plan.batch)
            return np.asarray(-(-sizes[sizes > 0] // lanes) * lanes)

        groups = [(own, batches(own[0])) for own in plan.groups]
        totals = sum(int(sizes.sum()) for _, sizes in groups)
        summed = totals  # from nine taps, where they cannot be had from an earlier total
        if self.stride == lanes == 1:
            summed = sum(int(n.clip(max=own[0].kernel.dilation).sum()) for own, n in groups)
        tallies = [(len(tally.thresholds), sizes) for own, sizes in groups for tally in own]
        held, is_m4 = self.stride * plan.columns, core == "cortex-m4"
        ram_bytes = 2 * (channels * held + 8 + plan.rests) + 2 * (held + 8) * is_m4
        ram_bytes += (self.counts + channels) * plan.count_type.itemsize
        ram_bytes += (channels + 1) * plan.sum_type.itemsize
        return Work(
            flash_bytes=sum(table.nbytes for table in plan.tables.values()),
            ram_bytes=ram_bytes + -ram_bytes % plan.sum_type.itemsize,
            code={
                "fixed filters": 1,
                "several batches": columns > plan.batch,
                "several held channels": channels > 1,
                "width of tally": len(plan.widths),
                f"unrolled {'float' if signal.is_float else 'integer'}": channels
                * (1 < channels <= 8),
            },
            steps={
                "held level" if channels > 1 else "only level": time * int(plan.channels.sum()),
                "moved level": plan.back * self.stride * channels * ((columns - 1) // plan.batch),
                "group of taps": sum(len(sizes) for _, sizes in groups),
                "total": totals,
                "total of nine": summed * (lanes == 1),
                "tally": sum(len(sizes) for _, sizes in tallies),
                "output": sum(int(sizes.sum()) for _, sizes in tallies),
                "comparison": sum(width * int(sizes.sum()) for width, sizes in tallies),
                "share": sum(width for width, _ in tallies),
            },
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
