"""Writes quantized operations as ONNX's quantizing and integer operators."""

from __future__ import annotations

from dataclasses import replace

from nnef_io import ops
from nnef_io.backends.onnx.kernels import operator
from nnef_io.backends.onnx.native import SINGLE, have_dtype_of, native, replaced_by
from nnef_io.backends.onnx.windows import padding_of, window_attributes
from nnef_io.ir import dims
from nnef_io.ir.graph import Value
from nnef_io.ir.op import Op
from nnef_io.ir.rules import Outcome, Rules, Site
from nnef_io.ir.types import DTYPES, F16, F32, I8, I16, I32, U8, U16
from nnef_io.ops.qlinear import QLinear, QLinearConv, QLinearMatMul

RULES = Rules()
_BYTES = I8, U8
_QUANTIZED = I8, U8, I16, U16
_KERNELS = (U8, U8), (U8, I8), (I8, I8)  # onnxruntime's pairs of activations and weights


def _as_linear_operator(
    site: Site[ops.Quantize | ops.Dequantize], name: str, x: Value, *parameters: Value
) -> Outcome:
    dtypes = {y.dtype for y in (x, *parameters)}
    if dtypes & {I16, U16} and not site.target.allows(21):
        return None
    if F16 in dtypes and not site.target.allows(19):
        return None
    if all(p.type.size == 1 for p in parameters):
        return replaced_by(site, name, x, *(ops.reshape(p, []) for p in parameters))
    axis, block = x.axis(site.op.axis), site.op.block
    if not block and all(p.type.size == x.shape[axis] for p in parameters):
        return replaced_by(site, name, x, *map(ops.flatten, parameters), axis=axis)
    blocks = block and x.type.with_extent(axis, dims.ceil_divide(x.shape[axis], block)).shape
    if all(p.shape == blocks for p in parameters) and site.target.allows(21):
        return replaced_by(site, name, x, *parameters, axis=axis, block_size=block)
    return None


@native(RULES, "quantize", ops.Quantize)
def quantize(site: Site[ops.Quantize], x: Value, scale: Value, zero: Value) -> Outcome:
    """Write QuantizeLinear, and then a Clip if the range is narrower than the dtype's."""
    op = site.op
    if zero.dtype not in _QUANTIZED or not have_dtype_of(x, scale):
        return None
    low, high = int(ops.lowest(zero.dtype)), int(ops.highest(zero.dtype))
    if (op.low, op.high) == (low, high):
        return _as_linear_operator(site, "QuantizeLinear", x, scale, zero)
    if zero.dtype not in _BYTES or not low <= op.low <= op.high <= high:
        return None
    y = site.b.apply(replace(op, low=low, high=high), x, scale, zero)
    return operator("Clip", [y, ops.like(op.low, y), ops.like(op.high, y)], [y.type])


@native(RULES, "dequantize", ops.Dequantize, of=(*_QUANTIZED, I32))
def dequantize(site: Site[ops.Dequantize], x: Value, scale: Value, *zero: Value) -> Outcome:
    if scale.dtype != DTYPES[site.op.to] or scale.dtype not in SINGLE:
        return None
    if not have_dtype_of(x, *zero):
        return None
    if x.dtype == I32 and any(z.data is None or z.data.read().any() for z in zero):
        return None
    if not zero and x.dtype != I32 and scale.type.size == 1:
        # Without a zero point, onnxruntime's optimizer quantizes the values again as unsigned.
        zero = (ops.like(0, x),)
    return _as_linear_operator(site, "DequantizeLinear", x, scale, *zero)


def _are_matrices(a: Value, b: Value, a_zero: Value, b_zero: Value) -> bool:
    """Tell whether ONNX's integer matmuls accept these operands and zero points.

    `a` must have a single zero point, and `b` a single one or one for each column.
    """
    if b.dtype not in _BYTES or not (have_dtype_of(a, a_zero) and have_dtype_of(b, b_zero)):
        return False
    if a_zero.rank > 1 or a_zero.type.size != 1 or min(a.rank, b.rank) < 2:
        return False
    return not b_zero.rank or (b.rank == 2 and b_zero.shape in ((1,), b.shape[1:]))


def _scalar(parameter: Value) -> Value:
    return ops.reshape(parameter, []) if parameter.type.size == 1 else parameter


