"""Lowers convolutions and pools."""

from __future__ import annotations

import math

import numpy as np

from nnef_io import ops
from nnef_io.errors import ShapeError, UnsupportedError
from nnef_io.frontends.onnx.context import OnnxBuilder
from nnef_io.frontends.onnx.lower.geometry import (
    AUTO_PADS,
    filter_size,
    pad_for_ceil_mode,
    window_of,
)
from nnef_io.frontends.onnx.lower.operands import (
    Ints,
    check_table_size,
    divide_size,
    forbid_negative,
    integers,
    one_of,
    sizes,
)
from nnef_io.frontends.onnx.registry import lowers
from nnef_io.ir import dims
from nnef_io.ir.builder import Builder
from nnef_io.ir.dims import Dim
from nnef_io.ir.graph import Value
from nnef_io.ir.types import F64, I64
from nnef_io.ops.window import deconv_sizes


@lowers("Conv")
def conv(
    b: Builder,
    x: Value,
    weights: Value,
    bias: Value | None = None,
    *,
    auto_pad: str = "NOTSET",
    dilations: Ints = (),
    group: int = 1,
    kernel_shape: Ints = (),
    pads: Ints = (),
    strides: Ints = (),
) -> Value:
    size = filter_size(weights, kernel_shape)
    window = window_of(x.shape[2:], size, strides, dilations, pads, auto_pad)
    return ops.conv(x, weights, bias, window, group)


@lowers("ConvTranspose")
def conv_transpose(
    b: Builder,
    x: Value,
    weights: Value,
    bias: Value | None = None,
    *,
    auto_pad: str = "NOTSET",
    dilations: Ints = (),
    group: int = 1,
    kernel_shape: Ints = (),
    output_padding: Ints = (),
    output_shape: Ints = (),
    pads: Ints = (),
    strides: Ints = (),
) -> Value:
    keeps_size = one_of(auto_pad or "NOTSET", AUTO_PADS, "auto_pad").startswith("SAME")
    size = filter_size(weights, kernel_shape)
    window = window_of(x.shape[2:], size, strides, dilations, () if auto_pad == "VALID" else pads)
    whole, padding = deconv_sizes(window.unpadded(), x.shape[2:]), []
    for axis, (before, after) in enumerate(window.padding):
        extra = output_padding[axis] if output_padding else 0
        if output_shape or keeps_size:
            scaled = x.shape[2 + axis] * window.stride[axis]
            wanted = output_shape[axis - len(size)] if output_shape else scaled
            total = whole[axis] + extra - wanted
            crop = dims.maximum(total, 0)
            before = crop // 2 if auto_pad == "SAME_UPPER" else crop - crop // 2
            after = (total if output_shape else crop) - before
        padding.append((before, after - extra))
    return ops.deconv(x, weights, bias, window._replace(padding=tuple(padding)), group)


@lowers("MaxPool")
def max_pool(
    b: Builder,
    x: Value,
    *,
    kernel_shape: Ints,
    auto_pad: str = "NOTSET",
    ceil_mode: int = 0,
    dilations: Ints = (),
    pads: Ints = (),
    storage_order: int = 0,
    strides: Ints = (),
    outputs: int,
) -> list[Value]:
    window = window_of(x.shape[2:], kernel_shape, strides, dilations, pads, auto_pad)
    window = pad_for_ceil_mode(window, x.shape[2:]) if _rounds_up(ceil_mode, auto_pad) else window
    y = ops.pool("max", x, window)
    if outputs == 1:
        return [y]
    order = [0, 1, *(range(x.rank - 1, 1, -1) if storage_order else range(2, x.rank))]
    numbered = ops.reshape(ops.iota(b, x.type.size), [x.shape[axis] for axis in order])
    places = ops.patches(ops.transpose(numbered, order), window, -1)
    is_largest = ops.equal(ops.patches(x, window), ops.unsqueeze(y, -1)) & (places >= 0)
    first = ops.arg_reduce("max", ops.cast(is_largest, I64), -1)
    return [y, ops.squeeze(ops.gather_elements(places, first, -1), -1)]


def _rounds_up(ceil_mode: int, auto_pad: str) -> bool:
    return bool(ceil_mode) and not auto_pad.startswith("SAME")


