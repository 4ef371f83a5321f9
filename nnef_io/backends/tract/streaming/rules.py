"""Rules that rewrite operations along the streamed axis into forms that tract pulses correctly."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np

from nnef_io import interpreter, ops
from nnef_io.backends.shared import with_separate_padding
from nnef_io.backends.tract.stages import BANDS, PREPARE, STREAM, rule
from nnef_io.backends.tract.streaming import frames
from nnef_io.backends.tract.streaming.positions import Formula, formulas
from nnef_io.backends.tract.streaming.stream import Stream
from nnef_io.backends.tract.substitutes import cumsum_by_scan
from nnef_io.backends.tract.workarounds.pulsing import fenced_slice
from nnef_io.errors import UnsupportedError
from nnef_io.ir import dims
from nnef_io.ir.composite import Composite
from nnef_io.ir.dims import Dim
from nnef_io.ir.graph import Value
from nnef_io.ir.op import Op
from nnef_io.ir.rules import Outcome, Site
from nnef_io.ir.symbolic_values import Dimensions
from nnef_io.ir.types import F32, TensorType
from nnef_io.ops.recurrent import Recurrence
from nnef_io.weights.tensors import Array

_SHIFT_INVARIANT = ("asymmetric", "half_pixel", "half_pixel_symmetric", "pytorch_half_pixel")
_RESIZE_REACH = 2
_MOST_STEPS = 256


@rule(PREPARE, "stream-barrier", *map(ops.Binary, ("bitor", "bitand", "max")))
def without_barrier(site: Site[ops.Binary], x: Value, y: Value) -> Outcome:
    """Remove a loaded file's barriers, such as `x | x`, so that later rules can see its indices.

    tract cannot pulse a gather by those indices. Later stages add the barriers that are needed.
    """
    return x if x is y else None


@rule(PREPARE, "stream-resize", ops.Resize)
def resize(site: Site[ops.Resize], x: Value) -> Outcome:
    """Upsample a stream with a transposed convolution, because tract cannot pulse a resize.

    A whole factor treats all frames alike, so the filter is the resize's response to an impulse.
    """
    stream: Stream = site.target.stream
    op, axis = site.op, stream.axis(x)
    if axis is None:
        return None
    old, new = x.shape[axis], op.sizes[axis]
    factor = dims.exact_quotient(new, old)
    if factor == 1 and op.scales[axis] in (0, 1):
        return op.decompose(x)
    is_regular = op.coordinates in _SHIFT_INVARIANT and not (op.exclude_outside or op.antialias)
    if not (isinstance(factor, int) and op.scales[axis] in (0, factor) and is_regular):
        raise UnsupportedError(
            "A stream can be resized only by a whole factor, and without aligned corners.",
            "cut the model at this node, and resize on the host",
        )
    scales = tuple(0 if i == axis else scale for i, scale in enumerate(op.scales))
    x = replace(op, sizes=site.result.type.with_extent(axis, old).shape, scales=scales).decompose(x)
    count = 4 * _RESIZE_REACH + 1
    alone = replace(op, sizes=(count * factor,), scales=(factor,))
    impulse = np.eye(count, dtype=F32)[count // 2]
    body = replace(alone.body(TensorType(F32, (count,))), input_names=["x"], output_names=["y"])
    response = interpreter.run(body, {"x": impulse})["y"].reshape(count, factor)
    reached = np.flatnonzero(response.any(1)) - count // 2
    before, after = max(int(reached[-1]), 0), max(-int(reached[0]), 0)
    taps = response[count // 2 - after : count // 2 + before + 1].reshape(1, -1)
    padded = ops.unsqueeze(_edge_padded(x, axis, before, after), axis + 1)
    return _deconv_along(padded, axis, taps, factor, (before + after) * factor)


@rule(PREPARE, "stream-square", Composite)
def decompose_attention(site: Site[Composite], *operands: Value) -> Outcome:
    """Split attention into its parts, as tract can pulse it only once its mask's band is found."""
    stream: Stream = site.target.stream
    body = site.op.body(*(x.type for x in operands))
    has_square = any(len(stream.axes(y)) > 1 for node in body.nodes for y in node.outputs)
    result_is_square = len(stream.axes(site.result)) > 1
    return site.op.decompose(*operands) if has_square and not result_is_square else None


