"""Looks values up among constant keys, without building a large table of values by keys."""

from __future__ import annotations

import numpy as np

from nnef_io import ops
from nnef_io.ir.graph import Value
from nnef_io.ir.types import F32, I64
from nnef_io.weights.tensors import Array

_FEW_KEYS = 32  # up to this many keys, comparing with all of them is faster than searching


def position_among(x: Value, keys: Array) -> Value:
    """Return each element's index in the distinct `keys`, or `len(keys)` if it is absent.

    NaN matches a key that is NaN.
    """
    b, absent = x.builder, len(keys)
    order = np.argsort(keys)[: np.count_nonzero(keys == keys)]  # NaN sorts last
    if not len(order):
        found = ops.full(absent, x.shape, b.constant(0, I64))
    elif len(order) <= _FEW_KEYS:
        matches = ops.equal(ops.unsqueeze(x, -1), b.constant(keys[order], x.dtype, "keys"))
        found = ops.where(matches, b.constant(order, I64), absent)
        found = ops.squeeze(ops.reduce("min", found, [-1]), -1)
    else:
        table = b.constant(keys[order], x.dtype, "keys")
        place = _last_not_above(x, table, len(order))
        position = ops.gather(b.constant(order, I64, "positions"), place)
        found = ops.where(ops.equal(ops.gather(table, place), x), position, absent)
    for position_of_nan in np.flatnonzero(keys != keys):
        found = ops.where(ops.is_nan(x), int(position_of_nan), found)
    return found


def _last_not_above(x: Value, ascending: Value, count: int) -> Value:
    """Find by bisection the index of the last key that is at most each element, or else 0."""
    place = ops.like(0, x.builder.constant(0, I64))
    while count > 1:
        middle = place + count // 2
        place = ops.where(ops.gather(ascending, middle) <= x, middle, place)
        count -= count // 2
    return place


def occurrences(positions: Value, count: int) -> Value:
    """Return, as f32 `[rows, count]`, how often each index below `count` occurs in each row."""
    b, rows = positions.builder, positions.shape[0]
    if count <= _FEW_KEYS:
        matches = ops.equal(ops.unsqueeze(positions, 2), ops.iota(b, count))
        return ops.squeeze(ops.reduce("sum", ops.cast(matches, F32), [1]), 1)
    zeros = ops.broadcast_to(b.constant(0, F32), (rows, count + 1))
    totals = ops.scatter_elements(zeros, positions, ops.full(1, positions.shape, zeros), 1, "add")
    return ops.narrow(totals, 1, 0, count)
