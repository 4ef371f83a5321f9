"""For each pass, graphs that it must rewrite and graphs that it must leave alone."""

import math

import numpy as np

from nnef_io import ops
from nnef_io.ir.types import F16, F32, F64, I8, I16, I32, I64, U8
from tests.passes.support import NCHW, NHWC, N, window

T = ops.transpose


def pad2(x, amount=1, **options):
    return ops.pad(x, [(0, 0), (0, 0), (amount, 0), (amount, amount)], **options)


def dense(m, *shape, transpose_b=False, dtype=F32):
    x = m.x(*(shape or (N, 10)), dtype=dtype)
    return ops.matmul(x, m.w(10, 10, dtype=dtype), transpose_b=transpose_b)


def casts(m, first, *later):
    x = m.x(N, dtype=first) * 90
    for dtype in later:
        x = ops.cast(x, dtype)
    return x


def erf_gate(x, root=2**0.5):
    return ops.erf(x / root) + 1


def tanh_gelu(x, cubic=0.044715):
    return (x * 0.5) * (ops.tanh((x + x**3 * cubic) * math.sqrt(2 / math.pi)) + 1)


def mean(x, axes=(-1,)):
    return ops.reduce("mean", x, axes)


def centred(x, axes=(-1,)):
    return x - mean(x, axes)


def rms(x, axes=(-1,), epsilon=0.25):
    return x / ops.sqrt(mean(x**2, axes) + epsilon)


def repeated(x, axis=1, inner=True):
    """Each head twice in a row, or else all of them twice."""
    split = ops.unsqueeze(x, axis + inner)
    twice = ops.broadcast_to(split, split.type.with_extent(axis + inner, 2).shape)
    return ops.flatten(twice, axis, axis + 2)


def scores(m, keys):
    return ops.matmul(m.x(N, 6, 2, 4), keys, transpose_b=True)


def noise(m):
    return m.b.apply(ops.Random("normal", (0, 1), (100,), F32, seed=1))


def dequantized(m):
    return m.b.apply(ops.Dequantize(), m.w(10, 10, dtype=I8), m.w())


def tensorflow_block(m):
    """Two convolutions, a gate and a shortcut, each between the transposes that exporters add."""
    x = m.x(N, 5, 4, 6)
    y = T(m.conv(T(x, NCHW), padding=1), NHWC) * m.w(6) + m.w(6)
    y = ops.relu(y) * ops.tanh(mean(y, (1, 2)))
    padded = ops.pad(y, [(0, 0), (1, 1), (0, 2), (0, 0)])
    z = T(m.conv(T(padded, NCHW)), NHWC) + y
    return ops.narrow(ops.concat([z, y], 3), 2, 1, 3)


def around(m, function):
    return T(function(T(m.x(N, 3, 4, 5), NHWC)), NCHW)


