"""The linear models and the preprocessing of `ai.onnx.ml`, and n-gram counts."""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np

from nnef_io import ops
from nnef_io.errors import GraphError, UnsupportedError
from nnef_io.frontends.onnx.classes import StandIn, strings
from nnef_io.frontends.onnx.lower.operands import Floats, Ints, at_rank, check_table, one_of
from nnef_io.frontends.onnx.lower.refused import STRINGS
from nnef_io.frontends.onnx.lower.scores import DOMAIN, Classified, labelled, rows_of, transformed
from nnef_io.frontends.onnx.registry import lowers
from nnef_io.ir.builder import Builder
from nnef_io.ir.graph import Value
from nnef_io.ir.types import F32, I64


def _affine(x: Value, coefficients: Floats, intercepts: Floats, count: int) -> Value:
    b = x.builder
    scores = ops.matmul(rows_of(x), b.constant(np.reshape(coefficients, (count, -1)).T, F32))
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
    return transformed(_affine(x, coefficients, intercepts, targets), post_transform)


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
    """`multi_class` tells how the model was trained, and changes no result."""
    classes = len(classlabels_ints or classlabels_strings)
    scores = _affine(x, coefficients, intercepts, len(intercepts) or classes)
    if scores.shape[1] != 1:
        label = labelled(ops.arg_reduce("max", scores, 1), classlabels_ints, classlabels_strings)
        return [label, transformed(scores, post_transform)]
    if classes != 2:
        label = labelled(scores > 0, (0, 1), ("0", "1") if classlabels_strings else ())
        return [label, transformed(scores, post_transform)]
    label = labelled(scores > 0, classlabels_ints, classlabels_strings)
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
    return [StandIn(ops.coerce(rows_of(x), 1, len(classes)), tuple(classes), is_maps=True)]


@lowers("Scaler", domain=DOMAIN)
def scaler(b: Builder, x: Value, *, offset: Floats = (0.0,), scale: Floats = (1.0,)) -> Value:
    real = rows_of(x, keep_double=True) if x.rank in (1, 2) else ops.cast(x, F32)
    shift, factor = (ops.on_axis(b.constant(p, real.dtype), 1, real.rank) for p in (offset, scale))
    y = ops.cast((real - shift) * factor, F32)
    return ops.squeeze(y, 0) if x.rank == 1 else y


@lowers("Normalizer", domain=DOMAIN)
def normalizer(b: Builder, x: Value, *, norm: str = "MAX") -> Value:
    at_rank(x, 1, 2)
    x = ops.cast(x, F32)
    if one_of(norm, ("MAX", "L1", "L2"), "norm") == "MAX":
        size = ops.reduce("max", x, [-1])
    else:
        size = ops.reduce("sum", abs(x) if norm == "L1" else x * x, [-1])
    return x / ops.where(ops.equal(size, 0), 1, ops.sqrt(size) if norm == "L2" else size)


@lowers("Binarizer", domain=DOMAIN)
def binarizer(b: Builder, x: Value, *, threshold: float = 0.0) -> Value:
    return ops.cast((x if x.dtype.kind == "f" else ops.cast(x, F32)) > threshold, x.dtype)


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
    fills = b.constant(imputed_value_floats if is_real else imputed_value_int64s, x.dtype)
    return ops.where(ops.is_nan(x) if math.isnan(missing) else ops.equal(x, missing), fills, x)


@lowers("ArrayFeatureExtractor", domain=DOMAIN)
def array_feature_extractor(b: Builder, x: Value, indices: Value) -> Value:
    return ops.gather(ops.with_rank(x, max(x.rank, 2)), ops.flatten(indices), -1)


@lowers("FeatureVectorizer", domain=DOMAIN)
def feature_vectorizer(b: Builder, *parts: Value, inputdimensions: Ints) -> Value:
    rows = [ops.flatten(ops.with_rank(ops.cast(x, F32), max(x.rank, 2)), 1) for x in parts]
    pairs = zip(rows, inputdimensions, strict=True)
    return ops.concat([ops.pad_axis(x, 1, 0, width - x.shape[1]) for x, width in pairs], 1)


