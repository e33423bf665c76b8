"""A profile as a C library, for CMake, Arduino and PlatformIO. The text is in templates/."""

import math
import re
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import jinja2
import numpy as np
from numpy.typing import ArrayLike

import fewbytes
from export.device.costs import device_costs, exported_preparation
from export.device.kernels import plan_kernel
from export.device.selftest import firmware_selftest, steered_noise
from export.device.targets import find_target
from export.device.tflite import arena_bytes
from export.device.unused import needed_mask, unused_readings
from fewbytes.encoder import Encoder
from fewbytes.errors import UserError
from fewbytes.front_ends.spectrum import MANTISSAS
from fewbytes.packet import max_samples
from fewbytes.preparation import describe_shape
from fewbytes.projection import Projection

_TEMPLATES = Path(__file__).with_name("templates")
_READING_TYPES = {"uint8": "uint8_t", "int16": "int16_t", "int32": "int32_t", "float32": "float"}
# Nine digits name any float32 exactly.
_LITERALS = {"uint8": " 0x%02x,", "uint32": " 0x%08x,", "float32": " %.8ef,"}
_LIBRARY = ("src/*", "CMakeLists.txt*", "library.*", "zephyr/*", "examples/SerialSensor/*")
_BARE_METAL = "examples/BareMetal/*"


def _literals(values: ArrayLike) -> str:
    """The inside of a C initialiser."""
    array = np.asarray(values)
    form = _LITERALS.get(array.dtype.name, " %d,")
    count = 16 if array.itemsize == 1 else 8
    lines = (array[start : start + count].tolist() for start in range(0, len(array), count))
    return "\n".join("   " + form * len(line) % tuple(line) for line in lines)


def _assembly(text: str) -> str:
    """Assembly as C string literals, with its @ comments as C comments."""
    lines = []
    for line in ["    .syntax unified", *filter(str.strip, text.splitlines())]:
        code, _, comment = line.replace("\\", "\\\\").partition(" @ ")
        lines.append(f'        "{code}\\n"' + (f" /* {comment} */" if comment else ""))
    return "\n".join(lines)


def _scoped(text: str) -> str:
    """C whose macros end with it."""
    names = re.findall(r"^#define (\w+)", text, re.MULTILINE)
    return text + "\n" + "".join(f"#undef {name}\n" for name in names)


_JINJA = jinja2.Environment(
    loader=jinja2.FileSystemLoader(_TEMPLATES),
    undefined=jinja2.StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
    keep_trailing_newline=True,
)
_JINJA.filters.update(literals=_literals, assembly=_assembly, scoped=_scoped, product=math.prod)


def default_c_name(name: str, fleet_names: Iterable[str] = ()) -> str:
    """The start of a profile's identifiers, which no other profile of its fleet shares.

    C has no -, so a-b and a_b would meet. Each such twin gets a number whose binary digits say
    which of its _ stand for a -.
    """
    plain = name.replace("-", "_")
    others = {other.replace("-", "_").upper() for other in fleet_names if other != name}
    if plain.upper() not in others:
        return f"fewbytes_{plain}"
    dashes = sum(1 << at for at, mark in enumerate(re.findall("[-_]", name)) if mark == "-")
    return f"fewbytes{dashes}_{plain}"


def write_c_library(
    encoder: Encoder,
    folder: Path,
    target_name: str,
    name: str,
    tflite: bytes,
    max_flash: int | None = None,
) -> dict[str, Any]:
    """Write sources whose identifiers all start with name, and return what they cost and read."""
    if not re.fullmatch(r"[A-Za-z][A-Za-z0-9_]*", name):
        raise UserError(
            f"{name!r} cannot start a C identifier; give a --name of letters, digits and _."
        )
    assert isinstance(encoder.projection, Projection)
    preparation, target = exported_preparation(encoder), find_target(target_name)
    kernel = plan_kernel(encoder, target, max_flash)
    known_input = steered_noise(encoder.projection)[:1]
    context = {
        "name": name,
        "NAME": name.upper(),
        "version": fewbytes.__version__,
        "target": target,
        "target_name": target_name,
        "is_portable": kernel.method.template == "portable",
        "encoder": encoder,
        "preparation": preparation,
        "kernel": kernel,
        "needed_mask": needed_mask(preparation),
        "m": preparation.m,
        "d": encoder.d,
        "shape": describe_shape(preparation.shape),
        "max_packet_samples": max_samples(encoder.payload_bytes),
        "reading_type": _READING_TYPES[preparation.kind],
        "scaling": preparation.scaling,
        "front_ends": preparation.front_ends,
        "trigger": preparation.trigger,
        "is_large": bool(preparation.front_ends or preparation.trigger),  # of the stream
        "mantissas": MANTISSAS,
        "quantises": preparation.scaling and not preparation.front_ends,
        "x_shape": describe_shape(preparation.x_shape),
        "is_float": preparation.kind == "float32",
        "selftest": firmware_selftest(encoder),
        "tflite": np.frombuffer(tflite, np.uint8),
        "arena_bytes": arena_bytes(encoder.projection),
        "known_input": known_input[0],
        "known_output": encoder.projection(known_input)[0],
    }
    for pattern in (*_LIBRARY, _BARE_METAL) if target.board else _LIBRARY:
        for path in _TEMPLATES.glob(pattern):
            source = path.relative_to(_TEMPLATES).as_posix()
            written = folder / source.removesuffix(".jinja").replace("NAME", name)
            written.parent.mkdir(parents=True, exist_ok=True)
            text = _JINJA.get_template(source).render(context)
            written.write_bytes(text.encode())
    return device_costs(encoder, target, kernel) | unused_readings(preparation)
