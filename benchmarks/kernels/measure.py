"""What one kernel costs for one sample."""

import re
import subprocess
import tempfile
from collections import defaultdict
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks.kernels import cores
from benchmarks.kernels.cycles import MODELLED_CORES, model_cycles
from export.device.kernels import plan_kernel
from export.device.targets import TARGETS
from fewbytes.encoder import Encoder
from fewbytes.projection import Projection

STREAMED_PIECE = 32
_STREAMING = ("profile_begin", "profile_feed", "profile_finish")


def _output(*command: str | Path) -> str:
    return subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True).stdout


def traced(core: cores.Core, program: Path, requests: bytes) -> tuple[bytes, dict[str, list[int]]]:
    """The output, and for each function of the library that main calls, the addresses that are
    executed until it is back in main."""
    # One instruction to a block and no chaining: the log then has a line for each.
    tracing = ["-singlestep", "-d", "exec,nochain", "-D", "trace"]
    output = cores.run(core, program, requests, tracing)
    calls: dict[str, list[int]] = defaultdict(list)
    current = None
    with (program.parent / "trace").open() as trace:
        for line in trace:
            place, _, symbol = line.partition("] ")
            if symbol == "main\n":
                current = None
            elif current is None and symbol.startswith("profile_"):
                current = calls[symbol.strip()]
            if current is not None:
                current.append(int(place.split("/")[1], 16))
    return output, calls


def cycles_of(core_name: str, addresses: list[int], program: Path) -> int | None:
    if core_name not in MODELLED_CORES:
        return None
    objdump = cores.CORES[core_name].binutil("objdump")
    return model_cycles(core_name, addresses, _output(objdump, "-d", "--no-show-raw-insn", program))


def code_bytes(core: cores.Core, folder: Path) -> int:
    """All the code of profile.c: projection, streaming and packets."""
    compiled = folder / "profile.o"
    _output(*core.compiler, "-O2", "-c", folder / "src/profile.c", "-o", compiled)
    sections = _output(core.binutil("size"), "-A", compiled)
    return sum(map(int, re.findall(r"^\.text\S* +(\d+)", sections, re.MULTILINE)))


def measure(encoder: Encoder, target: str, core_name: str) -> dict[str, Any]:
    core, projection = cores.CORES[core_name], encoder.projection
    assert isinstance(projection, Projection)
    kernel = plan_kernel(encoder, TARGETS[target])
    x = np.random.default_rng(0).integers(0, 256, projection.m, dtype=np.uint8)
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        cores.write_profile(encoder, target, folder)
        program = cores.build(core, folder, ["-O2", "-DSKIP_SELFTEST"])
        requests = cores.request(x) + cores.request(x, STREAMED_PIECE)
        output, calls = traced(core, program, requests)
        answers = cores.parse_answers(output, encoder)
        if not np.array_equal(answers["z"], projection(np.array([x, x]))):
            raise AssertionError(f"{target} on {core_name} differs from the reference.")
        whole = calls["profile_project"]
        return {
            "target": target,
            "core": core_name,
            "m": projection.m,
            "d": projection.d,
            "instructions": len(whole),
            "streamed_instructions": sum(len(calls[name]) for name in _STREAMING),
            "modelled_cycles": cycles_of(core_name, whole, program),
            "code_bytes": code_bytes(core, folder),
            "stack_bytes": 4 * int(answers["stack_words"].max()) or None,  # Cortex-M only
            "weight_bytes": kernel.weight_bytes,
            "constant_bytes": kernel.flash_bytes,
        }
