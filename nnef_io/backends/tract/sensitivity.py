"""Finds the floats in which an error in the last bit can make a later result jump, as 1 to 0.

Those are the ones that reach a discontinuous operation: a comparison, a rounding or a ranking.
"""

from __future__ import annotations

import math
from collections.abc import Sequence

from nnef_io import ops
from nnef_io.backends.nnef.fragments import FragmentCall
from nnef_io.backends.tract.operations import Einsum, Native
from nnef_io.backends.tract.quantized import rounds_exact_quotient
from nnef_io.ir.composite import COMPOSITES
from nnef_io.ir.graph import Graph, Node, Value
from nnef_io.ir.op import Op, Trait
from nnef_io.ir.rules import Site
from nnef_io.ops.elementwise import COMPARISONS

_ROUNDINGS = tuple(map(ops.Unary, ("floor", "ceil", "round_even", "sign")))
_LAYERS = ops.MatMul, ops.Conv, ops.Deconv, Einsum, Native, FragmentCall
# A float is ROUNDED if it reaches a rounding or an equality test, and COMPARED if another test or a
# ranking. It is BEFORE_A_LAYER if one of `_LAYERS`, which can be exact, lies in between. With two
# layers in between it is 0, as the last bits then depend on each runtime's order of summation.
BEFORE_A_LAYER, COMPARED, ROUNDED = 1, 2, 3


class _Sensitivity:
    """Finds how much the last bit of each float matters, in a graph and its bodies."""

    def __init__(self, graph: Graph) -> None:
        self.levels: dict[Value, int] = {}
        self._visited: dict[Graph, Sequence[int]] = {}
        self._visit(graph, [0] * len(graph.outputs))

    def of(self, x: Value) -> int:
        return self.levels.get(x, 0)

    def _raise(self, values: Sequence[Value], levels: Sequence[int]) -> None:
        """Raise the sensitivity of each float among `values` to at least its entry in `levels`."""
        for x, level in zip(values, levels, strict=True):
            if level > self.of(x) and x.dtype.kind == "f":
                self.levels[x] = level

    def _visit(self, graph: Graph, outputs: Sequence[int]) -> None:
        """Pass the outputs' sensitivities back through a graph, if they have changed."""
        self._raise(graph.outputs, outputs)
        known = [self.of(y) for y in graph.outputs]
        if self._visited.get(graph) != known:
            self._visited[graph] = known
            for node in reversed(graph.nodes):
                self._raise(node.inputs, self._of_operands(node))

    def _of_operands(self, node: Node) -> list[int]:
        """Return the sensitivity of each of a node's operands, given those of its results."""
        op, results = node.op, [self.of(y) for y in node.outputs]
        if isinstance(op, ops.Scan):
            return self._of_scan_operands(op, results)
        level = max(results)
        if own := _discontinuity(node):
            level = own
        elif isinstance(op, _LAYERS) and not _is_activation(op):
            level = BEFORE_A_LAYER if level > BEFORE_A_LAYER else 0
        if isinstance(op, FragmentCall) and not _is_activation(op):
            self._visit(op.body, [0] * len(results))
            return [max(level, self.of(x)) for x in op.body.inputs]
        return [level] * len(node.inputs)

    def _of_scan_operands(self, op: ops.Scan, results: list[int]) -> list[int]:
        """Return the sensitivities of a scan's operands, revisiting its body until they settle."""
        body = op.body
        self._visit(body, [0] * (len(body.outputs) - len(results)) + results)
        while True:
            before = [self.of(x) for x in body.inputs]
            self._visit(body, before[: op.states] + [0] * (len(body.outputs) - op.states))
            if before == [self.of(x) for x in body.inputs]:
                return before


def _discontinuity(node: Node) -> int:
    """Return the sensitivity of a discontinuous node's operands, and 0 for any other node."""
    op = node.op
    if isinstance(op, ops.Binary) and op.name in COMPARISONS:
        x, y = node.inputs
        tests_if_finite = x is y or any(z.scalar in (math.inf, -math.inf) for z in (x, y))
        if tests_if_finite:
            return 0
        return ROUNDED if op.name in ("eq", "ne") else COMPARED
    if op in _ROUNDINGS or (isinstance(op, ops.Cast) and op.to.kind != "f"):
        return ROUNDED
    if rounds_exact_quotient(node):
        return COMPARED
    is_top_k = isinstance(op, Native) and op.name == "tract_core_topk"
    return COMPARED if is_top_k or isinstance(op, ops.ArgReduce) else 0


def _is_activation(op: Op) -> bool:
    """Tell whether `op` calls an activation function, which is continuous even if it compares."""
    if isinstance(op, Native):
        return op.name == "leaky_relu"
    kind = COMPOSITES.get(op.name) if isinstance(op, FragmentCall) else None
    return kind is not None and Trait.ELEMENTWISE in kind.traits


def sensitivity(site: Site[Op]) -> int:
    """Return how much the last bit of the node's result matters, from 0 up to `ROUNDED`."""
    return site.analysis(_Sensitivity, across_bodies=True).of(site.original.outputs[0])
