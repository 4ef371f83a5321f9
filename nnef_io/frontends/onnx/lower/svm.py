"""Lowers the support vector machines of `ai.onnx.ml`."""

from __future__ import annotations

from collections.abc import Sequence
from itertools import accumulate, pairwise

import numpy as np

from nnef_io import ops
from nnef_io.errors import GraphError, UnsupportedError
from nnef_io.frontends.onnx.lower import distances
from nnef_io.frontends.onnx.lower.operands import Floats, Ints, one_of
from nnef_io.frontends.onnx.lower.scores import (
    DOMAIN,
    Classified,
    ambiguity_error,
    apply_transform,
    class_labels,
    feature_rows,
)
from nnef_io.frontends.onnx.registry import lowers
from nnef_io.ir.builder import Builder
from nnef_io.ir.graph import Value
from nnef_io.ir.types import F32, I64
from nnef_io.ops.control import scan
from nnef_io.weights.tensors import Array

_KERNELS = ("LINEAR", "POLY", "RBF", "SIGMOID")
_LARGEST_EXPONENT = 50  # up to this, a matmul's rounding changes an RBF kernel by under 1e-5
_LEAST_ODDS = 1e-7  # pairwise probabilities are kept this far from 0 and 1
_SWEEPS = 10  # random probabilities for up to 30 classes converge within 6
_NO_TRANSFORM = "Runtimes disagree on the post_transform of an SVM with a single score."


@lowers("SVMRegressor", domain=DOMAIN)
def svm_regressor(
    b: Builder,
    x: Value,
    *,
    coefficients: Floats,
    rho: Floats,
    kernel_params: Floats = (),
    kernel_type: str = "LINEAR",
    n_supports: int = 0,
    one_class: int = 0,
    post_transform: str = "NONE",
    support_vectors: Floats = (),
) -> Value:
    if post_transform != "NONE":
        raise UnsupportedError(_NO_TRANSFORM)
    x = feature_rows(x)
    if n_supports:
        x = _kernel(x, np.reshape(support_vectors, (n_supports, -1)), kernel_type, kernel_params)
    y = _dot_with(x, np.reshape(coefficients, (1, -1))) + rho[0]
    return ops.cast(y > 0, F32) * 2 - 1 if one_class else y


@lowers("SVMClassifier", domain=DOMAIN)
def svm_classifier(
    b: Builder,
    x: Value,
    *,
    coefficients: Floats,
    rho: Floats,
    classlabels_ints: Ints = (),
    classlabels_strings: Sequence[str] = (),
    kernel_params: Floats = (),
    kernel_type: str = "LINEAR",
    post_transform: str = "NONE",
    prob_a: Floats = (),
    prob_b: Floats = (),
    support_vectors: Floats = (),
    vectors_per_class: Ints = (),
) -> Classified:
    """Lower SVMClassifier, in which each pair of classes has an SVM that votes for one of them."""
    x, classes = feature_rows(x), len(classlabels_strings or classlabels_ints)
    if not any(vectors_per_class):  # then each class has a linear SVM
        scores = _dot_with(x, np.reshape(coefficients, (classes, -1))) + rho[0]
        label = class_labels(
            ops.arg_reduce("max", scores, 1), classlabels_ints, classlabels_strings
        )
        unclear = UnsupportedError("Runtimes disagree on the label of a two-class linear SVM.")
        return [unclear if classes == 2 else label, apply_transform(scores, post_transform)]
    if classes < 2 or classes != len(vectors_per_class) or len(prob_a) != len(prob_b):
        raise GraphError("its classes, vectors_per_class, prob_a and prob_b do not fit together")
    vectors = np.reshape(support_vectors, (sum(vectors_per_class), -1))
    weights = np.reshape(coefficients, (classes - 1, len(vectors)))
    kernel = _kernel(x, vectors, kernel_type, kernel_params)
    scores = _pair_scores(kernel, weights, vectors_per_class) + b.constant(rho, F32)
    votes = ops.reduce("sum", _pairwise_matrix(ops.cast(scores > 0, F32), classes), [2])
    winners = ops.arg_reduce("max", ops.squeeze(votes, 2), 1)
    label = class_labels(winners, classlabels_ints, classlabels_strings)
    if prob_a:
        if post_transform == "SOFTMAX_ZERO":  # its threshold equals _LEAST_ODDS
            return [label, ambiguity_error("which probabilities count as 0 in SOFTMAX_ZERO")]
        has_nan = ops.reduce("any", ops.is_nan(scores), [1])
        scores = ops.where(has_nan, 0, scores)
        odds = ops.sigmoid(-(scores * b.constant(prob_a, F32) + b.constant(prob_b, F32)))
        scores = _class_probabilities(
            _pairwise_matrix(ops.clamp(odds, _LEAST_ODDS, 1 - _LEAST_ODDS), classes), classes
        )
        scores = ops.where(has_nan, 1 / classes, scores)  # libsvm then takes no step
    elif classes == 2:
        both = ops.concat([-scores, scores], 1)
        return [label, both if post_transform == "NONE" else UnsupportedError(_NO_TRANSFORM)]
    return [label, apply_transform(scores, post_transform)]


