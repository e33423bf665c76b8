"""The linear layer on the server that lifts one profile's values to the classifier's width."""

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn

Floats = NDArray[np.float32]


class Transition(nn.Module):
    """Values [n, d] to features [n, width]."""

    def __init__(self, weight: Tensor, bias: Tensor) -> None:
        super().__init__()
        self.weight, self.bias = nn.Parameter(weight), nn.Parameter(bias)

    def forward(self, values: Tensor) -> Tensor:
        return torch.addmm(self.bias, values, self.weight)


def for_levels(transition: nn.Module, scale: Floats, offset: Floats) -> tuple[Floats, Floats]:
    """Its weight and bias for a payload's levels, where values = levels * scale + offset.

    Raw samples reach a CNN through nn.Identity, whose weight is returned as a diagonal.
    """
    if not isinstance(transition, Transition):
        return scale, offset
    weight, bias = (part.detach().cpu().numpy() for part in transition.parameters())
    return scale[:, None] * weight, bias + offset @ weight
