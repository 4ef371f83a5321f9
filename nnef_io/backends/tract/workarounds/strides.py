"""Writes strides as gathers, because tract moves a stride before earlier nodes incorrectly."""

from __future__ import annotations

from nnef_io import ops
from nnef_io.backends.nnef.fragments import FragmentCall
from nnef_io.backends.tract.operations import LengthCheck, Native
from nnef_io.backends.tract.stages import ANALYZE, EXPAND
from nnef_io.backends.tract.workarounds import workaround
from nnef_io.ir.graph import Graph, Value
from nnef_io.ir.op import Op, Trait
from nnef_io.ir.rules import Outcome, Site

_ELEMENTWISE_NATIVES = ("leaky_relu", "tract_core_gelu_approx", "tract_core_hard_swish")


@workaround(EXPAND, "strided-slice", ops.Slice, ops.Reverse, seen_in="0.23.9")
def slice_by_gather(site: Site[ops.Slice | ops.Reverse], x: Value) -> Outcome:
    """Write a strided or reversed slice as a gather. tract would move the stride before earlier
    nodes, and then fail or give wrong values.
    """
    op, length = site.op, site.result.shape[site.op.axis]
    if isinstance(op, ops.Reverse):
        return ops.gather(x, (length - 1) - ops.iota(site.b, length), op.axis)
    if op.stride == 1:
        return None
    return ops.gather(x, ops.iota(site.b, length) * op.stride + op.begin, op.axis)


@workaround(ANALYZE, "skipping-convolution", ops.Conv, seen_in="0.23.9")
def stride_by_gather(site: Site[ops.Conv], x: Value, *rest: Value) -> Outcome:
    """Gather the elements that a strided convolution reads, and convolve those with stride 1. tract
    would drop the others too early, even before a softmax or a normalization.
    """
    window = site.op.window
    skipping = [
        axis
        for axis, (size, stride, dilation, padding) in enumerate(zip(*window, strict=True))
        if stride > 1 and padding == (0, 0) and (size == 1 or dilation % stride == 0)
    ]
    if not skipping or (
        not site.parent and site.original.inputs[0] in site.analysis(_safe_to_subsample)
    ):
        return None
    strides, dilations = list(window.stride), list(window.dilation)
    for axis in skipping:
        kept = ops.iota(site.b, (x.shape[axis + 2] - 1) // strides[axis] + 1)
        x = ops.gather(x, kept * strides[axis], axis + 2)
        strides[axis], dilations[axis] = 1, max(dilations[axis] // strides[axis], 1)
    dense = window._replace(stride=tuple(strides), dilation=tuple(dilations))
    return site.b.apply(ops.Conv(dense, site.op.groups), x, *rest)


def _safe_to_subsample(graph: Graph) -> set[Value]:
    """Return the values from which tract can safely move a stride back to an input or a window."""
    found = set(graph.inputs)
    for node in graph.nodes:
        op = node.op
        if isinstance(op, ops.Conv):
            stops = 1 not in op.window.size and max(op.window.dilation) == 1
            is_safe = stops or node.inputs[0] in found
        else:
            passes = _is_pointwise(op) and all(x in found or x.is_constant for x in node.inputs)
            is_safe = passes or isinstance(op, ops.Pool)
        if is_safe:
            found.update(node.outputs)
    return found


def _is_pointwise(op: Op) -> bool:
    """Tell whether an operation is element-wise or a transpose, so that a stride can cross it."""
    if isinstance(op, FragmentCall):
        return all(
            _is_pointwise(node.op) or _is_parameter(node.outputs[0]) for node in op.body.nodes
        )
    if isinstance(op, Native):
        return op.name in _ELEMENTWISE_NATIVES
    if isinstance(op, LengthCheck):  # which becomes a slice
        return False
    return Trait.ELEMENTWISE in op.traits or isinstance(op, ops.Transpose)


def _is_parameter(x: Value) -> bool:
    """Tell whether `x` is a reshape to spatial dimensions of 1, such as a per-channel bias."""
    is_reshaped = x.producer is not None and isinstance(x.producer.op, ops.Reshape)
    return is_reshaped and all(size == 1 for size in x.shape[2:])
