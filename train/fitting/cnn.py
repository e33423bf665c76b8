"""How a fit differs for a network that takes samples, as a CNN does, from the MLP's."""

from dataclasses import replace

from torch import Tensor, nn

from train.fitting.loop import descend_alone
from train.fitting.optimiser import MUON_BATCH
from train.fitting.recipe import Recipe, Schedule, schedule_for
from train.fitting.search import Search
from train.fitting.sender import Source
from train.fleet import ClassifierSpec
from train.model.sizes import ProfileSize

_BATCH = {"cnn": 64, "dense": 128}
_DRAWS, _AT_SAMPLES = 480_000, 60_000  # a normal fit of one profile: 8 passes over MNIST
_LEAST_STEPS, _LEAST_LARGE_STEPS = 60, 300
_LARGE_MAP_VALUES = 1 << 25
_HEAD_START = 6  # samples that the MLP sees, for each one that the CNN will


def sample_recipe(search: Search, recipe: Recipe, shape: ProfileSize) -> Recipe:
    """The MLP's recipe, with what a CNN needs besides. The trials still use the small MLP.

    W starts where it keeps much of the sample, so that the lift has something to show.
    """

    def best(*recipes: Recipe) -> Recipe:
        if not search.splits:
            return recipes[0]
        return min(recipes, key=lambda each: float(search.losses(each, shape).mean()))

    if search.problem.layout and search.problem.layout.is_image:
        recipe = best(recipe, replace(recipe, mirror=0.5))
    if shape.is_raw:
        return recipe
    return best(replace(recipe, start="pca"), replace(recipe, start="lda"))


def sample_draws(spec: ClassifierSpec, samples: int, profiles: int, share: float) -> float:
    """In this share of a normal fit. Profiles take turns, so more of them need more."""
    draws: float = share * _DRAWS * (profiles * samples / _AT_SAMPLES) ** 0.5
    return max(_LEAST_STEPS * _BATCH[spec.family], draws * min(1, (4096 / spec.width) ** 0.75))


def sample_schedule(spec: ClassifierSpec, draws: float) -> Schedule:
    """A CNN takes Muon's batch where that leaves enough steps, and its maps are not too large."""
    batch = _BATCH[spec.family]
    if spec.family == "cnn" and draws >= _LEAST_LARGE_STEPS * MUON_BATCH:
        first_maps = MUON_BATCH * spec.shape[0] * spec.shape[1] * spec.widths[0]
        batch = MUON_BATCH if first_maps <= _LARGE_MAP_VALUES else batch
    return Schedule(max(1, int(draws / batch)), batch)


def head_start(source: Source, schedule: Schedule, seed: int, progress: bool) -> Tensor:
    """The rows of W, trained with an MLP: a CNN's few and costly steps would hardly move them."""
    source = replace(source, shapes=[shape for shape in source.shapes if not shape.is_raw])
    y = source.survey.y
    normal = schedule_for(len(y), source.survey.m, 1)
    steps = _HEAD_START * schedule.steps * schedule.batch // normal.batch
    schedule = replace(normal, steps=max(1, min(steps, normal.steps)))
    sender, _ = descend_alone(source, ClassifierSpec(int(y.max()) + 1), schedule, seed, progress)
    return nn.functional.normalize(sender.heads.rows.detach())
