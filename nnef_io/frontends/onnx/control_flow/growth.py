"""Proves upper bounds for the dimensions of loop-carried values that change at each step."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import NamedTuple

from nnef_io import ops
from nnef_io.frontends.onnx.control_flow.steps import LONGEST, Steps, Trips
from nnef_io.ir import dims
from nnef_io.ir.dims import Atom, Choice, Dim, Symbol
from nnef_io.ir.graph import Value
from nnef_io.ops.conditions import conditions

_MOST_CASES = 256


class _GrowthBound(NamedTuple):
    """A dimension's upper bound: `amount`, plus the previous step's size `earlier`, if any."""

    earlier: Symbol | None
    amount: Dim


def varies(size: Dim, varying: set[Symbol]) -> bool:
    return not varying.isdisjoint(dims.symbols_of([size]))


def largest_sizes(
    steps: Steps, trips: Trips, first: Mapping[Symbol, Dim], after: Mapping[Symbol, Dim]
) -> dict[Symbol, Dim]:
    """Return an upper bound over all steps for each changing dimension for which one is proved.

    `first` gives each dimension before the loop, and `after` gives it at the end of a step.
    """
    (_, varying), nodes = steps.varying(first), steps.graph.nodes
    lengths = {
        node.op.measures: node.inputs[0] for node in nodes if isinstance(node.op, ops.Measure)
    }
    slack: list[Dim] = [0, *conditions(nodes)]  # each is >= 0, so adding one gives an upper bound

    def bound(after_step: Dim) -> _GrowthBound | None:
        """Bound a size by a loop-invariant amount, alone or added to a size of the last step."""
        for size in None, *first:
            change = after_step - (dims.of_atom(size) if size else 0)
            if size and dims.at_least(0, change):
                return _GrowthBound(size, 0)
            for amount in (change + n for n in slack if not varies(change + n, varying)):
                return _GrowthBound(size, amount)
        return None

    bounds = {size: [*map(bound, _cases(n, lengths, varying))] for size, n in after.items()}
    is_bounded = trips.bound is not None and not dims.at_least(trips.bound, LONGEST + 1)
    found = {}
    for size in first:
        linked = [size]
        for other in linked:
            earlier = (x.earlier for x in bounds[other] if x and x.earlier)
            linked += (x for x in earlier if x not in linked)
        known = [x for other in linked for x in bounds[other] if x]
        growth = dims.maximum(0, *(x.amount for x in known if x.earlier))
        if all(None not in bounds[other] for other in linked) and (growth == 0 or is_bounded):
            starts = (
                *(first[other] for other in linked),
                *(x.amount for x in known if not x.earlier),
            )
            found[size] = dims.maximum(*starts) + (trips.bound or 0) * growth
    return found


def _cases(size: Dim, lengths: Mapping[Symbol, Value], varying: set[Symbol]) -> list[Dim]:
    """Expand the minima, maxima and selections in a size into the expressions that it can equal."""
    cases, found = [size], []
    for case in cases:
        if len(cases) > _MOST_CASES:
            return [size]
        for monomial, c in dims.terms(case).items():
            is_open = len(monomial) == 1 and varies(term := dims.of_atom(monomial[0]), varying)
            if is_open and (options := _options(monomial[0], lengths)):
                cases += (n for x in options if (n := case + c * (x - term)) not in cases)
                break
        else:
            found.append(case)
    return found


def _options(atom: Atom, lengths: Mapping[Symbol, Value]) -> Sequence[Dim]:
    """Return the sizes that a term of a dimension can equal, or nothing if they are unknown."""
    if isinstance(atom, Choice):
        return atom.options
    if not isinstance(atom, Symbol):
        return ()
    if atom.definition is not None:
        return [atom.definition]
    options, pending = [], [lengths[atom]] if atom in lengths else []
    while pending:
        (known,), node = ops.known_dims(x := pending.pop()), x.producer
        if known is not None:
            options.append(dims.maximum(known, 0))
        elif node and isinstance(node.op, ops.Select):
            pending += node.inputs[1:]
        else:
            return ()
    return options
