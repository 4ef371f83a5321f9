"""Symbolic dimensions: integer polynomials over symbols, floor quotients, min, max and broadcast.

Every result is canonical, so `==` proves equality, and a constant result is a plain `int`.
Symbols stand for sizes and are never negative.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from functools import lru_cache

from nnef_io.errors import LimitError

MAX_TEXT = 20_000
_PROOF_DEPTH = 5


@dataclass(frozen=True, slots=True)
class Symbol:
    """A size. It comes from an input's shape, or is `measured` from data while the model runs."""

    name: str
    measured: bool = False

    def __str__(self) -> str:
        return self.name


@dataclass(frozen=True, slots=True)
class Quotient:
    """`numerator // divisor`, where each coefficient of the numerator is below the divisor."""

    numerator: Expr
    divisor: int

    def __str__(self) -> str:
        plain = self.numerator.atom is not None
        return (f"{self.numerator}" if plain else f"({self.numerator})") + f"//{self.divisor}"


@dataclass(frozen=True, slots=True)
class Choice:
    """The `min`, the `max` or the `broadcast` of two or more dimensions."""

    kind: str
    options: tuple[Dim, ...]

    def __str__(self) -> str:
        return f"{self.kind}({', '.join(map(str, self.options))})"


Atom = Symbol | Quotient | Choice
Monomial = tuple[Atom, ...]


class Expr:
    """A dimension that is not a constant. `str()` gives it in Python's notation."""

    __slots__ = ("_hash", "_text", "least", "symbols", "terms")

    def __init__(self, terms: Mapping[Monomial, int], least: int | None = None) -> None:
        self.terms = dict(sorted(terms.items(), key=lambda term: _order(term[0])))
        self.least = least
        self.symbols: frozenset[Symbol] = frozenset(
            found for monomial in terms for atom in monomial for found in _atom_symbols(atom)
        )
        self._hash = hash(tuple(self.terms.items()))
        self._text = _spell(self.terms)
        if len(self._text) > MAX_TEXT:
            raise LimitError("a symbolic dimension exceeds the limit on expression size")

    @property
    def atom(self) -> Atom | None:
        """The atom that this expression consists of, if it is nothing more."""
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
            raise LimitError("a symbolic dimension exceeds the limit on expression size")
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
        return -self // -divisor if divisor < 0 else _floor_divide(self, divisor)

    def __mod__(self, divisor: int) -> Dim:
        return self - self // divisor * divisor


Dim = int | Expr


def symbol(name: str, measured: bool = False) -> Expr:
    """The dimension that is just one symbol."""
    return of_atom(Symbol(name, measured))


def of_atom(atom: Atom) -> Expr:
    return Expr({(atom,): 1})


def terms(dim: Dim) -> Mapping[Monomial, int]:
    """The coefficient of each monomial; the constant's monomial is empty."""
    return dim.terms if isinstance(dim, Expr) else {(): dim}


def polynomial(coefficients: Mapping[Monomial, int]) -> Dim:
    kept = {monomial: c for monomial, c in coefficients.items() if c}
    return Expr(kept) if any(kept) else kept.get((), 0)


def symbols_of(dims: Iterable[Dim]) -> set[Symbol]:
    return {found for dim in dims if isinstance(dim, Expr) for found in dim.symbols}


def parts(atom: Atom) -> tuple[Dim, ...]:
    """The sizes that an atom is made of."""
    if isinstance(atom, Symbol):
        return ()
    return (atom.numerator,) if isinstance(atom, Quotient) else atom.options


def is_linear(dim: Dim) -> bool:
    """Whether it is a sum of multiples of symbols."""
    return all(len(m) < 2 and all(isinstance(atom, Symbol) for atom in m) for m in terms(dim))


def is_measured(dim: Dim) -> bool:
    """Whether the dimension depends on data, and not only on the inputs' shapes."""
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


def ceil_divide(dim: Dim, divisor: int) -> Dim:
    return (dim + (divisor - 1)) // divisor


def exact_quotient(dim: Dim, divisor: Dim) -> Dim | None:
    """`dim / divisor` where the division leaves no remainder whatever the symbols are."""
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


def known_at_least(dim: Dim, least: int) -> Dim:
    """The same dimension, carrying a lower bound that its form alone does not show."""
    return Expr(dim.terms, least) if isinstance(dim, Expr) and bounds(dim)[0] < least else dim


def bounds(dim: Dim, smallest: int = 0) -> tuple[float, float]:
    """An interval around the dimension, when no input symbol is below `smallest`."""
    if isinstance(dim, int):
        return dim, dim
    low: float = 0
    high: float = 0
    for monomial, coefficient in dim.terms.items():
        ends: list[float] = [coefficient]
        for atom in monomial:
            corners = [a * b if a and b else 0 for a in ends for b in _atom_bounds(atom, smallest)]
            ends = [min(corners), max(corners)]
        low, high = low + ends[0], high + ends[-1]
    return (low if dim.least is None else max(low, dim.least)), high


def at_least(a: Dim, b: Dim, smallest: int = 0) -> bool:
    """Whether `a >= b` can be proved, when no input symbol is below `smallest`."""
    if bounds(a, smallest)[0] >= bounds(b, smallest)[1]:
        return True
    return _never_negative(a - b, smallest, _PROOF_DEPTH)


def never_equal(a: Dim, b: Dim) -> bool:
    """Whether `a != b` can be proved."""
    if bounds(a)[0] > bounds(b)[1] or bounds(b)[0] > bounds(a)[1]:
        return True
    difference = a - b
    if isinstance(difference, int):
        return difference != 0
    step = math.gcd(*(c for monomial, c in difference.terms.items() if monomial))
    if difference.terms.get((), 0) % step:
        return True
    return at_least(difference, 1) or at_least(-difference, 1)


