"""Tracks what is known of the elements of small tensors before the model runs.

Models compute shapes with ordinary operators. Following those elements turns `Reshape(x,
Concat(Shape(x)[0], -1))` into a reshape to `[N, ...]`. Elements are held in numpy object arrays,
and each is a `Dim` (booleans are 0 and 1), a `Ratio`, a `float` or `Unknown`.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from nnef_io.ir.dims import Dim
from nnef_io.ir.graph import Value
from nnef_io.ir.op import Op
from nnef_io.ir.types import TensorType
from nnef_io.weights.tensors import Array, DType

SMALL = 64
"""A tensor of at most this many elements is folded or tracked while the graph is built."""


@dataclass(frozen=True, slots=True)
class Ratio:
    """A floating-point element that equals `numerator / denominator`, up to one rounding."""

    numerator: Dim
    denominator: int = 1


class Place(NamedTuple):
    """One element of a tensor, by its position in row-major order."""

    value: Value
    position: int


@dataclass(frozen=True, slots=True)
class Unknown:
    """An element that is known only when the model runs, and equals the one at `place`."""

    place: Place


Element = Dim | Ratio | float | Unknown


@dataclass(frozen=True)
class Dimensions(Op):
    """An operation without operands that gives symbolic dimensions as a tensor."""

    dims: tuple[Dim, ...]
    shape: tuple[int, ...]
    dtype: DType

    def infer(self) -> TensorType:
        return TensorType(self.dtype, self.shape)

    def evaluate(self) -> Array:
        return np.array(self.dims, np.int64).astype(self.dtype).reshape(self.shape)


def is_small(type: TensorType) -> bool:
    size = 1
    for extent in type.shape:
        if not isinstance(extent, int):
            return False
        size *= extent
    return size <= SMALL


def elements_of(value: Value) -> Array:
    """Return an object array of what is known of each element of a value of fixed shape."""
    shape = value.type.fixed_shape
    if value.elements is not None:
        return element_array(value.elements, shape)
    if value.data is None:
        return element_array((Unknown(Place(value, i)) for i in range(int(np.prod(shape)))), shape)
    numbers = value.data.read().reshape(-1).tolist()
    return element_array(map(int, numbers) if value.dtype.kind == "b" else numbers, shape)


def element_array(elements: Iterable[Any], shape: tuple[int, ...]) -> Array:
    return np.fromiter(elements, object).reshape(shape)


def map_elements(rule: Callable[..., Element | None], *operands: Array) -> Array:
    """Apply a function element by element, with broadcasting. None marks an unknown result."""
    arrays = np.broadcast_arrays(*operands)
    rows = zip(*(array.flat for array in arrays), strict=True)
    return element_array((rule(*row) for row in rows), arrays[0].shape)
