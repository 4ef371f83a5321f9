"""Makes tract compute a data-dependent size before any node that needs it.

Such a size is the length of a range, and its symbol has a value only once the range has run. tract
is free to run a node that merely names the symbol before that.
"""

from __future__ import annotations

from collections.abc import Sequence
from functools import reduce

from nnef_io import ops
from nnef_io.ir import dims
from nnef_io.ir.dims import Atom, Dim, Quotient, Symbol
from nnef_io.ir.graph import Graph, Node, Value
from nnef_io.ir.op import Op
from nnef_io.ir.rules import Outcome, Rules, Site, rewrite
from nnef_io.ir.symbolic_values import Extents
from nnef_io.ir.types import BOOL

RULES = Rules()


def measures(graph: Graph) -> dict[Symbol, Node]:
    """The node that gives each data-dependent size its value."""
    return {node.op.measures: node for node in graph.nodes if isinstance(node.op, ops.Measure)}


@RULES.add("size-from-data", Extents)
def extents_from_data(site: Site[Extents]) -> Outcome:
    op, b, measured = site.op, site.b, site.analysis(measures)
    if measured.keys().isdisjoint(op.symbols()):
        return None

    def of_dim(dim: Dim) -> Value:
        if isinstance(dim, int) or measured.keys().isdisjoint(dim.symbols):
            return b.extents(dim)
        return reduce(Value.__add__, (of_term(*term) for term in dim.terms.items()))

    def of_term(monomial: Sequence[Atom], c: int) -> Value:
        factors = [of_atom(atom) for atom in monomial]
        return reduce(Value.__mul__, factors if factors and c == 1 else [*factors, b.extents(c)])

    def of_atom(atom: Atom) -> Value:
        if measured.keys().isdisjoint(dims.of_atom(atom).symbols):
            return b.extents(dims.of_atom(atom))
        if isinstance(atom, Symbol):
            return ops.maximum(site.current(measured[atom].inputs[0]), 0)
        if isinstance(atom, Quotient):
            numerator = of_dim(atom.numerator)
            rest = ops.remainder(numerator, b.extents(atom.divisor), truncated=False)
            return (numerator - rest) / atom.divisor
        options = [of_dim(option) for option in atom.options]
        if atom.kind == "broadcast":
            return reduce(lambda p, q: ops.where(ops.equal(p, 1), q, p), options)
        return reduce(lambda p, q: ops.binary(atom.kind, p, q), options)

    items = ops.stack([of_dim(dim) for dim in op.dims], 0)
    return ops.cast(ops.reshape(items, op.shape), op.dtype)


@RULES.add("size-from-data", ops.Iota)
def range_from_data(site: Site[ops.Iota]) -> Outcome:
    length, b, measured = site.op.length, site.b, site.analysis(measures)
    if isinstance(length, int) or measured.keys().isdisjoint(length.symbols):
        return None
    if isinstance(length.atom, Symbol):
        return site.current(measured[length.atom].outputs[0])
    own = b.new_symbol("range").atom
    assert isinstance(own, Symbol)
    return b.apply(ops.Slice(0, 0, length), b.apply(ops.Measure(own), b.extents(length)))


def _known_at(graph: Graph) -> dict[Value, frozenset[Symbol]]:
    """The data-dependent sizes that have their values by the time that each tensor has."""
    known: dict[Value, frozenset[Symbol]] = {}
    for node in graph.nodes:
        own = (size for y in node.outputs for size in dims.symbols_of(y.shape) if size.measured)
        earlier = frozenset(own).union(*(known.get(x, ()) for x in node.inputs))
        known.update(dict.fromkeys(node.outputs, earlier))
    return known


@rewrite("size-anchor", Op, needs=(ops.Measure,))
def anchor(site: Site[Op], *operands: Value) -> Outcome:
    """The first operand is selected by a logical that depends on the size's range."""
    measured = site.analysis(measures)
    if not measured or not operands or isinstance(site.op, ops.Measure):
        return None
    known = site.analysis(_known_at)
    if site.original.outputs[0] not in known:
        return None
    needed = site.node.symbols() & measured.keys()
    needed.difference_update(*(known.get(x, ()) for x in site.original.inputs))
    x = operands[0]
    for size in sorted(needed, key=str):
        total = ops.reduce("sum", site.current(measured[size].outputs[0]))
        flag = ops.reshape(ops.cast(total, BOOL), [1] * x.rank)
        (x,) = site.b.add(ops.Select(), (flag, x, x), [x.type])
    return (
        site.b.add(site.op, (x, *operands[1:]), [y.type for y in site.node.outputs])
        if needed
        else None
    )
