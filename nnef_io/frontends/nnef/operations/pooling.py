"""Reads pooling and its transposes. NNEF's windows span every axis, not only spatial ones."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from nnef_io import ops
from nnef_io.errors import ShapeError
from nnef_io.frontends.nnef.attributes import Dims, Integers, Padding
from nnef_io.frontends.nnef.context import Context
from nnef_io.frontends.nnef.operations.layout import padding_mode
from nnef_io.frontends.nnef.operations.window import bordered, transposed, window_of
from nnef_io.frontends.nnef.signatures import reads
from nnef_io.frontends.nnef.terms import Term
from nnef_io.ir import dims
from nnef_io.ir.graph import Value
from nnef_io.ir.types import I64, show_shape


def _picked(entries: Sequence[Any], axes: Integers) -> tuple[Any, ...]:
    return tuple(entries[axis] for axis in axes)


class _SlidingWindow:
    """Maps a window over all axes to a window over the spatial axes of `[N, C, spatial...]`.

    `enter` brings a tensor into that layout, and `leave` brings a result back.
    """

    def __init__(self, x: Value, whole: ops.Window) -> None:
        entries = zip(whole.size, whole.stride, whole.padding, strict=True)
        moving = [axis for axis, entry in enumerate(entries) if entry != (1, 1, (0, 0))]
        self._usual = x.rank > 2 and min(moving, default=2) >= 2
        self.axes = list(range(2, x.rank)) if self._usual else moving or [x.axis(-1)]
        self._still = [axis for axis in range(x.rank) if axis not in self.axes]
        self._batch = [x.shape[axis] for axis in self._still]
        self.window = ops.Window(*(_picked(field, self.axes) for field in whole))
        self.volume = math.prod(whole.size)

    def enter(self, x: Value) -> Value:
        if self._usual:
            return x
        x = ops.transpose(x, self._still + self.axes)
        return ops.unsqueeze(ops.flatten(x, 0, len(self._still)), 1)

    def leave(self, y: Value) -> Value:
        if self._usual:
            return y
        order = self._still + self.axes
        y = ops.reshape(y, [*self._batch, *y.shape[2:]])
        return ops.transpose(y, [order.index(axis) for axis in range(y.rank)])

    def patches(self, r: Context, x: Value, border: str, ignored: float) -> Value:
        """Return the elements under each position of the window, along a new last axis."""
        x, window = self.enter(x), self.window
        if border != "ignore":
            x, window = bordered(x, window, padding_mode(r, border))
        return ops.patches(x, window, ignored)

    def apply_transposed(
        self,
        r: Context,
        x: Value,
        border: str,
        is_padded: bool,
        shape: Dims,
        deconv: Callable[[Value, ops.Window], Value],
    ) -> Value:
        """Run `deconv` on each channel of `x` separately, and return it in the original layout."""
        if len(shape) not in (0, len(self._still + self.axes)):
            raise ShapeError(f"the output shape {show_shape(shape)} has the wrong rank")
        sizes = _picked(shape, self.axes) if shape else ()
        padded, window = transposed(r, x, self.window, border, is_padded, sizes)
        y = deconv(ops.unsqueeze(ops.flatten(padded, 0, 2), 1), window)
        y = self.leave(ops.reshape(y, [*x.shape[:2], *y.shape[2:]]))
        return ops.coerce_shape(y, shape) if shape else y


def _pool_window(
    r: Context, x: Value, size: Integers, padding: Padding, stride: Integers, dilation: Integers
) -> ops.Window:
    whole = window_of(x.shape, size, padding, stride, dilation)
    spans_batch_or_channels = (whole.size[:2], whole.padding[:2]) != ((1, 1), ((0, 0), (0, 0)))
    tract_loads = x.rank > 2 and {*whole.stride[:2], *whole.dilation[:2]} == {1}
    what = "a window's size on the batch and channel axes"
    if spans_batch_or_channels and tract_loads and r.ignores(what):
        return whole._replace(
            size=(1, 1, *whole.size[2:]), padding=((0, 0), (0, 0), *whole.padding[2:])
        )
    return whole


@reads("box")
def box(
    r: Context,
    input: Value,
    size: Integers,
    border: str = "constant",
    padding: Padding = (),
    stride: Integers = (),
    dilation: Integers = (),
    normalize: bool = False,
) -> Value:
    slide = _SlidingWindow(input, _pool_window(r, input, size, padding, stride, dilation))
    x, window = slide.enter(input), slide.window
    if (mode := padding_mode(r, border)) != "constant":
        x, window = bordered(x, window, mode)
    mean = ops.pool("mean" if normalize and border == "ignore" else "padded_mean", x, window)
    return slide.leave(mean if normalize or slide.volume == 1 else mean * slide.volume)


@reads("avg_pool")
def avg_pool(
    r: Context,
    input: Value,
    size: Integers,
    border: str = "constant",
    padding: Padding = (),
    stride: Integers = (),
    dilation: Integers = (),
) -> Value:
    return box(r, input, size, border, padding, stride, dilation, normalize=True)


@reads("rms_pool")
def rms_pool(
    r: Context,
    input: Value,
    size: Integers,
    border: str = "constant",
    padding: Padding = (),
    stride: Integers = (),
    dilation: Integers = (),
) -> Value:
    return ops.sqrt(avg_pool(r, input * input, size, border, padding, stride, dilation))


def _border_for_maximum(r: Context, border: str) -> str:
    """Return the border mode for max pooling, where tract reads 'constant' as 'ignore'."""
    return "ignore" if r.is_tract and border == "constant" else border


@reads("max_pool")
def max_pool(
    r: Context,
    input: Value,
    size: Integers,
    border: str = "constant",
    padding: Padding = (),
    stride: Integers = (),
    dilation: Integers = (),
) -> Value:
    slide = _SlidingWindow(input, _pool_window(r, input, size, padding, stride, dilation))
    x, window = slide.enter(input), slide.window
    if _border_for_maximum(r, border) != "ignore":
        x, window = bordered(x, window, padding_mode(r, border))
    return slide.leave(ops.pool("max", x, window))


@reads("argmax_pool")
def argmax_pool(
    r: Context,
    input: Value,
    size: Integers,
    border: str = "constant",
    padding: Padding = (),
    stride: Integers = (),
    dilation: Integers = (),
) -> Value:
    """Return the index of each window's maximum, counted within that window."""
    slide = _SlidingWindow(input, _pool_window(r, input, size, padding, stride, dilation))
    cells = slide.patches(r, input, _border_for_maximum(r, border), ops.lowest(input.dtype))
    return slide.leave(ops.squeeze(ops.arg_reduce("max", cells, -1), -1))


