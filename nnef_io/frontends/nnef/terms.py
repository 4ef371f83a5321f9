"""Defines terms, the values that an NNEF expression can evaluate to."""

from __future__ import annotations

from dataclasses import dataclass

from nnef_io.ir.dims import Expr
from nnef_io.ir.graph import Value
from nnef_io.weights.tensors import DType


@dataclass(frozen=True, slots=True)
class QuantizedType:
    """One of tract's quantized dtypes, in which an integer `q` stands for `(q - zero) * scale`."""

    dtype: DType
    zero: int
    scale: float


@dataclass(frozen=True, slots=True)
class Quantized:
    """A tensor that has one of tract's quantized dtypes. `raw` holds its stored integers."""

    raw: Value
    type: QuantizedType


@dataclass(frozen=True, slots=True)
class Opaque:
    """Stands for the result of an operation that cannot be run and whose shape is unknown."""

    reason: str


Term = (
    bool | int | float | str | Expr | Value | Quantized | Opaque
    | list["Term"] | tuple["Term", ...]
)  # fmt: skip
Bindings = dict[str, Term]


def unwrapped(term: Term) -> Term:
    """Return the stored integers of a quantized tensor, or any other term unchanged."""
    return term.raw if isinstance(term, Quantized) else term


def is_size(term: Term) -> bool:
    """Tell whether a term is an integer (not a bool) or a symbolic dimension."""
    return type(term) is int or type(term) is Expr


def describe(term: Term) -> str:
    """Describe a term in a few words, for an error message."""
    term = unwrapped(term)
    if isinstance(term, Value):
        return f"a tensor {term.type}"
    if isinstance(term, list | tuple):
        kind = "an array" if isinstance(term, list) else "a tuple"
        if not term:
            return "an empty array"
        first = (
            "" if isinstance(term[0], list | tuple) else f" that starts with {describe(term[0])}"
        )
        return f"{kind} of {len(term)}{first}"
    return str(term).lower() if isinstance(term, bool) else repr(term)[:80]
