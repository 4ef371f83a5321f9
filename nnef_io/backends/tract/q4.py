"""Converts 2-bit and 4-bit block-quantized weights to Q4_0, which tract multiplies directly.

Q4_0 has float16 scales and a fixed zero point, so other weights become a sum of several terms.
"""

from __future__ import annotations

import math
from functools import partial
from typing import NamedTuple

from nnef_io.ir.types import F16, F32
from nnef_io.weights.packed import (
    BLOCK_SIZE,
    Q4_0,
    BlockQuantized,
    Packed,
    q4_blocks,
    scales_of,
    unpack_bits,
)
from nnef_io.weights.rows import Rowwise, peak, slabs
from nnef_io.weights.tensors import Array, Weight

_RESIDUAL_SCALE = 2.0**11  # scales a float16 rounding error up to the size of the rounded number


class MatrixSum(NamedTuple):
    """A matrix as a sum of Q4_0 `terms`, each with a factor, plus one offset for each block."""

    terms: list[tuple[Packed, float]]
    offsets: Weight | None = None


def of_constant(matrix: Weight) -> MatrixSum | None:
    """Return a constant that is stored in 4-bit blocks as one Q4_0 term, or None for any other."""
    stored = matrix.storage
    if not isinstance(stored, BlockQuantized) or stored.layout.bits != 4:
        return None
    if matrix.shape[1] % BLOCK_SIZE:
        return None
    rows, columns = matrix.shape
    blocks = stored.blocks.reshaped([rows, columns // BLOCK_SIZE, Q4_0.block_bytes])
    if stored.layout is not Q4_0:
        levels = stored.layout.levels
        blocks = q4_blocks(lambda data: (levels(data), scales_of(data)), [blocks], matrix.shape)
    return MatrixSum([(Packed(blocks, matrix.shape), 1)])


def of_blocks(
    bits: int, codes: Weight, scales: Weight, zero_points: Weight | None
) -> MatrixSum | None:
    """Express block-quantized weights in Q4_0, or return None if their layout does not allow it.

    If float16 rounds the scales, a second term holds the rounding error. A `gain`, which is a power
    of two, first brings the scales into float16's range.
    """
    rows, blocks, size = codes.shape
    block, middle = size * 8 // bits, 2 ** (bits - 1)
    if bits > 4 or block % BLOCK_SIZE:
        return None
    top = peak(scales) or 1
    if not 2**-100 < top < 2**100:
        return None

    def term(gain: float, is_residual: bool, codes: Array, scales: Array) -> tuple[Array, Array]:
        wide = scales.astype(F32) * gain
        wide = (wide - wide.astype(F16)) * _RESIDUAL_SCALE if is_residual else wide
        return unpack_bits(codes, bits) + (8 - middle), wide.repeat(block // BLOCK_SIZE, 1)

    def packed(gain: float, is_residual: bool) -> tuple[Packed, float]:
        shape = rows, blocks * block
        data = q4_blocks(partial(term, gain, is_residual), [codes, scales], shape)
        return Packed(data, shape), 1 / (gain * _RESIDUAL_SCALE if is_residual else gain)

    gain = 1.0 if _are_exact_in_f16(scales, 1) else 2.0 ** (12 - math.frexp(top)[1])
    terms = [packed(gain, False)]
    if not _are_exact_in_f16(scales, gain):
        terms.append(packed(gain, True))
    if zero_points is None or all((slab == middle).all() for slab in slabs(zero_points)):
        return MatrixSum(terms)
    operands = scales, zero_points
    return MatrixSum(
        terms, Rowwise(lambda d, z: (middle - z.astype(F32)) * d, operands, F32, scales.shape)
    )


def _are_exact_in_f16(scales: Weight, gain: float) -> bool:
    """Tell whether float16 holds every element of `scales * gain` without rounding."""
    wide = (slab.astype(F32) * gain for slab in slabs(scales))
    return all((slab.astype(F16) == slab).all() for slab in wide)
