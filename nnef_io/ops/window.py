"""Convolution and pooling. Axes are batch, channel, then the spatial ones."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from nnef_io.errors import ShapeError
from nnef_io.ir import dims
from nnef_io.ir.dims import Dim
from nnef_io.ir.graph import Operand, Value
from nnef_io.ir.op import Op
from nnef_io.ir.types import F16, Shape, TensorType
from nnef_io.ops.elementwise import check_kind, check_same_dtype, lowest
from nnef_io.ops.indexing import gather
from nnef_io.ops.layout import broadcast_to, coerce, flatten, on_axis, transpose
from nnef_io.ops.padding import Padding, pad
from nnef_io.ops.sizes import iota
from nnef_io.weights.tensors import Array


class Window(NamedTuple):
    """The geometry of a sliding window. Each field has one entry for each spatial axis."""

    size: tuple[int, ...]
    stride: tuple[int, ...]
    dilation: tuple[int, ...]
    padding: Padding

    @property
    def spans(self) -> list[int]:
        return [(k - 1) * d + 1 for k, d in zip(self.size, self.dilation, strict=True)]

    def check(self, x: TensorType) -> None:
        if not self.size or any(len(entries) != x.rank - 2 for entries in self):
            raise ShapeError(f"{x} does not have the spatial axes of a window {list(self.size)}")
        if min(*self.size, *self.stride, *self.dilation) < 1:
            raise ShapeError("a window's size, stride and dilation must be positive")

    def positions(self, sizes: Sequence[Dim]) -> Shape:
        """Return the output size on each spatial axis: the number of positions of the window."""
        steps = zip(sizes, self.padding, self.spans, self.stride, strict=True)
        counts = tuple((n + a + b - span) // s + 1 for n, (a, b), span, s in steps)
        if any(isinstance(count, int) and count < 0 for count in counts):
            raise ShapeError(f"a window of {self.spans} does not fit in {list(sizes)}")
        return counts

    def keeping_size(self, sizes: Sequence[Dim], odd_first: bool = False) -> Window:
        """Return this window with "same" padding, which gives `ceil(size / stride)` positions."""
        padding = []
        for n, span, s in zip(sizes, self.spans, self.stride, strict=True):
            total = dims.maximum((dims.ceil_divide(n, s) - 1) * s + span - n, 0)
            least, most = ((end + odd_first) // 2 for end in (max(span - s, 0), span - 1))
            before = least if least == most else (total + odd_first) // 2
            padding.append((before, total - before))
        return self._replace(padding=tuple(padding))

    def unpadded(self) -> Window:
        return self._replace(padding=((0, 0),) * len(self.size))


def _taps(window: Window, counts: Sequence[Dim]) -> Iterator[tuple[slice, ...]]:
    """Yield, for each cell of the window, the numpy index of all the elements that it covers."""
    for cell in np.ndindex(*window.size):
        axes = zip(cell, window.dilation, window.stride, counts, strict=True)
        yield slice(None), slice(None), *(slice(i * d, i * d + n * s, s) for i, d, s, n in axes)


def _views(x: Array, window: Window, fill: float = 0) -> list[Array]:
    counts = window.positions(x.shape[2:])
    amounts = np.array([(0, 0), (0, 0), *window.padding], int)
    padded = np.pad(_wide(x), amounts, constant_values=fill) if amounts.any() else _wide(x)
    return [padded[tap] for tap in _taps(window, counts)]


def _wide(x: Array) -> Array:
    return x.astype(np.float32) if x.dtype == F16 else x


def _check_filter(window: Window, x: TensorType, weights: TensorType, *bias: TensorType) -> None:
    check_same_dtype("a convolution", x, weights, *bias)
    check_kind("a convolution", x, "f")
    window.check(x)
    if weights.shape[2:] != window.size:
        raise ShapeError(f"the filter {weights} does not have the size {list(window.size)}")


def _check_bias(channels: Dim, bias: Sequence[TensorType]) -> None:
    if bias and bias[0].shape != (1, channels):
        raise ShapeError(f"the bias {bias[0]} does not fit {channels} channels")


def _biased(y: Array, bias: Sequence[Array]) -> Array:
    return y + bias[0].reshape(-1, *[1] * (y.ndim - 2)) if bias else y


@dataclass(frozen=True)
class Conv(Op):
    """Convolve with a filter of `[out, in / groups, size...]`, and add any bias of `[1, out]`."""

    window: Window
    groups: int = 1

    def infer(self, x: TensorType, weights: TensorType, *bias: TensorType) -> TensorType:
        _check_filter(self.window, x, weights, *bias)
        out = weights.shape[0]
        if self.groups < 1 or x.shape[1] != weights.shape[1] * self.groups or out % self.groups:
            raise ShapeError(f"{x} does not fit the filter {weights} in {self.groups} groups")
        _check_bias(out, bias)
        return x.with_shape((x.shape[0], out, *self.window.positions(x.shape[2:])))

    def evaluate(self, x: Array, weights: Array, *bias: Array) -> Array:
        views = _views(x, self.window)
        batch, _, *counts = views[0].shape
        columns = np.stack(views, 2) if len(views) > 1 else views[0]
        filters = _wide(weights).reshape(self.groups, len(weights) // self.groups, -1)
        y = filters @ columns.reshape(batch, self.groups, filters.shape[2], math.prod(counts))
        return _biased(y.reshape(batch, len(weights), *counts), bias)


@dataclass(frozen=True)
class Deconv(Op):
    """Compute a transposed convolution with a filter of `[in, out / groups, size...]`.

    The window's padding crops the result.
    """

    window: Window
    groups: int = 1

    def infer(self, x: TensorType, weights: TensorType, *bias: TensorType) -> TensorType:
        _check_filter(self.window, x, weights, *bias)
        if self.groups < 1 or x.shape[1] != weights.shape[0] or x.shape[1] % self.groups:
            raise ShapeError(f"{x} does not fit the filter {weights} in {self.groups} groups")
        _check_bias(weights.shape[1] * self.groups, bias)
        sizes = deconv_sizes(self.window, x.shape[2:])
        return x.with_shape((x.shape[0], weights.shape[1] * self.groups, *sizes))

    def evaluate(self, x: Array, weights: Array, *bias: Array) -> Array:
        batch, channels, *counts = x.shape
        out, cells = weights.shape[1] * self.groups, math.prod(self.window.size)
        filters = _wide(weights).reshape(self.groups, channels // self.groups, -1).swapaxes(1, 2)
        shares = filters @ _wide(x).reshape(batch, self.groups, filters.shape[2], math.prod(counts))
        shares = shares.reshape(batch, out, cells, *counts)
        whole = np.array(deconv_sizes(self.window.unpadded(), counts), int)
        y = np.zeros((batch, out, *whole), shares.dtype)
        for cell, tap in enumerate(_taps(self.window, counts)):
            y[tap] += shares[:, :, cell]
        kept = (slice(a, n - b) for n, (a, b) in zip(whole, self.window.padding, strict=True))
        return _biased(y[(slice(None), slice(None), *kept)], bias)


def deconv_sizes(window: Window, sizes: Sequence[Dim]) -> Shape:
    steps = zip(sizes, window.padding, window.spans, window.stride, strict=True)
    result = tuple((n - 1) * s + span - a - b for n, (a, b), span, s in steps)
    if any(isinstance(dim, int) and dim < 0 for dim in result):
        raise ShapeError(f"the padding {list(window.padding)} is larger than the result")
    return result


@dataclass(frozen=True)
class Pool(Op):
    """Take the `max` or `mean` of each window, or the `padded_mean`, which counts padded zeros."""

    name: str
    window: Window

    def infer(self, x: TensorType) -> TensorType:
        check_kind("pooling", x, "fiu" if self.name == "max" else "f")
        self.window.check(x)
        return x.with_shape(x.shape[:2] + self.window.positions(x.shape[2:]))

    def evaluate(self, x: Array) -> Array:
        if self.name == "max":
            return _combined(np.maximum, _views(x, self.window, lowest(x.dtype)))
        total = _combined(np.add, _views(x, self.window))
        if self.name == "padded_mean":
            return total / math.prod(self.window.size)
        return total / _combined(
            np.add, _views(np.ones((1, 1, *x.shape[2:]), x.dtype), self.window)
        )


def _combined(step: np.ufunc, views: list[Array]) -> Array:
    total = views[0].copy()
    for view in views[1:]:
        step(total, view, out=total)
    return total


def _bias(bias: Value | None, channels: Dim) -> list[Value]:
    return [] if bias is None else [broadcast_to(on_axis(bias, 1, 2), [1, channels])]


def _without_negative(window: Window) -> tuple[Window, list[tuple[Dim, Dim]]]:
    """Split off a window's negative padding: return the window without it, and amounts to crop."""
    kept = tuple((dims.maximum(a, 0), dims.maximum(b, 0)) for a, b in window.padding)
    rest = [(a - p, b - q) for (a, b), (p, q) in zip(window.padding, kept, strict=True)]
    return window._replace(padding=kept), [(0, 0), (0, 0), *rest]


