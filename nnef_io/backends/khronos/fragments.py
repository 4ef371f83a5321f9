"""Unrolls loops, and turns composite operations into fragments or into their parts."""

from __future__ import annotations

from nnef_io import ops
from nnef_io.backends.khronos import doubles, integers, quantization
from nnef_io.backends.khronos.guards import has_guard
from nnef_io.backends.khronos.operations import as_f32, as_typed, is_integer
from nnef_io.backends.khronos.ranges import EXACT, Range
from nnef_io.backends.nnef.fragments import FragmentCall, call_of, inline
from nnef_io.errors import UnsupportedError
from nnef_io.ir.composite import Composite
from nnef_io.ir.graph import Graph, Value
from nnef_io.ir.rules import Outcome, Rules, Site
from nnef_io.ir.types import BOOL, F32, F64
from nnef_io.ops.quantized import align_parameter
from nnef_io.ops.state import Stateful, has_state

LOOPS, RULES = Rules(), Rules()


@LOOPS.add("unroll", Composite)
def expose_loop(site: Site[Composite], *operands: Value) -> Outcome:
    """Decompose an operation that contains a loop, such as an LSTM, so that it can be unrolled."""
    body = site.op.body(*(x.type for x in operands))
    loops = any(isinstance(node.op, ops.Scan) for node in body.nodes)
    return site.op.decompose(*operands) if loops else None


@LOOPS.add("state", Stateful, ops.Scan)
def refuse_state(site: Site[Stateful | ops.Scan], *operands: Value) -> Outcome:
    """Refuse a node that keeps a state between runs."""
    if has_state(site.node):
        raise UnsupportedError(
            "It keeps a state from call to call, which a file for Khronos cannot.",
            "turn the model into ONNX, where states are inputs and outputs, and convert that",
        )
    return None


@LOOPS.add("unroll", ops.Scan)
def unroll(site: Site[ops.Scan], *operands: Value) -> Outcome:
    """Repeat a loop's body for each step, since the standard has no loops.

    The body becomes a fragment if it takes and gives only f32 and bool tensors.
    """
    op, b = site.op, site.b
    if site.node.symbols() or not all(x.type.is_fixed for x in operands):
        return None
    fixed, length = op.states + op.scanned, operands[op.states].type.fixed_shape[0]
    calls = _can_be_fragment(op.body)
    states, pieces = list(operands[: op.states]), []
    for step in reversed(range(length)) if op.reverse else range(length):
        slices = [ops.narrow(x, 0, step, step + 1) for x in operands[op.states : fixed]]
        given = [*states, *slices, *operands[fixed:]]
        results = (
            [*b.apply_all(FragmentCall(op.body, "step"), *given)]
            if calls
            else b.inline(op.body, given)
        )
        states = results[: op.states]
        pieces.append(results[op.states :])
    if not pieces:
        empty = site.node.outputs[op.states :]
        return [*states, *(ops.broadcast_to(b.constant(0, y.dtype), y.shape) for y in empty)]
    in_order = reversed(pieces) if op.reverse else pieces
    return [*states, *(ops.concat(parts, 0) for parts in zip(*in_order, strict=True))]


@RULES.add("nested-fragment", FragmentCall)
def inline_nested(site: Site[FragmentCall], *operands: Value) -> Outcome:
    """Inline a fragment that another fragment calls, or that contains a run-time check.

    A consumer then need expand only the fragments that the graph names, and every guard can reach
    the outputs.
    """
    if site.parent or has_guard(site.op.body):
        return inline.apply(site, *operands)
    return site.node.outputs


def _can_be_fragment(body: Graph) -> bool:
    return all(x.dtype in (F32, BOOL) and 0 not in x.shape for x in (*body.inputs, *body.outputs))


def _is_standard(op: Composite) -> bool:
    """Return whether the standard has the operation, and every consumer computes it correctly."""
    if isinstance(op, ops.Softmax):
        return len(op.axes) == 1
    if isinstance(op, ops.LeakyRelu):
        return abs(op.alpha) < 2**127
    return op == ops.Elu()


@RULES.add("fragment", Composite)
def fragment(site: Site[Composite], *operands: Value) -> Outcome:
    """Build an operation that the standard lacks from its definition.

    It becomes a fragment unless it takes or gives integers, whose ranges differ from call to call.
    """
    op, b, bounds = site.op, site.b, None
    if any(x.dtype == F64 for x in operands):
        if not site.target.allow_narrowing:
            return op.decompose(*operands)  # each part is judged on its own
        site.lose_precision(doubles.LOSS)
    if _is_standard(op):
        if operands[0].dtype == F32:
            return site.node.outputs
        return as_typed(site.result, b.apply(op, as_f32(operands[0])))
    if isinstance(op, ops.IntegerConv):
        return _integer_conv(site, op, [as_f32(x) for x in operands])
    if isinstance(op, ops.Quantize):
        bounds = Range(op.low, op.high)
    elif any(map(is_integer, operands)) and not isinstance(op, ops.Dequantize):
        return op.decompose(*operands)
    floats = [as_f32(x) for x in operands]
    hint = quantization.hint(site) if isinstance(op, ops.Quantize | ops.Dequantize) else None
    if hint and isinstance(op, ops.Quantize):
        floats[0] = b.apply(hint, floats[0])
    call = call_of(op, floats)
    is_constant = op.foldable and all(x.is_constant for x in floats)
    if is_constant or not _can_be_fragment(call.body):
        results = b.inline(call.body, floats)
    else:
        results = list(b.apply_all(call, *floats))
    if hint and isinstance(op, ops.Dequantize):
        results[0].name = site.result.name
        results = [b.apply(hint, as_f32(results[0]))]
    return [as_typed(old, new, bounds) for old, new in zip(site.node.outputs, results, strict=True)]


def _integer_conv(site: Site[Composite], op: ops.IntegerConv, operands: list[Value]) -> Value:
    """Convolve 8-bit tensors in f32, with a guard if the sums can reach 2^24."""
    sums, limit = op.sums_in_floats(*operands), integers.largest_sum(site.node)
    if limit < EXACT:
        return as_typed(site.result, sums, Range(-limit, limit))
    x, weights, x_zero, weights_zero = operands
    image, filters = (
        x - ops.reshape(x_zero, []),
        weights - align_parameter(weights_zero, weights, 0, 0),
    )
    largest = ops.conv(abs(image), abs(filters), None, op.window, op.groups)
    return integers.checked(site, sums, [], largest)
