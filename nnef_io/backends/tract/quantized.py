"""Computes quantized layers on whole numbers in f32, which holds them exactly up to 2^24."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial, reduce
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from nnef_io import ops
from nnef_io.backends.tract.narrow import before_narrowing, in_f32, narrowed, picks_elements
from nnef_io.backends.tract.stages import NARROW, rule
from nnef_io.backends.tract.weights import LARGEST_FOLDED
from nnef_io.ir.graph import Graph, Node, Value
from nnef_io.ir.op import Op
from nnef_io.ir.rules import Declined, Outcome, Site
from nnef_io.ir.types import F32, F64, I8, I32, U8
from nnef_io.ops.elementwise import ADD
from nnef_io.ops.quantized import FakeQuantize, align_parameter
from nnef_io.passes.patterns import beside_constant, operands_of

_EXACT = 2**24
_SHIFT = 1.5 * 2**23  # an f32 of this size has no digits after the point
_LARGEST_READ = 8 << 20  # the most weights that are read to bound their sums
_INEXACT = ops.MatMul, ops.Conv, ops.Deconv, ops.Softmax, ops.LayerNorm, ops.Gelu
_ARITHMETIC = ("add", "sub", "mul", "div", "neg", "relu")


def _rounded(x: Value, low: Value, high: Value) -> Value:
    """Clamp `x` and round it to the nearest even integer, by adding and subtracting a large number.

    tract does this in one pass, or inside a matmul's kernel. `round_even` would take three passes.
    """
    return ops.clamp(x, low, high) + _SHIFT - _SHIFT


def rounds_exact_quotient(node: Node) -> bool:
    """Say whether a node is the addition in `_rounded`, of a quotient that was computed in f64."""
    if node.op != ADD or node.inputs[1].scalar != _SHIFT:
        return False
    x = node.inputs[0]
    for step in ops.Binary("min"), ops.Binary("max"), ops.Cast(F32):
        x = next(iter(operands_of(x, step)), x)
    return x.dtype == F64


def _centred_quantized(op: ops.Quantize | FakeQuantize, quotient: Value, zero: Value) -> Value:
    """Round and clamp `x / scale`, to give the quantized values minus their zero point."""
    return _rounded(quotient, op.low - zero, op.high - zero)


def _quotient(x: Value, scale: Value, exact: bool) -> Value:
    """Return `x / scale` in f32. With `exact`, divide in f64.

    tract multiplies by the reciprocal, which in f32 can make a tie round to the other integer.
    """
    return ops.cast(ops.cast(x, F64) / ops.cast(scale, F64), F32) if exact else x * ops.recip(scale)


def _inexact_values(graph: Graph) -> set[Value]:
    """Return the f32 values whose last bits differ between runtimes, so ties may go either way."""
    found: set[Value] = set()
    for node in graph.nodes:
        op = node.op
        if isinstance(op, ops.Unary | ops.Binary):
            passes = op.name in _ARITHMETIC
        else:
            passes = picks_elements(op) or isinstance(op, ops.Silu | ops.LeakyRelu)
        if isinstance(op, _INEXACT) or (passes and not found.isdisjoint(node.inputs)):
            found.update(y for y in node.outputs if y.dtype == F32)
    return found


@dataclass(frozen=True)
class _FakeQuantize(FakeQuantize):
    """Quantizes and dequantizes without leaving f32, and rounds ties as ONNX does."""

    exact = True

    def decompose(self, x: Value, scale: Value, zero_point: Value) -> Value:
        return (
            _centred_quantized(self, _quotient(x, scale, self.exact), ops.cast(zero_point, F32))
            * scale
        )


@dataclass(frozen=True)
class _FakeQuantizeInexact(_FakeQuantize):
    """Quantizes and dequantizes with a faster division, which may round a tie the other way."""

    exact = False


def _is_per_tensor(x: Value, scale: Value, zero: Value) -> bool:
    """Tell whether f32 is quantized to at most 16 bits, with one scale and one zero point."""
    is_short = zero.dtype.kind in "iu" and zero.dtype.itemsize <= 2
    return is_short and x.dtype == scale.dtype == F32 and scale.rank == zero.rank == 0


def _same_values(ours: Sequence[Value], theirs: Sequence[Value]) -> bool:
    """Tell whether two lists match pair by pair, as the same value or as equal scalar constants."""
    return len(ours) == len(theirs) and all(
        x is y or (x.type == y.type and x.scalar == y.scalar is not None)
        for x, y in zip(ours, theirs, strict=True)
    )


@rule(NARROW, "levels-in-f32", ops.Dequantize)
def quantize_and_back(site: Site[Op], quantized: Value, *parameters: Value) -> Outcome:
    """Quantize and dequantize in one f32 step, which avoids tract's slow integer casts."""
    node, original = quantized.producer, site.original.inputs[0].producer
    if not (node and original and isinstance(op := node.op, ops.Quantize)):
        return None
    x, scale, zero = node.inputs
    given = [*parameters, ops.like(0, zero)][:2]
    if not (_is_per_tensor(*node.inputs) and _same_values([scale, zero], given)):
        return None
    if site.result.dtype != F32:
        return None
    if _is_already_quantized(x, op, given):
        return x
    kind = (
        _FakeQuantizeInexact
        if original.inputs[0] in site.analysis(_inexact_values)
        else _FakeQuantize
    )
    return site.b.apply(kind(op.low, op.high), *node.inputs)


