"""The classes that represent a symbolic dimension, with their sums, products and text."""

from __future__ import annotations

import math
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field

from nnef_io.advice import Message, Option
from nnef_io.errors import LimitError

MAX_TEXT = 20_000


class SizeLimitError(LimitError):
    """A symbolic dimension has become too long an expression."""

    advice = Message("fix the sizes that it comes from, with ", Option("symbols"))

    def __init__(
        self, reason: str = "a symbolic size exceeds the limit on expression size"
    ) -> None:
        super().__init__(reason)


@dataclass(frozen=True, slots=True)
class Symbol:
    """A named size between `least` and `most`, which usually comes from an input's shape.

    A `measured` symbol gets its value while the model runs: from data, or from its `definition`, an
    expression of the symbols in `sources`.
    """

    name: str
    measured: bool = False
    least: int = 0
    most: float = math.inf
    sources: frozenset[Symbol] = frozenset()
    definition: Dim | None = field(default=None, compare=False, repr=False)

    def __str__(self) -> str:
        return self.name

    def __hash__(self) -> int:
        return hash(self.name)


@dataclass(frozen=True, slots=True)
class Quotient:
    """The floor of `numerator / divisor`. The numerator's coefficients are below the divisor."""

    numerator: Expr
    divisor: int

    def __str__(self) -> str:
        plain = self.numerator.atom is not None
        return (f"{self.numerator}" if plain else f"({self.numerator})") + f"//{self.divisor}"


@dataclass(frozen=True, slots=True)
class Choice:
    """The "min", the "max" or the "broadcast" of two or more dimensions, as `kind` says."""

    kind: str
    options: tuple[Dim, ...]

    def __str__(self) -> str:
        return f"{self.kind}({', '.join(map(str, self.options))})"


Atom = Symbol | Quotient | Choice
Monomial = tuple[Atom, ...]
"""A product of atoms. The empty one stands for the constant term."""


class Expr:
    """A dimension that is not a constant. `str()` gives it in Python's notation.

    `terms` maps each monomial to its coefficient. `least` is a lower bound that the terms alone do
    not show, if one is known.
    """

    __slots__ = ("_hash", "_text", "least", "symbols", "terms")

    def __init__(self, terms: Mapping[Monomial, int], least: int | None = None) -> None:
        self.terms = dict(sorted(terms.items(), key=lambda term: _order(term[0])))
        self.least = least
        self.symbols: frozenset[Symbol] = frozenset().union(
            *[_atom_symbols(atom) for monomial in terms for atom in monomial]
        )
        self._hash = hash(tuple(self.terms.items()))
        self._text = _format(self.terms)
        if len(self._text) > MAX_TEXT:
            raise SizeLimitError

    @property
    def atom(self) -> Atom | None:
        """The single atom that this expression consists of, or None if it is anything more."""
        monomial, coefficient = next(iter(self.terms.items()))
        return monomial[0] if len(self.terms) == len(monomial) == coefficient == 1 else None

    def __str__(self) -> str:
        return self._text

    __repr__ = __str__

    def __hash__(self) -> int:
        return self._hash

    def __eq__(self, other: object) -> bool:
        return self is other or (isinstance(other, Expr) and self.terms == other.terms)

    def __add__(self, other: Dim) -> Dim:
        if not isinstance(other, Dim):
            return NotImplemented
        total = dict(self.terms)
        for monomial, coefficient in terms(other).items():
            total[monomial] = total.get(monomial, 0) + coefficient
        return polynomial(total)

    def __mul__(self, other: Dim) -> Dim:
        if not isinstance(other, Dim):
            return NotImplemented
        if other == 1:
            return self
        if len(self.terms) * len(terms(other)) > MAX_TEXT:
            raise SizeLimitError
        total: dict[Monomial, int] = {}
        for left, a in self.terms.items():
            for right, b in terms(other).items():
                monomial = tuple(sorted(left + right, key=str))
                total[monomial] = total.get(monomial, 0) + a * b
        return polynomial(total)

    __radd__ = __add__
    __rmul__ = __mul__

    def __neg__(self) -> Dim:
        return self * -1

    def __sub__(self, other: Dim) -> Dim:
        return self + -other if isinstance(other, Dim) else NotImplemented

    def __rsub__(self, other: Dim) -> Dim:
        return -self + other

    def __floordiv__(self, divisor: int) -> Dim:
        from nnef_io.ir.dims.arithmetic import floor_divide  # which needs this module

        return -self // -divisor if divisor < 0 else floor_divide(self, divisor)

    def __mod__(self, divisor: int) -> Dim:
        return self - self // divisor * divisor


Dim = int | Expr


def symbol(name: str, measured: bool = False) -> Expr:
    """Return the dimension that is just a symbol of this name."""
    return of_atom(Symbol(name, measured))


