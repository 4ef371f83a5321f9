"""Lowers the layers that carry a state of fixed size from token to token."""

from __future__ import annotations

from nnef_io import ops
from nnef_io.errors import GraphError
from nnef_io.frontends.onnx.lower import heads
from nnef_io.frontends.onnx.lower.geometry import filter_size, window_of
from nnef_io.frontends.onnx.lower.operands import check_rank, one_of
from nnef_io.frontends.onnx.registry import lowers
from nnef_io.ir.builder import Builder
from nnef_io.ir.graph import Value
from nnef_io.ops.attention import grouped_matmul, heads_per_group


@lowers("CausalConvWithState", since=27)
def causal_conv_with_state(
    b: Builder,
    x: Value,
    weight: Value,
    bias: Value | None = None,
    past_state: Value | None = None,
    *,
    activation: str = "none",
    dilation: int = 1,
) -> list[Value]:
    check_rank(x, 3)
    window = window_of(x.shape[2:], filter_size(weight, ()), dilations=[dilation])
    channels, steps, history = weight.type.fixed_shape[0], x.shape[2], window.spans[0] - 1
    x = ops.coerce(x, 1, channels)
    shape = x.shape[0], channels, history
    past = ops.full(0, shape, x) if past_state is None else ops.coerce_shape(past_state, shape)
    joined = ops.concat([past, x], 2)
    y = x
    if steps != 0:
        parameters = ops.widened(weight), bias and ops.widened(bias)
        y = ops.conv(ops.widened(joined), *parameters, window, channels)
    if one_of(activation, ("none", "silu", "swish"), "activation") != "none":
        y = b.apply(ops.Silu(), y)
    return [ops.cast(y, x.dtype), ops.narrow(joined, 2, steps, steps + history)]


@lowers("LinearAttention", since=27)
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
    update_rule: str = "gated_delta",
    v_num_heads: int = 0,
    outputs: int,
) -> list[Value]:
    """Lower LinearAttention to a scan with a state matrix per value head, ignoring `chunk_size`."""
    one_of(update_rule, ("linear", "gated", "delta", "gated_delta"), "update_rule")
    if ("gated" in update_rule, "delta" in update_rule) != (decay is not None, beta is not None):
        raise GraphError(f"its inputs decay and beta do not fit the rule {update_rule!r}")
    count = v_num_heads or kv_num_heads

    def by_step(x: Value, own: int, least: int = 1) -> Value:
        """Return `x` as `[steps, batch, heads, width]`, its `own` heads repeated up to `least`."""
        x = ops.coerce_shape(ops.widened(x), (*query.shape[:2], x.shape[-1]))
        x = ops.unsqueeze(ops.move_axis(heads.split_heads(x, own), 2, 0), 3)
        repeats = heads_per_group(max(own, least), own)
        return ops.flatten(ops.broadcast_to(x, x.type.with_extent(3, repeats).shape), 2, 4)

    q, k = ops.agree(
        (by_step(query, q_num_heads, count), 3), (by_step(key, kv_num_heads, count), 3)
    )
    v = by_step(value, count)
    gates = [ops.exp(by_step(decay, count))] if decay else []
    if beta:
        gates.append(by_step(beta, 1 if beta.shape[-1] == 1 else count))

    def step(states: list[Value], slices: list[Value]) -> tuple[list[Value], list[Value]]:
        q, k, v, *gates = (ops.move_axis(x, 0, 2) for x in slices)
        state = states[0] * ops.move_axis(gates[0], 2, 3) if decay else states[0]
        v = (v - ops.matmul(k, state)) * gates[-1] if beta else v
        state = state + ops.move_axis(k, 2, 3) * v
        read = ops.move_axis(grouped_matmul(q, state), 2, 0)
        stacked = ops.unsqueeze(state, 0)
        return [state], [read, stacked] if outputs > 2 else [read]

    shape = query.shape[0], count, k.shape[3], v.shape[3]
    first = (
        ops.coerce_shape(ops.widened(past_state), shape) if past_state else ops.full(0, shape, v)
    )
    (last,), (y, *every) = ops.scan(step, [first], [q, k, v, *gates])
    y = y * scale if scale else y / ops.sqrt(ops.like(k.shape[3], y))
    states = [last, *(ops.move_axis(x, 0, 1) for x in every)]
    y = ops.cast(ops.flatten(ops.move_axis(y, 0, 1), 2), query.dtype)
    return [y, *(ops.cast(state, (past_state or query).dtype) for state in states)]
