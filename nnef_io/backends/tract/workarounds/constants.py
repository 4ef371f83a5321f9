"""Hides a constant behind a scan, where tract would go wrong after folding it.

tract folds every operation on constants but a scan. A scan of one step hides a value while the
model loads, and is removed afterwards. A scan with a state and two steps hides it for good.
"""

from __future__ import annotations

from collections.abc import Sequence

from nnef_io import ops
from nnef_io.backends.tract.operations import SingleStep
from nnef_io.backends.tract.stages import ANALYZE, MERGE
from nnef_io.backends.tract.workarounds import workaround
from nnef_io.ir.builder import Builder
from nnef_io.ir.graph import Graph, Value, downstream
from nnef_io.ir.rules import Outcome, Site
from nnef_io.ir.types import I64


def hidden_while_loading(x: Value) -> Value:
    """Return `x` through a scan of one step, which tract removes once the model has loaded."""
    _, (same,) = ops.scan(lambda _, rows: ([], rows), [], [ops.unsqueeze(x, 0)])
    return ops.squeeze(same, 0)


def hidden_zero(b: Builder) -> Value:
    """Return `[0]` as an i64 tensor whose value tract learns only when the model runs."""
    zeros, start = hidden_while_loading(b.constant([0, 0], I64)), b.constant([0], I64)
    (total,), _ = ops.scan(lambda before, x: ([before[0] + x[0]], []), [start], [zeros])
    return total


def varying(graph: Graph) -> set[Value]:
    """Return the values that tract cannot take for constants while it loads the model.

    Of a body's inputs, only the first is sure to vary.
    """
    sources: Sequence[Value] = graph.inputs if graph.input_names else graph.inputs[:1]
    scanned = (y for node in graph.nodes if isinstance(node.op, ops.Scan) for y in node.outputs)
    return downstream(graph, [*sources, *scanned])


@workaround(ANALYZE, "scan-over-constant", ops.Scan, seen_in="0.23.9")
def hide_scanned_constant(site: Site[ops.Scan], *operands: Value) -> Outcome:
    """Hide a scanned constant in a one-step scan, or tract gives every step the whole constant."""
    op, hidden = site.op, list(operands)
    if isinstance(op, SingleStep) or (operands[op.states].shape[0] == 1 and not op.keeps_state):
        return None
    for i in range(op.states, op.states + op.scanned):
        if site.original.inputs[i] not in site.analysis(varying) and 0 not in operands[i].shape:
            hidden[i] = hidden_while_loading(operands[i])
    return None if tuple(hidden) == operands else site.rebuilt(hidden)


@workaround(MERGE, "constant-length", ops.Measure, seen_in="0.23.9")
def keep_length_unknown(site: Site[ops.Measure], length: Value) -> Outcome:
    """Add a hidden zero to a range's length, as tract forgets its symbol if it becomes constant.

    It can become constant after loading, through `x * 0` or when the host program fixes symbols.
    """
    shared = site.state(_SharedZero)
    if shared.zero is None:
        shared.zero = ops.squeeze(hidden_zero(site.b), 0)
    return site.rebuilt([length + shared.zero])


class _SharedZero:
    """The one hidden zero that all the ranges of a graph read."""

    zero: Value | None = None
