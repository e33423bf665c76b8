"""Convolution as a product of spectra, with which the plain CNN trains twice as fast on a CPU.

Maps are small, so the transforms are matrix products over all samples and channels at once.
"""

import math
from typing import Any

import torch
from torch import Tensor, nn

Shape = tuple[int, ...]
_LEAST_SAVING = 2.5  # in multiply-adds: the direct kernels do twice as many a second
_MAX_SPECTRUM_VALUES = 1 << 25


def _waves(size: int, first: int, period: int, like: Tensor) -> tuple[Tensor, Tensor]:
    """Cosines and sines [frequencies, size], at the positions from first on."""
    turns = torch.arange(period)[:, None] * torch.arange(first, first + size) % period
    angles = turns.to(like) * (2 * math.pi / period)
    return angles.cos(), angles.sin()


def _transforms(
    sizes: Shape, first: Shape, periods: list[int], like: Tensor
) -> tuple[Tensor, Tensor]:
    """Real matrices for the transform down the rows, of half the frequencies, and then across."""
    cos, sin = _waves(sizes[0], first[0], periods[0], like)
    down = torch.stack([cos, -sin], 1)[: periods[0] // 2 + 1].flatten(0, 1)
    cos, sin = _waves(sizes[1], first[1], periods[1], like)
    across = torch.stack([torch.cat([cos, sin], 1), torch.cat([-sin, cos], 1)], 1).flatten(0, 1)
    return down, across.expand(len(down) // 2, -1, -1)


def _spectrum(maps: Tensor, first: Shape, periods: list[int]) -> Tensor:
    """[a, b, rows, columns] to [frequencies, 2, a, b], with the real part first."""
    down, across = _transforms(maps.shape[2:], first, periods, maps)
    half = down @ maps.permute(2, 3, 0, 1).reshape(maps.shape[2], -1)
    whole = torch.bmm(across, half.view(len(across), across.shape[2], -1))
    return whole.view(-1, 2, *maps.shape[:2])


def _maps(spectrum: Tensor, sizes: Shape, periods: list[int]) -> Tensor:
    """The inverse of _spectrum."""
    down, across = _transforms(sizes, (0, 0), periods, spectrum)
    has_twin = torch.arange(len(down)) // 2 * 2 % periods[0] > 0  # in the half left out
    up = down.T * (1 + has_twin).to(down) / math.prod(periods)
    half = torch.bmm(across.mT, spectrum.view(len(across), across.shape[1], -1))
    maps = (up @ half.view(len(down), -1)).view(*sizes, *spectrum.shape[2:])
    return maps.permute(2, 3, 0, 1).contiguous(memory_format=torch.channels_last)


def _times_conjugate(x: Tensor, kernel: Tensor) -> Tensor:
    """x @ conj(kernel) at each frequency. Complex tensors would cost two more copies."""
    rows = x.flatten(1, 2)
    product, crossed = ((rows @ part).unflatten(1, (2, -1)) for part in kernel.unbind(1))
    product[:, 0] += crossed[:, 1]
    product[:, 1] -= crossed[:, 0]
    result: Tensor = product
    return result


class _Product(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor, kernel: Tensor) -> Tensor:
        ctx.save_for_backward(x, kernel)
        return _times_conjugate(x, kernel)

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, Tensor | None]:
        x, kernel = ctx.saved_tensors
        same = gradient.flatten(1, 2)
        turned = torch.cat([-gradient[:, 1], gradient[:, 0]], 1)
        of_x = (same @ kernel[:, 0].mT).baddbmm_(turned, kernel[:, 1].mT).view(x.shape)
        if not ctx.needs_input_grad[1]:
            return of_x, None
        columns = x.flatten(1, 2).mT
        return of_x, torch.stack([columns @ same, columns @ turned], 1)


def _sizes(x: Tensor, shape: Shape, padding: Shape) -> tuple[Shape, list[int]]:
    """The output's rows and columns, and periods at which the two edges share their zeros."""
    axes = list(zip(x.shape[2:], shape[2:], padding, strict=True))
    return tuple(size + 2 * pad - k + 1 for size, k, pad in axes), [s + pad for s, _, pad in axes]


def fourier_conv2d(x: Tensor, weight: Tensor, padding: Shape) -> Tensor:
    """torch.conv2d with a stride of 1, up to rounding."""
    sizes, periods = _sizes(x, weight.shape, padding)
    kernel = _spectrum(weight.transpose(0, 1), (-padding[0], -padding[1]), periods)
    product = _Product.apply(_spectrum(x, (0, 0), periods), kernel)
    return _maps(product, sizes, periods)


def fourier_pays(x: Tensor, shape: Shape, padding: Shape) -> bool:
    """For a weight of this shape. A GPU, or bfloat16, is better served by the direct kernels."""
    if not x.is_cpu or x.dtype != torch.float32 or torch.is_autocast_enabled("cpu"):
        return False
    sizes, (rows, columns) = _sizes(x, shape, padding)
    values, pairs = (rows + 2) * columns, shape[0] * shape[1]
    transforms = len(x) * sum(shape[:2]) * values * (rows + 2 * columns)
    macs = transforms + pairs * values * (2 * len(x) + 4 * shape[3])
    direct_macs = len(x) * math.prod(sizes) * math.prod(shape)
    fits = min(sizes) > 0 and pairs * values <= _MAX_SPECTRUM_VALUES
    return fits and macs * _LEAST_SAVING < direct_macs


class QuickConv2d(nn.Conv2d):
    """A convolution of stride 1 with no bias, through spectra where that is faster.

    It does so only for gradients: an answer should not depend on the size of its batch.
    """

    def __init__(self, before: int, after: int, kernel: tuple[int, int]) -> None:
        self._same = (kernel[0] // 2, kernel[1] // 2)
        super().__init__(before, after, kernel, padding=self._same, bias=False)

    def forward(self, x: Tensor) -> Tensor:
        learns = torch.is_grad_enabled() and (x.requires_grad or self.weight.requires_grad)
        if learns and fourier_pays(x, self.weight.shape, self._same):
            return fourier_conv2d(x, self.weight, self._same)
        return super().forward(x)
