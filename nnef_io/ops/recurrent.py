"""Recurrent layers, one direction at a time, with ONNX's layouts and gate order.

`x` is `[time, batch, input]`, `w` is `[gates * hidden, input]`, `r` is `[gates * hidden, hidden]`,
`bias` is `[2, gates * hidden]` and a state is `[1, batch, hidden]`. The optional `lengths` gives
each row's number of steps. The results are every step's `h`, then the last states.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from nnef_io.ir import dims
from nnef_io.ir.composite import Composite
from nnef_io.ir.dims import Dim
from nnef_io.ir.graph import Value
from nnef_io.ir.types import I64
from nnef_io.ops.activation import Elu, HardSigmoid, LeakyRelu, Softplus
from nnef_io.ops.control import scan
from nnef_io.ops.elementwise import cast, clamp, relu, sigmoid, tanh, where
from nnef_io.ops.layout import coerce, narrow, on_axis, split, unsqueeze
from nnef_io.ops.linear import matmul
from nnef_io.ops.reduction import reduce
from nnef_io.ops.sizes import iota, require

Activation = tuple[str, float, float]
"""A key of `ACTIVATIONS`, with its alpha and beta."""

ACTIVATIONS: dict[str, Callable[[Value, float, float], Value]] = {
    "Relu": lambda x, alpha, beta: relu(x),
    "Tanh": lambda x, alpha, beta: tanh(x),
    "Sigmoid": lambda x, alpha, beta: sigmoid(x),
    "Affine": lambda x, alpha, beta: x * alpha + beta,
    "LeakyRelu": lambda x, alpha, beta: LeakyRelu(alpha).decompose(x),
    "ThresholdedRelu": lambda x, alpha, beta: where(x > alpha, x, 0),
    "ScaledTanh": lambda x, alpha, beta: tanh(x * beta) * alpha,
    "HardSigmoid": lambda x, alpha, beta: HardSigmoid(alpha, beta).decompose(x),
    "Elu": lambda x, alpha, beta: Elu(alpha).decompose(x),
    "Softsign": lambda x, alpha, beta: x / (abs(x) + 1),
    "Softplus": lambda x, alpha, beta: Softplus().decompose(x),
}


@dataclass(frozen=True)
class Recurrence(Composite):
    """The base of the RNN, GRU and LSTM layers. A `clip` of 0 means no clipping."""

    activations: tuple[Activation, ...]
    reverse: bool = False
    clip: float = 0.0

    def activate(self, which: int, x: Value, clipped: bool = True) -> Value:
        name, alpha, beta = self.activations[which]
        bounded = clamp(x, -self.clip, self.clip) if self.clip and clipped else x
        return ACTIVATIONS[name](bounded, alpha, beta)

    def unfold(
        self,
        cell: Callable[..., Sequence[Value]],
        projected: Value,
        states: Sequence[Value],
        lengths: Value | None,
    ) -> tuple[Value, ...]:
        """Call `cell(slice, *states)` on each step of `projected`, which is `x @ w.T` plus a bias.

        Return every `h`, then the last states. Past its length, a row keeps its state and outputs
        0. A row without any step has last states of 0, as in onnxruntime.
        """
        scanned = [projected]
        if lengths is not None:
            lengths = coerce(on_axis(cast(lengths, I64), 1, 3), 1, projected.shape[1])
            lengths = checked_lengths(lengths, projected.shape[0])
            scanned.append(iota(projected.builder, projected.shape[0], 0, 3) < lengths)

        def step(before: list[Value], slices: list[Value]) -> tuple[Sequence[Value], list[Value]]:
            after = cell(slices[0], *before)
            if lengths is None:
                return after, [after[0]]
            kept = [where(slices[1], new, old) for new, old in zip(after, before, strict=True)]
            return kept, [where(slices[1], after[0], 0)]

        last, (every,) = scan(step, states, scanned, self.reverse)
        if lengths is None and dims.at_least(projected.shape[0], 1):
            return every, *last
        steps = lengths or projected.builder.extents(projected.shape[0])
        return every, *(where(steps > 0, state, 0) for state in last)


def checked_lengths(lengths: Value, steps: Dim) -> Value:
    """Return the lengths of a batch's rows, and fail at run time if one is out of range."""
    fit = reduce("all", (lengths >= 0) & (lengths <= steps))
    return require(lengths, fit, "the length of a row is negative, or longer than the sequence")


