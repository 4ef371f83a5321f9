"""Prepares the inputs of the `ai.onnx.ml` models, and turns their scores into outputs."""

from __future__ import annotations

import math
from collections.abc import Sequence

from nnef_io import ops
from nnef_io.errors import UnsupportedError
from nnef_io.frontends.onnx.classes import StandIn
from nnef_io.frontends.onnx.lower.operands import Ints, check_rank, one_of
from nnef_io.ir.graph import Value
from nnef_io.ir.types import F32, F64, I64

DOMAIN = "ai.onnx.ml"
TRANSFORMS = ("NONE", "SOFTMAX", "LOGISTIC", "SOFTMAX_ZERO", "PROBIT")
Classified = list[Value | StandIn | UnsupportedError]


def feature_rows(x: Value, keep_double: bool = False) -> Value:
    check_rank(x, 1, 2)
    return ops.cast(ops.with_rank(x, 2), F64 if keep_double and x.dtype == F64 else F32)


def ambiguity_error(form: str) -> UnsupportedError:
    """Return the error for a construct on which onnxruntime and the ONNX standard disagree."""
    return UnsupportedError(
        f"Runtimes disagree on {form}, so no result is known to be correct.",
        "export the model with a current skl2onnx or onnxmltools, which do not write this form",
    )


def regressor_output(scores: Value, transform: str) -> Value:
    """Apply a regressor's `post_transform`, or refuse it where onnxruntime would skip it."""
    if scores.shape[1] == 1 and transform in ("SOFTMAX", "LOGISTIC", "SOFTMAX_ZERO"):
        raise ambiguity_error(f"the {transform} transform of a single score")
    return apply_transform(scores, transform)


def apply_transform(scores: Value, transform: str) -> Value:
    if one_of(transform, TRANSFORMS, "post_transform") == "NONE":
        return scores
    if transform == "LOGISTIC":
        return ops.sigmoid(scores)
    if transform == "SOFTMAX":
        return ops.softmax(scores, [1])
    if transform == "SOFTMAX_ZERO":
        weights = ops.exp(scores - ops.reduce("max", scores, [1]))
        weights = ops.where(abs(scores) > 1e-7, weights, 0)
        return weights / ops.reduce("sum", weights, [1])
    # Winitzki's approximation of the inverse error function, which onnxruntime uses too.
    centred = scores * 2 - 1
    logarithm = ops.log((1 - centred) * (1 + centred))
    middle = logarithm * 0.5 + 2 / (math.pi * 0.147)
    root = ops.sqrt(ops.relu(ops.sqrt(middle * middle - logarithm / 0.147) - middle))
    return ops.sign(centred) * root * math.sqrt(2)


def class_labels(winners: Value, numbers: Ints, names: Sequence[str]) -> Value | StandIn:
    """Return each row's label, given the index of its winning class as `[rows, 1]`."""
    b, positions = winners.builder, ops.cast(ops.squeeze(winners, 1), I64)
    return (
        StandIn(positions, tuple(names))
        if names
        else ops.gather(b.constant(numbers, I64), positions)
    )
