"""A server export on disk. docs/reference.md describes the folder."""

import hashlib
from dataclasses import asdict, dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fewbytes import packing, storage
from fewbytes.calibration import Calibration
from fewbytes.drift import DriftReference
from fewbytes.errors import UserError

VERSION = 2
MANIFEST = "server.json"
PROFILES = "profiles"
GRAPHS = {"fp32": "classifier.onnx", "fp16": "classifier-fp16.onnx"}
INPUT = "features"  # float32 [batch, width], in either precision
OUTPUTS = ("logits", "label", "confidence")  # float32 [batch, classes], int32 and float32 [batch]
UNKNOWN = "?"  # the label of input that is none of the classes; its confidence is 0
_DRIFT = "drift_"
TOLERANCE = {"fp32": 1e-4, "fp16": 1e-2}  # of logit_error


def logit_error(logits: NDArray[np.float32], reference: NDArray[np.float32]) -> float:
    """The worst difference, over the largest reference logit if that is above 1."""
    if logits.shape != reference.shape or not logits.size or not np.isfinite(logits).all():
        return float("inf")
    return float(np.abs(logits - reference).max() / max(1, np.abs(reference).max()))


@dataclass(frozen=True, eq=False)
class ServedProfile:
    """The server's half of a profile: features = levels @ weight + bias.

    A weight with one axis is the diagonal of that matrix. The last features bring the
    profile's calibration and prototypes to the graph that all profiles share.
    """

    name: str
    tag: int
    d: int
    bits: int
    weight: NDArray[np.float32]  # [d, width], or [d] at 8 bits
    bias: NDArray[np.float32]  # [width]
    selftest_payloads: NDArray[np.uint8]  # [k, payload_bytes], synthetic
    selftest_logits: NDArray[np.float32]  # [k, classes], by PyTorch
    selftest_distances: NDArray[np.float32]  # [k], from the prototypes
    flashed_classes: int  # how many of the classes, from the first, its device exports can name
    sends_events: bool = False  # so that its devices may be silent for long
    drift_reference: DriftReference | None = None
    calibration: Calibration = field(default_factory=Calibration)

    @cached_property
    def payload_bytes(self) -> int:
        return packing.payload_bytes(self.d, self.bits)

    def to_json(self) -> dict[str, Any]:
        names = ("name", "tag", "d", "bits", "flashed_classes", "sends_events")
        return {name: getattr(self, name) for name in names} | {
            "calibration": asdict(self.calibration)
        }

    def payload_weight(self) -> NDArray[np.float32]:
        """The weight with a row for each byte of a payload or, below 8 bits, for each bit.

        A level is a weighted sum of its bits, so with this matrix no payload need be parsed.
        """
        if self.bits == 8:
            return self.weight
        places = 2 ** np.arange(self.bits, dtype=np.float32)[::-1, None]
        rows = (self.weight[:, None] * places).reshape(self.d * self.bits, -1)
        return np.pad(rows, ((0, -len(rows) % 8), (0, 0)))

    def levels(self, payloads: bytes) -> NDArray[np.uint8]:
        """[n, d], from whole payloads."""
        rows = np.frombuffer(payloads, np.uint8).reshape(-1, self.payload_bytes)
        return packing.unpack(rows, self.d, self.bits)

    def count_clipped(self, payloads: bytes) -> int:
        """How many of the values in these payloads lie at either end of their range."""
        levels = payloads if self.bits == 8 else self.levels(payloads).tobytes()
        return levels.count(0) + levels.count(2**self.bits - 1)


@dataclass(frozen=True, eq=False)
class ServerModel:
    classes: tuple[str, ...]
    width: int
    graphs: dict[str, bytes]  # the classifier in ONNX, by precision
    profiles: tuple[ServedProfile, ...]
    classifier_id: str  # names the classifier in results


def save_server_model(model: ServerModel, folder: Path) -> None:
    """Write into a staged folder. Of these files only the manifest depends on all the profiles."""
    manifest = {
        "classifier": model.classifier_id,
        "width": model.width,
        "profiles": [profile.to_json() for profile in model.profiles],
        "classes": model.classes,
    }
    storage.write_json(folder / MANIFEST, "server", VERSION, manifest)
    for precision, graph in model.graphs.items():
        (folder / GRAPHS[precision]).write_bytes(graph)
    (folder / PROFILES).mkdir()
    for profile in model.profiles:
        drift: dict[str, Any] = {_DRIFT + k: v for k, v in (profile.drift_reference or {}).items()}
        np.savez(
            folder / PROFILES / f"{profile.name}.npz",
            weight=profile.weight,
            bias=profile.bias,
            selftest_payloads=profile.selftest_payloads,
            selftest_logits=profile.selftest_logits,
            selftest_distances=profile.selftest_distances,
            **drift,
        )


def served_tags(folder: Path) -> dict[int, str]:
    """The profiles' names by tag, of the export in this folder; none if it is absent or damaged."""
    try:
        profiles = storage.read_json(folder / MANIFEST, "server", VERSION)["profiles"]
        return {int(fields["tag"]): str(fields["name"]) for fields in profiles}
    except (UserError, OSError, LookupError, TypeError, ValueError, OverflowError):
        return {}


def load_server_model(folder: Path, precision: str = "fp32") -> ServerModel:
    """The export in this folder, with the graph of one precision."""
    if not (folder / MANIFEST).is_file():
        raise UserError(f"{folder} is not a server export; make one with python -m export.server.")
    manifest = storage.read_json(folder / MANIFEST, "server", VERSION)
    storage.verify(folder, MANIFEST, GRAPHS[precision])
    names = [f"{PROFILES}/{fields['name']}.npz" for fields in manifest["profiles"]]
    storage.verify(folder, *names)
    profiles, classes = [], tuple(manifest["classes"])
    for fields, name in zip(manifest["profiles"], names, strict=True):
        with np.load(folder / name) as file:
            arrays = dict(file)
        drift = {k.removeprefix(_DRIFT): arrays.pop(k) for k in [*arrays] if k.startswith(_DRIFT)}
        arrays.setdefault("selftest_distances", np.zeros(len(arrays["selftest_logits"]), "f4"))
        fields = {"flashed_classes": len(classes), **fields}
        fields["calibration"] = Calibration(**fields.get("calibration", {}))
        profiles.append(ServedProfile(**fields, **arrays, drift_reference=drift or None))
    graphs = {precision: (folder / GRAPHS[precision]).read_bytes()}
    name = manifest.get("classifier") or _digest(folder / GRAPHS["fp32"])  # version 1 has none
    return ServerModel(classes, manifest["width"], graphs, tuple(profiles), name)


def _digest(path: Path) -> str:
    return hashlib.sha256(path.read_bytes()).hexdigest()[:8]
