"""Evaluates decision trees: every row descends every tree at once, one level at a time."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from nnef_io import ops
from nnef_io.errors import GraphError
from nnef_io.frontends.onnx.lower.operands import one_of
from nnef_io.ir.graph import Value
from nnef_io.ir.types import BOOL, I64
from nnef_io.weights.tensors import Array

TESTS = ("le", "lt", "ge", "gt", "eq", "ne", "member")


class Forest(NamedTuple):
    """Tables with a row for each node. A leaf leads to itself.

    `tests` indexes `TESTS`. A row of `members` holds a node's set, filled up with NaN. `votes`
    has the node, the target and the weight of each vote that a leaf casts.
    """

    roots: Array
    features: Array
    tests: Array
    thresholds: Array
    if_true: Array
    if_false: Array
    nan_is_true: Array
    members: Array
    votes: Sequence[tuple[int, int, float]]

    def depth(self) -> int:
        level = np.unique(self.roots)
        for depth in range(len(self.tests) + 1):
            level = level[(self.if_true[level] != level) | (self.if_false[level] != level)]
            if not level.size:
                return depth
            level = np.unique(np.concatenate([self.if_true[level], self.if_false[level]]))
        raise GraphError("one of its trees has a cycle")


def leaves_reached(forest: Forest, x: Value) -> Value:
    """The leaf that each row reaches in each tree."""
    b, is_branch = x.builder, forest.if_true != np.arange(len(forest.tests))
    features, tests, if_true, if_false = (
        b.constant(table, I64, name)
        for name, table in (
            ("features", forest.features), ("tests", forest.tests),
            ("if_true", forest.if_true), ("if_false", forest.if_false),
        )
    )  # fmt: skip
    thresholds = b.constant(forest.thresholds, x.dtype, "thresholds")
    members = b.constant(forest.members, x.dtype, "members")
    nan_is_true = b.constant(forest.nan_is_true, BOOL, "nan_is_true")
    at = ops.broadcast_to(b.constant(forest.roots, I64), (x.shape[0], len(forest.roots)))
    used = np.unique(forest.tests[is_branch]).tolist() or [0]
    for _ in range(forest.depth()):
        item, outcomes = ops.gather_elements(x, ops.gather(features, at), 1), []
        for test in used:
            if TESTS[test] == "member":
                found = ops.equal(ops.unsqueeze(item, 2), ops.gather(members, at))
                holds = ops.squeeze(ops.reduce("any", found, [2]), 2)
            else:
                holds = ops.binary(TESTS[test], item, ops.gather(thresholds, at))
            outcomes.append(holds & ops.equal(ops.gather(tests, at), test) if used[1:] else holds)
        if forest.nan_is_true.any():
            outcomes.append(ops.is_nan(item) & ops.gather(nan_is_true, at))
        holds = functools.reduce(Value.__or__, outcomes)
        at = ops.where(holds, ops.gather(if_true, at), ops.gather(if_false, at))
    return at


def tally(
    forest: Forest, leaves: Value, targets: int, aggregate: str, like: Value
) -> tuple[Value, Value]:
    """Each row's score for each target, and whether any leaf has voted for that."""
    b = leaves.builder
    combine = {"SUM": np.add, "AVERAGE": np.add, "MIN": np.minimum, "MAX": np.maximum}
    nodes, chosen = (np.array([vote[i] for vote in forest.votes], np.int64) for i in (0, 1))
    neutral = {"MIN": np.inf, "MAX": -np.inf}.get(one_of(aggregate, combine, "aggregate"), 0.0)
    weights, cast = (
        np.full((len(forest.tests), targets), neutral),
        np.zeros((len(forest.tests), targets), bool),
    )
    combine[aggregate].at(weights, (nodes, chosen), [vote[2] for vote in forest.votes])
    cast[nodes, chosen] = True
    votes = ops.gather(b.constant(weights, like.dtype, "weights"), leaves)
    name = {"SUM": "sum", "AVERAGE": "mean"}.get(aggregate, aggregate.lower())
    scores = ops.squeeze(ops.reduce(name, votes, [1]), 1)
    voted = ops.squeeze(
        ops.reduce("any", ops.gather(b.constant(cast, BOOL, "voted"), leaves), [1]), 1
    )
    return (ops.where(voted, scores, 0) if neutral else scores), voted
