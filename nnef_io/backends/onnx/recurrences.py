"""Recognises the LSTM that other tools write as a scan, with one matmul for each gate."""

from __future__ import annotations

from typing import NamedTuple

from nnef_io import ops
from nnef_io.ir.graph import Graph, Value
from nnef_io.ir.op import Op
from nnef_io.ir.rules import Outcome, Site, rewrite
from nnef_io.ir.types import F16, F32
from nnef_io.passes.patterns import operands_of

_ADD, _MUL = ops.Binary("add"), ops.Binary("mul")
_SIGMOID, _TANH = ops.Unary("sigmoid"), ops.Unary("tanh")
_ACTIVATIONS = ("Sigmoid", 0.0, 0.0), ("Tanh", 0.0, 0.0), ("Tanh", 0.0, 0.0)


class _NoMatch(Exception):
    """The scan computes something else."""


class _Gate(NamedTuple):
    """One gate's weights for the input and for the state, as `[hidden, width]`, and its bias."""

    x: Value
    w: Value
    r: Value
    bias: Value


@rewrite("lstm-from-scan", ops.Scan)
def lstm_from_scan(site: Site[ops.Scan], *operands: Value) -> Outcome:
    op, body = site.op, site.op.body
    if (op.states, op.scanned) != (2, 4) or operands[0].dtype not in (F16, F32):
        return None
    outer = dict(zip(body.inputs, operands, strict=True))
    for h in 0, 1:
        try:
            sums = _gate_sums(body, h)
            gates = [_gate(total, body, h, outer) for total in sums]
        except _NoMatch:
            continue
        x, h0, c0 = gates[0].x, operands[h], operands[1 - h]
        is_alike = all(gate.x is x for gate in gates) and x.rank == 3 and h0.type == c0.type
        if not is_alike or h0.shape != (1, x.shape[1], gates[0].r.shape[0]):
            return None
        if any(y is not body.outputs[h] for y in body.outputs[2:]):
            return None
        _, w, r, bias = zip(*gates, strict=True)
        biases = ops.pad_axis(ops.unsqueeze(ops.concat(bias, 0), 0), 0, 0, 1)
        lstm = ops.Lstm(_ACTIVATIONS, reverse=op.reverse)
        every, *last = site.b.apply_all(lstm, x, ops.concat(w, 0), ops.concat(r, 0), biases, h0, c0)
        return [last[h], last[1 - h], *(every for _ in body.outputs[2:])]
    return None


def _gate_sums(body: Graph, h: int) -> list[Value]:
    """Return the gates before their activations, in ONNX's order. `h` is the hidden state."""
    leave, squashed = _in_order(_operands(body.outputs[h], _MUL), _SIGMOID)
    if _operands(squashed, _TANH) != (body.outputs[1 - h],):
        raise _NoMatch
    c = body.inputs[1 - h]
    kept, added = _operands(body.outputs[1 - h], _ADD)
    if c not in _operands(kept, _MUL):
        kept, added = added, kept
    forget, old = _in_order(_operands(kept, _MUL), _SIGMOID)
    enter, new = _in_order(_operands(added, _MUL), _SIGMOID)
    if old is not c:
        raise _NoMatch
    return [*(_operands(y, _SIGMOID)[0] for y in (enter, leave, forget)), _operands(new, _TANH)[0]]


def _gate(total: Value, body: Graph, h: int, outer: dict[Value, Value]) -> _Gate:
    """Match `step + h @ r`, where the steps are those of `x @ w + bias`."""
    step, product = _operands(total, _ADD)
    if step not in body.inputs[2:6]:
        step, product = product, step
    state, r = _linear(product, {k: outer[k] for k in body.inputs[6:]})
    if step not in body.inputs[2:6] or state is not body.inputs[h]:
        raise _NoMatch
    projected, bias = operands_of(outer[step], _ADD) or (outer[step], None)
    x, w = _linear(projected, {})
    hidden = r.shape[0]
    if bias is None:
        bias = ops.full(0, [hidden], x)
    if w.shape[0] != hidden or bias.shape[-1] != hidden or bias.type.size != hidden:
        raise _NoMatch
    return _Gate(x, w, r, ops.flatten(bias))


def _linear(y: Value, outer: dict[Value, Value]) -> tuple[Value, Value]:
    """Match `x @ matrix`, and return `x` and the constant matrix as `[outputs, inputs]`."""
    node = y.producer
    if node is None or not isinstance(node.op, ops.MatMul) or node.op.transpose_a:
        raise _NoMatch
    x, matrix = node.inputs
    weights = _constant(matrix, outer)
    if any(n != 1 for n in weights.shape[:-2]):
        raise _NoMatch
    weights = ops.reshape(weights, weights.shape[-2:])
    return x, weights if node.op.transpose_b else ops.transpose(weights, [1, 0])


def _constant(x: Value, outer: dict[Value, Value]) -> Value:
    """Return the constant that a tensor is, after any casts and reshapes in the body."""
    if x.producer and isinstance(x.producer.op, ops.Cast | ops.Reshape):
        source = _constant(x.producer.inputs[0], outer)
        return source.builder.apply(x.producer.op, source)
    if not outer.get(x, x).is_constant:
        raise _NoMatch
    return outer.get(x, x)


def _operands(y: Value, op: Op) -> tuple[Value, ...]:
    if operands := operands_of(y, op):
        return operands
    raise _NoMatch


def _in_order(pair: tuple[Value, ...], first: Op) -> tuple[Value, ...]:
    """Return two operands, starting with the one that this operation made."""
    return pair if operands_of(pair[0], first) else pair[::-1]
