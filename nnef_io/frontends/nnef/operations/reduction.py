"""Reads reductions, cumulative sums and top-k."""

from __future__ import annotations

from functools import partial

import numpy as np

from nnef_io import ops
from nnef_io.frontends.nnef.attributes import Axes, Axis
from nnef_io.frontends.nnef.signatures import reads
from nnef_io.frontends.nnef.terms import Term
from nnef_io.ir import dims
from nnef_io.ir.dims import Dim
from nnef_io.ir.graph import Value
from nnef_io.ir.types import BOOL, I64

_ON_BOOLS = {"min": "all", "max": "any"}


def _reduce(name: str, input: Value, axes: Axes) -> Value:
    return ops.reduce(_ON_BOOLS.get(name, name) if input.dtype == BOOL else name, input, axes)


for _name in ("min", "max", "any", "all"):
    reads(f"{_name}_reduce")(partial(_reduce, _name))
reads("tract_core_product_reduce")(partial(_reduce, "product"))


@reads("sum_reduce")
def sum_reduce(input: Value, axes: Axes, normalize: bool = False) -> Value:
    if input.dtype.kind in "iu" and input.dtype.itemsize < 4 and not normalize:  # tract saturates
        total, bounds = ops.reduce("sum", ops.cast(input, I64), axes), np.iinfo(input.dtype)
        return ops.cast(ops.minimum(ops.maximum(total, bounds.min), bounds.max), input.dtype)
    return mean_reduce(input, axes) if normalize else ops.reduce("sum", input, axes)


@reads("mean_reduce")
def mean_reduce(input: Value, axes: Axes) -> Value:
    if input.dtype.kind == "f":
        return ops.reduce("mean", input, axes)
    return ops.reduce("sum", input, axes) / dims.product(input.shape[axis] for axis in axes)


@reads("moments")
def moments(input: Value, axes: Axes) -> Term:
    mean = mean_reduce(input, axes)
    centred = input - mean
    return mean, mean_reduce(centred * centred, axes)


def _arg_reduce(name: str, last: bool, input: Value, axes: Axes) -> Value:
    """Return the argmin or argmax. Over several axes, it is an index into their flattening."""
    chosen = sorted({input.axis(axis) for axis in axes})
    if len(chosen) == 1:
        return ops.arg_reduce(name, input, chosen[0], last)
    others = [axis for axis in range(input.rank) if axis not in chosen]
    rows = ops.flatten(ops.transpose(input, others + chosen), len(others))
    shape = [1 if axis in chosen else dim for axis, dim in enumerate(input.shape)]
    return ops.reshape(ops.arg_reduce(name, rows, -1, last), shape)


for _name in ("min", "max"):
    reads(f"arg{_name}_reduce")(partial(_arg_reduce, _name, False))
    reads(f"tract_core_arg{_name}_reduce_last")(partial(_arg_reduce, _name, True))


@reads("tract_core_cumsum")
def cumsum(input: Value, axis: Axis, exclusive: bool = False, reverse: bool = False) -> Value:
    return ops.cumsum(input, axis, exclusive, reverse)


@reads("tract_core_topk")
def top_k(input: Value, k: Dim, axis: Axis, largest: bool) -> Term:
    return ops.top_k(input, axis, k, largest)
