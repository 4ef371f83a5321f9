"""Writes run-time checks as `tract_core_dyn_slice`, whose length tract verifies when it runs.

These rules come last and add their nodes without folding, since each form is chosen to survive
tract's optimizer, and other rules must not simplify it.
"""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from nnef_io import ops
from nnef_io.backends.tract.operations import LengthCheck, native
from nnef_io.backends.tract.releases import ALGEBRA, may_write
from nnef_io.backends.tract.stages import FINISH, rule
from nnef_io.ir import dims
from nnef_io.ir.builder import Builder
from nnef_io.ir.dims import Choice, Dim, Quotient
from nnef_io.ir.graph import Value
from nnef_io.ir.rules import Outcome, Site
from nnef_io.ir.symbolic_values import Dimensions
from nnef_io.ir.types import I64, TensorType

_SCALAR = TensorType(I64, ())


def _dynamic_slice(x: Value, start: Value, end: Value, axis: int, length: Dim) -> Value:
    """Return `x[start:end]` along an axis, which fails at run time unless it has this `length`."""
    like = x.builder.input(x.type.with_extent(axis, length))
    return native("tract_core_dyn_slice", [x, start, end], [like], len=length, axis=axis)[0]


def stated_slice(x: Value, axis: int, start: Dim, end: Dim) -> Value:
    """Return `x[start:end]` in a form whose bounds no release of tract clamps."""
    like = x.builder.input(x.type.with_extent(axis, end - start))
    bounds = {"start": start, "end": end, "len": end - start}
    return native("tract_core_dyn_slice", [x], [like], **bounds, axis=axis)[0]


def _size(b: Builder, size: Dim) -> Value:
    """Return a size as an i64 scalar, from a node that is not folded into a constant."""
    return b.add(Dimensions((size,), (), I64), (), [_SCALAR])[0]


def _bound(options: tuple[Dim, ...], index: Value) -> Value:
    """Return `options[index]` as a gather, for use as the start or end of a slice.

    When tract moves the axes of a sliced tensor, it would also move those of a bare scalar bound.
    """
    b, op = index.builder, Dimensions(options, (len(options),), I64)
    (table,) = b.add(op, (), [op.infer()])
    return b.add(ops.Gather(0), (table, index), [_SCALAR])[0]


@rule(FINISH, "checked-slice", ops.Coerce)
def coerce_by_slice(site: Site[ops.Coerce], x: Value) -> Outcome:
    """Check a dimension at run time, by a slice of the whole axis whose length tract verifies."""
    op, start = site.op, _size(site.b, 0)
    return _dynamic_slice(x, start, _bound((x.shape[op.axis],), start), op.axis, op.extent)


@rule(FINISH, "checked-slice", ops.Require)
def require_by_slice(site: Site[ops.Require], x: Value, condition: Value) -> Outcome:
    """Check a condition at run time, by a slice that has the wrong length if it is false.

    tract cannot slice an empty axis. If every axis may be empty, a constant flag is sliced instead,
    and `select(flag, x, x)` makes the result wait for it.
    """
    b = site.b
    (holds,) = b.add(ops.Cast(I64), (condition,), [_SCALAR])
    fixed_first = sorted(enumerate(x.shape), key=lambda pair: not isinstance(pair[1], int))
    for axis, dim in fixed_first:
        if dims.at_least(dim, 1) and not x.is_constant:
            return _dynamic_slice(x, _bound((1, 0), holds), _size(b, dim), axis, dim)
    # At a lower rank than that of x, tract's optimizer can fail on the slice.
    true = b.constant(np.ones([1] * max(x.rank, 1), bool))
    flag = _dynamic_slice(true, _size(b, 0), holds, 0, 1)
    flag.name = "required"
    if not x.rank:
        (flag,) = b.add(ops.Reshape(()), (flag,), [condition.type])
    return native("select", [flag, x, x], [x])


@rule(FINISH, "checked-slice", LengthCheck)
def check_length_by_slice(site: Site[LengthCheck], x: Value) -> Outcome:
    """Fail on an input that is too short, by slicing past its end by the missing amount.

    A pulsed slice ignores its end, and evaluates its start as if one pulse were the whole signal.
    So the start can move too only in a check for an empty axis. Other checks slice a second time,
    to restore the length, and a gather keeps tract from merging the two slices. A padding would do
    that too, but tract would then abort on writing the pulsed model.
    """
    op, dim = site.op, x.shape[site.op.along]
    size = dims.of_atom(replace(op.symbol, least=0))
    shortfall = dims.maximum(op.least - size, 0)
    if op.least == 1:  # in a form that survives the assertion that the size is positive
        shortfall = dims.of_atom(Quotient(dims.of_atom(Choice("max", (2 - size, 0))), 2))
    if not may_write(ALGEBRA, site.target.release):  # these releases pulse neither of those forms
        reaching = stated_slice(x, op.along, 0, dim + shortfall)
        return stated_slice(ops.pad_axis(reaching, op.along, 0, 1), op.along, 0, dim)
    if op.least == 1 and dim == dims.of_atom(op.symbol):
        return stated_slice(x, op.along, shortfall, dim + shortfall)
    reaching = stated_slice(x, op.along, 0, dim + shortfall)
    fenced = ops.gather(ops.unsqueeze(reaching, 0), site.b.constant(0, I64), 0)
    return stated_slice(fenced, op.along, 0, dim)
