"""How a raw sample becomes the m bytes that are projected, in training and on the device alike."""

import math
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from fewbytes.errors import UserError
from fewbytes.front_ends import FRONT_ENDS
from fewbytes.front_ends.costs import Core, Costs, Work
from fewbytes.front_ends.interface import FrontEnd, Mask, Signal
from fewbytes.front_ends.scaling import Kind, Scaling
from fewbytes.front_ends.trigger import Trigger
from fewbytes.sample import SampleType, settle_sample_type, signal_type
from fewbytes.schema import Schema

_CHUNK_VALUES = 1 << 18


def describe_shape(shape: tuple[int, ...]) -> str:
    return "x".join(map(str, shape)) or "1"


def require_finite(samples: NDArray[Any], first: int = 0) -> None:
    """Refuse [n, m] samples that hold NaN or infinity; first is the number of the first row."""
    if samples.dtype.kind == "f" and not np.isfinite(samples).all():
        row, column = np.argwhere(~np.isfinite(samples))[0]
        raise UserError(
            f"Sample {first + row} holds {samples[row, column]} at position {column} "
            "(both counted from 0); drop that sample or fill the gap."
        )


def _as_bytes(readings: NDArray[Any]) -> NDArray[Any]:
    whole = np.rint(readings) if readings.dtype.kind == "f" else readings
    return np.asarray(whole.clip(np.int32(0), np.int32(255)))


