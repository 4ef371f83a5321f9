"""Writes the ONNX nodes for each operation that is left after the rules have run."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Sequence

import numpy as np

from nnef_io import ops
from nnef_io.advice import Option
from nnef_io.backends.onnx import opsets
from nnef_io.backends.onnx.block_writer import BlockWriter
from nnef_io.backends.onnx.kernels import Operator, operator_of
from nnef_io.backends.onnx.nodes import Block, Wire
from nnef_io.backends.onnx.windows import window_attributes
from nnef_io.backends.shared import fields, unit_axes
from nnef_io.errors import UnsupportedError
from nnef_io.ir import dims
from nnef_io.ir.dims import Dim
from nnef_io.ir.graph import Graph, Node, Value
from nnef_io.ir.op import Op
from nnef_io.ir.symbolic_values import Dimensions
from nnef_io.ir.types import BOOL, F16, F32, F64, I64, U8, TensorType
from nnef_io.passes.patterns import operands_of
from nnef_io.weights.tensors import DType

_Wires = Wire | Sequence[Wire]
_Form = Callable[..., _Wires]
FORMS: dict[type[Op], _Form] = {}
_BEFORE_THE_FIRST = -(2**63)
_AFTER_THE_LAST = 2**63 - 1

# The operator, and the field that gives each of its attributes.
_PLAIN: dict[type[Op], tuple[str, dict[str, str]]] = {
    ops.Transpose: ("Transpose", {"perm": "axes"}),
    ops.Concat: ("Concat", {"axis": "axis"}),
    ops.Gather: ("Gather", {"axis": "axis"}),
    ops.GatherElements: ("GatherElements", {"axis": "axis"}),
    ops.GatherND: ("GatherND", {"batch_dims": "batch"}),
    ops.ScatterElements: ("ScatterElements", {"axis": "axis", "reduction": "reduction"}),
    ops.ScatterND: ("ScatterND", {"reduction": "reduction"}),
}


def _prints(*kinds: type[Op]) -> Callable[[_Form], _Form]:
    def register(form: _Form) -> _Form:
        FORMS.update(dict.fromkeys(kinds, form))
        return form

    return register


def print_nodes(s: BlockWriter, graph: Graph) -> None:
    """Write a graph's nodes, and report those that need a later opset or an unknown size."""
    s.unchecked |= _checked_by_users(graph)
    for node in graph.nodes:
        s.block.place = node.origin.name if node.origin else ""
        try:
            if node.outputs[0] in s.unchecked:
                s.wires[node.outputs[0]] = s.wire(node.inputs[0])
                continue
            found = FORMS[type(node.op)](s, node.op, *node.inputs)
        except UnsupportedError as error:
            s.report.block(node, node.origin, error)
            found = [Wire() for _ in node.outputs]
        for value, wire in zip(
            node.outputs, [found] if isinstance(found, Wire) else found, strict=True
        ):
            wire.hint = wire.hint or value.name
            s.wires[value] = wire
            if s.block is s.main:
                s.sizes.offer(wire, value.shape)


def _checked_by_users(graph: Graph) -> set[Value]:
    """Find the `Coerce` results that need no check, as all their users fail on a wrong size."""
    coerced = {n.outputs[0]: n.op.axis for n in graph.nodes if isinstance(n.op, ops.Coerce)}
    users: dict[Value, list[Node]] = defaultdict(list)
    for node in graph.nodes:
        for x in coerced.keys() & node.inputs:
            users[x].append(node)
    found: set[Value] = set()

    def is_verified(x: Value, axis: int) -> bool:
        for user in users[x]:
            y = user.outputs[0]
            if y in found and coerced[y] != axis:  # it checks another axis, and is left out too
                verifies = is_verified(y, axis)
            else:
                verifies = len(coerced.keys() & user.inputs) == 1 and _verifies(user, x, axis)
            if not verifies:
                return False
        return x not in graph.outputs

    for x, axis in reversed(coerced.items()):
        if is_verified(x, axis):
            found.add(x)
    return found


