"""Everything that a server needs of a fleet. Importing it does not load torch."""

from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from fewbytes import engines, storage
from fewbytes.cli import note
from fewbytes.drift import DriftReference, drift_reference
from fewbytes.encoder import RAW
from fewbytes.packing import pack
from fewbytes.server_model import (
    GRAPHS,
    MANIFEST,
    ServedProfile,
    ServerModel,
    save_server_model,
    served_tags,
)
from train.fleet import Fleet, Profile
from train.payloads import Payloads, Role

TRITON = "triton"
_SELFTEST_SAMPLES = 8
_REQUIREMENTS = """\
# What python -m server_runtime needs. For a GPU add cuda-bindings, and tensorrt or tensorrt-rtx.
httptools>=0.6.4
jinja2
mqtt5>=0.8,<0.9
numpy
onnxruntime>=1.18
orjson>=3.9
paho-mqtt>=2
prometheus-client
uvloop
"""


def _selftest_levels(profile: Profile) -> NDArray[np.uint8]:
    """Random payloads are mostly unknown, so some are prototypes: the means of many."""
    encoder = profile.encoder
    rng = np.random.default_rng(encoder.tag)
    z = rng.integers(0, 256, (_SELFTEST_SAMPLES, encoder.d), dtype=np.uint8)
    z[0], z[1] = 0, 255
    levels = z >> np.uint8(8 - encoder.bits)
    if profile.prototypes is not None and encoder.name != RAW:
        levels[-3:] = rng.choice(profile.prototypes.levels, 3).round()
    return levels


def _drift_reference(payloads: Payloads) -> DriftReference | None:
    trained = payloads.having(Role.TRAINING)
    return drift_reference(trained.levels, trained.y, payloads.having(Role.JUNK).levels)


def _served_profile(fleet: Fleet, profile: Profile) -> ServedProfile:
    from export.server.answer import served_transition

    encoder, levels = profile.encoder, _selftest_levels(profile)
    return ServedProfile(
        encoder.name,
        encoder.tag,
        encoder.d,
        encoder.bits,
        *served_transition(profile, fleet.spec),
        pack(levels << np.uint8(8 - encoder.bits), encoder.bits),
        fleet.logits(profile, levels),
        profile.distances(levels),
        len(encoder.classes),
        encoder.preparation.trigger is not None,
        _drift_reference(profile.payloads) if profile.payloads else None,
        profile.calibration,
    )


def export_server(fleet: Fleet, out: str | Path, *, triton: bool = False) -> ServerModel:
    """Write the server's folder in one step. A Triton repository already there is renewed."""
    from export.server.answer import input_width
    from export.server.onnx_graph import classifier_graph
    from export.server.triton import write_repository

    out = Path(out)
    graphs = {precision: classifier_graph(fleet, precision) for precision in GRAPHS}
    profiles = tuple(_served_profile(fleet, profile) for profile in fleet.profiles)
    width = input_width(fleet.spec)
    model = ServerModel(fleet.classes, width, graphs, profiles, fleet.classifier_id)
    earlier = served_tags(out)
    with storage.staged_folder(out, MANIFEST) as stage:
        save_server_model(model, stage)
        (stage / "requirements.txt").write_text(_REQUIREMENTS)
        if triton or (out / TRITON).is_dir():
            write_repository(model, stage / TRITON)
    kept = {profile.tag for profile in profiles}
    if ended := [f"{tag:06x} ({name})" for tag, name in earlier.items() if tag not in kept]:
        note(
            f"{out} no longer holds the tags {', '.join(ended)}. Devices that send them will be "
            "refused, unless the server is also given an export of their fleet with --model."
        )
    return model


def export_engine(graph: bytes, out: Path) -> Path:
    """The file of this graph's TensorRT engine, built unless the export has it already."""
    path = engines.engine_path(out, graph)
    if not engines.read_engine(path):
        note("Building the TensorRT engine. A server tests it when it loads it on a GPU.")
        engines.write_engine(path, engines.build_engine(graph))
    return path
