"""Builds product reductions, CumSum and TopK, which the standard lacks, and splits long sums."""

from __future__ import annotations

import math
from dataclasses import replace

from nnef_io import ops
from nnef_io.backends.khronos.indexing import LARGEST_TABLE, check_table, take_elements
from nnef_io.backends.khronos.operations import as_typed
from nnef_io.ir.graph import Value
from nnef_io.ir.rules import Outcome, Rules, Site, rewrite
from nnef_io.ir.types import F32

RULES = Rules()
_LONG_SUM = 2**14  # Khronos's executor adds one element at a time, and loses digits beyond this
_BLOCK = 256
_FEW_ROUNDS, _MOST_ROUNDS = 4, 1024
ROUND_OPERATIONS = 7  # in each round of `_by_rounds`


@rewrite("extreme-keeps-nan", ops.Reduce, ops.Pool)
def keep_nan(site: Site[ops.Reduce | ops.Pool], x: Value) -> Outcome:
    """Make a minimum or maximum NaN if it reads one, because Khronos's executor can skip NaN."""
    op = site.op
    if op.name not in ("min", "max") or x.dtype.kind != "f" or 0 in x.shape:
        return None
    reads_nan = site.b.apply(replace(op, name="max"), ops.cast(ops.differ(x, x), F32)) > 0
    return ops.where(reads_nan, math.nan, site.b.apply(op, x))


@RULES.add("reduce", ops.Reduce)
def reduce(site: Site[ops.Reduce], x: Value) -> Outcome:
    """Compute a product by halving, and a long sum in blocks so that it keeps its digits."""
    op = site.op
    if op.name == "product":
        for axis in op.axes:
            x = _product(x, axis)
        return x
    count = math.prod(x.type.fixed_shape[axis] for axis in op.axes)
    if op.name not in ("sum", "mean") or count <= _LONG_SUM:
        return None
    for axis in reversed(op.axes):
        if (size := x.type.fixed_shape[axis]) > _LONG_SUM:
            blocks = [*x.shape[:axis], -(-size // _BLOCK), _BLOCK, *x.shape[axis + 1 :]]
            padded = ops.reshape(ops.pad_axis(x, axis, 0, -size % _BLOCK), blocks)
            x = ops.squeeze(ops.reduce("sum", padded, [axis + 1]), axis + 1)
        x = ops.reduce("sum", x, [axis])
    return x / count if op.name == "mean" else x


def _product(x: Value, axis: int) -> Value:
    """Reduce an axis by multiplying its two halves until one element is left."""
    while (size := x.type.fixed_shape[axis]) > 1:
        first, second = ops.split(x, axis, [size - size // 2, size // 2])
        x = first * ops.pad_axis(second, axis, 0, size % 2, 1)
    return x


@RULES.add("cumsum", ops.CumSum)
def cumsum(site: Site[ops.CumSum], x: Value) -> Outcome:
    """Compute running sums by adding the tensor to itself, shifted by 1, 2, 4 and so on."""
    op = site.op
    size = x.type.fixed_shape[op.axis]

    def shifted(x: Value, by: int) -> Value:
        return ops.pad_axis(x, op.axis, *((-by, by) if op.reverse else (by, -by)))

    x = shifted(x, 1) if op.exclusive else x
    for power in range((size - 1).bit_length()):
        x = x + shifted(x, 2**power)
    return x


@RULES.add("last-extreme", ops.ArgReduce)
def arg_reduce(site: Site[ops.ArgReduce], x: Value) -> Outcome:
    """Find the last minimum or maximum as the first one of the reversed axis."""
    op = site.op
    if not op.last:
        return None
    last = x.type.fixed_shape[op.axis] - 1
    return as_typed(site.result, last - _first(op.name, ops.reverse(x, op.axis), op.axis))


def _first(name: str, x: Value, axis: int) -> Value:
    return ops.cast(ops.arg_reduce(name, x, axis), F32)


@RULES.add("top-k", ops.TopK)
def top_k(site: Site[ops.TopK], x: Value) -> Outcome:
    """Build TopK from comparisons. NaN ranks last, tied with the infinity at that end."""
    op = site.op
    shape, k = x.type.fixed_shape, op.k
    assert isinstance(k, int)
    key = ops.where(ops.equal(x, x), x if op.largest else -x, -math.inf)
    if rounds(op, x):
        order = _by_rounds(key, op.axis, k)
    else:
        check_table(math.prod(shape) * shape[op.axis], "sort")
        order = _by_ranks(key, op.axis, k)
    return take_elements(x, order, op.axis), as_typed(site.node.outputs[1], order)


def rounds(op: ops.TopK, x: Value) -> int:
    """Return how many rounds `_by_rounds` needs for a TopK, or 0 if `_by_ranks` is cheaper."""
    shape = x.type.fixed_shape
    is_long = math.prod(shape) * shape[op.axis] > LARGEST_TABLE // 16
    most = _MOST_ROUNDS if is_long else _FEW_ROUNDS
    return op.k if isinstance(op.k, int) and op.k <= most else 0


def _by_rounds(key: Value, axis: int, k: int) -> Value:
    """Return the top positions by finding the largest key and striking it out, `k` times."""
    n = key.shape[axis]
    positions, winners = ops.iota(key.builder, n, axis, key.rank, F32), []
    for _ in range(k):
        is_best = ops.equal(key, ops.reduce("max", key, [axis]))
        winners.append(ops.reduce("min", ops.where(is_best, positions, n), [axis]))
        struck = ops.equal(positions, winners[-1])
        key, positions = ops.where(struck, -math.inf, key), ops.where(struck, n, positions)
    return ops.concat(winners, axis)


def _by_ranks(key: Value, axis: int, k: int) -> Value:
    """Return the top positions by counting, for each key, the keys that rank before it."""
    b, rank = key.builder, key.rank + 1
    own, other = ops.unsqueeze(key, axis + 1), ops.unsqueeze(key, axis)
    here, there = (ops.iota(b, key.shape[axis], a, rank, F32) for a in (axis, axis + 1))
    before = ops.where(there < here, other >= own, other > own)
    ranks = ops.reduce("sum", ops.cast(before, F32), [axis + 1])
    placed = ops.where(ops.equal(ranks, ops.iota(b, k, axis + 1, rank, F32)), here, 0)
    return ops.squeeze(ops.reduce("sum", placed, [axis]), axis)
