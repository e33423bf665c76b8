"""A light second loss, so that W keeps what classes yet to come may differ in."""

import torch
from torch import Tensor, nn

from train.fitting.statistics import Statistics

WEIGHT = 0.15  # beside the cross-entropy
LEAST_VALUES = 16  # fewer have no room to spare
_COMPONENTS = 64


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
