"""Reads tract's streaming operations, whose results depend on earlier calls of the model."""

from __future__ import annotations

from nnef_io import ops
from nnef_io.errors import GraphError, ShapeError, UnsupportedError
from nnef_io.frontends.nnef.attributes import Axis, Dims, one_of
from nnef_io.frontends.nnef.context import Context
from nnef_io.frontends.nnef.operations.attention import attention
from nnef_io.frontends.nnef.signatures import OPERATIONS, Arguments, Operation, reads
from nnef_io.frontends.nnef.terms import Term
from nnef_io.ir import dims
from nnef_io.ir.dims import Dim, Expr, Symbol
from nnef_io.ir.graph import Value
from nnef_io.ir.namespace import Names
from nnef_io.ir.types import F32
from nnef_io.ops.state import Stateful
from nnef_io.ops.streams import Cache, Delay, StreamPad

_ENDLESS = 2**31 - 1


def _apply(r: Context, op: Stateful, x: Value) -> Value:
    if r.shared.scans:
        raise UnsupportedError("its state lasts from one step of the enclosing scan to the next")
    return r.b.apply(op, x)


@reads("tract_pulse_delay")
def delay(r: Context, input: Value, axis: Axis, delay: int, overlap: int) -> Value:
    if delay == overlap == 0:
        return input
    return _apply(r, Delay(input.axis(axis), delay, overlap), input)


@reads("tract_pulse_pulse_pad")
def pulse_pad(
    r: Context,
    input: Value,
    axis: Axis,
    before: Axis,
    after: Dim,
    begin_input: Axis,
    end_input: Dim,
    border: str,
    value: float = 0.0,
    overlap: Axis = 0,
) -> Value:
    """Overwrite the `before` frames of a stream that precede `begin_input`. See `StreamPad`."""
    if after != 0 and not r.is_unbound(end_input):
        raise UnsupportedError("it pads the end of a stream whose length is fixed")
    is_constant = one_of("'border'", border, ("constant", "replicated")) == "constant"
    fill = value if is_constant else None
    op = StreamPad(input.axis(axis), before, begin_input, after, end_input, overlap, fill)
    return _apply(r, op, input)


@reads("tract_pulse_mask")
def mask(r: Context, input: Value, axis: Axis, begin: Axis, end: Dim, value: float) -> Value:
    return pulse_pad(r, input, axis, begin, _ENDLESS, begin, end, "constant", value)


@reads("tract_pulse_cumsum")
def running_sum(
    r: Context, input: Value, axis: Axis, exclusive: bool = False, skip: Axis = 0
) -> Value:
    """Return the cumulative sum of a stream across calls, counting its first `skip` frames as 0."""
    x = ops.move_axis(input, axis, 0)

    def step(states: list[Value], slices: list[Value]) -> tuple[list[Value], list[Value]]:
        before, waiting = states
        total = ops.where(waiting > 0, before, before + slices[0])
        return [total, ops.maximum(waiting - 1, 0)], [before if exclusive else total]

    first = [ops.full(0, [1, *x.shape[1:]], x), r.b.constant([skip], F32)]
    _, (sums,) = ops.scan(step, first, [x], keeps_state=True)
    return ops.move_axis(sums, 0, axis)


@reads("tract_transformers_dyn_kv_cache")
def key_value_cache(
    r: Context,
    input: Value,
    name: str,
    axis: Axis,
    datum_type: str,
    past_sequence_shape: Dims,
    input_sequence_shape: Dims,
) -> Value:
    axis = input.axis(axis)
    if len(past_sequence_shape) != input.rank:
        raise ShapeError(f"'past_sequence_shape' must have as many axes as {input.type}")
    past = past_sequence_shape[axis]
    is_symbol = isinstance(past, Expr) and isinstance(past.atom, Symbol)
    if not is_symbol or any(past in x.shape for x in r.inputs.values()):
        raise UnsupportedError("the length of its past is not a symbol of its own")
    r.bind_symbols([past])
    return _apply(r, Cache(name, axis, past), input)


