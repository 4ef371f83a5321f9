"""Lowers the operators that create a tensor: constants, shapes, ranges and random numbers."""

from __future__ import annotations

import math
import struct
from collections.abc import Sequence

from nnef_io import ops
from nnef_io.errors import GraphError, UnsupportedError
from nnef_io.frontends.onnx import elements
from nnef_io.frontends.onnx.classes import StandIn, strings
from nnef_io.frontends.onnx.context import OnnxBuilder
from nnef_io.frontends.onnx.lower.operands import (
    Floats,
    Ints,
    check_rank,
    constant,
    require_nonnegative,
    scalar,
    size,
    sizes,
)
from nnef_io.frontends.onnx.registry import lowers
from nnef_io.ir import dims
from nnef_io.ir.builder import Builder
from nnef_io.ir.graph import Value
from nnef_io.ir.types import BOOL, F32, F64, I64, Shape


@lowers("Constant")
def constant_value(
    b: Builder,
    *,
    value: Value | None = None,
    sparse_value: Value | None = None,
    value_float: float | None = None,
    value_floats: Floats | None = None,
    value_int: int | None = None,
    value_ints: Ints | None = None,
    value_string: str | None = None,
    value_strings: Sequence[str] | None = None,
) -> Value | StandIn:
    if value_string is not None:
        return strings(b, [value_string], shape=())
    if value_strings is not None:
        return strings(b, value_strings)
    numbers = (value_float, F32), (value_floats, F32), (value_int, I64), (value_ints, I64)
    given = [x for x in (value, sparse_value) if x is not None]
    given += [b.constant(data, dtype) for data, dtype in numbers if data is not None]
    if len(given) != 1:
        raise GraphError(f"it must have one value, not {len(given)}")
    if isinstance(given[0], Value):
        given[0].name = ""  # it takes the name of the node's output
    return given[0]


@lowers("ConstantOfShape")
def constant_of_shape(b: OnnxBuilder, shape: Value, *, value: Value | None = None) -> Value:
    fill = b.constant(0, F32) if value is None else value
    y = require_nonnegative(ops.broadcast_to(scalar(fill), sizes(shape, "shape")), shape)
    return b.as_element(y, b.element(fill))


@lowers("Shape")
def shape_of(b: Builder, x: Value, *, start: int = 0, end: int | None = None) -> Value:
    return b.extents([dims.known_at_least(dim, 0) for dim in x.shape[start:end]])


@lowers("Size")
def size_of(b: Builder, x: Value) -> Value:
    return b.extents(dims.known_at_least(x.type.size, 0))


@lowers("EyeLike")
def eye_like(b: Builder, x: Value, *, dtype: int = 0, k: int = 0) -> Value:
    check_rank(x, 2)
    diagonal = ops.equal(ops.iota(b, x.shape[0], 0, 2) + k, ops.iota(b, x.shape[1], 1, 2))
    return ops.cast(diagonal, elements.holder(dtype) if dtype else x.dtype)


@lowers("Range")
def range_of(b: Builder, start: Value, limit: Value, delta: Value, *, stash_type: int = 1) -> Value:
    start, limit, delta = map(scalar, (start, limit, delta))
    if delta.scalar == 0:
        raise GraphError("its step is 0")
    if start.dtype.kind == "f":
        wide = F64 if elements.holder(stash_type) == F64 or start.dtype == F64 else F32
        first, last, step = (ops.cast(x, wide) for x in (start, limit, delta))
        count = ops.ceil(ops.cast(last - first, F64) / ops.cast(step, F64))
        if ops.known_dims(count) == [None]:
            count = ops.require(count, abs(count) < math.inf, "the length of a range is not finite")
    else:
        first, last, step = (ops.cast(x, I64) for x in (start, limit, delta))
        count = last if first.scalar == 0 else last - first
        count = count if step.scalar == 1 else (count + step - ops.sign(step)) / step
    numbers = ops.iota(b, dims.maximum(size(count, "length"), 0), dtype=first.dtype)
    numbers = numbers if step.scalar == 1 else numbers * step
    return ops.cast(numbers if first.scalar == 0 else numbers + first, start.dtype)


def _seed(seed: float | None) -> int | None:
    """Derive an integer seed from a float's bits, so that seeds such as 0.1 and 0.2 differ."""
    return None if seed is None else int.from_bytes(struct.pack("<f", seed), "little") % 1_000_003


def _draw(
    b: Builder,
    kind: str,
    parameters: tuple[float, float],
    shape: Shape,
    to: int,
    seed: float | None,
) -> Value:
    return b.apply(ops.Random(kind, parameters, shape, elements.holder(to), _seed(seed)))


@lowers("RandomNormal")
def random_normal(
    b: Builder,
    *,
    shape: Ints,
    dtype: int = 1,
    mean: float = 0.0,
    scale: float = 1.0,
    seed: float | None = None,
) -> Value:
    return _draw(b, "normal", (mean, scale), tuple(shape), dtype, seed)


@lowers("RandomNormalLike")
def random_normal_like(
    b: OnnxBuilder,
    x: Value,
    *,
    dtype: int = 0,
    mean: float = 0.0,
    scale: float = 1.0,
    seed: float | None = None,
) -> Value:
    return _draw(b, "normal", (mean, scale), x.shape, dtype or b.element(x), seed)


@lowers("RandomUniform")
def random_uniform(
    b: Builder,
    *,
    shape: Ints,
    dtype: int = 1,
    low: float = 0.0,
    high: float = 1.0,
    seed: float | None = None,
) -> Value:
    return _draw(b, "uniform", (low, high), tuple(shape), dtype, seed)


@lowers("RandomUniformLike")
def random_uniform_like(
    b: OnnxBuilder,
    x: Value,
    *,
    dtype: int = 0,
    low: float = 0.0,
    high: float = 1.0,
    seed: float | None = None,
) -> Value:
    return _draw(b, "uniform", (low, high), x.shape, dtype or b.element(x), seed)


@lowers("Bernoulli")
def bernoulli(b: OnnxBuilder, x: Value, *, dtype: int = 0, seed: float | None = None) -> Value:
    drawn = _draw(b, "uniform", (0, 1), x.shape, elements.FLOAT, seed) < ops.cast(x, F32)
    return ops.cast(drawn, elements.holder(dtype or b.element(x)))


@lowers("Multinomial")
def multinomial(
    b: Builder, x: Value, *, dtype: int = 6, sample_size: int = 1, seed: float | None = None
) -> Value:
    check_rank(x, 2)
    return ops.cast(ops.multinomial(x, sample_size, _seed(seed)), elements.holder(dtype))


@lowers("Dropout", since=12)
def dropout(
    b: Builder,
    x: Value,
    ratio: Value | None = None,
    training: Value | None = None,
    *,
    seed: int | None = None,
) -> list[Value]:
    is_training = training is not None and constant(training, "training mode").any()
    if is_training and (ratio is None or constant(ratio, "ratio").any()):
        raise UnsupportedError("It is in training mode.", "export the model in inference mode")
    return [x, ops.broadcast_to(b.constant(True, BOOL), x.shape)]


@lowers("Dropout")
def dropout_by_attribute(
    b: Builder, x: Value, *, ratio: float = 0.5, is_test: int = 0, opset: int
) -> list[Value]:
    """Lower Dropout before opset 12 as an identity, since a deployed model is not training."""
    return [x, ops.broadcast_to(b.constant(1, BOOL if opset >= 10 else x.dtype), x.shape)]
