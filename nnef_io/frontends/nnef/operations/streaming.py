"""Operations on streams. Those whose result depends on earlier calls have only a shape."""

from __future__ import annotations

from nnef_io import ops
from nnef_io.errors import UnsupportedError
from nnef_io.frontends.nnef.attributes import Axis
from nnef_io.frontends.nnef.context import Context
from nnef_io.frontends.nnef.signatures import OPERATIONS, Arguments, Operation, reads
from nnef_io.frontends.nnef.terms import Term
from nnef_io.ir.dims import Dim
from nnef_io.ir.graph import Value
from nnef_io.ir.types import F32

_STATEFUL = "it keeps state between calls"


@reads("tract_pulse_delay")
def delay(r: Context, input: Value, axis: Axis, delay: Dim, overlap: Dim) -> Value:
    if delay == overlap == 0:
        return input
    longer = input.type.with_extent(axis, input.shape[input.axis(axis)] + overlap)
    return r.placeholder(longer, f"tract_pulse_delay cannot be run: {_STATEFUL}")


class _Unrunnable(Operation):
    """It takes any arguments. Where it `keeps_shape`, its result is typed like the first."""

    def __init__(self, name: str, reason: str, keeps_shape: bool) -> None:
        self.name, self.raw, self.parameters = name, False, {}
        self._reason, self._keeps_shape = reason, keeps_shape

    def __call__(self, r: Context, arguments: Arguments) -> Term:
        if not (self._keeps_shape and arguments.positional):
            raise UnsupportedError(self._reason)
        type = r.tensor(arguments.positional[0]).type
        return r.placeholder(type, f"{self.name} cannot be run: {self._reason}")


_COMPLEX = "tensors of complex numbers are not supported"
for _name, _reason, _keeps_shape in (
    ("tract_pulse_mask", _STATEFUL, True),
    ("tract_pulse_pulse_pad", _STATEFUL, True),
    ("tract_pulse_cumsum", _STATEFUL, True),
    ("tract_transformers_window_kv_sdpa", _STATEFUL, True),
    ("tract_transformers_quantized_kv_sdpa", _STATEFUL, True),
    ("tract_transformers_dyn_kv_cache", _STATEFUL, False),
    ("tract_transformers_quantized_dyn_kv_cache", _STATEFUL, False),
    ("tract_core_load", _STATEFUL, True),
    ("tract_core_store", _STATEFUL, True),
    ("tract_core_complex_to_inner_dim", _COMPLEX, False),
    ("tract_core_inner_dim_to_complex", _COMPLEX, False),
):
    OPERATIONS[_name] = _Unrunnable(_name, _reason, _keeps_shape)


def _running_mean(
    r: Context, x: Value, state: Value, axis: int, alpha: float, skip: int, stateless: bool
) -> Value:
    """The exponential moving average at each position. The first `skip` leave it as it is."""
    x = ops.move_axis(x, axis, 0)

    def step(states: list[Value], items: list[Value]) -> tuple[list[Value], list[Value]]:
        old, waiting = states
        mean = ops.where(waiting > 0, old, items[0] * (1 - alpha) + old * alpha)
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
