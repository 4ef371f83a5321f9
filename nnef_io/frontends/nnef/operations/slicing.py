"""Reads slices and ranges, whose bounds may be symbolic or data-dependent."""

from __future__ import annotations

from nnef_io import ops
from nnef_io.errors import GraphError, ShapeError
from nnef_io.frontends.nnef import attributes
from nnef_io.frontends.nnef.attributes import Axes, Axis, Integers, Terms
from nnef_io.frontends.nnef.context import Context
from nnef_io.frontends.nnef.signatures import reads
from nnef_io.frontends.nnef.terms import Term, describe, is_size
from nnef_io.ir import dims
from nnef_io.ir.dims import Dim, Expr
from nnef_io.ir.graph import Value
from nnef_io.ir.types import BOOL, I64

_UNMET = "a condition that the model requires is false"
_TO_THE_END = 2**31 - 1


@reads("slice")
def slice_(
    r: Context, input: Value, axes: Axes, begin: Term, end: Term, stride: Integers = ()
) -> Value:
    strides = stride or [1] * len(axes)
    begins, ends = _bounds(r, "begin", begin), _bounds(r, "end", end)
    if not len(axes) == len(begins) == len(ends) == len(strides):
        raise GraphError("'axes', 'begin', 'end' and 'stride' must have equal lengths")
    if 0 in strides:
        raise GraphError("'stride' cannot be 0")
    cut = _slice_as_tract if r.is_tract else _slice_as_khronos
    for axis, first, last, step in zip(axes, begins, ends, strides, strict=True):
        dim = input.shape[input.axis(axis)]
        input = cut(input, axis, _bound(r, first, dim), _bound(r, last, dim), step)
    return input


def _bounds(r: Context, name: str, term: Term) -> Terms:
    if isinstance(term, Value) and term.rank == 1 and isinstance(term.shape[0], int):
        return [ops.pick(term, 0, i) for i in range(min(term.shape[0], 65))]
    if not isinstance(term, list) or not all(is_size(x) or isinstance(x, Value) for x in term):
        raise GraphError(f"{name!r} must be an array of integers, not {describe(term)}")
    return term


def _bound(r: Context, term: Term, dim: Dim) -> Dim:
    """Convert a slice's bound to a size.

    A data-dependent size cannot be negative, so such a bound is counted from 0 and capped at `dim`.
    """
    if isinstance(term, Value):
        term = ops.cast(ops.reshape(term, []), I64)
        if ops.known_dims(term)[0] is None:
            term = ops.minimum(ops.from_front(term, dim), dim)
    return attributes.size(r, term)


def _slice_as_khronos(x: Value, axis: int, begin: Dim, end: Dim, step: int) -> Value:
    return ops.slice_clamped(x, axis, begin, None if end == 0 and step == 1 else end, step)


def _slice_as_tract(x: Value, axis: int, begin: Dim, end: Dim, step: int) -> Value:
    """Slice one axis as tract does: cut from `begin` to `end`, then apply the stride.

    Symbolic bounds are not clamped, and `[0:0]` is empty.
    """
    dim = x.shape[axis]
    if isinstance(begin, int) and isinstance(end, int) and end == 0 < abs(begin):
        end = dim
    first, last = (_from_start(bound, dim) for bound in (begin, end))
    if isinstance(first, int) and isinstance(last, int) and last < first:
        return ops.slice_clamped(x, axis, begin, end, step)
    if step > 0:
        return ops.narrow(x, axis, first, last, step)
    return downsample(ops.narrow(x, axis, first, last), axis, step)


def _from_start(bound: Dim, dim: Dim) -> Dim:
    if isinstance(bound, Expr):
        return bound
    if isinstance(dim, int):
        return max(bound + dim, 0) if bound < 0 else min(bound, dim)
    if abs(bound) >= _TO_THE_END:
        return dim if bound > 0 else 0
    return dim + bound if bound < 0 else bound


@reads("tract_core_downsample")
def downsample(input: Value, axis: Axis, stride: int, modulo: Axis = 0) -> Value:
    if stride == 0:
        raise GraphError("'stride' cannot be 0")
    x = input if stride > 0 else ops.reverse(input, axis)
    dim = x.shape[x.axis(axis)]
    return ops.narrow(x, axis, dims.minimum(modulo, dim), dim, abs(stride))


@reads("tract_core_dyn_slice")
def dyn_slice(r: Context, input: Value, start: Value, end: Value, len: Dim, axis: Axis) -> Value:
    """Slice an axis between run-time bounds, and check that they give `len` elements.

    tract makes that check too, so our files also use this operation as an assertion.
    """
    dim = input.shape[input.axis(axis)]
    start, end = (ops.cast(ops.reshape(bound, []), I64) for bound in (start, end))
    (first,), (last,) = ops.known_dims(start), ops.known_dims(end)
    if (first, len, dim) == (0, 1, 1) and input.is_constant:
        return ops.require(input, _is_one(end), _UNMET)
    if first != 0 and last == len == dim:
        return ops.require(input, ops.equal(start, 0), _UNMET)
    if first is not None and last is not None:
        length = r.solved(len, last - first)
        return ops.coerce(ops.narrow(input, axis, first, last), axis, length)
    if r.is_unbound(len):
        len = r.solved(len, ops.measure(end - start)[0])
    fits = (start >= 0) & (end <= dim) & ops.equal(end - start, len)
    start = ops.require(start, fits, f"the bounds do not give {len} elements of axis {axis}")
    return ops.gather(input, ops.iota(r.b, len) + start, axis)


def _is_one(x: Value) -> Value:
    node = x.producer
    if node and isinstance(node.op, ops.Cast) and node.inputs[0].dtype == BOOL:
        return node.inputs[0]
    return ops.equal(x, 1)


@reads("tract_core_range")
def range_(r: Context, start: Term, end: Term, step: Term) -> Value:
    if isinstance(end, Expr) and (start, step) == (0, 1):
        return ops.iota(r.b, end)
    given = [ops.reshape(r.tensor(term), []) for term in (start, end, step)]
    dtype = next((x.dtype for x in given if x.dtype != I64), I64)
    first, last, stride = (ops.cast(x, dtype if dtype.kind == "f" else I64) for x in given)
    if stride.scalar == 0:
        raise ShapeError("a range cannot have a step of 0")
    distance = last if first.scalar == 0 else last - first
    if dtype.kind == "f":
        count = ops.ceil(distance / stride)
    else:
        count = distance if stride.scalar == 1 else (distance + stride - ops.sign(stride)) / stride
    numbers = ops.iota(r.b, dims.maximum(ops.measure(count)[0], 0), dtype=first.dtype)
    numbers = numbers if stride.scalar == 1 else numbers * stride
    return ops.cast(numbers if first.scalar == 0 else numbers + first, dtype)
