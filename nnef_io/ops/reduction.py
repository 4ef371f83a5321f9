"""Reductions, running sums and ranking. A reduced axis stays, with size 1."""

from __future__ import annotations

import functools
from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np

from nnef_io.errors import RunError, ShapeError
from nnef_io.ir import dims
from nnef_io.ir.dims import Dim
from nnef_io.ir.graph import Value
from nnef_io.ir.op import Op, Trait
from nnef_io.ir.symbolic_values import map_elements
from nnef_io.ir.types import F16, I64, TensorType
from nnef_io.ops import symbolic
from nnef_io.ops.elementwise import check_kind, full, highest, lowest
from nnef_io.ops.layout import along, check_axes
from nnef_io.weights.tensors import Array, DType

_KINDS = {"mean": "f", "any": "b", "all": "b"}
_STEPS = {"sum": "add", "product": "mul", "min": "min", "max": "max", "any": "or", "all": "and"}


def _neutral(name: str, dtype: DType) -> float:
    ends = {"min": highest(dtype), "max": lowest(dtype)}
    return ends.get(name, int(name in ("product", "all")))


@dataclass(frozen=True)
class Reduce(Op):
    """Take the `sum`, `mean`, `product`, `min`, `max`, `any` or `all` over axes, which are listed
    in ascending order.

    The mean of no elements is 0, as in onnxruntime.
    """

    name: str
    axes: tuple[int, ...]
    traits = Trait.ALONG_AXES

    def infer(self, x: TensorType) -> TensorType:
        check_axes(x, *self.axes)
        check_kind(self.name, x, _KINDS.get(self.name, "fiu"))
        return x.with_shape(1 if axis in self.axes else n for axis, n in enumerate(x.shape))

    def evaluate(self, x: Array) -> Array:
        if self.name in ("min", "max"):
            initial = _neutral(self.name, x.dtype)
            return getattr(x, self.name)(self.axes, keepdims=True, initial=initial)
        if self.name in ("any", "all"):
            return getattr(x, self.name)(self.axes, keepdims=True)
        wide = np.float32 if x.dtype == F16 else x.dtype
        if self.name == "product":
            return x.prod(self.axes, wide, keepdims=True)
        total = x.sum(self.axes, wide, keepdims=True)
        return total / max(x.size // max(total.size, 1), 1) if self.name == "mean" else total

    def propagate(self, x: Array) -> Array | None:
        if self.name not in _STEPS:
            return None
        step = functools.partial(
            map_elements, functools.partial(symbolic.binary, _STEPS[self.name])
        )
        for axis in self.axes:
            x = functools.reduce(step, np.split(x, x.shape[axis], axis))
        return x


@dataclass(frozen=True)
class ArgReduce(Op):
    """Find the index of the `min` or `max` on an axis: the first of equal ones, or the `last`."""

    name: str
    axis: int
    last: bool = False
    traits = Trait.ALONG_AXES

    def infer(self, x: TensorType) -> TensorType:
        check_axes(x, self.axis)
        check_kind(f"arg{self.name}", x, "fiu")
        return x.with_extent(self.axis, 1).with_dtype(I64)

    def evaluate(self, x: Array) -> Array:
        find = np.argmax if self.name == "max" else np.argmin
        if self.last:
            return x.shape[self.axis] - 1 - find(np.flip(x, self.axis), self.axis, keepdims=True)
        return find(x, self.axis, keepdims=True)


@dataclass(frozen=True)
class CumSum(Op):
    """Compute the running sum along an axis, as ONNX's CumSum does."""

    axis: int
    exclusive: bool = False
    reverse: bool = False
    traits = Trait.ALONG_AXES

    def infer(self, x: TensorType) -> TensorType:
        check_axes(x, self.axis)
        check_kind("a running sum", x, "fiu")
        return x

    def evaluate(self, x: Array) -> Array:
        order = along(self.axis, slice(None, None, -1 if self.reverse else 1))
        sums = np.cumsum(x[order], self.axis, np.float32 if x.dtype == F16 else x.dtype)
        if self.exclusive:
            sums = np.roll(sums, 1, self.axis)
            sums[along(self.axis, slice(1))] = 0
        return sums[order]


@dataclass(frozen=True)
class TopK(Op):
    """Find the `k` largest or smallest elements in order, and their indices. The sort is stable."""

    axis: int
    k: Dim
    largest: bool = True

    def infer(self, x: TensorType) -> tuple[TensorType, TensorType]:
        check_axes(x, self.axis)
        check_kind("ranking", x, "fiu")
        if dims.at_least(self.k, x.shape[self.axis] + 1) or dims.at_least(-1, self.k):
            raise ShapeError(f"axis {self.axis} of {x} does not have {self.k} elements")
        values = x.with_extent(self.axis, self.k)
        return values, values.with_dtype(I64)

    def evaluate(self, x: Array) -> tuple[Array, Array]:
        key = (-x if x.dtype.kind == "f" else ~x) if self.largest else x
        order = np.argsort(key, self.axis, kind="stable")[along(self.axis, slice(self.k))]
        if order.shape[self.axis] != self.k:
            raise RunError(f"axis {self.axis} of {list(x.shape)} does not have {self.k} elements")
        return np.take_along_axis(x, order, self.axis), order


def reduce(name: str, x: Value, axes: Iterable[int] | None = None) -> Value:
    """Apply the `Reduce` called `name` over some axes, or all. Reduced axes stay, with size 1."""
    chosen = range(x.rank) if axes is None else sorted({x.axis(axis) for axis in axes})
    op = Reduce(name, tuple(axis for axis in chosen if x.shape[axis] != 1))
    result = op.infer(x.type)
    if any(x.shape[axis] == 0 for axis in op.axes):
        return full(_neutral(name, x.dtype), result.shape, x)
    return x.builder.apply(op, x) if op.axes else x


def arg_reduce(name: str, x: Value, axis: int, last: bool = False) -> Value:
    """Return the index of the `min` or `max` on an axis: the first of equal ones, or the `last`."""
    return x.builder.apply(ArgReduce(name, x.axis(axis), last), x)


def cumsum(x: Value, axis: int, exclusive: bool = False, reverse: bool = False) -> Value:
    """Return the running sum of `x` along an axis, as ONNX's CumSum does."""
    return x.builder.apply(CumSum(x.axis(axis), exclusive, reverse), x)


def top_k(x: Value, axis: int, k: Dim, largest: bool = True) -> tuple[Value, ...]:
    """Return the `k` largest or smallest elements along an axis, in order, and their indices."""
    return x.builder.apply_all(TopK(x.axis(axis), k, largest), x)
