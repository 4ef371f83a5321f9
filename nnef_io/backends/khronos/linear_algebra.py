"""Matrix products and transposed convolutions, in forms that Khronos and tract both get right."""

from __future__ import annotations

import math

import numpy as np

from nnef_io import interpreter, ops
from nnef_io.backends.khronos import formulas
from nnef_io.backends.khronos.operations import QuantizedVariable
from nnef_io.ir.graph import Value
from nnef_io.ir.rules import Outcome, Rules, Site
from nnef_io.weights.tensors import Array, Recipe

RULES = Rules()


@RULES.add("batched-matmul", ops.MatMul)
def matmul(site: Site[ops.MatMul], a: Value, b: Value) -> Outcome:
    """Khronos's executor does not broadcast the leading axes."""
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


@RULES.add("transposed-conv", ops.Deconv)
def deconv(site: Site[ops.Deconv], x: Value, weights: Value, *bias: Value) -> Outcome:
    """The two consumers read the filter of `deconv` differently, and neither would complain."""
    op = site.op
    if weights.producer and isinstance(weights.producer.op, QuantizedVariable):
        return None  # such a file is not for tract
    if weights.data is None:
        filters = _phase_filters(weights, op)
    else:
        graph, _ = x.builder.trace([weights.type], lambda w: [_phase_filters(w, op)])
        graph.input_names, graph.output_names = ["w"], ["filters"]

        def compute(w: Array) -> Array:
            return interpreter.run(graph, {"w": w})["filters"]

        recipe = Recipe(compute, [weights.data], x.dtype, graph.outputs[0].type.fixed_shape)
        filters = x.builder.constant(recipe, name=weights.name)
    return formulas.call(transposed_conv, x, filters, *bias, op=op)


def tap_count(window: ops.Window) -> int:
    """The items of one channel's filters, for all phases."""
    axes = zip(window.size, window.stride, window.spans, strict=True)
    return math.prod(size if step == 1 else -(-span // step) * step for size, step, span in axes)


def _taps(window: ops.Window, axis: int) -> Array:
    """For each phase of the stride, the filter's positions. One past the last stands for 0."""
    size, stride, dilation = window.size[axis], window.stride[axis], window.dilation[axis]
    if stride == 1:
        return np.arange(size)[None, ::-1]
    spread = np.full(-(-window.spans[axis] // stride) * stride, size)
    spread[: window.spans[axis] : dilation] = np.arange(size)
    return spread.reshape(-1, stride).T[:, ::-1]


def _phase_filters(weights: Value, op: ops.Deconv) -> Value:
    """`[in, out / groups, size...]` as `[out * phases, in / groups, taps...]`."""
    inputs, share, *size = weights.type.fixed_shape
    w = ops.reshape(weights, [op.groups, inputs // op.groups, share, *size])
    for axis in reversed(range(len(size))):
        taps = w.builder.constant(_taps(op.window, axis))
        w = ops.gather(ops.pad_axis(w, 3 + axis, 0, 1), taps, 3 + axis)
    w = ops.transpose(w, [0, 2, *range(3, w.rank, 2), 1, *range(4, w.rank, 2)])
    return ops.flatten(w, 0, 2 + len(size))


def transposed_conv(
    x: Value, filters: Value, bias: Value | None = None, *, op: ops.Deconv
) -> Value:
    """One convolution gives each phase of the stride. They are then interleaved and cropped."""
    strides, spatial = op.window.stride, x.rank - 2
    dilation = tuple(d if s == 1 else 1 for d, s in zip(op.window.dilation, strides, strict=True))
    window = ops.Window(filters.type.fixed_shape[2:], (1,) * spatial, dilation, ())
    window = window._replace(padding=tuple((span - 1, span - 1) for span in window.spans))
    y = ops.conv(x, filters, None, window, op.groups)
    batch, channels, *counts = y.type.fixed_shape
    channels //= math.prod(strides)
    if max(strides) > 1:
        y = ops.reshape(y, [batch * channels, *strides, *counts])
        y = ops.transpose(y, [0, *(a for i in range(1, spatial + 1) for a in (spatial + i, i))])
        y = ops.reshape(
            y, [batch, channels, *(n * s for n, s in zip(counts, strides, strict=True))]
        )
    lengths = ops.window.spread(op.window, x.shape[2:])
    for axis, ((before, _), length) in enumerate(zip(op.window.padding, lengths, strict=True), 2):
        y = ops.narrow(y, axis, before, before + length)
    return y if bias is None else y + ops.on_axis(bias, 1, y.rank)
