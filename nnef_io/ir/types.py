"""The dtypes of the IR, and the type of a tensor."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass
from typing import cast

import numpy as np

from nnef_io.errors import ShapeError, one_line
from nnef_io.ir.dims import Dim, product
from nnef_io.weights.tensors import DType

BOOL: DType = np.dtype("bool")
F16, F32, F64 = (cast(DType, np.dtype(name)) for name in ("f2", "f4", "f8"))
I8, I16, I32, I64 = (cast(DType, np.dtype(name)) for name in ("i1", "i2", "i4", "i8"))
U8, U16, U32, U64 = (cast(DType, np.dtype(name)) for name in ("u1", "u2", "u4", "u8"))

Shape = tuple[Dim, ...]


def type_name(dtype: DType) -> str:
    """Return the short name of a dtype, such as `f32`, `i64` or `bool`."""
    return "bool" if dtype.kind == "b" else f"{dtype.kind}{dtype.itemsize * 8}"


DTYPES = {type_name(t): t for t in (BOOL, F16, F32, F64, I8, I16, I32, I64, U8, U16, U32, U64)}


def show_shape(shape: Iterable[Dim]) -> str:
    return one_line(f"[{', '.join(map(str, shape))}]")


@dataclass(frozen=True, slots=True)
class TensorType:
    """A numpy dtype and a shape, whose dimensions may be symbolic."""

    dtype: DType
    shape: Shape

    @property
    def rank(self) -> int:
        return len(self.shape)

    @property
    def size(self) -> Dim:
        return product(self.shape)

    @property
    def is_fixed(self) -> bool:
        return all(isinstance(extent, int) for extent in self.shape)

    @property
    def fixed_shape(self) -> tuple[int, ...]:
        if not self.is_fixed:
            raise ShapeError(f"a fixed shape is needed here, not {show_shape(self.shape)}")
        return cast("tuple[int, ...]", self.shape)

    def with_shape(self, shape: Iterable[Dim]) -> TensorType:
        return TensorType(self.dtype, tuple(shape))

    def with_extent(self, axis: int, extent: Dim) -> TensorType:
        return TensorType(self.dtype, (*self.shape[:axis], extent, *self.shape[axis + 1 :]))

    def with_dtype(self, dtype: DType) -> TensorType:
        return TensorType(dtype, self.shape)

    def __repr__(self) -> str:
        return type_name(self.dtype) + show_shape(self.shape)
