"""The trigger, which cuts events out of a stream of readings. Its C template cuts the same."""

from dataclasses import asdict, dataclass, replace
from typing import Any, ClassVar

import numpy as np
from numpy.typing import NDArray

from fewbytes.errors import UserError
from fewbytes.front_ends.costs import Work
from fewbytes.front_ends.interface import Signal, in_words
from fewbytes.front_ends.spectrum import MANTISSAS, STEPS_AN_OCTAVE

MAX_CHANGE = 0xFFFF
MAX_BLOCK_READINGS = 1 << 13  # so that the smoothed energy fits 31 bits
RESTART_STEPS = 24  # 12 dB
_MANTISSAS = MANTISSAS.tolist()


def level_of(energy: int) -> int:
    """The spectrum's logarithm, in steps of half a decibel, of one number."""
    bits = max(energy, 1).bit_length()
    return STEPS_AN_OCTAVE * (bits - 1) + int(_MANTISSAS[(energy << 6 >> bits) & 31])


@dataclass(frozen=True)
class Trigger:
    """Opens a window when the signal becomes much livelier than its background.

    A block's energy is the sum of how far each reading is from the one a lag earlier, so that an
    offset, such as gravity, counts for nothing. Levels are logarithms of the smoothed energy.
    """

    name: ClassVar[str] = "trigger"
    restart_steps: ClassVar[int] = RESTART_STEPS

    window: int  # instants in a sample
    pre_roll: int  # of those, the ones that have passed when it fires; both are whole blocks
    block: int  # instants from one decision to the next
    lag: int  # at most pre_roll
    shifts: tuple[int, ...]  # -100..100: channel c's changes are divided by 2^shifts[c]
    margin: int  # by which a loud level exceeds the noise floor
    least_level: int  # of a loud block, however low the floor is
    least_blocks: int  # that are loud within a pre-roll of firing; fewer are a click, and no event
    rise: int  # in each block the floor goes 2^-rise of the way up to the level,
    fall: int  # or 2^-fall of the way down

    def __post_init__(self) -> None:
        fits = 0 < self.block * len(self.shifts) <= MAX_BLOCK_READINGS
        if not fits or self.window % self.block or self.pre_roll % self.block:
            raise UserError(
                "A trigger's window and pre-roll must be whole blocks, "
                f"each of 1 to {MAX_BLOCK_READINGS:,} readings."
            )
        if not 0 < self.lag <= self.pre_roll < self.window:
            raise UserError("A trigger needs 0 < lag <= pre-roll < window.")

    @property
    def integer_shifts(self) -> tuple[int, ...]:
        """Beyond these, a shift does nothing more to a change of 32 bits."""
        return tuple(min(max(shift, -16), 32) for shift in self.shifts)

    def is_packed(self, signal: Signal) -> bool:
        """Whether a DSP extension can watch several readings at a time."""
        return signal.value_bytes == 2 and len(set(self.shifts)) == 1

    def energies(self, readings: NDArray[Any]) -> NDArray[np.int64]:
        """For readings [..., lag + time, channels], that of each whole block after the lag.

        A change that is not a number counts as none.
        """
        blocks = (readings.shape[-2] - self.lag) // self.block
        is_wide = readings.dtype.kind != "f" and readings.dtype.itemsize > 2
        exact: NDArray[Any] = readings.astype(np.float64 if is_wide else np.float32, copy=False)
        end = blocks * self.block
        scales = np.tile([2.0**-shift for shift in self.shifts], self.block)
        with np.errstate(over="ignore", invalid="ignore"):
            changes = np.abs(exact[..., self.lag : self.lag + end, :] - exact[..., :end, :])
            changes = changes.reshape(*changes.shape[:-2], blocks, len(scales))
            changes *= scales.astype(exact.dtype)
        whole = np.minimum(np.fmax(changes, 0), MAX_CHANGE).astype(np.int32)
        return np.asarray(whole.sum(axis=-1, dtype=np.int32), np.int64)

    def work(self, signal: Signal) -> Work:
        """The steps are for watching a window's worth of readings."""
        readings, has_shifts = signal.time * signal.channels, len(set(self.shifts)) > 1
        kind = "float" if signal.is_float else "halfword" if self.is_packed(signal) else "integer"
        return Work(
            flash_bytes=len(MANTISSAS) + len(self.shifts) * has_shifts,
            ram_bytes=in_words(33 + self.pre_roll * signal.channels * signal.value_bytes),
            code={"trigger": 1},
            steps={
                f"watched {kind}": readings,
                "watched with its own shift": readings * has_shifts,
                "watched block": signal.time // self.block,
            },
        )

    def describe(self) -> str:
        return (
            f"a trigger at {self.margin / 2:.0f} dB over the noise floor, for windows of "
            f"{self.window:,} instants with a pre-roll of {self.pre_roll:,}"
        )

    def to_json(self) -> dict[str, Any]:
        return asdict(self) | {"shifts": list(self.shifts)}

    @classmethod
    def from_json(cls, fields: dict[str, Any]) -> "Trigger":
        return replace(cls(**fields), shifts=tuple(fields["shifts"]))


