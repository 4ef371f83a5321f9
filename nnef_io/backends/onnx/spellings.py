"""The ONNX nodes for each primitive operation, given operands that onnxruntime takes."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from nnef_io import ops
from nnef_io.backends.onnx.draft import Block, Wire
from nnef_io.backends.onnx.kernels import operator_of
from nnef_io.backends.onnx.windows import padding_of
from nnef_io.errors import UnsupportedError
from nnef_io.ir import dims
from nnef_io.ir.dims import Dim
from nnef_io.ir.graph import Node, Value
from nnef_io.ir.op import Op
from nnef_io.ir.symbolic_values import Extents
from nnef_io.ir.types import BOOL, F16, F32, F64, I64, TensorType

if TYPE_CHECKING:
    from nnef_io.backends.onnx.scope import Scope

Spelled = Wire | Sequence[Wire]
_Rule = Callable[..., Spelled]
_RULES: dict[type[Op], _Rule] = {}
_BEFORE_THE_FIRST = -(2**63)


def _spells(*kinds: type[Op]) -> Callable[[_Rule], _Rule]:
    def register(rule: _Rule) -> _Rule:
        _RULES.update(dict.fromkeys(kinds, rule))
        return rule

    return register


def spell(s: Scope, node: Node) -> Spelled:
    rule = _RULES.get(type(node.op))
    if rule is None:
        raise UnsupportedError("ONNX has no operator for this operation.")
    return rule(s, node.op, *node.inputs)


def trimmed(s: Scope, x: Value, rank: int = 0) -> Wire:
    """A constant without the leading extents of 1 that ONNX's broadcasting adds by itself."""
    shape = x.shape
    while x.is_constant and len(shape) > rank and shape[0] == 1:
        shape = shape[1:]
    return s.reshaped(x, shape)


def sliding(window: ops.Window, x: Value) -> dict[str, Any]:
    """The attributes of a window."""
    steps = {"kernel_shape": window.size, "strides": window.stride, "dilations": window.dilation}
    return steps | (padding_of(window, x) or {})


def _broadcasting(s: Scope, *operands: Value) -> list[Wire]:
    if all(x.is_constant for x in operands):
        return [s.wire(x) for x in operands]
    return [trimmed(s, x) for x in operands]


def _with_extent(s: Scope, x: Value | Wire, type: TensorType, axis: int) -> Wire:
    """A tensor, in a model that fails unless one axis has the extent in `type`."""
    actual = s.emit("Shape", x, start=axis, end=axis + 1)
    fits = s.emit("Equal", actual, s.sizes.vector([type.shape[axis]]))
    return s.checked(x, type, fits, f"axis {axis} must have extent {type.shape[axis]}")


@_spells(ops.Unary, ops.Binary, ops.Select)
def _elementwise(s: Scope, op: Op, *operands: Value) -> Wire:
    name = getattr(op, "name", "")
    direction = {"shl": {"direction": "LEFT"}, "shr": {"direction": "RIGHT"}}.get(name, {})
    result = s.emit(operator_of(op), *_broadcasting(s, *operands), **direction)
    return s.emit("Not", result) if name == "ne" else result


@_spells(ops.Cast)
def _cast(s: Scope, op: ops.Cast, x: Value) -> Wire:
    """ONNX leaves open what becomes of NaN, and of a float outside an integer's range."""
    if x.dtype.kind != "f" or op.to.kind not in "iu":
        return s.emit("Cast", x, to=op.to)
    real, limits = F32 if x.dtype == F16 else x.dtype, np.iinfo(op.to)
    number = s.wire(x) if x.dtype == real else s.emit("Cast", x, to=real)
    number = s.emit("Where", s.emit("IsNaN", number), s.literal(0, real), number)
    beyond = real.type(limits.max + 1)
    last = np.nextafter(beyond, real.type(0))
    clipped = s.emit("Clip", number, s.literal(limits.min, real), s.literal(last, real))
    whole = s.emit("Cast", clipped, to=op.to)
    if int(last) == limits.max:
        return whole
    over = s.emit("Cast", s.emit("GreaterOrEqual", number, s.literal(beyond, real)), to=op.to)
    return s.emit("Add", whole, s.emit("Mul", over, s.literal(limits.max - int(last), op.to)))


@_spells(Extents)
def _extents(s: Scope, op: Extents) -> Wire:
    sizes = s.sizes.vector(op.dims)
    sizes = sizes if len(op.shape) == 1 else s.reshaped(sizes, op.shape)
    return sizes if op.dtype == I64 else s.emit("Cast", sizes, to=op.dtype)


@_spells(ops.Iota)
def _iota(s: Scope, op: ops.Iota) -> Wire:
    return s.emit("Range", s.literal(0), s.sizes.scalar(op.length), s.literal(1))


