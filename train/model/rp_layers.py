"""Random-projection layers: the weight is U·A, where A is fixed and Gaussian and U is trained.

After Cai, Li, Sun and Wang, "Enhanced Expressive Power and Fast Training of Neural Networks by
Random Projections". A layer computes either U(Ax), the factored form, or (UA)x, the folded form.
"""

import math
from collections.abc import Callable
from typing import Any, Literal

import torch
from torch import Tensor, nn

from fewbytes.errors import UserError

Form = Literal["auto", "factored", "folded"]
Sizes = int | tuple[int, ...]
_CONVOLUTIONS: dict[int, Any] = {1: nn.Conv1d, 2: nn.Conv2d}
_TRAFFIC_MACS = 32  # storing a value of Ax and reading it back costs a CPU about this many


def _gaussian_rows(shape: tuple[int, ...]) -> Tensor:
    """Each about 1 long. Arithmetic on the meta device would import torch's compiler, for 2 s."""
    rows = torch.empty(shape)
    return rows if rows.is_meta else rows.normal_() / math.sqrt(math.prod(shape[1:]))


class RPLayer(nn.Module):
    """What the layers share: the buffer `A`, and the parameters `U` and `bias`.

    `form` may be set at any time, and changes the result by rounding only. "auto" takes the form
    with fewer multiply-adds; a timing would make training unrepeatable.
    """

    A: Tensor

    def __init__(self, shape: tuple[int, ...], projected: int, outputs: int, bias: bool) -> None:
        super().__init__()
        if shape[0] < 1:
            raise UserError(f"A random projection needs at least one row, and n is {shape[0]}.")
        self.form: Form = "auto"
        self.register_buffer("A", _gaussian_rows(shape))
        self.U = nn.Parameter(_gaussian_rows((outputs, projected)))
        self.bias = nn.Parameter(torch.zeros(outputs)) if bias else None

    @property
    def n(self) -> int:
        return len(self.A)

    @property
    def factored_macs(self) -> int:
        """Multiply-adds of U(Ax), for each output position."""
        return self.U.shape[1] * self.A[0].numel() + self.U.numel()

    def folds(self, positions: float = math.inf) -> bool:
        """Whether to take the folded form, given how many output positions share one folding."""
        if self.form != "auto":
            return self.form == "folded"
        folded_macs = self.U.numel() // self.n * self.A[0].numel() * (1 + self.n / positions)
        return folded_macs <= self.factored_macs + _TRAFFIC_MACS * self.U.shape[1]

    @property
    def weight(self) -> Tensor:
        """U·A, in the ordinary layer's shape. Some of torch's modules read it, and call nothing."""
        rows = self.U.reshape(-1, self.n) @ self.A.flatten(1)
        return rows.reshape(len(self.U), -1, *self.A.shape[2:])

    def plain(self) -> nn.Sequential:
        """A frozen copy in ordinary layers, one if folded and two if factored, for export."""
        with torch.no_grad(), torch.device("meta"):  # the layers draw no random numbers
            stages = self._stages()
        for layer, weight in stages:
            layer.weight, layer.bias = nn.Parameter(weight.detach().clone(), False), None
        if self.bias is not None:
            stages[-1][0].bias = nn.Parameter(self.bias.detach().clone(), False)
        return nn.Sequential(*(layer for layer, _ in stages))

    def _stages(self) -> list[tuple[Any, Tensor]]:
        raise NotImplementedError


class RPLinear(RPLayer):
    """x ↦ U(Ax) + bias, in place of nn.Linear. A is [n, in_features], U [out_features, n]."""

    def __init__(self, in_features: int, out_features: int, n: int, bias: bool = True) -> None:
        super().__init__((n, in_features), n, out_features, bias)

    def forward(self, x: Tensor) -> Tensor:
        if self.folds(max(1, math.prod(x.shape[:-1]))):
            return nn.functional.linear(x, self.weight, self.bias)
        return nn.functional.linear(nn.functional.linear(x, self.A), self.U, self.bias)

    def _stages(self) -> list[tuple[Any, Tensor]]:
        weights = [self.weight] if self.folds() else [self.A, self.U]
        return [(nn.Linear(weight.shape[1], len(weight)), weight) for weight in weights]

    def extra_repr(self) -> str:
        return f"{self.A.shape[1]}, {len(self.U)}, n={self.n}"


class _RPConv(RPLayer):
    dimensions: int

    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        kernel_size: Sizes,
        n: int,
        *,
        approach: int = 1,
        stride: Sizes = 1,
        padding: Sizes | str = 0,
        dilation: Sizes = 1,
        bias: bool = True,
    ) -> None:
        if approach not in (1, 2):
            raise UserError(f"There is no approach {approach!r}; give 1 or 2.")
        kernel, *window = (
            (size,) * self.dimensions if isinstance(size, int) else size
            for size in (kernel_size, stride, padding, dilation)
        )
        self.groups = 1 if approach == 1 else in_channels
        shape = (n, in_channels // self.groups, *map(int, kernel))
        super().__init__(shape, n * self.groups, out_channels, bias)
        self.in_channels, self.approach = in_channels, approach
        self.window: dict[str, Any] = dict(
            zip(("stride", "padding", "dilation"), window, strict=True)
        )

    def _factors(self) -> tuple[Tensor, Tensor]:
        """A for each group of channels, and U as a pointwise kernel."""
        ones = (1,) * self.dimensions
        return self.A.repeat(self.groups, 1, *ones), self.U.reshape(*self.U.shape, *ones)

    def forward(self, x: Tensor) -> Tensor:
        convolve: Callable[..., Tensor] = torch.conv1d if self.dimensions == 1 else torch.conv2d
        if self.folds():
            return convolve(x, self.weight, self.bias, **self.window)
        fixed, trained = self._factors()
        return convolve(convolve(x, fixed, groups=self.groups, **self.window), trained, self.bias)

    def _stages(self) -> list[tuple[Any, Tensor]]:
        layer, kernel = _CONVOLUTIONS[self.dimensions], self.A.shape[2:]
        if self.folds():
            whole = layer(self.in_channels, len(self.U), kernel, **self.window)
            return [(whole, self.weight)]
        fixed, trained = self._factors()
        first = layer(self.in_channels, len(fixed), kernel, groups=self.groups, **self.window)
        return [(first, fixed), (layer(len(fixed), len(trained), 1), trained)]

    def extra_repr(self) -> str:
        sizes = f"{self.in_channels}, {len(self.U)}, {tuple(self.A.shape[2:])}"
        return f"{sizes}, n={self.n}, approach={self.approach}"


class RPConv1d(_RPConv):
    """In place of nn.Conv1d: RPConv2d, along one axis."""

    dimensions = 1


class RPConv2d(_RPConv):
    """In place of nn.Conv2d, with its stride, padding and dilation.

    Approach 1 projects each whole patch to n values: A is [n, in_channels, h, w] and U is
    [out_channels, n]. Approach 2 projects each channel of a patch alone, all with the same A of
    [n, 1, h, w]: U is [out_channels, in_channels · n], with channel j in columns j·n to j·n + n.
    """

    dimensions = 2
