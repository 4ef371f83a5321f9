"""Lowers the operators on sequences and optionals, which are tuples and None during conversion."""

from __future__ import annotations

from typing import Any

from nnef_io import ops
from nnef_io.errors import ShapeError, UnsupportedError
from nnef_io.frontends.onnx.context import Held, OnnxBuilder, Subgraph, tensors
from nnef_io.frontends.onnx.control_flow.ragged import run_padded
from nnef_io.frontends.onnx.control_flow.stacks import LONGEST, Parts, Stack, listed, merged, stacks
from nnef_io.frontends.onnx.control_flow.steps import Trips, traced
from nnef_io.frontends.onnx.lower.operands import integer, scalar, sizes
from nnef_io.frontends.onnx.registry import lowers
from nnef_io.ir import dims
from nnef_io.ir.builder import Builder
from nnef_io.ir.dims import Dim
from nnef_io.ir.graph import Value
from nnef_io.ir.types import I64

_FEW = 64  # a sequence up to this length is kept as separate tensors


@lowers("SequenceEmpty", any_values=True)
def sequence_empty(b: Builder, *, dtype: int = 1) -> Parts:
    return ()


@lowers("SequenceConstruct", any_values=True)
def sequence_construct(b: Builder, *elements: Value) -> Parts:
    return tuple(tensors(elements))


def _count(parts: Parts) -> Dim:
    several = stacks(tuple(part for part in parts if not isinstance(part, Value)))
    return len(parts) - len(several) + dims.total(stack.count for stack in several)


def _is_listed(parts: Parts) -> bool:
    return all(isinstance(part, Value) for part in parts)


@lowers("SequenceLength", any_values=True)
def sequence_length(b: Builder, parts: Parts) -> Value:
    return b.extents(_count(parts))


def _position(position: Value, elements: Parts, past_end: int = 0) -> int:
    index = integer(position, "position")
    if not -len(elements) <= index < len(elements) + past_end:
        raise ShapeError(f"position {index} is outside a sequence of {len(elements)}")
    return index + len(elements) if index < 0 else index


@lowers("SequenceAt", any_values=True)
def sequence_at(b: Builder, parts: Parts, position: Value) -> Value:
    if position.is_constant:
        index = integer(position, "position")
        end = parts[index:] if index < 0 else parts[: index + 1]
        if _is_listed(end):
            return listed(end)[_position(position, end)]
    return merged(parts).at(scalar(position))


@lowers("SequenceInsert", any_values=True)
def sequence_insert(b: Builder, parts: Parts, x: Value, position: Value | None = None) -> Parts:
    if len(parts) >= LONGEST:
        raise UnsupportedError(f"Its sequence has more tensors than the limit of {LONGEST:,}.")
    if position is None:
        return (*parts, x)
    if position.scalar == 0:
        return (x, *parts)
    if ops.known_dims(position) == [_count(parts)]:
        return (*parts, x)
    elements = listed(parts)
    index = _position(position, elements, past_end=1)
    return (*elements[:index], x, *elements[index:])


@lowers("SequenceErase", any_values=True)
def sequence_erase(b: Builder, parts: Parts, position: Value | None = None) -> Parts:
    position = b.extents(-1) if position is None else ops.cast(scalar(position), I64)
    if position.is_constant and _is_listed(parts):
        index = _position(position, parts)
        return parts[:index] + parts[index + 1 :]
    stack = merged(parts)
    kept = ops.iota(b, stack.count - 1)
    kept = kept + ops.cast(kept >= ops.from_front(position, stack.count), I64)
    lengths = {axis: ops.gather(x, kept) for axis, x in stack.lengths.items()}
    return (Stack(ops.gather(stack.padded, kept), lengths),)


@lowers("ConcatFromSequence", any_values=True)
def concat_from_sequence(b: Builder, parts: Parts, *, axis: int, new_axis: int = 0) -> Value:
    def joined(part: Value | Stack) -> Value:
        if isinstance(part, Value):
            return ops.unsqueeze(part, axis) if new_axis else part
        if new_axis:
            return ops.move_axis(part.whole(), 0, axis)
        return part.concatenated(part.padded.axis(axis, -1))

    return ops.concat([joined(x if isinstance(x, Value) else merged((x,))) for x in parts], axis)


