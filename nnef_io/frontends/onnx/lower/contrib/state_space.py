"""Lowers onnxruntime's predecessors of ONNX's CausalConvWithState and LinearAttention."""

from __future__ import annotations

from nnef_io.frontends.onnx.lower import state_space
from nnef_io.frontends.onnx.lower.operands import refuse_if_set
from nnef_io.frontends.onnx.registry import MICROSOFT, lowers
from nnef_io.ir import dims
from nnef_io.ir.builder import Builder
from nnef_io.ir.graph import Value

_FOR_CPU = "build the model for the CPU, without speculative decoding"


@lowers("CausalConvWithState", domain=MICROSOFT)
def causal_conv_with_state(
    b: Builder,
    x: Value,
    weight: Value,
    bias: Value | None = None,
    past_state: Value | None = None,
    *,
    activation: str = "none",
    channels_last: int = 0,
    dilation: int = 1,
    ndim: int = 1,
    state_window: int = 0,
) -> list[Value]:
    refuse_if_set(_FOR_CPU, ndim=ndim != 1, channels_last=channels_last, state_window=state_window)
    return state_space.causal_conv_with_state(
        b, x, weight, bias, past_state, activation=activation, dilation=dilation
    )


@lowers("LinearAttention", domain=MICROSOFT)
def linear_attention(
    b: Builder,
    query: Value,
    key: Value,
    value: Value,
    past_state: Value | None = None,
    decay: Value | None = None,
    beta: Value | None = None,
    *,
    kv_num_heads: int,
    q_num_heads: int,
    chunk_size: int = 64,
    scale: float = 0.0,
    state_window: int = 0,
    update_rule: str = "gated_delta",
) -> list[Value]:
    """Lower onnxruntime's LinearAttention, whose `kv_num_heads` counts the value heads.

    The number of key heads, which may be smaller, follows from the keys' width.
    """
    refuse_if_set(_FOR_CPU, state_window=state_window)
    key_heads = dims.exact_quotient(key.shape[-1] * q_num_heads, query.shape[-1])
    return state_space.linear_attention(
        b, query, key, value, past_state, decay, beta, q_num_heads=q_num_heads,
        kv_num_heads=key_heads if isinstance(key_heads, int) else kv_num_heads,
        v_num_heads=kv_num_heads, scale=scale, update_rule=update_rule, outputs=2,
    )  # fmt: skip
