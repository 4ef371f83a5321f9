"""Rebuilds the operations that onnxruntime lacks for some dtype, or computes inexactly."""

from __future__ import annotations

from nnef_io import ops
from nnef_io.backends.onnx import doubles, integers
from nnef_io.backends.onnx.kernels import has_kernel
from nnef_io.backends.shared import computed_in
from nnef_io.ir.graph import Value
from nnef_io.ir.op import Op
from nnef_io.ir.rules import Outcome, Rules, Site
from nnef_io.ir.types import BOOL, F16, F32, F64, U8

RULES = Rules()


@RULES.add("item-types", ops.ScatterND, ops.ScatterElements)
def scatter_in_f32(site: Site[ops.ScatterND], x: Value, *rest: Value) -> Outcome:
    return computed_in(F32, site) if x.dtype == F16 and site.op.reduction != "none" else None


@RULES.add("item-types", *map(ops.Unary, doubles.FUNCTIONS))
def double_function(site: Site[ops.Unary], x: Value) -> Outcome:
    return doubles.FUNCTIONS[site.op.name](x) if x.dtype == F64 else None


@RULES.add("item-types", ops.Binary("pow"))
def integer_power(site: Site[Op], x: Value, y: Value) -> Outcome:
    return integers.power(x, y) if x.dtype.kind != "f" else None


@RULES.add("item-types", ops.Reduce)
def exact_reduction(site: Site[ops.Reduce], x: Value) -> Outcome:
    op = site.op
    if x.dtype == BOOL:
        name = "max" if op.name == "any" else "min"
        return ops.cast(ops.reduce(name, ops.cast(x, U8), op.axes), BOOL)
    if x.dtype.kind == "f" or op.name not in ("sum", "product"):
        return None
    return (integers.exact_sum if op.name == "sum" else integers.exact_product)(x, op.axes)


@RULES.add("item-types", Op)
def missing_kernel(site: Site[Op], *operands: Value) -> Outcome:
    op = site.op
    if not operands or has_kernel(op, operands[-1].dtype):
        return None
    if isinstance(op, ops.Unary):
        return 0 - operands[0] if op.name == "neg" else ops.maximum(operands[0], 0)
    if isinstance(op, ops.Binary) and op.name in ("shl", "shr"):
        return integers.shift(op.name, *operands)
    ordered = not isinstance(op, ops.Select | ops.CumSum | ops.MatMul)
    values = operands[1:] if isinstance(op, ops.Select) else operands
    return integers.in_wider_dtype(site.node, values, ordered)