@lowers("SplitToSequence", any_values=True)
def split_to_sequence(
    b: Builder, x: Value, split: Value | None = None, *, axis: int = 0, keepdims: int = 1
) -> Parts:
    axis, size = x.axis(axis), x.shape[x.axis(axis)]
    if split is None:
        return _listed_if_short(
            (_split_evenly(x, axis, size, 1) if keepdims else Stack(ops.move_axis(x, axis, 0)),)
        )
    split = ops.cast(split, I64)
    if split.rank:
        count, node = split.shape[0], split.producer
        if isinstance(count, int) and count <= LONGEST:
            return tuple(ops.split(x, axis, sizes(split, "lengths")))
        if node and isinstance(node.op, ops.Broadcast) and node.inputs[0].scalar is not None:
            return (_split_evenly(x, axis, count, int(node.inputs[0].scalar)),)
        covers = ops.equal(ops.reduce("sum", split), size)
        return (
            _split_unevenly(ops.require(x, covers, "the lengths must cover the axis"), axis, split),
        )
    if split.scalar is not None and split.scalar < 1:
        raise ShapeError(f"an axis cannot be split into pieces of length {split.scalar}")
    if split.scalar is not None and isinstance(rest := size % (most := int(split.scalar)), int):
        whole, last = ops.split(x, axis, [size - rest, rest])
        even = _split_evenly(whole, axis, size // most, most)
        return _listed_if_short((even, last) if rest else (even,))
    (count,) = ops.measure((split + (size - 1)) / split)
    return (
        _split_unevenly(x, axis, ops.minimum(split, size - ops.iota(b, dims.named(count)) * split)),
    )


def _listed_if_short(parts: Parts) -> Parts:
    return listed(parts) if isinstance(count := _count(parts), int) and count <= _FEW else parts


def _split_evenly(x: Value, axis: int, count: Dim, length: int) -> Stack:
    x = ops.reshape(x, [*x.shape[:axis], count, length, *x.shape[axis + 1 :]])
    return Stack(ops.move_axis(x, axis, 0))


def _split_unevenly(x: Value, axis: int, lengths: Value) -> Stack:
    (width,) = ops.measure(ops.reduce("max", ops.pad_axis(lengths, 0, 0, 1)))
    starts = ops.unsqueeze(ops.cumsum(lengths, 0, exclusive=True), 1)
    places = ops.minimum(starts + ops.iota(x.builder, width), x.shape[axis] - 1)
    return Stack(ops.move_axis(ops.gather(x, places, axis), axis, 0), {axis: lengths})


@lowers("SequenceMap", any_values=True)
def sequence_map(b: OnnxBuilder, parts: Parts, *others: Held, body: Subgraph) -> list[Parts]:
    given, count = (parts, *others), _count(parts)
    if isinstance(count, int) and (count <= _FEW or _is_listed(parts)):
        columns = [listed(x) if isinstance(x, tuple) else (x,) * count for x in given]
        rows = [tensors(body.run(*row)) for row in zip(*columns, strict=True)]
        return [tuple(row[position] for row in rows) for position in range(body.outputs)]
    whole = [merged(x) if isinstance(x, tuple) else x for x in given]

    def step(index: Value) -> list[Value]:
        elements = (x.at(index) if isinstance(x, Stack) else x for x in whole)
        return [b.constant(True), *tensors(body.run(*elements))]

    trips = Trips.exactly(b, count)
    steps = traced(b, step, []).hoisted(trips.starts, b.facts)
    return [(stack,) for stack in run_padded(steps, trips, {})[1]]


@lowers("Optional", any_values=True)
def optional(b: Builder, x: Held = None, *, type: Any = None) -> list[Held]:
    return [x]


@lowers("OptionalHasElement", any_values=True)
def optional_has_element(b: Builder, x: Held = None) -> Value:
    return b.constant(x is not None)


@lowers("OptionalGetElement", any_values=True)
def optional_get_element(b: Builder, x: Held) -> Held:
    if x is None:
        raise ShapeError("its optional is empty")
    return x