def of_atom(atom: Atom) -> Expr:
    return Expr({(atom,): 1})


def terms(dim: Dim) -> Mapping[Monomial, int]:
    """Return the coefficient of each monomial. The constant term has the empty monomial."""
    return dim.terms if isinstance(dim, Expr) else {(): dim}


def polynomial(coefficients: Mapping[Monomial, int]) -> Dim:
    """Return the dimension with these coefficients: an `int` if only the constant term is left."""
    kept = {monomial: c for monomial, c in coefficients.items() if c}
    return Expr(kept) if any(kept) else kept.get((), 0)


def symbols_of(dims: Iterable[Dim]) -> set[Symbol]:
    return {found for dim in dims if isinstance(dim, Expr) for found in dim.symbols}


def parts(atom: Atom) -> tuple[Dim, ...]:
    """Return the dimensions inside an atom: a quotient's numerator, or a choice's options."""
    if isinstance(atom, Symbol):
        return ()
    return (atom.numerator,) if isinstance(atom, Quotient) else atom.options


def named_directly(dims: Iterable[Dim]) -> set[Symbol]:
    """Return the symbols that appear in the dimensions, leaving out those inside a definition."""
    return {atom for dim in dims for atom in atoms_of(dim) if isinstance(atom, Symbol)}


def is_linear(dim: Dim) -> bool:
    """Tell whether the dimension is a constant plus multiples of symbols."""
    return all(len(m) < 2 and all(isinstance(atom, Symbol) for atom in m) for m in terms(dim))


def is_measured(dim: Dim) -> bool:
    """Tell whether the dimension has a symbol that gets its value only while the model runs."""
    return isinstance(dim, Expr) and any(found.measured for found in dim.symbols)


def product(dims: Iterable[Dim]) -> Dim:
    total: Dim = 1
    for dim in dims:
        total = total * dim
    return total


def total(dims: Iterable[Dim]) -> Dim:
    result: Dim = 0
    for dim in dims:
        result = result + dim
    return result


def exact_quotient(dim: Dim, divisor: Dim) -> Dim | None:
    """Return `dim / divisor` if that leaves no remainder for any value of the symbols, or None."""
    if divisor == 0:
        return None
    lead, lead_coefficient = next(iter(terms(divisor).items()))
    quotient: Dim = 0
    while dim != 0:
        monomial, coefficient = next(iter(terms(dim).items()))
        rest = list(monomial)
        for atom in lead:
            if atom not in rest:
                return None
            rest.remove(atom)
        if coefficient % lead_coefficient:
            return None
        step = polynomial({tuple(rest): coefficient // lead_coefficient})
        quotient, dim = quotient + step, dim - step * divisor
    return quotient


def choice_atom(kind: str, options: list[Dim]) -> Expr:
    """Return the `Choice` of these options in canonical order, without simplifying it."""
    plain = [polynomial(terms(option)) for option in options]  # this drops `Expr.least`
    return of_atom(Choice(kind, (*sorted(plain, key=lambda n: (isinstance(n, int), str(n))),)))


def atoms_of(dim: Dim) -> Iterator[Atom]:
    """Yield the atoms of a dimension, and the atoms inside those."""
    for atom in (atom for monomial in terms(dim) for atom in monomial):
        yield atom
        for part in parts(atom):
            yield from atoms_of(part)


def _atom_symbols(atom: Atom) -> frozenset[Symbol]:
    if isinstance(atom, Symbol):
        return atom.sources | {atom}
    return frozenset().union(*[part.symbols for part in parts(atom) if isinstance(part, Expr)])


def _order(monomial: Monomial) -> tuple[int, list[str]]:
    """Return a monomial's key in the graded lexicographic order, which long division needs."""
    return -len(monomial), [str(atom) for atom in monomial]


def _format(coefficients: Mapping[Monomial, int]) -> str:
    text = ""
    for monomial, c in coefficients.items():
        bare = len(monomial) == abs(c) == 1 and (c > 0 or bool(text))
        alone = bare and len(coefficients) == 1
        factors = [f"({a})" if _needs_brackets(a, bare, alone) else str(a) for a in monomial]
        term = "*".join(factors if abs(c) == 1 and factors else [str(abs(c)), *factors])
        if text:
            text += f" - {term}" if c < 0 else f" + {term}"
        else:
            text = f"-{term}" if c < 0 else term
    return text


def _needs_brackets(atom: Atom, bare: bool, alone: bool) -> bool:
    """Tell whether to bracket an atom. It is `bare` if it is a whole term, `alone` if the only."""
    if isinstance(atom, Symbol):
        return not alone and any(operator in atom.name for operator in "+-*/")
    return isinstance(atom, Quotient) and not bare
