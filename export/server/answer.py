"""Calibration.answers as the end of the classifier's graph.

All profiles share that graph, so what is particular to one arrives as more features, which its
transition gives. That includes the distance from each prototype p, since all of
|f - p|² = |f|² - 2 f·p + |p|² but its first term is linear in the payload.
"""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray
from onnx import TensorProto, helper, load_from_string

from export.server.graph import Graph, batched
from fewbytes.calibration import LEAST_CONFIDENCE, prototype_count
from fewbytes.server_model import INPUT, OUTPUTS, UNKNOWN
from train.fleet import Profile
from train.model.architecture import ClassifierSpec

NAME = "name"
OWN_FEATURES = "own_features"
_PARTS = (OWN_FEATURES, "offsets", "closeness", "distance_weight", "sharpness")


def _part_sizes(spec: ClassifierSpec) -> tuple[int, ...]:
    return spec.width, spec.classes, prototype_count(spec.classes), 1, 1


def input_width(spec: ClassifierSpec) -> int:
    return sum(_part_sizes(spec))


def served_transition(
    profile: Profile, spec: ClassifierSpec
) -> tuple[NDArray[np.float32], NDArray[np.float32]]:
    """The weight and the bias that give all parts of the graph's input."""
    own, classes, count = profile.calibration, spec.classes, prototype_count(spec.classes)
    weight, bias = profile.transition_weight, profile.transition_bias
    columns, closeness = np.zeros((len(weight), count)), np.full(count, -own.threshold)
    if profile.prototypes is not None:
        levels, radii = profile.prototypes
        points = np.resize(levels @ weight.astype(float) + bias, (count, spec.width))
        columns = 2 * own.distance_weight * weight @ points.T
        closeness += own.distance_weight * (
            2 * points @ bias - (points**2).sum(axis=1) + np.resize(radii, count)
        )
    if weight.ndim == 2:
        weight = np.hstack([weight, np.pad(columns, ((0, 0), (classes, 2)))], dtype=np.float32)
    parts = bias, own.offsets(classes), closeness, [own.distance_weight, 1 / own.temperature]
    return weight, np.concatenate(parts, dtype=np.float32)


def split_input(graph: Graph, spec: ClassifierSpec) -> None:
    sizes = graph.constant("part_sizes", _part_sizes(spec), np.int64)
    graph.nodes.append(helper.make_node("Split", (INPUT, sizes), _PARTS, "parts", axis=1))


def add_answer(graph: Graph, spec: ClassifierSpec) -> None:
    """From the logits to the other two outputs."""
    logits, label, confidence = OUTPUTS
    features, offsets, closeness, distance_weight, sharpness = _PARTS
    node, axes = graph.node, graph.constant("class_axis", [1], np.int64)
    taught = node("Add", logits, offsets)
    node("Cast", node("ArgMax", taught, axis=1, keepdims=0), to=TensorProto.INT32, name=label)
    known = node("ReduceMax", node("Softmax", node("Mul", taught, sharpness)), axes)
    if spec.classes * LEAST_CONFIDENCE > 1:  # or the best share is never less
        known = node("Max", known, graph.constant("least", LEAST_CONFIDENCE, np.float32))
    best = node("Add", node("ReduceMax", taught, axes), node("ReduceMax", closeness, axes))
    energy = node("ReduceSum", node("Mul", features, features), axes)  # ReduceSumSquare is slower
    is_known = node("GreaterOrEqual", best, node("Mul", energy, distance_weight))
    either = node("Mul", known, node("Cast", is_known, to=TensorProto.FLOAT))
    node("Squeeze", either, axes, name=confidence)


def with_names(classifier: bytes, classes: Sequence[str]) -> bytes:
    """The classifier's graph with one more output: each label as text, which is ? if unknown."""
    model, graph, (_, label, confidence) = load_from_string(classifier), Graph(), OUTPUTS
    is_known = graph.node(
        "Greater", confidence, graph.constant("none", 0, np.float32), name="is_known"
    )
    last = graph.constant("unknown_label", len(classes), np.int32)
    names = graph.constant("names", [*classes, UNKNOWN], object)
    graph.node("Gather", names, graph.node("Where", is_known, label, last, name="at"), name=NAME)
    model.graph.node.extend(graph.nodes)
    model.graph.initializer.extend(graph.constants)
    model.graph.output.append(batched(NAME, TensorProto.STRING))
    return bytes(model.SerializeToString(deterministic=True))
