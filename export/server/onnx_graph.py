"""The classifier as an ONNX graph, of operators that TensorRT parses.

torch.fx traces the module, so its architecture is written only in train.model; a new kind of layer
needs one more case in _layer. torch.onnx would take seconds and put paths in the file.
"""

import operator
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, DTypeLike
from onnx import NodeProto, TensorProto, ValueInfoProto, helper, load_from_string, numpy_helper
from torch import fx, nn

from fewbytes.calibration import LEAST_CONFIDENCE
from fewbytes.server_model import INPUT, OUTPUTS, UNKNOWN, ServedProfile
from train.fleet import Fleet
from train.model.classifiers import FromMaps, ToMaps
from train.rp_layers import to_plain

OPSET = 20
PAYLOAD, NAME = "payload", "name"
_IR_VERSION = 9  # the oldest that has this opset
_LEAVES = ToMaps, FromMaps, nn.Conv2d
_FUNCTIONS: dict[Any, str] = {
    operator.add: "Add",
    nn.functional.gelu: "Gelu",
    nn.functional.relu: "Relu",
}


class _Graph:
    def __init__(self) -> None:
        self.nodes: list[NodeProto] = []
        self.constants: list[TensorProto] = []

    def node(self, op: str, *inputs: str, name: str = "", **attributes: Any) -> str:
        name = name or f"{op}_{len(self.nodes)}"
        self.nodes.append(helper.make_node(op, inputs, [name], name, **attributes))
        return name

    def constant(self, name: str, value: ArrayLike, dtype: DTypeLike) -> str:
        self.constants.append(numpy_helper.from_array(np.asarray(value, dtype), name))
        return name

    def serialised(self, name: str, source: ValueInfoProto, *outputs: ValueInfoProto) -> bytes:
        model = helper.make_model(
            helper.make_graph(self.nodes, name, [source], outputs, self.constants),
            opset_imports=[helper.make_opsetid("", OPSET)],
            ir_version=_IR_VERSION,
            producer_name="fewbytes",
        )
        return bytes(model.SerializeToString(deterministic=True))


def _batched(name: str, kind: int, *shape: int) -> ValueInfoProto:
    return helper.make_tensor_value_info(name, kind, ["batch", *shape])


def _window(layer: Any) -> dict[str, Any]:
    return {"kernel_shape": layer.kernel_size, "strides": layer.stride, "pads": layer.padding * 2}


def _layer(graph: _Graph, layer: nn.Module, *inputs: str) -> str:
    """Inputs are the layer's argument, parameters and statistics, in torch's order."""
    match layer:
        case nn.Linear():
            return graph.node("Gemm", *inputs, transB=1)
        case nn.LayerNorm():
            return graph.node("LayerNormalization", *inputs, epsilon=layer.eps)
        case nn.ReLU():
            return graph.node("Relu", *inputs)
        case nn.Conv2d():
            return graph.node("Conv", *inputs, group=layer.groups, **_window(layer))
        case nn.MaxPool2d():
            return graph.node("MaxPool", *inputs, **_window(layer))
        case nn.BatchNorm1d() | nn.BatchNorm2d():
            return graph.node("BatchNormalization", *inputs, epsilon=layer.eps)
        case ToMaps():
            shape = graph.constant("sample_shape", (-1, *layer.shape), np.int64)
            return graph.node("Transpose", graph.node("Reshape", *inputs, shape), perm=layer.order)
        case FromMaps():
            return graph.node("Flatten", graph.node("Transpose", *inputs, perm=(0, 2, 3, 1)))
    raise NotImplementedError(f"{layer} has no ONNX form.")


class _Tracer(fx.Tracer):
    def is_leaf_module(self, module: nn.Module, name: str) -> bool:
        return isinstance(module, _LEAVES) or super().is_leaf_module(module, name)


def _trace(graph: _Graph, classifier: nn.Module, features: str, dtype: DTypeLike) -> str:
    values: dict[fx.Node, str] = {}
    classifier = to_plain(classifier)
    first, *steps, last = _Tracer().trace(classifier).nodes
    values[first] = features
    for step in steps:
        inputs = [values[argument] for argument in step.args]
        if step.op == "call_module":
            layer = classifier.get_submodule(step.target)
            for name, value in layer.state_dict(prefix=f"{step.target}.").items():
                if value.is_floating_point():  # batch norm also counts its batches
                    inputs.append(graph.constant(name, value.numpy(), dtype))
            values[step] = _layer(graph, layer, *inputs)
        else:
            attributes = {k: v for k, v in step.kwargs.items() if k != "inplace"}
            values[step] = graph.node(_FUNCTIONS[step.target], *inputs, **attributes)
    return values[last.args[0]]


