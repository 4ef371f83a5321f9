"""The standard's operations that have no counterpart in the IR, and its three item types.

Every value is *carried* by a tensor of logicals, of f32 scalars or of integers. Floats of any
width are scalars. Integers are moved around as integers, and computed with as scalars.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from nnef_io.ir.graph import Value
from nnef_io.ir.op import Op
from nnef_io.ir.symbolic_values import is_small
from nnef_io.ir.types import BOOL, F32, TensorType
from nnef_io.weights.tensors import Array, DType, Elementwise, Weight

Rewritten = Value | Sequence[Value] | None


@dataclass(frozen=True)
class Convert(Op):
    """The same numbers in another carrier."""

    to: DType

    def infer(self, x: TensorType) -> TensorType:
        return x.with_dtype(self.to)

    def evaluate(self, x: Array) -> Array:
        return x.astype(self.to)


@dataclass(frozen=True)
class Take(Op):
    """`Gather` by indices that are never negative, in any carrier."""

    axis: int

    def infer(self, x: TensorType, indices: TensorType) -> TensorType:
        return x.with_shape(x.shape[: self.axis] + indices.shape + x.shape[self.axis + 1 :])

    def evaluate(self, x: Array, indices: Array) -> Array:
        return np.take(x, indices.astype(np.intp), self.axis)


@dataclass(frozen=True)
class Invoke(Op):
    """A call of a fragment that has been written."""

    fragment: str
    results: tuple[TensorType, ...]
    foldable = False

    def infer(self, *operands: TensorType) -> tuple[TensorType, ...]:
        return self.results


def is_integer(x: Value) -> bool:
    return x.dtype.kind in "iu"


def is_packed(x: Value) -> bool:
    """Whether it is a weight of 8- or 16-bit integers, which keeps its width in the file."""
    return x.is_constant and is_integer(x) and x.dtype.itemsize <= 2 and not is_small(x.type)


def convert(x: Value, to: DType) -> Value:
    if x.dtype == to:
        return x
    if x.data is None or is_packed(x):
        return x.builder.apply(Convert(to), x)
    return x.builder.constant(_Converted(x.data.storage, to).reshaped(x.data.shape), name=x.name)


def scalar(x: Value) -> Value:
    """Numbers as f32. Logicals stay what they are."""
    return x if x.dtype == BOOL else convert(x, F32)


def take(x: Value, indices: Value, axis: int = 0) -> Value:
    return x.builder.apply(Take(axis), x, indices)


class _Converted(Elementwise):
    """A weight in another item type. Equal ones share a file."""

    def __init__(self, source: Weight, dtype: DType) -> None:
        super().__init__(np.asarray, [source], dtype, source.shape)
        self._key = source, dtype

    def __eq__(self, other: object) -> bool:
        return isinstance(other, _Converted) and self._key == other._key

    def __hash__(self) -> int:
        return hash(self._key)