@lowers("AveragePool")
def average_pool(
    b: Builder,
    x: Value,
    *,
    kernel_shape: Ints,
    auto_pad: str = "NOTSET",
    ceil_mode: int = 0,
    count_include_pad: int = 0,
    dilations: Ints = (),
    pads: Ints = (),
    strides: Ints = (),
) -> Value:
    given = window_of(x.shape[2:], kernel_shape, strides, dilations, pads, auto_pad)
    window = pad_for_ceil_mode(given, x.shape[2:]) if _rounds_up(ceil_mode, auto_pad) else given
    if not count_include_pad or window == given:
        return ops.pool("padded_mean" if count_include_pad else "mean", x, window)
    # The mean counts the model's own padding, but not the padding that ceil_mode adds.
    pairs = list(zip(window.padding, given.padding, strict=True))
    if any(d > 1 and all != own for d, (all, own) in zip(window.dilation, pairs, strict=True)):
        raise UnsupportedError(
            "A dilated window overhangs the padding, and ONNX's own tests and onnxruntime "
            "disagree on how many of its elements count.",
            "export it with ceil_mode 0 and explicit pads",
        )
    beyond = window._replace(padding=tuple((0, all[1] - own[1]) for all, own in pairs))
    return ops.pool("mean", ops.pad(x, [(0, 0), (0, 0), *given.padding]), beyond)


@lowers("LpPool")
def lp_pool(
    b: Builder,
    x: Value,
    *,
    kernel_shape: Ints,
    auto_pad: str = "NOTSET",
    ceil_mode: int = 0,
    dilations: Ints = (),
    p: float = 2,
    pads: Ints = (),
    strides: Ints = (),
) -> Value:
    window = window_of(x.shape[2:], kernel_shape, strides, dilations, pads, auto_pad)
    window = pad_for_ceil_mode(window, x.shape[2:]) if _rounds_up(ceil_mode, auto_pad) else window
    total = ops.pool("padded_mean", abs(ops.widened(x)) ** p, window) * math.prod(kernel_shape)
    return ops.cast(total ** (1 / p), x.dtype)


def _require_nonempty(b: OnnxBuilder, y: Value, x: Value) -> Value:
    return ops.require(y, b.has_elements(x.shape[2:]), "a global pool is given an empty image")


@lowers("GlobalAveragePool")
def global_average_pool(b: OnnxBuilder, x: Value) -> Value:
    return _require_nonempty(b, ops.reduce("mean", x, range(2, x.rank)), x)


@lowers("GlobalMaxPool")
def global_max_pool(b: OnnxBuilder, x: Value) -> Value:
    return _require_nonempty(b, ops.reduce("max", x, range(2, x.rank)), x)


@lowers("GlobalLpPool")
def global_lp_pool(b: OnnxBuilder, x: Value, *, p: float = 2) -> Value:
    """Lower GlobalLpPool, dividing by the largest magnitude first so that no power overflows."""
    size, axes = abs(ops.widened(x)), range(2, x.rank)
    largest = ops.reduce("max", size, axes)
    unit = ops.where((largest > 0) & (largest < math.inf), largest, 1)
    y = ops.reduce("sum", (size / unit) ** p, axes) ** (1 / p) * unit
    return _require_nonempty(b, ops.cast(y, x.dtype), x)


@lowers("MaxUnpool")
def max_unpool(
    b: Builder,
    x: Value,
    indices: Value,
    output_shape: Value | None = None,
    *,
    kernel_shape: Ints,
    pads: Ints = (),
    strides: Ints = (),
) -> Value:
    window = window_of(x.shape[2:], kernel_shape, strides, (), pads)
    natural = [*x.shape[:2], *deconv_sizes(window, x.shape[2:])]
    shape = natural if output_shape is None else sizes(output_shape, "output shape")
    zeros = ops.full(0, [dims.product(shape)], x)
    places = forbid_negative(ops.flatten(indices), zeros.shape[0])
    return ops.reshape(ops.scatter_elements(zeros, places, ops.flatten(x), 0), shape)


@lowers("Col2Im")
def col2im(
    b: Builder,
    x: Value,
    image_shape: Value,
    block_shape: Value,
    *,
    dilations: Ints = (),
    pads: Ints = (),
    strides: Ints = (),
) -> Value:
    """Lower Col2Im as a transposed convolution with a one-hot filter for each block position."""
    spatial, size = sizes(image_shape, "image shape"), integers(block_shape, "block shape")
    window, cells = window_of(spatial, size, strides, dilations, pads), math.prod(size)
    if x.rank != 3:
        raise ShapeError(f"{x.type} must have 3 axes")
    counts, channels = window.positions(spatial), divide_size(x.shape[1], cells)
    real = x if x.dtype.kind == "f" else ops.cast(x, F64)
    columns = ops.reshape(real, [x.shape[0] * channels, cells, *counts])
    check_table_size(cells * cells)
    filters = b.constant(np.eye(cells).reshape(cells, 1, *size), real.dtype)
    rows = zip(window.padding, deconv_sizes(window.unpadded(), counts), spatial, strict=True)
    padding: list[tuple[Dim, Dim]] = [(pair[0], whole - pair[0] - n) for pair, whole, n in rows]
    image = ops.deconv(columns, filters, None, window._replace(padding=tuple(padding)))
    return ops.cast(ops.reshape(image, [x.shape[0], channels, *spatial]), x.dtype)
