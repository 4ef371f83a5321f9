"""Computes empty tensors, ranges and small constants during the conversion."""

from __future__ import annotations

import math

import numpy as np

from nnef_io import ops
from nnef_io.backends.khronos.operations import Typed, is_narrow_weight, physical
from nnef_io.errors import GraphError, RunError, UnsupportedError
from nnef_io.ir.graph import Value
from nnef_io.ir.op import Op
from nnef_io.ir.rules import Outcome, Rules, Site, rewrite
from nnef_io.ir.types import I64
from nnef_io.weights.tensors import Recipe

RULES = Rules()
_FOLDED = 2**16  # the most elements of a constant that is computed here
_FOLDED_FREELY = 2**12  # a larger one must not be much larger than its operands


@rewrite("empty-result", Op)
def empty_result(site: Site[Op], *operands: Value) -> Outcome:
    """Replace an empty result with a constant, since consumers fail to compute one."""
    results = site.node.outputs
    if any(0 not in y.shape for y in results):
        return None
    return [site.b.constant(np.zeros(y.type.fixed_shape, y.dtype)) for y in results]


@RULES.add("fold", ops.Iota)
def iota(site: Site[ops.Iota]) -> Outcome:
    """Store a range as a constant, since the standard cannot generate one."""
    return site.b.constant(Recipe(site.op.evaluate, [], I64, site.result.type.fixed_shape))


@RULES.add("no-op", ops.Coerce)
def coerce(site: Site[Op], x: Value) -> Outcome:
    """Drop a check of a dimension, which has already passed because all shapes are fixed."""
    return x


@RULES.add("fold", Op)
def fold(site: Site[Op], *operands: Value) -> Outcome:
    """Compute a node with constant operands now, exactly and in the model's own dtypes."""
    op, results = site.op, site.node.outputs
    if not op.foldable or isinstance(op, ops.Broadcast | ops.Tile | Typed):
        return None
    weights = [
        x.data for x in map(physical, operands) if x.data is not None and not is_narrow_weight(x)
    ]
    if len(weights) < len(operands):
        return None
    given, made = (
        max((math.prod(x.type.fixed_shape) for x in side), default=0)
        for side in (operands, results)
    )
    if max(given, made) > _FOLDED or made > max(_FOLDED_FREELY, 8 * given):
        return None
    try:
        arrays = op.evaluate(
            *(w.read().astype(x.dtype) for w, x in zip(weights, operands, strict=True))
        )
    except (IndexError, RunError) as error:
        raise GraphError(str(error)) from None
    name = next((x.name for x in operands if x.name and x.type.size == results[0].type.size), "")
    return [
        site.b.constant(array, y.dtype, y.name or name)
        for array, y in zip(arrays if isinstance(arrays, tuple) else [arrays], results, strict=True)
    ]


@RULES.add("empty-operand", Op)
def empty_operand(site: Site[Op], *operands: Value) -> Outcome:
    """Compute a nonempty result without its empty operand, or refuse the node."""
    op = site.op
    if all(0 not in x.shape for x in operands) or isinstance(op, ops.Concat | ops.Pad | ops.MatMul):
        return None
    if isinstance(op, ops.Reduce):
        return ops.reduce(op.name, operands[0], op.axes)
    if isinstance(op, ops.ScatterElements | ops.ScatterND):
        return operands[0]
    raise UnsupportedError("An operand has no elements, and Khronos NNEF has no such tensors.")
