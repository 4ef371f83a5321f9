"""The composites that go back to being one ONNX operator, where onnxruntime computes it rightly."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from nnef_io import ops
from nnef_io.backends.onnx.draft import Wire
from nnef_io.backends.onnx.spellings import Spelled, sliding, trimmed
from nnef_io.backends.onnx.windows import padding_of
from nnef_io.ir import dims
from nnef_io.ir.graph import Node, Value
from nnef_io.ir.op import Op
from nnef_io.ir.types import DTYPES, F16, F32, F64, I8, I16, I32, U8, U16
from nnef_io.weights.tensors import DType

if TYPE_CHECKING:
    from nnef_io.backends.onnx.scope import Scope

_Rule = Callable[..., Spelled | None]
_RULES: dict[type[Op], tuple[_Rule, Sequence[DType]]] = {}
_SINGLE = F16, F32
_LEVELS = I8, U8, I16, U16


def _native(*kinds: type[Op], of: Sequence[DType] = _SINGLE) -> Callable[[_Rule], _Rule]:
    """Register a rule for the operations whose first operand has one of these item types."""

    def register(rule: _Rule) -> _Rule:
        _RULES.update(dict.fromkeys(kinds, (rule, of)))
        return rule

    return register


def native(s: Scope, node: Node) -> Spelled | None:
    """The results of a composite, unless it must be decomposed."""
    if type(node.op) not in _RULES or any(0 in x.shape for x in (*node.inputs, *node.outputs)):
        return None
    if isinstance(node.op, ops.LogSoftmax) and node.outputs[0] in s.picked_from:
        return None  # onnxruntime rounds a result near 0 to 0, and a small loss is nothing else
    rule, types = _RULES[type(node.op)]
    return rule(s, node.op, *node.inputs) if node.inputs[0].dtype in types else None


def _alike(x: Value, *others: Value) -> bool:
    return all(other.dtype == x.dtype for other in others)


@_native(ops.LeakyRelu, ops.HardSigmoid, ops.HardSwish, ops.Softplus, ops.Mish)
def _activation(s: Scope, op: Op, x: Value) -> Wire:
    return s.emit(type(op).__name__, x, **{key: float(n) for key, n in vars(op).items()})


@_native(ops.Elu)
def _elu(s: Scope, op: ops.Elu, x: Value) -> Wire:
    if op.gamma == 1:
        return s.emit("Elu", x, alpha=float(op.alpha))
    return s.emit("Selu", x, alpha=float(op.alpha), gamma=float(op.gamma))


@_native(ops.Gelu)
def _gelu(s: Scope, op: ops.Gelu, x: Value) -> Wire:
    return s.emit("Gelu", x, approximate="tanh" if op.approximate else "none")


@_native(ops.Softmax, ops.LogSoftmax, of=(F16, F32, F64))
def _softmax(s: Scope, op: ops.Softmax | ops.LogSoftmax, x: Value) -> Wire | None:
    if not op.axes or op.axes != tuple(range(op.axes[0], op.axes[-1] + 1)):
        return None
    first, stop = op.axes[0], op.axes[-1] + 1
    rows = s.reshaped(x, (*x.shape[:first], dims.product(x.shape[first:stop]), *x.shape[stop:]))
    y = s.emit(type(op).__name__, rows, axis=first)
    return y if len(op.axes) == 1 else s.reshaped(y, x.shape)


@_native(ops.LayerNorm)
def _layer_norm(s: Scope, op: ops.LayerNorm, x: Value, *parameters: Value) -> Wire | None:
    row = x.shape[op.axis :]
    if any(p.shape != (1,) * (p.rank - len(row)) + row or p.rank > x.rank for p in parameters):
        return None
    rows = [s.reshaped(p, row) for p in parameters]
    return s.emit("LayerNormalization", x, *rows, axis=op.axis, epsilon=float(op.epsilon))


@_native(ops.RmsNorm)
def _rms_norm(s: Scope, op: ops.RmsNorm, x: Value) -> Wire | None:
    if s.draws_numbers:  # onnxruntime has no random operators at the opset that this one needs
        return None
    s.opset = 23
    ones = s.emit("Expand", s.literal(1, x.dtype), s.sizes.vector(x.shape[op.axis :]))
    return s.emit("RMSNormalization", x, ones, axis=op.axis, epsilon=float(op.epsilon))


@_native(ops.BatchNorm, ops.InstanceNorm, ops.GroupNorm)
def _channel_norm(
    s: Scope, op: ops.BatchNorm | ops.InstanceNorm | ops.GroupNorm, x: Value, *parameters: Value
) -> Wire | None:
    if x.rank < (2 if isinstance(op, ops.BatchNorm) else 3) or not _alike(x, *parameters):
        return None
    if any(p.type.size != x.shape[1] for p in parameters):
        return None
    vectors = [s.reshaped(p, x.shape[1:2]) for p in parameters]
    groups = {"num_groups": op.groups} if isinstance(op, ops.GroupNorm) else {}
    operator = f"{type(op).__name__}alization"
    return s.emit(operator, x, *vectors, epsilon=float(op.epsilon), **groups)


@_native(ops.Lrn)
def _lrn(s: Scope, op: ops.Lrn, x: Value) -> Wire | None:
    if x.rank != 4 or op.size % 2 == 0 or op.alpha <= 0 or op.beta <= 0:
        return None
    numbers = {"alpha": float(op.alpha), "beta": float(op.beta), "bias": float(op.bias)}
    return s.emit("LRN", x, size=op.size, **numbers)


def _quantization(
    s: Scope, operator: str, op: ops.Quantize | ops.Dequantize, x: Value, *parameters: Value
) -> Wire | None:
    if all(p.type.size == 1 for p in parameters):
        return s.emit(operator, x, *(s.reshaped(p, []) for p in parameters))
    axis = x.axis(op.axis)
    if not op.block and all(p.type.size == x.shape[axis] for p in parameters):
        return s.emit(operator, x, *(s.reshaped(p, [x.shape[axis]]) for p in parameters), axis=axis)
    blocks = op.block and x.type.with_extent(axis, dims.ceil_divide(x.shape[axis], op.block)).shape
    if all(p.shape == blocks for p in parameters):
        return s.emit(operator, x, *parameters, axis=axis, block_size=op.block)
    return None


@_native(ops.Quantize)
def _quantize(s: Scope, op: ops.Quantize, x: Value, scale: Value, zero: Value) -> Wire | None:
    whole_range = (op.low, op.high) == (ops.lowest(zero.dtype), ops.highest(zero.dtype))
    if not (whole_range and zero.dtype in _LEVELS and _alike(x, scale)):
        return None
    return _quantization(s, "QuantizeLinear", op, x, scale, zero)


@_native(ops.Dequantize, of=(*_LEVELS, I32))
def _dequantize(s: Scope, op: ops.Dequantize, x: Value, scale: Value, *zero: Value) -> Wire | None:
    if scale.dtype != DTYPES[op.to] or scale.dtype not in _SINGLE or not _alike(x, *zero):
        return None
    if x.dtype == I32 and any(z.data is None or z.data.read().any() for z in zero):
        return None
    return _quantization(s, "DequantizeLinear", op, x, scale, *zero)


@_native(ops.IntegerMatMul, of=(I8, U8))
def _integer_matmul(
    s: Scope, op: Op, a: Value, b: Value, a_zero: Value, b_zero: Value
) -> Wire | None:
    if b.dtype not in (I8, U8) or not (_alike(a, a_zero) and _alike(b, b_zero)):
        return None
    if a_zero.rank > 1 or a_zero.type.size != 1 or min(a.rank, b.rank) < 2:
        return None
    if b_zero.rank and (b.rank != 2 or b_zero.shape not in ((1,), b.shape[1:])):
        return None
    return s.emit("MatMulInteger", a, b, s.reshaped(a_zero, []), trimmed(s, b_zero))


@_native(ops.IntegerConv, of=(I8, U8))
def _integer_conv(
    s: Scope, op: ops.IntegerConv, x: Value, w: Value, x_zero: Value, w_zero: Value
) -> Wire | None:
    if w.dtype not in (I8, U8) or not (_alike(x, x_zero) and _alike(w, w_zero)):
        return None
    crops = not all(dims.at_least(n, 0) for pair in op.window.padding for n in pair)
    if w_zero.type.size != 1 or crops or padding_of(op.window, x) is None:
        return None
    zeros = s.reshaped(x_zero, []), s.reshaped(w_zero, [])
    return s.emit("ConvInteger", x, w, *zeros, group=op.groups, **sliding(op.window, x))


@_native(ops.Fft, of=(F16, F32, F64))
def _fft(s: Scope, op: ops.Fft, x: Value) -> Wire:
    """ONNX's inverse divides by the length. Ours is the transform with the parts swapped."""

    def swapped(signal: Value | Wire) -> Wire:
        return s.emit("Gather", signal, s.literal([1, 0]), axis=-1)

    length = x.shape[op.axis]  # unless it is a power of two, onnxruntime loses three digits
    widen = x.dtype != F64 and not (isinstance(length, int) and length.bit_count() == 1)
    signal = s.emit("Cast", x, to=F64) if widen else x
    y = s.emit("DFT", swapped(signal) if op.inverse else signal, None, s.literal(op.axis))
    y = swapped(y) if op.inverse else y
    return s.emit("Cast", y, to=x.dtype) if widen else y


