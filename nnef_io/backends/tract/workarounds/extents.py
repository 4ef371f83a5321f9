"""Where tract would derive another expression for an extent than the one that we spell."""

from __future__ import annotations

from nnef_io import ops
from nnef_io.backends.tract.operations import Native
from nnef_io.backends.tract.workarounds import workaround
from nnef_io.ir import dims
from nnef_io.ir.dims import Dim
from nnef_io.ir.graph import Value
from nnef_io.ir.op import Op
from nnef_io.ir.rules import Outcome, Rules, Site

KERNELS, RESTATEMENTS = Rules(), Rules()


@workaround(KERNELS, "dynamic-broadcast", ops.Binary, ops.Select, seen_in="0.23.9")
def broadcast_explicitly(site: Site[Op], *operands: Value) -> Outcome:
    """tract moves a slice onto an operand whose extent proves to be 1 only when the model runs."""
    shape = site.result.shape
    if all(x.shape == shape or x.type.is_fixed for x in operands):
        return None
    wanted = [
        [1 if own == 1 else n for own, n in zip(x.shape, shape, strict=True)] for x in operands
    ]
    stretched = tuple(map(ops.broadcast_to, operands, wanted))
    return None if stretched == operands else site.b.add(site.op, stretched, [site.result.type])


@workaround(RESTATEMENTS, "restated-extent", ops.Conv, ops.Pool, ops.Tile, Native, seen_in="0.23.9")
def restate(site: Site[Op], *operands: Value) -> Outcome:
    """tract could not prove its expression equal to ours. It drops the slice where it can."""
    op, y = site.op, site.result
    if not operands or (isinstance(op, Native) and y.rank != operands[0].rank):
        return None
    pairs = list(enumerate(zip(operands[0].shape, y.shape, strict=True)))
    axes = [axis for axis, (old, new) in pairs if not _derives_alike(op, axis, old, new)]
    if not axes:
        return None
    results = []
    for y in site.b.add(op, operands, [y.type for y in site.node.outputs]):
        for axis in axes:
            (y,) = site.b.add(ops.Slice(axis, 0, y.shape[axis]), (y,), [y.type])
        results.append(y)
    return results


def _derives_alike(op: Op, axis: int, old: Dim, new: Dim) -> bool:
    if old == new and not isinstance(op, Native):
        return True
    if isinstance(op, ops.Conv | ops.Pool):
        return axis < 2 or op.window.stride[axis - 2] == 1 or isinstance(old, int)
    if isinstance(op, Native) and op.name == "tract_core_topk":  # a symbolic k gives a new symbol
        return isinstance(new, int) or axis != dict(op.attributes)["axis"]
    return old == new or dims.is_linear(new)
