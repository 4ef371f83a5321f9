"""Lowers RNN, GRU and LSTM."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import NamedTuple

from nnef_io import ops
from nnef_io.errors import GraphError
from nnef_io.frontends.onnx.lower.operands import Floats, check_rank, one_of
from nnef_io.frontends.onnx.registry import lowers
from nnef_io.ir.builder import Builder
from nnef_io.ir.graph import Value
from nnef_io.ops.recurrent import ACTIVATIONS, Activation, Recurrence

_DIRECTIONS = {"forward": [False], "reverse": [True], "bidirectional": [False, True]}
# The default alpha and beta of the functions that take them.
_PARAMETERS = {
    "Affine": (1.0, 0.0), "LeakyRelu": (0.01,), "ThresholdedRelu": (1.0,),
    "ScaledTanh": (1.0, 1.0), "HardSigmoid": (0.2, 0.5), "Elu": (1.0,),
}  # fmt: skip


class CellKind(NamedTuple):
    """Describes RNN, GRU or LSTM by its operation, its number of gates and default activations."""

    op: Callable[..., Recurrence]
    gates: int
    functions: tuple[str, ...]


def _activations(names: Sequence[str], alphas: Floats, betas: Floats) -> list[Activation]:
    """Return each activation as (name, alpha, beta). Each consumes only the parameters it uses."""
    canonical = {name.lower(): name for name in ACTIVATIONS}
    supplies, found = (iter(alphas), iter(betas)), []
    for given in names:
        name = one_of(canonical.get(given.lower(), given), ACTIVATIONS, "activation")
        taken = [next(*pair) for pair in zip(supplies, _PARAMETERS.get(name, ()), strict=False)]
        alpha, beta, *_ = *taken, 0.0, 0.0
        found.append((name, alpha, beta))
    return found


def recurrent_layer(
    kind: CellKind,
    operands: tuple[Value, Value, Value, Value | None, Value | None],
    states: Sequence[Value | None],
    extras: Sequence[Value],
    activations: tuple[Sequence[str], Floats, Floats],
    *,
    direction: str,
    hidden_size: int | None,
    clip: float,
    layout: int,
) -> list[Value]:
    """Run a cell in each direction. Return Y and the final states. `extras` holds any peepholes."""
    x, w, r, bias, lengths = operands
    for tensor in x, w, r:
        check_rank(tensor, 3)
    b, dtype = x.builder, x.dtype
    directions = _DIRECTIONS[one_of(direction, _DIRECTIONS, "direction")]
    count, each = len(directions), len(kind.functions)
    functions = _activations(activations[0] or kind.functions * count, *activations[1:])
    if len(functions) < each * count:
        raise GraphError(f"it needs {each * count} activations, not {len(functions)}")

    def time_first(tensor: Value) -> Value:
        return ops.move_axis(ops.widened(tensor), layout, 0)

    x, w = ops.agree((time_first(x), 2), (ops.widened(w), 2))
    hidden = hidden_size or r.shape[2]
    rows, state_shape = kind.gates * hidden, (count, x.shape[1], hidden)
    w = ops.coerce_shape(w, (count, rows, x.shape[2]))
    r = ops.coerce_shape(ops.widened(r), (count, rows, hidden))
    bias = ops.full(0, (count, 2 * rows), x) if bias is None else ops.widened(bias)
    first = [
        ops.full(0, state_shape, x) if s is None else ops.coerce_shape(time_first(s), state_shape)
        for s in states
    ]
    runs = [
        b.apply_all(
            kind.op(tuple(functions[i * each : (i + 1) * each]), backwards, clip),
            x,
            ops.pick(w, 0, i),
            ops.pick(r, 0, i),
            ops.reshape(ops.pick(bias, 0, i), [2, rows]),
            *(ops.narrow(state, 0, i, i + 1) for state in first),
            *(ops.widened(ops.pick(extra, 0, i)) for extra in extras),
            *filter(None, [lengths]),
        )
        for i, backwards in enumerate(directions)
    ]
    every, *last = zip(*runs, strict=True)
    results = [ops.move_axis(ops.stack(every, 1), 2, 0 if layout else 2)]
    results += [ops.move_axis(ops.concat(finals, 0), 0, layout) for finals in last]
    return [ops.cast(result, dtype) for result in results]


@lowers("RNN")
def rnn(
    b: Builder,
    x: Value,
    w: Value,
    r: Value,
    bias: Value | None = None,
    lengths: Value | None = None,
    h0: Value | None = None,
    *,
    activation_alpha: Floats = (),
    activation_beta: Floats = (),
    activations: Sequence[str] = (),
    clip: float = 0.0,
    direction: str = "forward",
    hidden_size: int | None = None,
    layout: int = 0,
    output_sequence: int = 0,
) -> list[Value]:
    kind = CellKind(ops.Rnn, 1, ("Tanh",))
    return recurrent_layer(
        kind, (x, w, r, bias, lengths), [h0], [],
        (activations, activation_alpha, activation_beta),
        direction=direction, hidden_size=hidden_size, clip=clip, layout=layout,
    )  # fmt: skip


@lowers("GRU")
def gru(
    b: Builder,
    x: Value,
    w: Value,
    r: Value,
    bias: Value | None = None,
    lengths: Value | None = None,
    h0: Value | None = None,
    *,
    activation_alpha: Floats = (),
    activation_beta: Floats = (),
    activations: Sequence[str] = (),
    clip: float = 0.0,
    direction: str = "forward",
    hidden_size: int | None = None,
    layout: int = 0,
    output_sequence: int = 0,
    linear_before_reset: int = 0,
) -> list[Value]:
    op = functools.partial(ops.Gru, linear_before_reset=bool(linear_before_reset))
    kind = CellKind(op, 3, ("Sigmoid", "Tanh"))
    return recurrent_layer(
        kind, (x, w, r, bias, lengths), [h0], [],
        (activations, activation_alpha, activation_beta),
        direction=direction, hidden_size=hidden_size, clip=clip, layout=layout,
    )  # fmt: skip


@lowers("LSTM")
def lstm(
    b: Builder,
    x: Value,
    w: Value,
    r: Value,
    bias: Value | None = None,
    lengths: Value | None = None,
    h0: Value | None = None,
    c0: Value | None = None,
    peepholes: Value | None = None,
    *,
    activation_alpha: Floats = (),
    activation_beta: Floats = (),
    activations: Sequence[str] = (),
    clip: float = 0.0,
    direction: str = "forward",
    hidden_size: int | None = None,
    layout: int = 0,
    output_sequence: int = 0,
    input_forget: int = 0,
) -> list[Value]:
    extras = [] if peepholes is None else [peepholes]
    op = functools.partial(ops.Lstm, peepholes=bool(extras), input_forget=bool(input_forget))
    kind = CellKind(op, 4, ("Sigmoid", "Tanh", "Tanh"))
    return recurrent_layer(
        kind, (x, w, r, bias, lengths), [h0, c0], extras,
        (activations, activation_alpha, activation_beta),
        direction=direction, hidden_size=hidden_size, clip=clip, layout=layout,
    )  # fmt: skip
