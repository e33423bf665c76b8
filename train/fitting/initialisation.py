"""Where W and the transitions start."""

import math
from collections.abc import Sequence

import torch
from torch import Tensor, nn

from train.fitting.recipe import Recipe
from train.fitting.statistics import Statistics
from train.model.projection import Projections, Whitening
from train.model.sizes import ProfileSize
from train.model.transition import Transition

_DECODER_RIDGE = 0.01
_FAINTEST = 1e-3  # relative to the mean variance: about that of rounding to bytes
_PRUNED_NOISE = 2.0  # relative to the recipe's


def _whitening(statistics: Statistics, strength: float) -> Whitening:
    directions, variances, mean_variance = statistics.principal_components
    if not strength:
        return Whitening(directions[:, :0], variances[:0])
    ridge = mean_variance * 10 ** (2 - 4 * strength)
    if len(variances) < statistics.m:  # the directions left out may be as strong as the last one
        ridge += float(variances[-1])
    return Whitening(directions, (1 + variances / ridge).rsqrt() - 1)


def _discriminants(statistics: Statistics) -> Tensor:
    """[k, m], the best first: LDA among the principal components."""
    directions, _, mean_variance = statistics.principal_components
    residuals = (statistics.residuals @ directions).double()
    means = (statistics.normalised(statistics.subset) @ directions).double() - residuals
    variances, axes = torch.linalg.eigh(residuals.T @ residuals / len(residuals))
    # Where a few directions hold nearly all the spread, a ridge on their scale drowns the rest.
    usual = min(mean_variance, max(float(variances.median()), _FAINTEST * mean_variance))
    sphere = axes / (variances + usual * directions.shape[1] / len(residuals)).sqrt()
    between = torch.linalg.svd((means - means.mean(dim=0)) @ sphere, full_matrices=False).Vh
    rows: Tensor = (between @ sphere.T).float() @ directions.T
    return rows


def _own_noise(statistics: Statistics, recipe: Recipe, size: ProfileSize) -> float:
    """Where samples are few, a W that picks its inputs overfits more than a dense one."""
    scarcity = min(1, size.d * size.kept / len(statistics.x))
    variance = scarcity * statistics.principal_components.mean_variance
    return _PRUNED_NOISE * recipe.noise * math.sqrt(variance)


def initial_projections(
    statistics: Statistics, recipe: Recipe, sizes: Sequence[ProfileSize], fixed: Tensor | None
) -> Projections:
    """Fixed rows [sum of d, m], which are for prepared bytes, are not trained."""
    counts = [size.d for size in sizes if not size.is_raw]
    directions, factors = whitening = _whitening(statistics, recipe.whitening * (fixed is None))
    rows = torch.randn(sum(counts), statistics.m)
    if fixed is not None:
        gain = statistics.gain.cpu()
        rows = torch.where(gain > 0, fixed / gain, 0)
    elif recipe.start != "random":
        is_pca = recipe.start == "pca"
        best = (
            statistics.principal_components.directions.T if is_pca else _discriminants(statistics)
        )
        best = (best - (best @ directions * (factors / (1 + factors))) @ directions.T).cpu()
        for block in rows.split(counts):
            block[: len(best)] = best[: len(block)]
    is_learned = fixed is None and bool(counts) and not recipe.frozen
    parameter = nn.Parameter(nn.functional.normalize(rows), is_learned)
    noises = [_own_noise(statistics, recipe, size) for size in sizes if not size.is_raw]
    projections = Projections(sizes, parameter, whitening, statistics.weak_amplitude, noises)
    return projections.to(statistics.x.device)


@torch.no_grad()
def decoding_transitions(projections: Projections, statistics: Statistics) -> list[Transition]:
    """For each projection, the least-squares estimate of the sample, which a CNN can read."""
    x = statistics.standardise(statistics.x[statistics.subset])
    values = x @ projections.weights().T
    values /= (values.square().mean(dim=0) + 1e-12).sqrt()
    transitions = []
    for z in values.split(projections.row_counts, dim=1):
        gram = z.T @ z / len(z)
        gram.diagonal().add_(_DECODER_RIDGE)
        decoder = torch.linalg.solve(gram, z.T @ x / len(z))
        transitions.append(Transition(decoder, torch.zeros(statistics.m)))
    return transitions


def random_transition(size: ProfileSize, width: int, is_centred: bool) -> Transition:
    """Uncentred samples get no bias, so that the classifier's first norm hides their gain."""
    weight = torch.randn(size.d, width) * ((1 / 3 if size.is_raw else 3) / size.d) ** 0.5
    return Transition(weight, torch.randn(width) * is_centred)


def transition_among(landmarks: Tensor, size: ProfileSize) -> Transition:
    """A random one whose features lie among these [classes, width], and are spread as they are."""
    bias, count = landmarks.mean(dim=0), len(landmarks)
    return Transition(
        torch.randn(size.d, count) @ (landmarks - bias) / (size.d * count) ** 0.5, bias
    )
