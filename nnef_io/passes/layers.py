"""Folds the operations around a convolution or a matmul into its weights, bias and padding."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from nnef_io import ops
from nnef_io.ir.graph import Node, Value
from nnef_io.ir.op import Op
from nnef_io.ir.rules import Declined, Outcome, Rule, Site, rewrite
from nnef_io.ir.types import F32, F64
from nnef_io.ops.elementwise import ADD, DIV, MUL, SUB
from nnef_io.passes.fold import too_costly
from nnef_io.passes.patterns import SHARED, beside_constant
from nnef_io.weights.tensors import Array, Elementwise, InMemory

_MAX_SCALE = 2.0**40  # a larger factor, or its reciprocal, could take weights out of f32's range
_MAX_SHIFT = 2.0**14  # `x + big - big` is a way to round, which must not be cancelled


@dataclass
class Layer:
    """A convolution and any transpose after it, or a matmul and any constant added to it."""

    node: Node
    result: Value
    bias: Value | None
    axis: int  # the result's channel axis
    transpose: ops.Transpose | None = None

    @property
    def is_matmul(self) -> bool:
        return isinstance(self.node.op, ops.MatMul)

    def per_channel(self, constant: Value) -> Array | None:
        """Return a constant as one number per channel, or None if it varies along another axis."""
        channels, own = self.result.shape[self.axis], constant.shape[self.axis]
        if not isinstance(channels, int) or own not in (1, channels) or own != constant.type.size:
            return None
        return np.broadcast_to(_numbers(constant), channels)

    def refusal(self, site: Site[Op]) -> Declined | None:
        if site.uses(self.result) > 1 or site.uses(self.node.outputs[0]) > 1:
            return SHARED
        if self.result.dtype not in (F32, F64):
            return Declined("only float32 and float64 have enough range and precision")
        if self.bias is not None and not self.bias.is_constant:
            return Declined("the bias is not constant")
        if 0 in self.result.shape or not isinstance(self.result.shape[self.axis], int):
            return Declined("the number of channels is not fixed, or the result is empty")
        return None

    def affine(
        self, site: Site[Op], scale: Array | None, shift: Array | None, name: str
    ) -> Outcome:
        """Rebuild the layer to compute `result * scale + shift`. A new bias is called `name`."""
        x, weights = self.node.inputs[:2]
        bias = None if self.bias is None else _numbers(self.bias)
        if scale is not None:
            scaled = self._scaled(site, weights, scale)
            if isinstance(scaled, Declined):
                return scaled
            weights, bias = scaled, None if bias is None else bias * scale
        if shift is not None:
            bias = shift if bias is None else bias + shift
        b, biases = x.builder, []
        if bias is not None:
            if not (np.abs(bias) <= np.finfo(x.dtype).max).all():
                return Declined("the bias would not be finite")
            biases = [b.constant(bias[None], x.dtype, self.bias.name if self.bias else name)]
        b.origin = self.node.origin
        if not self.is_matmul:
            y = b.apply(self.node.op, x, weights, *biases)
            return b.apply(self.transpose, y) if self.transpose else y
        matmul = self.node.outputs[0] if scale is None else b.apply(self.node.op, x, weights)
        return matmul + biases[0] if biases else matmul

    def _scaled(self, site: Site[Op], weights: Value, scale: Array) -> Value | Declined:
        if weights.data is None:
            return Declined("the weights are not constant")
        if site.uses(weights) > 1:
            return Declined("the weights are shared, and would be stored twice")
        op, shape = self.node.op, weights.data.shape
        if isinstance(op, ops.Deconv):
            view = (op.groups, shape[0] // op.groups, shape[1], math.prod(shape[2:]))
            factors = scale.reshape(op.groups, 1, -1, 1)
        else:
            axis = len(shape) - 1 - op.transpose_b if isinstance(op, ops.MatMul) else 0
            view = (math.prod(shape[:axis]), 1, shape[axis], math.prod(shape[axis + 1 :]))
            factors = scale.reshape(1, 1, -1, 1)
        sources = [weights.data.reshaped(view), InMemory(factors.astype(weights.dtype))]
        recipe = Elementwise(np.multiply, sources, weights.dtype, view)
        scaled = weights.builder.constant(recipe.reshaped(shape), name=weights.name)
        return too_costly(recipe, sources) or scaled


def _numbers(constant: Value) -> Array:
    assert constant.data is not None
    return constant.data.read().reshape(-1).astype(F64)


def _convolution(y: Value) -> Layer | None:
    node = y.producer
    transpose = node.op if node and isinstance(node.op, ops.Transpose) else None
    node = node.inputs[0].producer if node and transpose else node
    if node is None or not isinstance(node.op, ops.Conv | ops.Deconv):
        return None
    bias = node.inputs[2] if len(node.inputs) > 2 else None
    return Layer(node, y, bias, transpose.axes.index(1) if transpose else 1, transpose)


def _matmul(y: Value) -> Layer | None:
    node, bias = y.producer, None
    if node is not None and node.op == ADD:
        matmul, bias = beside_constant(*node.inputs)
        if bias.data is None or matmul.type != y.type or any(n != 1 for n in bias.shape[:-1]):
            return None
        node = matmul.producer
    if node is None or not isinstance(node.op, ops.MatMul) or not node.inputs[1].is_constant:
        return None
    return Layer(node, y, bias, y.rank - 1)


def _multiplied(site: Site[Op], layer: Layer, constant: Value) -> Outcome:
    """layer(x, w, bias) * s  ->  layer(x, w * s, bias * s)"""
    scale = layer.per_channel(constant)
    if scale is None:
        return Declined("the scale is not one number per output channel")
    sizes = np.abs(scale[scale != 0])
    if not ((sizes <= _MAX_SCALE) & (sizes >= 1 / _MAX_SCALE)).all():
        return Declined("the scale is extreme, or not finite")
    if site.op == DIV:
        if not (np.abs(np.frexp(scale)[0]) == 0.5).all():
            return Declined("the divisor has no exact reciprocal")
        scale = 1 / scale
    return layer.affine(site, scale, None, "")


def _shifted(site: Site[Op], layer: Layer, constant: Value) -> Outcome:
    """layer(x, w, bias) + c  ->  layer(x, w, bias + c)"""
    shift = layer.per_channel(constant)
    if shift is None:
        return Declined("the addend is not one number per output channel")
    if not (np.abs(shift) <= _MAX_SHIFT).all():
        return Declined("the addend is extreme, or not finite")
    return layer.affine(site, None, -shift if site.op == SUB else shift, constant.name)


def _arithmetic(
    name: str,
    find: Callable[[Value], Layer | None],
    fuse: Callable[[Site[Op], Layer, Value], Outcome],
    *roots: ops.Binary,
) -> Rule:
    """Make a rule that folds a constant operand, by `fuse`, into the layer that `find` matches."""

    def apply(site: Site[Op], y: Value, constant: Value) -> Outcome:
        if y.data is not None and site.op in (ADD, MUL):
            y, constant = constant, y
        if constant.data is None or (layer := find(y)) is None:
            return None
        return layer.refusal(site) or fuse(site, layer, constant)

    return Rule(name, roots, apply)


def _biased_matmul(y: Value) -> Layer | None:
    """Match a matmul that has a bias, since an addend can only be folded into an existing one."""
    return _matmul(y) if y.producer is not None and y.producer.op == ADD else None


def _batch_norm(name: str, find: Callable[[Value], Layer | None]) -> Rule:
    def apply(site: Site[Op], y: Value, *parameters: Value) -> Outcome:
        op, layer = site.op, find(y)
        assert isinstance(op, ops.BatchNorm)
        if layer is None:
            return None
        if refusal := layer.refusal(site):
            return refusal
        if layer.axis != 1:
            return Declined("the normalized axis is not that of the output channels")
        if not all(p.is_constant and p.type.size == y.shape[1] for p in parameters):
            return Declined("the statistics are not one constant per channel")
        gain, offset, mean, variance = map(_numbers, parameters)
        scale = gain / np.sqrt(variance + op.epsilon)
        if not (np.abs(scale) <= _MAX_SCALE).all():
            return Declined("the scale is extreme, or not finite")
        return layer.affine(site, scale, offset - mean * scale, parameters[1].name)

    return Rule(name, (ops.BatchNorm,), apply)


conv_bn = _batch_norm("conv-bn", _convolution)
conv_mul = _arithmetic("conv-mul", _convolution, _multiplied, MUL, DIV)
conv_add = _arithmetic("conv-add", _convolution, _shifted, ADD, SUB)
matmul_bn = _batch_norm("matmul-bn", _matmul)
matmul_mul = _arithmetic("matmul-mul", _matmul, _multiplied, MUL, DIV)
matmul_add = _arithmetic("matmul-add", _biased_matmul, _shifted, ADD, SUB)


@rewrite("pad-conv", ops.Conv, ops.Deconv)
def pad_conv(site: Site[ops.Conv | ops.Deconv], padded: Value, *parameters: Value) -> Outcome:
    """conv(pad(x))  ->  conv(x) with more padding. A transposed convolution crops less."""
    op, node = site.op, padded.producer
    if node is None or not isinstance(node.op, ops.Pad):
        return None
    pad, window = node.op, op.window
    if pad.mode != "constant" or pad.value != 0:
        return Declined("the padding is not zeros")
    if any(map(any, pad.amounts[:2])):
        return Declined("the batch or the channels are padded")
    if op.symbols():
        return Declined("the convolution's own padding depends on the input's size")
    if site.uses(padded) > 1:
        return SHARED
    steps = [-s if isinstance(op, ops.Deconv) else 1 for s in window.stride]
    padding = tuple(
        (own[0] + step * more[0], own[1] + step * more[1])
        for own, more, step in zip(window.padding, pad.amounts[2:], steps, strict=True)
    )
    if any(n not in range(span) for p, span in zip(padding, window.spans, strict=True) for n in p):
        return Declined("some windows would hold nothing but padding")
    fused = replace(op, window=window._replace(padding=padding))
    return padded.builder.apply(fused, node.inputs[0], *parameters)
