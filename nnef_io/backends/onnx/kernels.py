"""ONNX's operator for each operation, and the dtypes for which onnxruntime has it."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from nnef_io import ops
from nnef_io.ir.graph import Value
from nnef_io.ir.op import Op
from nnef_io.ir.types import DTYPES, TensorType
from nnef_io.weights.tensors import DType

_FUNCTIONS = {
    "recip": "Reciprocal", "round_even": "Round", "is_nan": "IsNaN", "bitnot": "BitwiseNot",
    "lt": "Less", "le": "LessOrEqual", "gt": "Greater", "ge": "GreaterOrEqual",
    "eq": "Equal", "ne": "Equal", "shl": "BitShift", "shr": "BitShift",
    "bitand": "BitwiseAnd", "bitor": "BitwiseOr", "bitxor": "BitwiseXor",
}  # fmt: skip

_OPERATORS: dict[type[Op], str] = {
    ops.Select: "Where", ops.Pad: "Pad", ops.CumSum: "CumSum", ops.TopK: "TopK",
    ops.MatMul: "MatMul",
}  # fmt: skip

# The dtypes besides floats that onnxruntime has for each operator. Unlisted ones take every dtype.
_INTEGERS = {
    "Neg": "i8 i16 i32 i64",
    "Relu": "i8 i32",
    "Min Max": "i8 i32 i64 u8 u32 u64",
    "BitShift": "u8 u16 u32 u64",
    "Where": "i32 i64 u8",
    "Pad": "i8 i32 i64 u8 u32 u64 bool",
    "ReduceMin ReduceMax ArgMin ArgMax": "i8 i32 i64 u8",
    "CumSum TopK MatMul": "i32 i64",
    "MaxPool": "i8 u8",
}
_TYPES = {
    name: {DTYPES[type] for type in f"f16 f32 f64 {types}".split()}
    for names, types in _INTEGERS.items()
    for name in names.split()
}


@dataclass(frozen=True)
class Operator(Op):
    """An ONNX operator that is written as it is. `given` is false for each omitted input."""

    name: str
    attributes: tuple[tuple[str, Any], ...]
    given: tuple[bool, ...]
    results: tuple[TensorType, ...]
    foldable = False

    def infer(self, *operands: TensorType) -> tuple[TensorType, ...]:
        return self.results


def operator(
    name: str, inputs: Sequence[Value | None], results: Sequence[TensorType], /, **attributes: Any
) -> tuple[Value, ...]:
    """Add an ONNX operator to the graph, and return its results. An omitted input is None."""
    given = [x for x in inputs if x is not None]
    op = Operator(name, (*attributes.items(),), (*(x is not None for x in inputs),), (*results,))
    return given[0].builder.apply_all(op, *given)


def operator_of(op: Op) -> str:
    """Return the name of the ONNX operator that computes an operation, or "" if none is listed."""
    if isinstance(op, ops.Unary | ops.Binary):
        return _FUNCTIONS.get(op.name, op.name.title())
    if isinstance(op, ops.Reduce):
        return "ReduceProd" if op.name == "product" else "Reduce" + op.name.title()
    if isinstance(op, ops.ArgReduce):
        return "Arg" + op.name.title()
    if isinstance(op, ops.Pool):
        return "MaxPool" if op.name == "max" else "AveragePool"
    return _OPERATORS.get(type(op), "")


def has_kernel(op: Op, dtype: DType) -> bool:
    types = _TYPES.get(operator_of(op))
    return types is None or dtype in types
