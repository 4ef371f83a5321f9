"""Puts a scan into a form that tract loads, and runs rightly."""

from __future__ import annotations

from collections.abc import Collection, Sequence

from nnef_io import ops
from nnef_io.ir import dims
from nnef_io.ir.graph import Graph, Value
from nnef_io.ir.types import BOOL, F32
from nnef_io.ops.recurrent import Recurrence

_STRETCHING = ops.Binary, ops.Select, ops.Broadcast, ops.Tile, ops.MatMul, ops.Gather


def fitted(
    op: ops.Scan, operands: Sequence[Value], varying: Collection[Value]
) -> list[Value] | None:
    """The scan's results by other nodes, unless it is fit. `varying` depends on the inputs."""
    first_fixed = op.states + op.scanned
    states, scanned = operands[: op.states], operands[op.states : first_fixed]
    b, length = scanned[0].builder, scanned[0].shape[0]
    if length == 1 and not op.states and not op.body.nodes:
        return None
    exposed = [x for x in scanned if x not in varying and 0 not in x.shape]
    if length != 1 and exposed:
        scanned = [_hidden(x) if x in exposed else x for x in scanned]
        return list(b.apply_all(op, *states, *scanned, *operands[first_fixed:]))
    if _is_fragile(op):
        return _tied(op, operands)
    if unseen := _unseen_sizes(op.body):
        return _showing(unseen, op, operands)
    if not op.states or dims.at_least(length, 1):
        return None
    results = b.apply_all(op, *operands)
    ran = b.extents(length) > 0  # with no steps, tract does not give the initial states back
    last = [ops.where(ran, new, old) for new, old in zip(results, states, strict=False)]
    return [*last, *results[op.states :]]


def pinned(op: ops.Reshape, x: Value, shape: Sequence[dims.Dim]) -> Value | None:
    """A reshape in a body, between gathers that keep every item.

    tract's optimizer would push it through a product and back without end, but not over a gather.
    """
    if [n for n in x.shape if n != 1] == [n for n in shape if n != 1]:
        return None

    def fence(value: Value) -> Value:
        axis = next((axis for axis, n in enumerate(value.shape) if n != 1), None)
        return value if axis is None else ops.gather(value, ops.iota(b, value.shape[axis]), axis)

    b = x.builder
    return fence(b.apply(op, fence(x)))


def _hidden(x: Value) -> Value:
    """The same items, which tract no longer takes for a constant.

    It would show a scan's body the whole of a constant at every step. It never folds a scan while
    it loads a model, and later removes one of a single step.
    """
    _, (same,) = ops.scan(lambda _, items: ([], items), [], [ops.unsqueeze(x, 0)])
    return ops.squeeze(same, 0)


def _unseen_sizes(body: Graph) -> list[dims.Dim]:
    """tract finds a body's symbols from its inputs alone, and cannot take `N * T` apart."""
    extents = [extent for x in body.inputs for extent in x.shape]
    named = sorted((size for size in dims.symbols_of(extents) if not size.measured), key=str)
    return [size for size in map(dims.of_atom, named) if size not in extents]


def _showing(sizes: Sequence[dims.Dim], op: ops.Scan, operands: Sequence[Value]) -> list[Value]:
    """The scan, with a state of each of these lengths."""
    b, count, first_fixed = operands[0].builder, len(sizes), op.states + op.scanned

    def step(states: list[Value], items: list[Value]) -> tuple[list[Value], list[Value]]:
        results = b.inline(op.body, [*states[count:], *items, *operands[first_fixed:]])
        return [*(-x for x in states[:count]), *results[: op.states]], results[op.states :]

    states = [*(ops.iota(b, size, dtype=F32) for size in sizes), *operands[: op.states]]
    last, joined = ops.scan(step, states, operands[op.states : first_fixed], op.reverse)
    return [*last[count:], *joined]


def _is_fragile(op: ops.Scan) -> bool:
    """Whether tract's optimizer would break the scan.

    It drops the inputs that a body does not read, and then misses them. It needs each new state
    to be no constant, and a state in a scan that holds another. It moves work on scanned items
    out of the body, also where that work stretches the scanned axis.
    """
    body, after = op.body, op.body.outputs[: op.states]
    states, items = body.inputs[: op.states], body.inputs[op.states : op.states + op.scanned]
    read = {x for node in body.nodes for x in node.inputs}
    carried, stepped = _downstream(body, states), _downstream(body, items)
    nests = any(isinstance(node.op, ops.Scan | Recurrence) for node in body.nodes)
    stretches = any(
        x in stepped and x.shape != node.outputs[0].shape
        for node in body.nodes
        if isinstance(node.op, _STRETCHING) and carried.isdisjoint(node.inputs)
        for x in node.inputs
    )
    is_idle = not read.issuperset(states) or not (carried | stepped).issuperset(after)
    return stretches or is_idle or stepped.isdisjoint(after if after or nests else body.outputs)


def _downstream(graph: Graph, sources: Sequence[Value]) -> set[Value]:
    reached = set(sources)
    for node in graph.nodes:
        if not reached.isdisjoint(node.inputs):
            reached.update(node.outputs)
    return reached


def _tied(op: ops.Scan, operands: Sequence[Value]) -> list[Value]:
    """The scan, with a state that stays true, and that selects every item and every new state."""
    b, first_fixed = operands[0].builder, op.states + op.scanned
    true, scanned = b.constant([True], BOOL), operands[op.states : first_fixed]

    def step(states: list[Value], items: list[Value]) -> tuple[list[Value], list[Value]]:
        on, *before = states
        flag = ops.squeeze(on, 0)
        shown = [ops.where(flag, item, item) for item in items[1:]]
        results = b.inline(op.body, [*before, *shown, *operands[first_fixed:]])
        after = [ops.where(flag, new, old) for new, old in zip(results, before, strict=False)]
        return [on & items[0], *after], results[op.states :]

    ticks = ops.broadcast_to(true, scanned[0].shape[:1])
    last, joined = ops.scan(step, [true, *operands[: op.states]], [ticks, *scanned], op.reverse)
    return [*last[1:], *joined]
