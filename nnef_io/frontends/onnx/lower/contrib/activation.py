"""Lowers onnxruntime's GELU operators, some of which add a bias first."""

from __future__ import annotations

from nnef_io import ops
from nnef_io.frontends.onnx.lower.activation import swish
from nnef_io.frontends.onnx.registry import MICROSOFT, lowers
from nnef_io.ir.builder import Builder
from nnef_io.ir.graph import Value


@lowers("Gelu", domain=MICROSOFT)
def gelu(b: Builder, x: Value) -> Value:
    return b.apply(ops.Gelu(), x)


@lowers("BiasGelu", domain=MICROSOFT)
def bias_gelu(b: Builder, x: Value, bias: Value) -> Value:
    return b.apply(ops.Gelu(), x + bias)


@lowers("FastGelu", domain=MICROSOFT)
def fast_gelu(b: Builder, x: Value, bias: Value | None = None) -> Value:
    return b.apply(ops.Gelu(approximate=True), x if bias is None else x + bias)


@lowers("QuickGelu", domain=MICROSOFT)
def quick_gelu(b: Builder, x: Value, *, alpha: float = 1.702) -> Value:
    return swish(b, x, alpha=alpha)