@reads("sample")
def sample(
    r: Context,
    input: Value,
    index: Value,
    size: Integers,
    border: str = "constant",
    padding: Padding = (),
    stride: Integers = (),
    dilation: Integers = (),
) -> Value:
    slide = _SlidingWindow(input, _pool_window(r, input, size, padding, stride, dilation))
    cells = slide.patches(r, input, border, 0)
    chosen = ops.unsqueeze(ops.coerce_shape(slide.enter(index), cells.shape[:-1]), -1)
    return slide.leave(ops.squeeze(ops.gather_elements(cells, chosen, -1), -1))


@reads("max_pool_with_index")
def max_pool_with_index(
    r: Context,
    input: Value,
    size: Integers,
    border: str = "constant",
    padding: Padding = (),
    stride: Integers = (),
    dilation: Integers = (),
) -> Term:
    """Return each window's maximum and its index: in the channel (tract) or window (Khronos)."""
    index = argmax_pool(r, input, size, border, padding, stride, dilation)
    if r.is_tract:
        plane = input.shape[2:]
        places = ops.broadcast_to(
            ops.reshape(ops.iota(r.b, dims.product(plane)), plane), input.shape
        )
        index = sample(r, places, index, size, "ignore", padding, stride, dilation)
    return max_pool(r, input, size, border, padding, stride, dilation), index


@reads("debox")
def debox(
    r: Context,
    input: Value,
    size: Integers,
    border: str = "constant",
    padding: Padding = (),
    stride: Integers = (),
    dilation: Integers = (),
    output_shape: Dims = (),
    normalize: bool = False,
) -> Value:
    slide = _SlidingWindow(input, window_of(input.shape, size, padding, stride, dilation))
    share = 1 / slide.volume if normalize and not r.ignores("debox's normalize") else 1

    def deconv(x: Value, window: ops.Window) -> Value:
        return ops.deconv(x, ops.full(share, (1, 1, *window.size), x), None, window)

    return slide.apply_transposed(
        r, slide.enter(input), border, bool(padding), output_shape, deconv
    )


@reads("desample")
def desample(
    r: Context,
    input: Value,
    index: Value,
    size: Integers,
    border: str = "constant",
    padding: Padding = (),
    stride: Integers = (),
    dilation: Integers = (),
    output_shape: Dims = (),
) -> Value:
    """Scatter each element to the position in its window that `index` gives.

    Each position becomes a channel, which a deconvolution with one-hot filters puts in place.
    """
    slide = _SlidingWindow(input, window_of(input.shape, size, padding, stride, dilation))
    index = slide.enter(ops.coerce_shape(ops.cast(index, I64), input.shape))
    r.spend(slide.volume**2)

    def deconv(x: Value, window: ops.Window) -> Value:
        cells = ops.iota(r.b, slide.volume, 1, x.rank)
        chosen = ops.equal(ops.reshape(index, x.shape), cells)
        places = r.b.constant(np.eye(slide.volume).reshape(-1, 1, *window.size), x.dtype)
        return ops.deconv(ops.where(chosen, x, 0), places, None, window)

    padding_mode(r, border)
    return slide.apply_transposed(
        r, slide.enter(input), "constant", bool(padding), output_shape, deconv
    )
