"""Evaluates decision trees: every row descends every tree at once, one level at a time."""

from __future__ import annotations

import functools
from typing import NamedTuple

import numpy as np

from nnef_io import ops
from nnef_io.errors import GraphError
from nnef_io.ir.graph import Value
from nnef_io.ir.types import BOOL, I64
from nnef_io.weights.tensors import Array

TESTS = ("le", "lt", "ge", "gt", "eq", "ne", "member")


class Forest(NamedTuple):
    """Decision trees, stored as arrays indexed by node. A leaf is its own child on both sides.

    `tests` indexes `TESTS`. `members` concatenates the sets of the `member` nodes, in node order,
    with a NaN after each set.
    """

    roots: Array
    features: Array
    tests: Array
    thresholds: Array
    if_true: Array
    if_false: Array
    nan_is_true: Array
    members: Array

    def is_leaf(self) -> Array:
        nodes = np.arange(len(self.tests))
        return (self.if_true == nodes) & (self.if_false == nodes)

    def tree_of_each_node(self) -> Array | None:
        """Return each node's tree index (-1 if unreachable), or None if trees share a node."""
        owners = np.full(len(self.tests), -1)
        level, trees = self.roots, np.arange(len(self.roots))
        while level.size:
            earlier = owners[level]
            owners[level] = trees
            if (owners[level] != trees).any() or ((earlier >= 0) & (earlier != trees)).any():
                return None
            level = np.unique(level[earlier < 0])
            trees = np.tile(owners[level], 2)
            level = np.concatenate([self.if_true[level], self.if_false[level]])
        return owners

    def depth(self) -> int:
        level, is_leaf = np.unique(self.roots), self.is_leaf()
        for depth in range(len(self.tests) + 1):
            level = level[~is_leaf[level]]
            if not level.size:
                return depth
            level = np.unique(np.concatenate([self.if_true[level], self.if_false[level]]))
        raise GraphError("one of its trees has a cycle")


def leaves_reached(forest: Forest, x: Value) -> Value:
    """Return the index of the leaf that each row of `x` reaches in each tree: `[rows, trees]`."""
    b, is_branch = x.builder, ~forest.is_leaf()
    features, tests, if_true, if_false = (
        b.constant(table, I64, name)
        for name, table in (
            ("features", forest.features), ("tests", forest.tests),
            ("if_true", forest.if_true), ("if_false", forest.if_false),
        )
    )  # fmt: skip
    thresholds = b.constant(forest.thresholds, x.dtype, "thresholds")
    nan_is_true = b.constant(forest.nan_is_true, BOOL, "nan_is_true")
    at = ops.broadcast_to(b.constant(forest.roots, I64), (x.shape[0], len(forest.roots)))
    used = np.unique(forest.tests[is_branch]).tolist() or [0]
    for _ in range(forest.depth()):
        feature, outcomes = ops.gather_elements(x, ops.gather(features, at), 1), []
        for test in used:
            if TESTS[test] == "member":
                holds = _is_member(forest, feature, at)
            else:
                holds = ops.binary(TESTS[test], feature, ops.gather(thresholds, at))
            if len(used) > 1:
                holds = holds & ops.equal(ops.gather(tests, at), test)
            outcomes.append(holds)
        if forest.nan_is_true.any():
            outcomes.append(ops.is_nan(feature) & ops.gather(nan_is_true, at))
        holds = functools.reduce(Value.__or__, outcomes)
        at = ops.where(holds, ops.gather(if_true, at), ops.gather(if_false, at))
    return at


def _is_member(forest: Forest, feature: Value, at: Value) -> Value:
    """Test whether each feature value is in the set of the tree node that `at` gives for it."""
    b, nodes = feature.builder, np.flatnonzero(forest.tests == TESTS.index("member"))
    members = np.append(forest.members, np.nan)
    ends = np.flatnonzero(np.isnan(members))[: len(nodes)]
    if len(ends) < len(nodes):
        raise GraphError("it has fewer sets of members than nodes that test for one")
    first, last = np.full((2, len(forest.tests)), ends[0])
    first[nodes], last[nodes] = np.append(0, ends[:-1] + 1), ends
    at, steps = ops.unsqueeze(at, 2), ops.iota(b, int((last - first).max(initial=1)))
    places = ops.gather(b.constant(first, I64, "first_member"), at) + steps
    places = ops.minimum(places, ops.gather(b.constant(last, I64, "end_of_members"), at))
    candidates = ops.gather(b.constant(members, feature.dtype, "members"), places)
    found = ops.equal(ops.unsqueeze(feature, 2), candidates)
    return ops.squeeze(ops.reduce("any", found, [2]), 2)
