"""Writes composites as one ONNX operator, where the opset has it and onnxruntime is correct."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from nnef_io import ops
from nnef_io.backends.onnx.kernels import operator
from nnef_io.ir import dims
from nnef_io.ir.composite import Composite
from nnef_io.ir.graph import Graph, Value
from nnef_io.ir.op import Op
from nnef_io.ir.rules import Outcome, Rule, Rules, Site, rewrite
from nnef_io.ir.types import F16, F32, F64, I8, I32, U8
from nnef_io.weights.tensors import DType

RULES = Rules()
SINGLE = F16, F32
_LONGEST_MATMUL_DFT = 512


def native(
    rules: Rules, name: str, *kinds: type[Op], of: Sequence[DType] = SINGLE
) -> Callable[[Callable[..., Outcome]], Rule]:
    """Register a rule that runs only if the first operand's dtype is in `of`, and none is empty."""

    def register(function: Callable[..., Outcome]) -> Rule:
        def apply(site: Site[Op], *operands: Value) -> Outcome:
            fits = operands[0].dtype in of and not any(0 in x.shape for x in operands)
            return function(site, *operands) if fits else None

        return rules.add(f"native-{name}", *kinds)(apply)

    return register


def replaced_by(site: Site[Op], name: str, /, *inputs: Value | None, **attributes: Any) -> Outcome:
    return operator(name, inputs, [y.type for y in site.node.outputs], **attributes)


def have_dtype_of(x: Value, *others: Value) -> bool:
    return all(other.dtype == x.dtype for other in others)


@native(
    RULES,
    "activation",
    ops.LeakyRelu,
    ops.HardSigmoid,
    ops.HardSwish,
    ops.Softplus,
    ops.Mish,
    ops.Elu,
    ops.Gelu,
)
def activation(site: Site[Composite], x: Value) -> Outcome:
    if not site.target.allows({"gelu": 20, "mish": 18}.get(site.op.name, 17)):
        if isinstance(site.op, ops.Mish):
            return x * ops.tanh(site.b.apply(ops.Softplus(), x))
        return _exported_gelu(x) if site.op == ops.Gelu() and x.dtype == F32 else None
    match op := site.op:
        case ops.LeakyRelu():
            return replaced_by(site, "LeakyRelu", x, alpha=float(op.alpha))
        case ops.HardSigmoid():
            return replaced_by(site, "HardSigmoid", x, alpha=float(op.alpha), beta=float(op.beta))
        case ops.Elu(gamma=1):
            return replaced_by(site, "Elu", x, alpha=float(op.alpha))
        case ops.Elu():
            return replaced_by(site, "Selu", x, alpha=float(op.alpha), gamma=float(op.gamma))
        case ops.Gelu():
            return replaced_by(site, "Gelu", x, approximate="tanh" if op.approximate else "none")
    return replaced_by(
        site, {"hard_swish": "HardSwish", "softplus": "Softplus", "mish": "Mish"}[op.name], x
    )


def _exported_gelu(x: Value) -> Value:
    """Build GELU in the order in which PyTorch exports it, which runtimes recognise."""
    return x * (ops.erf(x / math.sqrt(2)) + 1) * 0.5


@native(RULES, "softmax", ops.Softmax, ops.LogSoftmax, of=(F16, F32, F64))
def softmax(site: Site[ops.Softmax | ops.LogSoftmax], x: Value) -> Outcome:
    axes, name = site.op.axes, "Softmax" if isinstance(site.op, ops.Softmax) else "LogSoftmax"
    if not axes or axes != tuple(range(axes[0], axes[-1] + 1)):
        return None
    if name == "LogSoftmax" and site.original.outputs[0] in site.analysis(_gathered_tensors):
        return None  # onnxruntime rounds a result near 0 to 0, which would erase a small loss
    rows = ops.flatten(x, axes[0], axes[-1] + 1)
    return ops.reshape(operator(name, [rows], [rows.type], axis=axes[0])[0], x.shape)


def _gathered_tensors(graph: Graph) -> set[Value]:
    """Return the tensors that GatherElements reads, also through reshapes and transposes."""
    found: set[Value] = set()
    for node in reversed(graph.nodes):
        moves = isinstance(node.op, ops.Reshape | ops.Transpose) and node.outputs[0] in found
        if moves or isinstance(node.op, ops.GatherElements):
            found.add(node.inputs[0])
    return found


@native(RULES, "layer-norm", ops.LayerNorm)
def layer_norm(site: Site[ops.LayerNorm], x: Value, *parameters: Value) -> Outcome:
    op, row = site.op, x.shape[site.op.axis :]
    if any(p.shape != (1,) * (p.rank - len(row)) + row or p.rank > x.rank for p in parameters):
        return None
    rows = [ops.reshape(p, row) for p in parameters]
    return replaced_by(
        site, "LayerNormalization", x, *rows, axis=op.axis, epsilon=float(op.epsilon)
    )


