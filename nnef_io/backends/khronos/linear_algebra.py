"""Matmuls and transposed convolutions, in forms that no consumer gets wrong."""

from __future__ import annotations

import numpy as np

from nnef_io import ops
from nnef_io.backends.khronos.operations import LiteralVector, QuantizedVariable
from nnef_io.ir.graph import Value
from nnef_io.ir.rules import Outcome, Rules, Site

RULES = Rules()


@RULES.add("batched-matmul", ops.MatMul)
def matmul(site: Site[ops.MatMul], a: Value, b: Value) -> Outcome:
    """Give a matmul's operands equal batch axes, which Khronos's executor does not broadcast."""
    op = site.op
    shape = op.infer(a.type, b.type).shape
    if 0 in a.shape:
        return ops.full(0, shape, a)
    if a.shape[:-2] == b.shape[:-2]:
        return None
    if set(b.shape[:-2]) == {1}:
        rows = ops.flatten(ops.move_axis(a, -1, -2) if op.transpose_a else a, 0, a.rank - 1)
        product = ops.matmul(rows, ops.reshape(b, b.shape[-2:]), False, op.transpose_b)
        return ops.reshape(product, shape)
    return a.builder.apply(op, *(ops.broadcast_to(x, shape[:-2] + x.shape[-2:]) for x in (a, b)))


@RULES.add("deconv-bias", ops.Deconv)
def deconv(site: Site[ops.Deconv], x: Value, weights: Value, *bias: Value) -> Outcome:
    """Write the bias as a `constant`, so that tract fails rather than misread the filter."""
    if weights.producer and isinstance(weights.producer.op, QuantizedVariable):
        return None  # a file with a graph.quant is not for tract anyway
    if bias and bias[0].producer and isinstance(bias[0].producer.op, LiteralVector):
        return None
    channels = site.result.type.fixed_shape[1]
    known = bias[0].data.read() if bias and bias[0].data is not None else None
    if known is not None and np.isfinite(known).all():
        return site.rebuilt([x, weights, site.b.apply(LiteralVector(tuple(known[0].tolist())))])
    y = site.b.apply(site.op, x, weights, site.b.apply(LiteralVector((0.0,) * channels)))
    return y + ops.on_axis(ops.reshape(bias[0], [channels]), 1, y.rank) if bias else y
