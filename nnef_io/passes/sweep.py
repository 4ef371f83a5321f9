"""Applies rules to every node of a graph, in one walk from the inputs to the outputs."""

from __future__ import annotations

from collections import Counter
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import replace
from functools import cached_property

from nnef_io.ir.graph import Graph, Node, Value, live_nodes
from nnef_io.ir.op import Op
from nnef_io.ops import Scan
from nnef_io.passes.report import Report
from nnef_io.passes.rules import Declined, Rule
from nnef_io.passes.walk import readers_in, with_bodies


def _counted_as(value: Value) -> Hashable:
    return value if value.data is None else value.data.storage


class Sweep:
    """One walk, and the `Site` that its rules see. The given graph is left as it is.

    The nodes that a rule builds are visited next, so rewrites follow on from each other. Use
    counts are kept up to date, but only guards rely on them: what stays is decided by liveness.
    """

    graph: Graph
    node: Node
    original: Node

    def __init__(self, graph: Graph, rules: Sequence[Rule], report: Report) -> None:
        self.changed = self.declined = False
        self._graphs = with_bodies(graph)
        self._rules = rules
        self._report = report
        self._rules_for: dict[Op, list[Rule]] = {}
        self._replaced: dict[Value, Value] = {}
        self._bodies: dict[Graph, Graph] = {}
        self._uses = Counter(_counted_as(x) for inner in self._graphs for x in inner.operands())

    def uses(self, value: Value) -> int:
        return self._uses[_counted_as(value)]

    def readers(self, value: Value) -> Sequence[Node]:
        return self._readers.get(value, ())

    def run(self, constants: Mapping[Value, Value]) -> Graph:
        """The rewritten graph, in which these constants have been exchanged first."""
        for graph in self._graphs if constants else ():
            for old in graph.operands():
                if old in constants:
                    self._uses[_counted_as(old)] -= 1
                    self._uses[_counted_as(constants[old])] += 1
        self._replaced.update(constants)
        return self._swept(self._graphs[0])

    @cached_property
    def _readers(self) -> Mapping[Value, Sequence[Node]]:
        return readers_in(self._graphs)

    def _swept(self, graph: Graph) -> Graph:
        # Dropping what was dead to begin with is a pass of its own, which may be skipped.
        read = self._uses.keys()
        unused = [node.outputs[0] for node in graph.nodes if read.isdisjoint(node.outputs)]
        nodes = self._visited(graph) if graph.nodes else []
        outputs = [self._current(x) for x in graph.outputs]
        if self.changed:
            nodes = live_nodes(nodes, [*outputs, *map(self._current, unused)])
        return replace(graph, nodes=nodes, outputs=outputs)

    def _visited(self, graph: Graph) -> list[Node]:
        b = graph.nodes[0].outputs[0].builder
        kept, pending, origin = [], graph.nodes[::-1], b.origin
        with b.region() as made:
            while pending:
                original = pending.pop()
                node = self._updated(original)
                self.graph, self.node, self.original = graph, node, original
                b.origin = node.origin
                results = self._rewritten(node, made)
                if results is None:
                    kept.append(node)
                else:
                    added = live_nodes(made, results)
                    self._exchange(node, results, added)
                    pending += reversed(added)
                    made.clear()
        b.origin = origin
        return kept

    def _current(self, value: Value) -> Value:
        while value in self._replaced:
            value = self._replaced[value]
        return value

    def _updated(self, node: Node) -> Node:
        """The node, or a copy of it if an operand or its body has changed."""
        op = node.op
        if isinstance(op, Scan):
            if op.body not in self._bodies:
                self._bodies[op.body] = self._swept(op.body)
            op = replace(op, body=self._bodies[op.body])
        elif self._replaced.keys().isdisjoint(node.inputs):
            return node
        outputs = tuple([Value(y.builder, y.type, y.name) for y in node.outputs])
        copy = Node(op, tuple(map(self._current, node.inputs)), outputs, node.origin)
        for old, new in zip(node.outputs, outputs, strict=True):
            new.producer = copy
            self._replaced[old] = new
            self._uses[new] = self._uses[old]
        return copy

    def _rewritten(self, node: Node, made: list[Node]) -> Sequence[Value] | None:
        """The results from the first rule that gives any. Its nodes are left in `made`."""
        rules = self._rules_for.get(node.op)
        if rules is None:
            rules = self._rules_for[node.op] = [r for r in self._rules if r.starts_at(node.op)]
        for rule in rules:
            outcome = rule.apply(self, *node.inputs)
            if outcome is None:
                continue
            if not isinstance(outcome, Declined):
                results = (outcome,) if isinstance(outcome, Value) else outcome
                if [y.type for y in results] == [y.type for y in node.outputs]:
                    self._report.done[rule.name].append(node)
                    return results
                outcome = Declined("the result would have another type or shape")
            self.declined = True
            self._report.declined[rule.name, outcome.reason].append(node)
        made.clear()
        return None

    def _exchange(self, node: Node, results: Sequence[Value], added: Sequence[Node]) -> None:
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
