"""Lowers DequantizePacked, for the GGUF formats whose blocks hold 32 values."""

from __future__ import annotations

import math

import numpy as np

from nnef_io import ops
from nnef_io.errors import ShapeError
from nnef_io.frontends.onnx.context import OnnxBuilder
from nnef_io.frontends.onnx.lower import casts
from nnef_io.frontends.onnx.lower.operands import Ints, one_of
from nnef_io.frontends.onnx.registry import lowers
from nnef_io.ir.graph import Value
from nnef_io.ir.types import F16, F32, I8, I16, I32

# How many bytes of a block hold its scale, its offset, the values' fifth bits, and the values.
_LAYOUTS = {
    "gguf:q4_0": (2, 0, 0, 16), "gguf:q4_1": (2, 2, 0, 16), "gguf:q5_0": (2, 0, 4, 16),
    "gguf:q5_1": (2, 2, 4, 16), "gguf:q8_0": (2, 0, 0, 32), "gguf:q8_1": (2, 2, 0, 32),
    "gguf:iq4_nl": (2, 0, 0, 16), "gguf:mxfp4": (1, 0, 0, 16),
}  # fmt: skip
_CODEBOOKS = {
    "gguf:iq4_nl": (-127, -104, -83, -65, -49, -35, -22, -10, 1, 13, 25, 38, 53, 69, 89, 113),
    "gguf:mxfp4": (0, 1, 2, 3, 4, 6, 8, 12, 0, -1, -2, -3, -4, -6, -8, -12),
}


@lowers("DequantizePacked")
def dequantize_packed(
    b: OnnxBuilder, x: Value, *, format: str, shape: Ints, output_dtype: int = 1
) -> Value:
    layout = _LAYOUTS[one_of(format, _LAYOUTS, "format")]
    scale_bytes, offset_bytes, fifth_bytes, value_bytes = layout
    if shape[-1] % 32:
        raise ShapeError(f"the last axis of {list(shape)} does not divide into blocks of 32")
    blocks = ops.cast(ops.reshape(x, [math.prod(shape) // 32, sum(layout)]), I32)
    scale, offset, fifth, quantized = ops.split(blocks, 1, layout)
    if value_bytes == 32:
        values = ops.cast(ops.cast(quantized, I8), F32) * _read_f16(scale)
        return casts.cast(b, ops.reshape(values, shape), to=output_dtype)
    quantized = ops.concat([quantized & 15, ops.binary("shr", quantized, 4)], 1)
    if fifth_bytes:
        bits = ops.binary("shr", ops.unsqueeze(fifth, 2), ops.iota(b, 8, dtype=I32)) & 1
        quantized = quantized + ops.flatten(bits, 1) * 16
    if format in _CODEBOOKS:
        values = ops.gather(b.constant(_CODEBOOKS[format], F32), quantized)
    else:
        values = ops.cast(quantized - (0 if offset_bytes else 16 if fifth_bytes else 8), F32)
    if scale_bytes == 1:
        values = values * ops.gather(b.constant(2.0 ** np.arange(-128, 128), F32), scale)
    else:
        values = values * _read_f16(scale)
    values = values + _read_f16(offset) if offset_bytes else values
    return casts.cast(b, ops.reshape(values, shape), to=output_dtype)


def _read_f16(pair: Value) -> Value:
    low, high = ops.split(pair, 1, [1, 1])
    return ops.cast(ops.reinterpret(ops.cast(low + high * 256, I16), F16), F32)
