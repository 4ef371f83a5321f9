"""Floor division, minimum, maximum, broadcasting and substitution of symbolic dimensions."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Mapping

from nnef_io.ir.dims.budget import (
    definitions,
    named_if_nested,
)
from nnef_io.ir.dims.polynomials import (
    Atom,
    Dim,
    Expr,
    Quotient,
    Symbol,
    choice_atom,
    of_atom,
    polynomial,
    product,
    terms,
    total,
)
from nnef_io.ir.dims.proofs import at_least, bounds, known_at_least, never_equal, options_of


def ceil_divide(dim: Dim, divisor: int) -> Dim:
    return (dim + (divisor - 1)) // divisor


def minimum(*dims: Dim) -> Dim:
    """Return the smallest of the dimensions, in canonical form.

    What two dimensions have in common is moved outside, so `min(T - 2, 0)` is `min(T, 2) - 2`.
    """
    kept = _contenders("min", dims, lambda a, b: at_least(b, a))
    if len(kept) != 2:
        return _choice("min", kept)
    difference = terms(kept[0] - kept[1])
    factor = math.gcd(*difference.values())
    first, second = (
        polynomial({m: abs(c) // factor for m, c in difference.items() if c * sign > 0})
        for sign in (1, -1)
    )
    if [first, second] == kept:
        return _choice("min", kept)
    return kept[0] + factor * (minimum(first, second) - first)


def maximum(*dims: Dim) -> Dim:
    """Return the largest of the dimensions, in canonical form.

    For two it is their sum less their minimum, so `max(T - 2, 0)` equals `T - min(T, 2)`.
    """
    kept = _contenders("max", dims, at_least)
    larger = kept[0] + kept[1] - minimum(*kept) if len(kept) == 2 else _choice("max", kept)
    low = max(bounds(dim)[0] for dim in kept)
    return larger if math.isinf(low) else known_at_least(larger, int(low))


def broadcast(a: Dim, b: Dim) -> Dim | None:
    """Return the dimension that `a` and `b` broadcast to, or None if they never can."""
    if a == b or b == 1:
        return a
    if a == 1:
        return b
    if never_equal(a, b) and never_equal(a, 1) and never_equal(b, 1):
        return None
    if isinstance(a, int) or isinstance(b, int):
        return a if isinstance(a, int) else b
    return _choice("broadcast", _contenders("broadcast", (a, b), _decides_broadcast))


def substitute(dim: Dim, values: Mapping[Symbol, Dim]) -> Dim:
    """Return the dimension with some or all of its symbols replaced by these values."""
    if isinstance(dim, int) or dim.symbols.isdisjoint(values):
        return dim
    if defined := definitions(dim.symbols, values):
        values = known = dict(values)
        for size in defined:
            assert size.definition is not None
            is_touched = not size.sources.isdisjoint(known)
            known[size] = substitute(size.definition, known) if is_touched else of_atom(size)
    return total(
        coefficient * product(_substitute_atom(atom, values) for atom in monomial)
        for monomial, coefficient in dim.terms.items()
    )


def _substitute_atom(atom: Atom, values: Mapping[Symbol, Dim]) -> Dim:
    if isinstance(atom, Symbol):
        return values[atom] if atom in values else of_atom(atom)
    if isinstance(atom, Quotient):
        return substitute(atom.numerator, values) // atom.divisor
    result, *others = (substitute(option, values) for option in atom.options)
    if atom.kind != "broadcast":
        return (minimum if atom.kind == "min" else maximum)(result, *others)
    for other in others:
        joint = broadcast(result, other)
        result = maximum(result, other) if joint is None else joint
    return result


def floor_divide(dim: Dim, divisor: int) -> Dim:
    """Return `dim // divisor` in canonical form, for a positive divisor."""
    if isinstance(dim, int):
        return dim // divisor
    if divisor == 1:
        return dim
    for kind, pick in ("min", minimum), ("max", maximum):
        if len(options := options_of(kind, dim)) > 1:  # which keeps a clamp out of the quotient
            return pick(*(option // divisor for option in options))
    whole = polynomial({monomial: c // divisor for monomial, c in dim.terms.items()})
    rest = polynomial({monomial: c % divisor for monomial, c in dim.terms.items()})
    low, high = bounds(rest)
    if isinstance(rest, int) or 0 <= low <= high < divisor:
        return whole
    common = math.gcd(divisor, *(c for monomial, c in rest.terms.items() if monomial))
    if common > 1:
        return whole + polynomial({m: c // common for m, c in rest.terms.items()}) // (
            divisor // common
        )
    if divisor > 2 and all(c == divisor - 1 for monomial, c in rest.terms.items() if monomial):
        # floor(-n / d) is -ceil(n / d), so that both ways of rounding up give the same atom.
        ones = polynomial({monomial: 1 for monomial in rest.terms if monomial})
        return whole + ones - (ones * divisor - rest + (divisor - 1)) // divisor
    for monomial, coefficient in rest.terms.items():
        if coefficient == len(monomial) == 1 and isinstance(inner := monomial[0], Quotient):
            merged = inner.numerator + (rest - of_atom(inner)) * inner.divisor
            return whole + merged // (inner.divisor * divisor)
    return whole + named_if_nested(of_atom(Quotient(rest, divisor)))


def _contenders(kind: str, dims: Iterable[Dim], beats: Callable[[Dim, Dim], bool]) -> list[Dim]:
    """Return the options of a `Choice`, flattened, without any that another provably `beats`."""

    def pruned(options: Iterable[Dim]) -> list[Dim]:
        kept: list[Dim] = []
        for option in sorted(options, key=lambda dim: (len(str(dim)), str(dim))):
            if not any(other == option or beats(other, option) for other in kept):
                kept = [*(other for other in kept if not beats(option, other)), option]
        return kept

    whole = pruned(dims)
    return whole if len(whole) == 1 else pruned(x for dim in whole for x in options_of(kind, dim))


def _choice(kind: str, options: list[Dim]) -> Dim:
    return options[0] if len(options) == 1 else named_if_nested(choice_atom(kind, options))


def _decides_broadcast(a: Dim, b: Dim) -> bool:
    """Tell whether broadcasting `a` with `b` always gives `a`, since `a == 1` implies `b == 1`."""
    if never_equal(a, 1) or (at_least(a, b) and at_least(b, minimum(a, 1))):
        return True
    atom = a.atom if isinstance(a, Expr) else None
    definition = atom.definition if isinstance(atom, Symbol) else None
    return definition is not None and b in options_of("broadcast", definition)