def minimum(*dims: Dim, smallest: int = 0) -> Dim:
    return _choose("min", dims, lambda a, b: at_least(b, a, smallest))


def maximum(*dims: Dim, smallest: int = 0) -> Dim:
    return _choose("max", dims, lambda a, b: at_least(a, b, smallest))


def broadcast(a: Dim, b: Dim) -> Dim | None:
    """The extent that `a` and `b` broadcast to, or None where they never can."""
    if a == b or b == 1:
        return a
    if a == 1:
        return b
    if never_equal(a, b) and never_equal(a, 1) and never_equal(b, 1):
        return None
    if isinstance(a, int) or isinstance(b, int):
        return a if isinstance(a, int) else b
    return _choose("broadcast", (a, b), _decides_broadcast)


def substitute(dim: Dim, values: Mapping[Symbol, Dim]) -> Dim:
    """The dimension with some or all of its symbols replaced."""
    if isinstance(dim, int):
        return dim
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


def _floor_divide(dim: Dim, divisor: int) -> Dim:
    if isinstance(dim, int):
        return dim // divisor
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
    for monomial, coefficient in rest.terms.items():
        if coefficient == len(monomial) == 1 and isinstance(inner := monomial[0], Quotient):
            merged = inner.numerator + (rest - of_atom(inner)) * inner.divisor
            return whole + merged // (inner.divisor * divisor)
    return whole + of_atom(Quotient(rest, divisor))


def _choose(kind: str, dims: Iterable[Dim], beats: Callable[[Dim, Dim], bool]) -> Dim:
    kept: list[Dim] = []
    for dim in sorted(dims, key=str):
        atom = dim.atom if isinstance(dim, Expr) else None
        for option in atom.options if isinstance(atom, Choice) and atom.kind == kind else (dim,):
            if not any(other == option or beats(other, option) for other in kept):
                kept = [*(other for other in kept if not beats(option, other)), option]
    if len(kept) == 1:
        return kept[0]
    kept.sort(key=lambda dim: (isinstance(dim, int), str(dim)))
    return of_atom(Choice(kind, tuple(kept)))


def _decides_broadcast(a: Dim, b: Dim) -> bool:
    """Whether `a` is 1 only where `b` is too, so that `a` is the joint extent."""
    atom = b.atom if isinstance(b, Expr) else None
    if isinstance(atom, Choice) and atom.kind == "min" and a in atom.options:
        return all(option == a or at_least(option, 1) for option in atom.options)
    return never_equal(a, 1)


@lru_cache(maxsize=4096)
def _never_negative(dim: Dim, smallest: int, depth: int) -> bool:
    if isinstance(dim, int):
        return dim >= 0
    if bounds(Expr(dim.terms), smallest)[0] >= 0:
        return True
    for monomial, c in dim.terms.items() if depth else ():
        if len(monomial) != 1 or isinstance(atom := monomial[0], Symbol):
            continue
        rest = dim - of_atom(atom) * c
        if isinstance(atom, Quotient):
            # An integer above -1 is not negative, which pays for one rounding.
            slack = atom.divisor - 1
            scaled = rest * atom.divisor + (atom.numerator - (slack if c > 0 else 0)) * c + slack
            return _never_negative(scaled, smallest, depth - 1)
        cases = (_never_negative(rest + x * c, smallest, depth - 1) for x in atom.options)
        one_suffices = atom.kind == ("max" if c > 0 else "min")
        return any(cases) if one_suffices else all(cases)
    return False


def _atom_bounds(atom: Atom, smallest: int) -> tuple[float, float]:
    if isinstance(atom, Symbol):
        return 0 if atom.measured else smallest, math.inf
    if isinstance(atom, Quotient):
        ends = bounds(_unhinted(atom.numerator), smallest)
        low, high = (end if math.isinf(end) else end // atom.divisor for end in ends)
        return low, high
    lows, highs = zip(*(bounds(_unhinted(x), smallest) for x in atom.options), strict=True)
    if atom.kind == "broadcast":
        return max(0, min(lows)), max(highs)
    return (min(lows), min(highs)) if atom.kind == "min" else (max(lows), max(highs))


def _unhinted(dim: Dim) -> Dim:
    """Equal atoms must have equal bounds, since proofs about them are cached."""
    return dim if isinstance(dim, int) or dim.least is None else Expr(dim.terms)


def _atom_symbols(atom: Atom) -> Iterable[Symbol]:
    return (atom,) if isinstance(atom, Symbol) else symbols_of(parts(atom))


def _order(monomial: Monomial) -> tuple[int, list[str]]:
    """Graded lexicographic order, which long division needs."""
    return -len(monomial), [str(atom) for atom in monomial]


def _spell(coefficients: Mapping[Monomial, int]) -> str:
    text = ""
    for monomial, c in coefficients.items():
        bare = len(monomial) == abs(c) == 1 and (c > 0 or bool(text))
        alone = bare and len(coefficients) == 1
        factors = [f"({a})" if _needs_brackets(a, bare, alone) else str(a) for a in monomial]
        term = "*".join(factors if abs(c) == 1 and factors else [str(abs(c)), *factors])
        text += (" - " if c < 0 else " + ") + term if text else "-" * (c < 0) + term
    return text


def _needs_brackets(atom: Atom, bare: bool, alone: bool) -> bool:
    if isinstance(atom, Symbol):
        return not alone and any(operator in atom.name for operator in "+-*/")
    return isinstance(atom, Quotient) and not bare
