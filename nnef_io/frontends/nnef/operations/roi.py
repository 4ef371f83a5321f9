"""Regions of interest. A row of `rois` is (top, left, bottom, right), in items, ends excluded."""

from __future__ import annotations

from functools import partial

from nnef_io import ops
from nnef_io.errors import ShapeError
from nnef_io.frontends.nnef.attributes import Integers, one_of
from nnef_io.frontends.nnef.context import Context
from nnef_io.frontends.nnef.signatures import reads
from nnef_io.ir.graph import Value
from nnef_io.ir.types import I64


def _spans(r: Context, x: Value, rois: Value, images: Value, size: Integers) -> list[list[Value]]:
    """The begin and the length of each region on each spatial axis, as `[region, 1, 1]`."""
    if (x.rank, rois.rank, images.rank, len(size)) != (4, 2, 1, 2) or min(size) < 1:
        raise ShapeError(
            f"{x.type}, {rois.type}, {images.type} and the size {list(size)} are not a batch of"
            " images, regions, their images' indices and a height and width"
        )
    r.warn("no consumer runs regions of interest, so their coordinates are read by convention")
    rois = ops.coerce_shape(ops.cast(rois, x.dtype), [images.shape[0], 4])
    edges = [ops.unsqueeze(edge, 2) for edge in ops.split(rois, 1, [1] * 4)]
    return [[edges[axis], edges[axis + 2] - edges[axis]] for axis in (0, 1)]


def _pool(
    name: str, r: Context, input: Value, rois: Value, batch_index: Value, output_size: Integers
) -> Value:
    """Each bin grows to whole items, and is reduced one axis at a time. An empty one gives 0."""
    spans = _spans(r, input, rois, batch_index, output_size)
    x = ops.gather(input, batch_index)
    for (begin, length), bins in zip(spans, output_size, strict=True):
        x = ops.move_axis(x, 2, 3)
        index, item = ops.iota(r.b, bins, 1, 3, x.dtype), ops.iota(r.b, x.shape[3], 2, 3, x.dtype)
        low, high = (begin + (index + side) * length / bins for side in (0, 1))
        inside = ops.unsqueeze((item >= ops.floor(low)) & (item < ops.ceil(high)), 1, 2)
        count = ops.reduce("sum", ops.cast(inside, x.dtype), [4])
        outside = ops.lowest(x.dtype) if name == "max" else 0
        total = ops.reduce(name, ops.where(inside, ops.unsqueeze(x, 3), outside), [4])
        x = ops.squeeze(ops.where(count > 0, total if name == "max" else total / count, 0), 4)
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
    positions = []
    for axis, (begin, length) in enumerate(_spans(r, input, rois, batch_index, output_size)):
        count = output_size[axis]
        index = ops.iota(r.b, count, axis + 1, 3, input.dtype)
        if method == "aligned":
            positions.append(begin + index * (length - 1) / max(count - 1, 1))
        else:
            half = 0.5 * (method == "symmetric")
            positions.append(begin + (index + half) * length / count - half)
    images = ops.unsqueeze(ops.cast(batch_index, I64), 1, 2)
    return ops.move_axis(ops.sample(input, images, positions, edge="edge"), -1, 1)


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
        raise ShapeError("'sampling_rate' and 'output_size' must have one length")
    size = [count * rate for count, rate in zip(output_size, sampling_rate, strict=True)]
    window = ops.Window(tuple(sampling_rate), tuple(sampling_rate), (1, 1), ((0, 0), (0, 0)))
    return ops.pool(name, roi_resample(r, input, rois, batch_index, size, resize_method), window)


reads("avg_roi_align")(partial(_align, "mean"))
reads("max_roi_align")(partial(_align, "max"))
