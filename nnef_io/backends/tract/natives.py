"""The composites for which tract has a sound operation of its own, which is faster.

SiLU and exact GELU are not here: tract fuses their fragments, which older releases can read too.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from nnef_io import ops
from nnef_io.backends.nnef.calls import call
from nnef_io.ir.composite import Composite
from nnef_io.ir.graph import Value
from nnef_io.ir.types import F32, F64, Shape
from nnef_io.syntax import tree

_Spelling = Callable[..., tree.Call]


def has_native(op: Composite, operands: Sequence[Value]) -> bool:
    return native(op, operands) is not None


def native(op: Composite, operands: Sequence[Value]) -> _Spelling | None:
    """What makes the call from the operands' names, if tract has the operation for them."""
    x = operands[0]
    if isinstance(op, ops.Resize):
        return _resize(op, x.shape) if x.dtype == F32 else None
    if isinstance(op, ops.IntegerMatMul):
        return _integer_matmul(*operands)
    if isinstance(op, ops.Softmax) and x.dtype in (F32, F64) and len(op.axes) == 1:
        return _spelling("softmax", axes=list(op.axes))
    if isinstance(op, ops.Fft) and x.dtype in (F32, F64):
        return _spelling("tract_core_fft", axis=op.axis, inverse=op.inverse)
    if x.dtype != F32:
        return None
    if isinstance(op, ops.Gelu) and op.approximate:
        return _spelling("tract_core_gelu_approx", fast_impl=False)
    if isinstance(op, ops.HardSwish):
        return _spelling(f"tract_core_{op.name}")
    if isinstance(op, ops.LeakyRelu):
        return _spelling("leaky_relu", alpha=float(op.alpha))
    if isinstance(op, ops.RmsNorm) and op.axis == x.rank - 1:
        return _spelling("tract_core_rms_norm", axis=op.axis, eps=float(op.epsilon))
    return None


def _spelling(name: str, **attributes: Any) -> _Spelling:
    return lambda x: call(name, x, **attributes)


def _resize(op: ops.Resize, shape: Shape) -> _Spelling | None:
    """Only the repetition of items, for which every way of rounding agrees."""
    factors = [_factor(old, new) for old, new in zip(shape, op.sizes, strict=True)]
    repeats = (op.coordinates, op.rounding) in (
        ("asymmetric", "floor"),
        ("half_pixel", "round_prefer_floor"),
        ("half_pixel", "round_prefer_ceil"),
    )
    given = all(scale in (0, factor) for scale, factor in zip(op.scales, factors, strict=True))
    if op.mode != "nearest" or not repeats or not given or 0 in factors:
        return None
    scales = [float(factor) for factor in factors]
    return _spelling("tract_core_resize", scales=scales, coord_transformer="asymmetric")


def _factor(old: Any, new: Any) -> int:
    """The power of two that one extent is times the other, or 0."""
    return next((2**power for power in range(8) if old * 2**power == new), 0)


def _integer_matmul(a: Value, b: Value, a_zero: Value, b_zero: Value) -> _Spelling | None:
    if not 2 <= a.rank <= 10 or b.rank != 2 or a_zero.rank or b_zero.rank > 1:
        return None
    batch = "abcdefgh"[: a.rank - 2]
    equation = f"{batch}mk,kn,,,,{'n' * b_zero.rank},,,->{batch}mn"

    def spell(*names: tree.Expr) -> tree.Call:
        zero, a0, b0 = (call("tract_core_cast", x, to="i32") for x in (0, *names[2:]))
        return call(
            "tract_core_einsum_q", list(names[:2]), expr=equation, acc="i32", output="i32",
            bias=zero, a0=a0, a_scale=1.0, b0=b0, b_scale=1.0, c0=zero, c_scale=1.0,
        )  # fmt: skip

    return spell
