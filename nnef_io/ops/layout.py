"""Operations that move elements without depending on their values."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from itertools import accumulate
from typing import Any

import numpy as np

from nnef_io.errors import RunError, ShapeError
from nnef_io.ir import dims
from nnef_io.ir.dims import Dim
from nnef_io.ir.graph import Value
from nnef_io.ir.op import Op, Trait
from nnef_io.ir.types import Shape, TensorType, show_shape
from nnef_io.weights.tensors import Array


def along(axis: int, index: Any) -> tuple[Any, ...]:
    """Return the numpy index that applies `index` to one axis."""
    return (*[slice(None)] * axis, index)


def check_axes(x: TensorType, *axes: int) -> None:
    if len(set(axes)) < len(axes) or not all(0 <= axis < x.rank for axis in axes):
        raise ShapeError(f"axes {list(axes)} are not distinct axes of {x}")


def _check_dims(shape: Shape) -> None:
    if any(isinstance(dim, int) and dim < 0 for dim in shape):
        raise ShapeError(f"the shape {show_shape(shape)} has a negative dimension")


@dataclass(frozen=True)
class Rearrangement(Op):
    """An operation that only moves elements, so its kernel also works on symbolic ones."""

    traits = Trait.MOVES_ELEMENTS

    def propagate(self, *elements: Array) -> Array | None:
        return np.asarray(self.evaluate(*elements), object)


@dataclass(frozen=True)
class Reshape(Rearrangement):
    """Give a tensor another shape with as many elements. 0 and -1 have no special meaning."""

    shape: Shape

    def infer(self, x: TensorType) -> TensorType:
        _check_dims(self.shape)
        if dims.product(self.shape) != x.size:
            raise ShapeError(f"{x} cannot be reshaped to {show_shape(self.shape)}")
        return x.with_shape(self.shape)

    def evaluate(self, x: Array) -> Array:
        return x.reshape(np.array(self.shape, int))


@dataclass(frozen=True)
class Transpose(Rearrangement):
    """Reorder the axes, so that axis `i` of the result is axis `axes[i]` of the operand."""

    axes: tuple[int, ...]

    def infer(self, x: TensorType) -> TensorType:
        if sorted(self.axes) != list(range(x.rank)):
            raise ShapeError(f"axes {list(self.axes)} do not reorder the {x.rank} axes of {x}")
        return x.with_shape(x.shape[axis] for axis in self.axes)

    def evaluate(self, x: Array) -> Array:
        return x.transpose(self.axes)


@dataclass(frozen=True)
class Broadcast(Rearrangement):
    """Stretch the axes of size 1, including those that are 1 only at run time. The rank stays."""

    shape: Shape

    def infer(self, x: TensorType) -> TensorType:
        _check_dims(self.shape)
        if x.rank != len(self.shape) or any(
            dims.never_equal(old, new) and dims.never_equal(old, 1)
            for old, new in zip(x.shape, self.shape, strict=True)
        ):
            raise ShapeError(f"{x} cannot be broadcast to {show_shape(self.shape)}")
        return x.with_shape(self.shape)

    def evaluate(self, x: Array) -> Array:
        return np.broadcast_to(x, tuple(np.array(self.shape, int)))


@dataclass(frozen=True)
class Tile(Rearrangement):
    """Repeat the whole tensor along each axis, as `numpy.tile` does."""

    repeats: Shape

    def infer(self, x: TensorType) -> TensorType:
        _check_dims(self.repeats)
        if len(self.repeats) != x.rank:
            raise ShapeError(f"{x} needs {x.rank} repeats, not {show_shape(self.repeats)}")
        return x.with_shape(a * b for a, b in zip(x.shape, self.repeats, strict=True))

    def evaluate(self, x: Array) -> Array:
        return np.tile(x, np.array(self.repeats, int))


@dataclass(frozen=True)
class Concat(Rearrangement):
    """Join tensors along an existing axis."""

    axis: int
    traits = Trait.MOVES_ELEMENTS | Trait.ALONG_AXES

    def infer(self, *parts: TensorType) -> TensorType:
        check_axes(parts[0], self.axis)
        for part in parts[1:]:
            if part.with_extent(self.axis, 0) != parts[0].with_extent(self.axis, 0):
                raise ShapeError(f"{parts[0]} and {part} cannot be joined on axis {self.axis}")
        return parts[0].with_extent(self.axis, dims.total(p.shape[self.axis] for p in parts))

    def evaluate(self, *parts: Array) -> Array:
        return np.concatenate(parts, self.axis)


@dataclass(frozen=True)
class Slice(Rearrangement):
    """Take `begin:end:stride` on one axis, where `0 <= begin <= end <= size` and `stride > 0`."""

    axis: int
    begin: Dim
    end: Dim
    stride: int = 1
    traits = Trait.MOVES_ELEMENTS | Trait.ALONG_AXES

    def infer(self, x: TensorType) -> TensorType:
        check_axes(x, self.axis)
        gaps = self.begin, self.end - self.begin, x.shape[self.axis] - self.end
        if self.stride < 1 or any(isinstance(gap, int) and gap < 0 for gap in gaps):
            raise ShapeError(f"[{self.begin}:{self.end}] is outside axis {self.axis} of {x}")
        return x.with_extent(self.axis, dims.ceil_divide(self.end - self.begin, self.stride))

    def evaluate(self, x: Array) -> Array:
        begin, end = np.array([self.begin, self.end], int)
        if not 0 <= begin <= end <= x.shape[self.axis]:
            raise RunError(f"[{begin}:{end}] is outside axis {self.axis} of {list(x.shape)}")
        return x[along(self.axis, slice(begin, end, self.stride))]


@dataclass(frozen=True)
class Reverse(Rearrangement):
    """Reverse the order of the elements along an axis."""

    axis: int
    traits = Trait.MOVES_ELEMENTS | Trait.ALONG_AXES

    def infer(self, x: TensorType) -> TensorType:
        check_axes(x, self.axis)
        return x

    def evaluate(self, x: Array) -> Array:
        return np.flip(x, self.axis)


@dataclass(frozen=True)
class Coerce(Op):
    """Declare that an axis has the size `extent`, and check that when the model runs."""

    axis: int
    extent: Dim
    traits = Trait.ALONG_AXES

    def infer(self, x: TensorType) -> TensorType:
        check_axes(x, self.axis)
        if dims.never_equal(x.shape[self.axis], self.extent):
            raise ShapeError(f"axis {self.axis} of {x} must have size {self.extent}")
        return x.with_extent(self.axis, self.extent)

    def evaluate(self, x: Array) -> Array:
        if x.shape[self.axis] != self.extent:
            raise RunError(f"axis {self.axis} of {list(x.shape)} must have size {self.extent}")
        return x


def coerce(x: Value, axis: int, extent: Dim) -> Value:
    """Return `x` with the size `extent` on an axis. The model fails at run time on another size."""
    return x if x.shape[axis] == extent else x.builder.apply(Coerce(axis, extent), x)


def coerce_shape(x: Value, shape: Sequence[Dim]) -> Value:
    """Return `x` with this shape declared. The model fails at run time if it has another."""
    if x.rank != len(shape) or any(map(dims.never_equal, x.shape, shape)):
        raise ShapeError(f"expected the shape {show_shape(shape)}, not {x.type}")
    for axis, dim in enumerate(shape):
        x = coerce(x, axis, dim)
    return x


def agree(*sides: tuple[Value, int]) -> list[Value]:
    """Coerce the axis of each `(value, axis)` pair to one size, the simplest of their sizes."""
    sizes = [x.shape[axis] for x, axis in sides]
    simplest = min(sizes, key=lambda e: (not isinstance(e, int), dims.is_measured(e), len(str(e))))
    for (x, axis), dim in zip(sides, sizes, strict=True):
        if dim != simplest and dims.never_equal(dim, simplest):
            other, other_axis = sides[sizes.index(simplest)]
            raise ShapeError(
                f"axis {other_axis} of {other.type} and axis {axis} of {x.type} must be equal"
            )
    return [coerce(x, axis, simplest) for x, axis in sides]


def reshape(x: Value, shape: Iterable[Dim]) -> Value:
    """Reshape `x`. An element count that cannot be proved equal is checked at run time."""
    new = tuple(shape)
    if new == x.shape:
        return x
    b, size = x.builder, dims.product(new)
    if size != x.type.size and not dims.never_equal(size, x.type.size):
        x = _coerce_size(x, new)
    if x.data is not None and not dims.symbols_of(new):
        fixed = Reshape(new).infer(x.type).fixed_shape
        return b.constant(x.data.reshaped(fixed), name=x.name)
    return x if new == x.shape else b.apply(Reshape(new), x)


def _coerce_size(x: Value, shape: Shape) -> Value:
    """Coerce one axis of `x`, flattened if need be, so that it has as many elements as `shape`."""
    size = dims.product(shape)
    for axis, dim in enumerate(x.shape):
        needed = dims.exact_quotient(size, x.type.with_extent(axis, 1).size)
        if not isinstance(dim, int) and needed is not None:
            return coerce(x, axis, needed)
    return coerce(reshape(x, [x.type.size]), 0, size)


def flatten(x: Value, start: int = 0, stop: int | None = None) -> Value:
    """Merge the axes from `start` up to `stop` into one."""
    stop = x.rank if stop is None else stop
    return reshape(x, [*x.shape[:start], dims.product(x.shape[start:stop]), *x.shape[stop:]])


def unsqueeze(x: Value, *axes: int) -> Value:
    """Insert axes of size 1, at these positions of the result."""
    new = {x.axis(axis, len(axes)) for axis in axes}
    if len(new) < len(axes):
        raise ShapeError(f"axes {list(axes)} name an axis twice")
    old = iter(x.shape)
    return reshape(x, [1 if axis in new else next(old) for axis in range(x.rank + len(new))])


def squeeze(x: Value, *axes: int) -> Value:
    """Remove axes, which must have size 1."""
    gone = sorted({x.axis(axis) for axis in axes})
    for axis in gone:
        x = coerce(x, axis, 1)
    return reshape(x, [dim for axis, dim in enumerate(x.shape) if axis not in gone])


def with_rank(x: Value, rank: int) -> Value:
    """Add leading axes of size 1 until `x` has this rank, as numpy's broadcasting does."""
    if x.rank > rank:
        raise ShapeError(f"{x.type} has more than {rank} axes")
    return x if x.rank == rank else reshape(x, (1,) * (rank - x.rank) + x.shape)


