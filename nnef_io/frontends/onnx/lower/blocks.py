"""Lowers the operators on block-quantized weights. A code is one quantized integer."""

from __future__ import annotations

import numpy as np

from nnef_io import ops
from nnef_io.errors import ShapeError, UnsupportedError
from nnef_io.frontends.onnx import elements
from nnef_io.frontends.onnx.context import OnnxBuilder
from nnef_io.frontends.onnx.registry import MICROSOFT, lowers
from nnef_io.ir.graph import Value
from nnef_io.ir.types import F16, F32, I64, U8
from nnef_io.ops.blocks import DequantizeBlocks
from nnef_io.weights.packed import BLOCK_SIZE, pack_bits, unpack_bits
from nnef_io.weights.rows import Rowwise, Transposed
from nnef_io.weights.tensors import Array, Weight


@lowers("MatMulNBits", domain=MICROSOFT)
def matmul_n_bits(
    b: OnnxBuilder,
    x: Value,
    codes: Value,
    scales: Value,
    zero_points: Value | None = None,
    g_idx: Value | None = None,
    bias: Value | None = None,
    *,
    K: int,
    N: int,
    block_size: int,
    bits: int = 4,
    accuracy_level: int = 0,
    weight_prepacked: int = 0,
) -> Value:
    """Lower MatMulNBits. `accuracy_level` is ignored, as it only permits rounding `x`."""
    if weight_prepacked:
        raise UnsupportedError(
            "Its attribute 'weight_prepacked' is set: the weights are laid out for one GPU.",
            "quantize the model for the CPU",
        )
    size, blocks = _block_bytes(block_size, bits), -(-K // block_size)
    if 0 in codes.shape:  # an omitted projection
        y = ops.broadcast_to(b.constant(0, F32), [*x.shape[:-1], N])
    else:
        codes = _reshape_bytes(codes, N, blocks, size)
        scales = ops.reshape(_before_widening(scales), [N, blocks])
        if zero_points is not None and zero_points.dtype == U8:
            zero_points = _unpack(
                _reshape_bytes(zero_points, N, -(-blocks * bits // 8)), bits, blocks
            )
        parameters = [scales]
        if zero_points:
            parameters.append(ops.reshape(zero_points, [N, blocks]))
        if g_idx is None or _is_in_order(g_idx, K, block_size):
            weights = b.apply(DequantizeBlocks(bits, K), codes, *parameters)
        else:
            weights = _dequantize_by_group(codes, parameters, ops.narrow(g_idx, 0, 0, K), bits)
        y = ops.matmul(ops.widened(x), weights, transpose_b=True)
    return ops.cast(y if bias is None else y + ops.widened(ops.reshape(bias, [N])), x.dtype)


def _is_in_order(groups: Value, length: int, block: int) -> bool:
    order = np.arange(length) // block
    return groups.data is not None and np.array_equal(groups.data.read()[:length], order)


def _dequantize_by_group(codes: Value, parameters: list[Value], groups: Value, bits: int) -> Value:
    """Dequantize a matrix whose column `i` uses the scale and zero point of block `groups[i]`."""
    b, (length,) = codes.builder, groups.type.fixed_shape
    ones = ops.broadcast_to(b.constant(1, F32), parameters[0].shape)
    values = b.apply(DequantizeBlocks(bits, length), codes, ones)
    scales, *zeros = (ops.gather(ops.cast(p, F32), groups, 1) for p in parameters)
    return (values - (zeros[0] - 2 ** (bits - 1)) if zeros else values) * scales


@lowers("MatMulBnb4", domain=MICROSOFT)
def matmul_bnb4(
    b: OnnxBuilder,
    x: Value,
    codes: Value,
    absmax: Value,
    *,
    K: int,
    N: int,
    block_size: int,
    quant_type: int,
    transB: int = 1,
    training_mode: int = 0,
) -> Value:
    """Lower MatMulBnb4, whose blocks may span rows. `training_mode` does not affect the result."""
    if quant_type not in (0, 1):
        raise UnsupportedError(f"Its quant_type {quant_type} is neither FP4 (0) nor NF4 (1).")
    size = min(_block_bytes(block_size, 4), _single_block_size(N * K) // 2)
    block_size = 2 * size
    rows, blocks = (-(-N * K // block_size), 1) if K % block_size else (N, K // block_size)
    codes = _split_into_blocks(_reshape_bytes(codes, -(-N * K // 2)), rows * blocks, size)
    op = DequantizeBlocks(4, blocks * block_size, "nf4" if quant_type else "fp4")
    weights = b.apply(
        op, _reshape_bytes(codes, rows, blocks, size), ops.reshape(absmax, [rows, blocks])
    )
    if weights.shape != (N, K):
        weights = ops.reshape(ops.narrow(ops.flatten(weights), 0, 0, N * K), [N, K])
    return ops.cast(ops.matmul(ops.widened(x), weights, transpose_b=bool(transB)), x.dtype)


@lowers("GatherBlockQuantized", domain=MICROSOFT)
def gather_block_quantized(
    b: OnnxBuilder,
    data: Value,
    indices: Value,
    scales: Value,
    zero_points: Value | None = None,
    *,
    gather_axis: int = 0,
    quantize_axis: int = 1,
    block_size: int = 128,
    bits: int = 4,
) -> Value:
    """Lower GatherBlockQuantized, which gives zeros for an index that is out of range."""
    axis, along = data.axis(gather_axis), data.axis(quantize_axis)
    if b.element(data) == elements.UINT8:
        table = _dequantize_bytes(
            data, _before_widening(scales), zero_points, along, block_size, bits
        )
    else:
        block = block_size or data.type.fixed_shape[along]
        parameters = [scales, zero_points] if zero_points else [scales]
        table = packed_matrix(b, data, parameters, along, block) or b.apply(
            ops.Dequantize("f32", along, block), data, *parameters
        )
    indices, dim = ops.cast(indices, I64), table.shape[axis]
    inside = (indices >= -dim) & (indices < dim)
    rows = ops.gather(table, ops.where(inside, indices, 0), axis)
    inside = ops.reshape(inside, [*inside.shape, *[1] * (table.rank - axis - 1)])
    return b.as_element(ops.cast(ops.where(inside, rows, 0), scales.dtype), b.element(scales))


def _dequantize_bytes(
    data: Value, scales: Value, zero_points: Value | None, axis: int, block: int, bits: int
) -> Value:
    """Dequantize a uint8 table whose codes and zero points are packed along the last axis."""
    b, size = data.builder, _block_bytes(block, bits)
    length, count = data.type.fixed_shape[-1] * 8 // bits, scales.type.fixed_shape[-1]
    zeros = [_unpack(zero_points, bits, count)] if zero_points else []
    if axis == data.rank - 1:
        codes = _split_into_blocks(
            data, -(-length // block), min(size, _single_block_size(length) * bits // 8)
        )
        parameters = (ops.coerce_shape(p, codes.shape[:-1]) for p in (scales, *zeros))
        return b.apply(DequantizeBlocks(bits, length), codes, *parameters)
    zeros = zeros or [b.constant(2 ** (bits - 1), U8)]
    return b.apply(ops.Dequantize("f32", axis, block), _unpack(data, bits, length), scales, *zeros)


def packed_matrix(
    b: OnnxBuilder, x: Value, parameters: list[Value], axis: int, block: int
) -> Value | None:
    """Dequantize a constant block-quantized matrix to f32, keeping its stored codes packed.

    `parameters` holds the scales and any zero points. Return None if `x` is no such matrix.
    """
    weights = [v.data for v in (x, *parameters) if v.data is not None]
    are_constant = len(weights) == 1 + len(parameters)
    if not are_constant or x.dtype.kind not in "iu":
        return None
    quantized, *given = weights
    low, high = elements.integer_range(b.element(x))
    bits = (high - low).bit_length()
    is_matrix = x.rank == 2 and quantized.size > 0
    is_packable = bits <= 8 and block >= 16 and block * bits % 8 == 0
    if not (is_matrix and is_packable):
        return None
    rows, length = quantized.shape[1 - axis], quantized.shape[axis]
    blocks, block = -(-length // block), min(block, _single_block_size(length))
    if any(p.shape != x.type.with_extent(axis, blocks).shape for p in given):
        return None
    quantized, scales, *zeros = (w if axis else Transposed(w) for w in (quantized, *given))

    def unsigned(values: Array) -> Array:
        return values.astype(U8) + U8.type(-low)

    def codes(values: Array) -> Array:
        return pack_bits(np.pad(unsigned(values), [(0, 0), (0, -length % block)]), bits)

    operands: list[Weight] = [
        Rowwise(codes, [quantized], U8, (rows, blocks, block * bits // 8)),
        scales,
    ]
    if zeros or not low:
        operands.append(
            Rowwise(unsigned if zeros else np.zeros_like, zeros or [scales], U8, scales.shape)
        )
    names = [*(v.name for v in (x, *parameters)), f"{x.name}_zero_points"]
    constants = (b.constant(w, name=name) for w, name in zip(operands, names, strict=False))
    y = b.apply(DequantizeBlocks(bits, length), *constants)
    return y if axis else ops.transpose(y, [1, 0])


def _before_widening(scales: Value) -> Value:
    """Return the f16 scales behind a cast to f32, so that they stay constant, or else `scales`."""
    node = scales.producer
    is_widened = node is not None and node.op == ops.Cast(F32) and node.inputs[0].dtype == F16
    return node.inputs[0] if node and is_widened else scales


def _block_bytes(block: int, bits: int) -> int:
    if bits not in (2, 4, 8):
        raise UnsupportedError(f"Its attribute 'bits' is {bits}, and not 2, 4 or 8.")
    if block < 16 or block.bit_count() != 1:
        raise ShapeError(f"'block_size' must be a power of two and at least 16, not {block}")
    return block * bits // 8


def _single_block_size(length: int) -> int:
    """Return the size of a block that holds a whole row, which is a multiple of 32."""
    return -(-length // BLOCK_SIZE) * BLOCK_SIZE


def _reshape_bytes(x: Value, *shape: int) -> Value:
    if x.dtype != U8:
        raise ShapeError(f"packed weights must be uint8, not {x.type}")
    return ops.reshape(x, shape)


def _split_into_blocks(codes: Value, blocks: int, size: int) -> Value:
    """Reshape the last axis to `[blocks, size]`, padding the last block with zeros."""
    *outer, length = codes.type.fixed_shape
    amounts = [*[(0, 0)] * len(outer), (0, blocks * size - length)]
    if codes.data is not None and outer and length < blocks * size:
        padded = Rowwise(lambda x: np.pad(x, amounts), [codes.data], U8, (*outer, blocks, size))
        return codes.builder.constant(padded, name=codes.name)
    return ops.reshape(ops.pad(codes, amounts), [*outer, blocks, size])


def _unpack(codes: Value, bits: int, count: int) -> Value:
    """Unpack `count` codes of `bits` bits each from the bytes of the last axis."""
    b, (*outer, length) = codes.builder, codes.type.fixed_shape
    if length != -(-count * bits // 8):
        raise ShapeError(f"{codes.type} does not hold {count} values of {bits} bits in a row")
    if bits == 8:
        return codes
    if codes.data is not None and outer:
        shape = *outer, count
        quantized = Rowwise(lambda x: unpack_bits(x, bits)[..., :count], [codes.data], U8, shape)
        return b.constant(quantized, name=codes.name)
    shifted = ops.unsqueeze(codes, -1) / b.constant(2 ** np.arange(0, 8, bits), U8)
    return ops.narrow(ops.flatten(shifted - shifted / 2**bits * 2**bits, len(outer)), -1, 0, count)
