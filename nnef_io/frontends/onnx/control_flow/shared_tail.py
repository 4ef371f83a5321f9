"""Moves a final matmul (a *tail*) that both branches of an If share after it, to run only once.

    if c: a @ w  else: b @ w    ->    (if c: a  else: b) @ w

In a merged decoder, that is the matmul with the whole vocabulary, the largest of a step.
"""

from __future__ import annotations

from dataclasses import replace

from nnef_io import ops
from nnef_io.ir.graph import Graph, Node, Value, ancestry, live_nodes


def shared_tails(first: Graph, second: Graph) -> dict[int, Node]:
    """Return the first branch's last node for each output that both compute by the same matmul."""
    found = {}
    for position, (x, y) in enumerate(zip(first.outputs, second.outputs, strict=True)):
        ours, theirs = x.producer, y.producer
        if not (ours in first.nodes and theirs in second.nodes and ours and theirs):
            continue
        is_alike = isinstance(ours.op, ops.MatMul) and ours.op == theirs.op
        if is_alike and _is_same_constant(ours.inputs[1], theirs.inputs[1]):
            found[position] = ours
    return found


def without_tails(graph: Graph, tails: dict[int, Node]) -> Graph:
    """Return a branch that gives the left operands of these matmuls in place of their results."""
    outputs = [
        y.producer.inputs[0] if y.producer and position in tails else y
        for position, y in enumerate(graph.outputs)
    ]
    return replace(graph, nodes=live_nodes(graph.nodes, outputs), outputs=outputs)


def finished(tail: Node, x: Value) -> Value:
    """Apply the shared matmul `tail` to `x`, the operand that the If has selected."""
    weights = tail.inputs[1]
    (weights,) = x.builder.inline(Graph([], ancestry(weights)[0], [weights]), [])
    return x.builder.apply(tail.op, x, weights)


def _is_same_constant(x: Value, y: Value) -> bool:
    """Tell whether two values are one stored tensor, perhaps transposed or reshaped alike."""
    while x.producer and y.producer and x.producer.op == y.producer.op:
        if not isinstance(x.producer.op, ops.Transpose | ops.Reshape):
            return False
        x, y = x.producer.inputs[0], y.producer.inputs[0]
    if x.data is None or y.data is None:
        return False
    return x.data.storage is y.data.storage and x.type == y.type
