"""Rebuilds the operations that tract lacks, refuses for some item type, or miscomputes."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from functools import reduce
from typing import TYPE_CHECKING, Any

import numpy as np

from nnef_io import ops
from nnef_io.backends.tract import scans, windows
from nnef_io.backends.tract.natives import has_native
from nnef_io.ir import dims
from nnef_io.ir.composite import Composite
from nnef_io.ir.dims import Atom, Dim, Expr, Quotient, Symbol
from nnef_io.ir.graph import Node, Value
from nnef_io.ir.op import Op
from nnef_io.ir.symbolic_values import Extents
from nnef_io.ir.types import BOOL, F16, F32, F64, I32, I64, U8, U64
from nnef_io.ops.recurrent import Recurrence
from nnef_io.weights.tensors import DType

if TYPE_CHECKING:
    from nnef_io.backends.tract.body import TractBody

Rewritten = Value | Sequence[Value] | None
_Rule = Callable[..., Rewritten]
_RULES: dict[type[Op], _Rule] = {}


def _rewrites(*kinds: type[Op]) -> Callable[[_Rule], _Rule]:
    def register(rule: _Rule) -> _Rule:
        _RULES.update(dict.fromkeys(kinds, rule))
        return rule

    return register


def rewrite(body: TractBody, node: Node, operands: Sequence[Value]) -> Rewritten:
    op, b = node.op, node.outputs[0].builder
    if all(0 in x.shape for x in node.outputs) and not _fills(op, operands):
        return [ops.broadcast_to(b.constant(0, x.dtype), x.shape) for x in node.outputs]
    if isinstance(op, ops.WindowedFft) and operands[0].dtype == F32:
        # In f32 tract rounds the faint bins of a steady frame to 0, and their phase is then 0/0.
        return ops.cast(op.decompose(*(ops.cast(x, F64) for x in operands)), F32)
    if isinstance(op, Composite):
        types = [x.type for x in operands]
        if has_native(op, operands):
            return None
        measured = any(dims.is_measured(extent) for type in types for extent in type.shape)
        scans_constant = isinstance(op, Recurrence) and operands[0] not in body.varying
        inlined = measured or scans_constant or op.symbols() or body.module.flat
        return op.decompose(*operands) if inlined else None
    rule = _RULES.get(type(op))
    return rule(body, node, op, *operands) if rule else None


def _fills(op: Op, operands: Sequence[Value]) -> bool:
    """tract can abort on an empty tensor, unless it is a broadcast number."""
    return isinstance(op, ops.Broadcast) and operands[0].type.size == 1


def _in_type(dtype: DType, op: Op, node: Node, *operands: Value) -> list[Value]:
    """The operation in another item type, which every operand of the first one's type takes."""
    own = operands[0].dtype
    wide = [ops.cast(x, dtype) if x.dtype == own else x for x in operands]
    results = operands[0].builder.apply_all(op, *wide)
    return [ops.cast(new, old.dtype) for new, old in zip(results, node.outputs, strict=True)]


@_rewrites(ops.Unary)
def _unary(body: TractBody, node: Node, op: ops.Unary, x: Value) -> Rewritten:
    if x.dtype.kind == "u":
        return {"neg": lambda: 0 - x, "abs": lambda: x}.get(op.name, lambda: None)()
    if x.dtype == F16 and op.name in ("sigmoid", "tanh", "erf"):
        return _in_type(F32, op, node, x)
    if x.dtype != F64:
        return None
    if op.name == "sigmoid":
        return 1 / (1 + ops.exp(-x))
    if op.name == "is_nan":
        return ops.is_nan(ops.cast(x, F32))
    if op.name == "round_even":
        down = ops.floor(x)
        is_odd = ops.differ(ops.floor(down * 0.5) * 2, down)
        return ops.where((x - down > 0.5) | (ops.equal(x - down, 0.5) & is_odd), down + 1, down)
    if op.name == "erf":
        body.narrowing("tract has erf only in f32")
        return _in_type(F32, op, node, x)
    return None


