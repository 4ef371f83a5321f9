"""Symbolic dimensions: integer polynomials over symbols, floor quotients, min, max and broadcast.

Every result is canonical, so `==` proves equality, and a constant result is a plain `int`.
Symbols stand for sizes and are never negative. An atom that nests too deeply becomes a symbol of
its own, so that no expression grows with the depth of a model.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Container, Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from functools import lru_cache
from hashlib import blake2s

from nnef_io.advice import Message, Option
from nnef_io.errors import LimitError

MAX_TEXT = 20_000
_PROOF_DEPTH = 5
_MOST_INNER_ATOMS = 10
_MOST_ATOMS = 12
_MOST_CLAMPS = 3
_MOST_QUOTIENTS = 5
_LONGEST_NAME = 200


class SizeLimitError(LimitError):
    advice = Message("fix the sizes that it comes from, with ", Option("symbols"))

    def __init__(
        self, reason: str = "a symbolic size exceeds the limit on expression size"
    ) -> None:
        super().__init__(reason)


@dataclass(frozen=True, slots=True)
class Symbol:
    """A size. It comes from an input's shape, or is `measured` while the model runs.

    A measured one comes from data, or from its `definition` over the symbols in `sources`.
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
        self.symbols: frozenset[Symbol] = frozenset().union(
            *[_atom_symbols(atom) for monomial in terms for atom in monomial]
        )
        self._hash = hash(tuple(self.terms.items()))
        self._text = _spell(self.terms)
        if len(self._text) > MAX_TEXT:
            raise SizeLimitError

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


def named_directly(dims: Iterable[Dim]) -> set[Symbol]:
    """The symbols of the sizes, without those that only a definition names."""
    return {atom for dim in dims for atom in _atoms(dim) if isinstance(atom, Symbol)}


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


def within_budget(dim: Dim) -> Dim:
    """The dimension, or one that is `named` if it is a sum that is too large."""
    return named(dim) if len(terms(dim)) > 1 and exceed_budget([dim]) else dim


def exceed_budget(dims: Iterable[Dim]) -> bool:
    """Whether the sizes have too many atoms, clamps or quotients between them."""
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
    """The same value, from symbols that are defined by it."""
    if isinstance(dim, int):
        return dim
    low, high = bounds(dim)
    if low < 0 and at_least(dim, 0):
        low = 0
    if math.isinf(low):
        return _defined(_atom_of("max", [dim, 0]), 0, high) - _defined(
            _atom_of("max", [-dim, 0]), 0
        )
    shift = min(int(low), 0)
    return _defined(dim - shift, int(low) - shift, high - shift) + shift


def _defined(definition: Dim, least: int, most: float = math.inf) -> Expr:
    name = str(definition)
    if len(name) > _LONGEST_NAME:
        name = f"size_{blake2s(name.encode(errors='replace'), digest_size=8).hexdigest()}"
    sources = frozenset(s for s in symbols_of([definition]) if s.definition is None)
    return of_atom(Symbol(name, True, least, max(most, least), sources, definition))


def definitions(symbols: Iterable[Symbol], known: Container[Symbol] = ()) -> list[Symbol]:
    """The defined symbols that these lead to, apart from the known, each after those it needs."""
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


def known_at_least(dim: Dim, least: int) -> Dim:
    """The same dimension, carrying a lower bound that its form alone does not show."""
    return Expr(dim.terms, least) if isinstance(dim, Expr) and bounds(dim)[0] < least else dim


def bounds(dim: Dim) -> tuple[float, float]:
    """An interval around the dimension."""
    if isinstance(dim, int):
        return dim, dim
    low, high = _bounds(dim)
    return (low if dim.least is None else max(low, dim.least)), high


@lru_cache(maxsize=4096)
def _bounds(dim: Dim) -> tuple[float, float]:
    """Without hints, since equal expressions share the cache."""
    low: float = 0
    high: float = 0
    for monomial, coefficient in terms(dim).items():
        ends: list[float] = [coefficient]
        for atom in monomial:
            corners = [a * b if a and b else 0 for a in ends for b in _atom_bounds(atom)]
            ends = [min(corners), max(corners)]
        low, high = low + ends[0], high + ends[-1]
    for kind, pick in ("min", min), ("max", max):
        if len(options := _options(kind, dim)) > 1:
            lows, highs = zip(*map(_bounds, options), strict=True)
            low, high = max(low, pick(lows)), min(high, pick(highs))
    return low, high


def at_least(a: Dim, b: Dim) -> bool:
    """Whether `a >= b` can be proved."""
    if bounds(a)[0] >= bounds(b)[1]:
        return True
    is_free = isinstance(b, Expr) and isinstance(free := b.atom, Symbol) and not free.sources
    if is_free and math.isinf(bounds(b)[1]) and symbols_of([a]).isdisjoint(symbols_of([b])):
        return False
    return _never_negative(a - b, _PROOF_DEPTH)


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