@_native(ops.GridSample)
def _grid_sample(s: Scope, op: ops.GridSample, x: Value, grid: Value) -> Wire | None:
    if x.rank not in ((4,) if op.mode == "cubic" else (4, 5)) or not _alike(x, grid):
        return None
    options = {"mode": op.mode, "padding_mode": op.padding, "align_corners": op.align_corners}
    return s.emit("GridSample", x, grid, **options)


@_native(ops.Resize, of=(F16, F32, I8, U8, I32))
def _resize(s: Scope, op: ops.Resize, x: Value) -> Wire | None:
    """Where the result is as large as `x`, onnxruntime copies that whatever the scales are."""
    axes = list(zip(x.shape, op.sizes, op.scales, strict=True))
    moved = [i for i, (old, new, scale) in enumerate(axes) if old != new or scale not in (0, 1)]
    if op.coordinates.startswith("tf_") or any(x.shape[i] == op.sizes[i] for i in moved):
        return None
    if op.mode != "nearest":
        ranks = (2, 4) if op.mode == "cubic" else (2, 3, 4, 5)
        if x.dtype.kind != "f" or x.rank not in ranks or (x.rank > 3 and min(moved, default=2) < 2):
            return None
    amounts: tuple[Wire | None, Wire | None]
    if all(op.scales[i] == 0 for i in moved):
        amounts = None, s.sizes.vector(op.sizes)
    elif all(op.scales[i] and _scales_to(x, i, op.scales[i]) == op.sizes[i] for i in moved):
        amounts = s.literal([scale or 1 for scale in op.scales], F32), None
    else:
        return None
    options: dict[str, Any] = {"nearest_mode": op.rounding}
    if op.mode != "nearest":
        options = {"antialias": op.antialias, "cubic_coeff_a": float(op.cubic_a)}
        # A linear kernel that is not widened gives the same with and without what lies outside.
        options["exclude_outside"] = op.exclude_outside and (op.antialias or op.mode == "cubic")
    options["coordinate_transformation_mode"] = op.coordinates
    return s.emit("Resize", x, None, *amounts, mode=op.mode, **options)


