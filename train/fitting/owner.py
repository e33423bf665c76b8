"""All that a fit does where the samples are. The server sees only offers, batches and outcomes."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Protocol

import numpy as np
from numpy.typing import NDArray

from fewbytes.cli import note
from fewbytes.preparation import Preparation
from fewbytes.projection import Identity, Projection
from train.baselines.projections import most_values, require_possible
from train.data.datasets import Dataset
from train.fitting.checkpoint import Checkpoint, job_digest
from train.fitting.cnn import head_start, sample_recipe
from train.fitting.problem import Problem
from train.fitting.recipe import Recipe, Schedule, Settings
from train.fitting.search import Search, likely_shape
from train.fitting.sender import LocalSender, Sender
from train.fitting.survey import guess_layout
from train.model.projection import Folded
from train.model.quantise import quantise
from train.model.sizes import Choices, ProfileSize
from train.progress import progress_bar

_CHUNK_VALUES = 1 << 22


@dataclass(frozen=True)
class Offer:
    """What an owner brings to a fit."""

    name: str | None  # of its device; with none, its profiles are named by their shapes
    classes: tuple[str, ...]
    samples: int
    preparation: Preparation
    recipe: Recipe
    shapes: tuple[ProfileSize, ...]


@dataclass(frozen=True)
class Probe:
    """An owner's test part as one profile sends it."""

    y: NDArray[np.int64]  # among the owner's classes
    levels: NDArray[np.uint8]
    unrounded: NDArray[Any]  # the levels, if neither W nor z were rounded
    clipped: NDArray[np.int64]  # [1]: how many values fell outside 0..255


@dataclass(frozen=True)
class Outcome:
    """One trained projection. The classifier was trained on levels * scale + offset."""

    projection: Projection | Identity
    scale: NDArray[np.float32]
    offset: NDArray[np.float32]
    probe: Probe | None


class Party(Protocol):
    """An owner, in this process or in another."""

    offer: Offer

    def join(self, schedule: Schedule, seed: int, start: int) -> Sender:
        """Get ready to train from this step."""

    def outcomes(self) -> list[Outcome]:
        """After the last step: one for each shape."""


def _within_reach(choices: Choices, kind: str, data: Dataset, m: int) -> Choices:
    """The shapes that a fixed projection can fill. A byte budget may be left partly unused."""
    if kind == "learned" or choices[0].is_raw:
        return choices
    sizes = (len(data.train), m, len(np.unique(data.train.y)))
    require_possible(kind, *sizes, choices[-1].d if len(choices) == 1 else 1)
    most = most_values(kind, *sizes)
    return tuple({min(s.d, most): ProfileSize(min(s.d, most), s.bits) for s in choices}.values())


def _probe(
    x: NDArray[np.uint8], y: NDArray[Any], bits: int, exact: Projection, folded: Folded
) -> Probe:
    assert folded.weights is not None and folded.bias is not None
    chunks = np.array_split(x, 1 + x.size // _CHUNK_VALUES)
    unrounded = np.concatenate([chunk @ folded.weights.T for chunk in chunks]) + folded.bias
    z, step = exact.accumulate(x) // exact.divisors, 2 ** (8 - bits)
    return Probe(
        y,
        (z.clip(0, 255) // step).astype(np.uint8),
        (unrounded / step - 0.5).clip(0, 255 // step),
        np.array([np.count_nonzero((z < 0) | (z > 255))]),
    )


class Owner:
    """Call search, then join, and after the last step outcomes."""

    offer: Offer

    def __init__(
        self,
        name: str | None,
        data: Dataset,
        preparation: Preparation,
        plans: Sequence[Choices],
        settings: Settings,
    ) -> None:
        self.data, self.preparation, self._settings = data, preparation, settings
        kind = settings.projection
        self.plans = [_within_reach(choices, kind, data, preparation.m) for choices in plans]
        x, y = preparation(data.train.x), data.train.y
        layout = guess_layout(preparation, x)
        self._problem = Problem(name, x, y, data.groups, preparation, layout, kind, settings.seed)

    def digest(self) -> str:
        """Differs between any two jobs that must not share a checkpoint."""
        problem = self._problem
        job = (problem.name, self.data.classes, self.preparation.to_json(), self.plans)
        groups = () if problem.groups is None else (problem.groups,)
        return job_digest((job, self._settings), problem.x, problem.y, *groups)

    def search(self, takes_samples: bool, checkpoint: Checkpoint, progress: bool) -> None:
        """Choose the recipe and the shapes that were left open, and so make the offer."""
        problem, plans, recipe = self._problem, self.plans, self._settings.recipe
        self._takes_samples, self._progress = takes_samples, progress
        if progress and self.preparation.spectrum:
            note(self.preparation.describe_spectrum())
        searches = recipe is None or any(len(choices) > 1 for choices in plans)
        title = f"searching for {problem.name}" if problem.name else "searching"
        with progress_bar(title, shown=progress and searches, unit=" trials") as bar:
            search = Search(problem, self._settings, checkpoint, bar)
            likely = sorted(likely_shape(plan) for plan in plans if not plan[0].is_raw) or plans[0]
            middle = likely[len(likely) // 2]
            if recipe is None:
                recipe = search.recipe(middle)
                if takes_samples:
                    recipe = sample_recipe(search, recipe, middle)
            shapes = tuple(dict.fromkeys(search.shape(recipe, choices) for choices in plans))
        self.offer = Offer(
            problem.name, self.data.classes, len(problem.y), self.preparation, recipe, shapes
        )

    def join(self, schedule: Schedule, seed: int, start: int) -> LocalSender:
        source = self._problem.source(self.offer.recipe, self.offer.shapes)
        self._sender = LocalSender(source, schedule, seed, in_epochs=self._takes_samples)
        rows = self._sender.heads.rows
        if self._takes_samples and rows.requires_grad and not start:  # a checkpoint has its rows
            if self._progress:
                note("Training W with a small MLP first.")
            rows.data.copy_(head_start(source, schedule, seed, self._progress))
        return self._sender

    def outcomes(self) -> list[Outcome]:
        heads, test = self._sender.heads, self.data.test
        calibration = heads.survey.x[heads.survey.rows[:512]].cpu().numpy()
        x = self.preparation(test.x) if test else calibration
        outcomes = []
        for shape, folded in zip(self.offer.shapes, heads.folded(), strict=True):
            if folded.weights is None or folded.bias is None:
                probe = Probe(test.y, x, x, np.zeros(1, np.int64)) if test else None
                outcomes.append(Outcome(Identity(shape.d), folded.scale, folded.offset, probe))
            else:
                exact = quantise(folded.weights, folded.bias, calibration)
                probe = _probe(x, test.y, shape.bits, exact, folded) if test else None
                outcomes.append(Outcome(exact, folded.scale, folded.offset, probe))
        return outcomes
