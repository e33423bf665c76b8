"""Measures the baselines for one profile. Each is tuned on the training part alone."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import cache, partial

import numpy as np
from numpy.typing import NDArray

from fewbytes.encoder import Encoder
from fewbytes.errors import UserError
from fewbytes.projection import Projection
from fewbytes.sparse import DENSE_ROW_BYTES, flash_bytes
from train.baselines import classifiers, codecs
from train.baselines.on_device import on_device
from train.baselines.result import METHODS, WHOLE_SAMPLE, Baseline
from train.baselines.shrunk import shrunk
from train.baselines.task import Answers, MatrixInstructions, Task
from train.data.datasets import Dataset
from train.fitting.recipe import Recipe, Settings
from train.fitting.request import training_set
from train.fleet import Fleet, Profile, Samples
from train.progress import progress_bar


def _device_cost(encoder: Encoder) -> tuple[int, int]:
    """Flash bytes and multiply-adds."""
    before = encoder.preparation.flash_bytes
    if not isinstance(encoder.projection, Projection):
        return before, 0
    weights = encoder.projection.weights
    own = flash_bytes(weights)
    return before + own, int(np.count_nonzero(weights)) if own < weights.size else weights.size


def _network_budget(encoder: Encoder) -> tuple[int, int]:
    """The profile's flash, and the multiply-adds of a dense W that fills it."""
    flash, _ = _device_cost(encoder)
    return flash, flash - encoder.preparation.flash_bytes - DENSE_ROW_BYTES * encoder.d


def _other_classifier(task: Task, encoder: Encoder, family: classifiers.Family) -> Answers:
    """It reads the very integers that the server's network does."""
    rows = classifiers.rows_to_learn_from(task.y, encoder.d, task.seed)
    middle = (2**encoder.bits - 1) / 2 if isinstance(encoder.projection, Projection) else 0
    values, asked = (
        (encoder.projection(x) >> (8 - encoder.bits)) - np.float32(middle)
        for x in (task.x[rows], task.test_x)
    )
    answers, name = classifiers.classify(
        [family], values, task.y[rows], asked, task.splits(rows), task.seed
    )
    if len(rows) < len(task.y):
        name += f"; from {len(rows):,} of the samples"
    return Answers(answers, encoder.payload_bytes, *_device_cost(encoder), name)


def _applicable(
    task: Task, encoder: Encoder, of_matrix: MatrixInstructions | None
) -> dict[str, Callable[[], Answers]]:
    whole = cache(partial(codecs.whole_sample_classifier, task))
    methods: dict[str, Callable[[], Answers]] = {
        "forest": partial(_other_classifier, task, encoder, classifiers.forests),
        "neighbours": partial(_other_classifier, task, encoder, classifiers.neighbours),
        "zlib": lambda: codecs.deflated(task, whole()),
    }
    if isinstance(encoder.projection, Projection):  # the raw profile sets no budget to keep to
        methods["shrunk"] = partial(shrunk, task, encoder.payload_bytes)
        methods["on-device"] = partial(on_device, task, *_network_budget(encoder), of_matrix)
    if codecs.fits_jpeg(task.sample_type):
        methods["jpeg"] = lambda: codecs.jpeg(task, whole())
    return methods


def training_of(fleet: Fleet, profile: Profile) -> Settings:
    """The settings that give the very copies and augmentation that the profile was trained on."""
    training = fleet.training | profile.training
    recipe = Recipe(**training.get("recipe", {}))
    return Settings(training.get("effort", "normal"), training.get("seed", 0), recipe=recipe)


def new_task(fleet: Fleet, profile: Profile, train: Samples, test: Samples, seed: int = 0) -> Task:
    """Profiles that share their preparation, training and samples may share it."""
    if len(np.unique(train.y)) < 2 or not len(test):
        raise UserError(
            "Baselines need training samples of two classes, and test samples; add some."
        )
    preparation, settings = profile.encoder.preparation, training_of(fleet, profile)
    assert settings.recipe

    def vary() -> NDArray[np.uint8]:
        return training_set(None, Dataset(train, None, fleet.classes), preparation, settings).x

    return Task(
        preparation(train.x),
        train.y,
        preparation(test.x),
        len(fleet.classes),
        preparation,
        replace(settings.recipe, variety=0).for_kind(preparation.x_type.kind),  # of the bytes
        settings.effort,
        seed,
        train.groups,
        vary if settings.recipe.variety else None,
    )


def score(
    task: Task,
    profile: Profile,
    test: Samples,
    methods: Sequence[str] = METHODS,
    progress: bool = False,
    of_matrix: MatrixInstructions | None = None,
) -> list[Baseline]:
    if unknown := [method for method in methods if method not in METHODS]:
        raise UserError(f"There is no baseline {unknown[0]!r}; give {', '.join(METHODS)}.")
    applicable, baselines = _applicable(task, profile.encoder, of_matrix), []
    wanted = [method for method in dict.fromkeys(methods) if method in applicable]
    title = f"baselines for {profile.name}"
    for method in progress_bar(title, wanted, shown=progress, leave=False):
        answers = applicable[method]()
        wrong = int(np.sum(answers.labels != test.y))
        beside = None if method in WHOLE_SAMPLE else profile.name
        errors = wrong, len(test), 100 * wrong / len(test)
        costs = answers.flash_bytes, answers.multiply_adds
        baseline = Baseline(
            method,
            beside,
            answers.payload_bytes,
            *errors,
            *costs,
            answers.note,
            answers.instructions,
        )
        baselines.append(baseline)
    return baselines


def compare(
    fleet: Fleet,
    profile: Profile,
    train: Samples,
    test: Samples,
    *,
    methods: Sequence[str] = METHODS,
    seed: int = 0,
    progress: bool = False,
) -> list[Baseline]:
    """One result for each of the methods that applies: JPEG, for one, needs pictures."""
    return score(new_task(fleet, profile, train, test, seed), profile, test, methods, progress)
