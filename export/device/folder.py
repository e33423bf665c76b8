"""Everything that a device needs of one profile, in one folder."""

from dataclasses import asdict
from pathlib import Path
from typing import Any

from export.device.c_source import default_c_name, write_c_library
from export.device.selftest import with_selftest
from export.device.tflite import tflite_model
from fewbytes import device_model, storage
from fewbytes.encoder import Encoder
from fewbytes.errors import UserError
from fewbytes.files.samples import libraries
from fewbytes.packet import HEADER_BYTES
from fewbytes.preparation import Preparation, describe_shape
from fewbytes.projection import Identity
from train.fleet import Metrics

_NAMED_COLUMNS = 16
_REQUIREMENTS = """\
# For python -m edge_runtime, besides fewbytes itself. The C in src/ needs nothing.
numpy>=1.24
{}# Add ai-edge-litert or tflite-runtime, where one installs, to run model.tflite.
"""


def _requirements(preparation: Preparation) -> str:
    needed = libraries(preparation)
    # pyarrow is not built for 32-bit Arm, where the same table must be given as CSV.
    marks = {"pyarrow": '; "armv" not in platform_machine'}
    return _REQUIREMENTS.format("".join(f"{name}{marks.get(name, '')}\n" for name in needed))


def _spare_edited_examples(out: Path, stage: Path) -> None:
    """The examples invite editing, and an export would write over that work."""
    for path in stage.glob("examples/*/*"):
        name = path.relative_to(stage).as_posix()
        if (out / name).is_file():
            try:
                storage.verify(out, name)
            except UserError:
                raise UserError(
                    f"{out / name} has been edited; move it out of the export, then export again."
                ) from None


def _describe_input(preparation: Preparation) -> str:
    """What firmware must feed."""
    schema = preparation.reading
    text = f"{describe_shape(preparation.shape)} {preparation.kind} readings"
    text += f" at {schema.rate_hz:,.6g} Hz" if schema.rate_hz else ""
    if 1 < len(schema.column_names) <= _NAMED_COLUMNS:
        text += ", in the order " + ", ".join(schema.column_names)
    if colours := preparation.sample_type.colours:
        text += f", with the channels in the order {colours}"
    return text


def write_device_folder(
    encoder: Encoder,
    out: Path,
    *,
    target: str = "portable",
    c_name: str | None = None,
    metrics: Metrics | None = None,
    max_flash: int | None = None,
) -> dict[str, Any]:
    """Replace out in one step, and return the report that device.json also holds."""
    c_name = default_c_name(encoder.name) if c_name is None else c_name
    projection, tflite = encoder.projection, tflite_model(encoder.projection)
    if isinstance(projection, Identity) and target not in ("portable", "raspberry-pi"):
        raise UserError(
            f"The raw profile has no C for {target}, since it projects nothing; "
            "leave out --target, and send it with python -m edge_runtime."
        )
    with storage.staged_folder(out, device_model.MANIFEST) as stage:
        report: dict[str, Any] = {"target": target, "multiply_adds": 0}
        if not isinstance(projection, Identity):
            report["c_name"] = c_name
            report |= write_c_library(encoder, stage, target, c_name, tflite, max_flash)
        report |= {
            "tflite_bytes": len(tflite),
            "input": _describe_input(encoder.preparation),
            "x_bytes": encoder.preparation.m,
            "raw_bytes": encoder.preparation.raw_bytes,
            "payload_bytes": encoder.payload_bytes,
            "packet_bytes": HEADER_BYTES + encoder.payload_bytes,
            **(asdict(metrics) if metrics else {}),
        }
        _spare_edited_examples(out, stage)
        (stage / device_model.TFLITE).write_bytes(tflite)
        (stage / "requirements.txt").write_bytes(_requirements(encoder.preparation).encode())
        device_model.save_device_model(with_selftest(encoder), stage, report)
    return report
