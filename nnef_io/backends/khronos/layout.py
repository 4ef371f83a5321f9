"""Rewrites transposes, slices, tiles and pads into forms that every consumer can run."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import replace
from functools import partial

import numpy as np

from nnef_io import ops
from nnef_io.backends.khronos.operations import convert, take
from nnef_io.backends.shared import padded_by_concat
from nnef_io.ir.graph import Value
from nnef_io.ir.rules import Outcome, Rules, Site
from nnef_io.ir.types import BOOL, F32

RULES = Rules()
HIGHEST_RANK = 5
"""The highest rank at which Khronos's executor can transpose, slice, tile, pad and pool."""


def _along(x: Value, axis: int, change: Callable[[Value], Value]) -> Value:
    """Apply `change` to `x` reshaped to `[before, axis, after]`, and restore the other axes."""
    shape = x.type.fixed_shape
    before, after = shape[:axis], shape[axis + 1 :]
    y = change(ops.reshape(x, [math.prod(before), shape[axis], math.prod(after)]))
    return ops.reshape(y, [*before, y.shape[1], *after])


@RULES.add("high-rank", ops.Transpose)
def transpose(site: Site[ops.Transpose], x: Value) -> Outcome:
    """Lower a transpose's rank to the executor's limit, by merging axes that stay adjacent.

    If too many axes remain, they are moved one at a time.
    """
    op = site.op
    if x.rank <= HIGHEST_RANK:
        return None
    shape = x.type.fixed_shape
    kept = [axis for axis in range(x.rank) if shape[axis] != 1]
    groups: list[list[int]] = []
    for position in (kept.index(axis) for axis in op.axes if axis in kept):
        if not groups or groups[-1][-1] + 1 != position:
            groups.append([])
        groups[-1].append(position)
    order = sorted(groups)
    y = ops.reshape(x, [math.prod(shape[kept[position]] for position in group) for group in order])
    if y.rank <= HIGHEST_RANK:
        y = ops.transpose(y, map(order.index, groups))
    else:
        for place, group in enumerate(groups):
            y = ops.move_axis(y, order.index(group), place)
            order.insert(place, order.pop(order.index(group)))
    return ops.reshape(y, op.infer(x.type).shape)


@RULES.add("slice", ops.Slice)
def narrow(site: Site[ops.Slice], x: Value) -> Outcome:
    """Write a slice without a stride, and at a rank that Khronos's executor supports."""
    op = site.op
    if op.stride > 1:
        return _strided(op, x)
    if x.rank <= HIGHEST_RANK:
        return None
    return _along(x, op.axis, lambda part: ops.narrow(part, 1, op.begin, op.end))


def _strided(op: ops.Slice, x: Value) -> Value:
    """Take a strided slice as one column of a reshape, since tract can fail to load a stride."""
    axis, stride, begin = op.axis, op.stride, op.begin
    count = op.infer(x.type).fixed_shape[axis]
    assert isinstance(begin, int)
    if count == 1:
        return ops.narrow(x, axis, begin, begin + 1)
    start = min(begin, x.type.fixed_shape[axis] - count * stride)
    if start < 0:
        last = begin + (count - 1) * stride
        parts = [ops.narrow(x, axis, begin, last, stride), ops.narrow(x, axis, last, last + 1)]
        return ops.concat(parts, axis)
    rows = ops.narrow(x, axis, start, start + count * stride)
    rows = ops.reshape(rows, [*x.shape[:axis], count, stride, *x.shape[axis + 1 :]])
    return ops.pick(rows, axis + 1, begin - start)


@RULES.add("reverse", ops.Reverse)
def reverse(site: Site[ops.Reverse], x: Value) -> Outcome:
    """Reverse an axis by gathering, since tract would misread a negative stride."""
    op = site.op
    return take(x, x.builder.constant(np.arange(x.type.fixed_shape[op.axis])[::-1], F32), op.axis)


@RULES.add("broadcast", ops.Broadcast)
def broadcast(site: Site[ops.Broadcast], x: Value) -> Outcome:
    """Broadcast with `tile`, since the standard has no operation for it."""
    op = site.op
    repeats = [1 if old == new else new for old, new in zip(x.shape, op.shape, strict=True)]
    return x if set(repeats) <= {1} else x.builder.apply(ops.Tile(tuple(repeats)), x)


@RULES.add("high-rank", ops.Tile)
def tile(site: Site[ops.Tile], x: Value) -> Outcome:
    """Tile one axis at a time, where the rank is too high for Khronos's executor."""
    op = site.op
    if x.rank <= HIGHEST_RANK:
        return None if x.rank else x
    for axis, times in enumerate(op.repeats):
        if times != 1:
            x = _along(x, axis, lambda part: ops.tile(part, [1, times, 1]))  # noqa: B023
    return x


@RULES.add("empty-operand", ops.Concat)
def concat(site: Site[ops.Concat], *parts: Value) -> Outcome:
    """Leave empty tensors out of a concatenation."""
    op = site.op
    return ops.concat(parts, op.axis) if any(0 in part.shape for part in parts) else None


@RULES.add("pad", ops.Pad)
def pad(site: Site[ops.Pad], x: Value) -> Outcome:
    """Pad only floats, only with a literal, and only after the batch and channel axes.

    The standard asks for the first two, and the interpreter in nnef_tools for the third.
    """
    op, b, shape = site.op, site.b, site.result.shape
    padded = [axis for axis, amounts in enumerate(op.amounts) if any(amounts)]
    if not padded:
        return x
    if x.dtype == BOOL:
        return convert(b.apply(op, convert(x, F32)), BOOL)
    if 0 in x.shape:
        return ops.full(op.value, shape, x)
    if not abs(op.value) <= np.finfo(F32).max.item():  # no literal is infinite or NaN
        for axis in padded:
            x = padded_by_concat(x, axis, op.amounts[axis], op.value)
        return x
    missing = max(2 - padded[0], 0)
    if x.rank + missing <= HIGHEST_RANK:
        if not missing:
            return None
        wider = replace(op, amounts=((0, 0),) * missing + op.amounts)
        return ops.reshape(b.apply(wider, ops.reshape(x, (1,) * missing + x.shape)), shape)
    for axis in padded:
        middle = replace(op, amounts=((0, 0), op.amounts[axis], (0, 0)))
        x = _along(x, axis, partial(b.apply, middle))
    return x
