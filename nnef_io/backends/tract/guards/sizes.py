"""Guards the dimensions that an operation needs, such as a signal as long as its window.

A *condition* is a size that must not be negative. One that the inputs' shapes decide is checked
once, on a small input from which the operation is computed. One that depends on data is checked
on the operation's own operand.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import reduce
from typing import NamedTuple

from nnef_io import ops
from nnef_io.backends.tract.guards.bounds import Bounds
from nnef_io.backends.tract.operations import LengthCheck, barrier
from nnef_io.backends.tract.stages import GUARDS, rule
from nnef_io.ir import dims
from nnef_io.ir.composite import Composite
from nnef_io.ir.dims import Dim, Expr, Symbol
from nnef_io.ir.graph import Graph, Node, Value, live_nodes
from nnef_io.ir.op import Op, Trait
from nnef_io.ir.rules import Outcome, Site
from nnef_io.ir.types import BOOL
from nnef_io.ops.conditions import conditions, kernel_conditions

_UNCHECKED = ops.Conv, ops.Deconv, ops.Pool, ops.TopK, ops.ArgReduce, ops.Pad
"""These, like gathers and scatters, abort or invent an answer if a dimension is too small."""
_TYPICAL_SIZE = 64


def _unchecked_nodes(node: Node) -> Iterator[Node]:
    """Yield the node, or the steps of a composite, whose symbolic sizes tract does not check."""
    op = node.op
    if all(x.type.is_fixed for x in node.inputs) and not op.symbols():
        return
    if isinstance(op, ops.Resize) or any(True for _ in kernel_conditions(node)):
        yield node
    elif isinstance(op, Composite):
        for inner in op.body(*(x.type for x in node.inputs)).nodes:
            yield from _unchecked_nodes(inner)
    elif isinstance(op, ops.Scan):
        if any(True for inner in op.body.nodes for _ in _unchecked_nodes(inner)):
            yield node
    elif isinstance(op, ops.Pad) and op.mode == "constant":
        return
    elif isinstance(op, _UNCHECKED) or Trait.INDEXES in op.traits:
        yield node


class _Condition(NamedTuple):
    """Requires `size >= 0` unless `times` is 0, as for a gather of no indices or an empty loop."""

    size: Dim
    times: Dim = 1


def _conditions_of(node: Node) -> list[_Condition]:
    """Return the conditions on sizes under which tract can safely run a node."""
    op = node.op
    if isinstance(op, ops.Scan):
        outer = op.symbols() | dims.symbols_of(n for x in node.inputs for n in x.shape)
        inner = (n for step in op.body.nodes for n in _unchecked_nodes(step))
        needed = (c for n in inner for c in _conditions_of(n) if dims.symbols_of(c) <= outer)
        steps = node.inputs[op.states].shape[0]
        return [_Condition(size, count * steps) for size, count in needed]
    if isinstance(op, Composite):
        body = op.body(*(x.type for x in node.inputs))
        parts = (n for step in body.nodes for n in _unchecked_nodes(step))
        own = map(_Condition, kernel_conditions(node))
        return [*own, *(c for n in parts for c in _conditions_of(n))]
    count = node.inputs[1].type.size if Trait.INDEXES in op.traits else 1
    found = ((size, dims.exact_quotient(size, count)) for size in conditions([node]))
    return [_Condition(size) if rest is None else _Condition(rest, count) for size, rest in found]


def _depends_on_data(size: Expr) -> bool:
    return any(symbol.measured and symbol.definition is None for symbol in size.symbols)


@dataclass(frozen=True)
class _LowerBound:
    """The condition that a symbol of the inputs is at least `least`."""

    symbol: Symbol
    least: int

    def as_size(self) -> Dim:
        """Return `symbol - least`, which is negative exactly when the bound is broken."""
        return dims.of_atom(replace(self.symbol, least=0)) - self.least


class _Plan:
    """Decides which conditions are checked on which tensor of a graph or of a loop's body."""

    def __init__(self, graph: Graph) -> None:
        self.on_inputs: dict[Value, list[Expr | _LowerBound]] = defaultdict(list)
        self.on_nodes: dict[Node, list[Expr | _LowerBound]] = {}
        self._is_model = bool(graph.input_names)
        self._sources = {x: frozenset([x]) for x in graph.inputs}
        self._checked: dict[Value, frozenset[Expr | _LowerBound]] = {}  # on the way to each value
        nodes = live_nodes(graph.nodes, graph.outputs)
        self.nodes = set(nodes)
        self._own = {node.op.measures for node in nodes if isinstance(node.op, ops.Measure)}
        unchecked = {node: list(_unchecked_nodes(node)) for node in nodes}
        needs = {node: [c for n in unchecked[node] for c in _conditions_of(n)] for node in nodes}
        symbols: set[Symbol] = set()
        if self._is_model:
            symbols = dims.symbols_of(n for x in graph.inputs for n in x.shape)
        everything = dict.fromkeys(c for found in needs.values() for c in found)
        products = {c: size for c in everything if isinstance(size := c.size * c.times, Expr)}
        self.bounds = Bounds(list(products.values()), symbols)
        self._bounds = {
            symbol: _LowerBound(symbol, least)
            for symbol in sorted(symbols, key=str)
            if (least := self.bounds.least[symbol])
        }
        unproven = {
            c: size
            for c, size in products.items()
            if not (self.bounds.ensure(c.size) or self.bounds.ensure(size))
        }
        for node in nodes:
            self._add(node, unchecked[node], [unproven[c] for c in needs[node] if c in unproven])
        used = _used_inputs(graph)
        for bound in self._bounds.values():  # sizes were simplified assuming each bound
            self._put(bound, used)

    def _add(self, node: Node, unchecked: Sequence[Node], needed: Sequence[Expr]) -> None:
        """Plan a node's checks: on a graph input that feeds it if possible, else on the node."""
        sources = frozenset[Value]().union(*(self._sources.get(x, ()) for x in node.inputs))
        checked = frozenset[Expr | _LowerBound]().union(
            *(self._checked.get(x, ()) for x in node.inputs)
        )
        named = dims.symbols_of(
            size
            for inner in unchecked
            for size in (*inner.op.expressions(), *(n for x in inner.inputs for n in x.shape))
        )
        bounds = [bound for symbol, bound in self._bounds.items() if symbol in named]
        local: list[Expr | _LowerBound] = [
            bound for bound in bounds if not self._put(bound, sources)
        ]
        for size in needed:
            if not self._is_model:  # the loop's own guard has the conditions on outer sizes
                if size.symbols & self._own:
                    local.append(size)
            elif _depends_on_data(size) or not self._put(size, sources):
                local.append(size)
        if fresh := [n for n in dict.fromkeys(local) if n not in checked]:
            self.on_nodes[node] = fresh
        for y in node.outputs:
            self._sources[y], self._checked[y] = sources, checked.union(fresh)

    def _put(self, condition: Expr | _LowerBound, inputs: frozenset[Value]) -> bool:
        """Plan a check on the cheapest of `inputs`, unless one has it. Return False if empty."""
        if any(condition in self.on_inputs.get(x, ()) for x in inputs):
            return True
        if not inputs:
            return False

        def cost(x: Value) -> tuple[bool, float, str]:
            typical = dict.fromkeys(dims.symbols_of(x.shape), _TYPICAL_SIZE)
            lacks_axis = isinstance(condition, _LowerBound) and condition.symbol not in typical
            is_awkward = lacks_axis or x.dtype == BOOL
            return is_awkward, dims.bounds(dims.substitute(x.type.size, typical))[0], x.name

        self.on_inputs[min(inputs, key=cost)].append(condition)
        return True


