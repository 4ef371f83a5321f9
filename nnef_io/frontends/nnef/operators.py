"""Evaluates operators, subscripts and built-in functions on numbers, sizes, strings and arrays."""

from __future__ import annotations

import math
import operator
from collections.abc import Callable
from typing import Any

import numpy as np

from nnef_io import ops
from nnef_io.errors import GraphError, LimitError
from nnef_io.frontends.nnef import attributes, limits
from nnef_io.frontends.nnef.context import Context
from nnef_io.frontends.nnef.terms import Term, describe, is_size, unwrapped
from nnef_io.ir import dims
from nnef_io.ir.dims import Dim, Expr
from nnef_io.ir.graph import Value

BINARY = {
    "+": "add", "-": "sub", "*": "mul", "/": "div", "^": "pow", "&&": "and", "||": "or",
    "<": "lt", "<=": "le", ">": "gt", ">=": "ge", "==": "eq", "!=": "ne",
}  # fmt: skip
UNARY = {"-": "neg", "+": "copy", "!": "not"}
"""The NNEF operation that each prefix operator stands for when it is applied to a tensor."""

_ORDERS = {"<": operator.lt, "<=": operator.le, ">": operator.gt, ">=": operator.ge}
_SCALAR = {"+": np.add, "-": np.subtract, "*": np.multiply, "/": np.divide, "^": np.power}
_BARRIER = 2**31 - 1  # `min(size, _BARRIER)` hides a size from tract's simplifier


def on_sizes(r: Context, name: str, a: Dim, b: Dim) -> Dim | None:
    """Apply a binary operation to two sizes, or return None if the result is not a size."""
    if name in ("add", "sub", "mul"):
        return _bounded(getattr(operator, name)(a, b))
    if name == "div":
        return _quotient(a, b)
    if name == "pow" and isinstance(b, int) and b >= 0:
        # Any base but 0, 1 and -1 has overflowed by the power 128, so a larger one is capped.
        return _bounded(dims.product([a] * min(b, 128 + b % 2)))
    if name == "max":
        largest = dims.maximum(a, b)
        r.maxima[largest] = a, b
        return largest
    return _minimum(r, a, b) if name == "min" else None


def _minimum(r: Context, a: Dim, b: Dim) -> Dim:
    if b == _BARRIER and isinstance(a, Expr):
        return a
    if a in r.maxima and isinstance(b, Expr) and b == dims.product(r.maxima[a]):
        first, second = r.maxima[a]  # `min(max(p, q), p * q)` is how we write a broadcast
        if isinstance(first, Expr) and isinstance(second, Expr):
            return dims.broadcast(first, second) or dims.minimum(a, b)
    return dims.minimum(a, b)


