"""Symbolic dimensions, such as `2*T + (H + 1)//2`.

A dimension is a plain `int` or an `Expr`: a polynomial with integer coefficients whose variables
are *atoms*. An atom is a `Symbol`, a `Quotient` (a floor division by a number) or a `Choice` (a
minimum, a maximum or a broadcast). A minimum or maximum is also called a *clamp*. Every result is
in one canonical form, so `==` proves that two dimensions are always equal.

Symbols are never negative. Most come from the shapes of the model's inputs. A *measured* symbol
gets its value while the model runs, either from data or from a *definition*: an expression that had
grown too large, and was given a name.

`polynomials` has the classes, `proofs` compares dimensions, `budget` names the large ones, and
`arithmetic` has floor division, minimum, maximum, broadcasting and substitution.
"""

from nnef_io.ir.dims.arithmetic import (
    broadcast,
    ceil_divide,
    maximum,
    minimum,
    substitute,
)
from nnef_io.ir.dims.budget import (
    definitions,
    exceeds_budget,
    named,
    within_budget,
)
from nnef_io.ir.dims.polynomials import (
    Atom,
    Choice,
    Dim,
    Expr,
    Monomial,
    Quotient,
    SizeLimitError,
    Symbol,
    atoms_of,
    exact_quotient,
    is_linear,
    is_measured,
    named_directly,
    of_atom,
    parts,
    product,
    symbol,
    symbols_of,
    terms,
    total,
)
from nnef_io.ir.dims.proofs import at_least, bounds, known_at_least, never_equal

__all__ = [
    "Atom",
    "Choice",
    "Dim",
    "Expr",
    "Monomial",
    "Quotient",
    "SizeLimitError",
    "Symbol",
    "at_least",
    "atoms_of",
    "bounds",
    "broadcast",
    "ceil_divide",
    "definitions",
    "exact_quotient",
    "exceeds_budget",
    "is_linear",
    "is_measured",
    "known_at_least",
    "maximum",
    "minimum",
    "named",
    "named_directly",
    "never_equal",
    "of_atom",
    "parts",
    "product",
    "substitute",
    "symbol",
    "symbols_of",
    "terms",
    "total",
    "within_budget",
]