def _verifies(node: Node, x: Value, axis: int) -> bool:
    """Tell whether the node's ONNX operator fails anyway if this axis of `x` has a wrong size."""
    match op := node.op:
        case ops.Reshape():
            return 0 not in op.shape
        case ops.MatMul():
            is_left = x is node.inputs[0]
            if is_left and x is node.inputs[1]:
                return False
            is_last = op.transpose_b if not is_left else not op.transpose_a
            return axis == x.rank - (1 if is_last else 2)
        case ops.Concat():
            return axis != op.axis and any(other is not x for other in node.inputs)
        case ops.Conv():
            return x is node.inputs[0] and axis == 1
    return False


def _shortest_shape(s: BlockWriter, x: Value, rank: int = 0) -> tuple[Dim, ...]:
    """Return the shape of `x` without its leading 1s, if dropping them needs no node."""
    shape, least = x.shape, rank if x.is_constant else max(s.before_reshape(x).rank, rank)
    while len(shape) > least and shape[0] == 1:
        shape = shape[1:]
    return shape if x.is_constant or shape == s.before_reshape(x).shape else x.shape


def _broadcasting(s: BlockWriter, *operands: Value) -> list[Wire]:
    shapes = [_shortest_shape(s, x) for x in operands]
    if max(map(len, shapes)) < operands[0].rank:
        shapes[0] = operands[0].shape
    return [s.reshaped(x, shape) for x, shape in zip(operands, shapes, strict=True)]


def _check_axis_size(s: BlockWriter, x: Value | Wire, type: TensorType, axis: int) -> Wire:
    """Return `x`, and make the model fail at run time unless an axis has the size in `type`."""
    actual = s.emit("Shape", x, start=axis, end=axis + 1)
    fits = s.emit("Equal", actual, s.sizes.vector([type.shape[axis]]))
    return s.checked(x, type, fits, f"axis {axis} must have size {type.shape[axis]}")


@_prints(ops.Unary, ops.Binary, ops.Select)
def _elementwise(s: BlockWriter, op: Op, *operands: Value) -> Wire:
    name = op.name if isinstance(op, ops.Binary) else ""
    direction = {"shl": {"direction": "LEFT"}, "shr": {"direction": "RIGHT"}}.get(name, {})
    result = s.emit(operator_of(op), *_broadcasting(s, *operands), **direction)
    return s.emit("Not", result) if name == "ne" else result


@_prints(ops.Cast)
def _cast(s: BlockWriter, op: ops.Cast, x: Value) -> Wire:
    """Write a Cast. From float to integer, saturate and map NaN to 0: ONNX defines neither."""
    if x.dtype.kind != "f" or op.to.kind not in "iu" or _is_saturated(x, op.to):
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


def _is_saturated(x: Value, dtype: DType) -> bool:
    """Tell whether `x` has had its NaNs replaced, and been clipped to the range of an integer."""
    clip = x.producer
    if clip is None or not isinstance(clip.op, Operator) or clip.op.name != "Clip":
        return False
    number, low, high = clip.inputs
    if not ops.lowest(dtype) <= (low.scalar or 0) <= (high.scalar or 0) < ops.highest(dtype) + 1:
        return False
    if number.producer is None or not isinstance(number.producer.op, ops.Select):
        return False
    is_nan, replacement, original = number.producer.inputs
    return replacement.scalar == 0 and operands_of(is_nan, ops.Unary("is_nan")) == (original,)


@_prints(Dimensions)
def _dimensions(s: BlockWriter, op: Dimensions) -> Wire:
    sizes = s.sizes.vector(op.dims)
    sizes = sizes if len(op.shape) == 1 else s.reshaped(sizes, op.shape)
    if op.dtype == BOOL and any(dims.bounds(n)[1] > 1 for n in op.dims):
        # Our ONNX front end cannot tell that this expression is 0 or 1, and would turn a cast to
        # bool into a longer one. A cast to u8 first stops it from following the expression.
        sizes = s.emit("Cast", sizes, to=U8)
    return sizes if op.dtype == I64 else s.emit("Cast", sizes, to=op.dtype)


@_prints(ops.Iota)
def _iota(s: BlockWriter, op: ops.Iota) -> Wire:
    return s.emit("Range", s.literal(0), s.sizes.scalar(op.length), s.literal(1))


