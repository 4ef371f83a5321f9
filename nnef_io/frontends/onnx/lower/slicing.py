"""Lowers Slice, Split and Pad."""

from __future__ import annotations

from collections.abc import Sequence

from nnef_io import ops
from nnef_io.errors import ShapeError
from nnef_io.frontends.onnx.context import OnnxBuilder
from nnef_io.frontends.onnx.control_flow.counters import offset_from
from nnef_io.frontends.onnx.lower.operands import (
    Ints,
    divide_size,
    fixed_vector,
    integers,
    one_of,
    signed_sizes,
    sizes,
)
from nnef_io.frontends.onnx.registry import lowers
from nnef_io.ir import dims
from nnef_io.ir.builder import Builder
from nnef_io.ir.dims import Dim
from nnef_io.ir.graph import Value
from nnef_io.ir.symbolic_values import Unknown, elements_of
from nnef_io.ir.types import I64
from nnef_io.ops.padding import pad_to
from nnef_io.ops.sums import known_sum


@lowers("Slice", since=10)
def slice_(
    b: OnnxBuilder,
    x: Value,
    starts: Value,
    ends: Value,
    axes: Value | None = None,
    steps: Value | None = None,
) -> Value:
    starts, ends = (ops.cast(fixed_vector(bounds, "bounds"), I64) for bounds in (starts, ends))
    (count,) = starts.type.fixed_shape
    steps = (
        b.constant([1] * count, I64)
        if steps is None
        else ops.cast(fixed_vector(steps, "steps"), I64)
    )
    chosen = range(count) if axes is None else integers(axes, "axes")
    if not (len(chosen),) == starts.shape == ends.shape == steps.shape:
        raise ShapeError("its starts, ends, axes and steps differ in length")
    rows = zip(chosen, *map(ops.known_dims, (starts, ends, steps)), strict=True)
    for i, (axis, begin, end, step) in enumerate(rows):
        if begin is not None and end is not None and isinstance(step, int):
            x = ops.slice_clamped(x, axis, begin, end, step)
        else:
            x = _slice_by_data(
                b, x, x.axis(axis), *(ops.pick(v, 0, i) for v in (starts, ends, steps))
            )
    return x


def _slice_by_data(
    b: OnnxBuilder, x: Value, axis: int, begin: Value, end: Value, step: Value
) -> Value:
    """Slice one axis with a gather, for bounds or a step that are only known at run time."""
    dim = b.extents(x.shape[axis])
    if b.loop_depth and step.scalar == 1 and _is_one_apart(begin, end):
        # Gather x[i:i+1], so that the loop body has no data-dependent size.
        inside = (begin >= -dim) & (end <= dim) & ops.differ(end, 0)
        begin = ops.require(begin, inside, "a slice of length 1 in a loop must be inside its axis")
        return ops.gather(x, ops.unsqueeze(begin, 0), axis)
    backwards = ops.cast(step < 0, I64)
    begin = ops.clamp(ops.from_front(begin, dim), 0, dim - backwards)
    end = ops.clamp(ops.from_front(end, dim), -backwards, dim - backwards)
    step = ops.clamp(step, -(2**31), 2**31)
    (length,) = ops.measure((end - begin + step - ops.sign(step)) / step)
    return ops.gather(x, ops.iota(b, length) * step + begin, axis)


def _is_one_apart(begin: Value, end: Value) -> bool:
    first, last = (elements_of(bound).item() for bound in (begin, end))
    if not (isinstance(first, Unknown) and isinstance(last, Unknown)):
        return False
    (root, low), (other, high) = offset_from(first.place), offset_from(last.place)
    return root == other and high == low + 1


@lowers("Slice")
def slice_by_attributes(
    b: Builder, x: Value, *, starts: Ints, ends: Ints, axes: Ints | None = None
) -> Value:
    for axis, begin, end in zip(axes or range(len(starts)), starts, ends, strict=True):
        x = ops.slice_clamped(x, axis, begin, end)
    return x


