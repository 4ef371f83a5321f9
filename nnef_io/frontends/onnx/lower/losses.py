"""Lowers the classification losses."""

from __future__ import annotations

from nnef_io import ops
from nnef_io.frontends.onnx.lower.operands import one_of, scalar
from nnef_io.frontends.onnx.registry import lowers
from nnef_io.ir.builder import Builder
from nnef_io.ir.graph import Value
from nnef_io.ir.types import I64


@lowers("NegativeLogLikelihoodLoss", since=12)
def negative_log_likelihood_loss(
    b: Builder,
    x: Value,
    target: Value,
    weight: Value | None = None,
    *,
    ignore_index: int | None = None,
    reduction: str = "mean",
) -> Value:
    target = ops.coerce_shape(ops.cast(target, I64), (x.shape[0], *x.shape[2:]))
    counts = None if ignore_index is None else ops.differ(target, ignore_index)
    target = target if counts is None else ops.where(counts, target, 0)
    loss = -ops.widened(ops.squeeze(ops.gather_elements(x, ops.unsqueeze(target, 1), 1), 1))
    weights = ops.full(1, loss.shape, loss)
    if weight is not None:
        weights = ops.gather(ops.widened(weight), target)
        loss = loss * weights
    if counts is not None:
        loss, weights = ops.where(counts, loss, 0), ops.where(counts, weights, 0)
    if one_of(reduction, ("none", "sum", "mean"), "reduction") != "none":
        loss = scalar(ops.reduce("sum", loss))
    if reduction == "mean":
        loss = loss / scalar(ops.reduce("sum", weights))
    return ops.cast(loss, x.dtype)


@lowers("SoftmaxCrossEntropyLoss", since=12)
def softmax_cross_entropy_loss(
    b: Builder,
    scores: Value,
    labels: Value,
    weights: Value | None = None,
    *,
    ignore_index: int | None = None,
    reduction: str = "mean",
) -> list[Value]:
    logs = ops.log_softmax(scores, [1])
    loss = negative_log_likelihood_loss(
        b, logs, labels, weights, ignore_index=ignore_index, reduction=reduction
    )
    return [loss, logs]
