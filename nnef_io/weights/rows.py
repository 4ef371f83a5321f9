"""Lazy weights that are computed a few rows at a time. A row is a position on the first axis."""

from __future__ import annotations

import math
from abc import abstractmethod
from collections.abc import Callable, Iterator, Sequence

import numpy as np

from nnef_io.weights.blobs import Bytes
from nnef_io.weights.tensors import Array, DType, InMemory, Weight

_SLAB = 1 << 18  # elements
_PANEL = 24 << 20  # bytes of a transposed matrix that one pass over its source collects
_SKIPPED = 1 << 16  # bytes that cost less to read than to seek over


class ByRows(Weight):
    """A non-empty weight that is computed a few rows at a time.

    `work` counts the elements of the largest weight involved. The larger it is, the fewer rows fit.
    """

    def __init__(self, sources: Sequence[Weight], dtype: DType, shape: Sequence[int]) -> None:
        super().__init__(dtype, shape)
        self.sources = tuple(sources)
        self.streams = all(x.streams for x in sources)
        self.steps = 1 + sum(x.steps for x in sources)
        self.work: int = max(self.size, *map(_work, sources))

    @abstractmethod
    def rows(self, start: int, stop: int, step: int) -> Iterator[Array]:
        """Yield the rows from `start` to `stop`, in arrays of `step` rows."""

    def read(self) -> Array:
        return InMemory(self.items(0, self.size).reshape(self.shape)).read()

    def items(self, start: int, stop: int) -> Array:
        width = self.size // self.shape[0]
        first, last = start // width, -(-stop // width)
        whole, step = np.empty((last - first, *self.shape[1:]), self.dtype), _step(self)
        for index, slab in enumerate(self.rows(first, last, step)):
            whole[index * step : (index + 1) * step] = slab
        return whole.reshape(-1)[start - first * width : stop - first * width]

    def chunks(self) -> Iterator[Bytes]:
        for slab in slabs(self):
            yield from InMemory(slab).chunks()


class Rowwise(ByRows):
    """A weight in which each row is computed from the same row of the operands."""

    def __init__(
        self,
        compute: Callable[..., Array],
        operands: Sequence[Weight],
        dtype: DType,
        shape: Sequence[int],
    ) -> None:
        super().__init__(operands, dtype, shape)
        self._compute = compute

    def rows(self, start: int, stop: int, step: int) -> Iterator[Array]:
        for given in zip(*(_rows(x, start, stop, step) for x in self.sources), strict=True):
            with np.errstate(all="ignore"):
                slab = np.asarray(self._compute(*given), self.dtype)
            yield slab.reshape(-1, *self.shape[1:])


class Transposed(ByRows):
    """The transpose of a matrix, gathered some columns (a panel) at a time to save memory."""

    def __init__(self, source: Weight) -> None:
        super().__init__([source], source.dtype, source.shape[::-1])
        self._source = source

    def rows(self, start: int, stop: int, step: int) -> Iterator[Array]:
        height = step * max(_PANEL // (step * self.shape[1] * self.dtype.itemsize), 1)
        for first in range(start, stop, height):
            panel = self._columns(first, min(first + height, stop))
            for row in range(0, panel.shape[1], step):
                yield panel[:, row : row + step].T.copy()
            del panel

    def _columns(self, start: int, stop: int) -> Array:
        source, (width, count) = self._source, self.shape
        panel = np.empty((count, stop - start), self.dtype)
        if source.streams and (width - stop + start) * self.dtype.itemsize > _SKIPPED:
            for row in range(count):
                panel[row] = source.items(row * width + start, row * width + stop)
        else:
            step = _step(source)
            for index, slab in enumerate(slabs(source)):
                panel[index * step : (index + 1) * step] = slab[:, start:stop]
        return panel


def slabs(weight: Weight) -> Iterator[Array]:
    """Yield all the rows of a weight, in arrays of a bounded number of elements."""
    return _rows(weight, 0, weight.shape[0], _step(weight))


def peak(weight: Weight) -> float:
    """Return the largest magnitude among the elements, or NaN if any element is NaN."""
    return float(
        np.max([np.abs(slab.astype(np.float32, copy=False)).max() for slab in slabs(weight)])
    )


def _work(weight: Weight) -> int:
    return weight.storage.work if isinstance(weight.storage, ByRows) else weight.size


def _step(weight: Weight) -> int:
    """Return how many rows to compute at once, so that no array has much over `_SLAB` elements."""
    return max(_SLAB * weight.shape[0] // _work(weight), 1)


def _rows(weight: Weight, start: int, stop: int, step: int) -> Iterator[Array]:
    storage, (count, *inner) = weight.storage, weight.shape
    if isinstance(storage, ByRows) and storage.shape[0] == count:
        return (slab.reshape(-1, *inner) for slab in storage.rows(start, stop, step))
    source = weight if weight.streams else InMemory(np.ascontiguousarray(weight.read()))
    width = math.prod(inner)
    return (
        source.items(row * width, min(row + step, stop) * width).reshape(-1, *inner)
        for row in range(start, stop, step)
    )
