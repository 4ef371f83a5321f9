"""Lowers DynamicQuantizeLSTM."""

from __future__ import annotations

import functools
from collections.abc import Sequence

from nnef_io import ops
from nnef_io.frontends.onnx.lower.operands import Floats, check_rank
from nnef_io.frontends.onnx.lower.recurrent import CellKind, recurrent_layer
from nnef_io.frontends.onnx.registry import MICROSOFT, lowers
from nnef_io.ir.builder import Builder
from nnef_io.ir.graph import Value
from nnef_io.ir.types import F32
from nnef_io.ops.dynamic_quantization import QuantizingLstm


def _dequantize_weights(quantized: Value, scale: Value, zero: Value) -> Value:
    """Dequantize the weights, and swap their last two axes to get the layout of ONNX's LSTM."""
    check_rank(quantized, 3)
    scale, zero = (ops.unsqueeze(p, *range(p.rank, 3)) for p in (scale, zero))
    return (ops.cast(ops.move_axis(quantized, 1, 2), F32) - ops.cast(zero, F32)) * scale


@lowers("DynamicQuantizeLSTM", domain=MICROSOFT)
def dynamic_quantize_lstm(
    b: Builder,
    x: Value,
    w: Value,
    r: Value,
    bias: Value | None,
    lengths: Value | None,
    h0: Value | None,
    c0: Value | None,
    peepholes: Value | None,
    w_scale: Value,
    w_zero: Value,
    r_scale: Value,
    r_zero: Value,
    *,
    activation_alpha: Floats = (),
    activation_beta: Floats = (),
    activations: Sequence[str] = (),
    clip: float = 0.0,
    direction: str = "forward",
    hidden_size: int | None = None,
    input_forget: int = 0,
) -> list[Value]:
    extras = [] if peepholes is None else [peepholes]
    op = functools.partial(QuantizingLstm, peepholes=bool(extras), input_forget=bool(input_forget))
    w, r = _dequantize_weights(w, w_scale, w_zero), _dequantize_weights(r, r_scale, r_zero)
    return recurrent_layer(
        CellKind(op, 4, ("Sigmoid", "Tanh", "Tanh")), (x, w, r, bias, lengths), [h0, c0], extras,
        (activations, activation_alpha, activation_beta),
        direction=direction, hidden_size=hidden_size, clip=clip, layout=0,
    )  # fmt: skip
