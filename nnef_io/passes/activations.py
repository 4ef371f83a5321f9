"""Recognises activation functions that an exporter has written as elementary operations."""

from __future__ import annotations

import math
from collections import defaultdict
from itertools import product

from nnef_io import ops
from nnef_io.ir.graph import Value
from nnef_io.ir.op import Op
from nnef_io.ir.rules import Declined, Outcome, Site, rewrite
from nnef_io.ops.elementwise import ADD, DIV, MUL, POW
from nnef_io.passes.patterns import SHARED, operands_of

_ERF, _TANH, _SIGMOID = map(ops.Unary, ("erf", "tanh", "sigmoid"))
_DEPTH = 4  # the deepest nesting of arithmetic in a known form of GELU
_MAX_TERMS = 2
_TOLERANCE = {2: 1e-3, 4: 1e-5, 8: 1e-12}  # for a coefficient, by the dtype's itemsize
_ROOT = math.sqrt(2 / math.pi)

_Polynomial = dict[tuple[Value, ...], float]
"""A polynomial in tensors, which maps the factors of each term to its coefficient."""


@rewrite("silu", MUL)
def silu(site: Site[Op], a: Value, b: Value) -> Outcome:
    """x * sigmoid(x)  ->  silu(x)"""
    for x, gate in ((a, b), (b, a)):
        if operands_of(gate, _SIGMOID) == (x,):
            return SHARED if site.uses(gate) > 1 else x.builder.apply(ops.Silu(), x)
    return None


@rewrite("gelu", MUL, DIV)
def gelu(site: Site[Op], a: Value, b: Value) -> Outcome:
    """x/2 * (1 + erf(x / sqrt(2)))  ->  gelu(x), in any order of factors, or in the tanh form"""
    if a.dtype.kind != "f" or any(x.data is not None and x.data.size != 1 for x in (a, b)):
        return None
    terms = _combined(site, site.op, a, b, _DEPTH)
    if not terms or sorted(map(len, terms)) != [1, 2]:
        return None
    (x,), pair = sorted(terms, key=len)
    gate = pair[pair[0] is x]
    argument = operands_of(gate, _ERF) or operands_of(gate, _TANH)
    if x not in pair or not argument or not _close(terms, {(x,): 0.5, pair: 0.5}, x):
        return None
    if site.uses(gate) > 1 or site.uses(argument[0]) > 1:
        return SHARED
    approximate = bool(operands_of(gate, _TANH))
    cubic: _Polynomial = {(x,): _ROOT, (x, x, x): _ROOT * 0.044715}
    wanted: _Polynomial = cubic if approximate else {(x,): math.sqrt(0.5)}
    if not _close(_expanded(site, argument[0], _DEPTH + 1), wanted, x):
        return Declined("the coefficients are not those of GELU")
    return x.builder.apply(ops.Gelu(approximate), x)


def _close(found: _Polynomial, wanted: _Polynomial, x: Value) -> bool:
    tolerance = _TOLERANCE[x.dtype.itemsize]
    return found.keys() == wanted.keys() and all(
        math.isclose(found[term], wanted[term], rel_tol=tolerance) for term in wanted
    )


def _expanded(site: Site[Op], value: Value, depth: int) -> _Polynomial:
    """Return a value as a polynomial, by expanding the arithmetic that has no other user."""
    if (number := value.scalar) is not None:
        return {(): number}
    node = value.producer
    if depth and node is not None and isinstance(node.op, ops.Binary) and site.uses(value) == 1:
        terms = _combined(site, node.op, node.inputs[0], node.inputs[1], depth - 1)
        if terms and len(terms) <= _MAX_TERMS:
            return terms
    return {(value,): 1}


def _combined(site: Site[Op], op: Op, a: Value, b: Value, depth: int) -> _Polynomial | None:
    """Return `op(a, b)` as a polynomial, or None if `op` is not polynomial arithmetic."""
    if op == POW and b.scalar in (2, 3):
        return {(a,) * int(b.scalar): 1}
    if op == DIV and (divisor := b.scalar):
        return {term: c / divisor for term, c in _expanded(site, a, depth).items()}
    if op not in (ADD, MUL):
        return None
    left, right = _expanded(site, a, depth).items(), _expanded(site, b, depth).items()
    terms: _Polynomial = defaultdict(float)
    if op == ADD:
        for term, c in (*left, *right):
            terms[term] += c
    else:
        for (first, c), (second, d) in product(left, right):
            terms[tuple(sorted(first + second, key=id))] += c * d
    return terms
