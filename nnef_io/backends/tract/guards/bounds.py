"""Turns conditions on sizes into lower bounds on the inputs' symbols, which are cheap to check.

The sizes deep in a network nest too many quotients for `dims` to prove anything about them. So a
size in one symbol is evaluated at many values instead: it is near linear, with a short period.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Collection, Sequence
from dataclasses import replace
from functools import reduce

import numpy as np

from nnef_io.ir import dims
from nnef_io.ir.dims import Atom, Dim, Expr, Quotient, Symbol
from nnef_io.ops.conditions import lower_bounds
from nnef_io.weights.tensors import Array

_CONSECUTIVE = 4096
_OFFSETS = np.concatenate(
    [np.arange(_CONSECUTIVE), np.geomspace(_CONSECUTIVE, 2**30, 1024).astype(np.int64)]
)
"""The values of a symbol at which a size is evaluated, as offsets from its lower bound."""


class Bounds:
    """Finds the smallest value of each symbol at which none of the given sizes is negative."""

    def __init__(self, conditions: Sequence[Expr], symbols: Collection[Symbol]) -> None:
        raised = lower_bounds(conditions, symbols)
        self.least = {symbol: raised.get(symbol, symbol).least for symbol in symbols}
        self._values: dict[int, dict[Atom, Array]] = defaultdict(dict)  # by the symbol's bound
        for size in conditions:
            if symbol := self._only_symbol(size):
                failures = np.flatnonzero(self._evaluated(size, symbol) < 0)
                is_prefix = 0 < len(failures) < _CONSECUTIVE and failures[-1] == len(failures) - 1
                if is_prefix:
                    self.least[symbol] += len(failures)

    def ensure(self, size: Dim) -> bool:
        """Tell whether `size` is at least 0 whenever the symbols respect their lower bounds."""
        if symbol := self._only_symbol(size):
            return bool((self._evaluated(size, symbol) >= 0).all())
        bounded: dict[Symbol, Dim] = {
            symbol: dims.of_atom(replace(symbol, least=least))
            for symbol, least in self.least.items()
            if least > symbol.least
        }
        return dims.at_least(dims.substitute(size, bounded), 0)

    def _only_symbol(self, size: Dim) -> Symbol | None:
        """Return the input symbol on which a size depends, or None unless there is exactly one."""
        sources = [symbol for symbol in dims.symbols_of([size]) if symbol.definition is None]
        return sources[0] if len(sources) == 1 and sources[0] in self.least else None

    def _evaluated(self, size: Dim, symbol: Symbol) -> Array:
        """Evaluate a size at each of `_OFFSETS`. float64 is exact enough, and cannot wrap."""
        least = self.least[symbol]
        known = self._values[least]
        done = {atom for atom in known if isinstance(atom, Symbol)}
        for defined in dims.definitions(dims.symbols_of([size]), done):  # each after its parts
            known[defined] = self._sum(defined.definition or 0, least)
        return self._sum(size, least)

    def _sum(self, size: Dim, least: int) -> Array:
        """Evaluate a polynomial with its symbol at `least` plus each of `_OFFSETS`."""
        total = np.zeros(len(_OFFSETS))
        for monomial, coefficient in dims.terms(size).items():
            factors = (self._atom(atom, least) for atom in monomial)
            total += reduce(np.multiply, factors, np.array(float(coefficient)))
        return total

    def _atom(self, atom: Atom, least: int) -> Array:
        if atom not in self._values[least]:
            parts = [self._sum(part, least) for part in dims.parts(atom)]
            if isinstance(atom, Symbol):
                values = (_OFFSETS + least).astype(np.float64)
            elif isinstance(atom, Quotient):
                values = parts[0] // atom.divisor
            elif atom.kind == "broadcast":
                values = reduce(lambda a, b: np.where(a == 1, b, a), parts)
            else:
                values = reduce(np.minimum if atom.kind == "min" else np.maximum, parts)
            self._values[least][atom] = values
        return self._values[least][atom]
