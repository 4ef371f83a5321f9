"""Rounds a weight to 8 bits, with one scale for each output channel. Arithmetic stays float."""

from __future__ import annotations

import math
from typing import NamedTuple

import numpy as np

from nnef_io import ops
from nnef_io.ir.builder import Builder
from nnef_io.ir.graph import Node, Value
from nnef_io.ir.types import F32, U8
from nnef_io.ops.blocks import DequantizeBlocks
from nnef_io.weights.rows import Rowwise, Transposed, slabs
from nnef_io.weights.tensors import Array, InMemory, Weight

_LARGEST = 127
_ZERO_POINT = 128  # the default zero point of `DequantizeBlocks` at 8 bits
_LONG_ROW = 32  # elements; a scale for a shorter row would take too much room


class Channels(NamedTuple):
    """A weight's shape merged into three axes, with the output channels in the middle."""

    before: int
    number: int
    after: int

    @classmethod
    def along(cls, shape: tuple[int, ...], axis: int) -> Channels:
        return cls(math.prod(shape[:axis]), shape[axis], math.prod(shape[axis + 1 :]))

    @classmethod
    def guessed(cls, shape: tuple[int, ...]) -> Channels:
        """Guess the channels: the rows if they are long, as in an LSTM, or else the first axis."""
        if shape[-1] < _LONG_ROW:
            return cls.along(shape, 0)
        return cls(1, math.prod(shape[:-1]), shape[-1])


def channels_of(node: Node) -> tuple[Value, Channels] | None:
    """Return the filter of a convolution or the right operand of a matmul, with its channels."""
    op = node.op
    if not isinstance(op, ops.Conv | ops.Deconv | ops.MatMul) or not node.inputs[1].type.is_fixed:
        return None
    weight = node.inputs[1]
    if isinstance(op, ops.MatMul) and op.transpose_b:
        return None
    if isinstance(op, ops.MatMul):
        axis = weight.rank - 1
    else:
        axis = 1 if isinstance(op, ops.Deconv) and op.groups == 1 else 0
    channels = Channels.along(weight.type.fixed_shape, axis)
    while weight.producer and isinstance(weight.producer.op, ops.Cast | ops.Reshape):
        weight = weight.producer.inputs[0]
    return weight, channels


class Int8Weight(NamedTuple):
    """A weight in 8 bits: one block of quantized values, and one scale, for each channel."""

    codes: Weight
    scales: Weight
    channels: Channels

    def dequantized(self, b: Builder, name: str) -> Value:
        """Return the weight's elements in f32, in their original order, as a matrix."""
        before, number, after = self.channels
        codes = b.constant(self.codes, name=name)
        scales = b.constant(self.scales, name=f"{name}_scales")
        rows = b.apply(DequantizeBlocks(8, after * before), codes, scales)
        if before == 1:
            return rows
        return ops.transpose(ops.reshape(rows, [number * after, before]), [1, 0])


def rounded_to_int8(weight: Weight, channels: Channels) -> Int8Weight | None:
    """Round a weight lazily, or return None if one of its elements is not finite."""
    before, number, after = channels
    if before > 1:
        weight = Transposed(weight.reshaped([before, number * after]))
    rows = weight.reshaped([number, after * before])
    peaks = np.concatenate([np.abs(slab).max(1, keepdims=True) for slab in slabs(rows)])
    if not np.isfinite(peaks).all():
        return None
    scales = InMemory(peaks.astype(F32) / _LARGEST)
    codes = Rowwise(_quantized, [rows, scales], U8, (number, 1, after * before))
    return Int8Weight(codes, scales, channels)


def _quantized(rows: Array, scales: Array) -> Array:
    steps = np.rint(rows / np.where(scales > 0, scales, 1))
    return steps.clip(-_LARGEST, _LARGEST) + _ZERO_POINT
