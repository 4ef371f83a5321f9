"""Corrects tract's approximations of functions where their error would be magnified."""

from __future__ import annotations

import math
from collections.abc import Sequence

from nnef_io import ops
from nnef_io.backends.tract.sensitivity import ROUNDED, sensitivity
from nnef_io.backends.tract.stages import ANALYZE, EXPAND, PREPARE, SELECT
from nnef_io.backends.tract.workarounds import workaround
from nnef_io.ir.graph import Graph, Value, readers
from nnef_io.ir.op import Op
from nnef_io.ir.rules import Outcome, Site
from nnef_io.ir.types import F64
from nnef_io.ops.elementwise import ADD, MUL
from nnef_io.passes.patterns import beside_constant, operands_of

_ERF, _SIGMOID = ops.Unary("erf"), ops.Unary("sigmoid")
GELU_TAIL = -5.2
"""Below this, GELU is nearer to 0 than the error of tract's kernel."""
_ERFC_EXPONENT = (
    3.4064406032772047e-09, -7.414344413279507e-09, -2.427752501956235e-08, 1.0372170173037667e-07,
    -1.3198296911516662e-08, -6.939087298681108e-07, 1.4123096948768117e-06, 2.1173028482292607e-06,
    -1.3602458820041887e-05, 9.023335920700429e-06, 8.147042516519414e-05, -0.00019494558952920808,
    -0.00033022003489442165, 0.0020287640481806133, 0.0004935317228652752, -0.0215236424655851,
    0.005570761974816073, 0.5153126870212871, -0.501436725921194,
)  # fmt: skip
"""The polynomial P in `erfc(x) = t * exp(P((8t - 5) / 3) - x^2)`, where `t = 2 / (2 + x)`.

It interpolates at the Chebyshev nodes for x from 0 to 6, and gives erf to within 2e-15.
"""


@workaround(SELECT, "gelu-tail", ops.Gelu(approximate=True), seen_in="0.23.9")
def clamp_gelu(site: Site[Op], x: Value) -> Outcome:
    """Clamp GELU's input from below. tract's tanh never reaches -1, so its GELU never reaches 0."""
    return None if x.dtype == F64 else site.rebuilt([ops.maximum(x, GELU_TAIL)])


@workaround(PREPARE, "sigmoid-tail", MUL, seen_in="0.23.9", needs=(_SIGMOID,))
def gate_by_silu(site: Site[Op], a: Value, b: Value) -> Outcome:
    """Write `x * sigmoid(c * x)` as `silu(c * x) / c`. tract's sigmoid never reaches 0, so the
    first form grows as x becomes very negative.
    """
    for x, gate in (a, b), (b, a):
        for argument in operands_of(gate, _SIGMOID):
            if argument is x:
                return site.b.apply(ops.Silu(), x)
            if factors := operands_of(argument, MUL):
                other, factor = beside_constant(*factors)
                if other is x and factor.scalar and 0.01 < factor.scalar < 100:
                    y = site.b.apply(ops.Silu(), ops.widened(x) * factor.scalar)
                    return ops.cast(y * (1 / factor.scalar), x.dtype)
    return None


@workaround(ANALYZE, "saturation", _SIGMOID, ops.Unary("tanh"), seen_in="0.23.9")
def reach_limits(site: Site[ops.Unary], x: Value) -> Outcome:
    """Saturate tanh and sigmoid exactly. tract's stop just short, so `floor(tanh(20))` is 0."""
    if x.dtype == F64 or sensitivity(site) < ROUNDED:
        return None
    start, low = (18, 0) if site.op == _SIGMOID else (9, -1)
    return ops.where(x >= start, 1, ops.where(x <= -start, low, site.b.apply(site.op, x)))


@workaround(PREPARE, "small-erf", _ERF, seen_in="0.23.9")
def erf_near_zero(site: Site[Op], x: Value) -> Outcome:
    """Use a Taylor series for erf near 0, where tract subtracts from 1 and loses every digit."""
    if x.dtype == F64 or site.original.outputs[0] in site.analysis(_added_to_one):
        return None
    wide = ops.widened(x)
    series = ops.cast(_erf_series(wide, terms=3), x.dtype)
    return ops.where(abs(x) < 0.125, series, site.b.apply(_ERF, x))


def _added_to_one(graph: Graph) -> set[Value]:
    """Return the values used only in `1 + x`, as in GELU, where digits near 0 are lost anyway."""
    return {
        x
        for x, users in readers(graph).items()
        if all(node.op == ADD and 1 in (y.scalar for y in node.inputs) for node in users)
    } - {*graph.outputs}


@workaround(EXPAND, "double-erf", _ERF, seen_in="0.23.9")
def erf_in_f64(site: Site[Op], x: Value) -> Outcome:
    """Compute an f64 erf from an exponential and polynomials, because tract has no erf in f64."""
    if x.dtype != F64:
        return None
    size = abs(x)
    size = ops.where(size > 6, 6, size)
    t = 2 / (size + 2)
    tail = t * ops.exp(_polynomial(_ERFC_EXPONENT, (t * 8 - 5) / 3) - size * size)
    return ops.where(size < 0.125, _erf_series(x, terms=7), ops.where(x < 0, tail - 1, 1 - tail))


def _erf_series(x: Value, terms: int) -> Value:
    """Sum the first terms of the Taylor series of erf."""
    scale = 2 / math.sqrt(math.pi)
    factors = [scale * (-1) ** n / (math.factorial(n) * (2 * n + 1)) for n in range(terms)]
    return x * _polynomial(factors[::-1], x * x)


def _polynomial(coefficients: Sequence[float], x: Value) -> Value:
    """Evaluate a polynomial whose coefficients start at the highest power."""
    y = ops.like(coefficients[0], x)
    for coefficient in coefficients[1:]:
        y = y * x + coefficient
    return y