@dataclass
class Detector:
    """The trigger's state in one stream."""

    trigger: Trigger
    floor: int | None = None  # in 256ths of a level; None until the first block
    energy: int | None = None  # smoothed over about four blocks, and four times as large
    is_armed: bool = True  # the level has been quiet since the last event
    age: int = -1  # blocks since it fired, or -1 while no window is open
    peak: int = 0  # the highest level within a pre-roll of firing
    loud_blocks: int = 0  # since it fired

    def step(self, block_energy: int) -> bool:
        """Whether this block is the last of an event's window."""
        trigger, before = self.trigger, self.energy
        self.energy = 4 * block_energy if before is None else before - (before >> 2) + block_energy
        level = level_of(self.energy)
        # The first block has nothing to differ from, so it may be far below the background.
        floor = max(level, trigger.least_level) << 8 if self.floor is None else self.floor
        is_loud = level >= trigger.least_level and level >= (floor >> 8) + trigger.margin
        gap = (level << 8) - floor
        self.floor = floor + (gap >> trigger.rise if gap > 0 else -(-gap >> trigger.fall))
        if self.age < 0 and not is_loud:
            self.is_armed = True
            return False

        onset_blocks = trigger.pre_roll // trigger.block
        # Something far louder than what opened the window is the event, and that was only noise.
        is_outdone = self.age >= onset_blocks and level >= self.peak + RESTART_STEPS
        if is_outdone or (self.age < 0 and self.is_armed):
            self.age, self.peak, self.loud_blocks = 0, level, 1
        elif self.age >= 0:
            self.age += 1
            self.loud_blocks += is_loud
            if self.age <= onset_blocks:
                self.peak = max(self.peak, level)
            if self.age == onset_blocks and self.loud_blocks < trigger.least_blocks:
                self.age = -1
            elif self.age == trigger.window // trigger.block - onset_blocks:
                self.age, self.is_armed = -1, not is_loud
                return True
        return False


class EventCutter:
    """Takes a stream in pieces of any length. Before it began, its first instant held steady.

    It cuts what a device does when the readings are of the device's type.
    """

    def __init__(self, trigger: Trigger) -> None:
        self._trigger, self.detector = trigger, Detector(trigger)
        self.held: NDArray[Any] | None = None  # a window of judged instants, and any after it
        self._judged = 0  # instants since the stream began

    def feed(self, readings: NDArray[Any]) -> list[tuple[int, NDArray[Any]]]:
        """The events that these readings [time, channels] complete: first instant, and window."""
        trigger, window = self._trigger, self._trigger.window
        if not len(readings):
            return []
        before = np.repeat(readings[:1], window, axis=0) if self.held is None else self.held
        held, events, end = np.concatenate([before, readings]), [], window
        for energy in trigger.energies(held[window - trigger.lag :]).tolist():
            end += trigger.block
            self._judged += trigger.block
            if self.detector.step(energy):
                events.append((self._judged - window, held[end - window : end].copy()))
        self.held = held[end - window :].copy()
        return events

    def finish(self) -> list[tuple[int, NDArray[Any]]]:
        """An event that the stream's end cut short, completed by holding its last instant."""
        if self.held is None or self.detector.age < 0:
            return []
        return self.feed(np.repeat(self.held[-1:], self._trigger.window, axis=0))[:1]
