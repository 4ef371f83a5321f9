"""Reads element-wise operations. Unlike numpy, NNEF broadcasts by aligning shapes on the left."""

from __future__ import annotations

import math
from collections.abc import Callable
from functools import partial, reduce

import numpy as np

from nnef_io import ops
from nnef_io.errors import GraphError, ShapeError
from nnef_io.frontends.nnef import limits
from nnef_io.frontends.nnef.attributes import Tensors
from nnef_io.frontends.nnef.context import Context
from nnef_io.frontends.nnef.operators import on_sizes
from nnef_io.frontends.nnef.signatures import reads
from nnef_io.frontends.nnef.terms import Term, is_size
from nnef_io.ir.dims import Dim, Expr
from nnef_io.ir.graph import Value
from nnef_io.ir.op import Op
from nnef_io.ir.types import BOOL, F16, F32, I64, U8
from nnef_io.ops.elementwise import COMPARISONS
from nnef_io.weights.packed import LARGE, BlockQuantized
from nnef_io.weights.tensors import DType, Recipe


def aligned(*operands: Value) -> list[Value]:
    """Give all operands the same rank by appending axes of size 1, as NNEF's broadcasting does."""
    rank = max([x.rank for x in operands])
    return [
        x if x.rank == rank else ops.reshape(x, x.shape + (1,) * (rank - x.rank)) for x in operands
    ]


def retyped(x: Value, dtype: DType) -> Value:
    """Cast a tensor. A constant that is cast to a float dtype stays a lazy constant.

    Block-quantized weights and large f16 weights get a Cast node instead, so that they stay small.
    """
    if x.data is None or x.dtype == dtype or dtype.kind != "f" or x.data.size == 1:
        return ops.cast(x, dtype)
    if isinstance(x.data.storage, BlockQuantized) or (x.dtype == F16 and x.data.size >= LARGE):
        return ops.cast(x, dtype)
    return x.builder.constant(Recipe(np.asarray, [x.data], dtype, x.data.shape), name=x.name)


def _of_one_dtype(r: Context, left: Term, right: Term) -> tuple[Value, Value]:
    """Cast two operands to one dtype, as tract does. A constant takes the other operand's dtype."""
    x, y = r.tensor(left), r.tensor(right)
    if x.dtype == y.dtype:
        return x, y
    kinds = x.dtype.kind + y.dtype.kind
    if is_size(left) or is_size(right):
        r.detect_tract()
        dtype = x.dtype if kinds[0] == "f" else y.dtype if kinds[1] == "f" else I64
    elif not r.is_tract and (r.guessed or kinds[0] != kinds[1]):
        raise ShapeError(f"{x.type} and {y.type} must have the same dtype")
    elif x.is_constant and (x.type.size == 1 or y.scalar is None):
        dtype = y.dtype
    elif y.is_constant:
        dtype = x.dtype
    elif kinds.count("f") == 1:
        dtype = x.dtype if kinds[0] == "f" else y.dtype
    else:
        dtype = np.promote_types(x.dtype, y.dtype)
    return retyped(x, dtype), retyped(y, dtype)


def _binary(name: str, r: Context, x: Term, y: Term) -> Term:
    if isinstance(x, Dim) and isinstance(y, Dim) and is_size(x) and is_size(y):
        size = on_sizes(r, name, x, y)
        if size is not None:
            return size
    a, b = aligned(*_of_one_dtype(r, x, y))
    if a.dtype == BOOL and name in COMPARISONS[:4]:
        a, b = ops.cast(a, U8), ops.cast(b, U8)
    return r.b.apply(ops.Binary(name.removeprefix("bit") if a.dtype == BOOL else name), a, b)


for _name in ("add", "sub", "mul", "div", "pow", "min", "max", "and", "or", *COMPARISONS):
    reads(_name, positional=True)(partial(_binary, _name))
for _name in ("xor", "bitand", "bitor", "bitxor"):
    reads(f"tract_core_{_name}", positional=True)(partial(_binary, _name))
for _name in ("shl", "shr"):
    reads(f"tract_{_name}", positional=True)(partial(_binary, _name))


def _float_function(build: Callable[[Value], Value], r: Context, x: Value) -> Value:
    """Apply a float function. In tract's dialect, integers are cast to f32 and back."""
    if x.dtype.kind in "iu" and r.is_tract:
        y = build(ops.cast(x, F32))
        return y if y.dtype == BOOL else ops.cast(y, x.dtype)
    return build(x)


