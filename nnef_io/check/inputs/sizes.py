"""Chooses sizes for a graph's symbols that meet the conditions of its nodes."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from functools import reduce
from typing import Any, NamedTuple

import numpy as np

from nnef_io import ops
from nnef_io.ir import dims
from nnef_io.ir.dims import Atom, Dim, Expr, Quotient, Symbol
from nnef_io.ir.graph import Graph, Node, Value

Sizes = dict[Symbol, int]

_CANDIDATES = np.concatenate([np.arange(1, 1025), np.arange(1056, 65537, 32)])

# What a choice costs, beside the logarithm of its distance from the wish.
_MUST, _SHOULD, _EMPTY, _REPEATED = 1e6, 1e3, 3.0, 2.0


class _Condition(NamedTuple):
    """`extent` should be 0, or at least 0."""

    extent: Expr
    is_equation: bool
    cost: float


class SizeChooser:
    def __init__(self, graph: Graph) -> None:
        self._conditions: dict[Symbol, set[_Condition]] = defaultdict(set)
        extents = {n for node in graph.nodes for y in node.outputs for n in y.shape}
        extents |= {n for x in graph.inputs for n in x.shape}
        found = [condition for node in graph.nodes for condition in _conditions(node)]
        for extent in extents:
            found += [(extent, False, _MUST), (extent - 1, False, _EMPTY)]
        for extent, is_equation, cost in found:
            if isinstance(extent, Expr) and not dims.is_measured(extent):
                for size in extent.symbols:
                    self._conditions[size].add(_Condition(extent, is_equation, cost))

    def near(self, wished: Sizes, earlier: Sequence[Sizes]) -> Sizes:
        """Improve one size at a time, the largest first. Those of earlier samples are avoided."""
        sizes = dict(wished)
        for _ in range(len(sizes) + 1):
            before = dict(sizes)
            for size, wish in sorted(wished.items(), key=lambda item: -item[1]):
                costs = np.abs(np.log(_CANDIDATES / wish))
                costs += _REPEATED * np.isin(_CANDIDATES, [other[size] for other in earlier])
                trial: dict[Symbol, Any] = {**sizes, size: _CANDIDATES}
                for extent, is_equation, cost in self._conditions[size]:
                    if extent.symbols <= trial.keys():
                        value = _evaluate(extent, trial)
                        costs += cost * (value != 0 if is_equation else value < 0)
                sizes[size] = int(_CANDIDATES[costs.argmin()])
            if sizes == before:
                break
        return sizes


def _conditions(node: Node) -> Iterator[tuple[Dim, bool, float]]:
    op = node.op
    if isinstance(op, ops.Coerce):
        yield node.inputs[0].shape[op.axis] - op.extent, True, _MUST
    elif isinstance(op, ops.Slice):
        yield op.begin, False, _MUST
        yield node.inputs[0].shape[op.axis] - op.end, False, _MUST
    elif isinstance(op, ops.TopK):
        yield node.inputs[0].shape[op.axis] - op.k, False, _MUST
    elif isinstance(op, ops.Require):
        condition = node.inputs[1]
        yield from _truth(condition, _MUST)
        while condition.producer and condition.producer.op == ops.Binary("or"):
            condition = condition.producer.inputs[0]  # of a branch that may not be taken
            yield from _truth(condition, _SHOULD)
    elif isinstance(op, ops.Binary | ops.Select | ops.Broadcast):
        for x in node.inputs:
            for old, new in zip(x.shape, node.outputs[0].shape, strict=True):
                if isinstance(old, Expr) and old != new:
                    yield (old - new) * (old - 1), True, _MUST
                    yield old - new, True, _SHOULD


def _truth(condition: Value, cost: float) -> Iterator[tuple[Dim, bool, float]]:
    if condition.items is not None and isinstance(holds := condition.items[0], Expr):
        yield holds - 1, False, cost


def _evaluate(extent: Dim, sizes: Mapping[Symbol, Any]) -> Any:
    """For many sizes at once."""

    def value(atom: Atom) -> Any:
        if isinstance(atom, Symbol):
            return sizes[atom]
        if isinstance(atom, Quotient):
            return _evaluate(atom.numerator, sizes) // atom.divisor
        options = (_evaluate(option, sizes) for option in atom.options)
        return reduce(np.minimum if atom.kind == "min" else np.maximum, options)

    terms = dims.terms(extent).items()
    return sum(reduce(np.multiply, map(value, atoms), np.float64(c)) for atoms, c in terms)