def _used_inputs(graph: Graph) -> frozenset[Value]:
    """Return the graph's inputs that are operands of a node on which an output depends."""
    nodes = live_nodes(graph.nodes, graph.outputs)
    return frozenset(graph.inputs).intersection(x for node in nodes for x in node.inputs)


def with_checked_output(graph: Graph) -> Graph:
    """Check the symbols' lower bounds on the first output, if no node reads any of the inputs."""
    symbols = dims.symbols_of(dim for x in graph.inputs for dim in x.shape)
    bounds = [
        _LowerBound(symbol, symbol.least) for symbol in sorted(symbols, key=str) if symbol.least
    ]
    if not bounds or _used_inputs(graph):
        return graph
    first, *others = graph.outputs
    with first.builder.region() as added:
        checked = _required(first, [bound.as_size() for bound in bounds])
    return replace(graph, nodes=[*graph.nodes, *added], outputs=[checked, *others])


class _GuardedInputs(dict[Value, Value]):
    """Maps each input to its checked copy, so that all its users share the checks."""


@rule(GUARDS, "size-guard", Op)
def guard_sizes(site: Site[Op], *operands: Value) -> Outcome:
    """Raise an error for an input that is too short, where tract would abort or be wrong."""
    plan = site.analysis(_Plan)
    if site.original not in plan.nodes or not (plan.on_inputs or plan.on_nodes):
        return None
    guarded, checked = site.state(_GuardedInputs), list(operands)
    for i, x in enumerate(operands):
        if x in plan.on_inputs:
            if x not in guarded:
                guarded[x] = _checked_operand(site, x, plan.on_inputs[x])
            checked[i] = guarded[x]
    if sizes := plan.on_nodes.get(site.original):
        i = next((i for i, x in enumerate(operands) if not x.is_constant), 0)
        checked[i] = _checked_operand(site, checked[i], sizes)
    return None if tuple(checked) == operands else site.copied(checked)


@rule(GUARDS, "empty-resize", ops.Resize)
def resize_by_gather(site: Site[ops.Resize], x: Value) -> Outcome:
    """Resize with gathers where an axis may be empty, because tract's own resize aborts on one."""
    plan = site.analysis(_Plan, across_bodies=True)
    resized = (old for old, new in zip(x.shape, site.op.sizes, strict=True) if old != new)
    if site.op.mode != "nearest" or all(plan.bounds.ensure(dim - 1) for dim in resized):
        return None
    return site.op.decompose(x)


def _checked_operand(site: Site[Op], x: Value, needed: Sequence[Expr | _LowerBound]) -> Value:
    """Return `x` behind run-time checks of the `needed` conditions.

    An axis that may be pulsed gets a `LengthCheck`, and all other conditions share one `Require`.
    """
    stream, bounds = site.target.stream, [n for n in needed if isinstance(n, _LowerBound)]
    has_one_axis = len(bounds) == 1 or all(bound.least == 1 for bound in bounds)
    others: list[Dim] = [n for n in needed if isinstance(n, Expr)]
    for bound in bounds:
        axes = [axis for axis, n in enumerate(x.shape) if bound.symbol in dims.symbols_of([n])]
        may_be_pulsed = bound.symbol.name == stream.name if stream else has_one_axis
        if may_be_pulsed and axes and x.dtype != BOOL:  # tract cannot pad bools
            x = site.b.apply(LengthCheck(axes[0], bound.symbol, bound.least), x)
        else:
            others.append(bound.as_size())
    return _required(x, others) if others else x


def _required(x: Value, sizes: Sequence[Dim]) -> Value:
    """Return `x`, in a model that fails unless none of the sizes is negative."""
    tests = (barrier(x.builder.extents(size), "expressions") >= 0 for size in sizes)
    return ops.require(x, reduce(Value.__and__, tests), "an input is too short")
