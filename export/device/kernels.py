"""Which of a target's kernels an export takes."""

import math
from collections.abc import Iterable
from dataclasses import replace

from export.device.dense import DenseKernel, dense_kernels
from export.device.sparse import SparseKernel, sparse_kernels
from export.device.speeds import Work
from export.device.targets import Target
from fewbytes.encoder import Encoder
from fewbytes.errors import UserError
from fewbytes.projection import Projection

Kernel = DenseKernel | SparseKernel

_INSTRUCTIONS_A_FLASH_BYTE = 2  # what a byte is worth, in the choice between the two forms


def instructions(kernel: Kernel, each: Work) -> float:
    """For one sample, at one of the two speeds of the kernel's method."""
    return sum(count * cost for count, cost in zip(kernel.work, each, strict=True))


def _fastest(kernels: Iterable[Kernel], room: float) -> Kernel | None:
    """The first that fits, or else the smallest."""
    too_large = []
    for kernel in kernels:
        if kernel.flash_bytes <= room:
            return kernel
        too_large.append(kernel)
    return min(too_large, key=lambda kernel: kernel.flash_bytes, default=None)


def cheapest_kernel(projection: Projection, target: Target, room: int | None = None) -> Kernel:
    """The cheaper of the fastest dense and sparse kernels whose constants fit in room bytes.

    If none fits, it is the smallest.
    """
    limit = math.inf if room is None else room

    def price(kernel: Kernel) -> tuple[float, float]:
        time = instructions(kernel, kernel.method.speed.whole)
        excess = max(0, kernel.flash_bytes - limit)
        return excess, time + _INSTRUCTIONS_A_FLASH_BYTE * kernel.flash_bytes

    forms = dense_kernels(projection, target), sparse_kernels(projection, target)
    return min(filter(None, (_fastest(kernels, limit) for kernels in forms)), key=price)


def plan_kernel(encoder: Encoder, target: Target, max_flash: int | None = None) -> Kernel:
    """The cheapest kernel with which all the library's constants fit in max_flash bytes."""
    assert isinstance(encoder.projection, Projection)
    if encoder.preparation.scaling:  # its readings are streamed, where wide entries gain nothing
        narrow = tuple(method for method in target.sparse_methods if not method.is_wide)
        target = replace(target, sparse_methods=narrow)
    before_w = encoder.preparation.flash_bytes
    room = None if max_flash is None else max_flash - before_w
    kernel = cheapest_kernel(encoder.projection, target, room)
    if room is not None and kernel.flash_bytes > room:
        raise UserError(
            f"Profile {encoder.name} needs {before_w + kernel.flash_bytes:,} bytes of flash, over "
            f"its --max-flash {max_flash:,}; train it again with fewer values."
        )
    return kernel
