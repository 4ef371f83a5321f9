"""Lazy weights: an array, a range of bytes, or a recipe over other weights."""

from __future__ import annotations

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np

from nnef_io.blobs import CHUNK, Blob, Bytes

Array = np.ndarray[Any, np.dtype[Any]]
DType = np.dtype[Any]


class Weight(ABC):
    """A constant tensor whose type and shape are known before its items are read."""

    def __init__(self, dtype: DType, shape: Sequence[int]) -> None:
        self.dtype = dtype
        self.shape = tuple(shape)
        self.size = math.prod(self.shape)

    @property
    def nbytes(self) -> int:
        return self.size * self.dtype.itemsize

    @property
    def storage(self) -> Weight:
        """The weight that holds the items; views of one weight share it."""
        return self

    @abstractmethod
    def read(self) -> Array:
        """The items, as a read-only array."""

    def chunks(self) -> Iterator[Bytes]:
        """The items as little-endian bytes in row-major order, a bounded amount at a time."""
        items = np.ascontiguousarray(self.read(), self.dtype.newbyteorder("<")).reshape(-1)
        data = items.view(np.uint8).data
        for offset in range(0, len(data), CHUNK):
            yield data[offset : offset + CHUNK]

    def reshaped(self, shape: Sequence[int]) -> Weight:
        """The same items under another shape."""
        storage = self.storage
        return storage if tuple(shape) == storage.shape else _View(storage, shape)


class InMemory(Weight):
    """A weight that is an array already."""

    def __init__(self, array: Array) -> None:
        super().__init__(array.dtype, array.shape)
        self._array = _frozen(array)

    def read(self) -> Array:
        return self._array


class Stored(Weight):
    """A weight whose little-endian items are the bytes of a blob."""

    def __init__(self, blob: Blob, dtype: DType, shape: Sequence[int]) -> None:
        super().__init__(dtype, shape)
        self.blob = blob

    def read(self) -> Array:
        items = np.frombuffer(self.blob.read(), self.dtype.newbyteorder("<"))
        return _frozen(items.astype(self.dtype, copy=False).reshape(self.shape))

    def chunks(self) -> Iterator[Bytes]:
        return self.blob.chunks()


class Recipe(Weight):
    """A weight computed from others each time it is read, so that it is never kept."""

    def __init__(
        self,
        compute: Callable[..., Array],
        operands: Sequence[Weight],
        dtype: DType,
        shape: Sequence[int],
    ) -> None:
        super().__init__(dtype, shape)
        self._compute = compute
        self._operands = tuple(operands)

    def read(self) -> Array:
        with np.errstate(all="ignore"):
            result = self._compute(*(operand.read() for operand in self._operands))
        return _frozen(np.asarray(result, self.dtype).reshape(self.shape))


class _View(Weight):
    def __init__(self, storage: Weight, shape: Sequence[int]) -> None:
        super().__init__(storage.dtype, shape)
        self._storage = storage

    @property
    def storage(self) -> Weight:
        return self._storage

    def read(self) -> Array:
        return _frozen(self._storage.read().reshape(self.shape))

    def chunks(self) -> Iterator[Bytes]:
        return self._storage.chunks()


def _frozen(array: Array) -> Array:
    view = array.view()
    view.flags.writeable = False
    return view