def on_axis(x: Value, axis: int, rank: int) -> Value:
    """Reshape `x` to `rank` axes with all its elements along `axis`, ready to broadcast."""
    return reshape(x, [x.type.size if i == axis else 1 for i in range(rank)])


def transpose(x: Value, axes: Iterable[int]) -> Value:
    """Reorder the axes, so that axis `i` of the result is axis `axes[i]` of `x`."""
    op = Transpose(tuple(axes))
    if op.axes == tuple(range(x.rank)):
        return x
    return x.builder.apply(op, x)


def move_axis(x: Value, source: int, destination: int) -> Value:
    """Move one axis to another position, and keep the order of the others."""
    axes = list(range(x.rank))
    axes.insert(x.axis(destination), axes.pop(x.axis(source)))
    return transpose(x, axes)


def broadcast_to(x: Value, shape: Iterable[Dim]) -> Value:
    """Broadcast `x` to exactly this shape."""
    new = tuple(shape)
    x = with_rank(x, len(new))
    return x if x.shape == new else x.builder.apply(Broadcast(new), x)


def joint_shape(*shapes: Shape) -> Shape:
    """Return the shape that these shapes broadcast to, by numpy's rules."""
    joint = max(shapes, key=len)
    for shape in shapes:
        if shape != joint:
            padded = (1,) * (len(joint) - len(shape)) + shape
            sizes = [dims.broadcast(a, b) for a, b in zip(joint, padded, strict=True)]
            if None in sizes:
                shown = " and ".join(map(show_shape, shapes))
                raise ShapeError(f"the shapes {shown} do not broadcast")
            joint = tuple(dim for dim in sizes if dim is not None)
    return joint