@_rewrites(ops.Binary)
def _binary(body: TractBody, node: Node, op: ops.Binary, x: Value, y: Value) -> Rewritten:
    if x.dtype == BOOL and op.name in ("eq", "ne"):
        return x ^ y if op.name == "ne" else ~(x ^ y)
    if absorbing := next((c for c in (x, y) if _absorbs(op, c)), None):
        return ops.broadcast_to(absorbing, node.outputs[0].shape)
    if x.dtype.kind == "f":
        return _float_quotient(body, node, x, y) if op.name == "div" else None
    if op.name == "mul" and x is y:  # tract squares integers through f32
        return x * (x - 1) + x
    if op.name == "div" and x.dtype.kind == "i" and not _keeps_division(y):
        quotient = x / y  # tract shifts for a power of two, and a shift rounds down
        return ops.where((x < 0) & (quotient * y < x), quotient + 1, quotient)
    return _integer_power(x, y) if op.name == "pow" else None


def _absorbs(op: ops.Binary, x: Value) -> bool:
    """tract finds such a result constant only after loading, and then forgets sizes made of it."""
    decisive = {"or": True, "and": False, "mul": 0, "bitand": 0}
    if x.producer is not None and isinstance(x.producer.op, ops.Broadcast):
        x = x.producer.inputs[0]
    return op.name in decisive and x.dtype.kind != "f" and x.scalar == decisive[op.name]


def _keeps_division(divisor: Value) -> bool:
    number = divisor.scalar
    return number is not None and (number < 2 or int(number).bit_count() != 1)


def _float_quotient(body: TractBody, node: Node, x: Value, y: Value) -> Rewritten:
    """tract multiplies by the reciprocal, which overflows early in half precision."""
    if y.scalar is not None and math.frexp(y.scalar)[0] == 0.5 and x.dtype != F16:
        return None
    if x.dtype == F64 and node in body.sensitive:
        quotient = x / y
        nearest = ops.floor(quotient * 2 + 0.5) * 0.5
        return ops.where(ops.equal(nearest * y, x), nearest, quotient)
    if node in body.sensitive:
        return _in_type(F64, node.op, node, x, y)
    return _in_type(F32, node.op, node, x, y) if x.dtype == F16 else None


def _integer_power(x: Value, y: Value) -> Value:
    """By repeated squaring, which wraps as integers do."""
    bits = 7 if y.scalar is None or y.scalar < 0 else int(y.scalar).bit_length()
    power, square = ops.full(1, (x + y).shape, x), x
    for bit in range(min(bits, 7)):  # any base but -1, 0 and 1 overflows by then
        power = ops.where(ops.differ(ops.binary("shr", y, bit) & 1, 0), power * square, power)
        square = square * square
    vanishes = ((y < 0) & ops.differ(abs(x), 1)) | (ops.equal(x, 0) & (y > 0))
    return ops.where(vanishes, 0, power)


@_rewrites(ops.Reduce, ops.ArgReduce, ops.CumSum, ops.TopK)
def _reduction(body: TractBody, node: Node, op: Op, x: Value) -> Rewritten:
    adds = isinstance(op, ops.CumSum) or getattr(op, "name", "") in ("sum", "mean", "product")
    if x.dtype == F16 and adds:
        return _in_type(F32, op, node, x)
    if isinstance(op, ops.Reduce) and op.name in ("all", "any"):  # tract 0.22 has neither
        return ops.reduce("min" if op.name == "all" else "max", ops.cast(x, I32), op.axes) > 0
    if x.dtype == U64 and not adds:  # flipping the top bit keeps the order
        results = x.builder.apply_all(op, ops.cast(x, I64) ^ -(2**63))
        if isinstance(op, ops.ArgReduce):
            return results
        return [ops.cast(results[0] ^ -(2**63), U64), *results[1:]]
    if x.dtype.kind == "u" or (x.dtype.kind == "i" and x.dtype.itemsize < 4):
        return _in_type(I64, op, node, x)
    if isinstance(op, ops.Reduce) and op.name in ("min", "max") and x.dtype.kind == "f":
        # tract starts from the largest finite number, so it misses an infinite extreme.
        end = math.inf if op.name == "min" else -math.inf
        return ops.where(ops.reduce("all", ops.equal(x, end), op.axes), end, x.builder.apply(op, x))
    return None


