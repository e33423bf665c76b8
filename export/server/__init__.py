"""Everything that a server needs of a fleet. Importing it does not load torch."""

from pathlib import Path

import numpy as np

from fewbytes import engines, storage
from fewbytes.cli import note
from fewbytes.drift import drift_reference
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
from train.payloads import Role

TRITON = "triton"
_SELFTEST_SAMPLES = 8
_REQUIREMENTS = """\
# What python -m server_runtime needs. For a GPU add cuda-bindings, and tensorrt or tensorrt-rtx.
aiohttp
numpy
onnxruntime>=1.18
paho-mqtt>=2
prometheus-client
uvloop
"""


def _served_profile(fleet: Fleet, profile: Profile) -> ServedProfile:
    encoder = profile.encoder
    rng = np.random.default_rng(encoder.tag)
    z = rng.integers(0, 256, (_SELFTEST_SAMPLES, encoder.d), dtype=np.uint8)
    z[0], z[1] = 0, 255
    weight, constants = profile.transition_weight, profile.calibration.constants(len(fleet.classes))
    trained = profile.payloads and profile.payloads.having(Role.TRAINING)
    return ServedProfile(
        encoder.name,
        encoder.tag,
        encoder.d,
        encoder.bits,
        weight if weight.ndim == 1 else np.pad(weight, ((0, 0), (0, len(constants)))),
        np.concatenate([profile.transition_bias, constants]),
        pack(z, encoder.bits),
        fleet.logits(profile, z >> (8 - encoder.bits)),
        len(encoder.classes),
        encoder.preparation.trigger is not None,
        drift_reference(trained.levels, trained.y) if trained else None,
        profile.calibration,
    )


def export_server(fleet: Fleet, out: str | Path, *, triton: bool = False) -> ServerModel:
    """Write the server's folder in one step. A Triton repository already there is renewed."""
    from export.server.onnx_graph import classifier_graph, input_width
    from export.server.triton import write_repository

    out = Path(out)
    graphs = {precision: classifier_graph(fleet, precision) for precision in GRAPHS}
    profiles = tuple(_served_profile(fleet, profile) for profile in fleet.profiles)
    model = ServerModel(fleet.classes, input_width(fleet), graphs, profiles, fleet.classifier_id)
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
