"""How files become samples. A fleet keeps this, so that a device reads as training did."""

from dataclasses import asdict, dataclass, replace
from typing import Any, Literal

SampleKind = Literal["picture", "signal", "features"]


@dataclass(frozen=True)
class Schema:
    # What the user may ask for. A column is a name, "first", "last" or a number from 1.
    shape: tuple[int, ...] = ()  # of one raw sample
    order: str | None = None  # "rows" or "columns": how a file's flat sample fills the shape
    label: str | None = None  # a column, or an array's key
    ignore: tuple[str, ...] = ()  # columns or keys
    columns: tuple[str, ...] = ()  # the only ones that hold readings
    window: int | None = None  # set for all recordings: samples are [window] or [window, channels]
    stride: int | None = None
    names: str | None = None  # a pattern of file names, with {label} and {group}
    group: str | None = None  # a column or key that says who or what made each sample
    sensor: str | None = None  # whose file is read, of an export that has one for each
    kind: SampleKind | None = None  # if the user or the files' format says
    events: bool = False  # each recording is one event, whose window a trigger cuts
    continuous: bool = False  # blank lines divide no log into captures, however regular they are

    # What was found in the training data.
    is_settled: bool = False  # whether it has been read
    width: int = 0  # its count of columns, or 0 if it had none
    header: tuple[str, ...] = ()  # their names
    label_at: int | None = None  # counted from 0
    unused: tuple[int, ...] = ()  # the columns that are neither readings nor the label
    group_at: int | None = None  # one of those
    format: str | None = None  # the kind of its files
    has_named_classes: bool = False  # whether its files' names were their classes
    is_wrapped: bool = False  # whether its lines had more than cells and separators
    has_captures: bool = False  # whether blank lines divide a log, so that no window spans one
    clock_step: float | None = None  # from one row of a log to the next, in its clock's units
    rate_hz: float | None = None
    full_scale: float | None = None  # of WAV files and 16-bit pictures
    held_out: bool = False  # whether the test part was taken out of it
    test_digest: str | None = None  # of that part, for a fleet that keeps no samples to know it by

    @property
    def step(self) -> int:
        """From one window to the next, on a device and in the test part."""
        return self.stride or self.window or 1

    @property
    def has_recordings(self) -> bool:
        """Whether the files are known to hold a moment in each row."""
        return bool(self.window or self.events)

    @property
    def used(self) -> list[int]:
        """The columns that hold readings."""
        others = {self.label_at, *self.unused}
        return [at for at in range(self.width) if at not in others]

    @property
    def column_names(self) -> list[str]:
        """Of those, if the training data had a header."""
        return [self.header[at] for at in self.used] if self.header else []

    def settled(self) -> "Schema":
        return replace(self, is_settled=True)

    def to_json(self) -> dict[str, Any]:
        """The fields that are not at their defaults."""
        defaults = asdict(Schema())
        return {
            name: list(value) if isinstance(value, tuple) else value
            for name, value in asdict(self).items()
            if value != defaults[name]
        }

    @classmethod
    def from_json(cls, fields: dict[str, Any]) -> "Schema":
        values: dict[str, Any] = {
            name: tuple(value) if isinstance(value, list) else value
            for name, value in fields.items()
        }
        return cls(**values)