# pass: {example: (builder, the operations that are left)}
FIRES = {
    "dead-code": {"unused": (lambda m: [ops.exp(x := m.x(N)), -x][1], "neg")},
    "cse": {
        "chain": (lambda m: ops.exp((x := m.x(N)) + 2) - ops.exp(x + 2), "add exp sub"),
        "two results": (
            lambda m: (ops.top_k(x := m.x(N, 4), 1, 2)[0], ops.top_k(x, 1, 2)[1]),
            "topk",
        ),
    },
    "fold": {
        "chain": (lambda m: m.x(9, 9) + ops.exp(T(m.w(9, 9) * m.w(9), (1, 0))), "add"),
        "narrowing cast": (lambda m: m.x(99, dtype=F16) + ops.cast(m.w(99), F16), "add"),
        "split": (lambda m: [m.x(99) + w for w in ops.split(m.w(198), 0, [99, 99])], "add add"),
        "composite": (lambda m: m.x(9, 9) + ops.softmax(m.w(9, 9), [1]), "add"),
        "two results": (lambda m: m.x(9, 9) + ops.top_k(m.w(9, 40), 1, 9)[0], "add"),
        "small part of a shared weight": (
            lambda m: (m.x(99) + (w := m.w(99)), m.x(3) + ops.narrow(w, 0, 0, 3)), "add add"),
    },
    "no-op": {
        "neutral": (lambda m: ops.exp((1 * (m.x(N) + 0) - 0) ** 1 / 1), "exp"),
        "whole graph": (lambda m: m.x(N) * 1, ""),
        "inverse": (lambda m: ops.exp(ops.reverse(ops.reverse(m.x(N), 0), 0)), "exp"),
        "idempotent": (lambda m: ops.relu(ops.relu(m.x(N))), "relu"),
        "same type": (lambda m: ops.exp(m.b.apply(ops.Cast(F32), m.x(N))), "exp"),
        "choice": (lambda m: ops.where(m.b.constant(False), m.x(N), m.x(1)), "broadcast"),
        "broadcast": (lambda m: ops.broadcast_to(m.x(1, 4), (N, 4)) - m.x(N, 1), "sub"),
    },
    "merge-reshapes": {
        "two": (lambda m: ops.flatten(ops.reshape(m.x(N, 6), (N, 2, 3))), "reshape"),
        "unit axis moved": (lambda m: ops.flatten(T(m.x(N, 1, 6), (0, 2, 1))), "reshape"),
        "and back": (lambda m: -ops.reshape(ops.flatten(m.x(N, 6)), (N, 6)), "neg"),
    },
    "merge-slices": {
        "strided": (
            lambda m: ops.narrow(ops.narrow(m.x(N, 30), 1, 2, 29, 2), 1, 1, 12, 3), "slice"),
    },
    "merge-casts": {
        "and back": (lambda m: casts(m, F16, F32, F16), "mul"),
        "wrapping": (lambda m: casts(m, I16, I64, I8), "mul cast"),
        "through a float": (lambda m: casts(m, U8, F32, I32), "mul cast"),
    },
    "transpose": {
        "twice": (lambda m: T(T(m.x(N, 3, 4, 5), NHWC), NHWC), "transpose"),
        "constant": (lambda m: around(m, lambda y: ops.relu(y) + m.w(4, 5, 3)), "relu add"),
        "reduce": (lambda m: around(m, lambda y: mean(y, (1, 3))), "mean"),
        "argmax": (lambda m: around(m, lambda y: ops.arg_reduce("max", y, 3)), "max"),
        "pad": (lambda m: around(m, pad2), "pad"),
        "slice": (lambda m: around(m, lambda y: ops.narrow(y, 1, 1, 3)), "slice"),
        "concat": (lambda m: around(m, lambda y: ops.concat([y, -y], 3)), "neg concat"),
        "quantize": (
            lambda m: around(m, lambda y: m.b.apply(
                ops.Quantize(-128, 127, axis=-1), y, abs(m.w(3)), m.w(3, dtype=I8))),
            "quantize",
        ),
        "two inputs": (lambda m: T(m.x(N, 4), (1, 0)) + T(m.x(N, 4), (1, 0)), "add transpose"),
        "factor": (lambda m: ops.matmul(T(m.x(4, N), (1, 0)), T(m.x(5, 4), (1, 0))), "matmul"),
        "tensorflow": (
            tensorflow_block,
            "transpose conv relu mean tanh mul conv add concat slice transpose",
        ),
    },
    "layer-norm": {
        "bert": (lambda m: rms(centred(m.x(N, 8))) * m.w(8) + m.w(8), "layer_norm"),
        "plain": (lambda m: rms(centred(m.x(N, 3, 8), (1, 2)), (1, 2)), "layer_norm"),
        "centred twice": (
            lambda m: centred(x := m.x(N, 8)) / ops.sqrt(mean(centred(x) * centred(x)) + 0.5),
            "layer_norm",
        ),
        "scale of another shape": (
            lambda m: rms(centred(m.x(8, 8))) * m.w(8, 1), "layer_norm mul"),
    },
    "rms-norm": {
        "quotient": (lambda m: rms(m.x(N, 8)) * m.w(8), "rms_norm mul"),
        "reciprocal": (lambda m: 1 / ops.sqrt(mean((x := m.x(N, 8)) * x) + 0.5) * x, "rms_norm"),
        "power": (lambda m: (x := m.x(N, 8)) * mean(x * x) ** -0.5, "rms_norm"),
    },
    "gelu": {
        "half last": (lambda m: (x := m.x(N, 8)) * erf_gate(x) * 0.5, "gelu"),
        "half first": (lambda m: erf_gate(x := m.x(N, 8)) * (x / 2), "gelu"),
        "half inside": (
            lambda m: (x := m.x(N, 8)) * (ops.erf(x * 0.5**0.5) * 0.5 + 0.5), "gelu"),
        "half precision": (lambda m: (x := m.x(N, 8, dtype=F16)) * (erf_gate(x) * 0.5), "gelu"),
        "tanh": (lambda m: tanh_gelu(m.x(N, 8)), "gelu"),
        "factored tanh": (
            lambda m: (x := m.x(N)) / 2 * (1 + ops.tanh(x * 0.797885 * (1 + 0.044715 * x * x))),
            "gelu",
        ),
    },
    "silu": {"gate first": (lambda m: ops.sigmoid(x := m.x(N, 8)) * x, "silu")},
    "pad-conv": {
        "plain": (lambda m: m.conv(pad2(m.x(N, 6, 5, 5)), padding=1), "conv"),
        "depthwise": (lambda m: m.conv(pad2(m.x(1, 6, N, 5)), groups=6), "conv"),
        "transposed": (lambda m: m.deconv(pad2(m.x(N, 6, 3, 3)), padding=2), "deconv"),
    },
    "conv-bn": {
        "plain": (lambda m: m.bn(m.conv()), "conv"),
        "no bias": (lambda m: m.bn(m.conv(bias=False)), "conv"),
        "grouped": (lambda m: m.bn(m.conv(out=4, groups=2)), "conv"),
        "depthwise": (lambda m: m.bn(m.conv(out=12, groups=6)), "conv"),
        "transposed": (lambda m: m.bn(m.deconv()), "deconv"),
        "transposed and grouped": (lambda m: m.bn(m.deconv(groups=3)), "deconv"),
    },
    "conv-mul": {
        "channels": (lambda m: m.w(6, 1, 1) * m.conv(groups=3), "conv"),
        "scalar": (lambda m: m.conv(bias=False) * 3 / 4, "conv"),
        "channels last": (
            lambda m: T(m.conv(padding=1), NHWC) * m.w(6) + m.w(1, 1, 1, 6),
            "conv transpose",
        ),
        "transposed": (lambda m: m.deconv(groups=2) * m.w(4, 1, 1), "deconv"),
    },
    "conv-add": {
        "channels": (lambda m: m.w(6, 1, 1) + m.conv(bias=False) - 2, "conv"),
        "run-time weights": (lambda m: m.conv(w=m.x(6, 6, 3, 3)) + m.w(6, 1, 1), "conv"),
        "transposed": (lambda m: m.deconv(groups=2) + m.w(4, 1, 1), "deconv"),
    },
    "matmul-bn": {
        "plain": (lambda m: m.bn(dense(m)), "matmul add"),
        "gemm": (lambda m: m.bn(dense(m, transpose_b=True) + m.w(10)), "matmul add"),
    },
    "matmul-mul": {
        "columns": (lambda m: dense(m, N, 10, 10) * m.w(10), "matmul"),
        "double precision": (lambda m: dense(m, dtype=F64) * m.w(10, dtype=F64), "matmul"),
        "gemm": (lambda m: (dense(m, transpose_b=True) + 2) * m.w(10), "matmul add"),
    },
    "matmul-add": {"two biases": (lambda m: dense(m) + m.w(10) - m.w(10), "matmul add")},
    "matmul-scales": {
        "both": (lambda m: ops.matmul(m.x(N, 4) * 0.5, 0.25 * m.x(4, N)), "mul matmul"),
    },
    "grouped-heads": {
        "keys": (lambda m: scores(m, repeated(m.x(N, 3, N, 4))), "reshape matmul reshape"),
        "one head": (
            lambda m: scores(m, ops.broadcast_to(m.x(N, 1, 5, 4), (N, 6, 5, 4))),
            "reshape matmul reshape",
        ),
        "positions first": (
            lambda m: scores(m, T(repeated(m.x(N, 5, 3, 4), 2), (0, 2, 1, 3)) / 3),
            "transpose div reshape matmul reshape",
        ),
        "merged with the batch": (
            lambda m: ops.matmul(m.x(12, 2, 5), ops.flatten(repeated(m.x(2, 3, 5, 4)), 0, 2)),
            "reshape reshape matmul reshape",
        ),
    },
}  # fmt: skip

