"""A projection as a TFLite flatbuffer: QUANTIZE, FULLY_CONNECTED in int8, QUANTIZE."""

from collections.abc import Sequence
from typing import Any

import flatbuffers
from ai_edge_litert import schema_py_generated as schema
from numpy.typing import NDArray

from fewbytes.errors import UserError
from fewbytes.projection import Identity, Projection
from fewbytes.rounding import exact_scale

_SCHEMA_VERSION = 3
_BUFFER_ALIGNMENT = 16
_Parts = tuple[list[Any], list[Any], list[Any], list[Any]]  # tensors, operators, codes, arrays


def _table(kind: Any, **fields: Any) -> Any:
    table = kind()
    vars(table).update(fields)
    return table


class _AlignedBuffer:
    """Runtimes read weights where they lie, and the schema's own writer does not align them."""

    def __init__(self, array: NDArray[Any]) -> None:
        self.data = array.tobytes()

    def Pack(self, builder: Any) -> Any:
        builder.Prep(_BUFFER_ALIGNMENT, len(self.data))
        data = builder.CreateByteVector(self.data)
        schema.BufferStart(builder)
        schema.BufferAddData(builder, data)
        return schema.BufferEnd(builder)


def _tensor(
    name: str, kind: int, shape: list[int], scales: Sequence[float], zero: int, buffer: int = 0
) -> Any:
    quantization = _table(
        schema.QuantizationParametersT, scale=list(scales), zeroPoint=[zero] * len(scales)
    )
    return _table(
        schema.TensorT, name=name, type=kind, shape=shape, buffer=buffer, quantization=quantization
    )


def _operator_code(code: int, version: int) -> Any:
    return _table(
        schema.OperatorCodeT, builtinCode=code, deprecatedBuiltinCode=code, version=version
    )


def _scale(divisor: int) -> float:
    scale = exact_scale(divisor)
    if scale is None:
        raise UserError(
            f"TFLite cannot divide by {divisor} exactly; pick divisors with rounding.exact_divisor."
        )
    return scale


def _projecting(projection: Projection) -> _Parts:
    d, m, types = projection.d, projection.m, schema.TensorType
    scales = [_scale(int(divisor)) for divisor in projection.divisors]
    # The runtimes round to the nearest, and the projection rounds down.
    bias = (projection.bias - projection.divisors // 2).astype("<i4")
    tensors = [
        _tensor("x", types.UINT8, [1, m], [1.0], 0),
        _tensor("x_int8", types.INT8, [1, m], [1.0], -128),
        _tensor("weights", types.INT8, [d, m], scales, 0, buffer=1),
        _tensor("bias", types.INT32, [d], scales, 0, buffer=2),
        _tensor("z_int8", types.INT8, [1, d], [1.0], -128),
        _tensor("z", types.UINT8, [1, d], [1.0], 0),
    ]
    operators = [
        _table(schema.OperatorT, opcodeIndex=0, inputs=[0], outputs=[1]),
        _table(
            schema.OperatorT,
            opcodeIndex=1,
            inputs=[1, 2, 3],
            outputs=[4],
            builtinOptionsType=schema.BuiltinOptions.FullyConnectedOptions,
            builtinOptions=schema.FullyConnectedOptionsT(),
        ),
        _table(schema.OperatorT, opcodeIndex=0, inputs=[4], outputs=[5]),
    ]
    codes = [
        _operator_code(schema.BuiltinOperator.QUANTIZE, 1),
        _operator_code(schema.BuiltinOperator.FULLY_CONNECTED, 4),
    ]
    return tensors, operators, codes, [projection.weights, bias]


def _copying(m: int) -> _Parts:
    """The raw profile: to int8 and back, since TFLite Micro has no uint8-to-uint8 QUANTIZE."""
    tensors = [
        _tensor("x", schema.TensorType.UINT8, [1, m], [1.0], 0),
        _tensor("x_int8", schema.TensorType.INT8, [1, m], [1.0], -128),
        _tensor("z", schema.TensorType.UINT8, [1, m], [1.0], 0),
    ]
    operators = [_table(schema.OperatorT, inputs=[i], outputs=[i + 1]) for i in (0, 1)]
    return tensors, operators, [_operator_code(schema.BuiltinOperator.QUANTIZE, 1)], []


def tflite_model(projection: Projection | Identity) -> bytes:
    """uint8 [1, m] in, uint8 [1, d] out, equal to the projection on every runtime."""
    tensors, operators, codes, arrays = (
        _projecting(projection) if isinstance(projection, Projection) else _copying(projection.m)
    )
    ends = {"inputs": [0], "outputs": [len(tensors) - 1]}
    graph = _table(schema.SubGraphT, name="main", tensors=tensors, operators=operators, **ends)
    model = _table(
        schema.ModelT,
        version=_SCHEMA_VERSION,
        description="fewbytes projection",
        operatorCodes=codes,
        subgraphs=[graph],
        buffers=[schema.BufferT(), *map(_AlignedBuffer, arrays)],
    )
    builder = flatbuffers.Builder(sum(array.nbytes for array in arrays) + 1024)
    builder.Finish(model.Pack(builder), file_identifier=b"TFL3")
    return bytes(builder.Output())
