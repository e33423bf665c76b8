"""The part of a device export that Python reads: the manifest, the weights and the self-test."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fewbytes import storage
from fewbytes.encoder import Encoder
from fewbytes.errors import UserError
from fewbytes.front_ends.trigger import EventCutter
from fewbytes.preparation import Preparation
from fewbytes.projection import Projection, from_arrays

VERSION = 1
MANIFEST = "device.json"
ARRAYS = "model.npz"
TFLITE = "model.tflite"  # uint8 [1, m] in, uint8 [1, d] out: the projection and nothing else
_SELFTEST = ("selftest_inputs", "selftest_outputs", "selftest_raw", "selftest_prepared")
Project = Callable[[NDArray[np.uint8]], NDArray[np.uint8]]  # [n, m] to [n, d]


def trigger_checksum(encoder: Encoder, raw: NDArray[Any]) -> int:
    """Of what the trigger makes of a raw sample after a steady pre-roll, or 0 with no trigger.

    The firmware's self-test computes the same.
    """
    preparation, projection = encoder.preparation, encoder.projection
    if not (trigger := preparation.trigger):
        return 0
    cutter, readings = EventCutter(trigger), raw.reshape(-1, preparation.channels)
    events = cutter.feed(np.pad(readings, ((trigger.pre_roll, 0), (0, 0)), "edge"))
    checksum = (cutter.detector.energy or 0) + (cutter.detector.floor or 0)
    for start, window in events:
        checksum += start * preparation.channels + window.size
        if isinstance(projection, Projection):
            checksum += int(projection.accumulate(preparation(window[None]))[0, 0])
    return checksum % 2**32


@dataclass(frozen=True, eq=False)
class DeviceModel:
    encoder: Encoder
    selftest_inputs: NDArray[np.uint8]  # [k, m], synthetic, already prepared
    selftest_outputs: NDArray[np.uint8]  # [k, d], before packing
    selftest_raw: NDArray[Any]  # [1, raw_count], synthetic
    selftest_prepared: NDArray[np.uint8]  # [1, m]
    selftest_trigger: int = 0  # the trigger's checksum of selftest_raw

    def selftest(self, project: Project, name: str) -> None:
        """Refuse a runtime, here called name, that does not give the expected bytes."""
        outputs = project(self.selftest_inputs)
        prepared = self.encoder.preparation(self.selftest_raw)
        if not (
            outputs.size
            and np.array_equal(outputs, self.selftest_outputs)
            and np.array_equal(prepared, self.selftest_prepared)
            and trigger_checksum(self.encoder, self.selftest_raw) == self.selftest_trigger
        ):
            raise UserError(
                f"Profile {self.encoder.name} failed its self-test on {name}; export it again."
            )


def save_device_model(model: DeviceModel, folder: Path, report: dict[str, Any]) -> None:
    """Write into a staged folder. The report is for people: no runtime reads it."""
    encoder = model.encoder
    manifest = {
        "name": encoder.name,
        "tag": encoder.tag,
        "d": encoder.d,
        "bits": encoder.bits,
        "payload_bytes": encoder.payload_bytes,
        "report": report,
        "classes": encoder.classes,
        "preparation": encoder.preparation.to_json(),
        "selftest_trigger": model.selftest_trigger,
    }
    storage.write_json(folder / MANIFEST, "device", VERSION, manifest)
    arrays: dict[str, Any] = encoder.projection.arrays()
    np.savez(folder / ARRAYS, **arrays, **{name: getattr(model, name) for name in _SELFTEST})


def load_device_model(folder: Path) -> DeviceModel:
    if not (folder / MANIFEST).is_file():
        raise UserError(f"{folder} is not a device export; make one with python -m export.device.")
    manifest = storage.read_json(folder / MANIFEST, "device", VERSION)
    storage.verify(folder, MANIFEST, ARRAYS)
    preparation = Preparation.from_json(manifest["preparation"])
    with np.load(folder / ARRAYS) as arrays:
        encoder = Encoder(
            manifest["name"],
            preparation,
            from_arrays(arrays, preparation.m),
            manifest["bits"],
            tuple(manifest["classes"]),
        )
        if encoder.tag != manifest["tag"]:
            raise UserError(f"The weights in {folder} do not match their tag; export them again.")
        selftest = {name: arrays[name] for name in _SELFTEST}
    return DeviceModel(encoder, **selftest, selftest_trigger=manifest.get("selftest_trigger", 0))