def tile(x: Value, repeats: Iterable[Dim]) -> Value:
    """Repeat `x` along each axis, as `numpy.tile` does."""
    op = Tile(tuple(repeats))
    result = op.infer(x.type)
    if all(1 in pair for pair in zip(x.shape, op.repeats, strict=True)):
        return broadcast_to(x, result.shape)
    return x.builder.apply(op, x)


def concat(parts: Sequence[Value], axis: int) -> Value:
    """Join tensors along an existing axis."""
    if not parts:
        raise ShapeError("there is nothing to join")
    kept = [part for part in parts if part.shape != (0,)] or [parts[0]]
    axis = kept[0].axis(axis)
    for part in kept:
        if (part.rank, part.dtype) != (kept[0].rank, kept[0].dtype):
            raise ShapeError(f"{kept[0].type} and {part.type} cannot be joined")
    kept = [part for part in kept if part.shape[axis] != 0] or kept[:1]
    for other in range(kept[0].rank):
        if other != axis:
            kept = agree(*((part, other) for part in kept))
    return kept[0] if len(kept) == 1 else kept[0].builder.apply(Concat(axis), *kept)


def stack(parts: Sequence[Value], axis: int) -> Value:
    """Join tensors along a new axis."""
    return concat([unsqueeze(part, axis) for part in parts], axis)


