"""This back end's own operations, and the conversions between model and physical dtypes.

Floats of any width are held in f32. Integers are held as integers while they are only moved, and in
f32 once they are computed with.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from weakref import WeakKeyDictionary

import numpy as np

from nnef_io.backends.khronos.ranges import Range, of_type, union
from nnef_io.backends.nnef.calls import call, shortest
from nnef_io.ir.graph import Value
from nnef_io.ir.op import Op
from nnef_io.ir.symbolic_values import is_small
from nnef_io.ir.types import BOOL, F32, I32, I64, TensorType
from nnef_io.syntax import tree
from nnef_io.weights.tensors import Array, DType, Elementwise, Weight

_RANGES: WeakKeyDictionary[Weight, Range] = WeakKeyDictionary()  # to scan each weight only once


@dataclass(frozen=True)
class Convert(Op):
    """Convert a tensor to another physical dtype, keeping its numbers."""

    to: DType

    def infer(self, x: TensorType) -> TensorType:
        return x.with_dtype(self.to)

    def evaluate(self, x: Array) -> Array:
        return x.astype(self.to)


@dataclass(frozen=True)
class StandardCast(Convert):
    """A conversion that is always written as `cast`, never as `select` or `ne`."""


@dataclass(frozen=True)
class Take(Op):
    """Gather by indices of any physical dtype, which are known to lie inside the axis."""

    axis: int

    def infer(self, x: TensorType, indices: TensorType) -> TensorType:
        return x.with_shape(x.shape[: self.axis] + indices.shape + x.shape[self.axis + 1 :])

    def evaluate(self, x: Array, indices: Array) -> Array:
        return np.take(x, indices.astype(np.intp), self.axis)


@dataclass(frozen=True)
class Typed(Convert):
    """Give a physical value the model's dtype again, and record what is known about it.

    Later rules look through this node with `physical`, so it is never printed.
    """

    bounds: Range | None = None
    is_exact: bool = False
    """Whether it is an f64 tensor of which f32 holds every element."""
    foldable = False


@dataclass(frozen=True)
class QuantParams:
    """Quantization parameters: `q` from `low` to `high` stands for `(q - zero) * scale`.

    There is one scale and zero point for the tensor, or one for each position along `axis`.
    """

    scales: tuple[float, ...]
    zeros: tuple[int, ...]
    axis: int | None
    low: int
    high: int

    def entry(self) -> tree.Call:
        """Return the call that states these parameters in graph.quant."""
        shape = [] if self.axis is None else [1] * self.axis + [-1]  # NNEF broadcasts from the left
        return call(
            "zero_point_linear_quantize",
            zero_point=np.reshape(self.zeros, shape).tolist(),
            scale=np.reshape([*map(shortest, self.scales)], shape).tolist(),
            bits=(self.high - self.low).bit_length(),
            signed=self.low < 0,
            symmetric=self.low == -self.high,
        )


@dataclass(frozen=True)
class Annotate(Op):
    """Pass a tensor on unchanged, and give it an entry in graph.quant."""

    entry: tree.Call
    foldable = False

    def infer(self, x: TensorType) -> TensorType:
        return x


@dataclass(frozen=True)
class QuantizedVariable(Op):
    """A float weight whose tensor file holds quantized integers."""

    quantized: Weight
    params: QuantParams
    foldable = False

    def infer(self) -> TensorType:
        return TensorType(F32, self.quantized.shape)


@dataclass(frozen=True)
class LiteralVector(Op):
    """A row of finite floats, written in the text with the standard's `constant`."""

    elements: tuple[float, ...]
    foldable = False

    def infer(self) -> TensorType:
        return TensorType(F32, (1, len(self.elements)))


@dataclass(frozen=True)
class Upsample(Op):
    """The standard's `nearest_upsample`, or its symmetric `multilinear_upsample`."""

    factors: tuple[int, ...]
    """One for each axis after the batch and the channels."""
    is_linear: bool
    foldable = False

    def infer(self, x: TensorType) -> TensorType:
        return x.with_shape(n * k for n, k in zip(x.shape, (1, 1, *self.factors), strict=True))


