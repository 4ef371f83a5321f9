"""Reads gathers, scatters and other operations that select elements by index."""

from __future__ import annotations

import numpy as np

from nnef_io import ops
from nnef_io.frontends.nnef import quantization
from nnef_io.frontends.nnef.attributes import Axis, one_of
from nnef_io.frontends.nnef.context import Context
from nnef_io.frontends.nnef.signatures import reads
from nnef_io.frontends.nnef.terms import Term, is_size
from nnef_io.ir.dims import Dim
from nnef_io.ir.graph import Value
from nnef_io.ir.types import I32, I64
from nnef_io.ops.indexing import REDUCTIONS


@reads("gather")
def gather(input: Value, indices: Value, axis: Axis = 0) -> Value:
    return ops.gather(input, indices, axis)


@reads("tract_core_gather")
def gather_as(
    r: Context, input: Value, indices: Value, axis: Axis, datum_type: str | None = None
) -> Term:
    elements = ops.gather(input, ops.cast(indices, I64), axis)
    return (
        quantization.convert(r, elements, quantization.parse_type(datum_type))
        if datum_type
        else elements
    )


@reads("tract_core_gather_elements")
def gather_elements(input: Value, indices: Value, axis: Axis) -> Value:
    return ops.gather_elements(input, ops.cast(indices, I64), axis)


@reads("tract_core_gather_nd")
def gather_nd(input: Value, indices: Value, batch_dims: Axis = 0) -> Value:
    return ops.gather_nd(input, ops.cast(indices, I64), batch_dims)


def _promoted(x: Value, updates: Value) -> tuple[Value, Value]:
    dtype = np.promote_types(x.dtype, updates.dtype)
    return ops.cast(x, dtype), ops.cast(updates, dtype)


@reads("tract_core_scatter_elements")
def scatter_elements(
    input: Value, indices: Value, updates: Value, axis: Axis, reduction: str = "none"
) -> Value:
    x, updates = _promoted(input, updates)
    one_of("'reduction'", reduction, REDUCTIONS)
    return ops.scatter_elements(x, ops.cast(indices, I64), updates, axis, reduction)


@reads("tract_core_scatter_nd")
def scatter_nd(input: Value, indices: Value, updates: Value, reduction: str = "none") -> Value:
    x, updates = _promoted(input, updates)
    one_of("'reduction'", reduction, REDUCTIONS)
    return ops.scatter_nd(x, ops.cast(indices, I64), updates, reduction)


@reads("tract_core_trilu")
def trilu(r: Context, input: Value, k: Value, upper: bool) -> Value:
    rows, columns = (
        ops.iota(r.b, input.shape[axis], axis, input.rank) for axis in map(input.axis, (-2, -1))
    )
    diagonal = rows + ops.cast(ops.reshape(k, []), I64)
    return ops.where(columns >= diagonal if upper else columns <= diagonal, input, 0)


@reads("tract_core_one_hot")
def one_hot(
    r: Context, input: Value, axis: Axis, dim: Dim, value_off: Term = 0.0, value_on: Term = 1.0
) -> Value:
    off = ops.reshape(r.tensor(value_off), [])
    off = ops.cast(off, I32) if is_size(value_off) else off
    on = ops.cast(ops.reshape(r.tensor(value_on), []), off.dtype)
    indices = ops.unsqueeze(ops.from_front(ops.cast(input, I64), dim), axis)
    return ops.where(ops.equal(indices, ops.iota(r.b, dim, axis, indices.rank)), on, off)
