"""Tracks the expression that tract holds for each symbolic extent.

tract must be able to prove extents equal when it loads a model, and its simplifier is weaker
than ours and in places wrong. So we model what it knows. The *form* of an extent is a polynomial
over the inputs' symbols and over opaque terms, each of which stands for one expression that tract
has built. An extent keeps the form under which it first appeared. When it appears again by
another route, the writer renames it with a slice that keeps every item.
"""

from __future__ import annotations

from collections.abc import Callable, Hashable, Mapping
from dataclasses import dataclass
from functools import reduce

from nnef_io.backends.nnef.calls import call
from nnef_io.errors import UnsupportedError
from nnef_io.ir import dims
from nnef_io.ir.dims import Atom, Dim, Expr, Quotient, Symbol
from nnef_io.syntax import tree

SHIELD = 2**31 - 1
"""tract miscomputes some sums of quotients, such as `N - N/2`. `min(N/2, SHIELD)` hides one."""


@dataclass
class _Term:
    spell: Callable[[], tree.Expr]
    may_divide: bool


def is_plain(dim: Dim) -> bool:
    """Whether it is a polynomial in the inputs' symbols, and so its own form."""
    atoms = (atom for monomial in dims.terms(dim) for atom in monomial)
    return all(isinstance(atom, Symbol) and not atom.measured for atom in atoms)


class Forms:
    """The forms of the extents in one body."""

    def __init__(self, spellings: Mapping[str, str]) -> None:
        self._spellings = spellings
        self._known: dict[Dim, Dim] = {}
        self._by_key: dict[Hashable, Expr] = {}
        self._terms: dict[Symbol, _Term] = {}

    def knows(self, extent: Dim) -> bool:
        return isinstance(extent, int) or extent in self._known or is_plain(extent)

    def settle(self, extent: Dim, form: Dim) -> bool:
        """Record the form of a new extent. False if the extent already has another."""
        if not self.knows(extent):
            self._known[extent] = form
        return self.of(extent) == form

    def opaque(self, key: Hashable, spell: Callable[[], tree.Expr], divides: bool = True) -> Expr:
        """The term for the expression that tract builds from whatever `key` describes."""
        if key not in self._by_key:
            term = Symbol(f"#{len(self._terms)}", measured=True)
            self._terms[term] = _Term(spell, divides)
            self._by_key[key] = dims.of_atom(term)
        return self._by_key[key]

    def of(self, extent: Dim) -> Dim:
        if isinstance(extent, int) or is_plain(extent):
            return extent
        if extent in self._known:
            return self._known[extent]
        terms = extent.terms.items()
        form = dims.total(c * dims.product(map(self._of_atom, monomial)) for monomial, c in terms)
        return self.shielded(form) if self.is_risky(form) else form

    def is_risky(self, form: Dim) -> bool:
        """Whether it sums a quotient with a negated term."""
        negates = any(monomial and c < 0 for monomial, c in dims.terms(form).items())
        return negates and any(self._divides(found) for found in dims.symbols_of([form]))

    def shielded(self, form: Dim) -> Dim:
        """The same value, with every quotient hidden from the simplifier."""
        quotients = sorted(filter(self._divides, dims.symbols_of([form])), key=str)
        hidden = {q: self._choice("min", dims.of_atom(q), SHIELD) for q in quotients}
        return dims.substitute(form, hidden)

    def spell(self, form: Dim) -> tree.Expr:
        if isinstance(form, int):
            return tree.Literal(form)
        total: tree.Expr | None = None
        for monomial, c in sorted(form.terms.items(), key=lambda term: term[1] < 0):
            factors = [self._spell_atom(atom) for atom in monomial]
            shown = c if total is None else abs(c)
            if shown != 1 or not factors:
                factors.insert(0, tree.Literal(shown))
            term = reduce(lambda a, b: tree.Binary("*", a, b), factors)
            total = term if total is None else tree.Binary("+" if c > 0 else "-", total, term)
        assert total is not None
        return total

    def _divides(self, found: Symbol) -> bool:
        return found in self._terms and self._terms[found].may_divide

    def _spell_atom(self, atom: Atom) -> tree.Expr:
        assert isinstance(atom, Symbol)
        if atom in self._terms:
            return self._terms[atom].spell()
        return tree.Identifier(self._spellings.get(atom.name, atom.name))

    def _of_atom(self, atom: Atom) -> Dim:
        whole = dims.of_atom(atom)
        if self.knows(whole):
            return self.of(whole)
        if isinstance(atom, Symbol):
            raise UnsupportedError("A size that depends on data is used where tract cannot see it.")
        if isinstance(atom, Quotient):
            numerator = self.shielded(self.of(atom.numerator))
            if dims.at_least(atom.numerator, 0):
                return self._quotient(numerator, atom.divisor)
            above, below = (self._choice("max", side, 0) for side in (numerator, -numerator))
            rounded_up = self._quotient(below + (atom.divisor - 1), atom.divisor)
            return self._quotient(above, atom.divisor) - rounded_up  # tract's division truncates
        options = [self.shielded(self.of(option)) for option in atom.options]
        if atom.kind == "broadcast":
            return reduce(
                lambda a, b: self._choice("min", self._choice("max", a, b), a * b), options
            )
        return reduce(lambda a, b: self._choice(atom.kind, a, b), options)

    def _choice(self, kind: str, a: Dim, b: Dim) -> Dim:
        return self.opaque((kind, a, b), lambda: call(kind, self.spell(a), self.spell(b)), False)

    def _quotient(self, numerator: Dim, divisor: int) -> Dim:
        if any(monomial and c < 0 for monomial, c in dims.terms(numerator).items()):
            numerator = self._choice("min", numerator, SHIELD)
        return self.opaque(
            ("/", numerator, divisor),
            lambda: tree.Binary("/", self.spell(numerator), tree.Literal(divisor)),
        )
