"""A light second loss, so that W keeps what classes yet to come may differ in."""

import torch
from torch import Tensor, nn

from train.fitting.statistics import Statistics

WEIGHT = 0.15  # beside the cross-entropy
LEAST_VALUES = 16  # fewer have no room to spare
_COMPONENTS = 64
_IDLE = 0.05  # a nuisance tells this little of the classes, relative to some fainter component
_MOST_NUISANCE = 2 / 3


class Reconstruction(nn.Module):
    """The squared error of a linear decoder, from one profile's values to the leading components.

    Its gradients are written out, so that the server's side never hears of it.
    """

    decoder: Tensor  # [d, components]

    def __init__(self, d: int, components: int, weight: float) -> None:
        super().__init__()
        self.register_buffer("decoder", torch.zeros(d, components))
        self._weight = weight

    def attach(self, values: Tensor, targets: Tensor) -> None:
        """Add to the gradient that will reach these values. Rows beyond the targets are junk."""
        z = values.detach()[: len(targets)]
        z = z - z.mean(dim=0)
        errors = torch.addmm(targets, z, self.decoder, beta=-1)
        gradient = errors @ self.decoder.T * (2 * self._weight / errors.numel())
        padded = nn.functional.pad(gradient, (0, 0, 0, len(values) - len(z)))
        values.register_hook(padded.add)
        self.decoder -= z.T @ errors / (z.square().sum() + 1e-12)  # normalised least mean squares


def component_axes(statistics: Statistics) -> Tensor:
    """[m, components], softly whitened, and so that the components have a mean square of 1."""
    directions, variances, _ = statistics.principal_components
    variances = variances[:_COMPONENTS] + 1e-12
    softened = variances + variances.mean()
    return directions[:, :_COMPONENTS] / (softened * (variances / softened).mean()).sqrt()


def is_mostly_nuisance(axes: Tensor, statistics: Statistics) -> bool:
    """Whether the classes differ in faint directions, under stronger ones such as a drift.

    Keeping those would spend the payload on them, and can nearly double the error.
    """
    directions, variances, _ = statistics.principal_components
    between = 1 - (statistics.residuals @ directions).square().mean(dim=0) / (variances + 1e-12)
    is_nuisance = between < _IDLE * between.flip(0).cummax(dim=0).values.flip(0)
    shares = axes.square().sum(dim=0) * variances[:_COMPONENTS]
    return bool(shares[is_nuisance[:_COMPONENTS]].sum() > _MOST_NUISANCE * shares.sum())
