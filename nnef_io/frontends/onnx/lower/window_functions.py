"""Lowers the Hann, Hamming and Blackman windows, which are sums of cosines."""

from __future__ import annotations

import math

from nnef_io import ops
from nnef_io.frontends.onnx import elements
from nnef_io.frontends.onnx.context import OnnxBuilder
from nnef_io.frontends.onnx.lower import casts
from nnef_io.frontends.onnx.lower.operands import size
from nnef_io.frontends.onnx.registry import lowers
from nnef_io.ir.graph import Value
from nnef_io.ir.types import F32, F64


def _cosine_sum(b: OnnxBuilder, length: Value, periodic: int, to: int, *terms: float) -> Value:
    count = size(length, "size")
    steps = ops.iota(b, count, dtype=F64 if elements.holder(to) == F64 else F32)
    angles = steps * (2 * math.pi / ops.like(count if periodic else count - 1, steps))
    first, *waves = (ops.cos(angles * k) * term for k, term in enumerate(terms) if k)
    return casts.cast(b, sum(waves, first + terms[0]), to=to)


@lowers("HannWindow", since=17)
def hann(b: OnnxBuilder, size: Value, *, output_datatype: int = 1, periodic: int = 1) -> Value:
    return _cosine_sum(b, size, periodic, output_datatype, 0.5, -0.5)


@lowers("HammingWindow", since=17)
def hamming_by_fractions(
    b: OnnxBuilder, size: Value, *, output_datatype: int = 1, periodic: int = 1
) -> Value:
    return _cosine_sum(b, size, periodic, output_datatype, 25 / 46, -21 / 46)


@lowers("HammingWindow", since=29)
def hamming(
    b: OnnxBuilder,
    size: Value,
    *,
    alpha: float = 0.54,
    beta: float = 0.46,
    output_datatype: int = 1,
    periodic: int = 1,
) -> Value:
    return _cosine_sum(b, size, periodic, output_datatype, alpha, -beta)


@lowers("BlackmanWindow", since=17)
def blackman(b: OnnxBuilder, size: Value, *, output_datatype: int = 1, periodic: int = 1) -> Value:
    return _cosine_sum(b, size, periodic, output_datatype, 0.42, -0.5, 0.08)
