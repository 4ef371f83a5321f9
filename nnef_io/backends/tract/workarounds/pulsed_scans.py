"""Makes a recurrence go on from pulse to pulse, and start afresh with each whole signal.

tract either clears a scan's state at every call, or never. So the state is kept, and the scan
itself goes back to the initial one at the first frame, which a pulsed model sees only once.
"""

from __future__ import annotations

from collections.abc import Collection, Sequence
from dataclasses import replace
from functools import reduce

from nnef_io import ops
from nnef_io.backends.nnef.fragments import FragmentCall
from nnef_io.backends.tract.stages import RECURRENCES, rule
from nnef_io.ir import dims
from nnef_io.ir.builder import Builder
from nnef_io.ir.dims import Symbol
from nnef_io.ir.graph import Graph, Node, Value, live_nodes, with_bodies
from nnef_io.ir.rewrite import Sweep
from nnef_io.ir.rules import Outcome, Rule, Site
from nnef_io.ir.types import F32


@rule(RECURRENCES, "pulsed-recurrence", ops.Scan, FragmentCall, needs=(ops.Scan,))
def restart_at_first_frame(site: Site[ops.Scan | FragmentCall], *operands: Value) -> Outcome:
    """Make a scan keep its state between calls, and reset it at a signal's first frame. tract
    either always clears a state, which breaks pulsing, or never, which breaks a second signal.
    """
    op = site.op
    if site.parent:
        return None
    scans = _scans_to_restart(site.node, site, site.analysis(_reversed_symbols))
    if not scans:
        return None
    if isinstance(op, ops.Scan):
        return _restarting(site.b, op, operands)

    def in_fragment(inner: Site[ops.Scan], *operands: Value) -> Outcome:
        return _restarting(inner.b, inner.op, operands) if inner.original in scans else None

    body = Sweep(op.body, [Rule("pulsed-recurrence", (ops.Scan,), in_fragment)], site.report).run()
    return site.b.apply_all(replace(op, body=body), *operands)


def _scans_to_restart(
    node: Node, site: Site[ops.Scan | FragmentCall], backwards: Collection[Symbol]
) -> list[Node]:
    """Return the scans to rewrite: the node itself, or those in the fragment that it calls.

    A scan whose last state is used is left out, because tract cannot pulse it.
    """
    nodes, read = [node], [y for y in node.outputs if site.uses(y)]
    if isinstance(node.op, FragmentCall):
        body = node.op.body
        read = [inner for y, inner in zip(node.outputs, body.outputs, strict=True) if y in read]
        nodes = live_nodes(body.nodes, read)
        read += (x for inner in nodes for x in inner.inputs)
    return [
        scan
        for scan in nodes
        if isinstance(op := scan.op, ops.Scan) and not _needs_no_restart(op, scan.inputs)
        if not any(last in read for last in scan.outputs[: op.states])
        if any(not size.measured and size not in backwards for size in _step_symbols(scan))
    ]


def _needs_no_restart(op: ops.Scan, operands: Sequence[Value]) -> bool:
    """Tell whether a scan already pulses correctly.

    It does if it has one input and no state, or keeps its state and scans no added broadcast.
    """
    if not op.keeps_state:
        return (op.states, op.scanned) == (0, 1)
    first = operands[op.states].producer
    return op.scanned == 1 or not (first and isinstance(first.op, ops.Broadcast))


def _step_symbols(node: Node) -> set[Symbol]:
    """Return the symbols on which a scan's number of steps depends."""
    assert isinstance(node.op, ops.Scan)
    return dims.symbols_of(node.inputs[node.op.states].shape[:1])


def _reversed_symbols(graph: Graph) -> set[Symbol]:
    """Return the symbols along which some scan runs backwards, which rules out pulsing them."""
    nodes = (node for inner in with_bodies(graph) for node in inner.nodes)
    reverse = (node for node in nodes if isinstance(node.op, ops.Scan) and node.op.reverse)
    return {size for node in reverse for size in _step_symbols(node)}


def _restarting(b: Builder, op: ops.Scan, operands: Sequence[Value]) -> Sequence[Value]:
    """Build the scan with aligned inputs, and with states that reset only at the first frame."""
    first_fixed = op.states + op.scanned
    initial, scanned = operands[: op.states], operands[op.states : first_fixed]
    is_first = _is_first_frame(scanned)
    if len(scanned) > 1:  # tract aligns the delays of a selection's operands, but not of a scan's
        scanned = tuple(ops.where(ops.on_axis(is_first, 0, x.rank), x, x) for x in scanned)
    if op.keeps_state or not op.states:
        return b.apply_all(op, *initial, *scanned, *operands[first_fixed:])

    def step(states: list[Value], rows: list[Value]) -> tuple[list[Value], list[Value]]:
        flag = rows.pop()
        before = [
            ops.where(ops.reshape(flag, [1] * state.rank), first, state)
            for first, state in zip(initial, states, strict=True)
        ]
        results = b.inline(op.body, [*before, *rows, *operands[first_fixed:]])
        return results[: op.states], results[op.states :]

    flags = ops.on_axis(is_first, 0, max(initial[0].rank, 1))
    last, joined = ops.scan(step, initial, [*scanned, flags], keeps_state=True)
    return [*last, *joined]


def _is_first_frame(scanned: Sequence[Value]) -> Value:
    """Return a bool vector that is true only at the signal's first frame.

    Its values do not depend on `scanned`, but it is computed from them to get the same delay.
    """
    sums = (ops.flatten(ops.reduce("sum", ops.cast(x, F32), range(1, x.rank))) for x in scanned)
    ones = ops.maximum(ops.cast(reduce(Value.__add__, sums) > 0, F32), 1)
    return ops.narrow(ops.pad_axis(ones, 0, 1, 0), 0, 0, ones.shape[0]) < ones