def _times(x: Value, weights: Value) -> Value:
    return matmul(x, weights, transpose_b=True)


def _biases(bias: Value) -> list[Value]:
    return [unsqueeze(half, 0) for half in split(bias, 0, [1, 1])]


@dataclass(frozen=True)
class Rnn(Recurrence):
    """Run one direction of a simple recurrent layer over a sequence."""

    name = "rnn"
    operands = ("x", "w", "r", "bias", "h0", "lengths")

    def decompose(
        self, x: Value, w: Value, r: Value, bias: Value, h0: Value, lengths: Value | None = None
    ) -> tuple[Value, ...]:
        def cell(projected: Value, h: Value) -> list[Value]:
            return [self.activate(0, projected + _times(h, r))]

        of_x, of_h = _biases(bias)
        return self.unfold(cell, _times(x, w) + (of_x + of_h), [h0], lengths)


@dataclass(frozen=True)
class Gru(Recurrence):
    """Run one direction of a GRU layer over a sequence."""

    name = "gru"
    operands = ("x", "w", "r", "bias", "h0", "lengths")
    linear_before_reset: bool = False

    def decompose(
        self, x: Value, w: Value, r: Value, bias: Value, h0: Value, lengths: Value | None = None
    ) -> tuple[Value, ...]:
        hidden = h0.shape[2]
        parts = [2 * hidden, hidden]
        of_x, of_h = _biases(bias)
        (r_gates, r_new), (gates_bias, new_bias) = split(r, 0, parts), split(of_h, 2, parts)

        def cell(projected: Value, h: Value) -> list[Value]:
            gates, new = split(projected, 2, parts)
            gates = self.activate(0, gates + _times(h, r_gates) + gates_bias)
            update, reset = split(gates, 2, [hidden, hidden])
            if self.linear_before_reset:
                new = new + reset * (_times(h, r_new) + new_bias)
            else:
                new = new + _times(reset * h, r_new) + new_bias
            return [(1 - update) * self.activate(1, new) + update * h]

        return self.unfold(cell, _times(x, w) + of_x, [h0], lengths)


@dataclass(frozen=True)
class Lstm(Recurrence):
    """Run one direction of an LSTM layer. With `peepholes`, their weights follow `c0`."""

    name = "lstm"
    peepholes: bool = False
    input_forget: bool = False

    def operand_names(self) -> tuple[str, ...]:
        optional = ("peepholes", "lengths") if self.peepholes else ("lengths",)
        return "x", "w", "r", "bias", "h0", "c0", *optional

    def decompose(
        self, x: Value, w: Value, r: Value, bias: Value, h0: Value, c0: Value, *rest: Value
    ) -> tuple[Value, ...]:
        hidden = h0.shape[2]

        def gate(which: int, sums: list[Value], c: Value) -> Value:
            if not self.peepholes:
                return self.activate(0, sums[which])
            peephole = narrow(rest[0], 0, which * hidden, (which + 1) * hidden)
            return self.activate(0, sums[which] + peephole * c)

        def cell(projected: Value, h: Value, c: Value) -> list[Value]:
            sums = split(projected + _times(h, r), 2, [hidden] * 4)
            enter = gate(0, sums, c)
            forget = 1 - enter if self.input_forget else gate(2, sums, c)
            c = forget * c + enter * self.activate(1, sums[3])
            return [gate(1, sums, c) * self.activate(2, c, clipped=False), c]

        of_x, of_h = _biases(bias)
        lengths = rest[-1] if len(rest) > int(self.peepholes) else None
        return self.unfold(cell, _times(x, w) + (of_x + of_h), [h0, c0], lengths)
