"""Follows a graph's values through the sweeps that rewrite it."""

from __future__ import annotations

from collections import defaultdict
from typing import TYPE_CHECKING

from nnef_io.ir.graph import Graph, Node, Value

if TYPE_CHECKING:
    from nnef_io.ir.rewrite import Sweep
    from nnef_io.ir.rules import Rule


class Lineage:
    """Maps each value of the first graph to its replacement, and nodes to the rules that fired."""

    def __init__(self, graph: Graph | None = None) -> None:
        """Start at `graph`. Without one, no value is followed."""
        values = [*graph.inputs, *_results(graph)] if graph else []
        self._current = {value: value for value in values}
        self._rules: dict[int, dict[Rule, None]] = defaultdict(dict)  # by the id of an origin

    def current(self, value: Value) -> Value:
        """Return the value that has taken the place of one in the first graph."""
        return self._current.get(value, value)

    def rules_of(self, node: Node) -> list[Rule]:
        """Return the rules that have rewritten any part of the node's source operator."""
        return list(self._rules.get(id(node.origin), ()))

    def follow_sweep(self, sweep: Sweep) -> None:
        self._current = {first: sweep.current(now) for first, now in self._current.items()}
        for origin, rule in sweep.applied:
            self._rules[id(origin)][rule] = None

    def follow_transform(self, before: Graph, after: Graph) -> None:
        """Follow a whole-graph transform, matching inputs by position and rebuilt values by name.

        Losing track of a value is harmless: it only makes the file's `nnef_io.records` longer.
        """
        if not self._current:
            return
        old, new = set(_results(before)), set(_results(after))
        gone, made = _by_unique_name(old - new), _by_unique_name(new - old)
        moved = {y: made[name] for name, y in gone.items() if name in made}
        moved.update(zip(before.inputs, after.inputs, strict=True))
        self._current = {
            first: moved[now] if now in moved and moved[now].type == now.type else now
            for first, now in self._current.items()
        }


def _results(graph: Graph) -> list[Value]:
    return [y for node in graph.nodes for y in node.outputs]


def _by_unique_name(values: set[Value]) -> dict[str, Value]:
    groups: dict[str, list[Value]] = defaultdict(list)
    for value in values:
        groups[value.name].append(value)
    return {name: group[0] for name, group in groups.items() if name and len(group) == 1}
