"""An export's graph in eager PyTorch on the GPU, to set TensorRT's speed against.

An export holds no torch module, so each ONNX operator that it uses is one call here.
"""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import onnx
import torch
from torch import Tensor
from torch.nn import functional

from fewbytes import engines
from fewbytes.errors import UserError
from fewbytes.server_model import INPUT, OUTPUTS

_TYPES = {
    onnx.TensorProto.FLOAT: torch.float32,
    onnx.TensorProto.FLOAT16: torch.float16,
    onnx.TensorProto.INT32: torch.int32,
}
# Each takes the operator's inputs, and then its attributes by name.
_OPERATORS: dict[str, Callable[..., Any]] = {
    "Add": torch.add,
    "ArgMax": lambda x, axis, keepdims: x.argmax(axis, bool(keepdims)),
    "BatchNormalization": lambda x, scale, bias, mean, variance, epsilon: functional.batch_norm(
        x, mean, variance, scale, bias, eps=epsilon
    ),
    "Cast": lambda x, to: x.to(_TYPES[to]),
    "Conv": lambda x, weight, bias=None, *, group, kernel_shape, strides, pads: functional.conv2d(
        x, weight, bias, strides, pads[:2], groups=group
    ),
    "Flatten": lambda x: x.flatten(1),
    "Gelu": functional.gelu,
    "Gemm": lambda *inputs, transB: functional.linear(*inputs),
    "GreaterOrEqual": torch.greater_equal,
    "Identity": lambda x: x,
    "LayerNormalization": lambda x, scale, bias, epsilon: functional.layer_norm(
        x, scale.shape, scale, bias, epsilon
    ),
    "Max": torch.maximum,
    "MaxPool": lambda x, kernel_shape, strides, pads: functional.max_pool2d(
        x, kernel_shape, strides, pads[:2]
    ),
    "Mul": torch.mul,
    "ReduceMax": lambda x, axes, keepdims=1: x.amax(axes, bool(keepdims)),
    "ReduceSum": lambda x, axes, keepdims=1: x.sum(axes, bool(keepdims)),
    "Relu": torch.relu,
    "Reshape": torch.reshape,
    "Softmax": lambda x, axis=-1: x.softmax(axis),
    "Split": lambda x, sizes, axis: x.split(sizes, axis),
    "Squeeze": torch.squeeze,
    "Transpose": lambda x, perm: x.permute(perm),
}


def _constant(stored: onnx.TensorProto) -> Any:
    """Whole numbers are shapes and axes, which torch takes as lists."""
    array = onnx.numpy_helper.to_array(stored)
    return array.tolist() if array.dtype == np.int64 else torch.tensor(array, device="cuda")


def _operator(node: onnx.NodeProto) -> Callable[..., Any]:
    if node.op_type not in _OPERATORS:
        raise UserError(f"The classifier uses {node.op_type}, which has no PyTorch form here.")
    attributes = {each.name: onnx.helper.get_attribute_value(each) for each in node.attribute}
    return partial(_OPERATORS[node.op_type], **attributes)


class PyTorchBackend:
    """With TensorRT's buffers: pinned, as large, and copied both ways for each batch."""

    def __init__(self, name: str, graph: bytes, width: int, classes: int) -> None:
        if not torch.cuda.is_available():
            raise UserError(f"torch {torch.__version__} cannot use this GPU.")
        torch.backends.cudnn.allow_tf32 = False  # as in the engines; matrix products never take it
        self.name, self.buckets = name, engines.buckets(width)
        stored, rows = onnx.load_from_string(graph).graph, self.buckets[-1]
        self._constants = {each.name: _constant(each) for each in stored.initializer}
        self._steps = [(_operator(node), [*node.input], [*node.output]) for node in stored.node]
        self._pinned = [
            torch.zeros(rows, width, pin_memory=True),
            torch.zeros(rows, classes, pin_memory=True),
            torch.zeros(rows, dtype=torch.int32, pin_memory=True),
            torch.zeros(rows, pin_memory=True),
        ]
        self.features, self.logits, self.label, self.confidence = (t.numpy() for t in self._pinned)

    @torch.no_grad()
    def run(self, batch: int) -> None:
        features, *answers = (pinned[:batch] for pinned in self._pinned)
        values = self._constants | {INPUT: features.to("cuda", non_blocking=True)}
        for operator, inputs, outputs in self._steps:
            result = operator(*[values[name] for name in inputs])
            results = (result,) if isinstance(result, Tensor) else result
            values.update(zip(outputs, results, strict=True))
        for pinned, name in zip(answers, OUTPUTS, strict=True):
            pinned.copy_(values[name], non_blocking=True)
        torch.cuda.synchronize()
