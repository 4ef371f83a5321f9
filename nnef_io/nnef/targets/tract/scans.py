"""Puts a scan into a form that tract loads, and runs rightly."""

from __future__ import annotations

from collections.abc import Collection, Sequence

from nnef_io import dims, ops
from nnef_io.ir.graph import Graph, Value
from nnef_io.ir.types import BOOL
from nnef_io.ops.recurrent import Recurrence


def fitted(op: ops.Scan, operands: Sequence[Value], varying: Collection[Value]) -> list[Value] | None:
    """The scan's results by other nodes, unless it is fit. `varying` depends on the inputs."""
    first_fixed = op.states + op.scanned
    states, scanned = operands[: op.states], operands[op.states : first_fixed]
    b, length = scanned[0].builder, scanned[0].shape[0]
    if length == 1 and not op.states and not op.body.nodes:
        return None
    if length != 1 and not all(x in varying for x in scanned):
        scanned = [x if x in varying else _hidden(x) for x in scanned]
        return list(b.apply_all(op, *states, *scanned, *operands[first_fixed:]))
    if idle := _idle_states(op):
        return _with_ticks(op, operands, idle)
    if not op.states or dims.at_least(length, 1):
        return None
    results = b.apply_all(op, *operands)
    ran = b.extents(length) > 0  # with no steps, tract does not give the initial states back
    last = [ops.where(ran, new, old) for new, old in zip(results, states, strict=False)]
    return [*last, *results[op.states :]]


def _hidden(x: Value) -> Value:
    """The same items, which tract no longer takes for a constant.

    It would show a scan's body the whole of a constant at every step. It never folds a scan while
    it loads a model, and later removes one of a single step.
    """
    _, (same,) = ops.scan(lambda _, items: ([], items), [], [ops.unsqueeze(x, 0)])
    return ops.squeeze(same, 0)


def _idle_states(op: ops.Scan) -> list[int]:
    """The states that must be tied to a scanned tensor. `op.states` stands for a new one.

    tract drops the inputs that a body does not read, and then misses them. It also needs each
    new state to be no constant, and a state in a scan that holds another.
    """
    body = op.body
    read = {x for node in body.nodes for x in node.inputs}
    moving = _downstream(body, body.inputs[: op.states + op.scanned])
    stepped = _downstream(body, body.inputs[op.states : op.states + op.scanned])
    idle = [i for i in range(op.states) if body.inputs[i] not in read or body.outputs[i] not in moving]
    nests = any(isinstance(node.op, ops.Scan | Recurrence) for node in body.nodes)
    ticking = body.outputs[: op.states] if op.states or nests else body.outputs
    return idle if idle or not stepped.isdisjoint(ticking) else [op.states]


def _downstream(graph: Graph, sources: Sequence[Value]) -> set[Value]:
    reached = set(sources)
    for node in graph.nodes:
        if not reached.isdisjoint(node.inputs):
            reached.update(node.outputs)
    return reached


def _with_ticks(op: ops.Scan, operands: Sequence[Value], idle: Sequence[int]) -> list[Value]:
    """The scan, with a further scanned tensor of logicals that select each idle state's new value."""
    b, first_fixed = operands[0].builder, op.states + op.scanned
    true, scanned = b.constant([True], BOOL), operands[op.states : first_fixed]

    def step(states: list[Value], items: list[Value]) -> tuple[list[Value], list[Value]]:
        results = b.inline(op.body, [*states[: op.states], *items[1:], *operands[first_fixed:]])
        after, tick = [*results[: op.states], true], ops.squeeze(items[0], 0)
        tied = [ops.where(tick, after[i], x) if i in idle else after[i] for i, x in enumerate(states)]
        return tied, results[op.states :]

    first = [*operands[: op.states], *[true] * (op.states in idle)]
    ticks = ops.broadcast_to(true, scanned[0].shape[:1])
    last, joined = ops.scan(step, first, [ticks, *scanned], op.reverse)
    return [*last[: op.states], *joined]
