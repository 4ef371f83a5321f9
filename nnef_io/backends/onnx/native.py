"""The composites that go back to being one ONNX operator, where onnxruntime computes it rightly."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from nnef_io import ops
from nnef_io.backends.onnx.kernels import Operator
from nnef_io.backends.onnx.windows import padding_of, sliding
from nnef_io.ir import dims
from nnef_io.ir.composite import Composite
from nnef_io.ir.graph import Graph, Value
from nnef_io.ir.op import Op
from nnef_io.ir.rules import Outcome, Rule, Rules, Site
from nnef_io.ir.types import DTYPES, F16, F32, F64, I8, I16, I32, U8, U16, TensorType
from nnef_io.weights.tensors import DType

RULES = Rules()
_SINGLE = F16, F32
_LEVELS = I8, U8, I16, U16


def _native(
    name: str, *kinds: type[Op], of: Sequence[DType] = _SINGLE
) -> Callable[[Callable[..., Outcome]], Rule]:
    """A rule for the nodes whose first operand has one of these item types, and none is empty."""

    def register(function: Callable[..., Outcome]) -> Rule:
        def apply(site: Site[Op], *operands: Value) -> Outcome:
            fits = operands[0].dtype in of and not any(0 in x.shape for x in operands)
            return function(site, *operands) if fits else None

        return RULES.add(f"native-{name}", *kinds)(apply)

    return register


def operator(
    name: str, inputs: Sequence[Value | None], results: Sequence[TensorType], /, **attributes: Any
) -> tuple[Value, ...]:
    """The results of an ONNX operator. An input that is left out is None."""
    given = [x for x in inputs if x is not None]
    op = Operator(name, (*attributes.items(),), (*(x is not None for x in inputs),), (*results,))
    return given[0].builder.apply_all(op, *given)


def _as(site: Site[Op], name: str, /, *inputs: Value | None, **attributes: Any) -> Outcome:
    return operator(name, inputs, [y.type for y in site.node.outputs], **attributes)


def _alike(x: Value, *others: Value) -> bool:
    return all(other.dtype == x.dtype for other in others)


@_native(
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
    match op := site.op:
        case ops.LeakyRelu():
            return _as(site, "LeakyRelu", x, alpha=float(op.alpha))
        case ops.HardSigmoid():
            return _as(site, "HardSigmoid", x, alpha=float(op.alpha), beta=float(op.beta))
        case ops.Elu(gamma=1):
            return _as(site, "Elu", x, alpha=float(op.alpha))
        case ops.Elu():
            return _as(site, "Selu", x, alpha=float(op.alpha), gamma=float(op.gamma))
        case ops.Gelu():
            return _as(site, "Gelu", x, approximate="tanh" if op.approximate else "none")
    return _as(
        site, {"hard_swish": "HardSwish", "softplus": "Softplus", "mish": "Mish"}[op.name], x
    )


@_native("softmax", ops.Softmax, ops.LogSoftmax, of=(F16, F32, F64))
def softmax(site: Site[ops.Softmax | ops.LogSoftmax], x: Value) -> Outcome:
    axes, name = site.op.axes, "Softmax" if isinstance(site.op, ops.Softmax) else "LogSoftmax"
    if not axes or axes != tuple(range(axes[0], axes[-1] + 1)):
        return None
    if name == "LogSoftmax" and site.original.outputs[0] in site.analysis(_picked_from):
        return None  # onnxruntime rounds a result near 0 to 0, and a small loss is nothing else
    rows = ops.flatten(x, axes[0], axes[-1] + 1)
    return ops.reshape(operator(name, [rows], [rows.type], axis=axes[0])[0], x.shape)


def _picked_from(graph: Graph) -> set[Value]:
    """The tensors from which single items are taken, as a loss takes them."""
    found: set[Value] = set()
    for node in reversed(graph.nodes):
        moves = isinstance(node.op, ops.Reshape | ops.Transpose) and node.outputs[0] in found
        if moves or isinstance(node.op, ops.GatherElements):
            found.add(node.inputs[0])
    return found


@_native("layer-norm", ops.LayerNorm)
def layer_norm(site: Site[ops.LayerNorm], x: Value, *parameters: Value) -> Outcome:
    op, row = site.op, x.shape[site.op.axis :]
    if any(p.shape != (1,) * (p.rank - len(row)) + row or p.rank > x.rank for p in parameters):
        return None
    rows = [ops.reshape(p, row) for p in parameters]
    return _as(site, "LayerNormalization", x, *rows, axis=op.axis, epsilon=float(op.epsilon))


@_native("rms-norm", ops.RmsNorm)
def rms_norm(site: Site[ops.RmsNorm], x: Value) -> Outcome:
    op, ones = site.op, ops.full(1, x.shape[site.op.axis :], x)
    return _as(site, "RMSNormalization", x, ones, axis=op.axis, epsilon=float(op.epsilon))


@_native("channel-norm", ops.BatchNorm, ops.InstanceNorm, ops.GroupNorm)
def channel_norm(
    site: Site[ops.BatchNorm | ops.InstanceNorm | ops.GroupNorm], x: Value, *parameters: Value
) -> Outcome:
    op = site.op
    if x.rank < (2 if isinstance(op, ops.BatchNorm) else 3) or not _alike(x, *parameters):
        return None
    if any(p.type.size != x.shape[1] for p in parameters):
        return None
    vectors = [ops.reshape(p, x.shape[1:2]) for p in parameters]
    groups = {"num_groups": op.groups} if isinstance(op, ops.GroupNorm) else {}
    kind = {"batch_norm": "Batch", "instance_norm": "Instance", "group_norm": "Group"}[op.name]
    return _as(site, f"{kind}Normalization", x, *vectors, epsilon=float(op.epsilon), **groups)


@_native("lrn", ops.Lrn)
def lrn(site: Site[ops.Lrn], x: Value) -> Outcome:
    op = site.op
    if x.rank != 4 or op.size % 2 == 0 or op.alpha <= 0 or op.beta <= 0:
        return None
    numbers = {"alpha": float(op.alpha), "beta": float(op.beta), "bias": float(op.bias)}
    return _as(site, "LRN", x, size=op.size, **numbers)


def _quantization(
    site: Site[ops.Quantize | ops.Dequantize], name: str, x: Value, *parameters: Value
) -> Outcome:
    if all(p.type.size == 1 for p in parameters):
        return _as(site, name, x, *(ops.reshape(p, []) for p in parameters))
    axis, block = x.axis(site.op.axis), site.op.block
    if not block and all(p.type.size == x.shape[axis] for p in parameters):
        return _as(site, name, x, *map(ops.flatten, parameters), axis=axis)
    blocks = block and x.type.with_extent(axis, dims.ceil_divide(x.shape[axis], block)).shape
    if all(p.shape == blocks for p in parameters):
        return _as(site, name, x, *parameters, axis=axis, block_size=block)
    return None


@_native("quantize", ops.Quantize)
def quantize(site: Site[ops.Quantize], x: Value, scale: Value, zero: Value) -> Outcome:
    whole_range = (site.op.low, site.op.high) == (ops.lowest(zero.dtype), ops.highest(zero.dtype))
    if not (whole_range and zero.dtype in _LEVELS and _alike(x, scale)):
        return None
    return _quantization(site, "QuantizeLinear", x, scale, zero)


@_native("dequantize", ops.Dequantize, of=(*_LEVELS, I32))
def dequantize(site: Site[ops.Dequantize], x: Value, scale: Value, *zero: Value) -> Outcome:
    if scale.dtype != DTYPES[site.op.to] or scale.dtype not in _SINGLE or not _alike(x, *zero):
        return None
    if x.dtype == I32 and any(z.data is None or z.data.read().any() for z in zero):
        return None
    return _quantization(site, "DequantizeLinear", x, scale, *zero)


@_native("integer-matmul", ops.IntegerMatMul, of=(I8, U8))
def integer_matmul(site: Site[Op], a: Value, b: Value, a_zero: Value, b_zero: Value) -> Outcome:
    if b.dtype not in (I8, U8) or not (_alike(a, a_zero) and _alike(b, b_zero)):
        return None
    if a_zero.rank > 1 or a_zero.type.size != 1 or min(a.rank, b.rank) < 2:
        return None
    if b_zero.rank and (b.rank != 2 or b_zero.shape not in ((1,), b.shape[1:])):
        return None
    b_zero = ops.reshape(b_zero, []) if b_zero.type.size == 1 else b_zero
    return _as(site, "MatMulInteger", a, b, ops.reshape(a_zero, []), b_zero)


@_native("integer-conv", ops.IntegerConv, of=(I8, U8))
def integer_conv(
    site: Site[ops.IntegerConv], x: Value, w: Value, x_zero: Value, w_zero: Value
) -> Outcome:
    window = site.op.window
    if w.dtype not in (I8, U8) or not (_alike(x, x_zero) and _alike(w, w_zero)):
        return None
    crops = not all(dims.at_least(n, 0) for pair in window.padding for n in pair)
    if w_zero.type.size != 1 or crops or padding_of(window, x) is None:
        return None
    zeros = ops.reshape(x_zero, []), ops.reshape(w_zero, [])
    return _as(site, "ConvInteger", x, w, *zeros, group=site.op.groups, **sliding(window, x))


@_native("fft", ops.Fft, of=(F16, F32, F64))
def fft(site: Site[ops.Fft], x: Value) -> Outcome:
    """ONNX's inverse divides by the length. Ours is the transform with the parts swapped."""
    op, b = site.op, site.b

    def swapped(signal: Value) -> Value:
        return ops.gather(signal, b.constant([1, 0]), -1) if op.inverse else signal

    length = x.shape[op.axis]  # unless it is a power of two, onnxruntime loses three digits
    signal = x if isinstance(length, int) and length.bit_count() == 1 else ops.cast(x, F64)
    (y,) = operator("DFT", [swapped(signal), None, b.extents(op.axis)], [signal.type])
    return ops.cast(swapped(y), x.dtype)


