"""Reading and writing by index. Indices are i64, and negative ones count from the end."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from nnef_io.errors import ShapeError
from nnef_io.ir import dims
from nnef_io.ir.graph import Value
from nnef_io.ir.op import Op, Trait
from nnef_io.ir.types import I64, Shape, TensorType
from nnef_io.ops.elementwise import cast, check_kind, check_same_dtype, where
from nnef_io.ops.layout import agree, check_axes, coerce_shape, narrow
from nnef_io.weights.tensors import Array

_COMBINE = {"add": np.add, "mul": np.multiply, "min": np.minimum, "max": np.maximum}
REDUCTIONS = ("none", *_COMBINE)


def _check_indices(indices: TensorType) -> None:
    if indices.dtype != I64:
        raise ShapeError(f"indices must be i64, not {indices}")


def _check_elements(x: TensorType, indices: TensorType, axis: int) -> None:
    check_axes(x, axis)
    _check_indices(indices)
    if indices.rank != x.rank:
        raise ShapeError(f"{x} and its indices {indices} must have equal ranks")


def _addressed_type(x: TensorType, indices: TensorType, batch: int) -> TensorType:
    """Return the type of the slices of `x` that a tensor of coordinates selects, as in GatherND."""
    _check_indices(indices)
    depth = indices.shape[-1] if indices.rank > batch else None
    if not isinstance(depth, int) or not 1 <= depth <= x.rank - batch:
        raise ShapeError(f"the last axis of the indices {indices} does not fit {x}")
    return x.with_shape(indices.shape[:-1] + x.shape[batch + depth :])


def _element_index(indices: Array, axis: int) -> tuple[Array, ...]:
    grid = np.indices(indices.shape, sparse=True)
    return (*grid[:axis], indices, *grid[axis + 1 :])


def _scattered(x: Array, index: tuple[Array, ...], updates: Array, reduction: str) -> Array:
    result = np.array(x)
    if reduction == "none":
        result[index] = updates
    else:
        _COMBINE[reduction].at(result, index, updates)
    return result


@dataclass(frozen=True)
class Gather(Op):
    """Take slices along an axis, as `numpy.take` does: the indices' axes replace that axis."""

    axis: int
    traits = Trait.INDEXES

    def infer(self, x: TensorType, indices: TensorType) -> TensorType:
        check_axes(x, self.axis)
        _check_indices(indices)
        return x.with_shape(x.shape[: self.axis] + indices.shape + x.shape[self.axis + 1 :])

    def evaluate(self, x: Array, indices: Array) -> Array:
        return np.take(x, indices, self.axis)

    def propagate(self, x: Array, indices: Array) -> Array | None:
        if not all(isinstance(index, int) for index in indices.flat):
            return None
        return np.take(x, indices.astype(np.int64).reshape(-1), self.axis)


@dataclass(frozen=True)
class GatherElements(Op):
    """Take one element for each index along an axis, as ONNX's GatherElements does."""

    axis: int
    traits = Trait.INDEXES

    def infer(self, x: TensorType, indices: TensorType) -> TensorType:
        _check_elements(x, indices, self.axis)
        return x.with_shape(indices.shape)

    def evaluate(self, x: Array, indices: Array) -> Array:
        return x[_element_index(indices, self.axis)]


@dataclass(frozen=True)
class GatherND(Op):
    """Take slices by their coordinates, as ONNX's GatherND does. `batch` is its `batch_dims`."""

    batch: int = 0
    traits = Trait.INDEXES

    def infer(self, x: TensorType, indices: TensorType) -> TensorType:
        return _addressed_type(x, indices, self.batch)

    def evaluate(self, x: Array, indices: Array) -> Array:
        grid = np.indices(indices.shape[:-1], sparse=True)[: self.batch]
        return x[(*grid, *np.moveaxis(indices, -1, 0))]