@lowers("OneHotEncoder", domain=DOMAIN)
def one_hot_encoder(b: Builder, x: Value, *, cats_int64s: Ints, zeros: int = 1) -> Value:
    is_hot = ops.equal(ops.unsqueeze(ops.cast(x, I64), -1), b.constant(cats_int64s, I64))
    y, all_known = ops.cast(is_hot, F32), ops.reduce("all", ops.reduce("any", is_hot, [-1]))
    return y if zeros else ops.require(y, all_known, "an item is in none of the categories")


@lowers("LabelEncoder", since=2, domain=DOMAIN)
def label_encoder(
    b: Builder,
    x: Value,
    *,
    default_float: float = -0.0,
    default_int64: int = -1,
    default_string: str = "_Unused",
    default_tensor: Value | None = None,
    keys_floats: Floats = (),
    keys_int64s: Ints = (),
    keys_strings: Sequence[str] = (),
    keys_tensor: Value | None = None,
    values_floats: Floats = (),
    values_int64s: Ints = (),
    values_strings: Sequence[str] = (),
    values_tensor: Value | None = None,
) -> list[Value | StandIn]:
    if keys_strings:
        raise UnsupportedError(STRINGS)
    keys = ops.flatten(keys_tensor or b.constant(keys_floats or keys_int64s, x.dtype))
    if names := strings(b, [*values_strings, default_string]) if values_strings else None:
        table = names.tensor
    else:
        values = values_tensor or b.constant(
            values_floats or values_int64s, F32 if values_floats else I64
        )
        default = default_tensor or ops.like(
            default_float if values.dtype.kind == "f" else default_int64, values
        )
        table = ops.concat([ops.flatten(values), ops.flatten(default)], 0)
    if keys.type.size + 1 != table.type.size:
        raise GraphError("its keys and values differ in number")
    items = ops.unsqueeze(x, -1)
    matches = ops.equal(items, keys)
    if x.dtype.kind == "f":
        matches = matches | (ops.is_nan(items) & ops.is_nan(keys))
    found = ops.reduce("max", ops.where(matches, ops.iota(b, keys.shape[0]), -1), [-1])
    y = ops.gather(table, ops.squeeze(ops.where(found < 0, keys.shape[0], found), -1))
    return [StandIn(y, names.classes) if names else y]


@lowers("TfIdfVectorizer")
def tf_idf_vectorizer(
    b: Builder,
    x: Value,
    *,
    max_gram_length: int,
    max_skip_count: int,
    min_gram_length: int,
    mode: str,
    ngram_counts: Ints,
    ngram_indexes: Ints,
    pool_int64s: Ints,
    weights: Floats = (),
) -> Value:
    at_rank(x, 1, 2)
    rows, columns = ops.cast(ops.with_rank(x, 2), I64), []
    for n, (start, end) in enumerate(zip(ngram_counts, [*ngram_counts[1:], None], strict=True), 1):
        grams = np.array(pool_int64s[start:end], np.int64).reshape(-1, n)
        total = ops.full(0, (rows.shape[0], 1, len(grams)), b.constant(0, F32))
        gaps = range(1, 2 if n == 1 else max_skip_count + 2)
        for gap in gaps if min_gram_length <= n <= max_gram_length and len(grams) else ():
            reach = (n - 1) * gap
            padded = ops.unsqueeze(ops.pad_axis(rows, 1, 0, reach), 2)
            matches = ops.iota(b, rows.shape[1], 1, 3) + reach < rows.shape[1]
            for i in range(n):
                items = ops.narrow(padded, 1, i * gap, i * gap + rows.shape[1])
                matches = matches & ops.equal(items, b.constant(grams[:, i]))
            total = total + ops.reduce("sum", ops.cast(matches, F32), [1])
        columns.append(ops.squeeze(total, 1))
    check_table(max(ngram_indexes))
    if len(set(ngram_indexes)) < len(ngram_indexes):
        raise UnsupportedError("Several of its n-grams share a column.")
    y = ops.concat(columns, 1)
    y = ops.minimum(y, 1) if one_of(mode, ("TF", "IDF", "TFIDF"), "mode") == "IDF" else y
    y = y * b.constant(weights, F32) if weights and mode != "TF" else y  # in the pool's order
    sources = np.full(max(ngram_indexes) + 1, len(ngram_indexes))  # the rest read a column of zeros
    sources[list(ngram_indexes)] = np.arange(len(ngram_indexes))
    y = ops.gather(ops.pad_axis(y, 1, 0, 1), b.constant(sources, I64), 1)
    return ops.squeeze(y, 0) if x.rank == 1 else y