@rule(PREPARE, "stream-unrolled", Recurrence, ops.Scan)
def unrolled(site: Site[Recurrence | ops.Scan], *operands: Value) -> Outcome:
    """Unroll a short loop within each frame, as over frequencies, since tract cannot pulse it."""
    stream: Stream = site.target.stream
    op = site.op
    first = op.states if isinstance(op, ops.Scan) else 0
    steps = operands[first].shape[0]
    is_short = isinstance(steps, int) and 0 < steps <= _MOST_STEPS
    if not (is_short and any(map(stream.axes, operands))):
        return None
    if isinstance(op, Recurrence):
        return op.decompose(*operands)
    if op.keeps_state:
        return None
    assert isinstance(steps, int)
    states, scanned = operands[:first], operands[first : first + op.scanned]
    pieces = {}
    for i in reversed(range(steps)) if op.reverse else range(steps):
        rows = (ops.narrow(x, 0, i, i + 1) for x in scanned)
        results = site.b.inline(op.body, [*states, *rows, *operands[first + op.scanned :]])
        states, pieces[i] = tuple(results[:first]), results[first:]
    joined = zip(*(pieces[i] for i in range(steps)), strict=True)
    return [*states, *(ops.concat(parts, 0) for parts in joined)]


@rule(BANDS, "stream-gather", ops.Gather)
def gather(site: Site[ops.Gather], x: Value, indices: Value) -> Outcome:
    """Write a gather of frames as padding, strides and slices, as tract cannot pulse a gather."""
    stream: Stream = site.target.stream
    axis, given = site.op.axis, site.original.inputs[1]
    if stream.axis(x) != axis or (along := stream.axis(indices)) is None:
        return None
    known = site.analysis(formulas)
    if (shifted := known.get(_unclamped(given, x.shape[axis]))) and indices.rank == 1:
        before = -int(shifted.offset.item(0))
        after = indices.shape[0] - x.shape[axis] - before
        if shifted.slopes == {(0, 1): 1} and isinstance(after, int) and min(before, after) >= 0:
            return _edge_padded(x, axis, before, after)
    formula = known.get(given, Formula({}, np.zeros(1)))
    step = formula.slopes.get((along, 1), 0)
    if len(formula.slopes) != 1 or step < 1 or formula.offset.min() < 0:
        raise UnsupportedError(
            "It takes frames in an order that a stream cannot give, as padding by reflection does.",
            "pad with a constant or with the edge, or cut the model at this node",
        )
    shape, count = indices.type.with_extent(along, 1).fixed_shape, indices.shape[along]
    first = int(formula.offset.min())
    offsets = np.broadcast_to(formula.offset - first, shape).squeeze(along)
    x = ops.narrow(x, axis, first, x.shape[axis])
    if indices.rank == 1:
        return frames.strided(x, axis, step, count)
    ahead = int(offsets.max()) // step
    framed = frames.windows(frames.blocks(x, axis, step), axis, ahead + 1)
    framed = ops.narrow(framed, axis, ahead, ahead + count)
    if np.array_equal(offsets, np.arange(offsets.size)):
        return ops.move_axis(ops.narrow(framed, axis + 1, 0, offsets.size), axis, axis + along)
    return ops.move_axis(ops.gather(framed, site.b.constant(offsets), axis + 1), axis, axis + along)


def _unclamped(indices: Value, dim: Dim) -> Value:
    """Return `i` if the indices are `min(max(i, 0), dim - 1)`, and otherwise the indices."""
    upper = indices.producer
    lower = upper.inputs[0].producer if upper and upper.op == ops.Binary("min") else None
    if not (upper and lower and lower.op == ops.Binary("max") and lower.inputs[1].scalar == 0):
        return indices
    last = upper.inputs[1].producer
    is_last = last and isinstance(last.op, Dimensions) and last.op.dims == (dim - 1,)
    return lower.inputs[0] if is_last else indices


def _edge_padded(x: Value, axis: int, before: int, after: int) -> Value:
    amounts = tuple((before, after) if i == axis else (0, 0) for i in range(x.rank))
    return x.builder.apply(ops.Pad(amounts, "replicated"), x) if before or after else x


@rule(STREAM, "stream-slice", ops.Slice)
def slice_(site: Site[ops.Slice], x: Value) -> Outcome:
    """Write a strided slice as a padded downsample, because tract moves a bare stride wrongly."""
    stream: Stream = site.target.stream
    op = site.op
    if stream.axis(x) != op.axis or op.stride == 1:
        return None
    x = ops.narrow(x, op.axis, op.begin, x.shape[op.axis])
    return frames.strided(x, op.axis, op.stride, site.result.shape[op.axis])