def conv(x: Value, weights: Value, bias: Value | None, window: Window, groups: int = 1) -> Value:
    """Convolve `x`, which is `[batch, channels, ...]`, with the weights, and add the bias."""
    _check_filter(window, x.type, weights.type)
    window, crop = _without_negative(window)
    if not isinstance(x.shape[1], int):
        x = coerce(x, 1, weights.shape[1] * groups)
    operands = [pad(x, crop), weights, *_bias(bias, weights.shape[0])]
    return x.builder.apply(Conv(window, groups), *operands)


def deconv(x: Value, weights: Value, bias: Value | None, window: Window, groups: int = 1) -> Value:
    """Compute a transposed convolution. Negative padding adds elements that hold only the bias."""
    _check_filter(window, x.type, weights.type)
    if not isinstance(x.shape[1], int):
        x = coerce(x, 1, weights.shape[0])
    if all(isinstance(n, int) and n >= 0 for pair in window.padding for n in pair):
        biases = _bias(bias, weights.shape[1] * groups)
        return x.builder.apply(Deconv(window, groups), x, weights, *biases)
    y = x.builder.apply(Deconv(window.unpadded(), groups), x, weights)
    y = pad(y, [(0, 0), (0, 0), *((-a, -b) for a, b in window.padding)])
    return y if bias is None else y + on_axis(bias, 1, y.rank)