@dataclass(frozen=True, eq=False)
class Preparation:
    """Maps readings to bytes, row by row with channels last (RGB for colour images).

    uint8 readings pass unchanged. Any other kind is mapped from low..high to 0..255. Those two
    hold one range for all readings, one for each channel or one for each reading: reading i
    takes entry i % len(low).

    With front ends there is one range for each channel, readings of every kind are mapped to the
    levels that the first one takes, and the last one gives the bytes.
    """

    shape: tuple[int, ...]  # of a raw sample
    kind: Kind
    low: NDArray[Any]  # float32 for that kind, else int32
    high: NDArray[Any]
    seen: tuple[float, float]  # the least and the greatest raw reading in the training data
    front_ends: tuple[FrontEnd, ...] = ()  # in the order of FRONT_ENDS
    reading: Schema = field(default_factory=Schema)  # how files become raw samples
    settled_type: SampleType | None = None  # what a raw sample is; the first release stored none
    trigger: Trigger | None = None  # if samples are events, what cuts them out of the stream
    used: Mask | None = None  # [m]: the bytes that W reads, if not all; never stored

    @classmethod
    def of_bytes(
        cls, shape: tuple[int, ...], seen: tuple[float, float] = (0, 255)
    ) -> "Preparation":
        return cls(shape, "uint8", np.array([0], np.int32), np.array([255], np.int32), seen)

    def settled(self, examples: NDArray[Any] | None = None) -> "Preparation":
        """With its sample type decided, if it is not yet: by these raw samples, or by its shape."""
        if self.settled_type:
            return self
        if self.front_ends:
            return replace(self, settled_type=signal_type(self.shape, self.reading.rate_hz))
        examples = np.empty((0, *self.shape)) if examples is None else examples
        return replace(self, settled_type=settle_sample_type(self.reading, examples))

    @cached_property
    def sample_type(self) -> SampleType:
        """What a raw sample is."""
        return self.settled_type or self.settled().sample_type

    @property
    def x_type(self) -> SampleType:
        """What the prepared bytes are. A front end's are never a picture."""
        if not self.front_ends:
            return self.sample_type
        keeps_time = self.front_ends[-1].keeps_time
        return signal_type(self.x_shape) if keeps_time else SampleType("features", 1, 1, self.m)

    @property
    def raw_count(self) -> int:
        """The readings in a raw sample."""
        return math.prod(self.shape)

    @property
    def raw_bytes(self) -> int:
        """What a sample weighs when it is sent whole."""
        return self.raw_count * np.dtype(self.kind).itemsize

    @property
    def channels(self) -> int:
        """Of the signal that the trigger and the front ends take."""
        return len(self.trigger.shifts if self.trigger else self.low)

    @property
    def signal(self) -> Signal:
        """A raw sample, as they see it."""
        time, value_bytes = self.raw_count // self.channels, np.dtype(self.kind).itemsize
        return Signal(time, self.channels, value_bytes, self.kind == "float32")

    @cached_property
    def scaling(self) -> Scaling | None:
        """None for bytes that go straight to W."""
        if self.kind == "uint8" and not self.front_ends:
            return None
        bits = self.front_ends[0].level_bits if self.front_ends else 8
        return Scaling(self.kind, self.low, self.high, bits, self.raw_count, bool(self.front_ends))

    @cached_property
    def stages(self) -> list[tuple[FrontEnd, Signal]]:
        """Each front end, with the signal that reaches it."""
        stages, signal = [], self.signal
        for front_end in self.front_ends:
            stages.append((front_end, signal))
            time, *channels = front_end.output_shape(signal)
            signal = Signal(time, math.prod(channels))
        wanted = self.used
        for at, (front_end, signal) in reversed(list(enumerate(stages))):
            if wanted is not None:
                stages[at] = front_end, replace(signal, wanted=wanted)
                wanted = front_end.needs(stages[at][1])
        return stages

    def pruned(self, used: ArrayLike) -> "Preparation":
        """The same, but its C and its costs leave out what only the other bytes would need."""
        return replace(self, used=np.asarray(used, bool).reshape(self.m))

    @cached_property
    def needed_readings(self) -> Mask:
        """[raw_count]: any finite value may stand in for each of the others."""
        if self.trigger or (self.used is None and not self.front_ends):
            return np.ones(self.raw_count, bool)
        if not self.front_ends:
            return np.asarray(self.used)
        front_end, signal = self.stages[0]
        return front_end.needs(signal).ravel()

    @cached_property
    def x_shape(self) -> tuple[int, ...]:
        """Of the prepared bytes: the sample's, or the last front end's less its axes of 1."""
        if not self.front_ends:
            return self.shape
        front_end, signal = self.stages[-1]
        return tuple(size for size in front_end.output_shape(signal) if size > 1)

    @property
    def m(self) -> int:
        """The prepared bytes, which W takes."""
        return math.prod(self.x_shape)

    def work(self, core: Core) -> dict[str, Work]:
        """Of each part, under its name. The first front end bears the scaling."""
        parts = {each.name: each.work(signal, core) for each, signal in self.stages}
        if self.scaling:
            first, scaled = "scaling", self.raw_count
            if self.front_ends:
                front_end, signal = self.stages[0]
                first = front_end.name
                parts[first] += Work(code={"what all share": 1})
                if front_end.skips_channels:
                    scaled = signal.time * int(front_end.needs(signal).any(axis=0).sum())
            parts[first] = parts.get(first, Work()) + self.scaling.work(scaled, core)
        return parts | ({Trigger.name: self.trigger.work(self.signal)} if self.trigger else {})

    def costs_on(self, core: Core) -> Costs:
        """Of the trigger, the scaling and all the front ends."""
        return sum((work.costs(core) for work in self.work(core).values()), Costs())

    @cached_property
    def costs(self) -> Costs:
        return self.costs_on("cortex-m0")

    @property
    def flash_bytes(self) -> int:
        """Of constants. No core has more than the Cortex-M0, and pruning adds none."""
        return self.costs.flash_bytes

    def describe_parts(self) -> list[str]:
        """The trigger and each front end, for people."""
        return [part.describe() for part in (self.trigger, *self.front_ends) if part]

    def describe_front_ends(self) -> str:
        """One line for people."""
        line = "; ".join([*self.describe_parts(), f"W takes {self.m:,} bytes."])
        return line[0].upper() + line[1:]

    def flatten(self, samples: ArrayLike) -> NDArray[Any]:
        """Raw samples as [n, raw_count], or an error if they are not of this shape."""
        raw = np.asarray(samples)
        if raw.dtype.kind not in "biuf":
            raise UserError(f"Samples must be real numbers, not {raw.dtype}; convert them first.")
        given = tuple(size for size in raw.shape[1:] if size != 1)
        wanted = tuple(size for size in self.shape if size != 1)
        either_is_flat = min(len(given), len(wanted)) <= 1 and math.prod(given) == self.raw_count
        if raw.ndim == 0 or not (given == wanted or either_is_flat):
            raise UserError(
                f"Each sample has {describe_shape(raw.shape[1:])} values but the model takes "
                f"{describe_shape(self.shape)}; give an array whose first axis counts samples "
                "of that shape."
            )
        return raw.reshape(len(raw), self.raw_count)

    def __call__(self, samples: ArrayLike) -> NDArray[np.uint8]:
        """Raw samples [n, *shape] to bytes [n, m]."""
        raw = self.flatten(samples)
        if not self.scaling and raw.dtype == np.uint8:
            return raw
        x = np.empty((len(raw), self.m), np.uint8)
        rows = max(1, _CHUNK_VALUES // self.raw_count)
        for start in range(0, len(raw), rows):
            chunk = raw[start : start + rows]
            require_finite(chunk, start)
            values: NDArray[Any] = self.scaling(chunk) if self.scaling else _as_bytes(chunk)
            for front_end, signal in self.stages:
                values = front_end(values.reshape(len(chunk), signal.time, signal.channels))
            x[start : start + rows] = values.reshape(len(chunk), -1)
        return x

    def to_json(self) -> dict[str, Any]:
        return {
            "shape": list(self.shape),
            "kind": self.kind,
            "low": self.low.tolist(),
            "high": self.high.tolist(),
            "seen": list(self.seen),
            **{each.name: None for each in FRONT_ENDS},
            **{each.name: each.to_json() for each in self.front_ends},
            "reading": self.reading.to_json(),
            "sample": self.sample_type.to_json(),
            "trigger": self.trigger and self.trigger.to_json(),
        }

    @classmethod
    def from_json(cls, fields: dict[str, Any]) -> "Preparation":
        dtype = np.float32 if fields["kind"] == "float32" else np.int32
        low, high = np.array(fields["low"], dtype), np.array(fields["high"], dtype)
        present = [each for each in FRONT_ENDS if fields.get(each.name)]
        return cls(
            tuple(fields["shape"]),
            fields["kind"],
            low,
            high,
            tuple(fields["seen"]),
            tuple(each.from_json(fields[each.name]) for each in present),
            Schema.from_json(fields["reading"]),
            SampleType(**fields["sample"]) if "sample" in fields else None,
            Trigger.from_json(fields["trigger"]) if fields.get("trigger") else None,
        )