def _common_zero_point(zero: Value) -> Value | None:
    """Return the zero point that all channels have, if they have the same."""
    if zero.type.size == 1:
        return ops.reshape(zero, [])
    if zero.data is not None and len(numbers := set(zero.data.read().flat)) == 1:
        return zero.builder.constant(numbers.pop(), zero.dtype)
    return None


@native(RULES, "integer-matmul", ops.IntegerMatMul, of=_BYTES)
def integer_matmul(site: Site[Op], a: Value, b: Value, a_zero: Value, b_zero: Value) -> Outcome:
    if not _are_matrices(a, b, a_zero, b_zero):
        return None
    return replaced_by(site, "MatMulInteger", a, b, _scalar(a_zero), _scalar(b_zero))


def _can_convolve(window: ops.Window, x: Value, w: Value, x_zero: Value, w_zero: Value) -> bool:
    if w.dtype not in _BYTES or not (have_dtype_of(x, x_zero) and have_dtype_of(w, w_zero)):
        return False
    crops = not all(dims.at_least(n, 0) for pair in window.padding for n in pair)
    return not crops and padding_of(window, x) is not None


@native(RULES, "integer-conv", ops.IntegerConv, of=_BYTES)
def integer_conv(
    site: Site[ops.IntegerConv], x: Value, w: Value, x_zero: Value, w_zero: Value
) -> Outcome:
    """Write ConvInteger. Per-filter zero points, which onnxruntime lacks, are applied after it."""
    if not _can_convolve(site.op.window, x, w, x_zero, w_zero):
        return None
    attributes = {"group": site.op.groups, **window_attributes(site.op.window, x)}

    def sums(filters: Value, zero: Value | None) -> Value:
        inputs = [x, filters, _scalar(x_zero), zero]
        return operator("ConvInteger", inputs, [site.result.type], **attributes)[0]

    if (zero := _common_zero_point(w_zero)) is not None:
        return sums(w, zero)
    by_channel = ops.on_axis(ops.cast(w_zero, I32), 1, x.rank)
    return sums(w, None) - sums(ops.full(1, w.shape, w), None) * by_channel


def _has_kernel(x: Value, w: Value, y_zero: Value, *scales: Value) -> bool:
    is_typed = (x.dtype, w.dtype) in _KERNELS and y_zero.dtype == x.dtype
    return is_typed and y_zero.rank == 0 and all(scale.dtype == F32 for scale in scales)


@native(RULES, "qlinear-conv", QLinearConv, of=_BYTES)
def qlinear_conv(site: Site[QLinearConv], *operands: Value) -> Outcome:
    x, x_scale, x_zero, w, w_scale, w_zero, y_scale, y_zero, *bias = operands
    if (
        not _has_kernel(x, w, y_zero, x_scale, w_scale, y_scale)
        or _common_zero_point(w_zero) is None
    ):
        return None
    if not _can_convolve(site.op.window, x, w, x_zero, w_zero) or x_scale.rank or y_scale.rank:
        return None
    if w_scale.shape != w_zero.shape or any(row.shape != w.shape[:1] for row in bias):
        return None
    attributes = {"group": site.op.groups, **window_attributes(site.op.window, x)}
    return replaced_by(site, "QLinearConv", *operands, **attributes)


@native(RULES, "qlinear-matmul", QLinearMatMul, of=_BYTES)
def qlinear_matmul(site: Site[QLinearMatMul], *operands: Value) -> Outcome:
    x, x_scale, x_zero, w, w_scale, w_zero, y_scale, y_zero, *bias = operands
    if bias or site.op.alpha != 1 or not _has_kernel(x, w, y_zero, x_scale, w_scale, y_scale):
        return None
    if not _are_matrices(x, w, x_zero, w_zero) or x_scale.rank or y_scale.rank:
        return None
    return replaced_by(site, "QLinearMatMul", *operands) if w_scale.shape == w_zero.shape else None


@native(RULES, "requantize", QLinear, of=_BYTES)
def requantize(site: Site[QLinear], *operands: Value) -> Outcome:
    """Write a QLinear operation that no single operator fits as integer sums and QuantizeLinear."""
    *others, zero = operands[:8]
    if zero.dtype not in _BYTES or zero.rank:
        return None
    one = site.b.constant(1, F32)
    unrounded = site.op.decompose(*others, one, *operands[8:])  # a float zero point is ignored
    assert isinstance(unrounded, Value)
    op = ops.Quantize(int(ops.lowest(zero.dtype)), int(ops.highest(zero.dtype)), 0)
    return site.b.apply(op, unrounded, one, zero)
