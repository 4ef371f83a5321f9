"""Computes the range of floats that each operation can give, from the ranges of its operands.

Arithmetic on finite values is assumed not to overflow, apart from exponentials. An input counts as
possibly infinite until it has been checked, which covers the inputs that are merely huge.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from enum import IntEnum
from functools import reduce
from typing import NamedTuple
from weakref import WeakKeyDictionary

import numpy as np

from nnef_io import ops
from nnef_io.ir import dims
from nnef_io.ir.graph import Node, Value
from nnef_io.ir.op import Op, Trait
from nnef_io.ir.symbolic_values import Dimensions
from nnef_io.ops.attention import Attention
from nnef_io.ops.elementwise import UNARY
from nnef_io.ops.quantized import FakeQuantize
from nnef_io.weights.blobs import Bytes
from nnef_io.weights.tensors import DType, Weight

_LARGEST_READ = 2**16
"""A constant with more elements is a weight, whose bounds are not computed."""
_SCANNED: WeakKeyDictionary[Weight, bool] = WeakKeyDictionary()
_LARGEST_EXPONENT = 88.0
_SMALLEST_NORMAL = 2.0**-126


class Cause(IntEnum):
    """Why a tensor may hold NaN, or infinity. Where two causes meet, the greater one counts."""

    NONE = 0
    INPUT = 1
    """An input may hold it, and the model does not expect that. Raising an error is fair."""
    MODEL = 2
    """The model makes it, or tests for it. It must be passed on."""


class FloatRange(NamedTuple):
    """The bounds of a tensor's finite elements, and why it may also hold NaN or infinity."""

    low: float = -math.inf
    high: float = math.inf
    nan: Cause = Cause.NONE
    infinity: Cause = Cause.NONE

    @property
    def not_finite(self) -> Cause:
        return max(self.nan, self.infinity)

    @property
    def has_zero(self) -> bool:
        """Say whether an element may be 0, or subnormal in f32."""
        return self.low < _SMALLEST_NORMAL and self.high > -_SMALLEST_NORMAL

    @property
    def is_zero(self) -> bool:
        return self == (0, 0, Cause.NONE, Cause.NONE)

    def within(self, low: float, high: float) -> FloatRange:
        """Return a range with these bounds, and the same causes of NaN and infinity."""
        return FloatRange(low, high, self.nan, self.infinity)

    def union(self, other: FloatRange) -> FloatRange:
        causes = max(self.nan, other.nan), max(self.infinity, other.infinity)
        return FloatRange(min(self.low, other.low), max(self.high, other.high), *causes)


FINITE = FloatRange()
ANYTHING = FloatRange(nan=Cause.MODEL, infinity=Cause.MODEL)


def range_of_constant(x: Value) -> FloatRange:
    """Return the range of a constant's elements. A large one is only searched for NaN."""
    if x.data is None or not x.data.size:
        return FINITE
    if x.data.size > _LARGEST_READ:
        return ANYTHING if _may_hold_nan(x.data.storage) else FINITE
    return _range_of_numbers(x.data.read())


def _may_hold_nan(weight: Weight) -> bool:
    """Tell whether a weight has NaN or +inf. Negative infinity is left out, since masks have it.

    A large weight that is computed from others is judged by those, which are cheaper to read.
    """
    if weight not in _SCANNED:
        if weight.sources and weight.size > _LARGEST_READ:
            _SCANNED[weight] = any(_may_hold_nan(x.storage) for x in weight.sources)
        elif weight.dtype.kind == "f" and weight.size:
            _SCANNED[weight] = any(_has_nan_bits(part, weight.dtype) for part in weight.chunks())
        else:
            return False
    return _SCANNED[weight]


def _has_nan_bits(chunk: Bytes, dtype: DType) -> bool:
    """Search floats for NaN or +inf by comparing their bits, which is fast for f16 too."""
    views = (f"<i{dtype.itemsize}", f"<u{dtype.itemsize}")
    infinities = np.array([math.inf, -math.inf], dtype.newbyteorder("<"))
    signed, unsigned = (np.frombuffer(chunk, view).max() for view in views)
    return bool(signed >= infinities.view(views[0])[0] or unsigned > infinities.view(views[1])[1])


