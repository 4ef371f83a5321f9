"""Lowers matmuls and convolutions that are fused with activations, transposes or scales."""

from __future__ import annotations

from collections.abc import Callable

from nnef_io import ops
from nnef_io.frontends.onnx.context import OnnxBuilder
from nnef_io.frontends.onnx.lower import activation as functions
from nnef_io.frontends.onnx.lower.linear import gemm
from nnef_io.frontends.onnx.lower.operands import (
    Floats,
    Ints,
    broadcast_one_way,
    check_rank,
    one_of,
    scalar,
)
from nnef_io.frontends.onnx.lower.quantized import (
    dynamic_quantize_linear,
    matmul_integer,
    scalar_if_single,
)
from nnef_io.frontends.onnx.lower.window import conv
from nnef_io.frontends.onnx.registry import MICROSOFT, lowers
from nnef_io.ir.builder import Builder
from nnef_io.ir.graph import Value
from nnef_io.ir.types import F32
from nnef_io.ops.qlinear import QLinearMatMul

# Each takes the builder, a tensor, and its parameters in onnxruntime's order.
_ACTIVATIONS: dict[str, Callable[..., Value]] = {
    "": lambda b, x: x,
    "Clip": lambda b, x, low, high: ops.clamp(x, low, high),
    "Elu": lambda b, x, alpha: functions.elu(b, x, alpha=alpha),
    "HardSigmoid": lambda b, x, alpha, beta: b.apply(ops.HardSigmoid(alpha, beta), x),
    "HardSwish": lambda b, x, *_: functions.hard_swish(b, x),
    "LeakyRelu": lambda b, x, alpha: functions.leaky_relu(b, x, alpha=alpha),
    "ParametricSoftplus": lambda b, x, alpha, beta: functions.softplus(b, x * beta) * alpha,
    "Relu": lambda b, x: ops.relu(x),
    "ScaledTanh": lambda b, x, alpha, beta: ops.tanh(x * beta) * alpha,
    "Selu": lambda b, x, alpha, gamma: functions.selu(b, x, alpha=alpha, gamma=gamma),
    "Sigmoid": lambda b, x: ops.sigmoid(x),
    "Softplus": functions.softplus,
    "Softsign": functions.softsign,
    "Tanh": lambda b, x: ops.tanh(x),
    "ThresholdedRelu": lambda b, x, alpha: functions.thresholded_relu(b, x, alpha=alpha),
}


def _activate(x: Value, name: str, parameters: Floats) -> Value:
    return _ACTIVATIONS[one_of(name, _ACTIVATIONS, "activation")](x.builder, x, *parameters)


@lowers("FusedConv", domain=MICROSOFT)
def fused_conv(
    b: Builder,
    x: Value,
    weights: Value,
    bias: Value | None = None,
    residual: Value | None = None,
    *,
    activation: str = "",
    activation_params: Floats = (),
    auto_pad: str = "NOTSET",
    dilations: Ints = (),
    group: int = 1,
    kernel_shape: Ints = (),
    pads: Ints = (),
    strides: Ints = (),
) -> Value:
    y = conv(
        b, x, weights, bias, auto_pad=auto_pad, dilations=dilations, group=group,
        kernel_shape=kernel_shape, pads=pads, strides=strides,
    )  # fmt: skip
    y = y if residual is None else y + ops.coerce_shape(residual, y.shape)
    return _activate(y, activation, activation_params)


@lowers("FusedGemm", domain=MICROSOFT)
def fused_gemm(
    b: Builder,
    x: Value,
    y: Value,
    bias: Value | None = None,
    *,
    activation: str = "",
    activation_alpha: float | None = None,
    activation_beta: float | None = None,
    activation_gamma: float | None = None,
    alpha: float = 1.0,
    beta: float = 1.0,
    transA: int = 0,
    transB: int = 0,
) -> Value:
    product = gemm(b, x, y, bias, alpha=alpha, beta=beta, transA=transA, transB=transB)
    parameters = activation_alpha, activation_beta, activation_gamma
    return _activate(product, activation, [p for p in parameters if p is not None])


@lowers("FusedMatMul", "TransposeMatMul", domain=MICROSOFT)
def fused_matmul(
    b: Builder,
    x: Value,
    y: Value,
    *,
    alpha: float = 1.0,
    transA: int = 0,
    transB: int = 0,
    transBatchA: int = 0,
    transBatchB: int = 0,
) -> Value:
    """Lower FusedMatMul. With `transBatchA` or `transBatchB`, that input's axis 0 moves to -2."""
    x, y = (ops.move_axis(v, 0, -2) if t else v for v, t in ((x, transBatchA), (y, transBatchB)))
    product = ops.matmul(x, y, bool(transA), bool(transB))
    return product if alpha == 1 else product * alpha


@lowers("MatMulIntegerToFloat", domain=MICROSOFT)
def matmul_integer_to_float(
    b: OnnxBuilder,
    x: Value,
    y: Value,
    x_scale: Value,
    y_scale: Value,
    x_zero: Value | None = None,
    y_zero: Value | None = None,
    bias: Value | None = None,
) -> Value:
    total = ops.cast(matmul_integer(b, x, y, x_zero, y_zero), F32)
    product = total * (
        ops.widened(scalar_if_single(x_scale)) * ops.widened(scalar_if_single(y_scale))
    )
    return ops.cast(product if bias is None else product + ops.widened(bias), x_scale.dtype)


@lowers("DynamicQuantizeMatMul", domain=MICROSOFT)
def dynamic_quantize_matmul(
    b: OnnxBuilder,
    x: Value,
    y: Value,
    y_scale: Value,
    y_zero: Value | None = None,
    bias: Value | None = None,
) -> Value:
    quantized, x_scale, x_zero = dynamic_quantize_linear(b, x)
    return matmul_integer_to_float(b, quantized, y, x_scale, y_scale, x_zero, y_zero, bias)


@lowers("QGemm", domain=MICROSOFT)
def quantized_gemm(
    b: OnnxBuilder,
    x: Value,
    x_scale: Value,
    x_zero: Value,
    y: Value,
    y_scale: Value,
    y_zero: Value,
    bias: Value | None = None,
    scale: Value | None = None,
    zero: Value | None = None,
    *,
    alpha: float = 1.0,
    transA: int = 0,
    transB: int = 0,
) -> Value:
    """Lower QGemm. Without an output zero point, the result is float."""
    for factor in x, y:
        check_rank(factor, 2)
    x, y = ops.move_axis(x, 0, int(bool(transA))), ops.move_axis(y, 0, int(bool(transB)))
    x, y = ops.agree((x, 1), (y, 0))
    operands = [x, scalar(x_scale), scalar_if_single(x_zero)]
    operands += [y, scalar_if_single(y_scale), scalar_if_single(y_zero)]
    operands.append(b.constant(1, F32) if scale is None else scalar(scale))
    operands.append(b.constant(0, F32) if zero is None else scalar(zero))
    if bias is not None:
        operands.append(broadcast_one_way(bias, b.apply(QLinearMatMul(), *operands)))
    return b.apply(QLinearMatMul(alpha), *operands)
