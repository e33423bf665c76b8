"""Count all that a trained profile's export takes: instructions for one sample, and flash."""

import json
import subprocess
import tempfile
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from benchmarks.kernels import cores
from benchmarks.kernels.measure import cycles_of, traced
from export.device.c_source import write_c_library
from export.device.speeds import STREAMED_PIECE
from fewbytes import cli
from fewbytes.encoder import Encoder
from fewbytes.errors import UserError
from fewbytes.front_ends.trigger import EventCutter
from fewbytes.preparation import Preparation

_TARGETS = ("cortex-m0", "cortex-m4", "cortex-m55", "rv32")
_FPU = ("-mfloat-abi=hard", "-mfpu=fpv4-sp-d16")


def _stream(preparation: Preparation) -> tuple[NDArray[Any], int]:
    """Made-up readings [time, channels] that end with a sample, and the instant at which it starts.

    The sample is noise over a part of each range. Under a trigger, stillness comes before it.
    """
    shape, trigger = (preparation.signal.time, preparation.channels), preparation.trigger
    low, high = (np.resize(end, shape).astype(float) for end in (preparation.low, preparation.high))
    noise = np.random.default_rng(0).uniform(0.3, 0.7, shape)
    sample = (low + (high - low) * noise).astype(preparation.kind)
    if not trigger:
        return sample, 0
    stream = np.pad(sample, ((2 * trigger.pre_roll, 0), (0, 0)), "edge")
    if not (events := EventCutter(trigger).feed(stream)):
        raise UserError("This fleet's trigger takes no loud noise for an event.")
    return stream[: events[0][0] + trigger.window], events[0][0]


def _linked_bytes(core: cores.Core, folder: Path) -> int:
    """The self-test calls all that firmware does, so this is what is left when it is the entry."""
    sources = folder / "src/profile.c", folder / "src/profile_selftest.c"
    link = ["-nostartfiles", "-Wl,--gc-sections,-e,profile_selftest"]
    link += core.link if "-nostdlib" in core.link else ()
    sections, linked = ("-ffunction-sections", "-fdata-sections"), folder / "linked.elf"
    command = [*core.compiler, "-O2", *sections, f"-I{cores.BOARD}", *sources, *link, "-o", linked]
    subprocess.run(list(map(str, command)), check=True)
    sizes = subprocess.check_output([core.binutil("size"), linked], text=True)
    return sum(map(int, sizes.splitlines()[1].split()[:2]))


def measure_export(
    encoder: Encoder, target: str, max_flash: int | None = None, has_fpu: bool = False
) -> dict[str, Any]:
    """From the first reading of a sample to its z, fed in pieces. The trigger watches them too."""
    core, has_fpu = (
        cores.CORES[target],
        target == "cortex-m55" or (has_fpu and target == "cortex-m4"),
    )
    if has_fpu and target == "cortex-m4":
        core = replace(core, compiler=core.compiler + _FPU)
    stream, start = _stream(encoder.preparation)
    before, sample = (cores.in_pieces(part, [STREAMED_PIECE]) for part in np.split(stream, [start]))
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        report = write_c_library(encoder, folder, target, "profile", b"\0", max_flash)
        program = cores.build(core, folder, ["-O2", "-DSKIP_SELFTEST"], "listener.c")
        earlier = traced(core, program, before)[1] if start else {}
        output, calls = traced(core, program, before + sample)
        x = encoder.preparation(stream[start:].reshape(1, -1))
        if not np.array_equal(cores.parse_events(output, encoder)["z"], encoder.projection(x)):
            raise AssertionError(f"{target} differs from the reference.")
        addresses = [at for name, own in calls.items() for at in own[len(earlier.get(name, ())) :]]
        return {
            "target": target,
            "floats": ("FPU" if has_fpu else "software") if stream.dtype.kind == "f" else None,
            "instructions": len(addresses),
            "modelled_cycles": None if has_fpu else cycles_of(target, addresses, program),
            "flash_with_code": _linked_bytes(core, folder),
            "constant_bytes": report["flash_bytes"],
            "ram_bytes": report["ram_bytes"],
        }


def main() -> None:
    parser = cli.Parser("benchmarks.kernels.fleet", __doc__, "fleet", "fleet --target cortex-m4")
    parser.add_argument("fleet", type=Path)
    parser.add_argument("--profile", help="default: the fleet's only one")
    parser.add_argument("--target", nargs="+", choices=_TARGETS, default=["cortex-m4"])
    parser.add_argument("--fpu", action="store_true", help="build the Cortex-M4's with its FPU")
    parser.add_argument("--json", action="store_true", help="print the results as JSON")
    args = parser.parse_args()

    from train import load_fleet

    if missing := sorted(
        {tool for each in args.target for tool in cores.CORES[each].missing_tools}
    ):
        raise UserError(f"This needs {', '.join(missing)}; install the packages that .ci/run does.")
    profile = load_fleet(args.fleet).profile(args.profile)
    limit = profile.training.get("max_flash")
    results = [measure_export(profile.encoder, each, limit, args.fpu) for each in args.target]
    rows = [["-" if value is None else value for value in each.values()] for each in results]
    heads = [key.replace("_", " ") for key in results[0]]
    print(json.dumps({"results": results}) if args.json else cli.table([heads, *rows]))


if __name__ == "__main__":
    cli.run(main)
