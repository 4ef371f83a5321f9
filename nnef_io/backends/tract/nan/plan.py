"""Follows NaN and infinity through a graph, and chooses the layers whose operands are checked."""

from __future__ import annotations

from collections.abc import Callable, Collection, Sequence

from nnef_io import ops
from nnef_io.backends.tract.nan.ranges import (
    ANYTHING,
    FINITE,
    Cause,
    FloatRange,
    range_of_constant,
    range_of_results,
)
from nnef_io.ir.composite import Composite
from nnef_io.ir.graph import Graph, Nested, Node, Value, with_bodies
from nnef_io.ir.op import Op
from nnef_io.ops.attention import Attention
from nnef_io.ops.quantized import FakeQuantize
from nnef_io.ops.recurrent import Recurrence

LAYERS = ops.MatMul, ops.Conv, ops.Deconv, Attention, Recurrence
_LOSING = {*map(ops.Unary, ("relu", "sigmoid", "tanh")), *map(ops.Binary, ("min", "max"))}
_CORRECT_COMPOSITES = (
    ops.Softmax, ops.LogSoftmax, ops.Softplus, ops.Mish, ops.Resize, ops.Quantize, FakeQuantize,
    ops.GridSample,
)  # fmt: skip
"""These composites treat NaN as onnxruntime does, although one of their steps loses it."""
_CHECK_COST = 4
"""A check has about as many nodes as this many exact forms."""
_LOOP_STEPS = 10
"""The number of steps that a loop is assumed to take, when costs are compared."""


def loses_nan(op: Op, operands: Sequence[Value]) -> bool:
    """Say whether tract can give an ordinary number where this operation meets NaN."""
    if all(x.dtype.kind != "f" for x in operands):
        return False
    if isinstance(op, ops.Gelu):
        return op.approximate
    if isinstance(op, Composite):
        if isinstance(op, _CORRECT_COMPOSITES):
            return False
        graphs = with_bodies(op.body(*(x.type for x in operands)))
        return any(loses_nan(node.op, node.inputs) for graph in graphs for node in graph.nodes)
    if isinstance(op, ops.Cast):
        return op.to.kind == "i" and op.to.itemsize >= 4
    return op in _LOSING or isinstance(op, ops.ArgReduce) or depends_on_order(op)


def depends_on_order(op: Op) -> bool:
    """Tell whether onnxruntime keeps or drops NaN in `op` depending on its position."""
    if isinstance(op, ops.Reduce | ops.Pool):
        return op.name in ("min", "max")
    if isinstance(op, ops.ScatterElements | ops.ScatterND):
        return op.reduction in ("min", "max")
    return isinstance(op, ops.TopK)