@lowers("Split", since=13)
def split(
    b: Builder,
    x: Value,
    lengths: Value | None = None,
    *,
    axis: int = 0,
    num_outputs: int | None = None,
    outputs: int,
) -> list[Value]:
    if lengths is not None and lengths.shape != (0,):
        return _split(x, axis, sizes(lengths, "lengths"), outputs)
    dim = x.shape[x.axis(axis)]
    if num_outputs is None:
        return _split(x, axis, [divide_size(dim, outputs)] * outputs, outputs)
    if num_outputs != outputs:
        raise ShapeError(f"it has {outputs} outputs, and num_outputs is {num_outputs}")
    most = dims.ceil_divide(dim, num_outputs)
    return _split(x, axis, [*[most] * (num_outputs - 1), dim - most * (num_outputs - 1)], outputs)


@lowers("Split")
def split_by_attribute(
    b: Builder, x: Value, *, axis: int = 0, split: Ints = (), outputs: int
) -> list[Value]:
    return _split(
        x, axis, split or [divide_size(x.shape[x.axis(axis)], outputs)] * outputs, outputs
    )


def _split(x: Value, axis: int, lengths: Sequence[Dim], outputs: int) -> list[Value]:
    if len(lengths) != outputs:
        raise ShapeError(f"the lengths {list(lengths)} do not fit its {outputs} outputs")
    left = x.shape[x.axis(axis)] - dims.total(lengths[:-1])
    if dims.at_least(left, lengths[-1]) and dims.at_least(lengths[-1], left):
        lengths = [*lengths[:-1], left]  # the same length, in a form whose sum needs no check
    return ops.split(x, axis, lengths)


@lowers("Pad", since=11)
def pad(
    b: Builder,
    x: Value,
    pads: Value,
    value: Value | None = None,
    axes: Value | None = None,
    *,
    mode: str = "constant",
) -> Value:
    chosen = range(x.rank) if axes is None else [x.axis(axis) for axis in integers(axes, "axes")]
    amounts = signed_sizes(pads, "pads")
    if len(amounts) != 2 * len(chosen):
        raise ShapeError(f"{len(chosen)} axes need twice as many pads, not {len(amounts)}")
    one_of(mode, ("constant", "reflect", "edge", "wrap"), "mode")
    fill = 0 if value is None or value.type.size == 0 else value
    pairs = {}
    for i, axis in enumerate(chosen):
        before, after = amounts[i], amounts[len(chosen) + i]
        is_data = mode == "constant" and ops.known_dims(pads)[i] is None
        added = known_sum(pads, [i, len(chosen) + i]) if is_data else None
        if added is None:
            pairs[axis] = before, after
        else:  # the two amounts depend on data, but their sum, and so the size, does not
            offset = ops.cast(ops.pick(ops.flatten(pads), 0, i), I64)
            x = pad_to(x, axis, offset, x.shape[axis] + added, fill)
    y = ops.pad(x, [pairs.get(axis, (0, 0)) for axis in range(x.rank)], mode, fill)
    if mode == "reflect":
        for axis, pair in pairs.items():
            y = _require_one_reflection(y, x.shape[axis], *pair)
    return y


def _require_one_reflection(y: Value, dim: Dim, before: Dim, after: Dim) -> Value:
    """Return `y` with a check that the cropped axis is longer than its padding, if it has any."""
    kept = dim + dims.minimum(before, 0) + dims.minimum(after, 0)
    widest = dims.maximum(before, after)
    if dims.at_least(0, widest) or dims.at_least(kept, widest + 1):
        return y
    amount = y.builder.extents(widest)
    fits = (amount <= 0) | (amount < y.builder.extents(kept))
    return ops.require(y, fits, "a reflection is wider than its axis")


@lowers("Pad", since=2)
def pad_by_attributes(
    b: Builder, x: Value, *, pads: Ints, mode: str = "constant", value: float = 0.0
) -> Value:
    return pad(b, x, b.constant(pads, I64), ops.like(value, x), mode=mode)
