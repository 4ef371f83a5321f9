"""Holds the rewrite rules and helpers that several back ends use."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from nnef_io import ops
from nnef_io.ir.dims import Dim
from nnef_io.ir.graph import Value
from nnef_io.ir.op import Op
from nnef_io.ir.rules import Outcome, Site, rewrite
from nnef_io.weights.tensors import DType


@rewrite("empty-result", Op)
def empty_result(site: Site[Op], *operands: Value) -> Outcome:
    """Replace an operation whose results are empty with a broadcast zero, as kernels fail on it."""
    if 0 not in site.result.shape or any(0 not in y.shape for y in site.node.outputs):
        return None
    if isinstance(site.op, ops.Broadcast) and operands[0].type.size == 1:
        return None
    return [ops.broadcast_to(site.b.constant(0, y.dtype), y.shape) for y in site.node.outputs]


def computed_in(dtype: DType, site: Site[Op], op: Op | None = None) -> list[Value]:
    """Compute a node, or `op` in its place, in `dtype`, and cast the results back.

    Only the operands that have the first operand's dtype are cast.
    """
    operands = site.node.inputs
    wide = [ops.cast(x, dtype) if x.dtype == operands[0].dtype else x for x in operands]
    results = site.b.apply_all(op or site.op, *wide)
    return [ops.cast(new, old.dtype) for new, old in zip(results, site.node.outputs, strict=True)]


def padded_by_concat(x: Value, axis: int, amounts: Sequence[int], fill: float) -> Value:
    """Pad one axis by concatenating constants, for a fill value that `pad` cannot take."""
    before, after = (ops.full(fill, x.type.with_extent(axis, n).shape, x) for n in amounts)
    return ops.concat([before, x, after], axis)


def with_separate_padding(op: ops.Conv | ops.Pool, x: Value, *rest: Value) -> Value:
    """Rewrite a padded convolution or pool as a pad followed by an unpadded one.

    An average pool that excludes padding becomes two that include it.
    """
    bare, amounts = op.window.unpadded(), [(0, 0), (0, 0), *op.window.padding]
    if isinstance(op, ops.Conv):
        return x.builder.apply(ops.Conv(bare, op.groups), ops.pad(x, amounts), *rest)
    if op.name == "mean":
        return mean_by_count(op.window, x)
    fill = ops.lowest(x.dtype) if op.name == "max" else 0
    return ops.pool(op.name, ops.pad(x, amounts, value=fill), bare)


def mean_by_count(window: ops.Window, x: Value) -> Value:
    """Compute an average pool that excludes padding as the ratio of two that include it."""
    share = ops.pool("padded_mean", ops.full(1, (1, 1, *x.shape[2:]), x), window)
    return ops.pool("padded_mean", x, window) / share


def unit_axes(longer: Sequence[Dim], shorter: Sequence[Dim]) -> list[int] | None:
    """Return the axes of size 1 whose removal turns `longer` into `shorter`, or None if none do."""
    axes, rest = [], list(shorter)
    for axis, size in enumerate(longer):
        if rest and rest[0] == size:
            del rest[0]
        elif size == 1:
            axes.append(axis)
        else:
            return None
    return None if rest else axes


def fields(op: Op, **names: str) -> dict[str, Any]:
    """Return fields of `op` under new names: `batch_dims="batch"` gives `batch_dims: op.batch`."""
    return {name: getattr(op, field) for name, field in names.items()}
