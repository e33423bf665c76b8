"""The classifier as an ONNX graph, of operators that TensorRT parses.

torch.fx traces the module, so its architecture is written only in train.model; a new kind of layer
needs one more case in _layer. torch.onnx would take seconds and put paths in the file.
"""

import operator
from typing import Any

import numpy as np
from numpy.typing import DTypeLike
from onnx import TensorProto
from torch import fx, nn

from export.server.answer import OWN_FEATURES, add_answer, input_width, split_input
from export.server.graph import Graph, batched
from fewbytes.server_model import INPUT, OUTPUTS, ServedProfile
from train.fleet import Fleet
from train.model.classifiers import FromMaps, ToMaps
from train.rp_layers import to_plain

PAYLOAD = "payload"
_LEAVES = ToMaps, FromMaps, nn.Conv2d
_FUNCTIONS: dict[Any, str] = {
    operator.add: "Add",
    nn.functional.gelu: "Gelu",
    nn.functional.relu: "Relu",
}


def _window(layer: Any) -> dict[str, Any]:
    return {"kernel_shape": layer.kernel_size, "strides": layer.stride, "pads": layer.padding * 2}


def _layer(graph: Graph, layer: nn.Module, *inputs: str) -> str:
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


def _trace(graph: Graph, classifier: nn.Module, features: str, dtype: DTypeLike) -> str:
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


def classifier_graph(fleet: Fleet, precision: str = "fp32") -> bytes:
    """Features to logits, the nearest class and the confidence. No profile has a part in it."""
    graph, (logits, label, confidence) = Graph(), OUTPUTS
    split_input(graph, fleet.spec)
    if precision == "fp16":
        features = graph.node("Cast", OWN_FEATURES, to=TensorProto.FLOAT16)
        half = _trace(graph, fleet.classifier, features, np.float16)
        graph.node("Cast", half, to=TensorProto.FLOAT, name=logits)
    else:
        full = _trace(graph, fleet.classifier, OWN_FEATURES, np.float32)
        graph.node("Identity", full, name=logits)
    add_answer(graph, fleet.spec)
    return graph.serialised(
        "classifier",
        batched(INPUT, TensorProto.FLOAT, input_width(fleet.spec)),
        batched(logits, TensorProto.FLOAT, len(fleet.classes)),
        batched(label, TensorProto.INT32),
        batched(confidence, TensorProto.FLOAT),
    )


def transition_graph(profile: ServedProfile) -> bytes:
    """Payloads, as they are sent, to the classifier's features."""
    graph = Graph()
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
        batched(PAYLOAD, TensorProto.UINT8, profile.payload_bytes),
        batched(INPUT, TensorProto.FLOAT, len(profile.bias)),
    )
