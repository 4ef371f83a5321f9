"""Computes as tensors the sizes that depend on data, and those that nest too deeply for tract.

Such a size is written as the length of an `arange` (a *range*), and its symbol has a value only
once that has run. tract could run a node that names the symbol earlier, so such nodes must wait.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable
from dataclasses import replace
from functools import partial, reduce

from nnef_io import ops
from nnef_io.backends.tract.operations import barrier
from nnef_io.backends.tract.stages import BARRIERS, SIZES, rule
from nnef_io.ir import dims
from nnef_io.ir.builder import Builder
from nnef_io.ir.dims import Choice, Dim, Expr, Quotient, Symbol
from nnef_io.ir.graph import Graph, Node, Value
from nnef_io.ir.op import Op
from nnef_io.ir.rules import Outcome, Site
from nnef_io.ir.symbolic_values import Dimensions


def measure_nodes(graph: Graph) -> dict[Symbol, Node]:
    """Map each data-dependent symbol to the `Measure` node that gives it its value."""
    return {node.op.measures: node for node in graph.nodes if isinstance(node.op, ops.Measure)}


def _as_data(b: Builder, dim: Dim, leaf: Callable[[Dim], Value | None]) -> Value:
    """Compute a size by arithmetic on tensors, splitting it until `leaf` returns one for a part."""
    if (found := leaf(dim)) is not None:
        return found
    assert isinstance(dim, Expr)
    if (atom := dim.atom) is None:
        total: Value | None = None
        for monomial, c in sorted(dim.terms.items(), key=lambda term: term[1] < 0):
            factors = [_as_data(b, dims.of_atom(x), leaf) for x in monomial]
            shown = abs(c) if total else c
            if shown != 1 or not factors:
                factors.append(b.extents(shown))
            term = reduce(Value.__mul__, factors)
            total = term if total is None else total + term if c > 0 else total - term
        assert total is not None
        return total
    parts = [_as_data(b, part, leaf) for part in dims.parts(atom)]
    if isinstance(atom, Quotient):
        if dims.at_least(atom.numerator, 0):
            return parts[0] / atom.divisor
        return (parts[0] - ops.remainder(parts[0], b.extents(atom.divisor), False)) / atom.divisor
    assert isinstance(atom, Choice)
    if atom.kind == "broadcast":
        return reduce(lambda p, q: ops.where(ops.equal(p, 1), q, p), parts)
    return reduce(lambda p, q: ops.binary(atom.kind, p, q), parts)


def _linear_as_data(b: Builder, dim: Dim) -> Value | None:
    """Return a fixed or linear size as a scalar tensor, and None for any other size."""
    if isinstance(dim, int):
        return b.extents(dim)
    return barrier(b.extents(dim), "expressions") if dims.is_linear(dim) else None


def measure_definitions(graph: Graph, outer: Iterable[Symbol] = ()) -> Graph:
    """Add a `Measure` for each symbol that abbreviates an expression, before its first use."""
    known = set(outer)
    nodes: list[Node] = []

    for node in graph.nodes:
        for size in dims.definitions(node.symbols(), known):
            b = node.outputs[0].builder
            with b.region() as added:
                length = _as_data(b, size.definition or 0, partial(_linear_as_data, b))
                b.apply(ops.Measure(size), barrier(length, "expressions"))
            nodes += added
            known.add(size)
        if isinstance(node.op, ops.Scan):
            body = measure_definitions(node.op.body, known)
            if body is not node.op.body:
                node = replace(node, op=replace(node.op, body=body))
        nodes.append(node)
    return graph if nodes == graph.nodes else replace(graph, nodes=nodes)


def _sums_clamps(size: Dim) -> bool:
    """Tell whether a size has several minima or maxima, each of which costs tract many proofs."""
    atoms = {atom for monomial in dims.terms(size) for atom in monomial}
    return sum(isinstance(atom, Choice) for atom in atoms) > 1


@rule(SIZES, "size-from-data", Dimensions)
def dimensions_from_data(site: Site[Dimensions]) -> Outcome:
    """Compute data-dependent or very long size expressions by arithmetic on tensors.

    tract could evaluate the expression before its symbols have values, and loads long ones slowly.
    """
    op, b, defined_by = site.op, site.b, site.analysis(measure_nodes)
    is_large = dims.exceeds_budget(n for n in op.dims if not dims.is_linear(n))
    is_slow = is_large or any(map(_sums_clamps, op.dims))
    if not is_slow and defined_by.keys().isdisjoint(op.symbols()):
        return None

    def leaf(dim: Dim) -> Value | None:
        if isinstance(dim, int) or defined_by.keys().isdisjoint(dim.symbols):
            return _linear_as_data(b, dim)
        if not isinstance(size := dim.atom, Symbol):
            return None
        length = site.current(defined_by[size].inputs[0])
        length = length if length.elements is None else barrier(length, "expressions")
        return length if size.definition is not None else ops.maximum(length, 0)

    tensors = [_as_data(b, dim, leaf) for dim in op.dims]
    joined = ops.stack(tensors, 0) if len(tensors) > 1 else tensors[0]
    return ops.cast(ops.reshape(joined, op.shape), op.dtype)


@rule(SIZES, "size-from-data", ops.Iota)
def range_from_data(site: Site[ops.Iota]) -> Outcome:
    """Build a range of data-dependent length from tensors, so that it waits for that length."""
    length, b, defined_by = site.op.length, site.b, site.analysis(measure_nodes)
    if isinstance(length, int) or defined_by.keys().isdisjoint(length.symbols):
        return None
    if isinstance(length.atom, Symbol):
        return site.current(defined_by[length.atom].outputs[0])
    own = b.new_symbol("range").atom
    assert isinstance(own, Symbol)
    return b.apply(ops.Slice(0, 0, length), b.apply(ops.Measure(own), b.extents(length)))


def _sizes_known_at(graph: Graph) -> dict[Value, frozenset[Symbol]]:
    """Map each tensor to the data-dependent symbols that have values once it has been computed."""
    known: dict[Value, frozenset[Symbol]] = {}
    for node in graph.nodes:
        own = (size for y in node.outputs for size in dims.symbols_of(y.shape) if size.measured)
        earlier = frozenset(own).union(*(known.get(x, ()) for x in node.inputs))
        known.update(dict.fromkeys(node.outputs, earlier))
    return known


@rule(BARRIERS, "size-anchor", Op, needs=(ops.Measure,))
def anchor(site: Site[Op], *operands: Value) -> Outcome:
    """Make a node wait for the data-dependent sizes that it names, or tract could run it too early.

    Its first operand goes through a check that always passes, and that reads each size's range.
    """
    defined_by = site.analysis(measure_nodes)
    if not defined_by or not operands or isinstance(site.op, ops.Measure):
        return None
    known = site.analysis(_sizes_known_at)
    if site.original.outputs[0] not in known:
        return None
    needed = dims.named_directly((*site.op.expressions(), *site.result.shape)) & defined_by.keys()
    needed.difference_update(*(known.get(x, ()) for x in site.original.inputs))
    if not needed:
        return None
    ranges = (site.current(defined_by[size].outputs[0]) for size in sorted(needed, key=str))
    first = reduce(ops.minimum, (ops.reduce("min", numbers) for numbers in ranges))
    x = ops.require(operands[0], first >= 0, "a range starts at 0")
    return site.copied((x, *operands[1:]))
