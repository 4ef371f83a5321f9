"""Lowers the linear models and the preprocessing operators of `ai.onnx.ml`."""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np

from nnef_io import ops
from nnef_io.errors import GraphError, UnsupportedError
from nnef_io.frontends.onnx.classes import StandIn
from nnef_io.frontends.onnx.lower.operands import Floats, Ints, check_rank, gather_no_wrap, one_of
from nnef_io.frontends.onnx.lower.scores import (
    DOMAIN,
    Classified,
    ambiguity_error,
    apply_transform,
    class_labels,
    feature_rows,
    regressor_output,
)
from nnef_io.frontends.onnx.registry import lowers
from nnef_io.ir.builder import Builder
from nnef_io.ir.graph import Value
from nnef_io.ir.types import F32, F64


def _affine(x: Value, coefficients: Floats, intercepts: Floats, count: int) -> Value:
    b = x.builder
    if intercepts and len(intercepts) != count:
        raise GraphError(f"it has {len(intercepts)} intercepts, and needs {count}")
    scores = ops.matmul(feature_rows(x), b.constant(np.reshape(coefficients, (count, -1)).T, F32))
    return scores + b.constant(intercepts, F32) if intercepts else scores


@lowers("LinearRegressor", domain=DOMAIN)
def linear_regressor(
    b: Builder,
    x: Value,
    *,
    coefficients: Floats,
    intercepts: Floats = (),
    post_transform: str = "NONE",
    targets: int = 1,
) -> Value:
    return regressor_output(_affine(x, coefficients, intercepts, targets), post_transform)


@lowers("LinearClassifier", domain=DOMAIN)
def linear_classifier(
    b: Builder,
    x: Value,
    *,
    coefficients: Floats,
    classlabels_ints: Ints = (),
    classlabels_strings: Sequence[str] = (),
    intercepts: Floats = (),
    multi_class: int = 0,
    post_transform: str = "NONE",
) -> Classified:
    """Lower LinearClassifier. `multi_class` only records how it was trained, and is ignored."""
    classes = len(classlabels_ints or classlabels_strings)
    scores = _affine(x, coefficients, intercepts, len(intercepts) or classes)
    if scores.shape[1] != 1:
        label = class_labels(
            ops.arg_reduce("max", scores, 1), classlabels_ints, classlabels_strings
        )
        return [label, apply_transform(scores, post_transform)]
    if classes != 2:
        raise GraphError(f"it has one score for {classes} classes")
    label = class_labels(scores > 0, classlabels_ints, classlabels_strings)
    if post_transform != "NONE":
        return [
            label,
            UnsupportedError("Runtimes disagree on a transform of one score for two classes."),
        ]
    return [label, ops.concat([1 - scores, scores], 1)]


@lowers("ZipMap", domain=DOMAIN)
def zip_map(
    b: Builder, x: Value, *, classlabels_int64s: Ints = (), classlabels_strings: Sequence[str] = ()
) -> list[StandIn]:
    classes: Sequence[str | int] = classlabels_strings or classlabels_int64s
    return [StandIn(ops.coerce(feature_rows(x), 1, len(classes)), tuple(classes), is_maps=True)]


def _per_feature(numbers: Floats, x: Value) -> tuple[Value, Value]:
    """Return `x`, checked to have a feature per number if there are several, and the numbers."""
    if len(numbers) > 1:
        if x.rank > 2 and x.shape[1] != x.shape[-1]:
            raise ambiguity_error("which of more than two axes holds the features")
        x = ops.coerce(x, x.axis(-1), len(numbers))
    return x, x.builder.constant(numbers if len(numbers) != 1 else numbers[0], x.dtype)


@lowers("Scaler", domain=DOMAIN)
def scaler(b: Builder, x: Value, *, offset: Floats = (0.0,), scale: Floats = (1.0,)) -> Value:
    x, shift = _per_feature(offset, x if x.dtype == F64 else ops.cast(x, F32))
    x, factor = _per_feature(scale, x)
    return ops.cast((x - shift) * factor, F32)


@lowers("Normalizer", domain=DOMAIN)
def normalizer(b: Builder, x: Value, *, norm: str = "MAX") -> Value:
    check_rank(x, 1, 2)
    x = ops.cast(x, F32)
    if one_of(norm, ("MAX", "L1", "L2"), "norm") == "MAX":
        size = ops.reduce("max", x, [-1])
    else:
        size = ops.reduce("sum", abs(x) if norm == "L1" else x * x, [-1])
    if norm != "L2":
        return x / ops.where(ops.equal(size, 0), 1, size)
    root = ops.sqrt(x * x / size)  # in onnxruntime's order, so a square that overflows gives NaN
    return ops.where(ops.equal(size, 0), x, ops.where(x < 0, -root, root))


@lowers("Binarizer", domain=DOMAIN)
def binarizer(b: Builder, x: Value, *, threshold: float = 0.0) -> Value:
    if x.dtype.kind != "f":
        return ops.cast(ops.cast(x, F32) > threshold, x.dtype)
    has_nan = ops.reduce("any", ops.is_nan(x))
    return ops.require(ops.cast(x > threshold, x.dtype), ~has_nan, "a Binarizer is given NaN")


@lowers("Imputer", domain=DOMAIN)
def imputer(
    b: Builder,
    x: Value,
    *,
    imputed_value_floats: Floats = (),
    imputed_value_int64s: Ints = (),
    replaced_value_float: float = 0.0,
    replaced_value_int64: int = 0,
) -> Value:
    is_real = x.dtype.kind == "f"
    missing = replaced_value_float if is_real else replaced_value_int64
    x, fills = _per_feature(imputed_value_floats if is_real else imputed_value_int64s, x)
    return ops.where(ops.is_nan(x) if math.isnan(missing) else ops.equal(x, missing), fills, x)


@lowers("ArrayFeatureExtractor", domain=DOMAIN)
def array_feature_extractor(b: Builder, x: Value, indices: Value) -> Value:
    return gather_no_wrap(ops.with_rank(x, max(x.rank, 2)), ops.flatten(indices), -1)


@lowers("FeatureVectorizer", domain=DOMAIN)
def feature_vectorizer(b: Builder, *parts: Value, inputdimensions: Ints) -> Value:
    rows = [ops.flatten(ops.with_rank(ops.cast(x, F32), max(x.rank, 2)), 1) for x in parts]
    pairs = zip(rows, inputdimensions, strict=True)
    return ops.concat([ops.pad_axis(x, 1, 0, width - x.shape[1]) for x, width in pairs], 1)