def _range_of_numbers(numbers: np.typing.ArrayLike) -> FloatRange:
    low, high = float(np.min(numbers)), float(np.max(numbers))
    if math.isnan(low):
        return ANYTHING
    if math.isinf(low) or math.isinf(high):
        signs = 0 if low >= 0 else -math.inf, 0 if high <= 0 else math.inf
        return FloatRange(*signs, infinity=Cause.MODEL)
    return FloatRange(low, high)


def range_of_results(node: Node, operands: Sequence[FloatRange]) -> FloatRange:
    """Return a range that holds for every float result of a node that has no body."""
    op = node.op
    floats = [r for x, r in zip(node.inputs, operands, strict=True) if x.dtype.kind == "f"]
    if isinstance(op, ops.Cast):
        return floats[0] if floats else _range_of_integers(node.inputs[0])
    if isinstance(op, ops.Unary):
        return _unary(op.name, *floats)
    if isinstance(op, ops.Binary):
        return _binary(node, op.name, *floats)
    if isinstance(op, ops.Select) and _replaces_nan(node):
        return floats[0].union(floats[1]._replace(nan=Cause.NONE))
    if isinstance(op, ops.Pad):
        return floats[0].union(_range_of_numbers(op.value))
    joint = reduce(FloatRange.union, floats) if floats else FINITE
    if _picks_elements(op):
        return joint
    if isinstance(op, ops.Reduce | ops.Pool | ops.CumSum):
        return _sum(op, joint)
    return _layer(node, joint)


def _range_of_integers(x: Value) -> FloatRange:
    """Return the range of an integer or bool tensor once it is cast to a float."""
    while x.producer and isinstance(x.producer.op, ops.Reshape):
        (x,) = x.producer.inputs
    op = x.producer.op if x.producer else None
    if isinstance(op, Dimensions):
        for least in 1, 0:
            if all(dims.at_least(size, least) for size in op.dims):
                return FloatRange(least)
    if isinstance(op, ops.Iota):
        return FloatRange(0)
    return FloatRange(ops.lowest(x.dtype), ops.highest(x.dtype))


def _replaces_nan(select: Node) -> bool:
    """Say whether the node is `where(is_nan(x), other, x)`."""
    test = select.inputs[0].producer
    return bool(test and test.op == ops.Unary("is_nan") and test.inputs[0] is select.inputs[2])


def _picks_elements(op: Op) -> bool:
    """Say whether each element of the result is one of the operands' elements."""
    if isinstance(op, ops.Reduce | ops.Pool):
        return op.name in ("min", "max")
    if isinstance(op, ops.ScatterElements | ops.ScatterND):
        return op.reduction in ("none", "min", "max")
    moves = bool(op.traits & (Trait.MOVES_ELEMENTS | Trait.INDEXES))
    return moves or isinstance(op, ops.Select | ops.TopK | ops.Require | ops.Coerce)


def _sum(op: ops.Reduce | ops.Pool | ops.CumSum, x: FloatRange) -> FloatRange:
    """Return the range of a sum, a mean or a product of elements in the range `x`."""
    if x.low < 0:
        return FloatRange(nan=x.not_finite, infinity=x.infinity)
    if isinstance(op, ops.Reduce) and op.name == "product":
        return FloatRange(0, math.inf, x.not_finite, x.infinity)
    return x.within(0, math.inf)


def _layer(node: Node, joint: FloatRange) -> FloatRange:
    """Return the range of a matmul, convolution or composite whose operands lie in `joint`.

    Most of these can turn infinity into NaN.
    """
    op, nan = node.op, joint.not_finite
    if isinstance(op, FakeQuantize):
        return FINITE
    if isinstance(op, ops.Softmax | ops.HardSigmoid):
        return FloatRange(0, 1, nan)
    if isinstance(op, ops.Softplus):
        return joint.within(0, math.inf)
    has_bool_mask = isinstance(op, Attention) and any(x.dtype.kind == "b" for x in node.inputs)
    lacks_epsilon = isinstance(op, _NORMALIZATIONS) and not op.epsilon
    if has_bool_mask or lacks_epsilon:
        nan = Cause.MODEL
    return FloatRange(nan=nan, infinity=joint.infinity)


