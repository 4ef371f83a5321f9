"""Represents sequences whose length is not fixed, or whose tensors differ in shape."""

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
"""The longest sequence whose elements can each be kept as a separate tensor."""


@dataclass(frozen=True)
class Stack:
    """The tensors of a sequence, padded to one shape and stacked along a new first axis.

    For each padded axis of those tensors, `lengths` holds a vector of their true sizes.
    """

    padded: Value
    lengths: Mapping[int, Value] = field(default_factory=dict)

    @property
    def count(self) -> Dim:
        return self.padded.shape[0]

    def lengths_on(self, axis: int) -> Value:
        size = self.padded.builder.extents(self.padded.shape[axis + 1])
        return self.lengths.get(axis) or ops.broadcast_to(size, [self.count])

    def at(self, position: Value) -> Value:
        """Return the tensor at a position of the sequence, without its padding."""
        element = ops.gather(self.padded, position)
        for axis, lengths in self.lengths.items():
            (length,) = ops.measure(ops.gather(lengths, position))
            element = ops.gather(element, ops.iota(element.builder, length), axis)
        return element

    def whole(self, but: int | None = None) -> Value:
        """Return `padded`, with a run-time check that no axis other than `but` has any padding."""
        x = self.padded
        for axis in sorted(self.lengths.keys() - {but}):
            equal = ops.reduce("all", ops.equal(self.lengths[axis], x.shape[axis + 1]))
            x = ops.require(x, equal, f"the tensors of a sequence differ on axis {axis}")
        return x

    def concatenated(self, axis: int) -> Value:
        x = ops.flatten(ops.move_axis(self.whole(but=axis), 0, axis), axis, axis + 2)
        return ops.gather(x, self.unpadded(axis), axis) if axis in self.lengths else x

    def unpadded(self, axis: int) -> Value:
        """Return the indices that are not padding, once the tensors are concatenated on an axis."""
        places = ops.iota(self.padded.builder, self.padded.shape[axis + 1])
        return ops.true_positions(places < ops.unsqueeze(self.lengths[axis], 1))


class EarlierElements:
    """Stands, in a loop's body, for the elements that a sequence had before the current step."""


Parts = tuple[Value | Stack | EarlierElements, ...]
"""An ONNX sequence. Each part is one of its tensors, or stands for any number of them."""


def stacks(parts: Parts) -> list[Stack]:
    """Return each part of a sequence as a stack. A single tensor becomes a stack of one."""
    if any(isinstance(part, EarlierElements) for part in parts):
        raise UnsupportedError("It reads a sequence inside the loop that fills it from empty.")
    known = [part for part in parts if not isinstance(part, EarlierElements)]
    return [x if isinstance(x, Stack) else Stack(ops.unsqueeze(x, 0)) for x in known]


def merged(parts: Parts) -> Stack:
    """Return all the tensors of a sequence as one stack, padded where their shapes differ."""
    if not (found := stacks(parts)):
        raise ShapeError("its sequence is empty")
    if len({x.padded.rank for x in found}) > 1:
        raise UnsupportedError("The tensors of its sequence differ in rank.")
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
    """Return each element of a sequence as a separate tensor. Its length must be fixed."""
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
    """Rebuild a sequence from new tensors, which come in the order that `tensors_of` gives."""

    def twin(part: Value | Stack | EarlierElements) -> Value | Stack | EarlierElements:
        if isinstance(part, Stack):
            return Stack(next(tensors), {axis: next(tensors) for axis in part.lengths})
        return next(tensors) if isinstance(part, Value) else part

    return tuple(map(twin, parts))
