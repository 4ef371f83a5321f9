"""Weights of 2, 4 or 8 bits, in blocks that each have a scale."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cache

import numpy as np

from nnef_io.ir.composite import Composite
from nnef_io.ir.graph import Value
from nnef_io.ir.types import F32, I64
from nnef_io.ops.elementwise import cast
from nnef_io.ops.indexing import gather
from nnef_io.ops.layout import flatten, narrow, unsqueeze
from nnef_io.weights.packed import unpack_bits
from nnef_io.weights.tensors import Array, InMemory, Weight

_FP4 = 0, 1 / 192, 2 / 3, 1, 1 / 3, 1 / 2, 1 / 6, 1 / 4
_CODEBOOKS = {
    "fp4": (*_FP4, *(-x for x in _FP4)),
    "nf4": (
        -1.0, -0.6961928, -0.52507305, -0.39491749, -0.28444138, -0.18477343, -0.091050036, 0.0,
        0.0795803, 0.1609302, 0.2461123, 0.33791524, 0.44070983, 0.562617, 0.72295684, 1.0,
    ),
}  # fmt: skip


@dataclass(frozen=True)
class DequantizeBlocks(Composite):
    """Dequantize rows of packed blocks to f32, and keep the first `length` elements of each row.

    `codes` is u8[..., blocks, bytes], with the first value in the low bits of a byte. The scales
    and zero points are [..., blocks], and the default zero point is `2 ** (bits - 1)`. With a
    `codebook` (`fp4` or `nf4`), each value is an index into that table, and a byte's first value is
    in its high bits. The operation is never folded, so that the weights stay packed.
    """

    name = "dequantize_blocks"
    operands = ("codes", "scales", "zero_points")
    bits: int
    length: int
    codebook: str = ""
    foldable = False

    def decompose(self, codes: Value, scales: Value, zero_points: Value | None = None) -> Value:
        axis = codes.rank - 2
        if self.bits == 8:
            elements = cast(codes, F32) - 128 if zero_points is None else cast(codes, F32)
        else:
            table = _byte_values(self.bits, self.codebook, zero_points is None)
            table_value = codes.builder.constant(table, name=self.codebook or f"int{self.bits}")
            elements = flatten(gather(table_value, cast(codes, I64)), axis + 1)
        if zero_points is not None:
            elements = elements - unsqueeze(cast(zero_points, F32), -1)
        elements = flatten(elements * unsqueeze(cast(scales, F32), -1), axis)
        return narrow(elements, axis, 0, self.length)

    def evaluate(self, codes: Array, scales: Array, zero_points: Array | None = None) -> Array:
        table = _byte_values(self.bits, self.codebook, zero_points is None).read()
        elements = table.take(codes, 0).reshape(*scales.shape, -1)
        if zero_points is not None:
            elements -= zero_points[..., None]
        elements *= scales[..., None]
        return elements.reshape(*scales.shape[:-1], -1)[..., : self.length]


@cache
def _byte_values(bits: int, codebook: str, centred: bool) -> Weight:
    """Return a table with a row for each of the 256 bytes: the numbers that are packed in it."""
    quantized = unpack_bits(np.arange(256, dtype=np.uint8)[:, None], bits)
    if codebook:
        return InMemory(np.array(_CODEBOOKS[codebook], F32)[quantized[:, ::-1]].copy())
    return InMemory(quantized.astype(F32) - (2 ** (bits - 1) if centred else 0))
