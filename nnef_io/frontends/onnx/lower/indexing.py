"""Lowers the operators that read or write by index or by mask."""

from __future__ import annotations

from collections.abc import Callable

from nnef_io import ops
from nnef_io.frontends.onnx.context import OnnxBuilder
from nnef_io.frontends.onnx.lower.operands import check_rank, forbid_negative, one_of, scalar, size
from nnef_io.frontends.onnx.registry import lowers
from nnef_io.ir import dims
from nnef_io.ir.builder import Builder
from nnef_io.ir.graph import Value
from nnef_io.ir.types import BOOL, F64, I64
from nnef_io.ops.indexing import REDUCTIONS
from nnef_io.ops.recurrent import checked_lengths


@lowers("Gather")
def gather(b: Builder, x: Value, indices: Value, *, axis: int = 0) -> Value:
    index, dim = indices.scalar, x.shape[x.axis(axis)]
    if indices.rank == 0 and isinstance(index, int) and not x.is_constant:
        return ops.pick(x, axis, index + dim if index < 0 else index)
    return ops.gather(x, indices, axis)


@lowers("GatherElements")
def gather_elements(b: Builder, x: Value, indices: Value, *, axis: int = 0) -> Value:
    return ops.gather_elements(x, indices, axis)


@lowers("GatherND")
def gather_nd(b: Builder, x: Value, indices: Value, *, batch_dims: int = 0) -> Value:
    return ops.gather_nd(x, indices, batch_dims)


def _scatter_reduce(
    scatter: Callable[[Value, Value, str], Value], x: Value, updates: Value, reduction: str
) -> Value:
    """Call `scatter(x, updates, reduction)`, or build a "mean" from scattered sums and counts."""
    if one_of(reduction, (*REDUCTIONS, "mean"), "reduction") != "mean":
        return scatter(x, updates, reduction)
    wide = F64 if x.dtype.kind == "f" else I64
    x_wide, updates = ops.cast(x, wide), ops.cast(updates, wide)
    counts = scatter(ops.full(1, x.shape, x_wide), ops.full(1, updates.shape, x_wide), "add")
    if wide == F64:
        return ops.cast(scatter(x_wide, updates, "add") / counts, x.dtype)
    # The high and the low halves are summed apart, so that no sum overflows.
    mask = 2**32 - 1 if x.dtype.kind == "u" else -1
    high = scatter(
        ops.binary("shr", x_wide, 32) & mask, ops.binary("shr", updates, 32) & mask, "add"
    )
    low = scatter(x_wide & (2**32 - 1), updates & (2**32 - 1), "add")
    carried = ops.remainder(high, counts, truncated=False)
    rest = carried * 2**32 + low
    return ops.cast((high - carried) / counts * 2**32 + rest / counts, x.dtype)  # rounded down


@lowers("ScatterElements", "Scatter")
def scatter_elements(
    b: Builder, x: Value, indices: Value, updates: Value, *, axis: int = 0, reduction: str = "none"
) -> Value:
    def scatter(x: Value, updates: Value, reduction: str) -> Value:
        return ops.scatter_elements(x, indices, updates, axis, reduction)

    return _scatter_reduce(scatter, x, updates, reduction)


@lowers("ScatterND")
def scatter_nd(
    b: OnnxBuilder, x: Value, indices: Value, updates: Value, *, reduction: str = "none"
) -> Value:
    def scatter(x: Value, updates: Value, reduction: str) -> Value:
        return ops.scatter_nd(x, indices, updates, reduction)

    filled = _as_masked_fill(b, x, indices, updates) if reduction == "none" else None
    return filled or _scatter_reduce(scatter, x, updates, reduction)


def _as_masked_fill(b: OnnxBuilder, x: Value, indices: Value, updates: Value) -> Value | None:
    """Turn an exported `x[mask] = c` (NonZero, then ScatterND) into a `where`, or return None.

    Unlike NonZero, `where` has no data-dependent size.
    """
    rows, copies = indices.producer, updates.producer
    if not (rows and copies and rows.op == ops.Transpose((1, 0)) and rows.inputs[0] in b.masks):
        return None
    mask, fill = b.masks[rows.inputs[0]], copies.inputs[0] if copies.inputs else updates
    if not isinstance(copies.op, ops.Broadcast) or fill.shape[0] != 1:
        return None
    if mask.shape != x.shape[: mask.rank] or updates.shape[1:] != x.shape[mask.rank :]:
        return None
    chosen = ops.unsqueeze(ops.cast(mask, BOOL), *range(mask.rank, x.rank))
    return ops.where(chosen, ops.with_rank(fill, x.rank), x)


