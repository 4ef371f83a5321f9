"""Recognises normalizations that an exporter has written as elementary operations."""

from __future__ import annotations

import math
from typing import NamedTuple

from nnef_io import ops
from nnef_io.ir.graph import Value
from nnef_io.ir.op import Op
from nnef_io.ir.rules import Declined, Outcome, Site, rewrite
from nnef_io.ops.elementwise import ADD, DIV, MUL, POW, SUB
from nnef_io.passes.patterns import SHARED, beside_constant, operands_of

_SQRT, _RECIP = ops.Unary("sqrt"), ops.Unary("recip")


class _Quotient(NamedTuple):
    """A match of the pattern `x / sqrt(mean(x ** 2) + epsilon)`."""

    x: Value
    mean: ops.Reduce
    epsilon: float
    steps: list[Value]  # every intermediate result
    reads: int  # how many times the pattern reads `x`

    def refusal(self, site: Site[Op]) -> Declined | None:
        shape, axes = self.x.shape, self.mean.axes
        if any(site.uses(step) > 1 for step in self.steps):
            return SHARED
        if any(axis not in axes and shape[axis] != 1 for axis in range(axes[0], len(shape))):
            return Declined("the normalized axes are not the last ones")
        if not 0 <= self.epsilon < math.inf:
            return Declined("epsilon is negative, or not finite")
        return None


@rewrite("rms-norm", MUL, DIV)
def rms_norm(site: Site[Op], a: Value, b: Value) -> Outcome:
    """x / sqrt(mean(x ** 2) + epsilon)  ->  rms_norm(x)"""
    found = _quotient(site, a, b)
    if found is None:
        return None
    op = ops.RmsNorm(found.mean.axes[0], found.epsilon)
    return found.refusal(site) or a.builder.apply(op, found.x)


@rewrite("layer-norm", MUL, DIV)
def layer_norm(site: Site[Op], a: Value, b: Value) -> Outcome:
    """d / sqrt(mean(d ** 2) + epsilon), where d = x - mean(x)  ->  layer_norm(x, 1)"""
    found = _quotient(site, a, b)
    if found is None or not (difference := operands_of(found.x, SUB)):
        return None
    x, mean = difference
    if operands_of(mean, found.mean) != (x,):
        return None
    if site.uses(found.x) > found.reads or site.uses(mean) > 1:
        return SHARED
    op = ops.LayerNorm(found.mean.axes[0], found.epsilon)
    return found.refusal(site) or x.builder.apply(op, x, ops.like(1, x))


@rewrite("layer-norm", MUL, ADD)
def layer_norm_parameter(site: Site[Op], a: Value, b: Value) -> Outcome:
    """layer_norm(x, 1) * scale + bias  ->  layer_norm(x, scale, bias)"""
    y, constant = beside_constant(a, b)
    node = y.producer
    if node is None or not isinstance(node.op, ops.LayerNorm) or not constant.is_constant:
        return None
    x, scale, *bias = node.inputs
    scales = site.op == MUL
    if bias or (scales and scale.scalar != 1):
        return None
    if site.uses(y) > 1:
        return SHARED
    axis = node.op.axis
    if constant.shape != (1,) * axis + x.shape[axis:]:
        return Declined("the constant does not have the shape of the normalized axes")
    parameter = ops.reshape(constant, x.shape[axis:])
    return x.builder.apply(node.op, x, *([] if scales else [scale]), parameter)


def _quotient(site: Site[Op], a: Value, b: Value) -> _Quotient | None:
    if site.op == DIV:
        return _quotient_along(a, _root(b))
    return _quotient_along(a, _inverse_root(b)) or _quotient_along(b, _inverse_root(a))


def _power(value: Value, exponent: float) -> list[Value]:
    operands = operands_of(value, POW)
    return [value, operands[0]] if operands and operands[1].scalar == exponent else []


def _root(value: Value) -> list[Value]:
    """Return `[value, x]` if the value is the square root of some `x`, or else an empty list."""
    operands = operands_of(value, _SQRT)
    return [value, *operands] if operands else _power(value, 0.5)


def _inverse_root(value: Value) -> list[Value]:
    quotient = operands_of(value, DIV)
    divisor = quotient[1:] if quotient and quotient[0].scalar == 1 else operands_of(value, _RECIP)
    if divisor and (path := _root(divisor[0])):
        return [value, *path]
    return _power(value, -0.5)


def _quotient_along(x: Value, path: list[Value]) -> _Quotient | None:
    """Match an RMS normalization of `x`. `path` ends in the operand of the square root."""
    if not path:
        return None
    epsilon: float | None = 0.0
    if terms := operands_of(path[-1], ADD):
        power, constant = beside_constant(*terms)
        path, epsilon = [*path, power], constant.scalar
    node = path[-1].producer
    if epsilon is None or node is None or not isinstance(node.op, ops.Reduce):
        return None
    (square,) = node.inputs
    if node.op.name != "mean" or not node.op.axes:
        return None
    if operands_of(square, MUL) == (x, x):
        return _Quotient(x, node.op, epsilon, [*path, square], 3)
    return _Quotient(x, node.op, epsilon, [*path, square], 2) if x in _power(square, 2) else None
