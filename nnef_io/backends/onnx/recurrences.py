"""Recognises an LSTM or a GRU that another tool wrote as a scan, with one matmul for each gate."""

from __future__ import annotations

from contextlib import suppress
from typing import NamedTuple

from nnef_io import ops
from nnef_io.ir.graph import Value
from nnef_io.ir.op import Op
from nnef_io.ir.rules import Outcome, Site, rewrite
from nnef_io.ir.types import F16, F32
from nnef_io.passes.patterns import operands_of

_ADD, _MUL = ops.Binary("add"), ops.Binary("mul")
_SIGMOID, _TANH = ops.Unary("sigmoid"), ops.Unary("tanh")
_BY_SIGMOID, _BY_TANH = ("Sigmoid", 0.0, 0.0), ("Tanh", 0.0, 0.0)


class _NoMatch(Exception):
    """The scan computes something else."""


class _Affine(NamedTuple):
    """The parts of a matched expression `x @ matrix.T + bias`."""

    x: Value
    is_batch_first: bool
    matrix: Value
    bias: Value


class _Gate(NamedTuple):
    """The two terms of a gate's sum: one from the input, and one from the hidden state."""

    of_x: _Affine
    of_h: _Affine


@rewrite("recurrence-from-scan", ops.Scan)
def recurrence_from_scan(site: Site[ops.Scan], *operands: Value) -> Outcome:
    op = site.op
    if op.keeps_state or operands[0].dtype not in (F16, F32):
        return None
    cell = _Cell(op, dict(zip(op.body.inputs, operands, strict=True)))
    for hidden in range(op.states):
        with suppress(_NoMatch):
            if (op.states, op.scanned) == (2, 4):
                return cell.lstm(hidden)
            if (op.states, op.scanned) == (1, 3):
                return cell.gru()
    return None


class _Cell:
    """Matches the body of a scan. `outer` has the operand for each input of the body."""

    def __init__(self, scan: ops.Scan, outer: dict[Value, Value]) -> None:
        self._body, self._reverse, self._outer = scan.body, scan.reverse, outer
        self._states, first_fixed = scan.states, scan.states + scan.scanned
        self._steps = scan.body.inputs[scan.states : first_fixed]
        self._fixed = {x: outer[x] for x in scan.body.inputs[first_fixed:]}

    def lstm(self, hidden: int) -> list[Value]:
        """Match `c = f * c + i * g` and `h = o * tanh(c)`, where `h` is the state `hidden`."""
        body, memory = self._body, 1 - hidden
        h, c = body.inputs[hidden], body.inputs[memory]
        leave, squashed = _in_order(_operands(body.outputs[hidden], _MUL), _SIGMOID)
        kept, added = _operands(body.outputs[memory], _ADD)
        if c not in _operands(kept, _MUL):
            kept, added = added, kept
        forget, old = _in_order(_operands(kept, _MUL), _SIGMOID)
        enter, new = _in_order(_operands(added, _MUL), _SIGMOID)
        if old is not c or _operands(squashed, _TANH) != (body.outputs[memory],):
            raise _NoMatch
        gates = [self._sigmoid_gate(y, h) for y in (enter, leave, forget)]
        gates.append(self._gate(*self._split(_operands(new, _TANH)[0]), h))
        op = ops.Lstm((_BY_SIGMOID, _BY_TANH, _BY_TANH), reverse=self._reverse)
        return self._results(op, gates, [hidden, memory])

    def gru(self) -> list[Value]:
        """Match `n = tanh(step + r * (h @ w + bias))` and `h = (1 - z) * n + z * h`."""
        h = self._body.inputs[0]
        added, kept = _operands(self._body.outputs[0], _ADD)
        if h not in _operands(kept, _MUL):
            kept, added = added, kept
        update, old = _in_order(_operands(kept, _MUL), _SIGMOID)
        new, share = _in_order(_operands(added, _MUL), _TANH)
        one, subtracted = _operands(share, ops.Binary("sub"))
        if old is not h or subtracted is not update or _constant(one, self._fixed).scalar != 1:
            raise _NoMatch
        step, gated = self._split(_operands(new, _TANH)[0])
        reset, recurrent = _in_order(_operands(gated, _MUL), _SIGMOID)
        gates = [self._sigmoid_gate(y, h) for y in (update, reset)]
        gates.append(self._gate(step, recurrent, h))
        op = ops.Gru((_BY_SIGMOID, _BY_TANH), reverse=self._reverse, linear_before_reset=True)
        return self._results(op, gates, [0])

    def _split(self, total: Value) -> tuple[Value, Value]:
        """Return the two terms of a sum, starting with the slice of a scanned tensor."""
        first, second = _operands(total, _ADD)
        return (first, second) if first in self._steps else (second, first)

    def _sigmoid_gate(self, y: Value, h: Value) -> _Gate:
        return self._gate(*self._split(_operands(y, _SIGMOID)[0]), h)

    def _gate(self, step: Value, recurrent: Value, h: Value) -> _Gate:
        if step not in self._steps:
            raise _NoMatch
        of_x, of_h = _affine(self._outer[step], {}), _affine(recurrent, self._fixed)
        if of_h.x is not h or of_h.is_batch_first:
            raise _NoMatch
        return _Gate(of_x, of_h)

    def _results(self, op: Op, gates: list[_Gate], order: list[int]) -> list[Value]:
        """Build the recurrent layer, and return its results in the scan's order.

        `order` has the position of each of the layer's states among the scan's.
        """
        body, first = self._body, gates[0].of_x
        x = ops.move_axis(first.x, 1, 0) if first.is_batch_first else first.x
        states = [self._outer[body.inputs[position]] for position in order]
        shape = (1, x.shape[1], first.matrix.shape[0])
        same_input = all(gate.of_x[:2] == first[:2] for gate in gates)
        same_width = all(side.matrix.shape[0] == shape[2] for gate in gates for side in gate)
        pieces = body.outputs[self._states :]
        gives_hidden = all(y is body.outputs[order[0]] for y in pieces)
        if not (
            same_input and same_width and gives_hidden and all(h.shape == shape for h in states)
        ):
            raise _NoMatch
        sides = list(zip(*gates, strict=True))
        matrices = [ops.concat([one.matrix for one in side], 0) for side in sides]
        bias = ops.stack([ops.concat([one.bias for one in side], 0) for side in sides], 0)
        every, *last = x.builder.apply_all(op, x, *matrices, bias, *states)
        return [*(last[order.index(i)] for i in range(self._states)), *(every for _ in pieces)]


def _affine(y: Value, outer: dict[Value, Value]) -> _Affine:
    """Match `x @ matrix + bias`. The bias is optional, and a transpose may follow the matmul."""
    matmul, bias = operands_of(y, _ADD) or (y, None)
    swapped = operands_of(matmul, ops.Transpose((1, 0, 2)))
    x, matrix = _linear(swapped[0] if swapped else matmul, outer)
    width = matrix.shape[0]
    bias = ops.full(0, [width], x) if bias is None else _constant(bias, outer)
    if x.rank != 3 or bias.shape[-1] != width or bias.type.size != width:
        raise _NoMatch
    return _Affine(x, bool(swapped), matrix, ops.flatten(bias))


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
    """Match a tensor of the body that is a constant, perhaps cast or reshaped, and return that."""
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
    """Order two operands so that the result of the operation `first` comes first."""
    return pair if operands_of(pair[0], first) else pair[::-1]