@rule(STREAM, "stream-extent", ops.Coerce)
def coerce(site: Site[ops.Coerce], x: Value) -> Outcome:
    """Set a dimension with a slice, as tract's check of it needs the whole signal's length."""
    stream: Stream = site.target.stream
    axis = site.op.axis
    return fenced_slice(x, axis, site.op.extent) if stream.axis(x) == axis else None


@rule(STREAM, "stream-window", ops.Conv, ops.Pool)
def window(site: Site[ops.Conv | ops.Pool], x: Value, *rest: Value) -> Outcome:
    """Rewrite a convolution or pool that tract cannot pulse as it is.

    That is one with a padded mean, padding that varies with the length or a stride that skips
    frames, or a pool that is streamed along its batch or channel axis.
    """
    stream: Stream = site.target.stream
    op, axis = site.op, stream.axis(x)
    if axis is None or (axis < 2 and isinstance(op, ops.Conv)):
        return None
    if axis < 2 and isinstance(op, ops.Pool):
        added = zip((1, 1, 1, (0, 0)), op.window, strict=True)
        wider = ops.Window(*((first, *entries) for first, entries in added))  # type: ignore[arg-type]
        pooled = ops.pool(op.name, ops.unsqueeze(ops.move_axis(x, axis, 1), 0), wider)
        return ops.move_axis(ops.squeeze(pooled, 0), 1, axis)
    along, window = axis - 2, op.window
    size, stride, dilation = window.size[along], window.stride[along], window.dilation[along]
    if any(map(stream.is_in, window.padding[along])):
        (before, *others), afters = ({*stream.surpluses(n)} for n in window.padding[along])
        if others or any(stream.growth(n).rate for n in window.padding[along]):
            raise stream.varying("Its padding", site.graph)
        fixed = with_entries(window, along, padding=(int(before), int(max(afters))))
        y = site.b.apply(replace(op, window=fixed), x, *rest)
        return ops.narrow(y, axis, 0, site.result.shape[axis])
    is_mean = isinstance(op, ops.Pool) and op.name != "max"
    skips = isinstance(op, ops.Conv) and stride > 1 and (size == 1 or dilation % stride == 0)
    if window.padding[along] != (0, 0) and (is_mean or skips):
        return with_separate_padding(op, x, *rest)
    if not skips:
        return None
    dense = with_entries(window, along, stride=1, dilation=max(dilation // stride, 1))
    kept = frames.strided(x, axis, stride, dims.ceil_divide(x.shape[axis], stride))
    return site.b.apply(replace(op, window=dense), kept, *rest)


@rule(STREAM, "stream-padding", ops.Concat)
def padding(site: Site[ops.Concat], *parts: Value) -> Outcome:
    """Append the most padding needed and crop it, as tract cannot pulse padding that varies."""
    stream: Stream = site.target.stream
    axis, last = site.op.axis, parts[-1]
    if stream.axis(last) != axis or stream.growth(last.shape[axis]).rate:
        return None
    node = last.producer
    if not node or not isinstance(node.op, ops.Broadcast) or stream.axes(node.inputs[0]):
        return None
    most = int(max(stream.surpluses(last.shape[axis])))
    longest = ops.broadcast_to(node.inputs[0], last.type.with_extent(axis, most).shape)
    return ops.narrow(ops.concat([*parts[:-1], longest], axis), axis, 0, site.result.shape[axis])


@rule(STREAM, "stream-range", ops.Iota)
def range_(site: Site[ops.Iota]) -> Outcome:
    """Subsample a longer range, as tract pulses a range only at a whole multiple of the stream."""
    stream: Stream = site.target.stream
    sampled = _at_fractional_rate(stream, site.result, lambda length: ops.iota(site.b, length))
    return sampled and sampled / stream.growth(site.op.length).rate.denominator


@rule(STREAM, "stream-broadcast", ops.Broadcast, ops.Tile)
def broadcast(site: Site[Op], x: Value) -> Outcome:
    """Replace a broadcast or tile of a stream with gathers and slices, or subsample a longer one.
    tract forgets the delay of what it broadcasts, and cannot pulse a tile.
    """
    stream: Stream = site.target.stream
    y, along = site.result, stream.axis(site.result)
    if along is None or (x.shape[along] != 1 and stream.axis(x) != along):
        return None
    if not stream.axes(x):
        return _at_fractional_rate(
            stream, y, lambda n: ops.broadcast_to(x, y.type.with_extent(along, n).shape)
        )
    for axis, (old, new) in enumerate(zip(x.shape, y.shape, strict=True)):
        if old != new and axis == along:
            x = fenced_slice(x, axis, new)
        elif old != new:
            x = ops.gather(x, ops.remainder(ops.iota(site.b, new), site.b.extents(old), True), axis)
    return x


def _at_fractional_rate(stream: Stream, y: Value, source: Callable[[Dim], Value]) -> Value | None:
    """Compute `y`, of a length such as `T / 2`, by subsampling a longer `source(length)`.

    tract creates frames only at a whole multiple of the stream. Return None if `y` needs no help.
    """
    axis = stream.axis(y)
    if axis is None or dims.is_linear(y.shape[axis]):
        return None
    dim = y.shape[axis]
    if (rate := stream.growth(dim).rate) <= 0:
        return None
    extra = math.ceil(max(abs(surplus) for surplus in stream.surpluses(dim)))
    made = source(stream.length(dim) * rate.numerator + extra * rate.denominator)
    return frames.strided(made, axis, rate.denominator, dim)


@rule(STREAM, "stream-sum", ops.CumSum)
def running_sum(site: Site[ops.CumSum], x: Value) -> Outcome:
    """Write a cumulative sum along the stream as a scan, so that its total lasts across pulses."""
    stream: Stream = site.target.stream
    return cumsum_by_scan(site.op, x) if stream.axis(x) == site.op.axis else None


@rule(STREAM, "stream-reshape", ops.Reshape)
def reshape(site: Site[ops.Reshape], x: Value) -> Outcome:
    """Regroup frames step by step, as tract would reshape each pulse as if it were the signal."""
    stream: Stream = site.target.stream
    y, old, new = site.result, stream.axis(x), stream.axis(site.result)
    if old is None or new is None:
        return None
    outer, inner = y.shape[:new], y.shape[new + 1 :]
    if dims.product(x.shape[:old]) != dims.product(outer):
        raise UnsupportedError(
            "It mixes the streamed axis with one before it.", "give that axis a size of 1"
        )
    if x.shape[:old] != outer and x.shape[old:] != y.shape[new:]:
        return ops.reshape(ops.reshape(x, (*outer, *x.shape[old:])), y.shape)
    if x.shape[old] == y.shape[new]:
        return None
    count, wanted = x.shape[old], y.shape[new]
    rates = [stream.growth(dim).rate for dim in (count, wanted)]
    if min(rates) <= 0:
        return None
    factor, block = (rates[1] / rates[0]).as_integer_ratio()
    if block == 1 and not next(stream.surpluses(count)):
        return None
    if factor > 1:
        rest = dims.exact_quotient(dims.product(x.shape[old + 1 :]), factor)
        if rest is None:
            return None
        x = _merge_with_next_axis(stream, ops.reshape(x, (*outer, count, factor, rest)), new)
    x = ops.narrow(frames.blocks(x, new, block), new, 0, wanted)
    return ops.reshape(x, (*outer, wanted, *inner))


def _merge_with_next_axis(stream: Stream, x: Value, axis: int) -> Value:
    """Flatten the streamed axis and the next one into a single axis, in a form that pulses."""
    count, factor = x.shape[axis : axis + 2]
    surplus = int(next(stream.surpluses(count)))
    assert isinstance(factor, int)
    if surplus > 0:
        return _deconv_along(x, axis, np.eye(factor), factor, 0)
    merged = ops.flatten(ops.pad_axis(x, axis, 0, -surplus), axis, axis + 2)
    return ops.narrow(merged, axis, 0, count * factor)


def _deconv_along(x: Value, axis: int, taps: Array, stride: int, crop: int) -> Value:
    """Apply a transposed convolution along `axis`, and crop `crop` frames from each end.

    The next axis holds the input channels, each with its row of `taps`, and is summed away.
    """
    if x.dtype.kind != "f":
        raise UnsupportedError(
            "It adds frames to a stream, which works only for floats.", "cast it first"
        )
    others = [i for i in range(x.rank) if i not in (axis, axis + 1)]
    rows = ops.flatten(ops.unsqueeze(ops.transpose(x, [*others, axis + 1, axis]), 0), 0, x.rank - 1)
    window = ops.Window(taps.shape[1:], (stride,), (1,), ((crop, crop),))
    y = ops.deconv(rows, x.builder.constant(taps[:, None], x.dtype), None, window)
    return ops.move_axis(ops.reshape(y, [*(x.shape[i] for i in others), y.shape[2]]), -1, axis)


def with_entries(window: ops.Window, axis: int, **entries: Any) -> ops.Window:
    """Return the window with these fields, such as `stride=1`, replaced for one spatial axis."""
    old = window._asdict()
    new = {key: (*old[key][:axis], x, *old[key][axis + 1 :]) for key, x in entries.items()}
    return ops.Window(**old | new)