@_prints(ops.Measure)
def _measure(s: BlockWriter, op: ops.Measure, length: Value) -> Wire:
    """Write a Range, and read the size from its shape, so that shape inference can follow it."""
    positions = s.emit("Range", s.literal(0), length, s.literal(1))
    s.sizes.take(dims.of_atom(op.measures), positions, 0)
    quotient = operands_of(length, ops.Binary("div"))
    if quotient and all(x.producer and isinstance(x.producer.op, Dimensions) for x in quotient):
        s.left_over.add(dims.of_atom(op.measures))
    return positions


@_prints(ops.Require)
def _require(s: BlockWriter, op: ops.Require, x: Value, condition: Value) -> Wire:
    return s.checked(x, x.type, s.wire(condition), op.reason)


@_prints(ops.Coerce)
def _coerce(s: BlockWriter, op: ops.Coerce, x: Value) -> Wire:
    return _check_axis_size(s, x, op.infer(x.type), op.axis)


@_prints(ops.Reshape)
def _reshape(s: BlockWriter, op: ops.Reshape, x: Value) -> Wire:
    """Write a Reshape, Squeeze or Unsqueeze, with the constant operand that optimizers prefer."""
    left_over = [size for size in op.shape if size in s.left_over]
    if len(left_over) == 1 and 0 not in op.shape:
        s.left_over.remove(size := left_over[0])
        wanted = s.sizes.vector([-1 if n == size else n for n in op.shape])
        result = s.emit("Reshape", x, wanted, allowzero=1)
        s.sizes.take(size, result, op.shape.index(size))
        return result
    if x in s.unchecked:  # only a shape without -1 and 0 verifies the number of elements
        return s.emit("Reshape", x, s.sizes.vector(op.shape), allowzero=1)
    if s.before_reshape(x).shape == op.shape:
        return s.reshaped(x, op.shape)
    if axes := unit_axes(op.shape, x.shape):
        for source in operands_of(x, ops.Reshape(x.shape)):
            if source.shape == op.shape and source not in s.unchecked:
                return s.wire(source)
        return s.emit("Unsqueeze", x, s.literal(axes))
    if axes := unit_axes(x.shape, op.shape):
        return s.emit("Squeeze", x, s.literal(axes))
    symbolic = [axis for axis, dim in enumerate(op.shape) if not isinstance(dim, int)]
    copied = all(x.shape[axis : axis + 1] == (op.shape[axis],) for axis in symbolic)
    if 0 in op.shape or not (copied or len(symbolic) == 1):
        return s.reshaped(x, op.shape)
    shape = [dim if isinstance(dim, int) else 0 if copied else -1 for dim in op.shape]
    return s.emit("Reshape", x, s.literal(shape))


@_prints(ops.Broadcast)
def _broadcast(s: BlockWriter, op: ops.Broadcast, x: Value) -> Wire:
    """Write an Expand, and check the axes where it would accept a target of 1 for a longer axis."""
    pairs = list(zip(x.shape, op.shape, strict=True))
    result = s.emit("Expand", x, s.sizes.vector([1 if old == new else new for old, new in pairs]))
    for axis, (old, new) in enumerate(pairs):
        if dims.broadcast(old, new) != new:
            result = _check_axis_size(s, result, op.infer(x.type), axis)
    return result


@_prints(ops.Tile)
def _tile(s: BlockWriter, op: ops.Tile, x: Value) -> Wire:
    return s.emit("Tile", x, s.sizes.vector(op.repeats))


@_prints(ops.Slice)
def _slice(s: BlockWriter, op: ops.Slice, x: Value) -> Wire:
    """Write a Slice. Where that might clamp a bound, write Gather or Split, which fail instead."""
    dim = x.shape[op.axis]
    is_one_element = dims.at_least(op.begin, 0) and op.end == op.begin + 1
    if is_one_element and not dims.at_least(dim, op.end):
        return s.emit("Gather", x, s.sizes.vector([op.begin]), axis=op.axis)
    if (op.begin, op.end) == (0, dim):
        return _strided(s, x, op)
    if _is_plainly_inside(op, dim):
        operands = op.begin, op.end, op.axis, op.stride
        return s.emit("Slice", x, *(s.sizes.vector([operand]) for operand in operands))
    before, length = s.sizes.vector([op.begin]), s.sizes.vector([op.end - op.begin])
    whole = s.emit("Shape", x, start=op.axis, end=op.axis + 1)
    after = s.emit("Sub", s.emit("Sub", whole, before), length)
    lengths = s.emit("Concat", before, length, after, axis=0)
    _, middle, _ = s.emit_all(3, "Split", x, lengths, axis=op.axis)
    s.block.nodes[-1].hint += f": the slice must lie inside axis {op.axis}"
    return middle if op.stride == 1 else _strided(s, middle, op)


