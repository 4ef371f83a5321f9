"""Combines the votes of the leaves that each row has reached into a score for each target.

A vote is a weight that a leaf gives to a target (a class or a regression output). The votes are
stored in one of three layouts, chosen so that the tables are not much larger than the model's own.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from nnef_io import ops
from nnef_io.errors import GraphError
from nnef_io.frontends.onnx.lower.forest import Forest
from nnef_io.frontends.onnx.lower.operands import one_of
from nnef_io.ir.graph import Value
from nnef_io.ir.types import F32, I64
from nnef_io.weights.tensors import Array, DType

_MOST_PADDING = 4  # a layout may hold this many times the entries that it needs


class _Aggregate(NamedTuple):
    """One way to combine votes, under its names in numpy, in a reduction and in a scatter."""

    ufunc: np.ufunc
    reduction: str
    scatter: str
    neutral: float


_AGGREGATES = {
    "SUM": _Aggregate(np.add, "sum", "add", 0.0),
    "AVERAGE": _Aggregate(np.add, "sum", "add", 0.0),
    "MIN": _Aggregate(np.minimum, "min", "min", math.inf),
    "MAX": _Aggregate(np.maximum, "max", "max", -math.inf),
}


class Votes:
    """The votes of a forest's leaves. `leaves[row, tree]` is the leaf that a row has reached."""

    def __init__(
        self, forest: Forest, leaves: Value, votes: Sequence[tuple[int, int, float]], count: int
    ) -> None:
        """Store `votes`, each a tuple of a leaf's index, one of `count` targets, and a weight."""
        self.leaves, self.count, self.forest = leaves, count, forest
        ordered = sorted(votes, key=lambda vote: vote[0])
        self.nodes = np.array([node for node, _, _ in ordered], np.int64)
        self.targets = np.array([target for _, target, _ in ordered], np.int64)
        self.weights = np.array([weight for _, _, weight in ordered], np.float64)
        if ((self.targets < 0) | (self.targets >= count)).any():
            raise GraphError(f"a leaf votes for a target that is not among its {count}")

    def scores(self, aggregate: str, dtype: DType) -> Value:
        """Return `[rows, targets]` scores. A target without a vote scores 0."""
        how = _AGGREGATES[one_of(aggregate, _AGGREGATES, "aggregate")]
        scores = self._combined(self.weights, how, dtype, "weights")
        if aggregate == "AVERAGE":
            return scores / len(self.forest.roots)
        return ops.where(self.are_cast(), scores, 0) if how.neutral else scores

    def are_cast(self) -> Value:
        """Return, for each row and target, whether a leaf that the row reached votes for it."""
        if self.are_always_cast():
            return self.leaves.builder.constant(True)
        return self._combined(np.ones(len(self.nodes)), _AGGREGATES["SUM"], F32, "votes") > 0

    def are_always_cast(self) -> bool:
        """Tell whether each target has a tree in which every leaf votes for it."""
        trees = self.forest.tree_of_each_node()
        if trees is None:
            return False
        leaves = np.bincount(trees[self.forest.is_leaf() & (trees >= 0)])
        nodes, targets = np.unique([self.nodes, self.targets], axis=1)
        counted = self.forest.is_leaf()[nodes] & (trees[nodes] >= 0)
        pairs = np.array([trees[nodes], targets])[:, counted]
        (voters, chosen), counts = np.unique(pairs, axis=1, return_counts=True)
        return len(np.unique(chosen[counts == leaves[voters]])) == self.count

    def _combined(self, weights: Array, how: _Aggregate, dtype: DType, name: str) -> Value:
        """Aggregate `weights`, one for each vote, to `[rows, targets]` in the first layout that
        fits.
        """
        b, size = self.leaves.builder, len(self.forest.tests)
        if self.forest.is_leaf().sum() * self.count <= _MOST_PADDING * max(len(weights), size):
            # A random forest: each leaf has a row with a weight for every target.
            table: Array = np.full((size, self.count), how.neutral)
            how.ufunc.at(table, (self.nodes, self.targets), weights)
            found = ops.gather(b.constant(table, dtype, name), self.leaves)
            return ops.squeeze(ops.reduce(how.reduction, found, [1]), 1)
        if (groups := self._trees_by_target()) is not None:
            # A booster: each leaf has one weight, and each target has trees of its own.
            table = np.full(size, how.neutral)
            how.ufunc.at(table, self.nodes, weights)
            found = ops.gather(b.constant(table, dtype, name), self.leaves)
            filler = ops.full(how.neutral, (found.shape[0], 1), found)
            grouped = ops.gather(ops.concat([found, filler], 1), b.constant(groups, I64), 1)
            return ops.squeeze(ops.reduce(how.reduction, grouped, [2]), 2)
        return self._scattered(b.constant(np.append(weights, how.neutral), dtype, name), how)

    def _trees_by_target(self) -> Array | None:
        """Return a matrix that lists each target's trees in a row, padded with the number of trees.

        Return None if a tree votes for several targets, or if the matrix would be mostly padding.
        """
        if (owners := self.forest.tree_of_each_node()) is None:
            return None
        pairs = np.array([self.targets, owners[self.nodes]])
        targets, trees = np.unique(pairs[:, pairs[1] >= 0], axis=1)
        width = int(np.bincount(targets, minlength=1).max())
        is_mixed = len(np.unique(trees)) < len(trees)
        if is_mixed or not 0 < width * self.count <= _MOST_PADDING * len(trees):
            return None
        groups = np.full((self.count, width), len(self.forest.roots))
        groups[targets, np.arange(len(trees)) - np.searchsorted(targets, targets)] = trees
        return groups

    def _scattered(self, weights: Value, how: _Aggregate) -> Value:
        """Scatter each leaf's votes to their targets. The last weight is a neutral filler."""
        b, leaves = weights.builder, ops.unsqueeze(self.leaves, 2)
        bounds = np.searchsorted(self.nodes, np.arange(len(self.forest.tests) + 1))
        first = ops.gather(b.constant(bounds[:-1], I64, "first_vote"), leaves)
        end = ops.gather(b.constant(bounds[1:], I64, "end_of_votes"), leaves)
        places = first + ops.iota(b, int(np.diff(bounds).max(initial=1)))
        places = ops.flatten(ops.where(places < end, places, len(self.nodes)), 1)
        targets = ops.gather(b.constant(np.append(self.targets, 0), I64, "targets"), places)
        empty = ops.full(how.neutral, (leaves.shape[0], self.count), weights)
        return ops.scatter_elements(empty, targets, ops.gather(weights, places), 1, how.scatter)
