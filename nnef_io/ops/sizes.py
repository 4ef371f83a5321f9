"""Conversions between dimensions and tensors, and checks that are made at run time."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from nnef_io.errors import RunError, ShapeError
from nnef_io.ir import dims
from nnef_io.ir.builder import Builder
from nnef_io.ir.dims import Dim, Symbol
from nnef_io.ir.graph import Value
from nnef_io.ir.op import Op
from nnef_io.ir.symbolic_values import Place, Unknown, elements_of
from nnef_io.ir.types import BOOL, I64, TensorType, show_shape
from nnef_io.ops.elementwise import cast, maximum
from nnef_io.ops.layout import flatten, on_axis, pick, reshape
from nnef_io.weights.tensors import Array, DType


@dataclass(frozen=True)
class Iota(Op):
    """Make the i64 vector `arange(length)`. The length must not be negative."""

    length: Dim

    def infer(self) -> TensorType:
        return TensorType(I64, (self.length,))

    def evaluate(self) -> Array:
        return np.arange(int(np.array(self.length, int)))


@dataclass(frozen=True)
class Measure(Op):
    """Give the symbol `measures` the value of a run-time length, and return `arange(length)`."""

    measures: Symbol
    foldable = False

    def measured_symbol(self) -> Symbol:
        return self.measures

    def infer(self, length: TensorType) -> TensorType:
        if length != TensorType(I64, ()):
            raise ShapeError(f"a length must be an i64 scalar, not {length}")
        return TensorType(I64, (dims.of_atom(self.measures),))

    def evaluate(self, length: Array) -> Array:
        return np.arange(max(int(length), 0))


@dataclass(frozen=True)
class Require(Op):
    """Return the first operand, or fail at run time with `reason` if the second is false."""

    reason: str
    foldable = False

    def infer(self, x: TensorType, condition: TensorType) -> TensorType:
        if condition != TensorType(BOOL, ()):
            raise ShapeError(f"a condition must be a bool scalar, not {condition}")
        return x

    def evaluate(self, x: Array, condition: Array) -> Array:
        if not condition:
            raise RunError(self.reason)
        return x


def require(x: Value, condition: Value, reason: str) -> Value:
    """Return `x`, and make the model fail at run time with `reason` if the condition is false."""
    condition = reshape(condition, [])
    return x if condition.scalar else x.builder.apply(Require(reason), x, condition)


def iota(b: Builder, length: Dim, axis: int = 0, rank: int = 1, dtype: DType = I64) -> Value:
    """Return `arange(length)` along one axis of a tensor with `rank` axes."""
    return on_axis(cast(b.apply(Iota(length)), dtype), axis, rank)


def shape_of(x: Value) -> Value:
    """Return the shape of `x` as an int64 vector."""
    return x.builder.extents([dims.known_at_least(dim, 0) for dim in x.shape])


def known_dims(x: Value) -> list[Dim | None]:
    """Return the elements of an integer tensor as dimensions, with None for data-dependent ones."""
    if x.dtype.kind not in "iub":
        x = cast(x, I64)
    return [element if isinstance(element, Dim) else None for element in elements_of(x).flat]


def measure(x: Value) -> list[Dim]:
    """Return the elements of a tensor as dimensions. A data-dependent one becomes a new symbol,
    whose value is 0 if the element is negative.
    """
    b, x = x.builder, x if x.dtype.kind in "iu" else cast(x, I64)
    sizes: list[Dim] = []
    for position, element in enumerate(elements_of(x).flat):
        if isinstance(element, Dim):
            sizes.append(element)
            continue
        place = element.place if isinstance(element, Unknown) else Place(x, position)
        if place not in b.measured:
            length = cast(pick(flatten(place.value), 0, place.position), I64)
            size = b.new_symbol("size")
            assert isinstance(size.atom, Symbol)
            b.apply(Measure(size.atom), length)
            b.measured[place] = size
        sizes.append(b.measured[place])
    return sizes


def reshape_inferring(x: Value, shape: Sequence[Dim]) -> Value:
    """Reshape `x` to a shape in which one dimension may be -1, as `numpy.reshape` does."""
    if -1 not in shape:
        return reshape(x, shape)
    others = [dim for dim in shape if dim != -1]
    if len(others) < len(shape) - 1 or 0 in others:
        raise ShapeError(f"the -1 in {show_shape(shape)} cannot be inferred from {x.type}")
    known = list(x.shape)
    for dim in list(others):
        if dim in known:
            known.remove(dim)
            others.remove(dim)
    size, divisor = dims.product(known), dims.product(others)
    rest = dims.exact_quotient(size, divisor)
    if rest is None and isinstance(divisor, int):
        if isinstance(size, int):
            raise ShapeError(f"{x.type} cannot be reshaped to {show_shape(shape)}")
        rest = size // divisor
    elif rest is None:
        b = x.builder
        (rest,) = measure(b.extents(size) / maximum(b.extents(divisor), 1))
    return reshape(x, [rest if dim == -1 else dim for dim in shape])