@native(RULES, "rms-norm", ops.RmsNorm)
def rms_norm(site: Site[ops.RmsNorm], x: Value) -> Outcome:
    if not site.target.allows(23):
        return None
    op, ones = site.op, ops.full(1, x.shape[site.op.axis :], x)
    return replaced_by(site, "RMSNormalization", x, ones, axis=op.axis, epsilon=float(op.epsilon))


@native(RULES, "channel-norm", ops.BatchNorm, ops.InstanceNorm, ops.GroupNorm)
def channel_norm(
    site: Site[ops.BatchNorm | ops.InstanceNorm | ops.GroupNorm], x: Value, *parameters: Value
) -> Outcome:
    op = site.op
    if x.rank < (2 if isinstance(op, ops.BatchNorm) else 3) or not have_dtype_of(x, *parameters):
        return None
    if any(p.type.size != x.shape[1] for p in parameters):
        return None
    vectors = [ops.reshape(p, x.shape[1:2]) for p in parameters]
    if isinstance(op, ops.GroupNorm) and not site.target.allows(21):
        return _group_norm_by_instances(op, x, *vectors)
    groups = {"num_groups": op.groups} if isinstance(op, ops.GroupNorm) else {}
    kind = {"batch_norm": "Batch", "instance_norm": "Instance", "group_norm": "Group"}[op.name]
    return replaced_by(
        site, f"{kind}Normalization", x, *vectors, epsilon=float(op.epsilon), **groups
    )


