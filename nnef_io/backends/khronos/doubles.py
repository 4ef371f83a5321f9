"""Decides where f32 can stand in for f64, which the standard lacks.

The f32 copy of an f64 tensor is *exact* if no element was rounded, as after a cast from f32.
Otherwise it is the nearest f32, as for an input. That is good enough to move it or to cast it to
f32, but not to compute with: two timestamps that round to the same f32 would subtract to 0.
"""

from __future__ import annotations

import numpy as np

from nnef_io import ops
from nnef_io.backends.khronos.guards import narrow
from nnef_io.backends.khronos.operations import Typed, is_integer, physical, range_of
from nnef_io.ir.graph import Value
from nnef_io.ir.op import Op, Trait
from nnef_io.ir.rules import Site
from nnef_io.ir.types import F32, F64

LOSS = "f64 is computed in f32"
_PICKING = ("min", "max", "neg", "abs", "relu")
_WHOLE = ("floor", "ceil", "round_even", "sign")


def is_exact(x: Value) -> bool:
    """Return whether f32 holds every element of the tensor."""
    if is_integer(x):
        return range_of(x).is_exact
    if x.dtype != F64:
        return True
    if x.data is not None:
        elements = x.data.read()
        return np.array_equal(elements, elements.astype(F32), equal_nan=True)
    return x.producer is not None and x.producer.op == Typed(F64, is_exact=True)


def as_exact(y: Value) -> Value:
    """Record that the f32 copy of an f64 result is exact."""
    return y.builder.apply(Typed(F64, is_exact=True), physical(y)) if y.dtype == F64 else y


def check(site: Site[Op]) -> bool:
    """Refuse a node that needs f64's precision. Return whether f32 holds its result exactly."""
    op, node = site.op, site.node
    if all(x.dtype != F64 for x in (*node.inputs, *node.outputs)):
        return False
    if isinstance(op, ops.Cast) and op.to.kind == "f":
        return is_exact(node.inputs[0])
    exact = all(is_exact(x) for x in node.inputs if x.dtype == F64)
    if _picks_elements(op):
        return exact and (not isinstance(op, ops.Pad) or float(np.float32(op.value)) == op.value)
    # One operation on exact operands rounds once. A sum or a matmul rounds at every step.
    rounds_once = Trait.ELEMENTWISE in op.traits or isinstance(op, ops.ArgReduce | ops.TopK)
    if not (exact and rounds_once):
        narrow(site, LOSS)
        return False
    return isinstance(op, ops.TopK) or (isinstance(op, ops.Unary) and op.name in _WHOLE)


def _picks_elements(op: Op) -> bool:
    """Return whether the operation only selects or negates elements, and so rounds nothing."""
    if isinstance(op, ops.ScatterElements | ops.ScatterND):
        return op.reduction in ("none", *_PICKING)
    if isinstance(op, ops.Unary | ops.Binary | ops.Reduce | ops.Pool):
        return op.name in _PICKING
    moves = Trait.MOVES_ELEMENTS in op.traits or Trait.INDEXES in op.traits
    return moves or isinstance(op, ops.Select | ops.Require | ops.Pad)
