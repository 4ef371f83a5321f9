"""Limits the size of unrolled loops, inlined fragments and stored tables of positions.

Each size is counted for the whole graph, before anything of that size is built.
"""

from __future__ import annotations

import math
from functools import cache

from nnef_io import ops
from nnef_io.advice import Option, either
from nnef_io.backends.khronos import reductions
from nnef_io.errors import UnsupportedError
from nnef_io.ir.composite import Composite
from nnef_io.ir.graph import Graph, Nested, Node, Value
from nnef_io.ir.op import Op
from nnef_io.ir.report import RewriteReport
from nnef_io.ir.rules import Outcome, Site, rewrite
from nnef_io.syntax.limits import MAX_INLINED

MOST_STEPS = 4096
MOST_UNROLLED = 250_000
LONGEST_TABLE = 2**24  # all the positions that f32 can tell apart
ALL_TABLES = 2**26

_SMALLER = either(Option("target", "tract"), "smaller inputs")


def check_unrolled(graph: Graph, report: RewriteReport) -> None:
    """Refuse each loop or TopK whose unrolled form would take the graph past the limits."""
    count, total = _SizeCounter(), 0
    for node in graph.nodes:
        if not (steps := count.steps(node)):
            continue
        if steps > MOST_STEPS:
            need = f"{steps:,} steps, where the limit is {MOST_STEPS:,} steps"
        elif (reached := total + count.operations(node)) > MOST_UNROLLED:
            need = f"{reached:,} operations in all, where the limit is {MOST_UNROLLED:,} operations"
        else:
            total = reached
            continue
        reason = f"Khronos NNEF has no loops, and unrolling this node would take {need}."
        report.block(node, node.origin, UnsupportedError(reason, _SMALLER))


def check_inlined(report: RewriteReport, graph: Graph) -> Graph:
    """Refuse the call at which the inlined fragments would pass our reader's limit."""
    count, total = _SizeCounter(), 0
    for node in graph.nodes:
        total += count.operations(node) if isinstance(node.op, Nested) else 0
        if total > MAX_INLINED:
            reason = f"The graph's fragments would expand to over {MAX_INLINED:,} operations."
            report.block(node, node.origin, UnsupportedError(reason, _SMALLER))
            break
    return graph


class _SizeCounter:
    """Counts the operations and steps of nodes, visiting each body only once."""

    def __init__(self) -> None:
        self._operations = cache(lambda body: sum(map(self.operations, body.nodes)))
        self._steps = cache(lambda body: max(map(self.steps, body.nodes), default=0))

    def operations(self, node: Node) -> int:
        if body := _body(node):
            return max(_rounds(node), 1) * (1 + self._operations(body))
        return 1 + reductions.ROUND_OPERATIONS * _rounds(node)

    def steps(self, node: Node) -> int:
        """Return the number of steps of the longest loop in the node."""
        return max(_rounds(node), self._steps(body) if (body := _body(node)) else 0)


def _body(node: Node) -> Graph | None:
    if isinstance(node.op, Composite):
        return node.op.body(*(x.type for x in node.inputs))
    return node.op.body if isinstance(node.op, Nested) else None


def _rounds(node: Node) -> int:
    """Return how many times a loop or a TopK is unrolled, and 0 for any other node."""
    op = node.op
    if not isinstance(op, ops.Scan | ops.TopK) or not all(x.type.is_fixed for x in node.inputs):
        return 0
    if isinstance(op, ops.Scan):
        return node.inputs[op.states].type.fixed_shape[0]
    return reductions.rounds(op, node.inputs[0])


@rewrite("tables", ops.Iota, ops.Reverse, ops.ScatterElements, ops.ScatterND)
def count_tables(site: Site[Op], *operands: Value) -> Outcome:
    """Add up the sizes of the tables that later rules store, and refuse a node past the limits."""
    count, total = _table(site.op, site.result, *operands), site.state(_Total, across_bodies=True)
    if count > LONGEST_TABLE or total.elements + count > ALL_TABLES:
        raise UnsupportedError(
            f"Khronos NNEF would need a stored table of {count:,} elements here. The limits are "
            f"{LONGEST_TABLE:,} for one table and {ALL_TABLES:,} for all.",
            _SMALLER,
        )
    total.elements += count
    return None


class _Total:
    elements = 0


def _table(op: Op, y: Value, *operands: Value) -> int:
    """Return how many positions must be stored as a constant to compute this node."""
    shape = y.type.fixed_shape
    if isinstance(op, ops.ScatterND):
        return math.prod(shape[: operands[1].type.fixed_shape[-1]])
    return shape[op.axis if isinstance(op, ops.Reverse | ops.ScatterElements) else 0]
