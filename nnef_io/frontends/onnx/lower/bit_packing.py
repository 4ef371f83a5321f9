"""Lowers Pack and Unpack, which store small integers (codes) as a stream of bits.

Every `group_size` codes are the digits of one number in base `radix`, whose bits join the stream.
"""

from __future__ import annotations

from nnef_io import ops
from nnef_io.errors import GraphError
from nnef_io.frontends.onnx import elements
from nnef_io.frontends.onnx.lower.operands import size
from nnef_io.frontends.onnx.registry import lowers
from nnef_io.ir import dims
from nnef_io.ir.builder import Builder
from nnef_io.ir.graph import Value
from nnef_io.ir.types import I64, U8, U32


def _grouping(bits: int, radix: int, group_size: int) -> tuple[int, int, int]:
    """Return the radix, the number of digits in a group, and the number of bits in a group."""
    if 1 <= bits <= 8 and not radix and not group_size:
        return 2**bits, 1, bits
    group_fits = 2 <= radix <= 256 and 1 <= group_size < 63 and radix**group_size < 2**63
    if bits or not group_fits:
        raise GraphError("it needs bits from 1 to 8, or a radix and a group_size that fit 63 bits")
    return radix, group_size, (radix**group_size - 1).bit_length()


def _powers(x: Value, radix: int, count: int) -> Value:
    return x.builder.constant([radix**k for k in range(count)], I64)


def _to_digits(numbers: Value, radix: int, count: int) -> Value:
    """Replace each number on the last axis by its `count` digits, least significant first."""
    shifted = ops.unsqueeze(numbers, -1) / _powers(numbers, radix, count)
    return ops.flatten(shifted - shifted / radix * radix, numbers.rank - 1)


def _from_digits(digits: Value, radix: int, count: int) -> Value:
    """Join every `count` digits on the last axis into a number, padding the last with zeros."""
    *rows, length = digits.shape
    groups = dims.ceil_divide(length, count)
    whole = ops.reshape(
        ops.pad_axis(digits, -1, 0, groups * count - length), [*rows, groups, count]
    )
    return ops.squeeze(ops.reduce("sum", whole * _powers(digits, radix, count), [-1]), -1)


@lowers("Pack", since=29)
def pack(
    b: Builder,
    x: Value,
    *,
    axis: int = -1,
    bits: int = 0,
    group_size: int = 0,
    output_type: int = elements.UINT8,
    radix: int = 0,
) -> Value:
    radix, group_size, width = _grouping(bits, radix, group_size)
    if (word := elements.holder(output_type)) not in (U8, U32):
        raise GraphError("its output_type must be uint8 or uint32")
    groups = _from_digits(ops.cast(ops.move_axis(x, axis, -1), I64), radix, group_size)
    words = _from_digits(_to_digits(groups, 2, width), 2, 8 * word.itemsize)
    return ops.move_axis(ops.cast(words, word), -1, axis)


@lowers("Unpack", since=29)
def unpack(
    b: Builder,
    x: Value,
    count: Value,
    *,
    axis: int = -1,
    bits: int = 0,
    group_size: int = 0,
    radix: int = 0,
) -> Value:
    radix, group_size, width = _grouping(bits, radix, group_size)
    stream = _to_digits(ops.cast(ops.move_axis(x, axis, -1), I64), 2, 8 * x.dtype.itemsize)
    codes = _to_digits(_from_digits(stream, 2, width), radix, group_size)
    length = 0 if codes.shape[-1] == 0 else size(count, "count")
    return ops.move_axis(ops.narrow(ops.cast(codes, U8), -1, 0, length), -1, axis)
