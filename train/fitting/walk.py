"""Improves a recipe one setting at a time."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any, TypeVar

from train.fitting.judge import Judge, Option
from train.fitting.recipe import Recipe
from train.fitting.validation import CLEAR_EVIDENCE, EVIDENCE
from train.model.sizes import ProfileSize

T = TypeVar("T")


def climb(
    rungs: Sequence[T],
    start: int,
    wins: Callable[[T, T], bool],
    directions: Sequence[int] = (1, -1),
) -> T:
    """Go up the ladder for as long as that helps, or else down."""
    for direction in directions:
        at = start
        while 0 <= at + direction < len(rungs) and wins(rungs[at + direction], rungs[at]):
            at += direction
        if at != start:
            return rungs[at]
    return rungs[start]


class Walk:
    """The best recipe so far."""

    def __init__(self, judge: Judge, size: ProfileSize) -> None:
        self._judge, self._size = judge, size
        self.recipe, self.evidence = Recipe(classifier="small"), EVIDENCE

    def _wins(
        self, new: Recipe, old: Recipe, evidence: float | None = None, *, careful: bool = False
    ) -> bool:
        needed = self.evidence if evidence is None else evidence
        return new != old and self._judge.beats(
            Option(new, self._size), Option(old, self._size), needed, careful=careful
        )

    def would_win(self, change: dict[str, Any], evidence: float) -> bool:
        return self._wins(replace(self.recipe, **change), self.recipe, evidence)

    def attempt(
        self, *changes: dict[str, Any], evidence: float | None = None, careful: bool = False
    ) -> bool:
        """Make the best of these changes, and say whether any was good enough."""
        before = self.recipe
        for other in (replace(before, **change) for change in changes):
            if self._wins(other, self.recipe, evidence, careful=careful):
                self.recipe = other
        return self.recipe != before

    def climb(self, name: str, ladder: Sequence[float], *, favours_more: bool = False) -> None:
        """A trial is too short to overfit, so it shows an augmentation's harm but not its gain."""

        def wins(new: Recipe, old: Recipe) -> bool:
            doubt = -CLEAR_EVIDENCE if getattr(new, name) > getattr(old, name) else CLEAR_EVIDENCE
            return self._wins(new, old, doubt if favours_more else None)

        changes: list[dict[str, Any]] = [{name: value} for value in ladder]
        rungs = [replace(self.recipe, **change) for change in changes]
        self.recipe = climb(rungs, rungs.index(self.recipe), wins)
