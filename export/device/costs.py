"""What an export costs a device, under the keys of its report."""

from typing import Any

from export.device.kernels import MatrixKernel
from export.device.targets import Target
from fewbytes.encoder import Encoder
from fewbytes.front_ends.interface import Costs
from fewbytes.preparation import Preparation


def _instructions(costs: Costs, target: Target, samples: float = 1) -> int:
    """To three digits."""
    count = sum(ratio * getattr(costs, kind) for kind, ratio in target.ratios._asdict().items())
    return int(float(f"{samples * count:.3g}"))


def _keys(prefix: str, costs: Costs, target: Target) -> dict[str, Any]:
    return {
        f"{prefix}_flash_bytes": costs.flash_bytes,
        f"{prefix}_code_bytes": costs.code_bytes,
        f"{prefix}_ram_bytes": costs.ram_bytes,
        f"{prefix}_instructions": _instructions(costs, target),
    }


def front_end_costs(preparation: Preparation, target: Target) -> dict[str, Any]:
    """Of all that stands before W, and of each part under its name.

    The first front end bears the scaling.
    """
    if not (parts := preparation.describe_parts()):
        return {}
    report = {"front_end": "; ".join(parts), **_keys("front_end", preparation.costs, target)}
    borne = preparation.scaling.costs if preparation.scaling else Costs()
    for front_end, signal in preparation.stages:
        report |= _keys(front_end.name, front_end.costs(signal) + borne, target)
        borne = Costs()
    if trigger := preparation.trigger:
        watching = trigger.costs(preparation.signal)
        report |= _keys(trigger.name, watching, target)
        if rate_hz := preparation.sample_type.rate_hz:
            windows = rate_hz / trigger.window
            report["quiet_second_instructions"] = _instructions(watching, target, windows)
    return report


def device_costs(encoder: Encoder, target: Target, kernel: MatrixKernel) -> dict[str, Any]:
    """The flash and the RAM include those of the trigger and the front ends."""
    return {
        "flash_bytes": kernel.flash_bytes + encoder.preparation.flash_bytes,
        "ram_bytes": 4 * encoder.d + 4 + encoder.preparation.costs.ram_bytes,
        **front_end_costs(encoder.preparation, target),
    }
