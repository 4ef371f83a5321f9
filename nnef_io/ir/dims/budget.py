"""Abbreviates a large size expression by a *defined symbol*, which has it as its `definition`.

Thus no expression grows with the depth of a model. tract then loads the file promptly, although its
simplifier takes exponential time on nested clamps and quotients.
"""

from __future__ import annotations

import math
from collections.abc import Container, Iterable
from hashlib import blake2s

from nnef_io.ir.dims.polynomials import (
    Atom,
    Choice,
    Dim,
    Expr,
    Quotient,
    Symbol,
    atoms_of,
    choice_atom,
    of_atom,
    parts,
    symbols_of,
    terms,
)
from nnef_io.ir.dims.proofs import at_least, bounds

_MOST_INNER_ATOMS = 10
_MOST_ATOMS = 12
_MOST_CLAMPS = 3
_MOST_QUOTIENTS = 5
_LONGEST_NAME = 200


def within_budget(dim: Dim) -> Dim:
    """Return the dimension, or a defined symbol for it if it is a sum that has grown too large."""
    return named(dim) if len(terms(dim)) > 1 and exceeds_budget([dim]) else dim


def exceeds_budget(dims: Iterable[Dim]) -> bool:
    """Tell whether the dimensions together have too many atoms, clamps or quotients."""
    atoms = [atom for dim in dims for monomial in terms(dim) for atom in monomial]
    quotients = {atom for atom in atoms if isinstance(atom, Quotient)}
    clamps = sum(map(_is_clamp, atoms)) + 2 * sum(map(_is_defined, set(atoms)))
    return (
        len(set(atoms)) > _MOST_ATOMS or len(quotients) > _MOST_QUOTIENTS or clamps > _MOST_CLAMPS
    )


def _is_clamp(atom: Atom) -> bool:
    return isinstance(atom, Choice) and atom.kind != "broadcast"


def _is_defined(atom: Atom) -> bool:
    return isinstance(atom, Symbol) and atom.definition is not None


def named(dim: Dim) -> Dim:
    """Return an equal dimension in which a defined symbol stands for the expression.

    Symbols are never negative, so one that may be becomes `symbol - offset` or `symbol - symbol`.
    """
    if isinstance(dim, int):
        return dim
    low, high = bounds(dim)
    if low < 0 and at_least(dim, 0):
        low = 0
    if math.isinf(low):
        return _defined(choice_atom("max", [dim, 0]), 0, high) - _defined(
            choice_atom("max", [-dim, 0]), 0
        )
    shift = min(int(low), 0)
    return _defined(dim - shift, int(low) - shift, high - shift) + shift


def _defined(definition: Dim, least: int, most: float = math.inf) -> Expr:
    """Return the symbol that `definition` defines, which is known to lie within these bounds."""
    name = str(definition)
    if len(name) > _LONGEST_NAME:
        name = f"size_{blake2s(name.encode(errors='replace'), digest_size=8).hexdigest()}"
    sources = frozenset(s for s in symbols_of([definition]) if s.definition is None)
    return of_atom(Symbol(name, True, least, max(most, least), sources, definition))


def definitions(symbols: Iterable[Symbol], known: Container[Symbol] = ()) -> list[Symbol]:
    """Return the defined symbols among these and in their definitions, apart from `known` ones.

    Each comes after the symbols that its own definition needs.
    """
    found: dict[Symbol, None] = {}
    pending = [(size, False) for size in sorted(symbols, key=str)]
    while pending:
        size, is_ready = pending.pop()
        if is_ready:
            found[size] = None
        elif size.definition is not None and size not in found and size not in known:
            needed = sorted(symbols_of([size.definition]), key=str)
            pending += [(size, True), *((other, False) for other in needed)]
    return list(found)


def named_if_nested(dim: Expr) -> Dim:
    """Return a dimension of one atom as it is, or as a defined symbol if it nests too deeply."""
    atom, *inner = atoms_of(dim)
    builds_on_name = any(map(_is_defined, inner)) and (_is_clamp(atom) or len(inner) > 1)
    is_deep = builds_on_name or (_is_clamp(atom) and len(parts(atom)) > 2)
    monomials = (monomial for part in parts(atom) for monomial in terms(part))
    multiplies_quotients = any(len(m) > 1 and Quotient in map(type, m) for m in monomials)
    is_deep = is_deep or (_is_clamp(atom) and multiplies_quotients)
    is_large = is_deep or any(map(_is_clamp, inner)) or len(inner) > _MOST_INNER_ATOMS
    return named(dim) if is_large else dim
