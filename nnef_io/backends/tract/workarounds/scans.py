"""Puts a scan into a form that tract loads, and runs rightly."""

from __future__ import annotations

from collections.abc import Sequence

from nnef_io import ops
from nnef_io.backends.tract.workarounds import workaround
from nnef_io.ir import dims
from nnef_io.ir.graph import Graph, Value, downstream, with_bodies
from nnef_io.ir.op import Op
from nnef_io.ir.rules import Outcome, Rules, Site
from nnef_io.ir.types import BOOL, F32

STATES, ANALYSED = Rules(), Rules()
_STRETCHING = ops.Binary, ops.Select, ops.Broadcast, ops.Tile, ops.MatMul, ops.Gather


@workaround(STATES, "scan-idle-input", ops.Scan, seen_in="0.23.9")
def tie_to_a_state(site: Site[ops.Scan], *operands: Value) -> Outcome:
    """A further state stays true, and selects every item and every new state.

    tract drops the inputs that a body does not read, and then misses them. It needs each new state
    to be no constant, and a state in a scan that holds another. It moves work on scanned items
    out of the body, also where that work stretches the scanned axis.
    """
    op, b = site.op, site.b
    if not _is_fragile(op):
        return None
    first_fixed = op.states + op.scanned
    true, scanned = b.constant([True], BOOL), operands[op.states : first_fixed]

    def step(states: list[Value], items: list[Value]) -> tuple[list[Value], list[Value]]:
        on, *before = states
        flag = ops.squeeze(on, 0)
        shown = [ops.where(flag, item, item) for item in items[1:]]
        results = b.inline(op.body, [*before, *shown, *operands[first_fixed:]])
        after = [ops.where(flag, new, old) for new, old in zip(results, before, strict=False)]
        return [on & items[0], *after], results[op.states :]

    ticks = ops.broadcast_to(true, scanned[0].shape[:1])
    states = [true, *operands[: op.states]]
    last, joined = ops.scan(step, states, [ticks, *scanned], op.reverse, op.keeps_state)
    return [*last[1:], *joined]


def _is_fragile(op: ops.Scan) -> bool:
    body, after = op.body, op.body.outputs[: op.states]
    states, items = body.inputs[: op.states], body.inputs[op.states : op.states + op.scanned]
    read = {x for node in body.nodes for x in node.inputs}
    carried, stepped = downstream(body, states), downstream(body, items)
    inner = (node.op for graph in with_bodies(body) for node in graph.nodes)
    nests = any(isinstance(part, ops.Scan) for part in inner)
    stretches = any(
        x in stepped and x.shape != node.outputs[0].shape
        for node in body.nodes
        if isinstance(node.op, _STRETCHING) and carried.isdisjoint(node.inputs)
        for x in node.inputs
    )
    is_idle = not read.issuperset(states) or not (carried | stepped).issuperset(after)
    return stretches or is_idle or stepped.isdisjoint(after if after or nests else body.outputs)


@workaround(STATES, "scan-unseen-size", ops.Scan, seen_in="0.23.9")
def show_sizes(site: Site[ops.Scan], *operands: Value) -> Outcome:
    """A further state for each size that the body names, and that no input has as an extent.

    tract finds a body's symbols from its inputs alone, and cannot take `N * T` apart.
    """
    op, b = site.op, site.b
    read = {x for node in op.body.nodes for x in node.inputs}
    extents = {extent for x in op.body.inputs if x in read for extent in x.shape}
    named = map(dims.of_atom, sorted(op.symbols() | dims.symbols_of(extents), key=str))
    sizes = [size for size in named if size not in extents]
    if not sizes:
        return None
    count, first_fixed = len(sizes), op.states + op.scanned

    def step(states: list[Value], items: list[Value]) -> tuple[list[Value], list[Value]]:
        results = b.inline(op.body, [*states[count:], *items, *operands[first_fixed:]])
        return [*(-x for x in states[:count]), *results[: op.states]], results[op.states :]

    states = [*(ops.iota(b, size, dtype=F32) for size in sizes), *operands[: op.states]]
    scanned = operands[op.states : first_fixed]
    last, joined = ops.scan(step, states, scanned, op.reverse, op.keeps_state)
    return [*last[count:], *joined]


@workaround(STATES, "scan-without-steps", ops.Scan, seen_in="0.23.9")
def keep_initial_states(site: Site[ops.Scan], *operands: Value) -> Outcome:
    """With no steps, tract does not give the initial states back."""
    op = site.op
    length = operands[op.states].shape[0]
    if not op.states or dims.at_least(length, 1):
        return None
    results = site.rebuilt(operands)
    ran = site.b.extents(length) > 0
    last = [
        ops.where(ran, new, old) for new, old in zip(results, operands[: op.states], strict=False)
    ]
    return [*last, *results[op.states :]]


@workaround(ANALYSED, "reshape-in-scan", ops.Reshape, seen_in="0.23.9")
def pin_reshape(site: Site[ops.Reshape], x: Value) -> Outcome:
    """tract pushes a reshape through a product and back without end, but not over a gather."""
    merges = [n for n in x.shape if n != 1] != [n for n in site.op.shape if n != 1]
    if not isinstance(site.parent, ops.Scan) or not merges:
        return None

    def pinned(value: Value) -> Value:
        axis = next(axis for axis, n in enumerate(value.shape) if n != 1)
        return ops.gather(value, ops.iota(site.b, value.shape[axis]), axis)

    return pinned(*site.rebuilt([pinned(x)]))


@workaround(ANALYSED, "broadcast-in-scan", ops.Broadcast, ops.Tile, seen_in="0.23.9")
def broadcast_by_gather(site: Site[Op], x: Value) -> Outcome:
    """tract can move axes around a broadcast without end."""
    shape = site.result.shape
    grown = [axis for axis, extent in enumerate(shape) if extent != x.shape[axis]]
    if (
        not isinstance(site.parent, ops.Scan)
        or x.type.size == 1
        or any(x.shape[a] != 1 for a in grown)
    ):
        return None
    for axis in grown:
        x = ops.gather(x, ops.broadcast_to(site.b.extents(0), [shape[axis]]), axis)
    return x


@workaround(ANALYSED, "scan-over-constant", ops.Scan, seen_in="0.23.9")
def hide_constant(site: Site[ops.Scan], *operands: Value) -> Outcome:
    """tract shows a body the whole of a scanned constant at every step.

    It never folds a scan while it loads a model, and later removes one of a single step.
    """
    op, hidden = site.op, list(operands)
    if operands[op.states].shape[0] == 1 and not op.keeps_state:
        return None
    for i in range(op.states, op.states + op.scanned):
        if site.original.inputs[i] not in site.analysis(varying) and 0 not in operands[i].shape:
            _, (same,) = ops.scan(lambda _, items: ([], items), [], [ops.unsqueeze(operands[i], 0)])
            hidden[i] = ops.squeeze(same, 0)
    return None if tuple(hidden) == operands else site.rebuilt(hidden)


def varying(graph: Graph) -> set[Value]:
    """What tract cannot take for a constant while it loads. Of a body, only the first input is."""
    sources: Sequence[Value] = graph.inputs if graph.input_names else graph.inputs[:1]
    scanned = (y for node in graph.nodes if isinstance(node.op, ops.Scan) for y in node.outputs)
    return downstream(graph, [*sources, *scanned])
