"""Lowers the operators that sample a feature map at regions or offsets given at run time."""

from __future__ import annotations

import functools
import math

import numpy as np

from nnef_io import ops
from nnef_io.frontends.onnx.lower.geometry import filter_size, window_of
from nnef_io.frontends.onnx.lower.operands import (
    Ints,
    check_rank,
    check_table_size,
    divide_size,
    gather_no_wrap,
    one_of,
)
from nnef_io.frontends.onnx.registry import lowers
from nnef_io.ir.builder import Builder
from nnef_io.ir.dims import Dim
from nnef_io.ir.graph import Value
from nnef_io.ir.types import I64


@lowers("RoiAlign")
def roi_align(
    b: Builder,
    x: Value,
    rois: Value,
    images: Value,
    *,
    coordinate_transformation_mode: str = "",
    mode: str = "avg",
    output_height: int = 1,
    output_width: int = 1,
    sampling_ratio: int = 0,
    spatial_scale: float = 1.0,
    opset: int,
) -> Value:
    """Lower RoiAlign by sampling on a grid of `[regions, rows, samples, columns, samples]`."""
    check_rank(x, 4)
    default = "output_half_pixel" if opset < 16 else "half_pixel"
    coordinates = coordinate_transformation_mode or default
    centred = one_of(coordinates, ("half_pixel", "output_half_pixel"), "mode") == "half_pixel"
    wide, (rois, images) = ops.widened(x), ops.agree((rois, 0), (images, 0))
    corners = ops.widened(rois) * spatial_scale - (0.5 if centred else 0.0)
    positions, counts, used, inside = [], [], [], []
    for axis, bins, column in (1, output_height, 1), (3, output_width, 0):
        start, end = (ops.on_axis(ops.pick(corners, 1, column + i), 0, 5) for i in (0, 2))
        step = (end - start if centred else ops.maximum(end - start, 1)) / bins
        count = ops.like(sampling_ratio, step) if sampling_ratio > 0 else ops.ceil(step)
        most: Dim = sampling_ratio
        if sampling_ratio <= 0:
            (most,) = ops.measure(ops.maximum(ops.reduce("max", count), 1))
        sample = ops.iota(b, most, axis + 1, 5, wide.dtype)
        position = start + ops.iota(b, bins, axis, 5, wide.dtype) * step
        position = position + (sample + 0.5) * step / ops.maximum(count, 1)
        dim = x.shape[2 + axis // 2]
        positions.append(ops.clamp(position, 0, dim - 1))
        counts.append(ops.maximum(count, 1))
        used.append(sample < count)
        inside.append((position >= -1) & (position <= dim))
    taken, within = (ops.unsqueeze(rows & columns, -1) for rows, columns in (used, inside))
    images = ops.cast(images, I64)
    exist = ops.reduce("all", (images >= 0) & (images < x.shape[0]))
    images = ops.require(images, exist, "a region lies in an image that the batch does not have")
    shares = ops.corners(wide, ops.on_axis(images, 0, 5), positions, edge="edge")
    if one_of(mode, ("avg", "max"), "mode") == "avg":
        total = ops.reduce("sum", ops.where(taken & within, sum(shares[1:], shares[0]), 0), [2, 4])
        pooled = total / ops.unsqueeze(counts[0] * counts[1], -1)
    else:
        samples = ops.where(within, functools.reduce(ops.maximum, shares), 0)
        pooled = ops.reduce("max", ops.where(taken, samples, -math.inf), [2, 4])
        pooled = ops.where(ops.reduce("any", taken, [2, 4]), pooled, 0)
    return ops.cast(ops.move_axis(ops.squeeze(pooled, 2, 4), 3, 1), x.dtype)


@lowers("MaxRoiPool")
def max_roi_pool(
    b: Builder, x: Value, rois: Value, *, pooled_shape: Ints, spatial_scale: float = 1.0
) -> Value:
    check_rank(x, 4)
    rois = ops.widened(rois)
    corners = ops.round_half_away(rois * spatial_scale)
    y, filled = gather_no_wrap(x, ops.cast(ops.pick(rois, 1, 0), I64)), b.constant(True)
    for axis, bins, column in (2, pooled_shape[0], 2), (3, pooled_shape[1], 1):
        start, end = (ops.on_axis(ops.pick(corners, 1, column + i), 0, 5) for i in (0, 2))
        step = ops.maximum(end - start + 1, 1) / bins
        edges = ops.iota(b, bins, axis, 5, rois.dtype)
        cells = ops.iota(b, x.shape[axis], axis + 1, 5, rois.dtype) - start
        within = (cells >= ops.floor(edges * step)) & (cells < ops.ceil((edges + 1) * step))
        candidates = ops.where(within, ops.unsqueeze(y, axis), -math.inf)
        y = ops.squeeze(ops.reduce("max", candidates, [axis + 1]), axis + 1)
        filled = filled & ops.squeeze(ops.reduce("any", within, [axis + 1]), axis + 1)
    return ops.where(filled, y, 0)


@lowers("DeformConv")
def deform_conv(
    b: Builder,
    x: Value,
    weights: Value,
    offsets: Value,
    bias: Value | None = None,
    mask: Value | None = None,
    *,
    dilations: Ints = (),
    group: int = 1,
    kernel_shape: Ints = (),
    offset_group: int = 1,
    pads: Ints = (),
    strides: Ints = (),
) -> Value:
    """Lower DeformConv: sample the input at each offset kernel position, then apply a matmul."""
    size = filter_size(weights, kernel_shape)
    window = window_of(x.shape[2:], size, strides, dilations, pads)
    counts, cells, rank = window.positions(x.shape[2:]), math.prod(size), x.rank
    batch, channels = x.shape[:2]
    images, wide = batch * offset_group, ops.widened(x)
    offsets = ops.reshape(ops.widened(offsets), [images, cells, rank - 2, *counts])
    check_table_size(cells * len(size))
    positions = []
    for axis, taps in enumerate(np.indices(size).reshape(len(size), cells)):
        cell = ops.on_axis(b.constant(taps * window.dilation[axis], wide.dtype), 1, rank)
        start = ops.iota(b, counts[axis], 2 + axis, rank, wide.dtype) * window.stride[axis]
        positions.append(ops.pick(offsets, 2, axis) + (start + cell - window.padding[axis][0]))
    maps = ops.reshape(wide, [images, divide_size(channels, offset_group), *x.shape[2:]])
    samples = ops.sample(maps, ops.iota(b, images, 0, rank), positions)
    if mask is not None:
        samples = samples * ops.reshape(ops.widened(mask), [images, cells, *counts, 1])
    depth = divide_size(channels, group) * cells
    columns = ops.flatten(
        ops.reshape(ops.move_axis(samples, -1, 1), [batch, group, depth, *counts]), 3
    )
    filters = ops.reshape(
        ops.widened(weights), [group, divide_size(weights.shape[0], group), depth]
    )
    y = ops.reshape(ops.matmul(filters, columns), [batch, weights.shape[0], *counts])
    y = ops.cast(y, x.dtype)
    return y if bias is None else y + ops.on_axis(bias, 1, rank)
