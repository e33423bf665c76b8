"""What an export costs a device, under the keys of its report."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from export.device.kernels import Kernel, cheapest_kernel, instructions
from export.device.targets import Target, find_target
from fewbytes.encoder import Encoder
from fewbytes.errors import UserError
from fewbytes.front_ends.costs import Costs
from fewbytes.preparation import Preparation
from fewbytes.projection import Projection


def _rounded(count: float) -> int:
    """To three digits."""
    return int(float(f"{count:.3g}"))


def _keys(prefix: str, costs: Costs) -> dict[str, Any]:
    return {
        f"{prefix}_flash_bytes": costs.flash_bytes,
        f"{prefix}_code_bytes": costs.code_bytes,
        f"{prefix}_ram_bytes": costs.ram_bytes,
        f"{prefix}_instructions": _rounded(costs.instructions),
    }


def front_end_costs(preparation: Preparation, target: Target) -> dict[str, Any]:
    """Of all that stands before W, and of each part under its name."""
    if not (parts := preparation.describe_parts()):
        return {}
    report: dict[str, Any] = {"front_end": "; ".join(parts)}
    report |= _keys("front_end", preparation.costs_on(target.core))
    for name, work in preparation.work(target.core).items():
        report |= _keys(name, work.costs(target.core))
    if (trigger := preparation.trigger) and (rate_hz := preparation.sample_type.rate_hz):
        watching = report["trigger_instructions"]
        report["quiet_second_instructions"] = _rounded(watching * rate_hz / trigger.window)
    return report


class MatrixCosts(NamedTuple):
    """Of one multiplication, with a bias and a division for each row. Instructions are modelled."""

    form: str  # dense or sparse
    flash_bytes: int  # of constants
    ram_bytes: int  # of a stream
    multiply_adds: int
    instructions: int  # for a whole x
    streamed_instructions: int  # for x in pieces of speeds.STREAMED_PIECE


def kernel_costs(kernel: Kernel) -> MatrixCosts:
    whole, streamed = (_rounded(instructions(kernel, each)) for each in kernel.method.speed)
    return MatrixCosts(
        kernel.form, kernel.flash_bytes, kernel.ram_bytes, kernel.multiply_adds, whole, streamed
    )


def matrix_costs(weights: NDArray[Any], target: str, max_flash: int | None = None) -> MatrixCosts:
    """What an export would take for a matrix [rows, columns] that has its zeros where this has."""
    pattern, twos = (weights != 0).astype(np.int8), np.full(len(weights), 2, np.int32)
    kernel = cheapest_kernel(Projection(pattern, twos, twos), find_target(target), max_flash)
    if max_flash is not None and kernel.flash_bytes > max_flash:
        raise UserError(f"This matrix needs {kernel.flash_bytes:,} bytes, over {max_flash:,}.")
    return kernel_costs(kernel)


def matrix_instructions(weights: NDArray[Any]) -> int:
    """On a Cortex-M4, where projections and networks on the device are compared."""
    return matrix_costs(weights, "cortex-m4").instructions


def exported_preparation(encoder: Encoder) -> Preparation:
    """The encoder's, less all that only W's zero columns would read."""
    assert isinstance(encoder.projection, Projection)
    return encoder.preparation.pruned(encoder.projection.weights.any(axis=0))


def device_costs(encoder: Encoder, target: Target, kernel: Kernel) -> dict[str, Any]:
    """The flash and the RAM include those of the trigger and the front ends."""
    preparation = exported_preparation(encoder)
    before_w = preparation.costs_on(target.core)
    return kernel_costs(kernel)._asdict() | {
        "flash_bytes": kernel.flash_bytes + before_w.flash_bytes,
        "ram_bytes": kernel.ram_bytes + before_w.ram_bytes,
        **front_end_costs(preparation, target),
    }
