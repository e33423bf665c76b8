"""How much of the input that is none of the classes gets the answer "?"."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fewbytes.preparation import Preparation
from train.fleet import Samples
from train.junk import SCALED_KINDS, UNSEEN_KINDS, junk_samples

MAX_JUNK_SAMPLES, MAX_JUNK_VALUES = 200, 1 << 20  # of each kind


@dataclass(frozen=True)
class JunkResult:
    name: str
    test_samples: int
    unknown_percent: float
    right_percent: float | None  # of scaled samples, those that still got their own class
    is_unseen: bool  # training makes up no junk of this kind


def junk_results(
    test: Samples, preparation: Preparation, ask: Callable[[NDArray[Any]], NDArray[np.void]]
) -> list[JunkResult]:
    """Junk is made from a seeded draw of the test samples. ask gives raw samples' answers."""
    most = min(MAX_JUNK_SAMPLES, 1 + MAX_JUNK_VALUES // test.x[0].size)
    drawn, results = test.take(np.random.default_rng(0).permutation(len(test))[:most]), []
    for name, x in junk_samples(drawn.x, preparation).items():
        answers = ask(x)
        is_unknown = answers["confidence"] == 0
        is_right = ~is_unknown & (answers["label"] == drawn.y)
        right_percent = 100 * float(is_right.mean()) if name in SCALED_KINDS else None
        unknown_percent = 100 * float(is_unknown.mean())
        results.append(
            JunkResult(name, len(x), unknown_percent, right_percent, name in UNSEEN_KINDS)
        )
    return results
