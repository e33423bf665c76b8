"""What one kernel costs for one sample."""

import re
import subprocess
import tempfile
from collections import defaultdict
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks.kernels import cores
from benchmarks.kernels.cycles import MODELLED_CORES, model_cycles
from export.device.costs import kernel_costs
from export.device.kernels import plan_kernel
from export.device.selftest import steered_noise
from export.device.speeds import STREAMED_PIECE
from export.device.targets import TARGETS
from fewbytes.encoder import Encoder
from fewbytes.preparation import Preparation
from fewbytes.projection import Projection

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


def compiled_bytes(core: cores.Core, folder: Path) -> tuple[int, int]:
    """All the code of profile.c, with streaming and packets, and all its constants."""
    compiled = folder / "profile.o"
    _output(*core.compiler, "-O2", "-c", folder / "src/profile.c", "-o", compiled)
    sections = _output(core.binutil("size"), "-A", compiled)
    code, constants = (
        sum(map(int, re.findall(rf"^\.{name}\S* +(\d+)", sections, re.MULTILINE)))
        for name in ("text", "s?rodata")
    )
    return code, constants


def code_bytes(core: cores.Core, folder: Path) -> int:
    return compiled_bytes(core, folder)[0]


def measure(
    encoder: Encoder, target: str, core_name: str | None = None, max_flash: int | None = None
) -> dict[str, Any]:
    """The instructions of W alone, for any encoder, and the compiled size of its whole library."""
    core_name = core_name or cores.USUAL_CORES[target].replace("host", "cortex-m0")
    core, projection = cores.CORES[core_name], encoder.projection
    assert isinstance(projection, Projection)
    modelled = kernel_costs(plan_kernel(encoder, TARGETS[target], max_flash))
    alone = replace(encoder, preparation=Preparation.of_bytes((projection.m,)))
    x = steered_noise(projection)[0]
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        cores.write_profile(encoder, target, folder, max_flash)
        code, constants = compiled_bytes(core, folder)
        if encoder.preparation.scaling or encoder.preparation.trigger:
            cores.write_profile(alone, target, folder, modelled.flash_bytes)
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
            "form": modelled.form,
            "multiply_adds": modelled.multiply_adds,
            "instructions": len(whole),
            "modelled_instructions": modelled.instructions,
            "streamed_instructions": sum(len(calls[name]) for name in _STREAMING),
            "modelled_streamed": modelled.streamed_instructions,
            "modelled_cycles": cycles_of(core_name, whole, program),
            "code_bytes": code,
            "stack_bytes": 4 * int(answers["stack_words"].max()) or None,  # microcontrollers only
            "constant_bytes": constants,
        }
