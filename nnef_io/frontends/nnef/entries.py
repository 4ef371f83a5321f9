"""Applies the entries of graph.quant as the standard does: dequantizes weights, rounds tensors."""

from __future__ import annotations

import math

from nnef_io import ops
from nnef_io.errors import GraphError, UnsupportedError
from nnef_io.frontends.nnef.context import Context
from nnef_io.frontends.nnef.operations.elementwise import aligned
from nnef_io.frontends.nnef.signatures import OPERATIONS, Arguments
from nnef_io.frontends.nnef.terms import Bindings
from nnef_io.ir.graph import Value
from nnef_io.ir.types import DTYPES, F32
from nnef_io.weights.tensors import DType

ZERO_POINT = "zero_point_linear_quantize"
_TENSORS = ("zero_point", "scale", "min", "max")


def decoded(r: Context, stored: Value, method: str, entry: Bindings) -> Value:
    """Dequantize a variable that is stored as integers, using its entry in graph.quant."""
    if method == ZERO_POINT and (
        onnx_parameters := _onnx_parameters(r, stored, entry, stored.dtype)
    ):
        axis, *parameters = onnx_parameters
        return r.b.apply(ops.Dequantize("f32", axis), stored, *parameters)

    def parameter(name: str) -> Value:
        return _parameter(r, stored, entry, name)

    integers = ops.cast(stored, F32)
    if method == ZERO_POINT:
        return (integers - parameter("zero_point")) * parameter("scale")
    count = 2.0 ** parameter("bits")
    if method == "logarithmic_quantize":
        top = ops.ceil(ops.log(parameter("max")) / math.log(2))
        return 2.0 ** (integers + top - (count - 1))
    if method not in ("linear_quantize", "min_max_linear_quantize"):
        raise UnsupportedError(f"the quantization {method} is not known")
    signed = bool(entry.get("signed"))
    symmetric = signed and bool(entry.get("symmetric"))
    lowest = count / 2 - symmetric if signed else 0
    low, high = parameter("min"), parameter("max")
    return (integers + lowest) / (count - 1 - symmetric) * (high - low) + low


def rounded(r: Context, x: Value, method: str, entry: Bindings) -> Value:
    """Quantize and dequantize a tensor as its entry in graph.quant says.

    With a zero point that ONNX can express, ties round to even, as in QuantizeLinear.
    """
    bits, signed = entry.get("bits"), entry.get("signed") is True
    if method == ZERO_POINT and type(bits) is int and 1 < bits <= 16:
        dtype = DTYPES[f"{'i' if signed else 'u'}{8 if bits <= 8 else 16}"]
        if onnx_parameters := _onnx_parameters(r, x, entry, dtype):
            axis, *parameters = onnx_parameters
            high = 2 ** (bits - signed) - 1
            low = -high - (not entry.get("symmetric")) if signed else 0
            integers = r.b.apply(ops.Quantize(low, high, axis), x, *parameters)
            return r.b.apply(ops.Dequantize("f32", axis), integers, *parameters)
    named = entry | {name: _parameter(r, x, entry, name) for name in _TENSORS if name in entry}
    return r.tensor(OPERATIONS[method](r, Arguments([x], named)))


def is_dequantized(x: Value) -> bool:
    """Tell whether a `Dequantize` node produces `x`, and so holds its quantization parameters."""
    return x.producer is not None and isinstance(x.producer.op, ops.Dequantize)


def _parameter(r: Context, x: Value, entry: Bindings, name: str) -> Value:
    if name not in entry:
        raise GraphError(f"its entry in graph.quant lacks the argument {name!r}")
    try:
        elements = r.b.constant(entry[name], F32)
    except (TypeError, ValueError):
        raise GraphError(
            f"{name!r} of its entry in graph.quant is not an array of numbers"
        ) from None
    if elements.rank == 1 and x.rank > 1 and elements.shape[0] != x.shape[0]:
        elements = ops.unsqueeze(elements, 0)  # a bias has its channels on axis 1
    return aligned(elements, x)[0]


def _onnx_parameters(
    r: Context, x: Value, entry: Bindings, dtype: DType
) -> tuple[int, Value, Value] | None:
    """Return an entry's axis, scale and zero point, or None if ONNX could not express them."""
    scale, zero = (_parameter(r, x, entry, name).data for name in ("scale", "zero_point"))
    assert scale is not None and zero is not None
    varying = {(i, n) for p in (scale, zero) for i, n in enumerate(p.shape) if n != 1}
    (axis, dim), *others = varying or [(0, 1)]
    matches_axis = not varying or x.shape[axis : axis + 1] == (dim,)
    if others or not dim or not matches_axis:
        return None
    scales, zeros = (p.read().reshape(-1).repeat(dim // p.size) for p in (scale, zero))
    is_wide = dtype.itemsize > 2 and (dtype != DTYPES["i32"] or zeros.any())
    if is_wide or not (ops.lowest(dtype) <= zeros.min() <= zeros.max() <= ops.highest(dtype)):
        return None
    shape = [dim] if varying else []
    return axis, r.b.constant(scales.reshape(shape)), r.b.constant(zeros.reshape(shape), dtype)
