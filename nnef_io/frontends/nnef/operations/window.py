"""Reads convolutions and transposed convolutions."""

from __future__ import annotations

from collections.abc import Sequence

from nnef_io import ops
from nnef_io.errors import GraphError, ShapeError
from nnef_io.frontends.nnef import quantization
from nnef_io.frontends.nnef.attributes import Axis, Dims, Integers, Padding
from nnef_io.frontends.nnef.context import Context
from nnef_io.frontends.nnef.operations.elementwise import retyped
from nnef_io.frontends.nnef.operations.layout import padding_mode
from nnef_io.frontends.nnef.operations.linear import quantized_type_of, requantized_sum, rescaled
from nnef_io.frontends.nnef.signatures import reads
from nnef_io.frontends.nnef.terms import Quantized, QuantizedType, Term
from nnef_io.ir import dims
from nnef_io.ir.dims import Dim
from nnef_io.ir.graph import Value
from nnef_io.ir.types import F32, F64, I32, TensorType, show_shape
from nnef_io.ops.window import deconv_sizes
from nnef_io.weights.tensors import DType, Recipe


def window_of(
    shape: Sequence[Dim], size: Integers, padding: Padding, stride: Integers, dilation: Integers
) -> ops.Window:
    """Build the sliding window for an input of this shape from NNEF's attributes.

    An empty stride or dilation means ones, and an empty padding means ONNX's SAME_UPPER.
    """
    count = len(shape)
    if len(size) != count:
        raise ShapeError(f"the window {list(size)} does not fit the shape {show_shape(shape)}")
    for name, entries in ("padding", padding), ("stride", stride), ("dilation", dilation):
        if len(entries) not in (0, count):
            raise ShapeError(f"{name!r} must have {count} entries, not {len(entries)}")
    ones = (1,) * count
    window = ops.Window(tuple(size), tuple(stride) or ones, tuple(dilation) or ones, tuple(padding))
    if min((*window.size, *window.stride, *window.dilation), default=1) < 1:
        raise ShapeError("a window's size, stride and dilation must be positive")
    return window if padding else window.keeping_size(shape)


def bordered(x: Value, window: ops.Window, mode: str) -> tuple[Value, ops.Window]:
    """Apply a window's padding to `x` in `mode`, and return the result and the unpadded window."""
    return ops.pad(x, [(0, 0), (0, 0), *window.padding], mode), window.unpadded()


def _kernel_shape(x: Value, filter: Value) -> Integers:
    if x.rank != filter.rank or x.rank < 3:
        raise ShapeError(
            f"the shapes of {x.type} and the filter {filter.type} must have equal rank, 3 or more"
        )
    return filter.type.fixed_shape[2:]


def _bias(bias: Value | None, dtype: DType) -> Value | None:
    return None if bias is None or bias.scalar == 0 else retyped(bias, dtype)


def _fixed(dim: Dim) -> int:
    return TensorType(F32, (dim,)).fixed_shape[0]


@reads("conv", raw=True)
def conv(
    r: Context,
    input: Term,
    filter: Term,
    bias: Value | None = None,
    border: str = "constant",
    padding: Padding = (),
    stride: Integers = (),
    dilation: Integers = (),
    groups: Axis = 1,
) -> Term:
    x, weights = r.tensor(input), r.tensor(filter)
    window = window_of(x.shape[2:], _kernel_shape(x, weights), padding, stride, dilation)
    groups = groups or _fixed(x.shape[1]) // max(_fixed(weights.shape[1]), 1)
    if (mode := padding_mode(r, border)) != "constant":
        x, window = bordered(x, window, mode)
    if x.dtype.kind == "f":
        weights = quantization.real(filter) if isinstance(filter, Quantized) else weights
        return ops.conv(x, retyped(weights, x.dtype), _bias(bias, x.dtype), window, groups)
    p, q = quantized_type_of(r, input), quantized_type_of(r, filter)
    zeros = r.b.constant(p.zero, I32), r.b.constant(q.zero, I32)
    total = _integer_conv(x, weights, *zeros, bias, window, groups)
    if r.quant_type():
        return requantized_sum(r, total, QuantizedType(I32, 0, p.scale * q.scale))
    return rescaled(r, total, r.b.constant(p.scale * q.scale, F32), r.b.constant(0, I32), I32)


def _integer_conv(
    x: Value,
    weights: Value,
    x_zero: Value,
    weights_zero: Value,
    bias: Value | None,
    window: ops.Window,
    groups: int,
) -> Value:
    if x.dtype.itemsize == weights.dtype.itemsize == 1:
        total = x.builder.apply(ops.IntegerConv(window, groups), x, weights, x_zero, weights_zero)
    else:
        image = ops.cast(x, F64) - ops.cast(ops.reshape(x_zero, []), F64)
        filters = ops.cast(weights, F64) - ops.cast(ops.on_axis(weights_zero, 0, x.rank), F64)
        total = ops.cast(ops.conv(image, filters, None, window, groups), I32)
    bias = _bias(bias, I32)
    return total if bias is None else total + ops.on_axis(bias, 1, total.rank)


