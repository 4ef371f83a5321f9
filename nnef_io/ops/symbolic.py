"""Arithmetic on the symbolic elements of shape tensors. An unknown result is None."""

from __future__ import annotations

import math
from collections.abc import Callable
from fractions import Fraction

from nnef_io.ir import dims
from nnef_io.ir.dims import Dim
from nnef_io.ir.symbolic_values import Element, Ratio
from nnef_io.weights.tensors import DType

_FINEST = 1024  # sizes times multiples of 1/1024 are taken to be exact in floating point


def _less(a: Dim, b: Dim) -> Dim:
    """Return an expression that is 1 where `a < b`, and 0 elsewhere."""
    if dims.at_least(a, b):
        return 0
    if dims.bounds(a)[1] < dims.bounds(b)[0]:
        return 1
    return dims.known_at_least(dims.minimum(a + 1, b) - dims.minimum(a, b), 0)


def _differ(a: Dim, b: Dim) -> Dim:
    return 1 if dims.never_equal(a, b) else dims.known_at_least(_less(a, b) + _less(b, a), 0)


def _divide(a: Dim, b: Dim) -> Dim | None:
    """Divide two dimensions, rounding towards zero, or return None if no expression gives that."""
    if not isinstance(b, int) or b == 0:
        return dims.exact_quotient(a, b)
    if b < 0:
        return _divide(-a, -b)
    if (exact := dims.exact_quotient(a, b)) is not None:
        return exact
    if dims.at_least(a, 0):
        return a // b
    return dims.maximum(a, 0) // b - dims.maximum(-a, 0) // b


_INTEGER: dict[str, Callable[[Dim, Dim], Dim | None]] = {
    "add": lambda a, b: a + b,
    "sub": lambda a, b: a - b,
    "mul": lambda a, b: a * b,
    "div": _divide,
    "pow": lambda a, b: dims.product([a] * b) if isinstance(b, int) and 0 <= b <= 4 else None,
    "min": dims.minimum,
    "max": dims.maximum,
    "lt": _less,
    "gt": lambda a, b: _less(b, a),
    "le": lambda a, b: 1 - _less(b, a),
    "ge": lambda a, b: 1 - _less(a, b),
    "ne": _differ,
    "eq": lambda a, b: 1 - _differ(a, b),
    "and": dims.minimum,
    "or": dims.maximum,
    "xor": _differ,
}


def _ratio(element: Element) -> Ratio | None:
    if isinstance(element, float) and math.isfinite(element) and abs(element) <= 2**24:
        fraction = Fraction(element)
        return Ratio(*fraction.as_integer_ratio()) if fraction.denominator <= _FINEST else None
    return element if isinstance(element, Ratio) else None


def _exact(element: Element) -> Ratio | None:
    """Return a float element as a `Ratio`, or None if floating point may have rounded it."""
    ratio = _ratio(element)
    return ratio if ratio and _FINEST % ratio.denominator == 0 else None


def binary(name: str, a: Element, b: Element) -> Element | None:
    if isinstance(a, Dim) and isinstance(b, Dim):
        small = all(not isinstance(x, int) or abs(x) < 2**62 for x in (a, b))
        may_wrap = name in ("add", "sub", "mul", "pow") and not small
        return _INTEGER[name](a, b) if name in _INTEGER and not may_wrap else None
    x, y = _exact(a), _exact(b)
    if x is None or y is None:
        return None
    if name == "mul":
        return Ratio(x.numerator * y.numerator, x.denominator * y.denominator)
    left, right = x.numerator * y.denominator, y.numerator * x.denominator
    if name == "div":
        if isinstance(right, int) and right > 0:
            return Ratio(left, right)
        quotient = dims.exact_quotient(left, right)
        return None if quotient is None else Ratio(quotient)
    if name in ("add", "sub", "min", "max"):
        joint = _INTEGER[name](left, right)
        return None if joint is None else Ratio(joint, x.denominator * y.denominator)
    return _INTEGER[name](left, right) if name in ("lt", "gt", "le", "ge", "eq", "ne") else None


def unary(name: str, x: Element) -> Element | None:
    if isinstance(x, Dim):
        rules: dict[str, Callable[[Dim], Dim]] = {
            "neg": lambda a: -a,
            "not": lambda a: 1 - a,
            "abs": lambda a: a if dims.at_least(a, 0) else dims.maximum(a, -a),
            "relu": lambda a: dims.maximum(a, 0),
        }
        return rules[name](x) if name in rules else None
    if (ratio := _ratio(x)) is None:
        return None
    if name == "neg":
        return Ratio(-ratio.numerator, ratio.denominator)
    if name == "floor":
        return Ratio(ratio.numerator // ratio.denominator)
    return Ratio(dims.ceil_divide(ratio.numerator, ratio.denominator)) if name == "ceil" else None


def select(condition: Element, a: Element, b: Element) -> Element | None:
    if isinstance(condition, int):
        return a if condition else b
    if isinstance(condition, Dim) and isinstance(a, Dim) and isinstance(b, Dim):
        chosen = b + condition * (a - b)
        is_size = dims.at_least(a, 0) and dims.at_least(b, 0)
        return dims.known_at_least(chosen, 0) if is_size else chosen
    return a if isinstance(a, Dim) and a == b else None


def cast(x: Element, to: DType) -> Element | None:
    if to.kind == "b":
        return _differ(x, 0) if isinstance(x, Dim) else None
    if to.itemsize < 4 or to.kind == "u":  # too narrow to hold every size
        return None
    if to.kind == "f":
        return Ratio(x) if isinstance(x, Dim) else _exact(x)
    if isinstance(x, Dim):
        return None if isinstance(x, int) and abs(x) >= 2 ** (8 * to.itemsize - 1) else x
    ratio = _ratio(x)
    return ratio and _divide(ratio.numerator, ratio.denominator)