@_spells(ops.Measure)
def _measure(s: Scope, op: ops.Measure, length: Value) -> Wire:
    s.sizes.measure(op.measures, s.wire(length))
    return s.emit("Range", s.literal(0), length, s.literal(1))


@_spells(ops.Require)
def _require(s: Scope, op: ops.Require, x: Value, condition: Value) -> Wire:
    return s.checked(x, x.type, s.wire(condition), op.reason)


@_spells(ops.Coerce)
def _coerce(s: Scope, op: ops.Coerce, x: Value) -> Wire:
    return _with_extent(s, x, op.infer(x.type), op.axis)


@_spells(ops.Reshape)
def _reshape(s: Scope, op: ops.Reshape, x: Value) -> Wire:
    """With a constant operand wherever that is possible, since runtimes optimise around it."""
    if axes := _added_axes(x.shape, op.shape):
        return s.emit("Unsqueeze", x, s.literal(axes))
    if axes := _added_axes(op.shape, x.shape):
        return s.emit("Squeeze", x, s.literal(axes))
    symbolic = [axis for axis, extent in enumerate(op.shape) if not isinstance(extent, int)]
    copied = all(x.shape[axis : axis + 1] == (op.shape[axis],) for axis in symbolic)
    if 0 in op.shape or not (copied or len(symbolic) == 1):
        return s.reshaped(x, op.shape)
    shape = [extent if isinstance(extent, int) else 0 if copied else -1 for extent in op.shape]
    return s.emit("Reshape", x, s.literal(shape))


def _added_axes(old: Sequence[Dim], new: Sequence[Dim]) -> list[int]:
    """Where extents of 1 must go to turn one shape into the other, if that is all it takes."""
    added: list[int] = []
    for axis, extent in enumerate(new):
        kept = axis - len(added)
        if kept == len(old) or old[kept] != extent:
            added.append(axis)
    fits = len(old) + len(added) == len(new) and all(new[axis] == 1 for axis in added)
    return added if fits else []


@_spells(ops.Transpose)
def _transpose(s: Scope, op: ops.Transpose, x: Value) -> Wire:
    return s.emit("Transpose", x, perm=op.axes)


@_spells(ops.Broadcast)
def _broadcast(s: Scope, op: ops.Broadcast, x: Value) -> Wire:
    """Expand also accepts a wanted extent of 1 for a longer axis, which must be refused."""
    pairs = list(zip(x.shape, op.shape, strict=True))
    result = s.emit("Expand", x, s.sizes.vector([1 if old == new else new for old, new in pairs]))
    for axis, (old, new) in enumerate(pairs):
        if dims.broadcast(old, new) != new:
            result = _with_extent(s, result, op.infer(x.type), axis)
    return result


@_spells(ops.Tile)
def _tile(s: Scope, op: ops.Tile, x: Value) -> Wire:
    return s.emit("Tile", x, s.sizes.vector(op.repeats))


@_spells(ops.Slice)
def _slice(s: Scope, op: ops.Slice, x: Value) -> Wire:
    """ONNX clamps bounds that lie outside the axis, so those that may do so are checked."""
    extent, source = x.shape[op.axis], s.wire(x)
    steps = (0, op.begin), (op.begin, op.end), (op.end, extent)
    if gaps := [high - low for low, high in steps if not dims.at_least(high, low, smallest=1)]:
        inside = s.emit("GreaterOrEqual", s.sizes.vector([dims.minimum(*gaps)]), s.literal(0))
        reason = f"[{op.begin}:{op.end}] must lie inside axis {op.axis} of {x.type}"
        source = s.checked(x, x.type, inside, reason)
    operands = op.begin, op.end, op.axis, op.stride
    return s.emit("Slice", source, *(s.sizes.vector([operand]) for operand in operands))


@_spells(ops.Reverse)
def _reverse(s: Scope, op: ops.Reverse, x: Value) -> Wire:
    return _reversed(s, x, op.axis)


def _reversed(s: Scope, x: Value | Wire, axis: int) -> Wire:
    return s.emit("Slice", x, *(s.literal([n]) for n in (-1, _BEFORE_THE_FIRST, axis, -1)))


@_spells(ops.Pad)
def _pad(s: Scope, op: ops.Pad, x: Value) -> Wire:
    before, after = zip(*op.amounts, strict=True)
    return s.emit("Pad", x, s.literal(before + after), s.literal(op.value, x.dtype), mode=op.mode)


@_spells(ops.Concat, ops.Gather, ops.GatherElements, ops.ScatterElements, ops.ScatterND)
def _alike(s: Scope, op: Op, *operands: Value) -> Wire:
    """These have the names and the attributes of ONNX's operators."""
    return s.emit(operator_of(op), *operands, **vars(op))


@_spells(ops.GatherND)
def _gather_nd(s: Scope, op: ops.GatherND, x: Value, indices: Value) -> Wire:
    return s.emit("GatherND", x, indices, batch_dims=op.batch)


