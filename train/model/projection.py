"""The device's half of the model in its trainable form: projections and their quantisers."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn

from train.fitting.recipe import Recipe
from train.fitting.survey import Survey
from train.model.sizes import ProfileSize

# Half the quantiser's range for 1 to 8 bits, in standard deviations of a noisy value.
CLIP = (1.2, 1.5, 1.8, 2.2, 2.6, 3.0, 3.6, 4.5)
_DECODER_RIDGE = 0.01
_SOFT_BITS = 2  # up to here the gradient fades towards the ends, instead of stopping at them


def _whitening(survey: Survey, strength: float) -> tuple[Tensor, Tensor]:
    """Directions [m, k] and factors [k]: W = V + (V @ directions * factors) @ directions.T."""
    directions, variances, mean = survey.spectrum
    if not strength:
        return directions[:, :0], variances[:0]
    ridge = mean * 10 ** (2 - 4 * strength)
    if len(variances) < survey.m:  # the directions not surveyed may be as strong as the last one
        ridge += float(variances[-1])
    return directions, (1 + variances / ridge).rsqrt() - 1


def _starting_rows(survey: Survey, start: str) -> Tensor:
    """[k, m], the best first: principal components, or discriminants among them."""
    directions, _, mean = survey.spectrum
    if start == "pca":
        return directions.T
    residuals = (survey.residuals @ directions).double()
    means = (survey.levelled(survey.rows) @ directions).double() - residuals
    variances, axes = torch.linalg.eigh(residuals.T @ residuals / len(residuals))
    sphere = axes / (variances + mean * directions.shape[1] / len(residuals)).sqrt()
    between = torch.linalg.svd((means - means.mean(dim=0)) @ sphere, full_matrices=False).Vh
    rows: Tensor = (between @ sphere.T).float() @ directions.T
    return rows


class Folded(NamedTuple):
    """One profile with every scale folded in, for prepared bytes x.

    z is floor(weights @ x + bias), or for the raw profile x itself. The classifier was trained on
    levels * scale + offset, where the levels are z's top bits.
    """

    scale: NDArray[np.float32]  # [d]
    offset: NDArray[np.float32]  # [d]
    weights: NDArray[np.float32] | None = None  # [d, m]
    bias: NDArray[np.float32] | None = None  # [d]


class Heads(nn.Module):
    """Coordinates [n, m] to each profile's values [n, d]. All rows of W are in one matrix.

    Fixed rows [sum of d, m], for prepared bytes, are not trained. A raw profile must come last.
    """

    directions: Tensor
    factors: Tensor
    half_levels: Tensor  # [rows]
    step: Tensor  # [rows]: of the quantiser, in standard deviations
    deviation: Tensor  # [rows]: of the projected values, over the latest batches

    def __init__(
        self,
        survey: Survey,
        recipe: Recipe,
        shapes: Sequence[ProfileSize],
        fixed: Tensor | None = None,
    ) -> None:
        super().__init__()
        self.survey, self.has_raw = survey, shapes[-1].is_raw
        projected = [shape for shape in shapes if not shape.is_raw]
        self.sizes = [shape.d for shape in projected]
        self._is_soft = any(shape.bits <= _SOFT_BITS for shape in projected)
        bits = torch.tensor([s.bits for s in projected for _ in range(s.d)], dtype=torch.long)
        clip = torch.tensor(CLIP)[bits - 1] * survey.faint ** (1 - (bits - 1) / 7)
        directions, factors = _whitening(survey, recipe.whitening if fixed is None else 0)
        buffers = {"half_levels": 2.0 ** (bits - 1), "step": clip / 2.0 ** (bits - 1)}
        for name, value in (buffers | {"directions": directions, "factors": factors}).items():
            self.register_buffer(name, value, persistent=False)
        self.register_buffer("deviation", torch.ones(len(bits)))

        rows = torch.randn(len(bits), survey.m)
        if fixed is not None:
            gain = survey.gain.cpu()
            rows = torch.where(gain > 0, fixed / gain, 0)
        elif recipe.start != "random":
            best = _starting_rows(survey, recipe.start)
            best = (best - (best @ directions * (factors / (1 + factors))) @ directions.T).cpu()
            for block in rows.split(self.sizes):
                block[: len(best)] = best[: len(block)]
        self.rows = nn.Parameter(nn.functional.normalize(rows), fixed is None and bool(projected))
        # z is normalised, so only the angle that a step turns a row through matters.
        self.rate = min(0.03, 0.5 / survey.m**0.5) * (1 if recipe.start == "random" else 0.05)
        self.to(survey.x.device)

    def weights(self) -> Tensor:
        if not len(self.factors):
            return self.rows
        return self.rows + (self.rows @ self.directions * self.factors) @ self.directions.T

    def forward(self, u: Tensor) -> list[Tensor]:
        z = u @ self.weights().T
        deviation = self.deviation
        if self.training:
            deviation = (z.square().mean(dim=0) + 1e-12).sqrt()
            self.deviation.lerp_(deviation.detach(), 0.1)
        values = self._quantise(z / (deviation * self.step)).split(self.sizes, dim=1)
        return [*values, u] if self.has_raw else list(values)

    def _quantise(self, steps: Tensor) -> Tensor:
        """Round as the device will, and let the gradient through."""
        half = self.half_levels
        smooth = steps.clamp(-half, half - 0.01)
        rounded = smooth.detach().floor() + 0.5
        if self._is_soft:
            smooth = torch.where(
                half <= 2 ** (_SOFT_BITS - 1), (steps / half).tanh() * half, smooth
            )
        return (smooth + (rounded - smooth.detach())) * self.step

    @torch.no_grad()
    def decoders(self) -> list[Tensor]:
        """For each projection [d, m]: the best linear guess at the sample, which a CNN can read."""
        u = self.survey.coordinates(self.survey.x[self.survey.rows])
        values = u @ self.weights().T
        values /= (values.square().mean(dim=0) + 1e-12).sqrt()
        decoders = []
        for z in values.split(self.sizes, dim=1):
            gram = z.T @ z / len(z)
            gram.diagonal().add_(_DECODER_RIDGE)
            decoders.append(torch.linalg.solve(gram, z.T @ u / len(z)))
        return decoders

    @torch.no_grad()
    def folded(self) -> list[Folded]:
        survey, half, step = self.survey, self.half_levels, self.step
        weights = self.weights() * (128 / (half * step * self.deviation))[:, None] * survey.gain
        whole = (step, (0.5 - half) * step, weights, 128 - weights @ survey.origin)
        profiles = list(zip(*(part.split(self.sizes) for part in whole), strict=True))
        if self.has_raw:
            profiles.append((survey.gain, -survey.origin * survey.gain))
        return [Folded(*(part.cpu().numpy() for part in parts)) for parts in profiles]