def minimum(*dims: Dim) -> Dim:
    """Of two, what they share is taken out, so that `min(T - 2, 0)` is `min(T, 2) - 2`."""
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
    """Of two it is their sum less their minimum, so that `T - min(T, 2)` is `max(T - 2, 0)`."""
    kept = _contenders("max", dims, at_least)
    larger = kept[0] + kept[1] - minimum(*kept) if len(kept) == 2 else _choice("max", kept)
    low = max(bounds(dim)[0] for dim in kept)
    return larger if math.isinf(low) else known_at_least(larger, int(low))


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
    return _choice("broadcast", _contenders("broadcast", (a, b), _decides_broadcast))


def substitute(dim: Dim, values: Mapping[Symbol, Dim]) -> Dim:
    """The dimension with some or all of its symbols replaced."""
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


def _floor_divide(dim: Dim, divisor: int) -> Dim:
    if isinstance(dim, int):
        return dim // divisor
    if divisor == 1:
        return dim
    for kind, pick in ("min", minimum), ("max", maximum):
        if len(options := _options(kind, dim)) > 1:  # which keeps a clamp out of the quotient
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
        # floor(-n / d) is -ceil(n / d), which keeps a size that is padded to a multiple one atom.
        ones = polynomial({monomial: 1 for monomial in rest.terms if monomial})
        return whole + ones - (ones * divisor - rest + (divisor - 1)) // divisor
    for monomial, coefficient in rest.terms.items():
        if coefficient == len(monomial) == 1 and isinstance(inner := monomial[0], Quotient):
            merged = inner.numerator + (rest - of_atom(inner)) * inner.divisor
            return whole + merged // (inner.divisor * divisor)
    return whole + _unless_nested(of_atom(Quotient(rest, divisor)))


def _options(kind: str, dim: Dim) -> list[Dim]:
    """The sizes whose minimum, maximum or broadcast this one is. If it is none, itself."""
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


def _contenders(kind: str, dims: Iterable[Dim], beats: Callable[[Dim, Dim], bool]) -> list[Dim]:
    """The options that no other beats."""

    def pruned(options: Iterable[Dim]) -> list[Dim]:
        kept: list[Dim] = []
        for option in sorted(options, key=lambda dim: (len(str(dim)), str(dim))):
            if not any(other == option or beats(other, option) for other in kept):
                kept = [*(other for other in kept if not beats(option, other)), option]
        return kept

    whole = pruned(dims)
    return whole if len(whole) == 1 else pruned(x for dim in whole for x in _options(kind, dim))


def _choice(kind: str, options: list[Dim]) -> Dim:
    return options[0] if len(options) == 1 else _unless_nested(_atom_of(kind, options))


def _atom_of(kind: str, options: list[Dim]) -> Expr:
    plain = [polynomial(terms(option)) for option in options]  # without their hints
    return of_atom(Choice(kind, (*sorted(plain, key=lambda n: (isinstance(n, int), str(n))),)))


def _unless_nested(dim: Expr) -> Dim:
    """tract's time to simplify an atom grows exponentially with the choices inside it."""
    atom, *inner = _atoms(dim)
    builds_on_name = any(map(_is_defined, inner)) and (_is_clamp(atom) or len(inner) > 1)
    is_deep = builds_on_name or (_is_clamp(atom) and len(parts(atom)) > 2)
    monomials = (monomial for part in parts(atom) for monomial in terms(part))
    multiplies_quotients = any(len(m) > 1 and Quotient in map(type, m) for m in monomials)
    is_deep = is_deep or (_is_clamp(atom) and multiplies_quotients)
    is_large = is_deep or any(map(_is_clamp, inner)) or len(inner) > _MOST_INNER_ATOMS
    return named(dim) if is_large else dim


def _atoms(dim: Dim) -> Iterator[Atom]:
    """Those of a dimension, and those inside them."""
    for atom in (atom for monomial in terms(dim) for atom in monomial):
        yield atom
        for part in parts(atom):
            yield from _atoms(part)


def _decides_broadcast(a: Dim, b: Dim) -> bool:
    """Whether `a` is 1 only where `b` is too, so that `a` is the joint extent."""
    if never_equal(a, 1) or (at_least(a, b) and at_least(b, minimum(a, 1))):
        return True
    atom = a.atom if isinstance(a, Expr) else None
    definition = atom.definition if isinstance(atom, Symbol) else None
    return definition is not None and b in _options("broadcast", definition)


@lru_cache(maxsize=16384)
def _never_negative(dim: Dim, depth: int) -> bool:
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
            is_open = value is not None and len(_options("broadcast", value)) == 1
            return is_open and _never_negative(rest + (value or 0) * c, depth - 1)
        if isinstance(atom, Quotient):
            # An integer above -1 is not negative, which pays for one rounding.
            slack = atom.divisor - 1
            scaled = rest * atom.divisor + (atom.numerator - (slack if c > 0 else 0)) * c + slack
            return _never_negative(scaled, depth - 1)
        cases = (_never_negative(rest + x * c, depth - 1) for x in atom.options)
        return any(cases) if _proof_order(atom, c) == 2 else all(cases)
    return False


def _proof_order(atom: Atom, coefficient: int) -> int:
    """Definitions, then choices whose every case must hold, then those of which one must."""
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


def _atom_symbols(atom: Atom) -> frozenset[Symbol]:
    if isinstance(atom, Symbol):
        return atom.sources | {atom}
    return frozenset().union(*[part.symbols for part in parts(atom) if isinstance(part, Expr)])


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