@_spells(ops.Reduce)
def _reduce(s: Scope, op: ops.Reduce, x: Value) -> Wire:
    return s.emit(operator_of(op), x, s.literal(op.axes)) if op.axes else s.wire(x)


@_spells(ops.ArgReduce)
def _arg_reduce(s: Scope, op: ops.ArgReduce, x: Value) -> Wire:
    return s.emit(operator_of(op), x, axis=op.axis, select_last_index=op.last)


@_spells(ops.CumSum)
def _cumsum(s: Scope, op: ops.CumSum, x: Value) -> Wire:
    return s.emit("CumSum", x, s.literal(op.axis), exclusive=op.exclusive, reverse=op.reverse)


@_spells(ops.TopK)
def _top_k(s: Scope, op: ops.TopK, x: Value) -> Spelled:
    return s.emit_all(2, "TopK", x, s.sizes.vector([op.k]), axis=op.axis, largest=op.largest)


@_spells(ops.MatMul)
def _matmul(s: Scope, op: ops.MatMul, a: Value, b: Value) -> Wire:
    if a.rank == 2 and a.dtype.kind == "f" and (op.transpose_a or op.transpose_b):
        return s.emit("Gemm", a, b, transA=op.transpose_a, transB=op.transpose_b)
    left = _transposed(s, s.wire(a), a.rank) if op.transpose_a else a
    is_matrix = b.is_constant and all(extent == 1 for extent in b.shape[:-2])
    right, rank = (trimmed(s, b, 2), 2) if is_matrix else (s.wire(b), b.rank)
    return s.emit("MatMul", left, _transposed(s, right, rank) if op.transpose_b else right)


def _transposed(s: Scope, matrices: Wire, rank: int) -> Wire:
    return s.emit("Transpose", matrices, perm=[*range(rank - 2), rank - 1, rank - 2])


@_spells(ops.Conv, ops.Deconv)
def _conv(s: Scope, op: ops.Conv | ops.Deconv, x: Value, weights: Value, *bias: Value) -> Wire:
    operator = "Conv" if isinstance(op, ops.Conv) else "ConvTranspose"
    vectors = [s.reshaped(row, row.shape[1:]) for row in bias]
    return s.emit(operator, x, weights, *vectors, group=op.groups, **sliding(op.window, x))


@_spells(ops.Pool)
def _pool(s: Scope, op: ops.Pool, x: Value) -> Wire:
    counting = {"count_include_pad": 1} if op.name == "padded_mean" else {}
    return s.emit(operator_of(op), x, **sliding(op.window, x), **counting)


@_spells(ops.Random)
def _random(s: Scope, op: ops.Random) -> Wire:
    drawn = F64 if op.dtype == F64 else F32
    keys = ("low", "high") if op.distribution == "uniform" else ("mean", "scale")
    attributes = dict(zip(keys, map(float, op.parameters), strict=True))
    attributes |= {} if op.seed is None else {"seed": float(op.seed)}
    zeros = s.emit("ConstantOfShape", s.sizes.vector(op.shape))
    numbers = s.emit(f"Random{op.distribution.title()}Like", zeros, dtype=drawn, **attributes)
    return numbers if op.dtype == drawn else s.emit("Cast", numbers, to=op.dtype)


@_spells(ops.Scan)
def _scan(s: Scope, op: ops.Scan, *operands: Value) -> Spelled:
    """As a Loop, because onnxruntime's Scan refuses to run for no steps."""
    first_fixed = op.states + op.scanned
    length = operands[op.states].shape[0]
    counter, going = Wire("step", TensorType(I64, ())), Wire("going", TensorType(BOOL, ()))
    states = [Wire(x.name, x.type) for x in op.body.inputs[: op.states]]
    body, outer = Block([counter, going, *states], place=s.block.place), s.block
    s.block = body
    try:
        step = s.emit("Sub", s.sizes.scalar(length - 1), counter) if op.reverse else counter
        position = s.emit("Unsqueeze", step, s.literal([0]))
        items = [s.emit("Gather", x, position) for x in operands[op.states : first_fixed]]
        given = [*states, *items, *map(s.wire, operands[first_fixed:])]
        s.wires.update(zip(op.body.inputs, given, strict=True))
        s.write(op.body.nodes)
        ends: list[Value | Wire] = [going, *op.body.outputs]
        for x in ends:
            body.outputs.append(s.emit("Identity", x))
            body.outputs[-1].type = x.type
    finally:
        s.block = outer
    controls = s.sizes.scalar(length), s.literal(True, BOOL)
    results = s.emit_all(len(op.body.outputs), "Loop", *controls, *operands[: op.states], body=body)
    pieces = zip(results[op.states :], op.body.outputs[op.states :], strict=True)
    joined = [s.reshaped(stack, (length, *piece.shape[1:])) for stack, piece in pieces]
    return [*results[: op.states], *(_reversed(s, x, 0) if op.reverse else x for x in joined)]