@lowers("TensorScatter")
def tensor_scatter(
    b: Builder,
    cache: Value,
    update: Value,
    starts: Value | None = None,
    *,
    axis: int = -2,
    mode: str = "linear",
) -> Value:
    axis = cache.axis(axis)
    positions = ops.iota(b, update.shape[axis], axis, cache.rank)
    if starts is not None:
        positions = positions + ops.on_axis(starts, 0, cache.rank)
    if one_of(mode, ("linear", "circular"), "mode") == "circular":
        positions = ops.remainder(positions, b.extents(cache.shape[axis]), truncated=False)
    elif starts is not None:
        positions = forbid_negative(positions, cache.shape[axis])
    return ops.scatter_elements(cache, ops.broadcast_to(positions, update.shape), update, axis)


@lowers("OneHot")
def one_hot(
    b: Builder, indices: Value, depth: Value, values: Value, *, axis: int = -1, opset: int
) -> Value:
    count, axis = size(depth, "depth"), indices.axis(axis, 1)
    whole = ops.cast(indices, I64)
    if indices.dtype.kind == "f":  # NaN is at no position
        whole = ops.where(ops.is_nan(indices), count, whole)
    indices = ops.unsqueeze(whole, axis)
    indices = ops.from_front(indices, count) if opset >= 11 else indices
    is_hot = ops.equal(indices, ops.iota(b, count, axis, indices.rank))
    off, on = ops.split(ops.flatten(values), 0, [1, 1])
    return ops.where(is_hot, on, off)


@lowers("Trilu")
def trilu(b: Builder, x: Value, k: Value | None = None, *, upper: int = 1) -> Value:
    rows, columns = (ops.iota(b, x.shape[x.axis(axis - 2)], axis, 2) for axis in (0, 1))
    diagonal = b.extents(0) if k is None else scalar(k)
    return ops.where(columns - rows >= diagonal if upper else columns - rows <= diagonal, x, 0)


@lowers("ReverseSequence")
def reverse_sequence(
    b: Builder, x: Value, lengths: Value, *, batch_axis: int = 1, time_axis: int = 0
) -> Value:
    batch, time = x.axis(batch_axis), x.axis(time_axis)
    lengths = ops.coerce(ops.on_axis(ops.cast(lengths, I64), batch, 2), batch, x.shape[batch])
    lengths = checked_lengths(lengths, x.shape[time])
    steps = ops.iota(b, x.shape[time], time, 2)
    sources = ops.where(steps < lengths, lengths - 1 - steps, steps)
    rows = ops.iota(b, x.shape[batch], batch, 2)
    flat = sources * x.shape[1] + rows if batch else rows * x.shape[1] + sources
    return ops.gather(ops.flatten(x, 0, 2), flat)


@lowers("NonZero")
def non_zero(b: OnnxBuilder, x: Value) -> Value:
    places = ops.non_zero(x)
    b.masks[places] = x
    return places


@lowers("Compress")
def compress(b: Builder, x: Value, condition: Value, *, axis: int | None = None) -> Value:
    x, axis = (ops.flatten(x), 0) if axis is None else (x, x.axis(axis))
    check_rank(condition, 1)
    condition = ops.narrow(condition, 0, 0, dims.minimum(condition.shape[0], x.shape[axis]))
    return ops.gather(x, ops.true_positions(condition), axis)


@lowers("Unique")
def unique(b: Builder, x: Value, *, axis: int | None = None, sorted: int = 1) -> list[Value]:
    x, axis = (ops.flatten(x), 0) if axis is None else (x, x.axis(axis))
    return list(ops.unique(x, axis, bool(sorted)))


@lowers("NonMaxSuppression")
def non_max_suppression(
    b: Builder,
    boxes: Value,
    scores: Value,
    most: Value | None = None,
    overlap: Value | None = None,
    threshold: Value | None = None,
    *,
    center_point_box: int = 0,
) -> Value:
    return ops.non_max_suppression(
        boxes,
        scores,
        b.extents(0) if most is None else most,
        0.0 if overlap is None else scalar(overlap),
        None if threshold is None else scalar(threshold),
        bool(center_point_box),
    )
