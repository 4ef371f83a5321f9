"""Finds the bounds of symbolic dimensions, and proves inequalities between them.

A proof may fail although the inequality holds, so False means only that it is not known.
"""

from __future__ import annotations

import math
from functools import lru_cache

from nnef_io.ir.dims.polynomials import (
    Atom,
    Choice,
    Dim,
    Expr,
    Quotient,
    Symbol,
    exact_quotient,
    of_atom,
    symbols_of,
    terms,
)

_PROOF_DEPTH = 5


def known_at_least(dim: Dim, least: int) -> Dim:
    """Return the same dimension, carrying a lower bound that its terms alone do not show."""
    return Expr(dim.terms, least) if isinstance(dim, Expr) and bounds(dim)[0] < least else dim


def bounds(dim: Dim) -> tuple[float, float]:
    """Return a lower and an upper bound of the dimension, either of which may be infinite."""
    if isinstance(dim, int):
        return dim, dim
    low, high = _bounds(dim)
    return (low if dim.least is None else max(low, dim.least)), high


@lru_cache(maxsize=4096)
def _bounds(dim: Dim) -> tuple[float, float]:
    """Return the bounds that the terms imply. `Expr.least` is ignored, since `==` ignores it."""
    low: float = 0
    high: float = 0
    for monomial, coefficient in terms(dim).items():
        ends: list[float] = [coefficient]
        for atom in monomial:
            corners = [a * b if a and b else 0 for a in ends for b in _atom_bounds(atom)]
            ends = [min(corners), max(corners)]
        low, high = low + ends[0], high + ends[-1]
    for kind, pick in ("min", min), ("max", max):
        if len(options := options_of(kind, dim)) > 1:
            lows, highs = zip(*map(_bounds, options), strict=True)
            low, high = max(low, pick(lows)), min(high, pick(highs))
    return low, high


def at_least(a: Dim, b: Dim) -> bool:
    """Tell whether `a >= b` can be proved for all values of the symbols."""
    if bounds(a)[0] >= bounds(b)[1]:
        return True
    is_free = isinstance(b, Expr) and isinstance(free := b.atom, Symbol) and not free.sources
    if is_free and math.isinf(bounds(b)[1]) and symbols_of([a]).isdisjoint(symbols_of([b])):
        return False
    return _never_negative(a - b, _PROOF_DEPTH)


def never_equal(a: Dim, b: Dim) -> bool:
    """Tell whether `a != b` can be proved for all values of the symbols."""
    if bounds(a)[0] > bounds(b)[1] or bounds(b)[0] > bounds(a)[1]:
        return True
    difference = a - b
    if isinstance(difference, int):
        return difference != 0
    step = math.gcd(*(c for monomial, c in difference.terms.items() if monomial))
    if difference.terms.get((), 0) % step:
        return True
    return at_least(difference, 1) or at_least(-difference, 1)


def options_of(kind: str, dim: Dim) -> list[Dim]:
    """Return `options` such that `dim` is their "min", "max" or "broadcast", or else `[dim]`.

    For example, `min(T, 2) + 1` is the minimum of `T + 1` and 3.
    """
    found = [(m, c) for m, c in terms(dim).items() if any(isinstance(a, Choice) for a in m)]
    if len(found) != 1 or len(found[0][0]) != 1:
        return [dim]
    (((atom,), c),) = found
    assert isinstance(atom, Choice)
    if "broadcast" in (kind, atom.kind):
        return list(atom.options) if kind == atom.kind and dim == of_atom(atom) else [dim]
    rest = dim - of_atom(atom) * c
    return (
        [rest + option * c for option in atom.options] if (kind == atom.kind) == (c > 0) else [dim]
    )


@lru_cache(maxsize=16384)
def _never_negative(dim: Dim, depth: int) -> bool:
    """Try to prove `dim >= 0`, by replacing one atom after another, at most `depth` times."""
    if isinstance(dim, int):
        return dim >= 0
    low, high = _bounds(dim)
    if low >= 0 or high < 0 or not depth:
        return low >= 0
    for factor in next(iter(dim.terms)):
        if len(dim.terms) > 1 and all(factor in monomial for monomial in dim.terms):
            rest = exact_quotient(dim, of_atom(factor))
            assert rest is not None
            return _atom_bounds(factor)[0] >= 0 and _never_negative(rest, depth)
    linear = [(monomial[0], c) for monomial, c in dim.terms.items() if len(monomial) == 1]
    for atom, c in sorted(linear, key=lambda term: _proof_order(*term)):
        rest = dim - of_atom(atom) * c
        if isinstance(atom, Symbol):
            value = atom.definition
            is_open = value is not None and len(options_of("broadcast", value)) == 1
            return is_open and _never_negative(rest + (value or 0) * c, depth - 1)
        if isinstance(atom, Quotient):
            # Multiply by the divisor. `dim > -1` is enough for an integer, hence the last `slack`.
            slack = atom.divisor - 1
            scaled = rest * atom.divisor + (atom.numerator - (slack if c > 0 else 0)) * c + slack
            return _never_negative(scaled, depth - 1)
        cases = (_never_negative(rest + x * c, depth - 1) for x in atom.options)
        return any(cases) if _proof_order(atom, c) == 2 else all(cases)
    return False


def _proof_order(atom: Atom, coefficient: int) -> int:
    """Rank the atoms that a proof could replace, with the lowest rank first.

    The order is: defined symbols, choices in which every option must pass, choices in which one
    option is enough, quotients, and other symbols.
    """
    if isinstance(atom, Choice):
        return 1 + (atom.kind == ("max" if coefficient > 0 else "min"))
    return 3 if isinstance(atom, Quotient) else 0 if atom.definition is not None else 4


def _atom_bounds(atom: Atom) -> tuple[float, float]:
    if isinstance(atom, Symbol):
        return atom.least, atom.most
    if isinstance(atom, Quotient):
        low, high = (n if math.isinf(n) else n // atom.divisor for n in _bounds(atom.numerator))
        return low, high
    lows, highs = zip(*map(_bounds, atom.options), strict=True)
    if atom.kind == "broadcast":
        return max(0, min(lows)), max(highs)
    return (min(lows), min(highs)) if atom.kind == "min" else (max(lows), max(highs))
