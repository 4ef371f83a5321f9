"""Reads tract's ensembles of decision trees. All trees are walked at once, level by level."""

from __future__ import annotations

import numpy as np

from nnef_io import ops
from nnef_io.errors import GraphError, ShapeError
from nnef_io.frontends.nnef import limits
from nnef_io.frontends.nnef.attributes import Axis, one_of
from nnef_io.frontends.nnef.context import Context
from nnef_io.frontends.nnef.signatures import reads
from nnef_io.ir.graph import Value
from nnef_io.ir.types import F32, I64
from nnef_io.weights.tensors import Array

_COMPARISONS = {1: "eq", 2: "ne", 3: "lt", 4: "gt", 5: "le", 6: "ge"}
_NAN_IS_TRUE = 0x100
_AGGREGATES = {"SUM": np.add, "AVERAGE": np.add, "MAX": np.maximum, "MIN": np.minimum}


@reads("tract_onnx_ml_tree_ensemble_classifier")
def tree_ensemble(
    r: Context,
    input: Value,
    trees: Value,
    nodes: Value,
    leaves: Value,
    max_used_feature: int,
    n_classes: Axis,
    aggregate_fn: str,
) -> Value:
    """Return each class's score, aggregated over the leaves that an input row reaches.

    A row of `nodes` is (feature, node if true, node if false, threshold, flags) for a branch. For a
    leaf it is (begin, end, 0, 0, 0), a range of the (class, weight) rows in `leaves`.
    """
    one_of("'aggregate_fn'", aggregate_fn, _AGGREGATES)
    if input.rank not in (1, 2):
        raise ShapeError(f"the input {input.type} must have rank 1 or 2")
    roots, table, votes = _table(trees, 1)[:, 0], _table(nodes, 5), _table(leaves, 2)
    reached = _walk(r, ops.with_rank(ops.cast(input, F32), 2), roots, table)

    rows = np.flatnonzero(table[:, 4] & 0xFF == 0)
    lengths = table[rows, 1].astype(np.int64) - table[rows, 0]
    r.spend((len(table) * n_classes + int(abs(lengths).sum())) // 16)
    chosen = np.repeat(table[rows, 0] - np.cumsum(lengths) + lengths, lengths)
    chosen = votes[chosen + np.arange(len(chosen))]
    cells = np.repeat(rows, lengths), chosen[:, 0]

    def gathered(combine: np.ufunc, weights: Array | int, reduction: str) -> Value:
        scores = np.zeros((len(table), n_classes), F32)
        combine.at(scores, cells, weights)
        return ops.reduce(reduction, ops.gather(r.b.constant(scores), reached), [1])

    reduction = aggregate_fn.lower().replace("average", "sum")
    total = gathered(_AGGREGATES[aggregate_fn], chosen[:, 1].view(F32), reduction)
    if aggregate_fn == "AVERAGE":
        total = total / ops.maximum(gathered(np.add, 1, "sum"), 1)
    return ops.reshape(total, [*input.shape[:-1], n_classes])


def _table(x: Value, columns: int) -> Array:
    if x.data is None or x.dtype.kind not in "iu" or x.data.size % columns:
        raise GraphError(f"{x.type} is not a constant table of integers in {columns} columns")
    return x.data.read().astype(np.uint32).reshape(-1, columns)


def _walk(r: Context, x: Value, roots: Array, table: Array) -> Value:
    """Return the index of the leaf that each row of `x` reaches in each tree."""
    kinds = table[:, 4] & 0xFF
    branches, own = kinds != 0, np.arange(len(table))
    if kinds.max(initial=0) > len(_COMPARISONS):
        raise GraphError("a node of a tree has an unknown comparison")
    if (kinds == len(_COMPARISONS)).any():
        r.warn(
            "tract mistakes a tree's >= node for a leaf; nnef_io compares, so results may differ"
        )
    if_true, if_false = (np.where(branches, table[:, column], own) for column in (1, 2))

    def column(elements: Array) -> Value:
        return ops.gather(r.b.constant(elements), at)

    at = ops.broadcast_to(r.b.constant(roots, I64), [x.shape[0], len(roots)])
    frontier = roots
    while branches[frontier].any():
        r.spend(20 * limits.NODE + len(table) // 16)
        feature = ops.gather_elements(x, column(np.where(branches, table[:, 0], 0).astype(I64)), 1)
        threshold = column(table[:, 3].view(F32))
        holds = ops.is_nan(feature) & column(table[:, 4] & _NAN_IS_TRUE != 0)
        for kind in set(kinds[frontier].tolist()) - {0}:
            passes = ops.binary(_COMPARISONS[kind], feature, threshold) & ~ops.is_nan(feature)
            holds = holds | (passes & column(kinds == kind))
        at = ops.where(holds, column(if_true), column(if_false))
        frontier = np.union1d(if_true[frontier], if_false[frontier])
    return at
