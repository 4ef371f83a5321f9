"""Lowers the Fourier transforms and the mel filter bank."""

from __future__ import annotations

import numpy as np

from nnef_io import ops
from nnef_io.errors import GraphError, ShapeError
from nnef_io.frontends.onnx import elements
from nnef_io.frontends.onnx.lower.operands import (
    check_rank,
    check_table_size,
    constant,
    integer,
    size,
)
from nnef_io.frontends.onnx.registry import lowers
from nnef_io.ir import dims
from nnef_io.ir.builder import Builder
from nnef_io.ir.dims import Dim
from nnef_io.ir.graph import Value


def _checked_signal(x: Value) -> Value:
    if x.shape[x.axis(-1)] not in (1, 2):
        raise ShapeError(f"the last axis of {x.type} must have size 1 (real) or 2 (complex)")
    return ops.widened(x)


def _as_complex(x: Value) -> Value:
    return ops.pad_axis(_checked_signal(x), -1, 0, 2 - x.shape[-1])


def _pad_or_crop(x: Value, axis: int, length: Dim) -> Value:
    return ops.pad_axis(x, axis, 0, length - x.shape[axis])


@lowers("DFT", since=20)
def dft(
    b: Builder,
    x: Value,
    length: Value | None = None,
    axis: Value | None = None,
    *,
    inverse: int = 0,
    onesided: int = 0,
) -> Value:
    chosen = -2 if axis is None else integer(axis, "axis")
    return dft_by_attribute(b, x, length, axis=chosen, inverse=inverse, onesided=onesided)


@lowers("DFT")
def dft_by_attribute(
    b: Builder,
    x: Value,
    length: Value | None = None,
    *,
    axis: int = 1,
    inverse: int = 0,
    onesided: int = 0,
) -> Value:
    axis, signal = x.axis(axis), _as_complex(x)
    natural = 2 * (x.shape[axis] - 1) if inverse and onesided else x.shape[axis]
    n = natural if length is None else size(length, "length")
    if inverse and onesided:  # the missing half mirrors the given one, conjugated
        half = _pad_or_crop(signal, axis, n // 2 + 1)
        mirror = ops.reverse(ops.narrow(half, axis, 1, dims.ceil_divide(n, 2)), axis)
        signal = ops.concat([half, mirror * b.constant([1, -1], half.dtype)], axis)
    y = b.apply(ops.Fft(axis, bool(inverse)), _pad_or_crop(signal, axis, n))
    if onesided:
        y = ops.narrow(y, -1, 0, 1) if inverse else ops.narrow(y, axis, 0, n // 2 + 1)
    return ops.cast(y / n if inverse else y, x.dtype)


@lowers("STFT")
def stft(
    b: Builder,
    x: Value,
    step: Value,
    window: Value | None = None,
    length: Value | None = None,
    *,
    onesided: int = 1,
) -> Value:
    check_rank(x, 2, 3)
    if length is not None:
        n = size(length, "frame length")
    elif window is not None:
        n = window.shape[0]
    else:
        raise GraphError("it needs a window or a frame length")
    signal = _checked_signal(x if x.rank == 3 else ops.unsqueeze(x, 2))
    frames = ops.frames(signal, 1, n, integer(step, "frame step"))
    if window is None:
        y = b.apply(ops.Fft(2), _as_complex(frames))
    else:
        taper = ops.reshape(ops.coerce(ops.widened(window), 0, n), [1, 1, n, 1])
        y = b.apply(ops.WindowedFft(), frames, taper)
    return ops.cast(ops.narrow(y, 2, 0, n // 2 + 1) if onesided else y, x.dtype)


@lowers("MelWeightMatrix")
def mel_weight_matrix(
    b: Builder,
    bands: Value,
    length: Value,
    rate: Value,
    lowest: Value,
    highest: Value,
    *,
    output_datatype: int = 1,
) -> Value:
    count, n = integer(bands, "number of bands"), integer(length, "length")
    check_table_size((abs(count) + 1) * (abs(n) // 2 + 1))
    low, high = (np.log1p(constant(edge, "edge").item() / 700) for edge in (lowest, highest))
    hertz = 700 * np.expm1(np.linspace(low, high, count + 2, endpoint=False))
    edges = (n + 1) * hertz // integer(rate, "sample rate")
    left, centre, right, bins = edges[:-2], edges[1:-1], edges[2:], np.arange(n // 2 + 1)[:, None]
    rising = (bins - left) / np.maximum(centre - left, 1)
    falling = (right - bins) / np.maximum(right - centre, 1)
    weights = np.where(bins == centre, 1, np.maximum(np.minimum(rising, falling), 0))
    return b.constant(weights, elements.holder(output_datatype))
