"""Lowers the normalization operators."""

from __future__ import annotations

from nnef_io import ops
from nnef_io.errors import UnsupportedError
from nnef_io.frontends.onnx import elements
from nnef_io.frontends.onnx.lower.operands import Ints, broadcast_one_way, divide_size
from nnef_io.frontends.onnx.registry import lowers
from nnef_io.ir import dims
from nnef_io.ir.builder import Builder
from nnef_io.ir.graph import Value
from nnef_io.ir.types import F64


def _per_channel(x: Value, *parameters: Value) -> list[Value]:
    """Return `x` and the flattened parameters, checked to have one element for each channel."""
    return ops.agree((x, x.axis(1)), *((ops.flatten(p), 0) for p in parameters))


@lowers("BatchNormalization", since=14)
def batch_normalization(
    b: Builder,
    x: Value,
    scale: Value,
    bias: Value,
    mean: Value,
    variance: Value,
    *,
    epsilon: float = 1e-5,
    momentum: float = 0.9,
    training_mode: int = 0,
) -> list[Value]:
    if x.rank == 1:
        y, *rest = batch_normalization(
            b, ops.unsqueeze(x, 1), scale, bias, mean, variance,
            epsilon=epsilon, momentum=momentum, training_mode=training_mode,
        )  # fmt: skip
        return [ops.squeeze(y, 1), *rest]
    x, scale, bias, mean, variance = _per_channel(x, scale, bias, mean, variance)
    if not training_mode:
        return [b.apply(ops.BatchNorm(epsilon), x, scale, bias, mean, variance)]
    wide, axes = ops.widened(x), [0, *range(2, x.rank)]
    centre = ops.reduce("mean", wide, axes)
    batch_variance = ops.reduce("mean", (wide - centre) * (wide - centre), axes)
    seen = ops.flatten(centre), ops.flatten(batch_variance)
    running = (
        old * momentum + ops.cast(new, old.dtype) * (1 - momentum)
        for old, new in zip((mean, variance), seen, strict=True)
    )
    return [b.apply(ops.BatchNorm(epsilon), x, scale, bias, *seen), *running]


@lowers("BatchNormalization")
def batch_normalization_by_outputs(
    b: Builder,
    x: Value,
    scale: Value,
    bias: Value,
    mean: Value,
    variance: Value,
    *,
    epsilon: float = 1e-5,
    momentum: float = 0.9,
    spatial: int = 1,
    is_test: int = 0,
    outputs: int,
) -> Value:
    """Lower BatchNormalization before opset 14, where extra outputs mean training mode.

    With `spatial=0`, each element of a sample has its own parameters.
    """
    if outputs > 1 and not is_test:
        raise UnsupportedError("It is in training mode.", "export the model in inference mode")
    cells = x if spatial or scale.rank == 1 else ops.flatten(x, 1)
    (y,) = batch_normalization(b, cells, scale, bias, mean, variance, epsilon=epsilon)
    return y if cells is x else ops.reshape(y, x.shape)


@lowers("InstanceNormalization")
def instance_normalization(
    b: Builder, x: Value, scale: Value, bias: Value, *, epsilon: float = 1e-5
) -> Value:
    return b.apply(ops.InstanceNorm(epsilon), *_per_channel(x, scale, bias))


def _in_stash_type(x: Value, stash_type: int) -> Value:
    """Cast `x` to f64 if `stash_type` asks for it. Statistics never use less than f32."""
    return ops.cast(x, F64) if elements.holder(stash_type) == F64 else x


@lowers("LayerNormalization")
def layer_normalization(
    b: Builder,
    x: Value,
    scale: Value,
    bias: Value | None = None,
    *,
    axis: int = -1,
    epsilon: float = 1e-5,
    stash_type: int = 1,
    outputs: int,
) -> list[Value]:
    axis, wide = x.axis(axis), _in_stash_type(x, stash_type)
    for given in filter(None, (scale, bias)):  # their shapes fix symbolic dimensions of x
        for back, dim in enumerate(reversed(given.shape[-x.rank :]), 1):
            if isinstance(dim, int) and dim > 1:
                wide = ops.coerce(wide, x.rank - back, dim)
    parameters = (
        ops.cast(broadcast_one_way(p, wide), wide.dtype) for p in filter(None, (scale, bias))
    )
    y = ops.cast(b.apply(ops.LayerNorm(axis, epsilon), wide, *parameters), x.dtype)
    statistics = ops.standardize(wide, range(axis, x.rank), epsilon)[1:] if outputs > 1 else ()
    checked = (
        ops.require(s, b.extents(dims.product(wide.shape[axis:])) > 0, "an empty row has no mean")
        for s in statistics
    )
    return [y, *(ops.cast(s, elements.holder(stash_type)) for s in checked)]


@lowers("RMSNormalization")
def rms_normalization(
    b: Builder,
    x: Value,
    scale: Value,
    *,
    axis: int = -1,
    epsilon: float = 1e-5,
    stash_type: int = 1,
) -> Value:
    y = b.apply(ops.RmsNorm(x.axis(axis), epsilon), _in_stash_type(x, stash_type))
    return ops.cast(y, scale.dtype) * scale


@lowers("GroupNormalization", since=21)
def group_normalization(
    b: Builder,
    x: Value,
    scale: Value,
    bias: Value,
    *,
    num_groups: int,
    epsilon: float = 1e-5,
    stash_type: int = 1,
) -> Value:
    operands = (_in_stash_type(v, stash_type) for v in _per_channel(x, scale, bias))
    return ops.cast(b.apply(ops.GroupNorm(num_groups, epsilon), *operands), x.dtype)


@lowers("GroupNormalization", since=18)
def group_normalization_by_group(
    b: Builder, x: Value, scale: Value, bias: Value, *, num_groups: int, epsilon: float = 1e-5
) -> Value:
    """Lower GroupNormalization of opset 18, whose scale and bias are per group, not per channel."""
    shape = num_groups, divide_size(x.shape[x.axis(1)], num_groups)
    scale, bias = (ops.broadcast_to(ops.unsqueeze(p, 1), shape) for p in (scale, bias))
    return group_normalization(b, x, scale, bias, num_groups=num_groups, epsilon=epsilon)


@lowers("LRN")
def lrn(
    b: Builder, x: Value, *, size: int, alpha: float = 1e-4, beta: float = 0.75, bias: float = 1.0
) -> Value:
    return b.apply(ops.Lrn(size, alpha, beta, bias), x)


@lowers("LpNormalization")
def lp_normalization(b: Builder, x: Value, *, axis: int = -1, p: int = 2) -> Value:
    if p not in (1, 2):
        raise UnsupportedError(f"Its p is {p}, and only 1 and 2 are defined.")
    wide = ops.widened(x)
    total = ops.reduce("sum", abs(wide) if p == 1 else wide * wide, [axis])
    norm = total if p == 1 else ops.sqrt(total)
    return ops.cast(wide / ops.where(ops.equal(norm, 0), 1, norm), x.dtype)


@lowers("MeanVarianceNormalization")
def mean_variance_normalization(
    b: Builder, x: Value, *, axes: Ints = (0, 2, 3), epsilon: float = 1e-9
) -> Value:
    """Lower MeanVarianceNormalization. ONNX gives 0 for a constant row, and onnxruntime NaN."""
    wide = ops.widened(x)
    wide = wide - ops.reduce("max", wide, axes)  # the mean of equal elements is then exact
    centred = wide - ops.reduce("mean", wide, axes)
    deviation = ops.sqrt(ops.reduce("mean", centred * centred, axes))
    return ops.cast(centred / (deviation + epsilon), x.dtype)