def _is_already_quantized(x: Value, op: ops.Quantize, parameters: Sequence[Value]) -> bool:
    """Tell whether the elements of `x` have been quantized and dequantized with these parameters.

    Quantization tools repeat that pair of nodes after each node that only moves or picks elements.
    """
    node = x.producer
    while node and picks_elements(node.op) and len(node.inputs) == 1:
        node = node.inputs[0].producer
    if not (node and isinstance(node.op, FakeQuantize)):
        return False
    return (node.op.low, node.op.high) == (op.low, op.high) and _same_values(
        node.inputs[1:], parameters
    )


@rule(NARROW, "levels-in-f32", ops.Quantize, needs=(ops.IntegerMatMul, ops.IntegerConv))
def quantize(site: Site[ops.Quantize], x: Value, scale: Value, zero: Value) -> Outcome:
    """Compute quantized integers in f32, so that the next quantized layer needs no cast."""
    if not _is_per_tensor(x, scale, zero):
        return None
    quotient = _quotient(x, scale, site.original.inputs[0] not in site.analysis(_inexact_values))
    offset = ops.cast(zero, F32)
    return narrowed(_centred_quantized(site.op, quotient, offset) + offset, zero.dtype)


@rule(NARROW, "levels-in-f32", ops.Cast(U8), ops.Cast(I8))
def requantize(site: Site[ops.Cast], x: Value) -> Outcome:
    """Round and clamp a quantized layer's result in f32, in a form that tract does in one pass.

    The pattern is `cast(clamp(round_even(y) + zero, low, high))`.
    """
    try:
        x, high = operands_of(x, ops.Binary("min"))
        x, low = operands_of(x, ops.Binary("max"))
        x, zero = operands_of(x, ADD) or (x, ops.like(0, x))
        (x,) = operands_of(x, ops.Unary("round_even"))
    except ValueError:
        return None
    to = site.op.to
    representable = range(int(ops.lowest(to)), int(ops.highest(to)) + 1)
    if x.dtype != F32 or any(bound.scalar not in representable for bound in (low, zero, high)):
        return None
    return narrowed(_rounded(x, low - zero, high - zero) + zero, to)


@rule(NARROW, "levels-in-f32", ops.Dequantize)
def dequantize(site: Site[ops.Dequantize], x: Value, *parameters: Value) -> Outcome:
    """Dequantize inline, so that integers held in f32 need no cast, and weights are cast once.

    Inside a fragment, tract would cast large weights again in every call.
    """
    is_large = x.data is not None and x.data.size > LARGEST_FOLDED
    if not (before_narrowing(x) or is_large):
        return None
    return site.op.decompose(before_narrowing(x) or x, *parameters)


@rule(NARROW, "levels-in-f32", ops.Cast(F32))
def add_bias(site: Site[Op], x: Value) -> Outcome:
    """Add an integer bias in f32, which gives the same result as adding in i32 and then casting."""
    if x.dtype != I32 or not (terms := operands_of(x, ADD)):
        return None
    total, bias = beside_constant(*terms)
    if not before_narrowing(total) or bias.data is None:
        return None
    numbers = bias.data.read().astype(np.int64)
    is_exact = np.abs(numbers).max(initial=0) <= _EXACT
    return in_f32(total) + site.b.constant(numbers, F32, bias.name) if is_exact else None