@_native("grid-sample", ops.GridSample)
def grid_sample(site: Site[ops.GridSample], x: Value, grid: Value) -> Outcome:
    op = site.op
    if x.rank not in ((4,) if op.mode == "cubic" else (4, 5)) or not _alike(x, grid):
        return None
    options = {"mode": op.mode, "padding_mode": op.padding, "align_corners": op.align_corners}
    return _as(site, "GridSample", x, grid, **options)


@_native("resize", ops.Resize, of=(F16, F32, I8, U8, I32))
def resize(site: Site[ops.Resize], x: Value) -> Outcome:
    """Where the result is as large as `x`, onnxruntime copies that whatever the scales are."""
    op = site.op
    axes = list(zip(x.shape, op.sizes, op.scales, strict=True))
    moved = [i for i, (old, new, scale) in enumerate(axes) if old != new or scale not in (0, 1)]
    if op.coordinates.startswith("tf_") or any(x.shape[i] == op.sizes[i] for i in moved):
        return None
    if op.mode != "nearest":
        ranks = (2, 4) if op.mode == "cubic" else (2, 3, 4, 5)
        if x.dtype.kind != "f" or x.rank not in ranks or (x.rank > 3 and min(moved, default=2) < 2):
            return None
    amounts: tuple[Value | None, Value | None]
    if all(op.scales[i] == 0 for i in moved):
        amounts = None, site.b.extents(op.sizes)
    elif all(op.scales[i] and _scales_to(x, i, op.scales[i]) == op.sizes[i] for i in moved):
        amounts = site.b.constant([scale or 1 for scale in op.scales], F32), None
    else:
        return None
    options: dict[str, Any] = {"nearest_mode": op.rounding}
    if op.mode != "nearest":
        options = {"antialias": op.antialias, "cubic_coeff_a": float(op.cubic_a)}
        # A linear kernel that is not widened gives the same with and without what lies outside.
        options["exclude_outside"] = op.exclude_outside and (op.antialias or op.mode == "cubic")
    options["coordinate_transformation_mode"] = op.coordinates
    return _as(site, "Resize", x, None, *amounts, mode=op.mode, **options)


def _scales_to(x: Value, axis: int, scale: float) -> dims.Dim | None:
    """The extent that a scale gives, where the checker and onnxruntime round alike."""
    extent, old = ops.scaled_extent(x, axis, scale), x.shape[axis]
    rounds_apart = isinstance(old, int) and int(old * float(np.float32(scale))) != extent
    return None if rounds_apart else extent


# How many of alpha and beta each activation takes.
_ARGUMENTS = {
    "Affine": 2, "ScaledTanh": 2, "HardSigmoid": 2, "LeakyRelu": 1, "ThresholdedRelu": 1, "Elu": 1,
}  # fmt: skip


@_native("recurrence", ops.Rnn, ops.Gru, ops.Lstm)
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
    options |= {key: 1 for key in ("linear_before_reset", "input_forget") if getattr(op, key, 0)}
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


@RULES.add("decompose", Composite)
def decompose(site: Site[Composite], *operands: Value) -> Outcome:
    return site.op.decompose(*operands)
