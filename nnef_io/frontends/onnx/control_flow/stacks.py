"""Sequences whose length, or whose items' extents, are not fixed."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field

from nnef_io import ops
from nnef_io.errors import ShapeError, UnsupportedError
from nnef_io.frontends.onnx.pins import pins
from nnef_io.ir import dims
from nnef_io.ir.dims import Dim
from nnef_io.ir.graph import Value
from nnef_io.ops.branches import crop_or_pad

LONGEST = 4096
"""The most items of a sequence that can each be a tensor of their own."""


@dataclass(frozen=True)
class Stack:
    """Items along a first axis, padded on each of their axes for which `lengths` has a vector."""

    padded: Value
    lengths: Mapping[int, Value] = field(default_factory=dict)

    @property
    def count(self) -> Dim:
        return self.padded.shape[0]

    def lengths_on(self, axis: int) -> Value:
        size = self.padded.builder.extents(self.padded.shape[axis + 1])
        return self.lengths.get(axis) or ops.broadcast_to(size, [self.count])

    def at(self, position: Value) -> Value:
        element = ops.gather(self.padded, position)
        for axis, lengths in self.lengths.items():
            (length,) = ops.measure(ops.gather(lengths, position))
            element = ops.gather(element, ops.iota(element.builder, length), axis)
        return element

    def whole(self, but: int | None = None) -> Value:
        """The padded tensor, in a model that fails unless the items' extents are equal."""
        x = self.padded
        for axis in sorted(self.lengths.keys() - {but}):
            equal = ops.reduce("all", ops.equal(self.lengths[axis], x.shape[axis + 1]))
            x = ops.require(x, equal, f"the items of a sequence differ on axis {axis}")
        return x

    def concatenated(self, axis: int) -> Value:
        x = ops.flatten(ops.move_axis(self.whole(but=axis), 0, axis), axis, axis + 2)
        return ops.gather(x, self.unpadded(axis), axis) if axis in self.lengths else x

    def unpadded(self, axis: int) -> Value:
        """Where the real positions are, once the items have been joined on this axis."""
        places = ops.iota(self.padded.builder, self.padded.shape[axis + 1])
        return ops.true_positions(places < ops.unsqueeze(self.lengths[axis], 1))


class EarlierElements:
    """In a loop's body, stands for the items that a sequence has before this step."""


Parts = tuple[Value | Stack | EarlierElements, ...]
"""A sequence. Each part is one item, or stands for any number of them."""


def stacks(parts: Parts) -> list[Stack]:
    if any(isinstance(part, EarlierElements) for part in parts):
        raise UnsupportedError("It reads a sequence that a loop builds from nothing.")
    known = [part for part in parts if not isinstance(part, EarlierElements)]
    return [x if isinstance(x, Stack) else Stack(ops.unsqueeze(x, 0)) for x in known]


def merged(parts: Parts) -> Stack:
    """One stack with all the items."""
    if not (found := stacks(parts)):
        raise ShapeError("its sequence is empty")
    if len({x.padded.rank for x in found}) > 1:
        raise UnsupportedError("The items of its sequence differ in rank.")
    sizes = [{*column} for column in zip(*(x.padded.shape[1:] for x in found), strict=True)]
    ragged = [
        axis
        for axis, column in enumerate(sizes)
        if len(column) > 1 or any(axis in x.lengths for x in found)
    ]
    shape = [dims.maximum(*column) for column in sizes]
    return Stack(
        ops.concat([crop_or_pad(x.padded, [x.count, *shape]) for x in found], 0),
        {axis: ops.concat([x.lengths_on(axis) for x in found], 0) for axis in ragged},
    )


def listed(parts: Parts) -> tuple[Value, ...]:
    """Each item as a tensor of its own."""
    elements: list[Value] = []
    for part in parts:
        if isinstance(part, Value):
            elements.append(part)
            continue
        (stack,) = stacks((part,))
        if not isinstance(stack.count, int) or len(elements) + stack.count > LONGEST:
            raise UnsupportedError(
                f"It needs a sequence of a fixed length, at most {LONGEST:,}, not {stack.count}.",
                pins(stack.padded.builder.extents(stack.count)),
            )
        elements += (stack.at(stack.padded.builder.extents(i)) for i in range(stack.count))
    return tuple(elements)


def tensors_of(parts: Parts) -> Iterator[Value]:
    for part in parts:
        if isinstance(part, Stack):
            yield from (part.padded, *part.lengths.values())
        elif isinstance(part, Value):
            yield part


def refilled(parts: Parts, tensors: Iterator[Value]) -> Parts:
    """The same form of sequence, with other tensors in place of `tensors_of` it."""

    def twin(part: Value | Stack | EarlierElements) -> Value | Stack | EarlierElements:
        if isinstance(part, Stack):
            return Stack(next(tensors), {axis: next(tensors) for axis in part.lengths})
        return next(tensors) if isinstance(part, Value) else part

    return tuple(map(twin, parts))