def _input_parts(fleet: Fleet) -> tuple[int, ...]:
    """The sizes of the classifier's own features, and of Calibration.constants after them."""
    return fleet.spec.width, fleet.spec.classes, 1, 1


def input_width(fleet: Fleet) -> int:
    return sum(_input_parts(fleet))


def _answer(graph: _Graph, offsets: str, threshold: str, sharpness: str) -> None:
    """Calibration.answers, from the logits to the other two outputs."""
    logits, label, confidence = OUTPUTS
    axes = graph.constant("class_axis", [1], np.int64)
    taught = graph.node("Add", logits, offsets)
    best = graph.node("ArgMax", taught, axis=1, keepdims=0)
    graph.node("Cast", best, to=TensorProto.INT32, name=label)
    shares = graph.node("Softmax", graph.node("Mul", taught, sharpness))
    least = graph.constant("least_confidence", LEAST_CONFIDENCE, np.float32)
    known = graph.node("Max", graph.node("ReduceMax", shares, axes), least)
    is_unknown = graph.node("Less", graph.node("ReduceMax", taught, axes), threshold)
    either = graph.node("Where", is_unknown, graph.constant("none", 0, np.float32), known)
    graph.node("Squeeze", either, axes, name=confidence)


def classifier_graph(fleet: Fleet, precision: str = "fp32") -> bytes:
    """Features to logits, the nearest class and the confidence. No profile has a part in it."""
    graph, (logits, label, confidence) = _Graph(), OUTPUTS
    features, *constants = parts = "own_features", "offsets", "threshold", "sharpness"
    sizes = graph.constant("input_parts", _input_parts(fleet), np.int64)
    graph.nodes.append(helper.make_node("Split", (INPUT, sizes), parts, "parts", axis=1))
    if precision == "fp16":
        features = graph.node("Cast", features, to=TensorProto.FLOAT16)
        half = _trace(graph, fleet.classifier, features, np.float16)
        graph.node("Cast", half, to=TensorProto.FLOAT, name=logits)
    else:
        graph.node("Identity", _trace(graph, fleet.classifier, features, np.float32), name=logits)
    _answer(graph, *constants)
    return graph.serialised(
        "classifier",
        _batched(INPUT, TensorProto.FLOAT, input_width(fleet)),
        _batched(logits, TensorProto.FLOAT, len(fleet.classes)),
        _batched(label, TensorProto.INT32),
        _batched(confidence, TensorProto.FLOAT),
    )


def with_names(classifier: bytes, classes: Sequence[str]) -> bytes:
    """The classifier's graph with one more output: each label as text, which is ? if unknown."""
    model, graph, (_, label, confidence) = load_from_string(classifier), _Graph(), OUTPUTS
    is_known = graph.node("Greater", confidence, "none", name="is_known")
    last = graph.constant("unknown_label", len(classes), np.int32)
    names = graph.constant("names", [*classes, UNKNOWN], object)
    graph.node("Gather", names, graph.node("Where", is_known, label, last, name="at"), name=NAME)
    model.graph.node.extend(graph.nodes)
    model.graph.initializer.extend(graph.constants)
    model.graph.output.append(_batched(NAME, TensorProto.STRING))
    return bytes(model.SerializeToString(deterministic=True))


def transition_graph(profile: ServedProfile) -> bytes:
    """Payloads, as they are sent, to the classifier's features."""
    graph = _Graph()
    if profile.bits == 8:
        values = graph.node("Cast", PAYLOAD, to=TensorProto.FLOAT)
    else:
        bits_of_byte = np.unpackbits(np.arange(256, dtype=np.uint8)[:, None], axis=1)
        table = graph.constant("bits_of_byte", bits_of_byte, np.float32)
        bits = graph.node("Gather", table, graph.node("Cast", PAYLOAD, to=TensorProto.INT32))
        values = graph.node("Flatten", bits)
    weight = graph.constant("weight", profile.payload_weight(), np.float32)
    bias = graph.constant("bias", profile.bias, np.float32)
    if profile.weight.ndim == 1:
        pads = graph.constant("pads", (0, 0, 0, len(profile.bias) - profile.d), np.int64)
        padded = graph.node("Pad", graph.node("Mul", values, weight), pads)
        graph.node("Add", padded, bias, name=INPUT)
    else:
        graph.node("Gemm", values, weight, bias, name=INPUT)
    return graph.serialised(
        "transition",
        _batched(PAYLOAD, TensorProto.UINT8, profile.payload_bytes),
        _batched(INPUT, TensorProto.FLOAT, len(profile.bias)),
    )
