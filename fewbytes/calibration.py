"""From logits to an answer: the nearest class, and a confidence that is 0 for unknown input."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.float32]

LEAST_CONFIDENCE = 1 / 255  # of a known answer
NEVER = -1e30  # below every score, and still finite


def prototype_count(classes: int) -> int:
    """How many a profile has at most. More found unknown classes hardly better."""
    return max(64, classes)


class Answers(NamedTuple):
    nearest: NDArray[np.int64]  # [n], the likeliest class
    confidence: Floats  # [n]: 0 for unknown input, else from 1/255 to 1

    @property
    def is_unknown(self) -> NDArray[np.bool_]:
        return np.asarray(self.confidence == 0)


@dataclass(frozen=True)
class Calibration:
    """One profile's. The default, which the first release's fleets have, refuses nothing.

    distances [n] are squared, from each sample's features to those of the nearest prototype.
    """

    threshold: float = NEVER  # input whose score is below this is unknown
    temperature: float = 1.0
    distance_weight: float = 0.0
    untaught: tuple[int, ...] = ()  # classes that this profile has no samples of, and never answers

    def __post_init__(self) -> None:
        object.__setattr__(self, "untaught", tuple(self.untaught))  # JSON has only lists

    def offsets(self, classes: int) -> Floats:
        """What is added to the logits."""
        return np.where(np.isin(np.arange(classes), self.untaught), NEVER, 0).astype(np.float32)

    def scores(self, logits: Floats, distances: Floats | float = 0) -> Floats:
        """The largest logit, which training makes low for junk, less a penalty for the distance."""
        best = (logits + self.offsets(logits.shape[1])).max(axis=1)
        return np.asarray(best - self.distance_weight * distances)

    def answers(self, logits: Floats, distances: Floats | float = 0) -> Answers:
        """export/server/answer.py translates this rule, and the parity tests compare the two."""
        taught = logits + self.offsets(logits.shape[1])
        odds = np.exp((taught - taught.max(axis=1, keepdims=True)) / self.temperature)
        known = (1 / odds.sum(axis=1)).clip(min=LEAST_CONFIDENCE)
        is_unknown = self.scores(logits, distances) < self.threshold
        return Answers(taught.argmax(axis=1), np.where(is_unknown, 0, known))
