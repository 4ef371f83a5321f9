"""Fits convolutions and pools to what tract's own can do."""

from __future__ import annotations

from collections.abc import Callable

from nnef_io import ops
from nnef_io.ir.graph import Value

_POINTWISE = (
    ops.Unary, ops.Binary, ops.Select, ops.Cast, ops.Transpose, ops.BatchNorm, ops.Gelu, ops.Silu,
    ops.LeakyRelu, ops.HardSigmoid, ops.HardSwish,
)  # fmt: skip


def with_separate_padding(op: ops.Conv | ops.Pool, x: Value, *rest: Value) -> Value:
    """For symbolic padding, which tract's windows do not take."""
    window = op.window
    amounts = [(0, 0), (0, 0), *window.padding]
    if isinstance(op, ops.Conv):
        return x.builder.apply(ops.Conv(window.unpadded(), op.groups), ops.pad(x, amounts), *rest)
    fill = ops.lowest(x.dtype) if op.name == "max" else 0
    pooled = ops.pool(op.name, ops.pad(x, amounts, value=fill), window.unpadded())
    if op.name != "mean":
        return pooled
    cells = ops.pad(ops.full(1, (1, 1, *x.shape[2:]), x), amounts)
    return pooled / ops.pool("mean", cells, window.unpadded())


def with_one_channel(op: ops.Pool, x: Value) -> Value:
    """tract pools only a fixed number of channels."""
    batch, channels, *extents = x.shape
    pooled = x.builder.apply(op, ops.reshape(x, [batch * channels, 1, *extents]))
    return ops.reshape(pooled, [batch, channels, *pooled.shape[2:]])


def skipping_axes(window: ops.Window) -> list[int]:
    """The spatial axes on which the window only ever meets every n-th item."""
    return [
        axis
        for axis, (size, stride, dilation, padding) in enumerate(zip(*window, strict=True))
        if stride > 1 and padding == (0, 0) and (size == 1 or dilation % stride == 0)
    ]


def can_be_thinned(x: Value, resolved: Callable[[Value], Value], has_callers: bool) -> bool:
    """Whether tract may drop the skipped items earlier, as it tries to.

    It would drop them before a softmax or a normalization too, and it fails on a reshape.
    """
    waiting, seen = [x], set()
    while waiting:
        value = resolved(waiting.pop())
        if value in seen or value.is_constant:
            continue
        seen.add(value)
        node = value.producer
        if node is None:
            if has_callers:
                return False
        elif isinstance(node.op, ops.Conv):
            if 1 in node.op.window.size or max(node.op.window.dilation) > 1:
                waiting.append(node.inputs[0])
        elif isinstance(node.op, _POINTWISE):
            waiting.extend(node.inputs)
        elif not isinstance(node.op, ops.Pool):
            return False
    return True


def with_separate_stride(op: ops.Conv, x: Value, *rest: Value) -> Value:
    strides, dilations = list(op.window.stride), list(op.window.dilation)
    for axis in skipping_axes(op.window):
        kept = ops.iota(x.builder, (x.shape[axis + 2] - 1) // strides[axis] + 1)
        x = ops.gather(x, kept * strides[axis], axis + 2)
        strides[axis], dilations[axis] = 1, max(dilations[axis] // strides[axis], 1)
    window = op.window._replace(stride=tuple(strides), dilation=tuple(dilations))
    return x.builder.apply(ops.Conv(window, op.groups), x, *rest)
