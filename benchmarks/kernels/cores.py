"""Builds driver.c around an export, and runs it on this machine or under QEMU."""

import itertools
import shutil
import subprocess
import tempfile
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

import export
from export.device.c_source import write_c_library
from export.device.targets import TARGETS
from fewbytes.encoder import Encoder
from fewbytes.packet import HEADER_BYTES

HERE = Path(__file__).parent
BOARD = Path(export.__file__).parent / "device/templates/examples/BareMetal"
STRICT = ("-std=c99", "-Wall", "-Wextra", "-Wpedantic", "-Wshadow", "-Wconversion", "-Werror")
_FLASH_BYTES = 512 << 10


@dataclass(frozen=True)
class Core:
    compiler: tuple[str, ...]
    link: tuple[str, ...]  # the linker's flags, and any more sources
    emulator: tuple[str, ...]  # the program's path goes last
    board: Path | None = None  # the source of board.h's functions

    @property
    def missing_tools(self) -> list[str]:
        return [tool for tool in self.compiler[:1] + self.emulator[:1] if not shutil.which(tool)]

    def binutil(self, name: str) -> str:
        return self.compiler[0].removesuffix("gcc") + name


def _cortex_m(cpu: str, machine: str, flags: str = "", options: str = "") -> Core:
    link = f"-nostartfiles -Wl,--gc-sections,--defsym=flash_bytes={_FLASH_BYTES}"
    link += ",--defsym=ram_bytes=256K" * (machine != "microbit")
    qemu = f"qemu-system-arm -M {machine} {options} -display none -semihosting -serial stdio"
    return Core(
        tuple(f"arm-none-eabi-gcc -mcpu={cpu} -mthumb {flags}".split()),
        (*link.split(), f"-T{BOARD / 'board.ld'}"),
        (*qemu.split(), "-kernel"),
        BOARD / "board.c",
    )


def _linux(compiler: str, emulator: str) -> Core:
    link = ("-static",) * bool(emulator)
    return Core(tuple(compiler.split()), link, tuple(emulator.split()), HERE / "hosted.c")


def _bare_linux(compiler: str, emulator: str) -> Core:
    """With no C library."""
    link, board = ("-nostdlib", "-Wl,--no-warn-rwx-segments", "-lgcc"), HERE / "bare_linux_board.c"
    return Core((*compiler.split(), "-ffreestanding"), link, tuple(emulator.split()), board)


CORES = {
    "host": _linux("gcc", ""),
    "cortex-m0": _cortex_m(
        "cortex-m0", "microbit", options=f"-global nrf51-soc.flash-size={_FLASH_BYTES}"
    ),
    "cortex-m4": _cortex_m("cortex-m4", "mps2-an386"),
    "cortex-m7": _cortex_m("cortex-m7", "mps2-an500", "-mfloat-abi=hard"),
    "cortex-m55": _cortex_m("cortex-m55", "mps3-an547", "-mfloat-abi=hard"),
    # The M55 runs everything that an M33 does, and QEMU's M33 boards have another memory map.
    "cortex-m33": _cortex_m("cortex-m33", "mps3-an547"),
    # Ibex has exactly the ESP32-C3's extensions: no atomics and no floating point.
    "rv32": _bare_linux(
        f"riscv64-unknown-elf-gcc {TARGETS['rv32'].flags}", "qemu-riscv32 -cpu lowrisc-ibex"
    ),
    # The ESP8266's core, the one Xtensa that Debian compiles for. It takes no float readings here.
    "xtensa": _bare_linux("xtensa-lx106-elf-gcc", "qemu-xtensa -xtensa-abi-call0 -cpu lx106"),
    "cortex-a53": _linux("aarch64-linux-gnu-gcc -mcpu=cortex-a53", "qemu-aarch64 -cpu cortex-a53"),
    "cortex-a76": _linux("aarch64-linux-gnu-gcc -mcpu=cortex-a76", "qemu-aarch64 -cpu cortex-a76"),
    "cortex-a7": _linux(
        "arm-linux-gnueabihf-gcc -march=armv7-a -mfpu=neon", "qemu-arm -cpu cortex-a7"
    ),
}
USUAL_CORES = {name: name for name in TARGETS} | {
    "portable": "host",
    "cortex-m0-small": "cortex-m0",
    "raspberry-pi": "cortex-a53",
}


def request(sample: NDArray[Any], piece: int = 0, offset: int = 0) -> bytes:
    """See driver.c."""
    return bytes([offset]) + piece.to_bytes(2, "little") + sample.tobytes()


def parse_answers(output: bytes, encoder: Encoder) -> NDArray[np.void]:
    packet = ("packet", "u1", (HEADER_BYTES + encoder.payload_bytes,))
    fields = [("finished", "?"), ("stack_words", "u1"), ("z", "u1", (encoder.d,)), packet]
    return np.frombuffer(output, np.dtype(fields))


def in_pieces(readings: NDArray[Any], sizes: Sequence[int]) -> bytes:
    """A stream for listener.c, in pieces of these sizes by turns."""
    flat, pieces, turns = readings.ravel(), [], itertools.cycle(sizes)
    while len(flat):
        piece, flat = np.split(flat, [next(turns)])
        pieces.append(len(piece).to_bytes(2, "little") + piece.tobytes())
    return b"".join(pieces)


def parse_events(output: bytes, encoder: Encoder) -> NDArray[np.void]:
    fields = [("end", "<u4"), ("stack_words", "u1"), ("z", "u1", (encoder.d,))]
    return np.frombuffer(output, np.dtype(fields))


def write_profile(
    encoder: Encoder, target: str, folder: Path, max_flash: int | None = None
) -> None:
    write_c_library(encoder, folder, target, "profile", b"\0", max_flash)


@cache
def _compiled_board(core: Core) -> bytes:
    """It is the same for every export, so it is compiled once."""
    with tempfile.TemporaryDirectory() as scratch:
        command = [*core.compiler, *STRICT, "-O2", f"-I{BOARD}", "-c", str(core.board), "-oboard.o"]
        subprocess.run(command, cwd=scratch, check=True)
        return Path(scratch, "board.o").read_bytes()


def build(
    core: Core, folder: Path, flags: Sequence[str] = ("-O2",), driver: str = "driver.c"
) -> Path:
    """Link a driver with the export named `profile` in this folder."""
    program = folder / "driver.elf"
    sources = [HERE / driver, folder / "src/profile.c", folder / "src/profile_selftest.c"]
    if core.board:
        sources.append(folder / "board.o")
        sources[-1].write_bytes(_compiled_board(core))
    includes = [f"-I{folder / 'src'}", f"-I{BOARD}"]
    compiler = [*core.compiler, *STRICT, *flags, *includes]
    subprocess.run([*compiler, *sources, *core.link, "-o", program], check=True)
    return program


def run(core: Core, program: Path, samples: bytes, options: Sequence[str] = ()) -> bytes:
    """What the program writes to its UART when its sensor gives these bytes."""
    (program.parent / "samples.bin").write_bytes(samples)
    command = [*core.emulator[:1], *options, *core.emulator[1:], str(program)]
    return subprocess.run(
        command,
        cwd=program.parent,
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        check=True,
        timeout=120,
    ).stdout