@reads("tract_transformers_window_kv_sdpa")
def windowed_attention(
    r: Context, q: Value, k: Value, v: Value, axis: Axis, window: Axis, scale: float | None = None
) -> Value:
    """Attend to a cache of the last `window` keys and values, including those of this call."""
    if not window:
        raise GraphError("'window' cannot be 0")
    past = dims.symbol(Names(r.b.symbol_names).claim("past"))
    r.b.symbol_names.add(str(past))
    keys, values = (_apply(r, Cache("", x.axis(axis), past, window), x) for x in (k, v))
    return attention(r, q, keys, values, scale=scale)


class _Unrunnable(Operation):
    """Stands for an operation of tract that we know but cannot run, and accepts any arguments.

    With `keeps_shape`, the result has the first argument's type. Otherwise it is opaque.
    """

    def __init__(self, name: str, reason: str, keeps_shape: bool) -> None:
        self.name, self.raw, self.parameters = name, False, {}
        self._reason, self._keeps_shape = reason, keeps_shape

    def __call__(self, r: Context, arguments: Arguments) -> Term:
        if not (self._keeps_shape and arguments.positional):
            raise UnsupportedError(self._reason)
        type = r.tensor(arguments.positional[0]).type
        return r.placeholder(type, f"{self.name} cannot be run: {self._reason}")


_COMPLEX = "tensors of complex numbers are not supported"
_QUANTIZED = "quantized key-value caches are not supported"
_SLOTS = "states that are kept in named slots are not supported"
for _name, _reason, _keeps_shape in (
    ("tract_transformers_quantized_kv_sdpa", _QUANTIZED, True),
    ("tract_transformers_quantized_dyn_kv_cache", _QUANTIZED, False),
    ("tract_core_load", _SLOTS, True),
    ("tract_core_store", _SLOTS, True),
    ("tract_core_complex_to_inner_dim", _COMPLEX, False),
    ("tract_core_inner_dim_to_complex", _COMPLEX, False),
):
    OPERATIONS[_name] = _Unrunnable(_name, _reason, _keeps_shape)


def _running_mean(
    r: Context, x: Value, state: Value, axis: int, alpha: float, skip: int, stateless: bool
) -> Value:
    """Return the exponential moving average along an axis, ignoring the first `skip` frames."""
    x = ops.move_axis(x, axis, 0)

    def step(states: list[Value], slices: list[Value]) -> tuple[list[Value], list[Value]]:
        old, waiting = states
        mean = ops.where(waiting > 0, old, slices[0] * (1 - alpha) + old * alpha)
        return [mean, ops.maximum(waiting - 1, 0)], [mean]

    first = [ops.broadcast_to(state, [1, *x.shape[1:]]), r.b.constant([skip], F32)]
    _, (means,) = ops.scan(step, first, [x], keeps_state=not stateless)
    return ops.move_axis(means, 0, axis)


@reads("tract_extra_exp_unit_norm")
def exp_unit_norm(
    r: Context,
    input: Value,
    state: Value,
    axis: Axis,
    alpha: float,
    skip: Axis = 0,
    stateless: bool = False,
    complex: bool = False,
    epsilon: float = 1e-14,
) -> Value:
    size = (
        ops.squeeze(ops.sqrt(ops.reduce("sum", input * input, [-1])), -1) if complex else abs(input)
    )
    floored = ops.maximum(size, epsilon)
    norm = ops.sqrt(_running_mean(r, floored, state, axis, alpha, skip, stateless))
    return input / (ops.unsqueeze(norm, -1) if complex else norm)


@reads("tract_extra_exp_mean_norm")
def exp_mean_norm(
    r: Context,
    input: Value,
    state: Value,
    axis: Axis,
    alpha: float,
    skip: Axis = 0,
    stateless: bool = False,
    scaling_factor: float = 1.0,
) -> Value:
    return (input - _running_mean(r, input, state, axis, alpha, skip, stateless)) / scaling_factor
