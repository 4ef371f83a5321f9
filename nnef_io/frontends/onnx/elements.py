"""Maps ONNX's element types to the dtypes that hold them in NNEF."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from nnef_io.errors import UnsupportedError
from nnef_io.ir.types import BOOL, F16, F32, F64, I8, I16, I32, I64, U8, U16, U32, U64
from nnef_io.weights.tensors import DType

FLOAT, UINT8, STRING, BFLOAT16, E8M0 = 1, 2, 8, 16, 24

PLAIN: dict[int, DType] = {
    1: F32, 2: U8, 3: I8, 4: U16, 5: I16, 6: I32, 7: I64, 9: BOOL, 10: F16, 11: F64, 12: U32,
    13: U64,
}  # fmt: skip
CODES = {dtype: code for code, dtype in PLAIN.items()}


class Narrow(NamedTuple):
    """An ONNX type that NNEF lacks, named as in ml_dtypes. The dtype `holder` holds it exactly."""

    name: str
    bits: int
    holder: DType

    @property
    def dtype(self) -> DType:
        import ml_dtypes

        return np.dtype(getattr(ml_dtypes, self.name))


NARROW = {
    16: Narrow("bfloat16", 16, F32),
    17: Narrow("float8_e4m3fn", 8, F32),
    18: Narrow("float8_e4m3fnuz", 8, F32),
    19: Narrow("float8_e5m2", 8, F32),
    20: Narrow("float8_e5m2fnuz", 8, F32),
    21: Narrow("uint4", 4, U8),
    22: Narrow("int4", 4, I8),
    23: Narrow("float4_e2m1fn", 4, F32),
    24: Narrow("float8_e8m0fnu", 8, F32),
    25: Narrow("uint2", 2, U8),
    26: Narrow("int2", 2, I8),
    27: Narrow("float6_e2m3fn", 6, F32),
    28: Narrow("float6_e3m2fn", 6, F32),
}


def holder(element: int) -> DType:
    """Return the dtype that holds an ONNX element type, or refuse a type that has none."""
    if element in PLAIN:
        return PLAIN[element]
    if element in NARROW:
        return NARROW[element].holder
    kinds = {STRING: "strings", 14: "complex numbers", 15: "complex numbers"}
    raise UnsupportedError(f"NNEF has no tensors of {kinds.get(element, f'ONNX type {element}')}.")


def integer_range(element: int) -> tuple[int, int]:
    dtype = holder(element)
    bits = NARROW[element].bits if element in NARROW else 8 * dtype.itemsize
    return (0, 2**bits - 1) if dtype.kind == "u" else (-(2 ** (bits - 1)), 2 ** (bits - 1) - 1)
