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


@RULES.add("transposed-f16-layer", ops.MatMul)
def flatten_transposed_rows(site: Site[ops.MatMul], x: Value, weights: Value) -> Outcome:
    """Put a reshape between a transpose and an f16 layer, as onnxruntime crashes on fusing them."""
    is_transposed = x.producer is not None and isinstance(x.producer.op, ops.Transpose)
    is_layer = weights.is_constant and set(weights.shape[:-2]) == {1} and not site.op.transpose_a
    if x.dtype != F16 or not (is_transposed and is_layer):
        return None
    rows, matrix = ops.flatten(x, 0, x.rank - 1), ops.reshape(weights, weights.shape[-2:])
    return ops.reshape(site.b.apply(site.op, rows, matrix), site.result.shape)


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
