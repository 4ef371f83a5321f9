"""Lazy weights: an array, a range of bytes, or a recipe that computes one from other weights."""

from __future__ import annotations

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from itertools import chain
from typing import Any

import numpy as np

from nnef_io.weights.blobs import CHUNK, Blob, Bytes

Array = np.ndarray[Any, np.dtype[Any]]
DType = np.dtype[Any]

_BLOCK = CHUNK // 4  # elements


class Weight(ABC):
    """A constant tensor whose dtype and shape are known before its elements are read."""

    streams = False
    """Whether `items` can give a range of the elements without reading or computing all of them."""

    sources: Sequence[Weight] = ()
    """The weights from which this one is computed."""

    steps = 0
    """The number of recipes that must run to read this weight."""

    def __init__(self, dtype: DType, shape: Sequence[int]) -> None:
        self.dtype = dtype
        self.shape = tuple(shape)
        self.size = math.prod(self.shape)

    @property
    def nbytes(self) -> int:
        return self.size * self.dtype.itemsize

    @property
    def storage(self) -> Weight:
        """The weight that holds the elements. Reshaped views of one weight share it."""
        return self

    @abstractmethod
    def read(self) -> Array:
        """Return the elements as a read-only array."""

    def items(self, start: int, stop: int) -> Array:
        """Return the elements from `start` to `stop` in row-major order. The range must exist."""
        return self.read().reshape(-1)[start:stop]

    def chunks(self) -> Iterator[Bytes]:
        """Yield the elements as little-endian bytes in row-major order, a chunk at a time."""
        yield from _byte_chunks(self.read())

    def reshaped(self, shape: Sequence[int]) -> Weight:
        """Return a view of the same elements with another shape."""
        storage = self.storage
        return storage if tuple(shape) == storage.shape else _View(storage, shape)


class InMemory(Weight):
    def __init__(self, array: Array) -> None:
        super().__init__(array.dtype, array.shape)
        self._array = _frozen(array)
        self.streams = array.flags.c_contiguous

    def read(self) -> Array:
        return self._array


class BlobWeight(Weight):
    """A weight whose elements are the little-endian bytes of a blob."""

    streams = True

    def __init__(self, blob: Blob, dtype: DType, shape: Sequence[int]) -> None:
        super().__init__(dtype, shape)
        self.blob = blob

    def read(self) -> Array:
        return _frozen(self._decoded(self.blob).reshape(self.shape))

    def items(self, start: int, stop: int) -> Array:
        width = self.dtype.itemsize
        return self._decoded(self.blob.part(start * width, (stop - start) * width))

    def chunks(self) -> Iterator[Bytes]:
        return self.blob.chunks()

    def _decoded(self, blob: Blob) -> Array:
        items = np.frombuffer(blob.read(), self.dtype.newbyteorder("<"))
        return items.astype(self.dtype, copy=False)


class Recipe(Weight):
    """A weight that is computed from others each time it is read, and is never kept in memory."""

    def __init__(
        self,
        compute: Callable[..., Array],
        operands: Sequence[Weight],
        dtype: DType,
        shape: Sequence[int],
    ) -> None:
        super().__init__(dtype, shape)
        self._compute = compute
        self.sources = tuple(operands)
        self.steps = 1 + sum(operand.steps for operand in operands)

    def read(self) -> Array:
        with np.errstate(all="ignore"):
            result = self._compute(*(operand.read() for operand in self.sources))
            return _frozen(np.asarray(result, self.dtype).reshape(self.shape))


class Elementwise(Recipe):
    """A recipe that works element by element, and so can be computed one block at a time.

    The operands have the rank of the result, and their dimensions of 1 are broadcast.
    """

    def __init__(
        self,
        compute: Callable[..., Array],
        operands: Sequence[Weight],
        dtype: DType,
        shape: Sequence[int],
    ) -> None:
        super().__init__(compute, operands, dtype, shape)
        self.streams = self.size > 1 and all(x.streams or x.nbytes <= CHUNK for x in operands)

    def items(self, start: int, stop: int) -> Array:
        if not self.streams or start == stop:
            return super().items(start, stop)
        row = math.prod(self.shape[self._block_axis() + 1 :])
        first = start // row
        blocks = [block.reshape(-1) for block in self._blocks(first, -(-stop // row))]
        return np.concatenate(blocks)[start - first * row : stop - first * row]

    def chunks(self) -> Iterator[Bytes]:
        if not self.streams:
            return super().chunks()
        blocks = self._blocks(0, math.prod(self.shape[: self._block_axis() + 1]))
        return chain.from_iterable(map(_byte_chunks, blocks))

    def _block_axis(self) -> int:
        """Return the first axis for which the slice at one index has at most `_BLOCK` elements."""
        axes = range(len(self.shape))
        return next(axis for axis in axes if math.prod(self.shape[axis + 1 :]) <= _BLOCK)

    def _blocks(self, row: int, stop: int) -> Iterator[Array]:
        """Compute the rows up to `stop`. A row is an index into the axes up to `_block_axis`."""
        axis = self._block_axis()
        outer, inner = self.shape[: axis + 1], self.shape[axis + 1 :]
        while row < stop:
            index = [int(i) for i in np.unravel_index(row, outer)]
            count = min(stop - row, outer[-1] - index[-1], _BLOCK // math.prod(inner))
            with np.errstate(all="ignore"):
                block = self._compute(*(_rows(x, index, count) for x in self.sources))
                block = np.asarray(block, self.dtype)
            yield block
            row += count


def _rows(weight: Weight, index: Sequence[int], count: int) -> Array:
    """Return the part of an operand that broadcasts to `count` rows of the result, from `index` on.

    `index` is a position on the leading axes.
    """
    outer, inner = weight.shape[: len(index)], weight.shape[len(index) :]
    first = 0
    for position, extent in zip(index, outer, strict=True):
        first = first * extent + position % extent
    count, row = min(count, outer[-1]), math.prod(inner)
    return weight.items(first * row, (first + count) * row).reshape(count, *inner)


class _View(Weight):
    def __init__(self, storage: Weight, shape: Sequence[int]) -> None:
        super().__init__(storage.dtype, shape)
        self._storage = storage
        self.streams, self.steps = storage.streams, storage.steps

    @property
    def storage(self) -> Weight:
        return self._storage

    def read(self) -> Array:
        return _frozen(self._storage.read().reshape(self.shape))

    def items(self, start: int, stop: int) -> Array:
        return self._storage.items(start, stop)

    def chunks(self) -> Iterator[Bytes]:
        return self._storage.chunks()


def _byte_chunks(array: Array) -> Iterator[Bytes]:
    items = np.ascontiguousarray(array, array.dtype.newbyteorder("<")).reshape(-1)
    data = items.view(np.uint8).data
    for offset in range(0, len(data), CHUNK):
        yield data[offset : offset + CHUNK]


def _frozen(array: Array) -> Array:
    view = array.view()
    view.flags.writeable = False
    return view