@reads("tract_core_qconv", raw=True)
def quantized_conv(
    r: Context,
    input: Value,
    filter: Value,
    bias: Value | None = None,
    group: Axis = 0,
    dilation: Integers = (),
    stride: Integers = (),
    padding: Padding = (),
    border: str = "constant",
    a0: Term = 0,
    a_scale: Term = 1.0,
    b0: Term = 0,
    b_scale: Term = 1.0,
    c0: Term = 0,
    c_scale: Term = 1.0,
    output_dt: str = "",
    groups: Axis = 0,
) -> Term:
    """Convolve integers and requantize. `a0` and `a_scale` are the filter's, `b*` the input's."""
    if border != "constant":
        raise GraphError(f"'border' must be 'constant', not {border!r}")
    window = window_of(input.shape[2:], _kernel_shape(input, filter), padding, stride, dilation)
    groups = groups or group or _fixed(input.shape[1]) // max(_fixed(filter.shape[1]), 1)
    of_filter, of_input, zero = (ops.cast(r.tensor(term), I32) for term in (a0, b0, c0))
    total = _integer_conv(input, filter, of_input, ops.flatten(of_filter), bias, window, groups)
    a, b, c = (
        ops.on_axis(ops.cast(r.tensor(term), F32), 1, total.rank)
        for term in (a_scale, b_scale, c_scale)
    )
    if output_dt:
        to = quantization.parse_type(output_dt)
    elif zero.scalar is None or c.scalar is None:
        raise GraphError("without 'output_dt', 'c0' and 'c_scale' must be constants")
    else:
        to = QuantizedType(input.dtype, int(zero.scalar), c.scalar)
    return rescaled(r, total, a * b / c, ops.on_axis(zero, 1, total.rank), to)


@reads("deconv")
def deconv(
    r: Context,
    input: Value,
    filter: Value,
    bias: Value | None = None,
    border: str = "constant",
    padding: Padding = (),
    stride: Integers = (),
    dilation: Integers = (),
    output_shape: Dims = (),
    groups: Axis = 1,
) -> Value:
    window = window_of(input.shape[2:], _kernel_shape(input, filter), padding, stride, dilation)
    rows, columns = filter.type.fixed_shape[:2]
    has_tract_layout = rows != input.shape[1] == columns * (groups or rows)
    if has_tract_layout:
        r.detect_tract()
    if len(output_shape) == input.rank - 2:
        r.detect_tract()
    elif len(output_shape) not in (0, input.rank):
        raise ShapeError(f"'output_shape' must have {input.rank} entries, not {len(output_shape)}")
    elif output_shape and r.ignores("an output_shape with the batch and the channels"):
        output_shape = ()
    if r.is_tract:
        groups = groups or rows
        filter = _standard_filter(filter, groups)
    elif not groups:
        groups = _fixed(output_shape[1] if len(output_shape) == input.rank else input.shape[1])
    x, window = transposed(r, input, window, border, bool(padding), output_shape[2 - input.rank :])
    return ops.deconv(x, retyped(filter, x.dtype), _bias(bias, x.dtype), window, groups)


def transposed(
    r: Context, x: Value, window: ops.Window, border: str, is_padded: bool, shape: Dims
) -> tuple[Value, ops.Window]:
    """Return the padded input and the window that give a transposed convolution its `border` mode.

    If `shape` is not empty, the padding is adjusted to give these spatial dimensions.
    """
    counts = x.shape[2:]
    if not is_padded:
        shape = shape or [n * step for n, step in zip(counts, window.stride, strict=True)]
        window = window.keeping_size(shape)
    if shape:
        if any(map(dims.never_equal, window.positions(shape), counts)):
            raise ShapeError(f"the output shape {show_shape(shape)} does not fit {x.type}")
        axes = zip(window.padding, deconv_sizes(window.unpadded(), counts), shape, strict=True)
        window = window._replace(padding=tuple((a, whole - a - n) for (a, _), whole, n in axes))
    if (mode := padding_mode(r, border)) == "constant":
        return x, window
    margins = [-(-span // step) for span, step in zip(window.spans, window.stride, strict=True)]
    steps = zip(window.padding, margins, window.stride, strict=True)
    window = window._replace(padding=tuple((a + m * s, b + m * s) for (a, b), m, s in steps))
    return ops.pad(x, [(0, 0), (0, 0), *((m, m) for m in margins)], mode), window


def _standard_filter(filter: Value, groups: int) -> Value:
    """Rearrange a deconv filter: tract's `[out, in / groups, ...] -> [in, out / groups, ...]`."""
    out, share, *size = filter.type.fixed_shape
    if out % groups:
        raise ShapeError(f"the filter {filter.type} does not divide into {groups} groups")
    grouped, shape = (groups, out // groups, share, *size), (groups * share, out // groups, *size)
    if filter.data is None:
        return ops.reshape(ops.move_axis(ops.reshape(filter, grouped), 1, 2), shape)
    recipe = Recipe(lambda w: w.reshape(grouped).swapaxes(1, 2), [filter.data], filter.dtype, shape)
    return filter.builder.constant(recipe, name=filter.name)


@reads("separable_conv")
def separable_conv(
    r: Context,
    input: Value,
    plane_filter: Value,
    point_filter: Value,
    bias: Value | None = None,
    border: str = "constant",
    padding: Padding = (),
    stride: Integers = (),
    dilation: Integers = (),
    groups: Axis = 1,
) -> Term:
    planes = conv(r, input, plane_filter, None, border, padding, stride, dilation, groups=0)
    return conv(r, planes, point_filter, bias, groups=groups)


@reads("separable_deconv")
def separable_deconv(
    r: Context,
    input: Value,
    plane_filter: Value,
    point_filter: Value,
    bias: Value | None = None,
    border: str = "constant",
    padding: Padding = (),
    stride: Integers = (),
    dilation: Integers = (),
    output_shape: Dims = (),
    groups: Axis = 1,
) -> Value:
    points = deconv(r, input, point_filter, groups=groups)
    return deconv(r, points, plane_filter, bias, border, padding, stride, dilation, output_shape, 0)
