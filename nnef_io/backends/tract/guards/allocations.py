"""Guards data-dependent sizes that are too large to allocate, which would abort tract."""

from __future__ import annotations

from functools import reduce

from nnef_io import ops
from nnef_io.backends.tract.guards.ranges import Ranges, body_inputs
from nnef_io.backends.tract.operations import barrier, failing_where
from nnef_io.backends.tract.stages import GUARDS, rule
from nnef_io.ir import dims
from nnef_io.ir.dims import Symbol
from nnef_io.ir.graph import Graph, Value, with_bodies
from nnef_io.ir.op import Op
from nnef_io.ir.rules import Outcome, Site
from nnef_io.ir.types import F32

_TOO_MANY = 2**31  # elements


def _unbounded_symbols(graph: Graph) -> set[Symbol]:
    """Return the data-dependent sizes that neither a number nor the inputs' shapes limit."""
    ranges, found = Ranges(body_inputs(graph), 1), set()
    for node in (node for inner in with_bodies(graph) for node in inner.nodes):
        if isinstance(node.op, ops.Measure) and None in ops.known_dims(node.inputs[0]):
            high = ranges.of(node.inputs[0]).high
            if isinstance(high, int) and high >= _TOO_MANY - 1:
                found.add(node.op.measures)
    return found


@rule(GUARDS, "length-guard", ops.Measure)
def guard_length(site: Site[ops.Measure], length: Value) -> Outcome:
    """Raise an error for a huge data-dependent dimension, since tract aborts if memory runs out."""
    if site.op.measures not in site.analysis(_unbounded_symbols, across_bodies=True):
        return None
    return site.copied([failing_where(length, length >= _TOO_MANY, "size_too_large")])


@rule(GUARDS, "growth-guard", ops.Broadcast, ops.Tile, needs=(ops.Measure,))
def guard_growth(site: Site[Op], x: Value) -> Outcome:
    """Raise an error if data-dependent repeats make a tensor huge, although each is in range."""
    shape, b = site.result.shape, site.b
    added = dims.symbols_of(shape) - dims.symbols_of(x.shape)
    if added.isdisjoint(site.analysis(_unbounded_symbols, across_bodies=True)):
        return None
    if site.result.type.size in [*map(dims.of_atom, added)]:  # `guard_length` has checked it
        return None
    factors = (ops.cast(barrier(b.extents(dim), "expressions"), F32) for dim in shape)
    count = reduce(Value.__mul__, factors)  # in floats, which cannot wrap around
    return site.copied([ops.require(x, count < _TOO_MANY, "a tensor is too large")])