def narrow(x: Value, axis: int, begin: Dim, end: Dim, stride: int = 1) -> Value:
    """Take `x[begin:end:stride]` on one axis. The bounds must lie inside the axis."""
    axis = x.axis(axis)
    if (begin, end, stride) == (0, x.shape[axis], 1):
        return x
    return x.builder.apply(Slice(axis, begin, end, stride), x)


def pick(x: Value, axis: int, index: Dim) -> Value:
    """Take one index of an axis, and remove that axis."""
    return squeeze(narrow(x, axis, index, index + 1), axis)


def split(x: Value, axis: int, sizes: Sequence[Dim]) -> list[Value]:
    """Cut an axis into consecutive pieces, whose sizes must add up to its size."""
    axis = x.axis(axis)
    x = coerce(x, axis, dims.total(sizes))
    ends = list(accumulate(sizes))
    return [narrow(x, axis, end - size, end) for size, end in zip(sizes, ends, strict=True)]


def reverse(x: Value, axis: int) -> Value:
    """Reverse the order of the elements of `x` along an axis."""
    axis = x.axis(axis)
    return x if x.shape[axis] in (0, 1) else x.builder.apply(Reverse(axis), x)


def slice_clamped(x: Value, axis: int, begin: Dim | None, end: Dim | None, step: int = 1) -> Value:
    """Take `x[begin:end:step]` on one axis, with negative and clamped bounds as in ONNX's Slice."""
    axis = x.axis(axis)
    if step == 0:
        raise ShapeError("a slice cannot have a step of 0")
    dim = dims.known_at_least(x.shape[axis], 0)

    def position(bound: Dim | None, default: Dim, shift: int) -> Dim:
        """Return a bound plus `shift` as an index from the front of the axis, not yet clamped."""
        if bound is None:
            return default
        if isinstance(bound, int) and abs(bound) >= 2**31 - 1:  # how models write "to the end"
            return dim if bound > 0 else 0
        if dims.at_least(bound, 0):
            return bound + shift if shift else bound
        if not shift and dims.at_least(-bound, dim):  # it counts back to the start, or beyond
            return 0
        is_negative = dims.minimum(bound + 1, 0) - dims.minimum(bound, 0)
        if isinstance(is_negative, int):
            return bound + is_negative * dim + shift
        return bound + dims.named(dims.known_at_least(is_negative, 0)) * dim + shift

    if step > 0:
        low, high = position(begin, 0, 0), position(end, dim, 0)
    else:  # ONNX clamps a start before the first element to that element
        low, high = position(end, 0, 1), dims.maximum(position(begin, dim, 1), 1)
    if (low, high) == (0, dim) and 0 < step < 2**31 - 1:  # the whole axis needs no clamping
        return narrow(x, axis, 0, x.shape[axis], step)
    low = dims.maximum(low, 0)
    length = dims.within_budget(dims.maximum(dims.minimum(high, dim) - low, 0))
    low = dims.within_budget(dims.minimum(low, dim)) + 0  # adding 0 drops the known lower bound
    high = low + length
    if abs(step) >= 2**31 - 1:
        count = dims.minimum(high - low, 1)
        return (
            narrow(x, axis, low, low + count) if step > 0 else narrow(x, axis, high - count, high)
        )
    if step > 0:
        return narrow(x, axis, low, high, step)
    return narrow(reverse(narrow(x, axis, low, high), axis), axis, 0, high - low, -step)