def _group_norm_by_instances(op: ops.GroupNorm, x: Value, scale: Value, bias: Value) -> Value:
    """Normalize each group as one instance, as exporters do for older opsets."""
    members = dims.product([x.shape[1] // op.groups, *x.shape[2:]])
    grouped = ops.reshape(x, [x.shape[0], op.groups, members])
    neutral = [ops.full(number, [op.groups], x) for number in (1, 0)]
    y = ops.reshape(x.builder.apply(ops.InstanceNorm(op.epsilon), grouped, *neutral), x.shape)
    return y * ops.on_axis(scale, 1, x.rank) + ops.on_axis(bias, 1, x.rank)


@native(RULES, "lrn", ops.Lrn)
def lrn(site: Site[ops.Lrn], x: Value) -> Outcome:
    op = site.op
    if x.rank != 4 or op.size % 2 == 0 or op.alpha <= 0 or op.beta <= 0:
        return None
    numbers = {"alpha": float(op.alpha), "beta": float(op.beta), "bias": float(op.bias)}
    return replaced_by(site, "LRN", x, size=op.size, **numbers)


@native(RULES, "fft", ops.Fft, of=(F16, F32, F64))
def fft(site: Site[ops.Fft], x: Value) -> Outcome:
    """Write an FFT as DFT, in f64 where onnxruntime's f32 kernel is inaccurate.

    ONNX's inverse divides by the length and ours does not. So the inverse is a forward transform,
    with the real and imaginary parts swapped before and after.
    """
    op, b = site.op, site.b

    def swapped(signal: Value) -> Value:
        return ops.gather(signal, b.constant([1, 0]), -1) if op.inverse else signal

    length = x.shape[op.axis]  # unless it is a power of two, onnxruntime loses three digits
    is_accurate = isinstance(length, int) and length.bit_count() == 1
    if not is_accurate and isinstance(length, int) and length <= _LONGEST_MATMUL_DFT:
        return None  # the decomposition is accurate without f64, which accelerators lack
    signal = x if is_accurate else ops.cast(x, F64)
    if site.target.allows(20):
        (y,) = operator("DFT", [swapped(signal), None, b.extents(op.axis)], [signal.type])
    else:
        (y,) = operator("DFT", [swapped(signal)], [signal.type], axis=op.axis)
    return ops.cast(swapped(y), x.dtype)


@native(RULES, "grid-sample", ops.GridSample)
def grid_sample(site: Site[ops.GridSample], x: Value, grid: Value) -> Outcome:
    op = site.op
    if x.rank not in ((4,) if op.mode == "cubic" else (4, 5)) or not have_dtype_of(x, grid):
        return None
    mode = op.mode
    if not site.target.allows(20):
        if x.rank != 4:
            return None
        mode = {"linear": "bilinear", "cubic": "bicubic"}.get(mode, mode)
    options = {"mode": mode, "padding_mode": op.padding, "align_corners": op.align_corners}
    return replaced_by(site, "GridSample", x, grid, **options)


@native(RULES, "resize", ops.Resize, of=(F16, F32, I8, U8, I32))
def resize(site: Site[ops.Resize], x: Value) -> Outcome:
    """Write a Resize node, except in the cases that onnxruntime lacks or computes wrongly.

    For example, if a scaled axis keeps its size, onnxruntime copies `x` and ignores the scale.
    """
    op = site.op
    axes = list(zip(x.shape, op.sizes, op.scales, strict=True))
    moved = [i for i, (old, new, scale) in enumerate(axes) if old != new or scale not in (0, 1)]
    if op.coordinates.startswith("tf_") or any(x.shape[i] == op.sizes[i] for i in moved):
        return None
    needed = 19 if op.coordinates == "half_pixel_symmetric" else 18 if op.antialias else 17
    if not site.target.allows(needed):
        return None
    if op.mode != "nearest":
        ranks = (2, 4) if op.mode == "cubic" else (2, 3, 4, 5)
        resizes_batch_or_channels = x.rank > 3 and min(moved, default=2) < 2
        if x.dtype.kind != "f" or x.rank not in ranks or resizes_batch_or_channels:
            return None
    amounts: tuple[Value | None, Value | None]
    if all(op.scales[i] == 0 for i in moved):
        amounts = None, site.b.extents(op.sizes)
    elif all(op.scales[i] and _scaled_size(x, i, op.scales[i]) == op.sizes[i] for i in moved):
        amounts = site.b.constant([scale or 1 for scale in op.scales], F32), None
    else:
        return None
    options: dict[str, Any] = {"nearest_mode": op.rounding}
    if op.mode != "nearest":
        options = {"cubic_coeff_a": float(op.cubic_a)}
        if op.antialias:
            options["antialias"] = True
        # `exclude_outside` has no effect on a linear kernel without antialiasing.
        options["exclude_outside"] = op.exclude_outside and (op.antialias or op.mode == "cubic")
    options["coordinate_transformation_mode"] = op.coordinates
    return replaced_by(site, "Resize", x, None, *amounts, mode=op.mode, **options)


def _scaled_size(x: Value, axis: int, scale: float) -> dims.Dim | None:
    """Return an axis's scaled size, or None if ONNX's checker and onnxruntime would disagree."""
    dim, old = ops.scaled_extent(x, axis, scale), x.shape[axis]
    rounds_apart = isinstance(old, int) and int(old * float(np.float32(scale))) != dim
    return None if rounds_apart else dim


# How many of alpha and beta each activation takes.
_ARGUMENTS = {
    "Affine": 2, "ScaledTanh": 2, "HardSigmoid": 2, "LeakyRelu": 1, "ThresholdedRelu": 1, "Elu": 1,
}  # fmt: skip


@native(RULES, "recurrence", ops.Rnn, ops.Gru, ops.Lstm)
def recurrence(site: Site[ops.Rnn | ops.Gru | ops.Lstm], *operands: Value) -> Outcome:
    op, (x, w, r, bias) = site.op, operands[:4]
    given = dict(zip(op.operand_names(), operands, strict=False))
    states = [given[name] for name in ("h0", "c0") if name in given]
    steps, batch, hidden = *x.shape[:2], states[0].shape[2]
    if not isinstance(hidden, int) or any(h.shape != (1, batch, hidden) for h in states):
        return None
    if dims.is_measured(steps):  # onnxruntime needs at least one step
        return None
    options: dict[str, Any] = {"activations": tuple(name for name, _, _ in op.activations)}
    for place, key in (1, "activation_alpha"), (2, "activation_beta"):
        if numbers := [a[place] for a in op.activations if _ARGUMENTS.get(a[0], 0) >= place]:
            options[key] = tuple(np.array(numbers, float).tolist())
    options |= {"clip": float(op.clip)} if op.clip else {}
    if isinstance(op, ops.Gru) and op.linear_before_reset:
        options["linear_before_reset"] = 1
    if isinstance(op, ops.Lstm) and op.input_forget:
        options["input_forget"] = 1
    lengths, peepholes = given.get("lengths"), given.get("peepholes")
    inputs = [
        x, *(ops.unsqueeze(matrix, 0) for matrix in (w, r, ops.flatten(bias))),
        lengths and ops.cast(ops.reshape(lengths, [batch]), I32),
        *states, *([ops.reshape(peepholes, (1, 3 * hidden))] if peepholes else []),
    ]  # fmt: skip
    types = [x.type.with_shape([steps, 1, batch, hidden]), *(h.type for h in states)]
    options |= {"hidden_size": hidden, "direction": "reverse" if op.reverse else "forward"}
    every, *last = operator(op.name.upper(), inputs, types, **options)
    return [ops.squeeze(every, 1), *last]


@rewrite("decompose", Composite)
def decompose(site: Site[Composite], *operands: Value) -> Outcome:
    return site.op.decompose(*operands)