class _Operand(NamedTuple):
    """One side of an integer matmul or convolution, with its zero point."""

    quantized: Value
    zero: Value
    summed: Sequence[int]
    """The axes that are summed over. The first may be split into parts."""

    def centred(self) -> Value:
        """Return the quantized values minus their zero point, in f32."""
        x, zero = in_f32(self.quantized), self.zero
        if zero.data is not None and not zero.data.read().any():
            return x
        terms = operands_of(x, ADD)
        is_added = terms and _same_values([_plain_zero_point(terms[1])], [_plain_zero_point(zero)])
        return terms[0] if is_added else x - ops.cast(zero, F32)


def _plain_zero_point(x: Value) -> Value:
    """Strip reshapes and casts from a one-element zero point, so that equal ones can be matched."""
    if x.scalar is not None:
        return x.builder.constant(x.scalar, F32)
    node = x.producer if x.type.size == 1 else None
    is_same = node and (isinstance(node.op, ops.Reshape) or node.op == ops.Cast(F32))
    return _plain_zero_point(node.inputs[0]) if node and is_same else x


@rule(NARROW, "product-in-f32", ops.IntegerMatMul)
def matmul(site: Site[Op], a: Value, b: Value, a_zero: Value, b_zero: Value) -> Outcome:
    """Compute an integer matmul exactly in f32, where tract's kernels are much faster."""
    if min(a.rank, b.rank) < 2:
        return None
    rows = ops.unsqueeze(a_zero, 1) if a_zero.rank == 1 else a_zero
    return _exact_in_parts(
        ops.matmul, _Operand(a, rows, [a.rank - 1]), _Operand(b, b_zero, [b.rank - 2])
    )


@rule(NARROW, "product-in-f32", ops.IntegerConv)
def conv(site: Site[ops.IntegerConv], x: Value, w: Value, x_zero: Value, w_zero: Value) -> Outcome:
    """Compute an integer convolution exactly in f32, where tract's kernels are much faster."""
    return _exact_in_parts(
        partial(ops.conv, bias=None, window=site.op.window, groups=site.op.groups),
        _Operand(x, ops.reshape(x_zero, []), [1]),
        _Operand(w, align_parameter(w_zero, w, 0, 0), range(1, w.rank)),
    )


def _exact_in_parts(
    multiply: Callable[[Value, Value], Value], left: _Operand, right: _Operand
) -> Outcome:
    """Apply `multiply` to 8-bit operands in f32, in as many parts as keep every sum exact."""
    if not {x.dtype for operand in (left, right) for x in operand[:2]} <= {I8, U8}:
        return None
    cuts, axes = _split_points(right), (left.summed[0], right.summed[0])
    if not cuts or (len(cuts) > 2 and left.quantized.shape[axes[0]] != cuts[-1]):
        return Declined("the summed axis is not fixed, or cannot be split into exact sums")
    x, w = left.centred(), right.centred()
    if len(cuts) == 2:  # without this bound, tract would fold a later factor into the weights
        return narrowed(ops.maximum(multiply(x, w), -_EXACT), I32)
    parts = (
        multiply(ops.narrow(x, axes[0], *span), ops.narrow(w, axes[1], *span))
        for span in pairwise(cuts)
    )
    return reduce(Value.__add__, (ops.cast(part, I32) for part in parts))


def _split_points(operand: _Operand) -> list[int]:
    """Return where to split the summed axis so that no partial sum exceeds 2^24, or [] if unknown.

    The list includes both ends. The other operand lies in an interval of width 255 that holds 0, so
    in any order a sum is at most 255 times the total of the positive, or the negative, weights.
    """
    w, zero, summed = operand
    lengths = [n for axis in summed if isinstance(n := w.shape[axis], int) and n]
    if len(lengths) < len(summed):
        return []
    depth, window = lengths[0], math.prod(lengths[1:])
    if 255 * 255 * depth * window <= _EXACT:
        return [0, depth]
    if w.data is None or zero.data is None or w.data.size > _LARGEST_READ:
        sizes = np.full((1, depth), 255 * window)
    else:
        centred = w.data.read().astype(np.int16) - zero.data.read()
        terms = np.moveaxis(centred, summed, range(-len(summed), 0)).reshape(-1, depth, window)
        sizes = np.concatenate([np.maximum(x, 0).sum(2, np.int32) for x in (terms, -terms)])
    for power in range(depth.bit_length() + 1):
        cuts = sorted({depth * part >> power for part in range(2**power + 1)})
        if 255 * np.add.reduceat(sizes, cuts[:-1], 1, np.int64).max(initial=0) <= _EXACT:
            return cuts
    return []