def _rounding(build: Callable[[Value], Value], x: Value) -> Value:
    return x if x.dtype.kind in "iu" else build(x)


def _exact(build: Callable[[Value], Value], x: Value) -> Value:
    return build(x)


def _composite(op: Op) -> Callable[[Value], Value]:
    return lambda x: x.builder.apply(op, x)


_TRANSCENDENTAL = ("exp", "log", "sqrt", "sigmoid", "sin", "cos", "tan", "asin", "acos", "atan")
_HYPERBOLIC = ("sinh", "cosh", "tanh", "asinh", "acosh", "atanh")
_FUNCTIONS: dict[str, Callable[[Value], Value]] = {
    **{name: partial(ops.unary, name) for name in (*_TRANSCENDENTAL, *_HYPERBOLIC)},
    "rcp": ops.recip,
    "recip": ops.recip,
    "rsqr": lambda x: ops.recip(x * x),
    "rsqrt": lambda x: ops.recip(ops.sqrt(x)),
    "log2": lambda x: ops.log(x) / math.log(2),
    "gelu": lambda x: x * ops.sigmoid(x * 1.702),
    "softplus": _composite(ops.Softplus()),
    "silu": _composite(ops.Silu()),
    "tract_core_silu": _composite(ops.Silu()),
    "tract_transformers_silu": _composite(ops.Silu()),
    "tract_core_hard_swish": _composite(ops.HardSwish()),
    "tract_core_erf": ops.erf,
    "tract_core_is_nan": ops.is_nan,
}
_ROUNDINGS: dict[str, Callable[[Value], Value]] = {
    "floor": ops.floor,
    "ceil": ops.ceil,
    "round": ops.round_half_away,
    "tract_core_round_even": ops.round_even,
}
_EXACT: dict[str, Callable[[Value], Value]] = {
    **{name: partial(ops.unary, name) for name in ("neg", "abs", "sign", "relu", "not")},
    "sqr": lambda x: x * x,
    "square": lambda x: x * x,
    "tract_core_bitnot": lambda x: ~x,
}
for _rule, _table in (_float_function, _FUNCTIONS), (_rounding, _ROUNDINGS), (_exact, _EXACT):
    for _name, _build in _table.items():
        reads(_name, positional=True)(partial(_rule, _build))


@reads("select")
def select(r: Context, condition: Value, true_value: Term, false_value: Term) -> Value:
    symbol = true_value
    while isinstance(symbol, list) and len(symbol) == 1:  # tract's writer nests it in arrays
        symbol = symbol[0]
    if isinstance(symbol, Expr) and r.is_unbound(symbol):
        return _failing_where(r, condition, str(symbol), false_value)
    x, y = _of_one_dtype(r, true_value, false_value)
    if true_value is false_value and condition.dtype == BOOL and not condition.rank:
        return _after(condition, x)
    return r.b.apply(ops.Select(), *aligned(condition, x, y))


def _failing_where(r: Context, condition: Value, symbol: str, otherwise: Term) -> Value:
    """Return `otherwise`, with a run-time check that `condition` is false everywhere.

    This is what `select(condition, symbol, otherwise)` does in tract if the symbol has no value.
    """
    never = ~ops.reduce("any", ops.cast(condition, BOOL))
    y = ops.require(r.tensor(otherwise), never, symbol.replace("_", " "))
    return ops.broadcast_to(y, ops.layout.joint_shape(*(x.shape for x in aligned(condition, y))))


def _after(condition: Value, x: Value) -> Value:
    """Read `select(c, x, x)` as `x`. If a run-time check gives `c`, then `x` depends on that check.

    The select only makes tract compute `c` first, which matters only if computing `c` can fail.
    """
    squeeze = condition.producer
    check = squeeze and squeeze.inputs and squeeze.inputs[0].producer
    if check and isinstance(check.op, ops.Require):
        return ops.require(x, check.inputs[1], check.op.reason)
    return x


@reads("clamp")
def clamp(r: Context, x: Term, a: Term, b: Term) -> Term:
    return _binary("max", r, _binary("min", r, x, b), a)


