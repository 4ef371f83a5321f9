"""Loops over an axis, and code that runs whether or not its result is wanted."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from nnef_io.errors import ShapeError, UnsupportedError
from nnef_io.ir import dims
from nnef_io.ir.dims import Dim
from nnef_io.ir.graph import Graph, Nested, Node, Value
from nnef_io.ir.op import Trait
from nnef_io.ir.types import TensorType
from nnef_io.ops.elementwise import Binary, equal, full, where
from nnef_io.ops.layout import Coerce, agree, coerce, coerce_shape, narrow, reshape
from nnef_io.ops.padding import pad_axis
from nnef_io.ops.sizes import Measure, Require, known_dims, measure, require

Step = Callable[[list[Value], list[Value]], tuple[Sequence[Value], Sequence[Value]]]


@dataclass(frozen=True)
class Scan(Nested):
    """Run `body` once for each position on axis 0 of the scanned operands.

    The operands are the initial states, the scanned tensors, then those that stay the same. The
    body sees a scanned tensor with extent 1 on axis 0. It returns the new states, then pieces
    with extent 1 on axis 0. The results are the last states, then the pieces joined in the order
    of the positions, also when the scan runs in `reverse`.

    One that `keeps_state` starts from the last states of the call before, in a consumer that has
    any memory of it.
    """

    states: int
    scanned: int
    reverse: bool = False
    keeps_state: bool = False

    def infer(self, *operands: TensorType) -> tuple[TensorType, ...]:
        length = operands[self.states].shape[0]
        pieces = self.body.outputs[self.states :]
        return (*operands[: self.states], *(p.type.with_extent(0, length) for p in pieces))


def scan(
    step: Step,
    states: Sequence[Value],
    scanned: Sequence[Value],
    reverse: bool = False,
    keeps_state: bool = False,
) -> tuple[list[Value], list[Value]]:
    """The last states and the joined pieces of `step(states, items) -> (states, pieces)`."""
    if not scanned or not all(x.rank for x in scanned):
        raise ShapeError("a scan needs at least one tensor with an axis to run along")
    scanned = agree(*((x, 0) for x in scanned))
    b, count = scanned[0].builder, len(states)

    def body(*given: Value) -> list[Value]:
        after, pieces = step(list(given[:count]), list(given[count:]))
        return [*kept_shapes(states, after), *(coerce(piece, 0, 1) for piece in pieces)]

    types = [x.type for x in states] + [x.type.with_extent(0, 1) for x in scanned]
    graph, captured = b.trace(types, body)
    if any(isinstance(node.op, Measure) for node in graph.nodes):
        raise UnsupportedError("A size inside a loop depends on the data of each step.")
    op = Scan(graph, count, len(scanned), reverse, keeps_state)
    if scanned[0].shape[0] == 0:
        return list(states), [full(0, (0, *y.shape[1:]), y) for y in graph.outputs[count:]]
    results = b.apply_all(op, *states, *scanned, *captured)
    return list(results[:count]), list(results[count:])


def kept_shapes(before: Sequence[Value], after: Sequence[Value]) -> list[Value]:
    """A loop's new states, which must have the types of the old ones."""
    for old, new in zip(before, after, strict=True):
        same_kind = (old.dtype, old.rank) == (new.dtype, new.rank)
        if not same_kind or any(map(dims.never_equal, old.shape, new.shape)):
            raise UnsupportedError(
                f"A loop's state changes from {old.type} to {new.type}, "
                "and NNEF has only loops whose states keep their shape."
            )
    return [coerce_shape(new, old.shape) for old, new in zip(before, after, strict=True)]


def guarded(graph: Graph, arguments: Sequence[Value], wanted: Value) -> list[Value]:
    """Repeat a graph so that no check, index or division fails unless it is `wanted`."""
    b, wanted = wanted.builder, reshape(wanted, [])

    def harmless(node: Node, operands: Sequence[Value]) -> Sequence[Value] | None:
        op = node.op
        if Trait.INDEXES in op.traits and not operands[1].is_constant:
            return b.apply_all(op, operands[0], where(wanted, operands[1], 0), *operands[2:])
        if op == Binary("div") and operands[1].dtype.kind != "f" and not operands[1].is_constant:
            return [operands[0] / where(wanted, operands[1], 1)]
        if isinstance(op, Require):
            return [require(operands[0], operands[1] | ~wanted, op.reason)]
        if isinstance(op, Coerce):
            x, extent = operands[0], operands[0].shape[op.axis]
            fits = equal(b.extents(extent), op.extent) | ~wanted
            x = require(x, fits, f"axis {op.axis} of {x.type} must have extent {op.extent}")
            x = pad_axis(x, op.axis, 0, dims.maximum(op.extent - extent, 0))
            return [narrow(x, op.axis, 0, op.extent)]
        return None

    return b.inline(graph, arguments, harmless)


def choose(condition: Value, x: Value, y: Value) -> Value:
    """All of `x` or all of `y`, which need equal ranks but not equal extents."""
    if x is y:
        return x
    condition = reshape(condition, [])
    shape = list(x.shape)
    for axis, (first, second) in enumerate(zip(x.shape, y.shape, strict=True)):
        if first != second:
            shape[axis] = _chosen_extent(condition, first, second)
            longest = dims.maximum(first, second)
            x, y = pad_axis(x, axis, 0, longest - first), pad_axis(y, axis, 0, longest - second)
    chosen = where(condition, x, y)
    for axis, extent in enumerate(shape):
        chosen = narrow(chosen, axis, 0, extent)
    return chosen


def _chosen_extent(condition: Value, first: Dim, second: Dim) -> Dim:
    """Often the condition is just that the two differ, as in resizing unless the size is right."""
    b, holds = condition.builder, known_dims(condition)
    if holds == known_dims(equal(b.extents(first), second)):
        return second
    if holds == known_dims(~equal(b.extents(first), second)):
        return first
    return measure(where(condition, b.extents(first), second))[0]