# pass: {example: (builder, part of the reason that is logged, if the pass sees a pattern)}
DECLINES = {
    "dead-code": {"measured": (lambda m: ops.full(1, ops.measure(m.x(dtype=U8)), m.x(1)), "")},
    "cse": {
        "random": (lambda m: noise(m) - noise(m), ""),
        "other constant": (lambda m: ((x := m.x(N)) * 0.0, x * -0.0), ""),
        "other order": (lambda m: ((x := m.x(N)) - (y := m.x(N)), y - x), ""),
    },
    "fold": {
        "broadcast": (lambda m: ops.broadcast_to(m.w(9), (99, 9)), "larger"),
        "half precision cast up": (lambda m: ops.cast(m.w(99, dtype=F16), F32), "larger"),
        "bytes cast up": (lambda m: ops.cast(m.w(99, dtype=I8), F32) * 0.1, "larger"),
        "tied": (lambda m: (m.x(9, 9) + (w := m.w(9, 9)), T(w, (1, 0))), "larger"),
        "tied by a view": (lambda m: (m.x(81) + ops.flatten(w := m.w(9, 9)), -w), "larger"),
        "overlapping slices": (
            lambda m: (ops.narrow(w := m.w(99), 0, 0, 80), ops.narrow(w, 0, 9, 99)), "larger"),
        "dequantize": (dequantized, "stay quantized"),
        "random": (noise, ""),
        "symbolic": (lambda m: m.x(1) + ops.tile(m.w(99), [m.x(N).shape[0]]), ""),
    },
    "no-op": {
        "subtracted from zero": (lambda m: 0 - m.x(N), ""),
        "reciprocal": (lambda m: 1 / m.x(N), ""),
        "widening zeros": (lambda m: m.x(N, 1) + m.b.constant(np.zeros(4), F32), ""),
        "needed broadcast": (lambda m: ops.broadcast_to(m.x(1, N), (4, N)) + m.x(1, N), ""),
        "other axis": (lambda m: ops.reverse(ops.reverse(m.x(N, 4), 0), 1), ""),
        "checks": (lambda m: ops.require(ops.coerce(m.x(N), 0, 3), m.x() < 9, "too large"), ""),
    },
    "merge-reshapes": {
        "transpose between": (
            lambda m: ops.flatten(T(ops.reshape(m.x(N, 6), (N, 2, 3)), (0, 2, 1))), ""),
    },
    "merge-slices": {
        "other axis": (lambda m: ops.narrow(ops.narrow(m.x(9, 9), 1, 2, 8), 0, 1, 3), ""),
        "symbolic": (lambda m: ops.narrow(ops.narrow(m.x(N), 0, 0, 3), 0, 0, 1), "checked"),
    },
    "merge-casts": {
        "rounding": (lambda m: casts(m, F32, F16, F32), "changes some values"),
        "truncating": (lambda m: casts(m, F32, I64, F32), "changes some values"),
        "long integer": (lambda m: casts(m, I64, F64, I64), "changes some values"),
        "saturating": (lambda m: casts(m, I16, F32, I8), "saturates"),
    },
    "transpose": {
        "no gain": (lambda m: ops.relu(T(m.x(N, 4), (1, 0))), "fewer"),
        "other layout": (
            lambda m: around(m, lambda y: y + m.x(N, 4, 5, 3) + m.x(N, 4, 5, 3)), "fewer"),
        "outputs": (
            lambda m: (-(y := T(m.x(N, 4), (1, 0))), abs(y), T(ops.exp(y), (1, 0))), "fewer"),
    },
    "layer-norm": {
        "other axes": (lambda m: rms(centred(m.x(N, 3, 8), (1,)), (1,)), "not the last"),
        "centred output": (lambda m: (y := centred(m.x(N, 8)), rms(y)), "elsewhere"),
        "mean of another": (lambda m: rms(m.x(N, 8) - mean(m.x(N, 8))), ""),
        "mean on another axis": (lambda m: rms(centred(m.x(8, 8), (0,))), ""),
    },
    "rms-norm": {
        "other axes": (lambda m: rms(m.x(N, 3, 8), (1,)), "not the last"),
        "shared root": (lambda m: (r := ops.sqrt(mean((x := m.x(N, 8)) * x)), x / r), "elsewhere"),
        "epsilon outside": (lambda m: (x := m.x(N, 8)) / (ops.sqrt(mean(x * x)) + 0.5), ""),
        "vector epsilon": (lambda m: rms(m.x(8, 8), epsilon=abs(m.w(8, 1))), ""),
        "of another": (lambda m: m.x(N, 8) / ops.sqrt(mean(m.x(N, 8) ** 2)), ""),
    },
    "gelu": {
        "other root": (lambda m: (x := m.x(N, 8)) * erf_gate(x, 1.41) * 0.5, "coefficients"),
        "other cubic": (lambda m: tanh_gelu(m.x(N, 8), 0.0447), "coefficients"),
        "other half": (lambda m: (x := m.x(N, 8)) * erf_gate(x) * 0.51, ""),
        "other gate": (lambda m: m.x(N, 8) * erf_gate(m.x(N, 8)) * 0.5, "coefficients"),
        "shared gate": (
            lambda m: (e := ops.erf((x := m.x(N, 8)) * 0.5**0.5), x * (e + 1) * 0.5), "elsewhere"),
    },
    "silu": {
        "other gate": (lambda m: m.x(N) * ops.sigmoid(m.x(N)), ""),
        "shared gate": (lambda m: (g := ops.sigmoid(x := m.x(N)), x * g), "elsewhere"),
    },
    "pad-conv": {
        "ones": (lambda m: m.conv(pad2(m.x(N, 6, 5, 5), value=1)), "not zeros"),
        "reflection": (lambda m: m.conv(pad2(m.x(N, 6, 5, 5), mode="reflect")), "not zeros"),
        "channels": (lambda m: m.conv(ops.pad_axis(m.x(N, 5, 5, 5), 1, 1, 0)), "channels"),
        "shared": (lambda m: (y := pad2(m.x(N, 6, 5, 5)), m.conv(y)), "elsewhere"),
        "wide": (lambda m: m.conv(pad2(m.x(N, 6, 5, 5), 3)), "nothing but padding"),
        "transposed": (lambda m: m.deconv(pad2(m.x(N, 6, 3, 3)), padding=1), "nothing but"),
        "max pool": (lambda m: ops.pool("max", pad2(m.x(N, 6, 5, 5)), window()), ""),
    },
    "conv-bn": {
        "second consumer": (lambda m: m.bn(y := m.conv()) + y, "elsewhere"),
        "output": (lambda m: (m.bn(y := m.conv()), y), "elsewhere"),
        "shared weight": (lambda m: m.bn(m.conv(w=(w := m.w(6, 6, 3, 3)))) + m.conv(w=w), "shared"),
        "half precision": (lambda m: m.bn(m.conv(m.x(N, 6, 4, 4, dtype=F16))), "float32"),
        "run-time weights": (lambda m: m.bn(m.conv(w=m.x(6, 6, 3, 3))), "not constant"),
        "negative variance": (lambda m: m.bn(m.conv(), epsilon=-2.0), "not finite"),
    },
    "conv-mul": {
        "columns": (lambda m: m.conv(padding=1) * m.w(6), "per output channel"),
        "batch": (lambda m: m.conv(m.x(1, 6, 4, 4)) * m.w(2, 6, 1, 1), "per output channel"),
        "more channels": (lambda m: m.conv(out=1) * m.w(6, 1, 1), "per output channel"),
        "channels last": (lambda m: T(m.conv(padding=1), NHWC) * m.w(6, 1), "per output channel"),
        "infinite": (lambda m: m.conv() * math.inf, "not finite"),
        "huge": (lambda m: m.conv(m.x(N, 6, 4, 4) * 1e-30) * 3e38, "extreme"),
        "half precision": (lambda m: m.conv(m.x(N, 6, 4, 4, dtype=F16) * 1e-3) * 6e4, "float32"),
        "inexact divisor": (lambda m: m.conv() / 3, "exact reciprocal"),
        "dividend": (lambda m: 2 / m.conv(), ""),
    },
    "conv-add": {
        "rows": (lambda m: m.conv(padding=1) + m.w(6, 1), "per output channel"),
        "output": (lambda m: ((y := m.conv()) + 2, y), "elsewhere"),
        "minuend": (lambda m: 2 - m.conv(), ""),
        "rounding": (lambda m: m.conv() + 1.5 * 2**23 - 1.5 * 2**23, "extreme"),
    },
    "matmul-bn": {"rows": (lambda m: m.bn(dense(m, N, 10, 10)), "normalized axis")},
    "matmul-mul": {
        "rows": (lambda m: dense(m, 10, 10) * m.w(10, 1), "per output channel"),
        "shared product": (lambda m: (y := dense(m), (y + m.w(10)) * 3), "elsewhere"),
        "integers": (lambda m: dense(m, dtype=I32) * 3, "float32"),
        "bias for rows": (lambda m: (dense(m, 10, 10) + m.w(10, 1)) * m.w(10), ""),
    },
    "matmul-scales": {
        "large": (lambda m: ops.matmul(m.x(N, 4) * 1e30, m.x(4, N) * 1e-30), ""),
        "shared": (lambda m: (ops.matmul(m.x(N, 4) * 0.5, k := m.x(4, N) * 0.5), k), "elsewhere"),
    },
    "grouped-heads": {
        "tiled": (lambda m: scores(m, repeated(m.x(N, 3, 5, 4), inner=False)), ""),
        "positions": (lambda m: scores(m, repeated(m.x(N, 6, 5, 4), 2)), ""),
        "scaled by head": (lambda m: scores(m, repeated(m.x(N, 3, 5, 4)) * m.w(6, 1, 1)), ""),
    },
    "matmul-add": {
        "scalars": (lambda m: (m.x() + 2 + 3) * 4, ""),
        "rows": (lambda m: dense(m, 10, 10) + m.w(10) + m.w(10, 1), "per output channel"),
        "widening": (lambda m: dense(m, 1, 10) + m.w(10) + m.w(3, 10), "per output channel"),
    },
}  # fmt: skip
