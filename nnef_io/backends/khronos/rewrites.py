"""Rebuilds each node until only the standard's operations on its own item types are left."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING

import numpy as np

from nnef_io import ops
from nnef_io.backends.khronos import (
    carriers,
    expansions,
    formulas,
    indexing,
    layout,
    products,
    reductions,
)
from nnef_io.backends.khronos.standard import Rewritten, Take, is_packed
from nnef_io.errors import GraphError, RunError, UnsupportedError
from nnef_io.ir.composite import Composite
from nnef_io.ir.graph import Node, Value
from nnef_io.ir.op import Op
from nnef_io.ir.types import BOOL, I64
from nnef_io.weights.tensors import Recipe

if TYPE_CHECKING:
    from nnef_io.backends.khronos.body import KhronosBody

_FOLDED = 2**16  # the most items of a constant that is computed here, mostly a table of positions
_FOLDED_FREELY = 2**12  # a larger one must not be much larger than its operands


def rewrite(body: KhronosBody, node: Node, operands: Sequence[Value]) -> Rewritten:
    op, b = node.op, node.outputs[0].builder
    if isinstance(op, ops.Random):
        raise UnsupportedError("Khronos NNEF has no random numbers.", "--target tract")
    if all(0 in y.shape for y in node.outputs):
        return [b.constant(np.zeros(y.type.fixed_shape, y.dtype)) for y in node.outputs]
    if isinstance(op, Composite):
        return expansions.composite(body, node, op, operands)
    if isinstance(op, ops.Scan):
        return expansions.unroll(body, node, op)
    if isinstance(op, ops.Iota):
        shape = node.outputs[0].type.fixed_shape
        return b.constant(Recipe(op.evaluate, [], I64, shape))
    if isinstance(op, ops.Coerce):
        return node.inputs[0]
    if _folds(node, operands):
        return _folded(node, operands)
    if any(0 in x.shape for x in operands) and not isinstance(
        op, ops.Concat | ops.Pad | ops.MatMul
    ):
        return _from_nothing(node)
    if (carried := carriers.carry(body, node, operands)) is not None:
        return carried
    if isinstance(op, ops.Unary):
        return _unary(body, op, *operands)
    if isinstance(op, ops.Require):
        return _require(body, op, *operands)
    if isinstance(op, ops.Conv | ops.Deconv | ops.Pool) and operands[0].rank > layout.HIGHEST_RANK:
        raise UnsupportedError("Khronos's executor slides windows over at most three axes.")
    if isinstance(op, ops.Deconv):
        return products.deconv(body, op, *operands)
    rule = _RULES.get(type(op))
    return rule(op, *operands) if rule else None


def _folds(node: Node, operands: Sequence[Value]) -> bool:
    """Constant indices become slices, and constant integers need no proof."""
    if not node.op.foldable or isinstance(node.op, ops.Broadcast | ops.Tile):
        return False
    if not all(x.is_constant and not is_packed(x) for x in operands):
        return False
    given, made = (
        max((math.prod(x.type.fixed_shape) for x in side), default=0)
        for side in (operands, node.outputs)
    )
    return max(given, made) <= _FOLDED and made <= max(_FOLDED_FREELY, 8 * given)


def _folded(node: Node, operands: Sequence[Value]) -> list[Value]:
    pairs = zip(operands, node.inputs, strict=True)
    try:
        with np.errstate(all="ignore"):
            arrays = [x.data.read().astype(old.dtype) for x, old in pairs if x.data is not None]
            results = node.op.evaluate(*arrays)
    except (IndexError, RunError) as error:
        raise GraphError(str(error)) from None
    items = results if isinstance(results, tuple) else (results,)
    names = (x.name for x in operands if x.name and x.type.size == node.outputs[0].type.size)
    name = next(names, "")
    return [
        y.builder.constant(array, y.dtype, y.name or name)
        for array, y in zip(items, node.outputs, strict=True)
    ]


def _from_nothing(node: Node) -> Value:
    """A result that has items, though an operand has none."""
    op, x = node.op, node.inputs[0]
    if isinstance(op, ops.Reduce):
        return ops.reduce(op.name, x, op.axes)
    if isinstance(op, ops.ScatterElements | ops.ScatterND):
        return x
    raise UnsupportedError("An operand has no items, and Khronos NNEF has no such tensors.")


def _unary(body: KhronosBody, op: ops.Unary, x: Value) -> Rewritten:
    if op.name == "recip":  # tract has no `rcp`
        return 1 / x
    if op.name == "is_nan":
        return ops.differ(x, x)
    formula = {"erf": formulas.erf, "round_even": formulas.round_even}.get(op.name)
    return body.formula(formula, x) if formula else None


def _binary(op: ops.Binary, x: Value, y: Value) -> Rewritten:
    if x.dtype != BOOL or op.name in ("and", "or"):
        return None
    return ops.where(x, y, ~y) if op.name == "eq" else ops.where(x, ~y, y)


def _require(body: KhronosBody, op: ops.Require, x: Value, condition: Value) -> Value:
    """A strict model cannot fail, so the nearest thing is to spoil the result."""
    if condition.scalar is not None:
        if not condition.scalar:
            raise GraphError(f"the model fails on every input of these shapes: {op.reason}")
        return x
    spoils = x.dtype.kind == "f"
    outcome = "gives NaN" if spoils else "runs on"
    body.module.note(
        f"A Khronos NNEF model cannot fail, and {outcome} where it would say: {op.reason}."
    )
    return ops.where(condition, x, math.nan) if spoils else x


_RULES: dict[type[Op], Callable[..., Rewritten]] = {
    ops.Binary: _binary,
    ops.Transpose: layout.transpose,
    ops.Slice: layout.narrow,
    ops.Reverse: layout.reverse,
    ops.Broadcast: layout.broadcast,
    ops.Tile: layout.tile,
    ops.Concat: layout.concat,
    ops.Pad: layout.pad,
    ops.Reduce: reductions.reduce,
    ops.ArgReduce: reductions.arg_reduce,
    ops.CumSum: reductions.cumsum,
    ops.TopK: reductions.top_k,
    ops.MatMul: products.matmul,
    Take: indexing.rewrite_take,
}
