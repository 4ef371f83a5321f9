"""Moves each operation to a dtype in which tract has it and computes it correctly."""

from __future__ import annotations

from dataclasses import replace

from nnef_io import ops
from nnef_io.backends.shared import computed_in
from nnef_io.backends.tract.stages import EXPAND, rule
from nnef_io.ir.graph import Value
from nnef_io.ir.op import Op
from nnef_io.ir.rules import Outcome, Root, Rule, Site
from nnef_io.ir.types import BOOL, DTYPES, F16, F32, F64, I32, I64, U8, U64
from nnef_io.weights.tensors import DType

_REDUCTIONS = ops.Reduce, ops.ArgReduce, ops.CumSum, ops.TopK


def _is_arithmetic(op: Op) -> bool:
    """Tell whether a reduction adds or multiplies its elements, as opposed to comparing them."""
    if isinstance(op, ops.Reduce):
        return op.name in ("sum", "mean", "product")
    return isinstance(op, ops.CumSum)


def _widening_rule(types: str, to: DType, *roots: Root) -> Rule:
    """Return a rule that computes the operations `roots` in `to` if their dtype is in `types`."""
    narrow = [DTYPES[name] for name in types.split()]

    @rule(EXPAND, "item-types", *roots)
    def widen(site: Site[Op], x: Value, *rest: Value) -> Outcome:
        """Compute in a wider dtype, as tract lacks this operation or is inexact in this one."""
        return computed_in(to, site) if x.dtype in narrow else None

    return widen


@rule(EXPAND, "item-types", *_REDUCTIONS)
def unsigned_order(site: Site[Op], x: Value) -> Outcome:
    """Compare u64 elements as i64, which tract can reduce. Flipping the top bit keeps the order."""
    if x.dtype != U64 or _is_arithmetic(site.op):
        return None
    first, *positions = site.rebuilt([ops.cast(x, I64) ^ -(2**63)])
    if isinstance(site.op, ops.ArgReduce):
        return first
    return [ops.cast(first ^ -(2**63), U64), *positions]


# tract's f16 sums overflow and lose digits, and its f16 division multiplies by a reciprocal.
widen_f16_sums = _widening_rule(
    "f16", F32, ops.Reduce, ops.CumSum, ops.MatMul, ops.Conv, ops.Deconv, ops.Pool
)
widen_f16_functions = _widening_rule(
    "f16", F32, ops.Binary("div"), *map(ops.Unary, ("sigmoid", "tanh", "erf"))
)
widen_short_reductions = _widening_rule("i8 i16 u8 u16", I32, *_REDUCTIONS)
widen_unsigned_reductions = _widening_rule("u32 u64", I64, *_REDUCTIONS)
widen_short_matmuls = _widening_rule("i8 i16 u8 u16 u32", I32, ops.MatMul)


@rule(EXPAND, "item-types", ops.Random)
def random_f16(site: Site[ops.Random]) -> Outcome:
    """Draw random numbers in f32 and cast them, in place of drawing them in f16."""
    if site.op.dtype != F16:
        return None
    return ops.cast(site.b.apply(replace(site.op, dtype=F32)), F16)


@rule(EXPAND, "item-types", ops.Pad)
def pad_bools(site: Site[ops.Pad], x: Value) -> Outcome:
    """Pad a bool tensor as u8, because tract cannot pad bools."""
    op = site.op
    return computed_in(U8, site, replace(op, value=int(op.value))) if x.dtype == BOOL else None


@rule(EXPAND, "item-types", ops.Unary)
def f64_functions(site: Site[ops.Unary], x: Value) -> Outcome:
    """Build sigmoid, rounding and the NaN test from other steps, as tract lacks them in f64."""
    name = site.op.name
    if x.dtype != F64:
        return None
    if name == "sigmoid":
        return 1 / (1 + ops.exp(-x))
    if name == "round_even":
        down = ops.floor(x)
        is_odd = ops.differ(ops.floor(down * 0.5) * 2, down)
        return ops.where((x - down > 0.5) | (ops.equal(x - down, 0.5) & is_odd), down + 1, down)
    return computed_in(F32, site) if name == "is_nan" else None


@rule(EXPAND, "item-types", ops.Unary("neg"), ops.Unary("abs"))
def unsigned_functions(site: Site[ops.Unary], x: Value) -> Outcome:
    """Write unsigned `-x` as `0 - x`, since tract cannot negate it, and `abs(x)` as `x`."""
    if x.dtype.kind != "u":
        return None
    return 0 - x if site.op.name == "neg" else x


@rule(EXPAND, "item-types", ops.Binary("eq"), ops.Binary("ne"))
def compare_bools(site: Site[ops.Binary], x: Value, y: Value) -> Outcome:
    """Compare bools with exclusive or, because tract's comparisons are for numbers."""
    if x.dtype != BOOL:
        return None
    return x ^ y if site.op.name == "ne" else ~(x ^ y)


@rule(EXPAND, "item-types", ops.Reduce)
def reduce_bools(site: Site[ops.Reduce], x: Value) -> Outcome:
    """Compute `all` and `any` as an integer minimum and maximum, because tract 0.22 has neither."""
    if x.dtype != BOOL:
        return None
    return ops.reduce("min" if site.op.name == "all" else "max", ops.cast(x, I32), site.op.axes) > 0


@rule(EXPAND, "item-types", ops.MatMul)
def matmul_64_bits(site: Site[ops.MatMul], a: Value, b: Value) -> Outcome:
    """Multiply matrices of 64-bit integers by broadcasting and summing, as tract has no kernel."""
    if a.dtype not in (I64, U64):
        return None
    a = ops.move_axis(a, -1, -2) if site.op.transpose_a else a
    b = ops.move_axis(b, -1, -2) if site.op.transpose_b else b
    return ops.squeeze(ops.reduce("sum", ops.unsqueeze(a, -1) * ops.unsqueeze(b, -3), [-2]), -2)


@rule(EXPAND, "item-types", ops.Binary("pow"))
def integer_power(site: Site[Op], x: Value, y: Value) -> Outcome:
    """Raise integers to a power by repeated squaring, which is exact unless it overflows."""
    if x.dtype.kind == "f":
        return None
    bits = 7 if y.scalar is None or y.scalar < 0 else int(y.scalar).bit_length()
    power, square = ops.full(1, site.result.shape, x), x
    for bit in range(min(bits, 7)):  # a higher power overflows, unless x is -1, 0 or 1
        power = ops.where(ops.differ(ops.binary("shr", y, bit) & 1, 0), power * square, power)
        square = square * square
    vanishes = ((y < 0) & ops.differ(abs(x), 1)) | (ops.equal(x, 0) & (y > 0))
    return ops.where(vanishes, 0, power)


@rule(EXPAND, "item-types", ops.Conv, ops.Deconv)
def typed_bias(site: Site[Op], x: Value, weights: Value, *bias: Value) -> Outcome:
    """Give a convolution a zero bias of its own dtype, because tract's default bias is an f32."""
    if bias or x.dtype == F32:
        return None
    return site.rebuilt([x, weights, ops.full(0, [1, site.result.shape[1]], x)])
