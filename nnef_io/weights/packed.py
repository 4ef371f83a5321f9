"""tract's block-quantized tensors: runs of 32 values that share one float16 scale."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

import numpy as np

from nnef_io.weights.blobs import CHUNK, Blob, Bytes
from nnef_io.weights.tensors import Array, Weight

BLOCK_ITEMS = 32


class BlockFormat(NamedTuple):
    name: str
    block_bytes: int
    integers: Callable[[Array], Array]
    """From one row of bytes for each block to one row of 32 signed integers."""


def _nibbles_by_halves(blocks: Array) -> Array:
    packed = blocks[:, 2:]
    return np.concatenate([packed & 15, packed >> 4], axis=1).view(np.int8) - 8


def _nibbles_by_pairs(blocks: Array) -> Array:
    packed = blocks[:, 2:]
    return np.stack([packed & 15, packed >> 4], axis=2).reshape(-1, BLOCK_ITEMS).view(np.int8) - 8


_Q8_1 = BlockFormat("Q8_1", 36, lambda blocks: blocks[:, 4:].view(np.int8))

FORMATS = {
    0x3040: BlockFormat("Q4_0", 18, _nibbles_by_halves),
    0x2040: BlockFormat("Q4_0", 18, _nibbles_by_pairs),
    0x3080: _Q8_1,  # the code that tract reads
    0x3081: _Q8_1,  # the code that tract writes
}


class BlockQuantized(Weight):
    """A float32 weight that is dequantized each time it is read."""

    def __init__(self, blob: Blob, layout: BlockFormat, shape: Sequence[int]) -> None:
        super().__init__(np.dtype(np.float32), shape)
        self.blob = blob
        self.layout = layout

    def read(self) -> Array:
        items = self._dequantize(self.blob).reshape(self.shape)
        items.flags.writeable = False
        return items

    def chunks(self) -> Iterator[Bytes]:
        step = CHUNK // (BLOCK_ITEMS * self.dtype.itemsize) * self.layout.block_bytes
        for offset in range(0, self.blob.size, step):
            part = self.blob.part(offset, min(step, self.blob.size - offset))
            yield self._dequantize(part).astype("<f4", copy=False).tobytes()

    def _dequantize(self, blob: Blob) -> Array:
        blocks = np.frombuffer(blob.read(), np.uint8).reshape(-1, self.layout.block_bytes)
        with np.errstate(all="ignore"):
            scales = blocks[:, :2].copy().view("<f2").astype(np.float32)
            return self.layout.integers(blocks) * scales
