"""Keeps the elements of f16 and quantized layers in f32 from one layer to the next.

tract's f32 kernels are fast on every processor, but its other kernels and its casts are not.
"""

from __future__ import annotations

from dataclasses import dataclass

from nnef_io import ops
from nnef_io.backends.tract.stages import NARROW, SELECT, rule
from nnef_io.ir.composite import Composite
from nnef_io.ir.graph import Value
from nnef_io.ir.op import Op, Trait
from nnef_io.ir.rules import Outcome, Site
from nnef_io.ir.types import F16, F32
from nnef_io.ops.attention import Attention
from nnef_io.weights.tensors import DType

_ROUNDINGS = tuple(map(ops.Unary, ("floor", "ceil", "round_even", "sign")))
_LAYERS = ops.MatMul, ops.Conv, ops.Deconv, Attention


@dataclass(frozen=True)
class Narrowing(ops.Cast):
    """A cast from f32 to the model's dtype, which later operations that compute in f32 may skip."""


def narrowed(x: Value, dtype: DType) -> Value:
    """Cast an f32 tensor to `dtype`, in a way that lets later f32 operations skip the cast."""
    return x.builder.apply(Narrowing(dtype), x)


def before_narrowing(x: Value) -> Value | None:
    """Return the f32 tensor from which a `Narrowing` made `x`, or None if there is none."""
    return x.producer.inputs[0] if x.producer and isinstance(x.producer.op, Narrowing) else None


def in_f32(x: Value) -> Value:
    """Return `x` in f32: the tensor that it was narrowed from if there is one, or else a cast."""
    return before_narrowing(x) or ops.cast(x, F32)


@rule(NARROW, "stay-in-f32", ops.Cast(F32))
def skip_narrowing(site: Site[Op], x: Value) -> Outcome:
    """Drop a cast back to f32, by using the f32 tensor that the value was computed in."""
    return before_narrowing(x)


@rule(NARROW, "stay-in-f32", Op)
def keep_f16_in_f32(site: Site[Op], *operands: Value) -> Outcome:
    """Keep f16 values in f32 after a matmul or convolution, whose rounding is unspecified anyway.

    Comparisons, casts and functions such as `floor` still read the rounded f16 values.
    """
    op = site.op
    if site.result.dtype != F16 or any(y.dtype != F16 for y in site.node.outputs):
        return None
    continues_in_f32 = any(map(before_narrowing, operands)) and _can_stay_in_f32(op)
    if not (isinstance(op, _LAYERS) or continues_in_f32):
        return None
    wide = site.rebuilt(in_f32(x) if x.dtype == F16 else x for x in operands)
    return [narrowed(y, F16) for y in wide] if all(y.dtype == F32 for y in wide) else None


def _can_stay_in_f32(op: Op) -> bool:
    """Tell whether an f16 operation may read unrounded f32. Casts and roundings may not."""
    if isinstance(op, ops.Cast) or op in _ROUNDINGS:
        return False
    return bool(op.traits) or isinstance(op, Composite | ops.Pool | ops.Require)


@rule(NARROW, "stay-in-f32", Trait.MOVES_ELEMENTS, ops.Pool)
def keep_quantized_in_f32(site: Site[Op], *operands: Value) -> Outcome:
    """Move or max-pool quantized integers in f32, to avoid slow casts between layers."""
    dtype = site.result.dtype
    if dtype.kind in "iu" and picks_elements(site.op) and all(map(before_narrowing, operands)):
        return narrowed(site.b.apply(site.op, *map(in_f32, operands)), dtype)
    return None


def picks_elements(op: Op) -> bool:
    """Tell whether each element of the operation's result is a copy of an operand's element."""
    return Trait.MOVES_ELEMENTS in op.traits or (isinstance(op, ops.Pool) and op.name == "max")


@rule(SELECT, "item-types", Narrowing)
def plain_cast(site: Site[Narrowing], x: Value) -> Outcome:
    """Cast a result that was computed in f32 to the model's dtype.

    This runs in a later stage, once every user has had its chance to skip the cast.
    """
    return ops.cast(x, site.op.to)
