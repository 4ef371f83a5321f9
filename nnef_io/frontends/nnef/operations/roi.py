"""Reads region-of-interest operations. A row of `rois` has each axis's begin, then each end."""

from __future__ import annotations

from functools import partial

from nnef_io import ops
from nnef_io.errors import ShapeError
from nnef_io.frontends.nnef.attributes import Integers, one_of
from nnef_io.frontends.nnef.context import Context
from nnef_io.frontends.nnef.operations.window import window_of
from nnef_io.frontends.nnef.signatures import reads
from nnef_io.ir.graph import Value
from nnef_io.ir.types import I64


def _regions(
    x: Value, rois: Value, batch_index: Value, size: Integers
) -> tuple[Value, list[tuple[Value, Value]]]:
    """Return each region's batch index, and its begin and length on each spatial axis, as vectors.

    `batch_index` may be a column, as in the standard, or a vector, as in Khronos's shape inference.
    """
    axes = len(size)
    if (x.rank, rois.rank) != (2 + axes, 2) or min(size, default=0) < 1:
        raise ShapeError(
            f"{x.type}, {rois.type} and the size {list(size)} are not a batch of images, a row for"
            " each region, and a positive size for each spatial axis"
        )
    rois = ops.coerce(ops.cast(rois, x.dtype), 1, 2 * axes)
    images = ops.coerce(ops.cast(ops.flatten(batch_index), I64), 0, rois.shape[0])
    edges = [ops.pick(rois, 1, column) for column in range(2 * axes)]
    return images, [(edges[axis], edges[axes + axis] - edges[axis]) for axis in range(axes)]


def _pool(
    name: str, r: Context, input: Value, rois: Value, batch_index: Value, output_size: Integers
) -> Value:
    """Pool each region into `output_size` cells, axis by axis. A cell outside the image gives 0."""
    images, spans = _regions(input, ops.floor(rois + 0.5), batch_index, output_size)
    x, rank = ops.gather(input, images), input.rank + 1
    for span, cells in zip(spans, output_size, strict=True):
        x = ops.unsqueeze(ops.move_axis(x, 2, -1), -2)
        begin, length = (ops.on_axis(vector, 0, rank) for vector in span)
        length = ops.cast(length, I64)
        start = ops.cast(begin, I64) + ops.iota(r.b, cells, rank - 2, rank) * (length / cells)
        position = ops.iota(r.b, x.shape[-1], rank - 1, rank)
        inside = (position >= start) & (position < start + (length + (cells - 1)) / cells)
        count = ops.reduce("sum", ops.cast(inside, x.dtype), [-1])
        outside = ops.lowest(x.dtype) if name == "max" else 0
        total = ops.reduce(name, ops.where(inside, x, outside), [-1])
        x = ops.squeeze(ops.where(count > 0, total if name == "max" else total / count, 0), -1)
    return x


reads("avg_roi_pool")(partial(_pool, "sum"))
reads("max_roi_pool")(partial(_pool, "max"))


@reads("roi_resample")
def roi_resample(
    r: Context,
    input: Value,
    rois: Value,
    batch_index: Value,
    output_size: Integers,
    method: str = "symmetric",
) -> Value:
    one_of("'method'", method, ("symmetric", "asymmetric", "aligned"))
    r.warn("the standard leaves open where a region's samples lie: its ends are taken as excluded")
    images, spans = _regions(input, rois, batch_index, output_size)
    positions, rank = [], input.rank - 1
    for axis, (span, count) in enumerate(zip(spans, output_size, strict=True), 1):
        begin, length = (ops.on_axis(vector, 0, rank) for vector in span)
        index = ops.iota(r.b, count, axis, rank, input.dtype)
        if method == "aligned":
            positions.append(begin + index * (length - 1) / max(count - 1, 1))
        else:
            half = 0.5 if method == "symmetric" else 0.0
            positions.append(begin + (index + half) * length / count - half)
    samples = ops.sample(input, ops.on_axis(images, 0, rank), positions, edge="edge")
    return ops.move_axis(samples, -1, 1)


def _align(
    name: str,
    r: Context,
    input: Value,
    rois: Value,
    batch_index: Value,
    output_size: Integers,
    sampling_rate: Integers,
    resize_method: str = "symmetric",
) -> Value:
    if len(sampling_rate) != len(output_size):
        raise ShapeError("'sampling_rate' and 'output_size' must have equal lengths")
    size = [count * rate for count, rate in zip(output_size, sampling_rate, strict=True)]
    window = window_of(size, sampling_rate, [(0, 0)] * len(size), sampling_rate, ())
    return ops.pool(name, roi_resample(r, input, rois, batch_index, size, resize_method), window)


reads("avg_roi_align")(partial(_align, "mean"))
reads("max_roi_align")(partial(_align, "max"))
