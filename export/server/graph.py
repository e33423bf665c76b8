"""An ONNX graph, built node by node."""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike, DTypeLike
from onnx import NodeProto, TensorProto, ValueInfoProto, helper, numpy_helper

OPSET = 20
_IR_VERSION = 9  # the oldest that has this opset


class Graph:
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


def batched(name: str, kind: int, *shape: int) -> ValueInfoProto:
    return helper.make_tensor_value_info(name, kind, ["batch", *shape])