_NORMALIZATIONS = ops.LayerNorm, ops.RmsNorm, ops.InstanceNorm, ops.GroupNorm
_BOUNDED = {"sigmoid": (0, 1), "tanh": (-1, 1), "erf": (-1, 1), "sign": (-1, 1), "atan": (-2, 2)}
_DOMAINS = {
    "sqrt": (0, math.inf), "log": (0, math.inf), "acosh": (1, math.inf),
    "asin": (-1, 1), "acos": (-1, 1), "atanh": (-1, 1),
}  # fmt: skip
_INCREASING = ("relu", "floor", "ceil", "round_even", "sqrt", "log", "exp")


def _unary(name: str, x: FloatRange) -> FloatRange:
    if name in _BOUNDED:
        return FloatRange(*_BOUNDED[name], x.nan)
    if name in ("sin", "cos"):
        return FloatRange(-1, 1, x.not_finite)
    if name == "neg":
        return x.within(-x.high, -x.low)
    if name == "abs":
        return x.within(max(x.low, -x.high, 0), max(x.high, -x.low))
    if name == "recip":
        return _reciprocal(x)
    least, most = _DOMAINS.get(name, (-math.inf, math.inf))
    if x.low < least or x.high > most:
        x = FloatRange(max(x.low, least), most, Cause.MODEL, x.infinity)
    largest = x.high if name == "exp" else max(x.high, -x.low)
    overflows = name in ("exp", "sinh", "cosh") and largest > _LARGEST_EXPONENT
    if overflows or (name == "log" and x.low <= 0) or name == "atanh":
        x = x._replace(infinity=Cause.MODEL)
    if name == "tan":
        x = x._replace(nan=x.not_finite)
    if name not in _INCREASING:
        return x.within(-math.inf, math.inf)
    return x.within(*UNARY[name][0](np.array([x.low, x.high])).tolist())


def _reciprocal(x: FloatRange) -> FloatRange:
    if x.has_zero:
        return FloatRange(0 if x.low >= 0 else -math.inf, math.inf, x.nan, Cause.MODEL)
    return FloatRange(1 / x.high, 1 / x.low, x.nan)


def _binary(node: Node, name: str, x: FloatRange, y: FloatRange) -> FloatRange:
    joint = x.union(y)
    both_infinite = joint.infinity if x.infinity and y.infinity else Cause.NONE
    if name in ("min", "max"):
        pick: Callable[[float, float], float] = min if name == "min" else max
        bounded = joint.within(pick(x.low, y.low), pick(x.high, y.high))
        is_bounded = math.isfinite(bounded.low) and math.isfinite(bounded.high)
        return bounded._replace(infinity=Cause.NONE) if is_bounded else bounded
    if name in ("add", "sub"):
        y = y if name == "add" else _unary("neg", y)
        nan = joint.nan if min(x.low, y.low) >= 0 else max(joint.nan, both_infinite)
        return FloatRange(x.low + y.low, x.high + y.high, nan, joint.infinity)
    if name == "mul":
        return _square(x) if node.inputs[0] is node.inputs[1] else _multiplication(x, y)
    if name == "div":
        quotient = _multiplication(x, _reciprocal(y))
        return quotient._replace(nan=max(quotient.nan, both_infinite))
    return _power(x, node.inputs[1].scalar, joint)


def _square(x: FloatRange) -> FloatRange:
    size = _unary("abs", x)
    return x.within(size.low * size.low, size.high * size.high)


def _multiplication(x: FloatRange, y: FloatRange) -> FloatRange:
    corners = [a * b if a and b else 0 for a in x[:2] for b in y[:2]]
    joint = x.union(y)
    zero_times_infinity = [a.infinity for a, b in ((x, y), (y, x)) if b.has_zero]
    return FloatRange(
        min(corners), max(corners), max([joint.nan, *zero_times_infinity]), joint.infinity
    )


def _power(x: FloatRange, exponent: float | None, joint: FloatRange) -> FloatRange:
    """Return the range of `x ** exponent`. The exponent is None unless it is a scalar constant."""
    if exponent is None:
        return FloatRange(0, math.inf, joint.nan, Cause.MODEL) if x.low >= 0 else ANYTHING
    if exponent % 2 == 0:
        x = _unary("abs", x)
    if x.low >= 0:
        y = x.within(*np.power([x.low, x.high], abs(exponent)).tolist())
    else:
        y = FloatRange(nan=Cause.MODEL if exponent % 1 else x.nan, infinity=x.infinity)
    return y if exponent >= 0 else _reciprocal(y)
