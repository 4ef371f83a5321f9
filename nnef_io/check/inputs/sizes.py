"""Chooses sizes for a graph's symbols that meet the conditions of its nodes."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from nnef_io import ops
from nnef_io.check.inputs.evaluation import Evaluator, Formula, UnknownError
from nnef_io.ir import dims
from nnef_io.ir.dims import Dim, Expr, Symbol
from nnef_io.ir.graph import Graph, Node, Value
from nnef_io.ops.conditions import conditions

Sizes = dict[Symbol, int]

_CANDIDATES = np.concatenate([np.arange(1025), np.arange(1056, 65537, 32)])

# What it costs to break a condition, beside the logarithm of a size's distance from the wish.
# What is sought outranks the file's own needs, since a fault may be that it needs too much.
_UNDEFINED, _SOUGHT, _ZERO, _MUST, _SHOULD, _EMPTY, _REPEATED = 1e12, 1e10, 1e8, 1e5, 1e2, 3, 2


class Plan(NamedTuple):
    """What decides the course of a run. A switch is an input of one item."""

    sizes: Sizes
    switches: dict[Value, float]


class Condition(NamedTuple):
    """`test(formula, bound)` should hold."""

    formula: Formula
    test: Callable[[Any, float], Any]
    cost: float = _SOUGHT
    bound: float = 0


class SizeChooser:
    """Chooses the inputs' symbols, but those `tied` to others. `settings` lists the switches."""

    def __init__(
        self, graph: Graph, settings: Mapping[Value, Sequence[float]], tied: Mapping[Symbol, Dim]
    ) -> None:
        self.settings, self.tied = settings, tied
        symbols = dims.symbols_of(n for x in graph.inputs for n in x.shape)
        self._ones = dict.fromkeys([*symbols.difference(tied), *settings], 1)
        self._conditions: dict[Symbol | Value, list[Condition]] = defaultdict(list)
        for condition in dict.fromkeys(_conditions(graph)):
            for source in self.sources(condition.formula):
                self._conditions[source].append(condition)

    def sources(self, formula: Formula) -> set[Symbol | Value]:
        """The symbols and switches that decide a formula, or none if other data does."""
        point = Evaluator(self._ones, self.tied)
        try:
            point(formula)
        except UnknownError:
            return set()
        return point.read

    def meets(self, plan: Plan, conditions: Sequence[Condition]) -> bool:
        return not self._cost(conditions, {**plan.sizes, **plan.switches})

    def is_valid(self, plan: Plan) -> bool:
        """Whether the graph has all that it needs."""
        needs = [c for found in self._conditions.values() for c in found if c.cost >= _MUST]
        return self.meets(plan, needs)

    def near(
        self, wished: Plan, avoided: Sequence[Sizes] = (), sought: Sequence[Condition] = ()
    ) -> Plan:
        """Improve one size at a time, the largest first."""
        sizes = dict(wished.sizes)
        extra = [(condition, self.sources(condition.formula)) for condition in sought]
        for _ in range(len(sizes) + 1):
            before = dict(sizes)
            for size, wish in sorted(wished.sizes.items(), key=lambda item: -item[1]):
                costs = np.abs(np.log(np.maximum(_CANDIDATES, 1) / max(wish, 1)))
                costs += _ZERO * (_CANDIDATES == 0)
                costs += _REPEATED * np.isin(_CANDIDATES, [other[size] for other in avoided])
                own = [*self._conditions[size], *(c for c, sources in extra if size in sources)]
                costs += self._cost(own, {**sizes, **wished.switches, size: _CANDIDATES})
                sizes[size] = int(_CANDIDATES[costs.argmin()])
            if sizes == before:
                break
        return wished._replace(sizes=sizes)

    def _cost(self, conditions: Sequence[Condition], values: Mapping[Any, Any]) -> Any:
        point = Evaluator(values, self.tied)
        return sum(c.cost * ~c.test(point(c.formula), c.bound) for c in conditions)


def _conditions(graph: Graph) -> Iterator[Condition]:
    for size in conditions(graph.nodes):
        yield Condition(size, np.greater_equal, _MUST)
    for symbol in dims.symbols_of(n for x in graph.inputs for n in x.shape):
        yield Condition(dims.of_atom(symbol), np.greater_equal, _UNDEFINED, symbol.least)
    for dim in {n for node in graph.nodes for y in node.outputs for n in y.shape}:
        yield Condition(dim, np.greater, _EMPTY)
    for node in graph.nodes:
        yield from _of_node(node)


def _of_node(node: Node) -> Iterator[Condition]:
    op, shape = node.op, node.outputs[0].shape
    if isinstance(op, ops.Pool):  # onnxruntime answers for a window that is larger than its input
        yield from (Condition(count, np.greater, _UNDEFINED) for count in shape[2:])
    elif isinstance(op, ops.Require):
        yield Condition(node.inputs[1], np.not_equal, _MUST)
    elif isinstance(op, ops.Binary | ops.Select | ops.Broadcast):
        for x in node.inputs:
            for own, joint in zip(x.shape, shape, strict=True):
                if isinstance(own, Expr) and own != joint:
                    yield Condition(own - joint, np.equal, _SHOULD)