class Flow:
    """Computes the range of every float in a graph and its bodies, and the cost of handling NaN.

    Only the layers in `checkable` may be given a check.
    """

    def __init__(
        self, graph: Graph, inputs: Sequence[FloatRange], checkable: Collection[Node]
    ) -> None:
        self.checked: set[Node] = set()
        """The layers that raise an error unless their operands are finite."""
        self.costs: dict[Node, int] = {}
        """The cost of each node's check or exact form, where a simple exact form costs 1."""
        self._checkable = checkable
        self._ranges: dict[Value, FloatRange] = {}
        self._follow(graph, inputs, 1)

    def of(self, x: Value) -> FloatRange:
        """Return the range of a value. One that was made after the analysis may hold anything."""
        if x.dtype.kind != "f":
            return FINITE
        if x.is_constant and x not in self._ranges:
            self._ranges[x] = range_of_constant(x)
        return self._ranges.get(x, ANYTHING)

    def _follow(self, graph: Graph, inputs: Sequence[FloatRange], repeats: int) -> None:
        """Record the range of each float in a graph that is assumed to run `repeats` times."""
        self._ranges.update(zip(graph.inputs, inputs, strict=True))
        for node in graph.nodes:
            if isinstance(node.op, Nested):
                self._ranges.update(zip(node.outputs, self._of_loop(node), strict=True))
            elif any(x.dtype.kind == "f" for x in (*node.inputs, *node.outputs)):
                self._ranges.update(dict.fromkeys(node.outputs, self._of_node(node, repeats)))

    def _of_node(self, node: Node, repeats: int) -> FloatRange:
        """Return the range of a node's results, and record its check and its cost, if any."""
        operands = [self.of(x) for x in node.inputs]
        self.checked.discard(node)
        if node in self._checkable and max(x.not_finite for x in operands) == Cause.INPUT:
            self.checked.add(node)
            self.costs[node] = repeats * _CHECK_COST
            operands = [FINITE] * len(operands)
        if any(x.not_finite for x in operands) and loses_nan(node.op, node.inputs):
            steps = _LOOP_STEPS if isinstance(node.op, Recurrence) else 1
            self.costs[node] = repeats * (_CHECK_COST if depends_on_order(node.op) else steps)
        if all(y.dtype.kind != "f" for y in node.outputs):
            return FINITE
        return range_of_results(node, operands)

    def _of_loop(self, node: Node) -> list[FloatRange]:
        """Return the ranges of a loop's results, by following its body until they stop growing.

        A state's `low` and `high` are made infinite at once, or they could grow in every round.
        """
        op = node.op
        assert isinstance(op, Nested)
        states = op.states if isinstance(op, ops.Scan) else 0
        inputs = [self.of(x) for x in node.inputs]
        while True:
            for index, x in enumerate(op.body.inputs):
                if index < states:
                    after = self._ranges.get(op.body.outputs[index], FINITE)
                    inputs[index] = inputs[index].union(after).union(FINITE)
                inputs[index] = inputs[index].union(self._ranges.get(x, inputs[index]))
            if inputs == [self._ranges.get(x) for x in op.body.inputs]:
                results = [self.of(y) for y in op.body.outputs]
                return [*map(FloatRange.union, inputs[:states], results), *results[states:]]
            self._follow(op.body, inputs, _LOOP_STEPS)


def cheapest_flow(graph: Graph) -> Flow:
    """Analyze the graph with and without checks on its layers, and return the cheaper plan."""
    tested = _upstream(graph, _tests_for_nan)
    causes = [Cause.MODEL if x in tested else Cause.INPUT for x in graph.inputs]
    inputs = [FloatRange(nan=cause, infinity=cause) for cause in causes]
    exact = Flow(graph, inputs, ())
    has_input = any(x.dtype.kind == "f" and x not in tested for x in graph.inputs)
    if not has_input or sum(exact.costs.values()) <= _CHECK_COST:
        return exact
    needed = _upstream(graph, exact.costs.__contains__)
    nodes = (node for inner in with_bodies(graph) for node in inner.nodes)
    layers = (node for node in nodes if isinstance(node.op, LAYERS))
    useful = {node for node in layers if node in exact.costs or not needed.isdisjoint(node.outputs)}
    return min(exact, Flow(graph, inputs, useful), key=lambda flow: sum(flow.costs.values()))


def _tests_for_nan(node: Node) -> bool:
    """Say whether a node is `is_nan(x)` or `x == x`.

    Exporters test attention weights that way for rows that are wholly masked. That does not show
    that the model expects NaN in its inputs, so it does not count.
    """
    compares = node.op in (ops.Binary("eq"), ops.Binary("ne"))
    if not (node.op == ops.Unary("is_nan") or (compares and node.inputs[0] is node.inputs[1])):
        return False
    x = node.inputs[0]
    return not (x.rank > 2 and x.producer and isinstance(x.producer.op, ops.Softmax))


def _upstream(graph: Graph, is_goal: Callable[[Node], bool]) -> set[Value]:
    """Return the floats that can reach a node for which `is_goal` holds.

    If such a node is in a loop, every float of that loop counts.
    """
    found: set[Value] = set()
    for node in reversed(graph.nodes):
        bodies = with_bodies(node.op.body) if isinstance(node.op, Nested) else []
        nodes = [node, *(inner for body in bodies for inner in body.nodes)]
        if any(map(is_goal, nodes)) or not found.isdisjoint(node.outputs):
            found.update(x for inner in nodes for x in inner.inputs if x.dtype.kind == "f")
            found.update(y for body in bodies for y in body.outputs)
    return found