def pool(name: str, x: Value, window: Window) -> Value:
    """Slide a window over `x`, and take the `max`, `mean` or `padded_mean` at each position."""
    window.check(x.type)
    for size, (before, after), span, stride in zip(
        x.shape[2:], window.padding, window.spans, window.stride, strict=True
    ):
        # onnxruntime gives one partial window here, where the formula gives none.
        if isinstance(excess := span - size - before - after, int) and 0 < excess < stride:
            raise ShapeError(f"the window {list(window.spans)} is longer than the padded {x.type}")
    window, crop = _without_negative(window)
    return x.builder.apply(Pool(name, window), pad(x, crop))


def patches(x: Value, window: Window, fill: Operand = 0) -> Value:
    """Gather the elements under each window position, as `[batch, channel, positions..., cell]`."""
    window.check(x.type)
    b, spatial = x.builder, x.rank - 2
    counts = window.positions(x.shape[2:])
    x = pad(x, [(0, 0), (0, 0), *window.padding], value=fill)
    for i in reversed(range(spatial)):
        starts = iota(b, counts[i], 0, 2) * window.stride[i]
        x = gather(x, starts + iota(b, window.size[i], 1, 2) * window.dilation[i], 2 + i)
    x = transpose(x, [0, 1, *range(2, x.rank, 2), *range(3, x.rank, 2)])
    return flatten(x, 2 + spatial)
