"""Reads the operations of tract_transformers that keep no state between calls."""

from __future__ import annotations

from nnef_io import ops
from nnef_io.errors import ShapeError
from nnef_io.frontends.nnef import quantization
from nnef_io.frontends.nnef.context import Context
from nnef_io.frontends.nnef.signatures import reads
from nnef_io.frontends.nnef.terms import Term
from nnef_io.ir import dims
from nnef_io.ir.graph import Value
from nnef_io.ir.types import F32
from nnef_io.ops.attention import RotaryEmbedding, apply_mask, heads_per_group, prepare_attention


def _for_each_head(x: Value, heads: dims.Dim) -> Value:
    """Repeat the heads on axis 1 until there are `heads` of them, as in grouped-query attention."""
    if x.shape[1] in (1, heads):
        return x
    share = heads_per_group(heads, x.shape[1])
    grouped = ops.broadcast_to(ops.unsqueeze(x, 2), [*x.shape[:2], share, *x.shape[2:]])
    return ops.flatten(grouped, 1, 3)


@reads("tract_transformers_sdpa")
def attention(
    r: Context,
    q: Value,
    k: Value,
    v: Value,
    mask: Value | None = None,
    scale: float | None = None,
    datum_type: str = "f32",
    acc_datum_type: str = "f32",
    is_causal: bool = False,
) -> Value:
    if not 3 <= q.rank == k.rank == v.rank <= 4:
        raise ShapeError(f"{q.type}, {k.type} and {v.type} must all have rank 3 or 4")
    dtype = quantization.storage(quantization.parse_type(acc_datum_type))
    heads = [
        ops.widened(ops.cast(x if x.rank == 4 else ops.unsqueeze(x, 1), dtype)) for x in (q, k, v)
    ]
    op, queries, keys, values = prepare_attention(heads[0], heads[1], heads[2], scale)
    if mask is not None:
        mask = ops.with_rank(mask if q.rank == 4 or mask.rank < 3 else ops.unsqueeze(mask, 1), 4)
    if is_causal:
        rows, columns = queries.shape[2], keys.shape[2]
        past = ops.iota(r.b, columns, 3, 4) <= ops.iota(r.b, rows, 2, 4) + (columns - rows)
        mask = past if mask is None else apply_mask(apply_mask(ops.like(0, queries), past), mask)
    y = r.b.apply(op, queries, keys, values, *filter(None, [mask]))
    return ops.cast(y if q.rank == 4 else ops.squeeze(y, 1), q.dtype)


@reads("tract_transformers_scaled_masked_softmax")
def scaled_masked_softmax(
    input: Value, mask: Value, scale: float, post_softmax_mask: bool = False
) -> Value:
    weights = ops.softmax(apply_mask(input * scale, mask), [-1])
    return ops.where(mask, weights, 0) if post_softmax_mask else weights


@reads("tract_transformers_apply_rope")
def apply_rope(input: Value, cos: Value, sin: Value) -> Value:
    return input.builder.apply(RotaryEmbedding(), input, cos, sin)


@reads("tract_transformers_causal_conv1d_update", "tract_qwen35_causal_conv1d_update")
def causal_conv1d_update(r: Context, input: Value, weight: Value, initial_state: Value) -> Term:
    """Apply a causal depthwise convolution and SiLU, and return the output and the new state.

    The state holds each channel's latest inputs, as many as the filter has taps.
    """
    taps = weight.shape[weight.axis(-1)]
    filters = ops.reshape_inferring(ops.cast(weight, F32), [-1, taps])
    state = ops.reshape_inferring(initial_state, [-1, *filters.shape])
    new = ops.reshape_inferring(ops.cast(input, state.dtype), [*state.shape[:2], -1])
    steps = new.shape[2]
    history = ops.narrow(ops.concat([state, new], 2), 2, 1, taps + steps)
    sums = ops.reduce(
        "sum", ops.frames(ops.cast(history, F32), 2, taps, 1) * ops.unsqueeze(filters, 1), [3]
    )
    output = ops.cast(r.b.apply(ops.Silu(), ops.reshape(sums, input.shape)), input.dtype)
    final = ops.narrow(history, 2, steps - 1, steps - 1 + taps)
    return output, ops.reshape(final, initial_state.shape)


@reads("tract_transformers_gdn_recurrent", "tract_qwen35_gdn_recurrent")
def gated_delta_rule(
    query: Value, key: Value, value: Value, log_decay: Value, beta: Value, initial_state: Value
) -> Term:
    """Run the gated delta rule over a sequence, and return the outputs and the final state.

    Queries, keys and values are `[batch, step, head, width]`. The state is one matrix per head.
    """
    if not query.rank == key.rank == value.rank == 4:
        raise ShapeError(f"{query.type}, {key.type} and {value.type} must all have rank 4")
    batch, _, heads, width = value.shape
    decay, rate = (ops.reshape(x, [*value.shape[:3], 1]) for x in (log_decay, beta))
    q, k, v, decay, rate = (
        _for_each_head(ops.move_axis(ops.cast(x, F32), 1, 2), heads)
        for x in (query, key, value, decay, rate)
    )
    q, k = (x * ops.recip(ops.sqrt(ops.reduce("sum", x * x, [3]) + 1e-6)) for x in (q, k))

    def step(states: list[Value], slices: list[Value]) -> tuple[list[Value], list[Value]]:
        q, k, v, decay, rate = (ops.move_axis(x, 0, 2) for x in slices)
        state = states[0] * ops.exp(decay)
        state = state + ops.move_axis(k, 2, 3) * ((v - ops.matmul(k, state)) * rate)
        return [state], [ops.move_axis(ops.matmul(q, state), 2, 0)]

    first = ops.reshape(ops.cast(initial_state, F32), [batch, heads, key.shape[3], width])
    (last,), (y,) = ops.scan(
        step, [first], [ops.move_axis(x, 2, 0) for x in (q, k, v, decay, rate)]
    )
    output = ops.move_axis(y, 0, 1) / ops.sqrt(ops.like(key.shape[3], y))
    final = ops.reshape(last, initial_state.shape)
    return ops.cast(output, query.dtype), ops.cast(final, initial_state.dtype)