def _dot_with(x: Value, vectors: Array) -> Value:
    return ops.matmul(x, x.builder.constant(vectors.T, F32))


def _kernel(x: Value, vectors: Array, kind: str, parameters: Floats) -> Value:
    """Evaluate the SVM's kernel between each row of `x` and each support vector."""
    gamma, offset, degree = parameters or (0.0, 0.0, 0.0)
    if one_of(kind, _KERNELS, "kernel_type") == "LINEAR":
        return _dot_with(x, vectors)
    if kind == "RBF":
        return ops.exp(_squared_distances(x, vectors, gamma) * -gamma)
    inner = _dot_with(x, vectors) * gamma + offset
    return inner**degree if kind == "POLY" else ops.tanh(inner)


def _squared_distances(x: Value, vectors: Array, gamma: float) -> Value:
    """Return each row's squared distance to each vector, by matmul where that is precise enough."""
    b, centre = x.builder, vectors.mean(0).astype(np.float32)
    if gamma * np.square(vectors - centre).sum(1).max() > _LARGEST_EXPONENT:
        return distances.by_feature(x, b.constant(vectors.T, F32))
    return distances.by_matmul(x - b.constant(centre), b.constant((vectors - centre).T, F32))


def _pair_scores(kernel: Value, weights: Array, counts: Ints) -> Value:
    """Return each class pair's score, summed over the support vectors of its two classes."""
    ranges = pairwise([0, *accumulate(counts)])
    parts = [_dot_with(ops.narrow(kernel, 1, a, z), weights[:, a:z]) for a, z in ranges]
    against, others = ops.concat(parts, 1), len(counts) - 1
    first, second = np.triu_indices(len(counts), 1)
    own, theirs = (
        ops.gather(against, kernel.builder.constant(columns, I64), 1)
        for columns in (first * others + second - 1, second * others + first)
    )
    return own + theirs


def _pairwise_matrix(chances: Value, classes: int) -> Value:
    """Expand one chance for each pair of classes to `[row, i, j]`, the chance that i beats j."""
    first, second = np.triu_indices(classes, 1)
    columns = np.full((classes, classes), 2 * len(first))  # the diagonal reads a zero
    columns[first, second], columns[second, first] = np.arange(2 * len(first)).reshape(2, -1)
    both = ops.pad_axis(ops.concat([chances, 1 - chances], 1), 1, 0, 1)
    return ops.gather(both, chances.builder.constant(columns, I64), 1)


def _class_probabilities(beats: Value, classes: int) -> Value:
    """Turn pairwise probabilities into class probabilities, by Wu, Lin and Weng's second method.

    It minimizes p'Qp one class at a time. libsvm stops well short of the minimum, so we take the
    same steps, and stop updating a row once it meets the same test.
    """
    b, loses = beats.builder, ops.transpose(beats, [0, 2, 1])
    own, index = ops.reduce("sum", loses * loses, [2]), ops.iota(b, classes, 1, 3, F32)
    q = ops.where(ops.equal(index, ops.transpose(index, [0, 2, 1])), own, -(beats * loses))

    def slopes(p: Value) -> Value:
        qp = ops.reduce("sum", q * ops.transpose(p, [0, 2, 1]), [2])
        return ops.reduce("sum", p * qp, [1]) - qp

    def step(states: list[Value], slices: list[Value]) -> tuple[list[Value], list[Value]]:
        p = states[0] + slopes(states[0]) / own * ops.cast(ops.equal(index, slices[0]), F32)
        return [p / ops.reduce("sum", p, [1])], []

    def sweep(states: list[Value], _: list[Value]) -> tuple[list[Value], list[Value]]:
        (p,), _ = scan(step, states, [ops.iota(b, classes, 0, 3, F32)])
        is_done = ops.reduce("max", abs(slopes(states[0])), [1]) < 0.005 / classes
        return [ops.where(is_done, states[0], p)], []

    (p,), _ = scan(sweep, [ops.full(1 / classes, own.shape, own)], [ops.iota(b, _SWEEPS)])
    return ops.squeeze(p, 2)
