"""A Triton model repository: for each profile an ensemble of its transition and the classifier."""

from pathlib import Path

from export.server.answer import NAME, with_names
from export.server.onnx_graph import PAYLOAD, transition_graph
from fewbytes.packet import MAX_PACKET_SAMPLES
from fewbytes.server_model import INPUT, OUTPUTS, ServedProfile, ServerModel

_CLASSIFIER = "classifier"


def ensemble_name(profile: ServedProfile) -> str:
    """With the tag in the name, a device whose weights are stale finds no model."""
    return f"{profile.name}-{profile.tag:06x}"


def _tensor(role: str, name: str, kind: str, size: int, extra: str = "") -> str:
    return f'{role} {{ name: "{name}" data_type: TYPE_{kind} dims: [{size}] {extra}}}'


def _outputs(classes: int, scalar: str = "") -> list[str]:
    logits, label, confidence = OUTPUTS
    return [
        _tensor("output", logits, "FP32", classes),
        _tensor("output", label, "INT32", 1, scalar),
        _tensor("output", confidence, "FP32", 1, scalar),
        _tensor("output", NAME, "STRING", 1, scalar),
    ]


def _step(model: str, source: str, *outputs: str) -> list[str]:
    return [
        "  step {",
        f'    model_name: "{model}"',
        "    model_version: -1",
        f'    input_map {{ key: "{source}" value: "{source}" }}',
        *(f'    output_map {{ key: "{name}" value: "{name}" }}' for name in outputs),
        "  }",
    ]


def _write_model(folder: Path, graph: bytes | None, *config: str) -> None:
    """A model with no graph is an ensemble."""
    (folder / "1").mkdir(parents=True)
    if graph:
        (folder / "1" / "model.onnx").write_bytes(graph)
    else:  # git and object stores would lose an empty folder
        (folder / "1" / "README").write_text("Triton needs this folder for an ensemble too.\n")
    lines = [
        f'name: "{folder.name}"',
        'backend: "onnxruntime"' if graph else 'platform: "ensemble"',
        f"max_batch_size: {MAX_PACKET_SAMPLES}",
        *config,
    ]
    (folder / "config.pbtxt").write_text("\n".join(lines) + "\n")


def write_repository(model: ServerModel, folder: Path) -> None:
    _write_model(
        folder / _CLASSIFIER,
        with_names(model.graphs["fp32"], model.classes),
        _tensor("input", INPUT, "FP32", model.width),
        # Triton has no tensor without dimensions, so it is told that the graph's has none.
        *_outputs(len(model.classes), scalar="reshape { shape: [] } "),
        "dynamic_batching {}",
    )
    for profile in model.profiles:
        name = ensemble_name(profile)
        payload = _tensor("input", PAYLOAD, "UINT8", profile.payload_bytes)
        _write_model(
            folder / f"{name}-transition",
            transition_graph(profile),
            payload,
            _tensor("output", INPUT, "FP32", model.width),
            "instance_group { kind: KIND_CPU count: 1 }",
            'parameters { key: "intra_op_thread_count" value { string_value: "1" } }',
            "dynamic_batching {}",
        )
        _write_model(
            folder / name,
            None,
            payload,
            *_outputs(len(model.classes)),
            "ensemble_scheduling {",
            *_step(f"{name}-transition", PAYLOAD, INPUT),
            *_step(_CLASSIFIER, INPUT, *OUTPUTS, NAME),
            "}",
        )
