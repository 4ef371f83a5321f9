"""Reads tract's LSTM and GRU operations, and its Fourier transforms."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

from nnef_io import ops
from nnef_io.errors import ShapeError, UnsupportedError
from nnef_io.frontends.nnef.attributes import Axis
from nnef_io.frontends.nnef.context import Context
from nnef_io.frontends.nnef.operations.elementwise import retyped
from nnef_io.frontends.nnef.signatures import reads
from nnef_io.frontends.nnef.terms import Term
from nnef_io.ir.graph import Node, Value


def _gates(sums: Value, count: int, state: Value, hidden: int) -> list[Value]:
    return [ops.reshape(gate, state.shape) for gate in ops.split(sums, -1, [hidden] * count)]


@reads("tract_core_lstm_epilogue")
def lstm_epilogue(preact: Value, c_prev: Value, hidden: Axis) -> Term:
    input_gate, output_gate, forget_gate, cell = _gates(preact, 4, c_prev, hidden)
    c = ops.sigmoid(forget_gate) * c_prev + ops.sigmoid(input_gate) * ops.tanh(cell)
    return ops.sigmoid(output_gate) * ops.tanh(c), c


@reads("tract_core_gru_epilogue")
def gru_epilogue(xh: Value, rh: Value, h_prev: Value, hidden: Axis) -> Value:
    of_x, of_h = _gates(xh, 3, h_prev, hidden), _gates(rh, 3, h_prev, hidden)
    update, reset = (ops.sigmoid(of_x[i] + of_h[i]) for i in (0, 1))
    return (1 - update) * ops.tanh(of_x[2] + reset * of_h[2]) + update * h_prev


@reads("tract_core_gru_seq")
def gru_sequence(
    r: Context,
    x: Value,
    w: Value,
    r_: Value,
    b: Value,
    initial_h: Value,
    hidden: Axis,
    chunk: int = 1,
    has_bias: bool = True,
    reset_every_turn: bool = False,
    emit_y: bool = True,
    projected: bool = False,
) -> Term:
    if x.rank != 3:
        raise ShapeError(f"the input {x.type} must have the axes batch, time and feature")
    bias = ops.reshape(b, [2, 3 * hidden]) if has_bias else ops.full(0, [2, 3 * hidden], x)
    w, r_ = (ops.reshape_inferring(weights, [3 * hidden, -1]) for weights in (w, r_))
    state = ops.reshape(initial_h, [1, x.shape[0], hidden])
    activations = ("Sigmoid", 0.0, 0.0), ("Tanh", 0.0, 0.0)
    op = ops.Gru(activations, reverse=chunk < 0, linear_before_reset=True)
    operands = [ops.move_axis(x, 1, 0), w, r_, bias, state]
    if reset_every_turn:
        results = list(r.b.apply_all(op, *operands))
    elif r.shared.scans:
        raise UnsupportedError("its state lasts from one step of the enclosing scan to the next")
    else:
        results = r.b.inline(op.body(*(y.type for y in operands)), operands, _keeping_state)
    return tuple(ops.move_axis(y, 0, 1) for y in results)


def _keeping_state(node: Node, operands: Sequence[Value]) -> Sequence[Value] | None:
    """Copy a scan so that it starts from the previous call's final states. Skip other nodes."""
    if not isinstance(node.op, ops.Scan):
        return None
    return operands[0].builder.apply_all(replace(node.op, keeps_state=True), *operands)


@reads("tract_core_fft")
def fft(r: Context, input: Value, axis: Axis, inverse: bool) -> Value:
    return r.b.apply(ops.Fft(axis, inverse), input)


@reads("tract_core_stft")
def stft(
    r: Context, input: Value, axis: Axis, frame: Axis, stride: int, window: Value | None = None
) -> Value:
    frames = ops.frames(input, input.axis(axis), frame, stride)
    if window is not None:
        weights = ops.flatten(retyped(window, input.dtype))
        padding = frame - weights.shape[0]
        centred = ops.pad_axis(weights, 0, padding // 2, padding - padding // 2)
        frames = frames * ops.on_axis(centred, axis + 1, frames.rank)
    return fft(r, frames, axis + 1, inverse=False)