@dataclass(frozen=True)
class ScatterElements(Op):
    """Update single elements, as ONNX's ScatterElements does with the same `reduction`."""

    axis: int
    reduction: str = "none"
    traits = Trait.INDEXES

    def infer(self, x: TensorType, indices: TensorType, updates: TensorType) -> TensorType:
        _check_elements(x, indices, self.axis)
        if updates != x.with_shape(indices.shape):
            raise ShapeError(f"the updates {updates} do not fit {x} and the indices {indices}")
        return x

    def evaluate(self, x: Array, indices: Array, updates: Array) -> Array:
        return _scattered(x, _element_index(indices, self.axis), updates, self.reduction)


@dataclass(frozen=True)
class ScatterND(Op):
    """Update the slices that `GatherND` would read. `reduction` is as in `ScatterElements`."""

    reduction: str = "none"
    traits = Trait.INDEXES

    def infer(self, x: TensorType, indices: TensorType, updates: TensorType) -> TensorType:
        if updates != _addressed_type(x, indices, 0):
            raise ShapeError(f"the updates {updates} do not fit {x} and the indices {indices}")
        return x

    def evaluate(self, x: Array, indices: Array, updates: Array) -> Array:
        return _scattered(x, tuple(np.moveaxis(indices, -1, 0)), updates, self.reduction)

    def propagate(self, x: Array, indices: Array, updates: Array) -> Array | None:
        if self.reduction != "none" or not all(isinstance(i, int) for i in indices.flat):
            return None
        return self.evaluate(x, indices.astype(np.int64), updates)


def indexed_dims(op: Op, x: TensorType, indices: TensorType) -> Shape:
    """Return the dimensions of `x` that an indexing operation's indices address.

    There are several only where the last axis of the indices holds coordinates.
    """
    if isinstance(op, Gather | GatherElements | ScatterElements):
        return (x.shape[op.axis],)
    first, depth = op.batch if isinstance(op, GatherND) else 0, indices.shape[-1]
    assert isinstance(depth, int)
    return x.shape[first : first + depth]


def _indices(indices: Value) -> Value:
    check_kind("indexing", indices.type, "iu")
    return cast(indices, I64)


def from_front(indices: Value, extent: Value | dims.Dim) -> Value:
    """Make negative indices count from the front, by adding the size of the axis to them."""
    return where(indices < 0, indices + extent, indices)


def gather(x: Value, indices: Value, axis: int = 0) -> Value:
    """Take the slices of `x` at the indices along an axis, as `numpy.take` does."""
    return x.builder.apply(Gather(x.axis(axis)), x, _indices(indices))


def gather_elements(x: Value, indices: Value, axis: int) -> Value:
    """Take one element of `x` for each index along an axis, as ONNX's GatherElements does."""
    axis, indices = x.axis(axis), _indices(indices)
    _check_elements(x.type, indices.type, axis)
    for other, dim in enumerate(indices.shape):
        if other != axis:
            x = narrow(x, other, 0, dim)
    return x.builder.apply(GatherElements(axis), x, indices)


def gather_nd(x: Value, indices: Value, batch: int = 0) -> Value:
    """Take the slices of `x` whose coordinates are on the last axis of the indices."""
    indices = _indices(indices)
    _addressed_type(x.type, indices.type, batch)
    for axis in range(batch):
        x, indices = agree((x, axis), (indices, axis))
    return x.builder.apply(GatherND(batch), x, indices)


def scatter_elements(
    x: Value, indices: Value, updates: Value, axis: int, reduction: str = "none"
) -> Value:
    """Return `x` with single elements updated, as ONNX's ScatterElements does."""
    check_same_dtype("scatter", x.type, updates.type)
    op = ScatterElements(x.axis(axis), reduction)
    if 0 in indices.shape:
        return x
    return x.builder.apply(op, x, _indices(indices), coerce_shape(updates, indices.shape))


def scatter_nd(x: Value, indices: Value, updates: Value, reduction: str = "none") -> Value:
    """Return `x` with the slices at the indices updated, as ONNX's ScatterND does."""
    check_same_dtype("scatter", x.type, updates.type)
    indices = _indices(indices)
    updates = coerce_shape(updates, _addressed_type(x.type, indices.type, 0).shape)
    return x if 0 in updates.shape else x.builder.apply(ScatterND(reduction), x, indices, updates)
