"""Random-projection layers: the weight is U·A, where A is fixed and Gaussian and U is trained.

After Cai, Li, Sun and Wang, "Enhanced Expressive Power and Fast Training of Neural Networks by
Random Projections". A layer computes either U(Ax), the factored form, or (UA)x, the folded form.
"""

import copy
import math
from collections.abc import Callable, Iterable
from typing import Any, Literal

import torch
from torch import Tensor, nn

from fewbytes.errors import UserError
from train.model.fourier import fourier_pays, quick_conv2d

Form = Literal["auto", "factored", "folded"]
Sizes = int | tuple[int, ...]
_CONVOLUTIONS: dict[int, Any] = {1: nn.Conv1d, 2: nn.Conv2d}
# Making a value of Ax and reading it back takes as long as this many more multiply-adds, as
# benchmarks.rp_speed finds on a CPU. Filters that see one channel each vectorise badly.
_TRAFFIC_MACS, _GROUPED_TRAFFIC_MACS, _GROUPED_TRAINING_TRAFFIC_MACS = 32, 100, 300
_FOURIER_SPEEDUP = 4  # of a whole convolution in training


class RPLayer(nn.Module):
    """What the layers share: the buffer `A`, and the parameters `U` and `bias`.

    `form` may be set at any time, and changes the result by rounding only. "auto" takes the form
    that a cost model expects to be faster; a timing would make training unrepeatable.
    """

    A: Tensor

    def __init__(self, shape: tuple[int, ...], projected: int, outputs: int, bias: bool) -> None:
        super().__init__()
        if shape[0] < 1:
            raise UserError(f"A random projection needs at least one row, and n is {shape[0]}.")
        self.form: Form = "auto"
        self.register_buffer("A", torch.randn(shape) / math.sqrt(math.prod(shape[1:])))
        self.U = nn.Parameter(torch.randn(outputs, projected) / math.sqrt(projected))
        self.bias = nn.Parameter(torch.zeros(outputs)) if bias else None

    @property
    def n(self) -> int:
        return len(self.A)

    @property
    def factored_macs(self) -> int:
        """Multiply-adds of U(Ax), for each output position."""
        return self.U.shape[1] * self.A[0].numel() + self.U.numel()

    def folds(self, positions: float = math.inf, speedup: float = 1) -> bool:
        """Whether to take the folded form, given how many output positions share one folding.

        speedup is that of a kernel which only the folded form can use.
        """
        if self.form != "auto":
            return self.form == "folded"
        projected, learns = self.U.shape[1], torch.is_grad_enabled() and self.U.requires_grad
        traffic = _TRAFFIC_MACS
        if projected > self.n:
            traffic = _GROUPED_TRAINING_TRAFFIC_MACS if learns else _GROUPED_TRAFFIC_MACS
        folded = self.U.numel() // self.n * self.A[0].numel() * (1 + self.n / positions)
        fixed = self.factored_macs - self.U.numel() + projected * traffic
        # A trained matrix takes three passes a step. A has no gradient, and takes two.
        return folded / speedup <= self.U.numel() + fixed * (2 / 3 if learns else 1)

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
        convolve: Callable[..., Tensor] = torch.conv1d if self.dimensions == 1 else quick_conv2d
        whole = (len(self.U), self.in_channels, *self.A.shape[2:])
        learns = torch.is_grad_enabled() and (x.requires_grad or self.U.requires_grad)
        gains = learns and self.groups > 1 and fourier_pays(x, whole, **self.window)
        if self.folds(speedup=_FOURIER_SPEEDUP if gains else 1):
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


def _converted(name: str, layer: nn.Module, n: int, approach: int) -> RPLayer:
    new: RPLayer
    if isinstance(layer, nn.Linear):
        new = RPLinear(layer.in_features, layer.out_features, n, layer.bias is not None)
    elif not isinstance(layer, nn.Conv1d | nn.Conv2d):
        raise UserError(f"{name!r} is a {type(layer).__name__}; name a Linear, Conv1d or Conv2d.")
    elif layer.groups != 1 or layer.padding_mode != "zeros":
        raise UserError(f"{name!r} has groups or is not padded with zeros; leave it out.")
    else:
        new = (RPConv1d if isinstance(layer, nn.Conv1d) else RPConv2d)(
            layer.in_channels,
            layer.out_channels,
            layer.kernel_size,
            n,
            approach=approach,
            stride=layer.stride,
            padding=layer.padding,
            dilation=layer.dilation,
            bias=layer.bias is not None,
        )
    new.to(layer.weight).train(layer.training)
    with torch.no_grad():
        fixed = new.A.flatten(1).double()
        rows = layer.weight.reshape(-1, fixed.shape[1]).double()
        new.U.copy_((rows @ torch.linalg.pinv(fixed)).reshape(new.U.shape))
        if new.bias is not None and layer.bias is not None:
            new.bias.copy_(layer.bias)
    return new


def _with_layers(model: nn.Module, new: dict[nn.Module, nn.Module]) -> nn.Module:
    """A copy of the model with these layers replaced, wherever each is used."""
    return copy.deepcopy(model, {id(old): layer for old, layer in new.items()})


def convert(model: nn.Module, layers: Iterable[str], n: int, *, approach: int = 1) -> nn.Module:
    """A copy of the model in which the named layers are random-projection layers.

    Names are those of model.named_modules(). Each U starts where U·A is nearest to the old weight,
    which loses all of it that A does not span, so train the copy.
    """
    modules, new = dict(model.named_modules(remove_duplicate=False)), {}
    for name in [layers] if isinstance(layers, str) else layers:
        if name not in modules:
            raise UserError(f"The model has no layer {name!r}; see its named_modules().")
        new[modules[name]] = _converted(name, modules[name], n, approach)
    return _with_layers(model, dict(new))


def to_plain(model: nn.Module) -> nn.Module:
    """A copy for inference and export, with ordinary layers for the random-projection ones."""
    readers = nn.MultiheadAttention, nn.TransformerEncoderLayer  # they need a layer's weight
    kept = {layer for m in model.modules() if isinstance(m, readers) for layer in m.children()}
    layers = (m for m in model.modules() if isinstance(m, RPLayer) and m not in kept)
    return _with_layers(model, {layer: layer.plain() for layer in layers})