@_rewrites(ops.MatMul)
def _matmul(body: TractBody, node: Node, op: ops.MatMul, a: Value, b: Value) -> Rewritten:
    if a.dtype in (F32, F64, I32):
        return None
    if a.dtype.itemsize <= 4:
        return _in_type(F32 if a.dtype == F16 else I32, op, node, a, b)
    a = ops.move_axis(a, -1, -2) if op.transpose_a else a
    b = ops.move_axis(b, -1, -2) if op.transpose_b else b
    return ops.squeeze(ops.reduce("sum", ops.unsqueeze(a, -1) * ops.unsqueeze(b, -3), [-2]), -2)


@_rewrites(ops.Conv, ops.Deconv, ops.Pool)
def _window(body: TractBody, node: Node, op: Any, x: Value, *rest: Value) -> Rewritten:
    if x.dtype == F16 and getattr(op, "name", "") != "max":
        return _in_type(F32, op, node, x, *rest)
    window: ops.Window = op.window
    if op.symbols() and window != window.keeping_size(x.shape[2:]):
        return windows.with_separate_padding(op, x, *rest)
    if isinstance(op, ops.Pool) and not isinstance(x.shape[1], int):
        return windows.with_one_channel(op, x)
    skips = isinstance(op, ops.Conv) and windows.skipping_axes(window)
    if skips and not windows.can_be_thinned(x, body.resolved, bool(body.parameters)):
        return windows.with_separate_stride(op, x, *rest)
    return None


@_rewrites(ops.Pad)
def _pad(body: TractBody, node: Node, op: ops.Pad, x: Value) -> Rewritten:
    if x.dtype == BOOL:
        return _in_type(U8, ops.Pad(op.amounts, op.mode, int(op.value)), node, x)
    with np.errstate(over="ignore"):
        if float(np.float32(op.value)) == op.value and (
            x.dtype.kind == "f" or abs(op.value) < 2**24
        ):
            return None
    for axis, amounts in enumerate(op.amounts):  # the value cannot be written as a literal
        ends = [ops.full(op.value, x.type.with_extent(axis, n).shape, x) for n in amounts]
        x = ops.concat([ends[0], x, ends[1]], axis)
    return x


@_rewrites(ops.GatherND, ops.ScatterND)
def _index_tuples(
    body: TractBody, node: Node, op: Op, x: Value, indices: Value, *updates: Value
) -> Rewritten:
    if indices.data is not None and (indices.data.read() >= 0).all():
        return None
    first = getattr(op, "batch", 0)
    depth = indices.shape[-1]
    assert isinstance(depth, int)
    extents = x.builder.extents(x.shape[first : first + depth])
    return x.builder.apply(op, x, ops.from_front(indices, extents), *updates)


@_rewrites(ops.Coerce)
def _coerce(body: TractBody, node: Node, op: ops.Coerce, x: Value) -> Rewritten:
    """tract's own check needs a symbolic extent that is never 0."""
    extent, b = x.shape[op.axis], x.builder
    if not (isinstance(extent, int) or dims.is_measured(extent) or dims.is_measured(op.extent)):
        return None
    checked = ops.require(x, ops.equal(b.extents(extent), op.extent), "the extents must agree")
    return b.apply(ops.Slice(op.axis, 0, op.extent), checked)