@reads("add_n")
def add_n(r: Context, x: Tensors) -> Term:
    r.spend(limits.NODE * len(x))
    terms: list[Term] = list(x) or [r.b.constant([0], F32)]
    return reduce(partial(_binary, "add", r), terms)


@reads("copy_n", raw=True)
def copy_n(r: Context, x: Term, times: int) -> Term:
    if times < 1:
        raise GraphError(f"'times' must be positive, not {times}")
    r.spend(times)
    return [x] * times


@reads("prelu")
def prelu(r: Context, x: Value, alpha: Value) -> Value:
    x, slope = aligned(x, retyped(alpha, x.dtype))
    return ops.where(x < 0, x * slope, x)


@reads("leaky_relu")
def leaky_relu(r: Context, x: Value, alpha: float) -> Value:
    return r.b.apply(ops.LeakyRelu(alpha), x)


@reads("elu")
def elu(r: Context, x: Value, alpha: float = 1.0) -> Value:
    return r.b.apply(ops.Elu(1.0 if alpha != 1 and r.ignores("elu's alpha") else alpha), x)


@reads("selu")
def selu(r: Context, x: Value, alpha: float = 1.67326319, lambda_: float = 1.05070102) -> Value:
    return r.b.apply(ops.Elu(alpha, lambda_), x)


@reads("softabs")
def softabs(x: Value, epsilon: float) -> Value:
    return ops.sqrt(x * x + epsilon)


@reads("tract_core_gelu_approx", "tract_transformers_gelu_approx")
def gelu_approx(r: Context, input: Value, fast_impl: bool = False) -> Value:
    if not fast_impl:
        return r.b.apply(ops.Gelu(approximate=True), input)
    x = ops.widened(input)
    gate = ops.tanh((x + x * x * 0.044715) * math.sqrt(2 / math.pi))
    return ops.cast(x * (gate * 0.5 + 0.5), input.dtype)


@reads("tract_core_clamped_swiglu")
def clamped_swiglu(gate: Value, up: Value, alpha: float, limit: float) -> Value:
    g, u = ops.minimum(ops.widened(gate), limit), ops.clamp(ops.widened(up), -limit, limit)
    return ops.cast(g * ops.sigmoid(g * alpha) * (u + 1), gate.dtype)


@reads("tract_core_pow_const")
def pow_const(r: Context, input: Value, exponent: float) -> Value:
    return _float_function(lambda x: x**exponent, r, input)


@reads("tract_core_is_inf")
def is_inf(input: Value, detect_positive: bool = True, detect_negative: bool = True) -> Value:
    return ops.is_inf(input, detect_positive, detect_negative)


def _max_unsigned(bits: int) -> float:
    if not 1 <= bits <= 64:
        raise GraphError(f"'bits' must be from 1 to 64, not {bits}")
    return 2.0**bits - 1


@reads("min_max_linear_quantize")
def min_max_linear_quantize(
    x: Value, min: Value, max: Value, bits: int, signed: bool, symmetric: bool
) -> Value:
    x, low, high = aligned(x, min, max)
    steps = _max_unsigned(bits) - (signed and symmetric)
    quantized = ops.round_half_away((ops.clamp(x, low, high) - low) / (high - low) * steps)
    return quantized / steps * (high - low) + low


@reads("linear_quantize")
def linear_quantize(x: Value, min: Value, max: Value, bits: int) -> Value:
    return min_max_linear_quantize(x, min, max, bits, signed=False, symmetric=False)


@reads("zero_point_linear_quantize")
def zero_point_linear_quantize(
    x: Value, zero_point: Value, scale: Value, bits: int, signed: bool, symmetric: bool
) -> Value:
    x, zero, step = aligned(x, ops.cast(zero_point, x.dtype), scale)
    high = _max_unsigned(bits) // (1 + signed)
    low = -high - (not symmetric) if signed else 0
    return (ops.clamp(ops.round_half_away(x / step) + zero, low, high) - zero) * step


@reads("logarithmic_quantize")
def logarithmic_quantize(x: Value, max: Value, bits: int) -> Value:
    x, largest = aligned(x, max)
    top, exponent = ops.ceil(_FUNCTIONS["log2"](largest)), _FUNCTIONS["log2"](abs(x))
    return ops.sign(x) * 2.0 ** ops.round_half_away(
        ops.clamp(exponent, top - _max_unsigned(bits), top)
    )
