"""The projection z = W·x in its trainable form, with z rounded as the device will round it."""

from collections.abc import Iterator, Sequence
from itertools import accumulate
from typing import NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn

from train.model.sizes import ProfileSize
from train.model.sparse import SparseRows

# Half the quantiser's range for 1 to 8 bits, in standard deviations of a noisy value.
CLIP = (1.2, 1.5, 1.8, 2.2, 2.6, 3.0, 3.6, 4.5)
_SOFT_BITS = 2  # up to here the gradient fades towards the ends, instead of stopping at them


class Whitening(NamedTuple):
    """W is trained as V, where W = V + (V @ directions * factors) @ directions.T."""

    directions: Tensor  # [m, k]
    factors: Tensor  # [k], from -1 to 0

    def __call__(self, rows: Tensor) -> Tensor:
        if not len(self.factors):
            return rows
        return rows + (rows @ self.directions * self.factors) @ self.directions.T


class FloatProjection(NamedTuple):
    """One profile's W with every scale folded in, for prepared bytes x.

    z is floor(weights @ x + bias), or for the raw profile x itself. The classifier was trained on
    levels * scale + offset, where the levels are z's top bits.
    """

    scale: NDArray[np.float32]  # [d]
    offset: NDArray[np.float32]  # [d]
    weights: NDArray[np.float32] | None = None  # [d, m]
    bias: NDArray[np.float32] | None = None  # [d]


class Projections(nn.Module):
    """Standardised samples [n, m] to each profile's values [n, d].

    The rows of every profile's W are in one matrix. A raw profile has none, and must come last.
    weak_amplitude is that of the weaker samples, which coarse values must still resolve.
    own_noises has, for each projection, the isotropic noise that its rows alone meet in training.
    """

    directions: Tensor
    factors: Tensor
    half_levels: Tensor  # [rows]
    step: Tensor  # [rows]: of the quantiser, in standard deviations
    own_noise: Tensor  # [rows]
    deviation: Tensor  # [rows]: of the projected values, over the latest batches

    def __init__(
        self,
        sizes: Sequence[ProfileSize],
        rows: nn.Parameter,
        whitening: Whitening,
        weak_amplitude: float,
        own_noises: Sequence[float],
    ) -> None:
        super().__init__()
        projected = [size for size in sizes if not size.is_raw]
        self.rows, self.row_counts = rows, [size.d for size in projected]
        self._has_raw = sizes[-1].is_raw
        self._is_soft = any(size.bits <= _SOFT_BITS for size in projected)
        bits = torch.tensor([s.bits for s in projected for _ in range(s.d)], dtype=torch.long)
        clip = torch.tensor(CLIP)[bits - 1] * weak_amplitude ** (1 - (bits - 1) / 7)
        buffers = {"half_levels": 2.0 ** (bits - 1), "step": clip / 2.0 ** (bits - 1)}
        buffers["own_noise"] = torch.tensor(
            [
                noise
                for noise, size in zip(own_noises, projected, strict=True)
                for _ in range(size.d)
            ]
        )
        for name, value in (buffers | whitening._asdict()).items():
            self.register_buffer(name, value, persistent=False)
        self.register_buffer("deviation", torch.ones(len(bits)))
        self.sparse = nn.ModuleDict()  # by the number of the profile
        for number, size in enumerate(projected):
            if size.kept:
                self.sparse[str(number)] = SparseRows(size.d, rows.shape[1], size.kept)

    def sparse_blocks(self) -> Iterator[tuple[slice, SparseRows]]:
        """The rows of each profile that is to be pruned."""
        for number, sparse in self.sparse.items():
            assert isinstance(sparse, SparseRows)
            first = sum(self.row_counts[: int(number)])
            yield slice(first, first + len(sparse.mask)), sparse

    def weights(self) -> Tensor:
        """W: [rows, m]."""
        dense = Whitening(self.directions, self.factors)
        begun = {rows.start: sparse for rows, sparse in self.sparse_blocks() if sparse.has_begun}
        if not begun:
            return dense(self.rows)
        blocks = zip(
            accumulate([0, *self.row_counts[:-1]]), self.rows.split(self.row_counts), strict=True
        )
        return torch.cat([begun.get(first, dense)(rows) for first, rows in blocks])

    def start_from(self, trained: "Projections") -> None:
        """Take the rows, and the pruning, of projections of the same sizes."""
        self.rows.data.copy_(nn.functional.normalize(trained.rows.detach()))
        self.sparse.load_state_dict(trained.sparse.state_dict())

    def forward(self, x: Tensor, real: int | None = None) -> list[Tensor]:
        """Rows after the first `real` are junk, and do not set the scale."""
        weights = self.weights()
        z = x @ weights.T
        deviation = self.deviation
        if self.training and self.sparse:  # what noise on x would do to z, for far fewer numbers
            amplitudes = x.norm(dim=1, keepdim=True) / x.shape[1] ** 0.5
            z = z + torch.randn_like(z) * amplitudes * (self.own_noise * weights.norm(dim=1))
        if self.training:
            deviation = (z[:real].square().mean(dim=0) + 1e-12).sqrt()
            self.deviation.lerp_(deviation.detach(), 0.1)
        values = self._quantise(z / (deviation * self.step)).split(self.row_counts, dim=1)
        return [*values, x] if self._has_raw else list(values)

    def _quantise(self, steps: Tensor) -> Tensor:
        """Round as the device will, with a straight-through gradient."""
        half = self.half_levels
        smooth = steps.clamp(-half, half - 0.01)
        rounded = smooth.detach().floor() + 0.5
        if self._is_soft:
            smooth = torch.where(
                half <= 2 ** (_SOFT_BITS - 1), (steps / half).tanh() * half, smooth
            )
        return (smooth + (rounded - smooth.detach())) * self.step

    @torch.no_grad()
    def folded(self, origin: Tensor, gain: Tensor) -> list[FloatProjection]:
        """For each profile, given that a standardised sample is (bytes - origin) * gain."""
        half, step = self.half_levels, self.step
        weights = self.weights() * (128 / (half * step * self.deviation))[:, None] * gain
        whole = (step, (0.5 - half) * step, weights, 128 - weights @ origin)
        profiles = list(zip(*(part.split(self.row_counts) for part in whole), strict=True))
        if self._has_raw:
            profiles.append((gain, -origin * gain))
        return [FloatProjection(*(part.cpu().numpy() for part in parts)) for parts in profiles]
