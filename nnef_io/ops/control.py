"""Loops over an axis."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from nnef_io.errors import ShapeError, UnsupportedError
from nnef_io.ir import dims
from nnef_io.ir.graph import Nested, Value
from nnef_io.ir.types import TensorType
from nnef_io.ops.elementwise import full
from nnef_io.ops.layout import agree, coerce, coerce_shape
from nnef_io.ops.sizes import Measure

DEEPEST_SCANS = 16
"""How deeply the scans of a file may nest."""

Step = Callable[[list[Value], list[Value]], tuple[Sequence[Value], Sequence[Value]]]


@dataclass(frozen=True)
class Scan(Nested):
    """Run `body` once for each position on axis 0 of the scanned operands.

    The operands are the initial states, the scanned tensors, then the loop invariants. The body
    sees a slice of each scanned tensor, with size 1 on axis 0. It returns the new states, then
    output slices with size 1 on axis 0. The results are the last states, then the concatenated
    slices, in the order of the positions even if the scan runs in `reverse`. A size that the body
    measures may differ from step to step, so no result has it as a dimension.

    With `keeps_state`, a call of the model starts from the last states of the previous call, in a
    runtime that keeps state.
    """

    states: int
    scanned: int
    reverse: bool = False
    keeps_state: bool = False

    @property
    def measures_sizes(self) -> bool:
        return any(isinstance(node.op, Measure) for node in self.body.nodes)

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
    """Loop over axis 0 of `scanned`, and return the last states and the concatenated outputs.

    `step(states, slices)` builds the body, and returns the new states and the output slices.
    """
    if not scanned or not all(x.rank for x in scanned):
        raise ShapeError("a scan needs at least one tensor with an axis to run along")
    scanned = agree(*((x, 0) for x in scanned))
    b, count = scanned[0].builder, len(states)

    def body(*given: Value) -> list[Value]:
        after, pieces = step(list(given[:count]), list(given[count:]))
        return [*coerce_states(states, after), *(coerce(piece, 0, 1) for piece in pieces)]

    types = [x.type for x in states] + [x.type.with_extent(0, 1) for x in scanned]
    graph, captured = b.trace(types, body)
    own = {node.op.measures for node in graph.nodes if isinstance(node.op, Measure)}
    if own & dims.symbols_of(dim for y in graph.outputs for dim in y.shape):
        raise UnsupportedError("The shape of a loop's result depends on the data of each step.")
    op = Scan(graph, count, len(scanned), reverse, keeps_state)
    if scanned[0].shape[0] == 0:
        return list(states), [full(0, (0, *y.shape[1:]), y) for y in graph.outputs[count:]]
    results = b.apply_all(op, *states, *scanned, *captured)
    return list(results[:count]), list(results[count:])


def coerce_states(before: Sequence[Value], after: Sequence[Value]) -> list[Value]:
    """Give a loop's new states the shapes of the old ones, or refuse a loop that changes them."""
    for old, new in zip(before, after, strict=True):
        same_kind = (old.dtype, old.rank) == (new.dtype, new.rank)
        if not same_kind or any(map(dims.never_equal, old.shape, new.shape)):
            raise UnsupportedError(
                f"A loop's state changes from {old.type} to {new.type}, "
                "and NNEF has only loops whose states keep their shape."
            )
    return [coerce_shape(new, old.shape) for old, new in zip(before, after, strict=True)]