@dataclass(frozen=True)
class Linear(Op):
    """Compute `x @ filter.T + bias` for matrices."""

    foldable = False

    def infer(self, x: TensorType, filter: TensorType, bias: TensorType) -> TensorType:
        return x.with_extent(1, filter.shape[0])


def as_typed(like: Value, x: Value, bounds: Range | None = None) -> Value:
    """Wrap `x` in a `Typed` node with the dtype of `like`, the result that it replaces."""
    if x.dtype == like.dtype and (bounds is None or x.is_constant):
        return x
    x = physical(x)
    if x.producer is not None:
        x.name = x.name or like.name
    return x.builder.apply(Typed(like.dtype, bounds), x)


def physical(x: Value) -> Value:
    """Return the value that the file holds for `x`, looking through `Typed` nodes."""
    while x.producer is not None and isinstance(x.producer.op, Typed):
        x = x.producer.inputs[0]
    return x


def range_of(x: Value) -> Range:
    """Return an integer tensor's range: the proved one, a constant's, or else its dtype's."""
    op, held = x.producer and x.producer.op, physical(x)
    if isinstance(op, Typed) and op.bounds:
        return op.bounds
    if held.data is None or is_narrow_weight(held):
        return of_type(x.dtype)
    if (weight := held.data.storage) not in _RANGES:
        elements = weight.read() if weight.size else 0
        _RANGES[weight] = Range(int(np.min(elements)), int(np.max(elements)))
    return _RANGES[weight]


def is_integer(x: Value) -> bool:
    return x.dtype.kind in "iu"


def is_narrow_weight(x: Value) -> bool:
    """Return whether `x` is a large 8- or 16-bit weight, which keeps that width in the file."""
    return x.is_constant and is_integer(x) and x.dtype.itemsize <= 2 and not is_small(x.type)


def convert(x: Value, to: DType) -> Value:
    """Return `x` in a physical dtype. A constant is converted lazily, when it is written."""
    x = physical(x)
    if x.dtype == to:
        return x
    if x.data is None or is_narrow_weight(x):
        return x.builder.apply(Convert(to), x)
    return x.builder.constant(_Converted(x.data.storage, to).reshaped(x.data.shape), name=x.name)


def as_f32(x: Value) -> Value:
    """Return a tensor of numbers in f32, and a bool tensor unchanged."""
    return x if x.dtype == BOOL else convert(x, F32)


def in_one_dtype(values: Sequence[Value]) -> tuple[list[Value], Range | None]:
    """Convert the operands of an operation that only moves elements, and return their joint range.

    Integers stay integers where they can, since f32 would round the large ones.
    """
    known = {physical(x): range_of(x) for x in values if is_integer(x)}
    if not known:
        return [as_f32(x) for x in values], None
    live = [x for x in known if not x.is_constant] or list(known)
    stays_integer = any(map(is_integer, live)) and all(
        known[x].fits(I32) if x.is_constant else is_integer(x) or known[x].is_exact for x in known
    )
    dtype = F32 if not stays_integer else I64 if len(known) > 1 else live[0].dtype
    moved = [x if x.dtype == BOOL else convert(x, dtype) for x in values]
    return moved, union(list(known.values()))


def literal_of(x: Value) -> tree.Literal | None:
    """Return the literal for a constant of one bool or one finite float, or else None.

    Integers get none, because tract would read an integer literal as a dimension.
    """
    if (number := x.scalar) is None or x.dtype.kind not in "fb":
        return None
    if x.dtype == BOOL:
        return tree.Literal(number)
    return tree.Literal(shortest(number)) if abs(number) <= np.finfo(F32).max.item() else None


def take(x: Value, indices: Value, axis: int = 0) -> Value:
    return x.builder.apply(Take(axis), x, indices)


class _Converted(Elementwise):
    """A weight converted to another dtype. Equal conversions share one tensor file."""

    def __init__(self, source: Weight, dtype: DType) -> None:
        super().__init__(np.asarray, [source], dtype, source.shape)
        self._key = source, dtype

    def __eq__(self, other: object) -> bool:
        return isinstance(other, _Converted) and self._key == other._key

    def __hash__(self) -> int:
        return hash(self._key)
