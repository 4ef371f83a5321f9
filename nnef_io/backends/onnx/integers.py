"""Exact integer arithmetic where onnxruntime lacks a type, or goes through floating point."""

from __future__ import annotations

from collections.abc import Sequence
from functools import reduce
from operator import mul

import numpy as np

from nnef_io import ops
from nnef_io.ir import dims
from nnef_io.ir.graph import Node, Value
from nnef_io.ir.types import BOOL, I16, I32, I64, U8, U64

_SIGN_BIT = 2**63
_MOST_FACTORS = 16


def in_wider_dtype(node: Node, operands: Sequence[Value], ordered: bool) -> list[Value]:
    """Compute an integer or bool operation in a dtype for which onnxruntime has a kernel.

    If the operation is `ordered` (it compares values), u64 has its sign bit flipped to sort as i64.
    """
    own = operands[-1].dtype
    flipped = ordered and own == U64
    wider = U8 if own == BOOL else I32 if own.itemsize < 4 else I64
    wide = [ops.cast(x ^ _SIGN_BIT if flipped else x, wider) for x in operands]
    others = node.inputs[: -len(operands)]
    first, *indices = operands[0].builder.apply_all(node.op, *others, *wide)
    if isinstance(node.op, ops.ArgReduce):
        return [first]
    if isinstance(node.op, ops.Reduce) and own == I16:  # an empty axis gives the wider type's limit
        first = ops.clamp(first, ops.lowest(own), ops.highest(own))
    return [ops.cast(first, own) ^ _SIGN_BIT if flipped else ops.cast(first, own), *indices]


def shift(name: str, x: Value, amount: Value) -> Value:
    """Shift signed integers as unsigned. To keep its sign, `x < 0` goes right as `~(~x >> n)`."""
    unsigned = np.dtype(f"u{x.dtype.itemsize}")
    sign = -ops.cast(x < 0, x.dtype) if name == "shr" else None
    bits = ops.cast(x if sign is None else x ^ sign, unsigned)
    shifted = ops.cast(ops.binary(name, bits, ops.cast(amount, unsigned)), x.dtype)
    return shifted if sign is None else shifted ^ sign


def power(x: Value, y: Value) -> Value:
    """Compute `x ** y` by repeated squaring. A negative exponent gives 0, unless `x` is 1 or -1."""
    one = ops.full(1, ops.joint_shape(x.shape, y.shape), x)
    if y.scalar is not None and y.scalar > 0:
        result = x
        for bit in bin(int(y.scalar))[3:]:
            result = result * result * x if bit == "1" else result * result
        return result

    def step(states: list[Value], slices: list[Value]) -> tuple[list[Value], list[Value]]:
        result, square = states
        wanted = ops.cast(y & ops.reshape(slices[0], []), BOOL)
        return [ops.where(wanted, result * square, result), square * square], []

    bits = np.left_shift(1, np.arange(8 * x.dtype.itemsize)).astype(x.dtype)
    (result, _), _ = ops.scan(step, [one, x], [x.builder.constant(bits)])
    return ops.where((y < 0) & ops.differ(abs(x), 1), 0, result)


def exact_sum(x: Value, axes: Sequence[int]) -> Value | None:
    """Sum integers exactly with CumSum, because onnxruntime's ReduceSum goes through f64.

    Elements of 16 bits or fewer only need an i64 ReduceSum. If the node is one, return None.
    """
    source = x.producer.inputs[0] if x.producer and x.producer.op == ops.Cast(I64) else x
    if source.dtype.kind != "f" and source.dtype.itemsize <= 2:
        if x.dtype == I64:
            return None
        return ops.cast(ops.reduce("sum", ops.cast(x, I64), axes), x.dtype)
    for axis in axes:
        filled = x if dims.at_least(x.shape[axis], 1) else ops.pad_axis(x, axis, 0, 1)
        x = ops.narrow(ops.cumsum(filled, axis, reverse=True), axis, 0, 1)
    return x


def exact_product(x: Value, axes: Sequence[int]) -> Value:
    """Multiply integers along the axes exactly: a few factors one by one, and more in a loop."""

    def step(states: list[Value], slices: list[Value]) -> tuple[list[Value], list[Value]]:
        return [states[0] * slices[0]], []

    for axis in axes:
        if isinstance(length := x.shape[axis], int) and 0 < length <= _MOST_FACTORS:
            x = reduce(mul, ops.split(x, axis, [1] * length))
            continue
        rows = ops.move_axis(x, axis, 0)
        (last,), _ = ops.scan(step, [ops.full(1, (1, *rows.shape[1:]), x)], [rows])
        x = ops.move_axis(last, 0, axis)
    return x
