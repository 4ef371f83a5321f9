"""Computes pairwise squared distances without materializing all the differences."""

from __future__ import annotations

import math

from nnef_io import ops
from nnef_io.frontends.onnx.lower.operands import check_rank, one_of
from nnef_io.frontends.onnx.registry import MICROSOFT, lowers
from nnef_io.ir.builder import Builder
from nnef_io.ir.graph import Value


@lowers("CDist", domain=MICROSOFT)
def cdist(b: Builder, x: Value, y: Value, *, metric: str = "sqeuclidean") -> Value:
    check_rank(x, 2)
    check_rank(y, 2)
    squares = ops.relu(by_matmul(x, ops.transpose(y, [1, 0])))
    is_squared = one_of(metric, ("euclidean", "sqeuclidean"), "metric") == "sqeuclidean"
    return squares if is_squared else ops.sqrt(squares)


def by_matmul(rows: Value, columns: Value) -> Value:
    """Return squared distances as `|r|^2 + |c|^2 - 2 r.c`, which is imprecise far from 0."""
    of_rows = ops.reduce("sum", rows * rows, [1])
    of_columns = ops.reduce("sum", columns * columns, [0])
    squares = of_rows + of_columns - ops.matmul(rows * 2, columns)
    return ops.where(ops.equal(of_rows, math.inf), of_rows, squares)


def by_feature(rows: Value, columns: Value) -> Value:
    """Return squared distances, summed one feature at a time in a scan to avoid cancellation."""

    def step(totals: list[Value], features: list[Value]) -> tuple[list[Value], list[Value]]:
        gaps = ops.reshape(features[0], [rows.shape[0], 1]) - features[1]
        return [totals[0] + gaps * gaps], []

    zeros = ops.full(0, (rows.shape[0], columns.shape[1]), rows)
    (totals,), _ = ops.scan(step, [zeros], [ops.transpose(rows, [1, 0]), columns])
    return totals
