"""What an export costs a device, under the keys of its report."""

from export.device.kernels import Kernel
from export.device.targets import Target
from fewbytes.encoder import Encoder
from fewbytes.front_ends.interface import Costs
from fewbytes.preparation import Preparation


def _keys(prefix: str, costs: Costs, target: Target) -> dict[str, int]:
    instructions = target.instruction_ratio * costs.instructions
    instructions += target.float_instructions * costs.float_readings
    return {
        f"{prefix}_flash_bytes": costs.flash_bytes,
        f"{prefix}_code_bytes": costs.code_bytes,
        f"{prefix}_ram_bytes": costs.ram_bytes,
        f"{prefix}_instructions": round(int(instructions), -3),
    }


def front_end_costs(preparation: Preparation, target: Target) -> dict[str, int]:
    """Of all front ends together, and of each under its name. The first bears the scaling."""
    if not preparation.front_ends:
        return {}
    assert preparation.scaling
    report, borne = _keys("front_end", preparation.costs, target), preparation.scaling.costs
    for front_end, signal in preparation.stages:
        report |= _keys(front_end.name, front_end.costs(signal) + borne, target)
        borne = Costs()
    return report


def device_costs(encoder: Encoder, target: Target, kernel: Kernel) -> dict[str, int]:
    """The flash and the RAM include those of the front ends."""
    return {
        "flash_bytes": kernel.flash_bytes + encoder.preparation.flash_bytes,
        "ram_bytes": 4 * encoder.d + 4 + encoder.preparation.costs.ram_bytes,
        **front_end_costs(encoder.preparation, target),
    }
