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

# A candidate size costs the logarithm of its ratio to the preferred size, plus these penalties.
_UNDEFINED = 1e12  # The model has no defined answer at this size.
_SOUGHT = 1e10  # It misses an edge case. This outranks `_MUST`: our graph may be too strict.
_ZERO = 1e8  # The size is 0.
_MUST = 1e5  # A node of the graph cannot run.
_SHOULD = 1e2  # Two dynamic axes that are broadcast together differ.
_EMPTY = 3  # An inner tensor is empty.
_REPEATED = 2  # An earlier sample has the same size.


class SamplePlan(NamedTuple):
    """The value of each symbol and of each switch in one sample."""

    sizes: Sizes
    switches: dict[Value, float]


class SizeGoal(NamedTuple):
    """A condition `test(formula, bound)`, and the `cost` of a plan that does not meet it."""

    formula: Formula
    test: Callable[[Any, float], Any]
    cost: float = _SOUGHT
    bound: float = 0


class SizeChooser:
    """Chooses values for the symbols of a graph's inputs.

    `settings` has the values to try for each switch. `tied` has a formula for each derived symbol.
    """

    def __init__(
        self, graph: Graph, settings: Mapping[Value, Sequence[float]], tied: Mapping[Symbol, Dim]
    ) -> None:
        self.settings, self.tied = settings, tied
        symbols = dims.symbols_of(n for x in graph.inputs for n in x.shape)
        self._ones = dict.fromkeys([*symbols.difference(tied), *settings], 1)
        self._conditions: dict[Symbol | Value, list[SizeGoal]] = defaultdict(list)
        for condition in dict.fromkeys(_conditions(graph)):
            for source in self.sources(condition.formula):
                self._conditions[source].append(condition)

    def sources(self, formula: Formula) -> set[Symbol | Value]:
        """Return the symbols and switches that decide a formula, or none if data affects it."""
        evaluate = Evaluator(self._ones, self.tied)
        try:
            evaluate(formula)
        except UnknownError:
            return set()
        return evaluate.read

    def meets(self, plan: SamplePlan, conditions: Sequence[SizeGoal]) -> bool:
        return not self._cost(conditions, {**plan.sizes, **plan.switches})

    def is_valid(self, plan: SamplePlan) -> bool:
        """Return whether every node of the graph can run under this plan."""
        needs = [c for found in self._conditions.values() for c in found if c.cost >= _MUST]
        return self.meets(plan, needs)

    def near(
        self, wished: SamplePlan, avoided: Sequence[Sizes] = (), sought: Sequence[SizeGoal] = ()
    ) -> SamplePlan:
        """Return the cheapest plan near the `wished` one, improving one size at a time.

        It differs from the `avoided` sizes where it can, and meets the `sought` conditions.
        """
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

    def _cost(self, conditions: Sequence[SizeGoal], values: Mapping[Any, Any]) -> Any:
        evaluate = Evaluator(values, self.tied)
        return sum(c.cost * ~c.test(evaluate(c.formula), c.bound) for c in conditions)


def _conditions(graph: Graph) -> Iterator[SizeGoal]:
    """Yield the conditions that the graph puts on sizes, each with the cost of breaking it."""
    for size in conditions(graph.nodes):
        yield SizeGoal(size, np.greater_equal, _MUST)
    for symbol in dims.symbols_of(n for x in graph.inputs for n in x.shape):
        yield SizeGoal(dims.of_atom(symbol), np.greater_equal, _UNDEFINED, symbol.least)
    for dim in {n for node in graph.nodes for y in node.outputs for n in y.shape}:
        yield SizeGoal(dim, np.greater, _EMPTY)
    for node in graph.nodes:
        yield from _of_node(node)


def _of_node(node: Node) -> Iterator[SizeGoal]:
    op, shape = node.op, node.outputs[0].shape
    if isinstance(op, ops.Pool):  # onnxruntime makes up an answer if the window is too large.
        yield from (SizeGoal(count, np.greater, _UNDEFINED) for count in shape[2:])
    elif isinstance(op, ops.Require):
        yield SizeGoal(node.inputs[1], np.not_equal, _MUST)
    elif isinstance(op, ops.Binary | ops.Select | ops.Broadcast):
        for x in node.inputs:
            for own, joint in zip(x.shape, shape, strict=True):
                if isinstance(own, Expr) and own != joint:
                    yield SizeGoal(own - joint, np.equal, _SHOULD)
