"""A projection as a TFLite flatbuffer: an int8 CONV_2D of one pixel with m channels.

FULLY_CONNECTED would be the natural operator, but TFLite Micro before late 2024, and so Arduino's
library, divides all its rows by the first row's divisor and reports no error. CONV_2D has had a
scale for each row in every release.
"""

from collections.abc import Sequence
from typing import Any

import flatbuffers
import numpy as np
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


def _operator_code(op: int, version: int = 1) -> Any:
    return _table(schema.OperatorCodeT, builtinCode=op, deprecatedBuiltinCode=op, version=version)


def _scale(divisor: int) -> float:
    scale = exact_scale(divisor)
    if scale is None:
        raise UserError(
            f"TFLite cannot divide by {divisor} exactly; pick divisors with rounding.exact_divisor."
        )
    return scale


def _operator(code: int, inputs: list[int], output: int, **options: Any) -> Any:
    return _table(schema.OperatorT, opcodeIndex=code, inputs=inputs, outputs=[output], **options)


def _projecting(projection: Projection) -> _Parts:
    d, m, types = projection.d, projection.m, schema.TensorType
    scales = [_scale(int(divisor)) for divisor in projection.divisors]
    # The runtimes round to the nearest, and the projection rounds down.
    bias = (projection.bias - projection.divisors // 2).astype("<i4")
    # With -1, an interpreter whose input is resized takes a batch as one row of pixels.
    shapes = [np.array(shape, "<i4") for shape in ([1, 1, -1, m], [-1, d])]
    tensors = [
        _tensor("x", types.UINT8, [1, m], [1.0], 0),
        _tensor("x_int8", types.INT8, [1, m], [1.0], -128),
        _table(schema.TensorT, name="x_shape", type=types.INT32, shape=[4], buffer=3),
        _tensor("x_pixel", types.INT8, [1, 1, 1, m], [1.0], -128),
        _tensor("weights", types.INT8, [d, 1, 1, m], scales, 0, buffer=1),
        _tensor("bias", types.INT32, [d], scales, 0, buffer=2),
        _tensor("z_pixel", types.INT8, [1, 1, 1, d], [1.0], -128),
        _table(schema.TensorT, name="z_shape", type=types.INT32, shape=[2], buffer=4),
        _tensor("z_int8", types.INT8, [1, d], [1.0], -128),
        _tensor("z", types.UINT8, [1, d], [1.0], 0),
    ]
    options = _table(schema.Conv2DOptionsT, padding=schema.Padding.VALID, strideW=1, strideH=1)
    options_type = schema.BuiltinOptions.Conv2DOptions
    quantize, reshape, convolve = range(3)
    operators = [
        _operator(quantize, [0], 1),
        _operator(reshape, [1, 2], 3),
        _operator(convolve, [3, 4, 5], 6, builtinOptionsType=options_type, builtinOptions=options),
        _operator(reshape, [6, 7], 8),
        _operator(quantize, [8], 9),
    ]
    codes = [
        _operator_code(schema.BuiltinOperator.QUANTIZE),
        _operator_code(schema.BuiltinOperator.RESHAPE),
        _operator_code(schema.BuiltinOperator.CONV_2D, version=3),
    ]
    return tensors, operators, codes, [projection.weights, bias, *shapes]


def arena_bytes(projection: Projection) -> int:
    """Enough for TFLite Micro: two copies of x, the 4 m that CMSIS-NN may ask for, and records."""
    return 6 * projection.m + 32 * projection.d + 4096


def _copying(m: int) -> _Parts:
    """The raw profile: to int8 and back, since TFLite Micro has no uint8-to-uint8 QUANTIZE."""
    tensors = [
        _tensor("x", schema.TensorType.UINT8, [1, m], [1.0], 0),
        _tensor("x_int8", schema.TensorType.INT8, [1, m], [1.0], -128),
        _tensor("z", schema.TensorType.UINT8, [1, m], [1.0], 0),
    ]
    operators = [_operator(0, [i], i + 1) for i in (0, 1)]
    return tensors, operators, [_operator_code(schema.BuiltinOperator.QUANTIZE)], []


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