def _quotient(a: Dim, b: Dim) -> Dim | None:
    """Divide sizes, truncating integers and flooring symbolic ones. Return None if not possible."""
    if b == 0:
        raise GraphError("an integer is divided by zero")
    if not isinstance(b, int):
        return dims.exact_quotient(a, b)
    return -(-a // b) if isinstance(a, int) and (a < 0) != (b < 0) else a // b


def _bounded(size: Dim) -> Dim:
    if any(abs(number) > limits.INTEGER for number in dims.terms(size).values()):
        raise LimitError("an integer is too large: the limit is 64 bits")
    return size


def binary(r: Context, symbol: str, a: Term, b: Term) -> Term | None:
    """Evaluate a binary operator, or return None if it needs an operation on tensors."""
    if symbol == "in":
        return any(_equal(r, a, element) for element in _sequence(b, "what follows 'in'"))
    if isinstance(a, Dim) and isinstance(b, Dim) and is_size(a) and is_size(b):
        result = on_sizes(r, BINARY[symbol], a, b)
        if result is not None or Expr in (type(a), type(b)):
            return result
    if isinstance(a, int | float) and isinstance(b, int | float):
        return _on_numbers(symbol, a, b)
    if not isinstance(a, str | list | tuple) or (r.is_tract and isinstance(a, list)):
        return None
    if symbol in ("==", "!="):
        return _equal(r, a, b) == (symbol == "==")
    return _on_sequence(r, symbol, a, b)


def _on_numbers(symbol: str, a: float, b: float) -> Term:
    if symbol in ("==", "!="):
        return (a == b) == (symbol == "==")
    if isinstance(a, bool) and isinstance(b, bool) and symbol in ("&&", "||"):
        return (a and b) if symbol == "&&" else (a or b)
    if isinstance(a, bool) or isinstance(b, bool) or symbol in ("&&", "||"):
        raise _undefined(symbol, a, b)
    if symbol in _ORDERS:
        return bool(_ORDERS[symbol](a, b))
    with np.errstate(all="ignore"):
        result = float(_SCALAR[symbol](np.float32(a), np.float32(b)))
    return int(result) if isinstance(a, int) and isinstance(b, int) else result


def _on_sequence(r: Context, symbol: str, a: Any, b: Any) -> Term:
    if symbol == "+" and type(a) is type(b):
        r.spend(len(a) + len(b))
        return a + b
    if symbol == "*" and type(b) is int and b >= 0:
        r.spend(len(a) * b)
        return a * b
    if symbol in _ORDERS and isinstance(a, str) and isinstance(b, str):
        return bool(_ORDERS[symbol](a, b))
    raise _undefined(symbol, a, b)


def _undefined(symbol: str, a: Term, b: Term) -> GraphError:
    return GraphError(f"{symbol!r} is not defined for {describe(a)} and {describe(b)}")


def _equal(r: Context, a: Term, b: Term) -> bool:
    r.spend(limits.STEP + (len(a) if isinstance(a, str) else 0))
    if isinstance(a, list | tuple) and isinstance(b, list | tuple):
        return len(a) == len(b) and all(_equal(r, p, q) for p, q in zip(a, b, strict=True))
    return a == b


def unary(symbol: str, x: Term) -> Term | None:
    """Evaluate a prefix operator, or return None if it needs an operation on tensors."""
    if isinstance(x, bool):
        return not x if symbol == "!" else None
    if isinstance(x, int | float | Expr) and symbol != "!":
        return -x if symbol == "-" else x
    return None


def _sequence(term: Term, role: str) -> str | list[Term] | tuple[Term, ...]:
    if isinstance(term, str | list | tuple):
        return term
    raise GraphError(f"{role} must be an array, not {describe(term)}")


def _index(r: Context, term: Term, last: int) -> int:
    try:
        index = attributes.integer(r, term)
    except attributes.Mismatch:
        raise GraphError(f"an index must be an integer, not {describe(term)}") from None
    if not 0 <= index <= last:
        raise GraphError(f"the index {index} is out of range: it must be from 0 to {last}")
    return index


def subscript(r: Context, base: Term, index: Term) -> Term:
    if isinstance(base, Value) and r.is_tract and base.rank and isinstance(base.shape[0], int):
        return ops.pick(base, 0, _index(r, index, base.shape[0] - 1))
    elements = _sequence(base, "what is indexed")
    return elements[_index(r, index, len(elements) - 1)]


def span(r: Context, base: Term, begin: Term | None, end: Term | None) -> Term:
    elements = _sequence(base, "what is indexed")
    first = 0 if begin is None else _index(r, begin, len(elements))
    last = len(elements) if end is None else _index(r, end, len(elements))
    r.spend(abs(last - first))
    return elements[first:last]


def _range_of(r: Context, term: Term) -> Term:
    length = len(_sequence(term, "the argument of range_of"))
    r.spend(length)
    return list(range(length))


def _shape_of(r: Context, term: Term) -> Term:
    return list(r.tensor(unwrapped(term)).shape)


def _integer(r: Context, term: Term) -> Term:
    if isinstance(term, Expr):
        return term
    number = _number(term)
    if not math.isfinite(number):
        raise GraphError(f"{number} cannot be converted to an integer")
    return _bounded(int(number))


def _string(r: Context, term: Term) -> Term:
    if isinstance(term, str):
        return term
    number = _number(term)
    return f"{number:f}" if isinstance(number, float) else str(number).lower()


def _number(term: Term) -> float:
    if isinstance(term, int | float):
        return term
    try:
        if isinstance(term, str):
            return float(term)
    except ValueError:
        pass
    raise GraphError(f"{describe(term)} cannot be converted to a number")


BUILT_INS: dict[str, Callable[[Context, Term], Term]] = {
    "length_of": lambda r, term: len(_sequence(term, "the argument of length_of")),
    "range_of": _range_of,
    "shape_of": _shape_of,
    "integer": _integer,
    "scalar": lambda r, term: float(_number(term)),
    "logical": lambda r, term: bool(term if isinstance(term, str) else _number(term)),
    "string": _string,
}
