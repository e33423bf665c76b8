"""A profile as a C library, for CMake, Arduino and PlatformIO. The text is in templates/."""

import re
from functools import cache
from pathlib import Path
from typing import Any

import jinja2
import numpy as np
from numpy.typing import NDArray

import fewbytes
from export.device.kernels import plan_kernel
from export.device.selftest import firmware_selftest
from export.device.spectrum_costs import spectrum_ram_bytes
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
_LIBRARY = ("src/*", "CMakeLists.txt*", "library.*", "examples/SerialSensor/*")
_BARE_METAL = "examples/BareMetal/*"


def _literals(array: NDArray[Any]) -> str:
    """The inside of a C initialiser."""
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


@cache
def _environment() -> jinja2.Environment:
    environment = jinja2.Environment(
        loader=jinja2.FileSystemLoader(_TEMPLATES),
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        keep_trailing_newline=True,
    )
    environment.filters.update(literals=_literals, assembly=_assembly)
    return environment


def write_c_library(
    encoder: Encoder, folder: Path, target: str, name: str, tflite: bytes
) -> dict[str, int]:
    """Write sources whose identifiers all start with name, and return what they cost in memory."""
    if not re.fullmatch(r"[A-Za-z][A-Za-z0-9_]*", name):
        raise UserError(
            f"{name!r} cannot start a C identifier; give a --name of letters, digits and _."
        )
    assert isinstance(encoder.projection, Projection)
    preparation, kernel = encoder.preparation, plan_kernel(encoder.projection, target)
    spectrum = preparation.spectrum
    context = {
        "name": name,
        "NAME": name.upper(),
        "version": fewbytes.__version__,
        "target": target,
        "encoder": encoder,
        "preparation": preparation,
        "kernel": kernel,
        "m": preparation.m,
        "d": encoder.d,
        "shape": describe_shape(preparation.shape),
        "max_packet_samples": max_samples(encoder.payload_bytes),
        "reading_type": _READING_TYPES[preparation.kind],
        "quantises": preparation.scales and not spectrum,
        "spectrum": spectrum,
        "x_shape": describe_shape(preparation.x_shape),
        "channels": len(preparation.low),
        "holds_levels": np.dtype(preparation.kind).itemsize == 4,  # which then cost no more RAM
        "mantissas": MANTISSAS,
        "edges": np.array(spectrum.edges if spectrum else ()),
        "is_float": preparation.kind == "float32",
        "selftest": firmware_selftest(encoder),
        "tflite": np.frombuffer(tflite, np.uint8),
    }
    for pattern in _LIBRARY if target == "raspberry-pi" else (*_LIBRARY, _BARE_METAL):
        for path in _TEMPLATES.glob(pattern):
            source = path.relative_to(_TEMPLATES).as_posix()
            written = folder / source.removesuffix(".jinja").replace("NAME", name)
            written.parent.mkdir(parents=True, exist_ok=True)
            text = _environment().get_template(source).render(context)
            written.write_bytes(text.encode())
    return {
        "flash_bytes": kernel.weight_bytes + 8 * encoder.d + preparation.flash_bytes,
        "ram_bytes": 4 * encoder.d + 4 + spectrum_ram_bytes(preparation),
    }
