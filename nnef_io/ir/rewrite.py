"""Applies rewrite rules to every node of a graph, in one walk from the inputs to the outputs."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from typing import Any, TypeVar

from nnef_io.errors import GraphError, UnsupportedError
from nnef_io.ir.builder import Builder
from nnef_io.ir.graph import Graph, Nested, Node, Origin, Value, live_nodes, with_bodies
from nnef_io.ir.op import Op
from nnef_io.ir.report import RewriteReport
from nnef_io.ir.rules import Declined, Rule

_T = TypeVar("_T")


def _counted_as(value: Value) -> Hashable:
    """Return the key under which a value's uses are counted. Views of a constant share one."""
    return value if value.data is None else value.data.storage


class Sweep:
    """One walk over a graph with a list of rules. It is also the `Site` that those rules get.

    The given graph is not changed. The nodes that a rule builds are visited next, so one rewrite
    can lead to another, but a rule is never offered a copy of the node that it has just replaced.
    Use counts serve only the rules' conditions: a node is kept if an output needs it.
    """

    b: Builder
    graph: Graph
    parent: Nested | None
    node: Node
    original: Node

    def __init__(
        self, graph: Graph, rules: Sequence[Rule], report: RewriteReport, target: Any = None
    ) -> None:
        self.changed = self.declined = False
        self.report = report
        self.target = target
        self.applied: list[tuple[Origin, Rule]] = []
        self._graphs = with_bodies(graph)
        self._rules = rules
        self._rules_for: dict[Op, list[Rule]] = {}
        # For a copy that a rule made of its own node: the original, and the rules to skip.
        self._repeated: dict[Node, tuple[Node, list[Rule]]] = {}
        self._replaced: dict[Value, Value] = {}
        self._bodies: dict[Graph, Graph] = {}
        self._analyses: dict[tuple[Callable[[Graph], Any], Graph], Any] = {}
        self._states: dict[tuple[Callable[[], Any], Graph | None], Any] = {}
        self._origin: Origin | None = None

    @cached_property
    def _uses(self) -> Counter[Hashable]:
        """The number of uses of each value, counted on demand since many sweeps change nothing."""
        operands = (x for graph in self._graphs for x in graph.operands())
        return Counter(map(_counted_as, map(self.current, operands)))

    @property
    def op(self) -> Op:
        return self.node.op

    @property
    def result(self) -> Value:
        return self.node.outputs[0]

    def uses(self, value: Value) -> int:
        return self._uses[_counted_as(value)]

    def analysis(self, function: Callable[[Graph], _T], across_bodies: bool = False) -> _T:
        graph = self._graphs[0] if across_bodies else self.graph
        if (function, graph) not in self._analyses:
            self._analyses[function, graph] = function(graph)
        return self._analyses[function, graph]

    def state(self, factory: Callable[[], _T], across_bodies: bool = False) -> _T:
        key = factory, None if across_bodies else self.graph
        if key not in self._states:
            self._states[key] = factory()
        return self._states[key]

    def current(self, value: Value) -> Value:
        while value in self._replaced:
            value = self._replaced[value]
        return value

    def rebuilt(self, operands: Iterable[Value]) -> tuple[Value, ...]:
        return self.b.apply_all(self.node.op, *operands)

    def copied(self, operands: Iterable[Value]) -> tuple[Value, ...]:
        return self.b.add(self.node.op, tuple(operands), [y.type for y in self.node.outputs])

    def lose_precision(self, reason: str) -> None:
        if self._origin:
            self.report.narrowed[reason].append(self._origin)

    def run(self, constants: Mapping[Value, Value] | None = None) -> Graph:
        """Return the rewritten graph. Each key of `constants` is first replaced by its value."""
        self._replaced.update(constants or {})
        return self._swept(self._graphs[0], None)

    def _swept(self, graph: Graph, parent: Nested | None) -> Graph:
        """Rewrite one graph or body, and drop the nodes that the rewrites have made unnecessary."""
        nodes = self._visited(graph, parent) if graph.nodes else []
        outputs = [self.current(x) for x in graph.outputs]
        if self.changed:
            # Keep the nodes that were unused before the sweep: an optional pass removes those.
            read = {*graph.operands()}
            unused = [
                n.outputs[0] for n in graph.nodes if not parent and read.isdisjoint(n.outputs)
            ]
            nodes = live_nodes(nodes, [*outputs, *map(self.current, unused)])
        if nodes == graph.nodes and outputs == graph.outputs:
            return graph
        return replace(graph, nodes=nodes, outputs=outputs)

    def _visited(self, graph: Graph, parent: Nested | None) -> list[Node]:
        """Offer each node to the rules, and return the nodes that are left."""
        b = graph.nodes[0].outputs[0].builder
        kept, pending, outer = [], graph.nodes[::-1], (b.origin, self._origin)
        with b.region() as made:
            while pending:
                node = pending.pop()
                original, applied = self._repeated.get(node) or (node, [])
                self._origin = node.origin or outer[1]
                node = self._updated(node)
                self.b, self.graph, self.parent = b, graph, parent
                self.node, self.original, b.origin = node, original, node.origin
                added = self._rewritten(node, applied, made)
                if added is None:
                    kept.append(node)
                else:
                    pending += reversed(added)
                made.clear()
        b.origin, self._origin = outer
        return kept

    def _updated(self, node: Node) -> Node:
        """Return the node, or a copy of it if an operand or its body has been rewritten."""
        op = node.op
        if isinstance(op, Nested):
            if op.body not in self._bodies:
                if op.body not in self._graphs:  # a rule has made it, so its uses are not counted
                    self._uses.update(map(_counted_as, op.body.operands()))
                swept = self._swept(op.body, op)
                self._bodies[op.body] = self._bodies[swept] = swept
            if self._bodies[op.body] is not op.body:
                op = replace(op, body=self._bodies[op.body])
        if op is node.op and self._replaced.keys().isdisjoint(node.inputs):
            return node
        outputs = tuple([Value(y.builder, y.type, y.name) for y in node.outputs])
        copy = Node(op, tuple(map(self.current, node.inputs)), outputs, node.origin)
        for old, new in zip(node.outputs, outputs, strict=True):
            new.producer = copy
            self._uses[new] = self._uses[old]
            self._replaced[old] = new
        return copy

    def _rules_at(self, op: Op) -> list[Rule]:
        rules = self._rules_for.get(op)
        if rules is None:
            rules = self._rules_for[op] = [rule for rule in self._rules if rule.starts_at(op)]
        return rules

    def _rewritten(self, node: Node, applied: list[Rule], made: list[Node]) -> list[Node] | None:
        """Try the rules in order. Return the nodes that replace this one, or None if it stays.

        `applied` are the rules to skip, and `made` receives the nodes that a rule builds.
        """
        for rule in self._rules_at(node.op):
            try:
                outcome = None if applied and rule in applied else rule.apply(self, *node.inputs)
            except (UnsupportedError, GraphError) as error:
                self.report.block(node, self._origin, error)
                return None
            if outcome is None:
                continue
            place = self._origin or node.outputs[0]
            if isinstance(outcome, Declined):
                self.declined = True
                self.report.declined[rule.name, outcome.reason].append(place)
                continue
            results = (outcome,) if isinstance(outcome, Value) else tuple(outcome)
            if results == node.outputs:
                return None
            if (new := [y.type for y in results]) != (old := [y.type for y in node.outputs]):
                fault = GraphError(f"The rule {rule.name!r} would turn {old} into {new}.")
                self.report.block(node, self._origin, fault)
                continue
            self.report.done[rule.name].append(place)
            if self._origin:
                self.applied.append((self._origin, rule))
            added = live_nodes(made, results)
            history = self.original, [*applied, rule]
            self._repeated.update((new, history) for new in added if _repeats(new, node))
            self._exchange(node, results, added)
            return added
        return None

    def _exchange(self, node: Node, results: Sequence[Value], added: Sequence[Node]) -> None:
        """Put the new results in the place of the node's own, and update the use counts."""
        self.changed = True
        self._uses.update(_counted_as(x) for new in added for x in new.inputs)
        for old, new in zip(node.outputs, results, strict=True):
            if new.producer in added:
                new.name = old.name
            self._replaced[old] = new
            self._uses[_counted_as(new)] += self._uses[old]
        released = [node]
        while released:
            for x in released.pop().inputs:
                self._uses[_counted_as(x)] -= 1
                if x.producer is not None and not any(map(self.uses, x.producer.outputs)):
                    released.append(x.producer)


def _repeats(new: Node, old: Node) -> bool:
    """Tell whether a new node is the old operation again, on operands of the same types."""
    return new.op == old.op and [x.type for x in new.inputs] == [x.type for x in old.inputs]
