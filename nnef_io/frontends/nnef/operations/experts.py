"""Reads tract's mixture of experts, which torch-to-nnef writes for every such layer."""

from __future__ import annotations

from nnef_io import ops
from nnef_io.errors import GraphError, ShapeError
from nnef_io.frontends.nnef.context import Context
from nnef_io.frontends.nnef.operations.elementwise import clamped_swiglu, retyped
from nnef_io.frontends.nnef.signatures import reads
from nnef_io.ir import dims
from nnef_io.ir.graph import Value
from nnef_io.ir.types import F32

_ACTIVATIONS = {
    "silu": ops.Silu(),
    "swiglu": ops.Silu(),
    "gelu": ops.Gelu(approximate=True),
    "relu": ops.Unary("relu"),
}


@reads("tract_moe_ffn")
def mixture_of_experts(
    r: Context,
    x: Value,
    wg: Value,
    w1: Value,
    w2: Value,
    w3: Value | None = None,
    wg_bias: Value | None = None,
    w1_bias: Value | None = None,
    w3_bias: Value | None = None,
    w2_bias: Value | None = None,
    *,
    k: int,
    activation: str,
    gate: str,
    act_alpha: float | None = None,
    act_limit: float | None = None,
    expert_layout: str = "canonical",
) -> Value:
    """Send each token through the `k` experts that the router `wg` scores highest, in f32.

    An expert computes `(activation(x @ w1) * (x @ w3)) @ w2`. Here every expert sees every token,
    which takes more arithmetic than tract needs, but keeps the shapes independent of the data.
    """
    if activation not in _ACTIVATIONS:
        raise GraphError(f"the activation must be one of {', '.join(_ACTIVATIONS)}")
    if expert_layout not in ("canonical", "linear"):
        raise GraphError("'expert_layout' must be 'canonical' or 'linear'")
    if w3 is None and (activation == "swiglu" or act_limit is not None or w3_bias is not None):
        raise GraphError("'swiglu', 'act_limit' and 'w3_bias' need the weights 'w3'")
    if x.rank < 2 or wg.rank < 2 or any(w.rank != 3 for w in (w1, w2, w3 or w1)):
        raise ShapeError("'x' and 'wg' must have rank 2 or more, and 'w1', 'w2' and 'w3' rank 3")
    experts = w1.shape[0]
    if not isinstance(experts, int) or not 1 <= k <= experts:
        raise GraphError(f"'k' must be from 1 to the number of experts, {experts}, not {k}")

    def layer(rows: Value, weights: Value, bias: Value | None) -> Value:
        """Apply each expert's linear layer to `[1 or experts, tokens, features]`."""
        y = ops.matmul(rows, retyped(weights, F32), transpose_b=expert_layout == "linear")
        return y if bias is None else y + ops.unsqueeze(retyped(bias, F32), 1)

    tokens = ops.reshape(ops.cast(x, F32), [dims.product(x.shape[:-1]), x.shape[-1]])
    router = ops.reshape(retyped(wg, F32), [experts, x.shape[-1]])
    scores = ops.matmul(tokens, router, transpose_b=True)
    shares, chosen = _routed(scores if wg_bias is None else scores + retyped(wg_bias, F32), k, gate)

    rows = ops.unsqueeze(tokens, 0)
    hidden = layer(rows, w1, w1_bias)
    if w3 is not None and act_limit is not None:
        alpha = 1.0 if act_alpha is None else act_alpha
        hidden = clamped_swiglu(hidden, layer(rows, w3, w3_bias), alpha, act_limit)
    else:
        hidden = r.b.apply(_ACTIVATIONS[activation], hidden)
        hidden = hidden if w3 is None else hidden * layer(rows, w3, w3_bias)
    by_token = ops.transpose(layer(hidden, w2, w2_bias), [1, 0, 2])
    # Gathering, unlike a weight of 0, keeps an overflow in an unchosen expert out of the sum.
    picked = ops.gather_nd(by_token, ops.unsqueeze(chosen, 2), batch=1)
    total = ops.reduce("sum", picked * ops.unsqueeze(shares, 2), [1])
    return ops.cast(ops.reshape(total, x.shape), x.dtype)


def _routed(scores: Value, k: int, gate: str) -> tuple[Value, Value]:
    """Return the weights and the indices of each token's experts, both `[tokens, k]`."""
    best, chosen = ops.top_k(scores, 1, k)
    softmax = ops.Softmax((1,))
    if gate == "softmax_topk":
        return scores.builder.apply(softmax, best), chosen
    if gate == "softmax_all":
        return ops.gather_elements(scores.builder.apply(softmax, scores), chosen, 1), chosen
    if gate not in ("sigmoid", "raw"):
        raise GraphError("'gate' must be 'softmax_topk', 'softmax_all', 'sigmoid' or 'raw'")
    return ops.sigmoid(best) if gate == "sigmoid" else best, chosen
