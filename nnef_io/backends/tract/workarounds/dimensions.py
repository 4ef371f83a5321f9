"""Keeps the symbolic dimensions that tract derives equal to those that the file states."""

from __future__ import annotations

from nnef_io import ops
from nnef_io.backends.tract.operations import Native, native
from nnef_io.backends.tract.stages import EXPAND, FINISH, SIZES
from nnef_io.backends.tract.workarounds import workaround
from nnef_io.backends.tract.workarounds.pulsing import fenced_slice, uneven_axis
from nnef_io.ir import dims
from nnef_io.ir.dims import Dim
from nnef_io.ir.graph import Graph, Value, with_bodies
from nnef_io.ir.op import Op
from nnef_io.ir.rules import Outcome, Site
from nnef_io.ir.symbolic_values import Dimensions

_ABSORBING = {"or": True, "and": False, "mul": 0, "bitand": 0}


@workaround(EXPAND, "dynamic-broadcast", ops.Binary, ops.Select, seen_in="0.23.9")
def broadcast_explicitly(site: Site[Op], *operands: Value) -> Outcome:
    """Bring the operands to the result's shape explicitly. Otherwise tract moves a slice onto an
    operand whose dimension turns out to be 1 only at run time.
    """
    shape = site.result.shape
    if all(x.shape == shape or x.type.is_fixed for x in operands):
        return None
    if (axis := uneven_axis(operands, site.result)) is not None:
        (y,) = site.copied(operands)
        return fenced_slice(y, axis, shape[axis])  # in a pulse, a broadcast would lose its delay
    wanted = [
        [1 if own == 1 else n for own, n in zip(x.shape, shape, strict=True)] for x in operands
    ]
    stretched = tuple(map(ops.broadcast_to, operands, wanted))
    return None if stretched == operands else site.copied(stretched)


@workaround(EXPAND, "dynamic-broadcast", ops.Broadcast, seen_in="0.23.9")
def broadcast_by_gather(site: Site[ops.Broadcast], x: Value) -> Outcome:
    """Broadcast a symbolic dimension with a gather. tract drops a broadcast to the dimension that
    it would derive without one, and a later slice then goes wrong.
    """
    stretched = x
    for axis, (old, new) in enumerate(zip(x.shape, site.op.shape, strict=True)):
        if old not in (1, new) and new in site.analysis(_sliced_dimensions):
            stretched = ops.gather(stretched, ops.minimum(ops.iota(site.b, new), old - 1), axis)
    return None if stretched is x else ops.broadcast_to(stretched, site.op.shape)


def _sliced_dimensions(graph: Graph) -> set[Dim]:
    """Return the symbolic dimensions that are sliced, or gathered, which tract may make a slice."""
    nodes = (node for inner in with_bodies(graph) for node in inner.nodes)
    cuts = ((n.inputs[0], n.op.axis) for n in nodes if isinstance(n.op, ops.Slice | ops.Gather))
    return {x.shape[axis] for x, axis in cuts if not isinstance(x.shape[axis], int)}


@workaround(EXPAND, "absorbing-operand", *map(ops.Binary, _ABSORBING), seen_in="0.23.9")
def fold_absorbed(site: Site[ops.Binary], *operands: Value) -> Outcome:
    """Replace `x * 0`, `x and false` and the like with a filled tensor. tract's own folding can
    lose the shape, or run before a data-dependent size is known.
    """
    shape, absorbing = site.result.shape, _ABSORBING[site.op.name]
    is_measured = any(map(dims.is_measured, shape))
    for x in operands:
        node = x.producer
        source = node.inputs[0] if node and isinstance(node.op, ops.Broadcast) else x
        at_risk = is_measured or (source is not x and x.dtype.kind != "f")
        if at_risk and source.data is not None and (source.data.read() == absorbing).all():
            return ops.full(absorbing, shape, x)
    return None


@workaround(EXPAND, "slice-of-one", ops.Slice, seen_in="0.23.9")
def slice_by_broadcast(site: Site[ops.Slice], x: Value) -> Outcome:
    """Slice an axis of size 1 by a broadcast, as tract drops the slice even if it is empty."""
    shape = site.result.shape
    return ops.broadcast_to(x, shape) if x.shape[site.op.axis] == 1 and site.op.symbols() else None


@workaround(SIZES, "restated-extent", ops.Conv, ops.Pool, ops.Tile, Native, seen_in="0.23.9")
def restate_dimensions(site: Site[Op], *operands: Value) -> Outcome:
    """Slice a result to its own size, since tract derives another formula for that size and cannot
    prove the two equal. tract removes the slice where it can.
    """
    op, y = site.op, site.result
    if not operands or (isinstance(op, Native) and y.rank != operands[0].rank):
        return None
    pairs = list(enumerate(zip(operands[0].shape, y.shape, strict=True)))
    axes = [axis for axis, (old, new) in pairs if not _derives_alike(op, axis, old, new)]
    if not axes:
        return None
    results = []
    for y in site.copied(operands):
        for axis in axes:
            (y,) = site.b.add(ops.Slice(axis, 0, y.shape[axis]), (y,), [y.type])
        results.append(y)
    return results


def _derives_alike(op: Op, axis: int, old: Dim, new: Dim) -> bool:
    """Tell whether tract derives our formula, `new`, for an axis that `op` changes from `old`."""
    if old == new and not isinstance(op, Native):
        return True
    if isinstance(op, ops.Conv | ops.Pool):
        return axis < 2 or op.window.stride[axis - 2] == 1 or isinstance(old, int)
    if isinstance(op, Native) and op.name == "tract_core_topk":  # a symbolic k gives a new symbol
        return isinstance(new, int) or axis != dict(op.attributes)["axis"]
    return old == new or dims.is_linear(new)


@workaround(FINISH, "matrix-of-sizes", Dimensions, seen_in="0.23.9")
def sizes_as_vector(site: Site[Dimensions]) -> Outcome:
    """Reshape a vector into a matrix of sizes, as tract cannot join rows of numbers and symbols."""
    op = site.op
    if len(op.dims) < 2 or len(op.shape) < 2:
        return None
    vector = Dimensions(op.dims, (len(op.dims),), op.dtype)
    return native(
        "reshape", site.b.add(vector, (), [vector.infer()]), [site.result], shape=op.shape
    )
