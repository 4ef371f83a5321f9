"""Rewrites the convolutions and pools whose window or dtype onnxruntime does not support."""

from __future__ import annotations

from nnef_io import ops
from nnef_io.backends.onnx.kernels import has_kernel
from nnef_io.backends.shared import mean_by_count, with_separate_padding
from nnef_io.ir import dims
from nnef_io.ir.graph import Value
from nnef_io.ir.rules import Outcome, Rules, Site
from nnef_io.ir.types import F16, F32, F64

RULES = Rules()
_MOST_POOLED_AXES = 3


def padding_of(window: ops.Window, x: Value) -> dict[str, object] | None:
    """Return the `pads` or `auto_pad` attribute for a window, or None if neither can express it."""
    before, after = zip(*window.padding, strict=True)
    if not dims.symbols_of(before + after):
        return {"pads": before + after}
    gapless = all(k >= s for k, s in zip(window.size, window.stride, strict=True))
    if gapless and max(window.dilation) == 1:
        for mode in "SAME_UPPER", "SAME_LOWER":
            if window == window.keeping_size(x.shape[2:], odd_first=mode == "SAME_LOWER"):
                return {"auto_pad": mode}
    return None


def window_attributes(window: ops.Window, x: Value) -> dict[str, object]:
    steps = {"kernel_shape": window.size, "strides": window.stride}
    if max(window.dilation, default=1) > 1:
        steps["dilations"] = window.dilation
    return {**steps, **(padding_of(window, x) or {})}


@RULES.add("windows", ops.Conv)
def conv(site: Site[ops.Conv], x: Value, weights: Value, *bias: Value) -> Outcome:
    op = site.op
    if x.dtype == F64:
        return _conv_by_matmul(op, x, weights, *bias)
    return None if padding_of(op.window, x) else with_separate_padding(op, x, weights, *bias)


def _conv_by_matmul(op: ops.Conv, x: Value, weights: Value, *bias: Value) -> Value:
    patches = ops.move_axis(ops.patches(x, op.window), -1, 2)
    batch, out, positions = x.shape[0], weights.shape[0], patches.shape[3:]
    depth = dims.product(weights.shape[1:])
    columns = ops.reshape(patches, [batch, op.groups, depth, dims.product(positions)])
    y = ops.matmul(ops.reshape(weights, [1, op.groups, out // op.groups, depth]), columns)
    y = ops.reshape(y, [batch, out, *positions])
    return y + ops.on_axis(bias[0], 1, y.rank) if bias else y


@RULES.add("windows", ops.Deconv)
def deconv(site: Site[ops.Deconv], x: Value, weights: Value, *bias: Value) -> Outcome:
    """Replace a ConvTranspose that onnxruntime lacks: insert zeros, and use the mirrored filter."""
    op, window = site.op, site.op.window
    if x.dtype in (F16, F32) and "pads" in (padding_of(window, x) or ()):
        return None
    for axis, stride in enumerate(window.stride, 2):
        length = (x.shape[axis] - 1) * stride + 1
        apart = ops.pad_axis(ops.unsqueeze(x, axis + 1), axis + 1, 0, stride - 1)
        x = ops.narrow(ops.flatten(apart, axis, axis + 2), axis, 0, length)
        weights = ops.reverse(weights, axis)
    grouped = ops.reshape(weights, [op.groups, weights.shape[0] // op.groups, *weights.shape[1:]])
    filters = ops.flatten(ops.move_axis(grouped, 2, 1), 0, 2)
    sides = zip(window.spans, window.padding, strict=True)
    padding = tuple((span - 1 - a, span - 1 - b) for span, (a, b) in sides)
    dense = window._replace(stride=(1,) * len(window.size), padding=padding)
    return ops.conv(x, filters, bias[0] if bias else None, dense, op.groups)


@RULES.add("windows", ops.Pool)
def pool(site: Site[ops.Pool], x: Value) -> Outcome:
    op = site.op
    window, is_max = op.window, op.name == "max"
    fill = ops.lowest(x.dtype) if is_max else 0
    typed = has_kernel(op, x.dtype) and (is_max or x.dtype != F64)
    lacks_dilation = (
        not is_max and max(window.dilation, default=1) > 1 and not site.target.allows(19)
    )
    if typed and not lacks_dilation and len(window.size) <= _MOST_POOLED_AXES:
        sides = zip(window.size, window.padding, strict=True)
        narrow = all(not isinstance(n, int) or n < size for size, pair in sides for n in pair)
        if narrow and padding_of(window, x) is not None:
            return site.node.outputs
        return with_separate_padding(op, x)
    if op.name != "mean":
        cells = ops.patches(x, window, fill)
        return ops.squeeze(ops.reduce("max" if is_max else "mean", cells, [-1]), -1)
    return mean_by_count(window, x)
