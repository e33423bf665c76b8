"""The choices that shape a fit, and how long it runs."""

from dataclasses import dataclass
from typing import Any, Literal

from fewbytes.errors import UserError
from train.baselines.projections import KINDS

EFFORTS = {"quick": 0.2, "normal": 1.0, "best": 4.0}  # the length of the final fit, relatively
PROJECTIONS = ("learned", *KINDS)
LARGE_M = 16_384  # values in a sample
_KEEP_STEPS = 500


@dataclass(frozen=True)
class Recipe:
    """What the search settles. docs/training.md explains each."""

    centre: bool = True  # if not, a sample's gain is taken to be a nuisance
    whitening: float = 0.0  # from 0, none, to 1, nearly full
    noise: float = 0.25  # relative to the data's own spread
    neighbours: bool = False  # move samples towards and away from near ones of their class
    warp: float = 0.0  # of images, relative to half their size
    shift: float = 0.0  # of time windows or images, relative to their length or sides
    negate: bool = False  # turn half of the time windows upside down
    mirror: float = 0.0  # the share of images that are mirrored, up to 0.5
    lighting: float = 0.0  # a smooth change of brightness across each image, as a log-ratio
    start: Literal["random", "pca", "lda"] = "random"
    length: float = 1.0  # relative to the schedule's


@dataclass(frozen=True)
class Schedule:
    steps: int
    batch: int

    def progress(self, step: int) -> float:
        """The share of the fit that is done halfway through this step."""
        return (step + 0.5) / self.steps

    def keeps(self, done: int) -> bool:
        """Whether a checkpoint is due after this many steps. All processes of a fit agree."""
        return done < self.steps and done % min(_KEEP_STEPS, 1 + self.steps // 10) == 0


@dataclass(frozen=True)
class Settings:
    """What the user chooses for a whole fit."""

    effort: str = "normal"
    seed: int = 0
    epochs: float | None = None  # in place of the length that the effort implies
    projection: str = "learned"  # or one of scikit-learn's, frozen
    spectrum: bool | int = False  # put the log spectrum in front of W; a number is its frame
    max_flash: int | None = None  # bytes of constants on a device
    recipe: Recipe | None = None  # in place of the search

    def summary(self) -> dict[str, Any]:
        """What a fleet records of them."""
        limit = {} if self.max_flash is None else {"max_flash": self.max_flash}
        return {"effort": self.effort, "seed": self.seed, "projection": self.projection, **limit}

    def __post_init__(self) -> None:
        for what, given, known in (
            ("effort", self.effort, EFFORTS),
            ("projection", self.projection, PROJECTIONS),
        ):
            if given not in known:
                raise UserError(f"There is no {what} {given!r}; give {', '.join(known)}.")
        if self.seed < 0:
            raise UserError(f"The seed is {self.seed}; give one that is not negative.")
        if self.epochs is not None and not self.epochs > 0:
            raise UserError(f"A fit cannot last {self.epochs} epochs; give a positive number.")


def schedule_for(samples: int, m: int, share: float) -> Schedule:
    """This share of a normal fit. Its work grows more slowly than the data, in both directions."""
    batch = 64 if samples < 400 else 128 if samples < 8000 else 256 if samples < 30_000 else 512
    if m > LARGE_M:
        batch = 32
    size = samples / 2000
    draws = 800_000 * min(size**0.8, size**0.65, 1.7 * size**0.5)
    draws *= min(1, (m / 512) ** 0.25, (4096 / m) ** 0.75)
    return Schedule(max(60, round(share * max(draws / batch, 400))), batch)
