"""From logits to an answer: the nearest class, and a confidence that is 0 for unknown input."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

LEAST_CONFIDENCE = 1 / 255  # of a known answer
NEVER = -1e30  # below every logit, and still finite


class Answers(NamedTuple):
    nearest: NDArray[np.int64]  # [n], the likeliest class
    confidence: NDArray[np.float32]  # [n]: 0 for unknown input, else from 1/255 to 1

    @property
    def is_unknown(self) -> NDArray[np.bool_]:
        return np.asarray(self.confidence == 0)


@dataclass(frozen=True)
class Calibration:
    """One profile's. The default, which the first release's fleets have, refuses nothing."""

    threshold: float = NEVER  # input whose score is below this is unknown
    temperature: float = 1.0
    untaught: tuple[int, ...] = ()  # classes that this profile has no samples of, and never answers

    def __post_init__(self) -> None:
        object.__setattr__(self, "untaught", tuple(self.untaught))  # JSON has only lists

    def offsets(self, classes: int) -> NDArray[np.float32]:
        """What is added to the logits."""
        return np.where(np.isin(np.arange(classes), self.untaught), NEVER, 0).astype(np.float32)

    def constants(self, classes: int) -> NDArray[np.float32]:
        """As the exported graph takes them, after the features."""
        return np.array([*self.offsets(classes), self.threshold, 1 / self.temperature], np.float32)

    def scores(self, logits: NDArray[np.float32]) -> NDArray[np.float32]:
        """The log odds of the nearest class against junk."""
        return np.asarray((logits + self.offsets(logits.shape[1])).max(axis=1))

    def answers(self, logits: NDArray[np.float32]) -> Answers:
        """export/server/onnx_graph.py translates this rule, and the parity tests compare them."""
        taught, scores = logits + self.offsets(logits.shape[1]), self.scores(logits)
        confidence = 1 / np.exp((taught - scores[:, None]) / self.temperature).sum(axis=1)
        known = confidence.clip(min=LEAST_CONFIDENCE)
        return Answers(taught.argmax(axis=1), np.where(scores < self.threshold, 0, known))