def _strided(s: BlockWriter, x: Value | Wire, op: ops.Slice) -> Wire:
    return s.emit("Slice", x, *(s.literal([n]) for n in (0, _AFTER_THE_LAST, op.axis, op.stride)))


def _is_plainly_inside(op: ops.Slice, dim: Dim) -> bool:
    """Tell whether the expressions of the bounds show that ONNX's Slice would not clamp them.

    A symbol with a definition does not count, since the file does not say that it is never
    negative.
    """
    if any(size.definition is not None for size in dims.symbols_of([op.begin, op.end])):
        return False
    steps = (0, op.begin), (op.begin, op.end), (op.end, dim)
    return all(dims.at_least(high, low) for low, high in steps)


@_prints(ops.Reverse)
def _reverse(s: BlockWriter, op: ops.Reverse, x: Value) -> Wire:
    return _reversed(s, x, op.axis)


def _reversed(s: BlockWriter, x: Value | Wire, axis: int) -> Wire:
    return s.emit("Slice", x, *(s.literal([n]) for n in (-1, _BEFORE_THE_FIRST, axis, -1)))


@_prints(ops.Pad)
def _pad(s: BlockWriter, op: ops.Pad, x: Value) -> Wire:
    before, after = zip(*op.amounts, strict=True)
    return s.emit("Pad", x, s.literal(before + after), s.literal(op.value, x.dtype), mode=op.mode)


@_prints(*_PLAIN)
def _plain(s: BlockWriter, op: Op, *operands: Value) -> Wire:
    operator, names = _PLAIN[type(op)]
    return s.emit(operator, *operands, **fields(op, **names))


@_prints(Operator)
def _operator(s: BlockWriter, op: Operator, *operands: Value) -> _Wires:
    rest = iter(operands)
    inputs = [next(rest) if is_given else None for is_given in op.given]
    results = s.emit_all(len(op.results), op.name, *inputs, **dict(op.attributes))
    if op.name == "NonZero":
        s.sizes.take(op.results[0].shape[1], results[0], 1)
    return results


@_prints(ops.Reduce)
def _reduce(s: BlockWriter, op: ops.Reduce, x: Value) -> Wire:
    if not op.axes:
        return s.wire(x)
    if s.opset < 18 and op.name != "sum":
        return s.emit(operator_of(op), x, axes=op.axes)
    return s.emit(operator_of(op), x, s.literal(op.axes))


@_prints(ops.ArgReduce)
def _arg_reduce(s: BlockWriter, op: ops.ArgReduce, x: Value) -> Wire:
    return s.emit(operator_of(op), x, axis=op.axis, select_last_index=op.last)


@_prints(ops.CumSum)
def _cumsum(s: BlockWriter, op: ops.CumSum, x: Value) -> Wire:
    return s.emit("CumSum", x, s.literal(op.axis), exclusive=op.exclusive, reverse=op.reverse)


@_prints(ops.TopK)
def _top_k(s: BlockWriter, op: ops.TopK, x: Value) -> _Wires:
    return s.emit_all(2, "TopK", x, s.sizes.vector([op.k]), axis=op.axis, largest=op.largest)


@_prints(ops.MatMul)
def _matmul(s: BlockWriter, op: ops.MatMul, a: Value, b: Value) -> Wire:
    if a.rank == 2 and a.dtype.kind == "f" and (op.transpose_a or op.transpose_b):
        return s.emit("Gemm", a, b, transA=op.transpose_a, transB=op.transpose_b)
    left = _transposed(s, s.wire(a), a.rank) if op.transpose_a else a
    is_matrix = len(_shortest_shape(s, b, 2)) == 2
    right, rank = (s.reshaped(b, b.shape[-2:]), 2) if is_matrix else (s.wire(b), b.rank)
    return s.emit("MatMul", left, _transposed(s, right, rank) if op.transpose_b else right)


