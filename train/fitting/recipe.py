"""The choices that shape a fit: the user's settings, and the recipe that the search finds."""

from dataclasses import dataclass, replace
from typing import Any, Literal

from fewbytes.errors import UserError

EFFORTS = {"quick": 0.2, "normal": 1.0, "best": 4.0}  # the length of the final fit, relatively
PROJECTIONS = ("learned", "pca", "lda", "nca", "random")
FRONT_END_CHOICES = ("auto", "none", "spectrum", "filters")


@dataclass(frozen=True)
class Recipe:
    """What the search settles. docs/training.md explains each."""

    centre: bool = True  # if not, a sample's gain is taken to be a nuisance
    whitening: float = 0.0  # from 0, none, to 1, nearly full
    noise: float = 0.25  # relative to the data's own spread
    neighbours: bool = False  # move samples towards and away from near ones of their class
    warp: float = 0.0  # of pictures, relative to half their size
    shift: float = 0.0  # of signals or pictures, relative to their length or sides
    negate: bool = False  # turn half of the signals upside down
    mirror: float = 0.0  # the share of pictures that are mirrored, up to 0.5
    lighting: float = 0.0  # a smooth change of brightness across each picture, as a log-ratio
    variety: float = 0.0  # of raw signals, in front of the front end; 1 is that of the field
    start: Literal["random", "pca", "lda"] = "random"
    frozen: bool = False  # W stays as it starts
    length: float = 1.0  # relative to the schedule's
    classifier: Literal["small", "large"] = "large"  # the MLP, unless the user gives its sizes

    def for_kind(self, kind: str) -> "Recipe":
        """Without the augmentations that mean nothing for this kind of sample."""
        if kind == "picture":
            return self
        return replace(self, warp=0, mirror=0, lighting=0, shift=self.shift * (kind == "signal"))


@dataclass(frozen=True)
class Settings:
    """What the user chooses for a whole fit."""

    effort: str = "normal"
    seed: int = 0
    epochs: float | None = None  # in place of the length that the effort implies
    projection: str = "learned"  # or one of scikit-learn's, frozen
    spectrum: bool | int = False  # put the log spectrum in front of W; a number is its frame
    front_end: str = "auto"  # for signals; with a recipe or a spectrum given, auto adds none
    max_flash: int | None = None  # bytes of constants on a device
    recipe: Recipe | None = None  # in place of the search
    unknown_percent: float | None = None  # of good samples that get ?; by default the fleet's, or 2

    def summary(self) -> dict[str, Any]:
        """What a fleet records of them."""
        limit = {} if self.max_flash is None else {"max_flash": self.max_flash}
        return {"effort": self.effort, "seed": self.seed, "projection": self.projection, **limit}

    def __post_init__(self) -> None:
        for what, given, known in (
            ("effort", self.effort, EFFORTS),
            ("projection", self.projection, PROJECTIONS),
            ("front end", self.front_end, FRONT_END_CHOICES),
        ):
            if given not in known:
                raise UserError(f"There is no {what} {given!r}; give {', '.join(known)}.")
        if self.spectrum is not False and self.front_end not in ("auto", "spectrum"):
            raise UserError(
                f"--spectrum is a front end; leave it out, or --front-end {self.front_end}."
            )
        if self.seed < 0:
            raise UserError(f"The seed is {self.seed}; give one that is not negative.")
        if self.unknown_percent is not None and not 0 <= self.unknown_percent <= 50:
            raise UserError(f"--unknown-percent is {self.unknown_percent}; give 0 to 50.")
        if self.epochs is not None and not self.epochs > 0:
            raise UserError(f"A fit cannot last {self.epochs} epochs; give a positive number.")