def _scales_to(x: Value, axis: int, scale: float) -> dims.Dim | None:
    """The extent that a scale gives, where the checker and onnxruntime round alike."""
    extent = ops.scaled_extent(x, axis, scale)
    old = x.shape[axis]
    return (
        None if isinstance(old, int) and int(old * float(np.float32(scale))) != extent else extent
    )


# How many of alpha and beta each activation takes.
_ARGUMENTS = {
    "Affine": 2, "ScaledTanh": 2, "HardSigmoid": 2, "LeakyRelu": 1, "ThresholdedRelu": 1, "Elu": 1,
}  # fmt: skip


@_native(ops.Rnn, ops.Gru, ops.Lstm)
def _recurrence(s: Scope, op: ops.Rnn | ops.Gru | ops.Lstm, *operands: Value) -> Spelled | None:
    given = dict(zip(op.operand_names(), operands, strict=False))
    x, w, r, bias = operands[:4]
    states = [given[name] for name in ("h0", "c0") if name in given]
    hidden = states[0].shape[2]
    if not isinstance(hidden, int) or any(h.shape != (1, x.shape[1], hidden) for h in states):
        return None
    if dims.is_measured(x.shape[0]):  # onnxruntime needs at least one step
        return None
    options: dict[str, Any] = {"activations": [name for name, _, _ in op.activations]}
    for place, key in (1, "activation_alpha"), (2, "activation_beta"):
        if numbers := [a[place] for a in op.activations if _ARGUMENTS.get(a[0], 0) >= place]:
            options[key] = np.array(numbers, float).tolist()
    options |= {"clip": float(op.clip)} if op.clip else {}
    options |= {key: 1 for key in ("linear_before_reset", "input_forget") if vars(op).get(key)}
    lengths, peepholes = given.get("lengths"), given.get("peepholes")
    every, *last = s.emit_all(
        1 + len(states), type(op).__name__.upper(),
        x, s.reshaped(w, (1, *w.shape)), s.reshaped(r, (1, *r.shape)),
        s.reshaped(bias, (1, bias.type.size)),
        lengths and s.emit("Cast", s.reshaped(lengths, [x.shape[1]]), to=I32),
        *states, *([s.reshaped(peepholes, (1, 3 * hidden))] if peepholes else []),
        hidden_size=hidden, direction="reverse" if op.reverse else "forward", **options,
    )  # fmt: skip
    return [s.emit("Squeeze", every, s.literal([1])), *last]