def _transposed(s: BlockWriter, matrices: Wire, rank: int) -> Wire:
    return s.emit("Transpose", matrices, perm=[*range(rank - 2), rank - 1, rank - 2])


@_prints(ops.Conv, ops.Deconv)
def _conv(
    s: BlockWriter, op: ops.Conv | ops.Deconv, x: Value, weights: Value, *bias: Value
) -> Wire:
    operator = "Conv" if isinstance(op, ops.Conv) else "ConvTranspose"
    vectors = [s.reshaped(row, row.shape[1:]) for row in bias]
    return s.emit(
        operator, x, weights, *vectors, group=op.groups, **window_attributes(op.window, x)
    )


@_prints(ops.Pool)
def _pool(s: BlockWriter, op: ops.Pool, x: Value) -> Wire:
    counting = {"count_include_pad": 1} if op.name == "padded_mean" else {}
    return s.emit(operator_of(op), x, **window_attributes(op.window, x), **counting)


@_prints(ops.Random)
def _random(s: BlockWriter, op: ops.Random) -> Wire:
    if s.opset > opsets.LAST_WITH_RANDOM:
        reason = f"onnxruntime has no random operators after opset {opsets.LAST_WITH_RANDOM}."
        raise UnsupportedError(reason, Option("opset", opsets.LAST_WITH_RANDOM))
    drawn = F64 if op.dtype == F64 else F32
    keys = ("low", "high") if op.distribution == "uniform" else ("mean", "scale")
    attributes = dict(zip(keys, map(float, op.parameters), strict=True))
    attributes |= {} if op.seed is None else {"seed": float(op.seed)}
    zeros = s.emit("ConstantOfShape", s.sizes.vector(op.shape))
    numbers = s.emit(f"Random{op.distribution.title()}Like", zeros, dtype=drawn, **attributes)
    return numbers if op.dtype == drawn else s.emit("Cast", numbers, to=op.dtype)


def _is_iota(x: Value) -> bool:
    return x.producer is not None and isinstance(x.producer.op, ops.Iota)


@_prints(ops.Scan)
def _scan(s: BlockWriter, op: ops.Scan, *operands: Value) -> _Wires:
    """Write a scan as a Loop, because onnxruntime's Scan refuses to run for zero steps."""
    first_fixed = op.states + op.scanned
    length = operands[op.states].shape[0]
    counter, going = Wire("step", TensorType(I64, ())), Wire("going", TensorType(BOOL, ()))
    states = [Wire(x.name, x.type) for x in op.body.inputs[: op.states]]
    body, outer = Block([counter, going, *states], place=s.block.place), s.block
    s.block, sizes = body, s.sizes
    s.sizes = sizes.inside(body) if op.measures_sizes else sizes
    try:
        step = s.emit("Sub", s.sizes.scalar(length - 1), counter) if op.reverse else counter
        position = s.emit("Unsqueeze", step, s.literal([0]))
        slices = [
            position if _is_iota(x) else s.emit("Gather", x, position)
            for x in operands[op.states : first_fixed]
        ]
        given = [*states, *slices, *map(s.wire, operands[first_fixed:])]
        s.wires.update(zip(op.body.inputs, given, strict=True))
        print_nodes(s, op.body)
        outputs = [
            (going, going.type),
            *((s.wire(x), x.type) for x in op.body.outputs[: op.states]),
        ]
        for piece in op.body.outputs[op.states :]:  # Loop adds the axis that it stacks along
            row = piece.type.with_shape(piece.shape[1:])
            outputs.append((s.reshaped(piece, row.shape), row))
        for wire, type in outputs:
            body.outputs.append(s.emit("Identity", wire))
            body.outputs[-1].type = type
    finally:
        s.block, s.sizes = outer, sizes
    controls = s.sizes.scalar(length), s.literal(True, BOOL)
    results = s.emit_all(len(op.body.outputs), "Loop", *controls, *operands[: op.states], body=body)
    pieces = zip(results[op.states :], op.body.outputs[op.states :], strict=True)
    joined = [s.reshaped(stack, (length, *piece.shape[1:])) for stack, piece in pieces]
    return [*results[: op.states], *(_reversed(s, x, 0) if op.reverse else x for x in joined)]
