"""Packs several small integers into a byte, and reads and writes tract's block formats.

In a block format, each run of 32 quantized values shares one float16 scale.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from nnef_io.weights.rows import Rowwise
from nnef_io.weights.tensors import Array, Weight

LARGE = 2**10
"""The number of elements from which a weight is worth storing in a narrower form."""

BLOCK_SIZE = 32
Q4_0_CODE = 0x3040


def unpack_bits(codes: Array, bits: int) -> Array:
    """Split each byte along the last axis into integers of `bits` bits, the lowest bits first."""
    levels = np.empty((*codes.shape, 8 // bits), np.uint8)
    for place in range(8 // bits):
        levels[..., place] = codes >> place * bits & 2**bits - 1
    return levels.reshape(*codes.shape[:-1], -1)


def pack_bits(levels: Array, bits: int) -> Array:
    """Pack small integers into bytes, as the inverse of `unpack_bits`. Zeros fill the last byte."""
    count = 8 // bits
    codes = levels[..., ::count].astype(np.uint8)
    for place in range(1, count):
        part = levels[..., place::count]
        codes[..., : part.shape[-1]] |= part << place * bits
    return codes


class BlockFormat(NamedTuple):
    """The layout of a block: its scale, then integers `q` for `(q - 2 ** (bits - 1)) * scale`."""

    name: str
    bits: int
    block_bytes: int
    levels: Callable[[Array], Array]
    """Extracts the 32 quantized values from the bytes of each block, which are on the last axis."""


def _by_halves(blocks: Array) -> Array:
    return np.concatenate([blocks[..., 2:] & 15, blocks[..., 2:] >> 4], -1)


Q4_0 = BlockFormat("Q4_0", 4, 18, _by_halves)
_Q8_1 = BlockFormat("Q8_1", 8, 36, lambda blocks: blocks[..., 4:] ^ 128)

FORMATS = {
    Q4_0_CODE: Q4_0,
    0x2040: Q4_0._replace(levels=lambda blocks: unpack_bits(blocks[..., 2:], 4)),
    0x3080: _Q8_1,  # the code that tract reads
    0x3081: _Q8_1,  # the code that tract writes
}


def scales_of(blocks: Array) -> Array:
    return blocks[..., :2].copy().view("<f2")[..., 0]


class BlockQuantized(Rowwise):
    """A float32 weight that is dequantized each time it is read. `blocks` holds its bytes."""

    def __init__(self, blocks: Weight, layout: BlockFormat, shape: Sequence[int]) -> None:
        def dequantized(data: Array) -> Array:
            levels = layout.levels(data).astype(np.float32) - 2 ** (layout.bits - 1)
            return levels * scales_of(data).astype(np.float32)[..., None]

        count = math.prod(shape[1:]) // BLOCK_SIZE
        self.blocks = blocks.reshaped([shape[0], count, layout.block_bytes])
        self.layout = layout
        super().__init__(dequantized, [self.blocks], np.dtype(np.float32), shape)


class Packed(BlockQuantized):
    """A Q4_0 matrix that is written as Q4_0, because every operation on it accepts that format."""

    def __init__(self, blocks: Weight, shape: Sequence[int]) -> None:
        super().__init__(blocks, Q4_0, shape)


def q4_blocks(
    compute: Callable[..., tuple[Array, Array]], operands: Sequence[Weight], shape: Sequence[int]
) -> Weight:
    """Return the bytes of a matrix in Q4_0, as a lazy weight.

    `compute` takes some rows of the operands, and returns their quantized values and their scales.
    """

    def blocks(*rows: Array) -> Array:
        levels, scales = compute(*rows)
        levels, halves = levels.reshape(-1, BLOCK_SIZE), scales.astype("<f2").reshape(-1, 1)
        return np.hstack([halves.view(np.uint8), levels[:, :16] | levels[:, 16:] << 4])

    counts = shape[0], shape[1] // BLOCK_SIZE, Q4_0.block_bytes
    return Rowwise(blocks, operands, np.dtype(np.uint8), counts)


def rounded_to_q4(matrix: Weight) -> BlockQuantized:
    """Quantize a matrix to Q4_0. As in ggml, a block's most extreme element is `-8 * scale`."""

    def quantized(rows: Array) -> tuple[Array, Array]:
        items = rows.reshape(-1, BLOCK_SIZE).astype(np.float32, copy=False)
        extremes = np.take_along_axis(items, np.abs(items).argmax(1)[:, None], 1)
        scales = (extremes / -8).astype(np.float16)
        levels = items / np.where(scales == 0, 1, scales).astype(np.float32) + 8.5
        return levels.clip(0, 15).astype(np.uint8), scales

    return BlockQuantized(q4_blocks(quantized, [matrix], matrix.shape), Q4_0, matrix.shape)