@_rewrites(Extents)
def _extents(body: TractBody, node: Node, op: Extents) -> Rewritten:
    """A measured size is computed from data, so that it cannot be needed too early."""
    b = node.outputs[0].builder
    if not any(size in body.lengths for size in op.symbols()):
        return None

    def of_dim(dim: Dim) -> Value:
        if not dims.is_measured(dim):
            return b.extents(dim)
        if dim not in body.computed:  # tract can lose a node when it merges equal ones
            assert isinstance(dim, Expr)
            terms = (of_term(monomial, c) for monomial, c in dim.terms.items())
            body.computed[dim] = of_atom(dim.atom) if dim.atom else reduce(Value.__add__, terms)
        return body.computed[dim]

    def of_term(monomial: Sequence[Atom], c: int) -> Value:
        factors = [of_dim(dims.of_atom(atom)) for atom in monomial]
        return reduce(Value.__mul__, factors if factors and c == 1 else [*factors, b.extents(c)])

    def of_atom(atom: Atom) -> Value:
        if isinstance(atom, Symbol):
            length = body.lengths[atom]
            return length if _is_count(length) else ops.maximum(length, 0)
        if isinstance(atom, Quotient):
            numerator = of_dim(atom.numerator)
            return (
                numerator - ops.remainder(numerator, b.extents(atom.divisor), False)
            ) / atom.divisor
        options = [of_dim(option) for option in atom.options]
        if atom.kind == "broadcast":
            return reduce(lambda p, q: ops.where(ops.equal(p, 1), q, p), options)
        return reduce(lambda p, q: ops.binary(atom.kind, p, q), options)

    items = ops.stack([of_dim(dim) for dim in op.dims], 0)
    return ops.cast(ops.reshape(items, op.shape), op.dtype)


def _is_count(x: Value) -> bool:
    """Whether it is a sum of logicals, and so never negative."""
    while (node := x.producer) is not None and x.dtype == I64:
        sums = isinstance(node.op, ops.Reduce) and node.op.name == "sum"
        if not (sums or isinstance(node.op, ops.Reshape | ops.Cast)):
            break
        x = node.inputs[0]
    return x.dtype == BOOL


@_rewrites(ops.Iota)
def _iota(body: TractBody, node: Node, op: ops.Iota) -> Rewritten:
    """A range over a measured size must come from data, so that it cannot run too early."""
    b, sizes = node.outputs[0].builder, [size for size in op.symbols() if size in body.lengths]
    if not sizes:
        return None
    if op.length == dims.of_atom(sizes[0]):
        return body.ranges[sizes[0]]
    own = b.new_symbol("range").atom
    assert isinstance(own, Symbol)
    return b.apply(ops.Slice(0, 0, op.length), b.apply(ops.Measure(own), b.extents(op.length)))


@_rewrites(ops.Scan)
def _scan(body: TractBody, node: Node, op: ops.Scan, *operands: Value) -> Rewritten:
    return scans.fitted(op, operands, body.varying)


@_rewrites(ops.Reshape)
def _reshape(body: TractBody, node: Node, op: ops.Reshape, x: Value) -> Rewritten:
    return scans.pinned(op, x, node.outputs[0].shape) if body.is_step else None


@_rewrites(ops.Broadcast, ops.Tile)
def _stretch(body: TractBody, node: Node, op: Op, x: Value) -> Rewritten:
    """In a scan's body, tract's optimizer can move axes around a broadcast without end."""
    shape = node.outputs[0].shape
    grown = [axis for axis, extent in enumerate(shape) if extent != x.shape[axis]]
    if not body.is_step or x.type.size == 1 or any(x.shape[axis] != 1 for axis in grown):
        return None
    for axis in grown:
        x = ops.gather(x, ops.broadcast_to(x.builder.extents(0), [shape[axis]]), axis)
    return x


@_rewrites(ops.Slice, ops.Reverse)
def _strided(body: TractBody, node: Node, op: ops.Slice | ops.Reverse, x: Value) -> Rewritten:
    """tract moves its own stride over earlier nodes, and then fails or miscomputes."""
    length = node.outputs[0].shape[op.axis]
    if isinstance(op, ops.Reverse):
        return ops.gather(x, (length - 1) - ops.iota(x.builder, length), op.axis)
    if op.stride == 1:
        return None
    return ops.gather(x, ops.iota(x.builder, length) * op.stride + op.begin, op.axis)
