"""Runs loops whose shapes change between steps. A scan's shapes cannot, so they are padded."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from functools import reduce
from typing import NamedTuple

from nnef_io import ops
from nnef_io.errors import UnsupportedError
from nnef_io.frontends.onnx.control_flow.growth import largest_sizes, varies
from nnef_io.frontends.onnx.control_flow.stacks import Stack
from nnef_io.frontends.onnx.control_flow.steps import Steps, Trips, is_random, run, traced
from nnef_io.ir import dims
from nnef_io.ir.dims import Dim, Symbol
from nnef_io.ir.graph import Value
from nnef_io.ops.branches import crop_or_pad


class StateAxis(NamedTuple):
    """An axis of a loop-carried value, which `state` names by its position."""

    state: int
    axis: int

    def of(self, states: Sequence[Value]) -> Dim:
        return states[self.state].shape[self.axis]


Changing = Mapping[Symbol, StateAxis]
"""The axes whose size changes between steps, by the symbol that the body has for that size."""


def run_padded(steps: Steps, trips: Trips, changing: Changing) -> tuple[list[Value], list[Stack]]:
    """Run a loop whose shapes may change. Return its final states and its padded scan outputs."""
    count, (_, varying) = len(steps.first), steps.varying(changing)
    if changing:
        steps = _with_padded_states(steps, changing, _capacities(steps, trips, changing))
    shapes = [piece.shape for piece in steps.pieces]
    ragged = [*dict.fromkeys(n for shape in shapes for n in shape if varies(n, varying))]
    lengths: dict[Dim, Value] = {}
    if ragged:
        lengths = dict(zip(ragged, _lengths(steps, trips, ragged), strict=True))
        widths = {n: _longest(lengths[n]) for n in ragged}
        steps = steps.with_pieces(
            lambda xs: [crop_or_pad(x, [widths.get(n, n) for n in x.shape]) for x in xs]
        )
    last, pieces = run(steps, trips)
    for (state, axis), length in zip(changing.values(), last[count:], strict=True):
        last[state] = ops.gather(last[state], ops.iota(steps.b, ops.measure(length)[0]), axis)
    return last[:count], [
        Stack(
            x,
            {a: ops.coerce(lengths[n], 0, x.shape[0]) for a, n in enumerate(shape) if n in lengths},
        )
        for x, shape in zip(pieces, shapes, strict=True)
    ]


def _with_padded_states(
    steps: Steps, changing: Changing, capacities: Mapping[Symbol, Dim]
) -> Steps:
    """Return a body that carries its states padded to `capacities`, and then their true sizes."""
    b, count = steps.b, len(steps.first)

    def packed(states: Sequence[Value]) -> list[Value]:
        shapes = ([dims.substitute(n, capacities) for n in x.shape] for x in steps.before)
        sizes = (b.extents(axis.of(states)) for axis in changing.values())
        return [*map(crop_or_pad, states, shapes), *sizes]

    def step(index: Value, *given: Value) -> list[Value]:
        states = list(given[:count])
        for (size, (state, axis)), length in zip(changing.items(), given[count:], strict=True):
            b.apply(ops.Measure(size), length)
            states[state] = ops.gather(states[state], ops.iota(b, dims.of_atom(size)), axis)
        go, after, pieces = steps.take(index, states)
        return [go, *packed(after), *pieces]

    return traced(b, step, packed(steps.first))


def _capacities(steps: Steps, trips: Trips, changing: Changing) -> dict[Symbol, Dim]:
    """Return a size for each changing axis that is large enough at every step of the loop.

    Where none can be proved, the model reruns the loop with twice the room until its states fit.
    """
    b, first = steps.b, {size: axis.of(steps.first) for size, axis in changing.items()}
    after = {size: axis.of(steps.after) for size, axis in changing.items()}
    proved = largest_sizes(steps, trips, first, after)
    if not (unknown := [size for size in changing if size not in proved]):
        return proved
    bare = _repeatable(steps.with_pieces(lambda _: []))

    def capacities(room: Sequence[Value]) -> dict[Symbol, Dim]:
        return proved | {size: ops.measure(x)[0] for size, x in zip(unknown, room, strict=True)}

    def enough(states: Sequence[Value], room: Sequence[Value]) -> tuple[Value, list[Value]]:
        """Return whether the states fit in their padded sizes, and the sizes to try next."""
        lengths = dict(zip(changing, states[len(steps.first) :], strict=True))
        pairs = [(lengths[size], x) for size, x in zip(unknown, room, strict=True)]
        fits = reduce(Value.__and__, (length <= x for length, x in pairs))
        return fits, [ops.where(length <= x, x, length * 2) for length, x in pairs]

    def attempt(_: Value, *room: Value) -> list[Value]:
        """Run the loop until a state outgrows `room`. Return whether one did, and the next room."""
        padded = _with_padded_states(bare, changing, capacities(room))

        def step(index: Value, *states: Value) -> list[Value]:
            go, new, _ = padded.take(index, states)
            return [go & enough(new, room)[0], *new]

        last = run(traced(b, step, padded.first), trips._replace(is_exact=False))[0]
        fits, more = enough(last, room)
        return [~fits, *more]

    attempts = traced(b, attempt, [b.extents(first[size]) for size in unknown])
    return capacities(run(attempts, Trips(b.constant(True), None, None, False))[0])


def _lengths(steps: Steps, trips: Trips, sizes: Sequence[Dim]) -> list[Value]:
    """Return each size's value at every step, from a copy of the loop that computes only those."""
    steps = steps.with_pieces(lambda _: [steps.b.extents(n) for n in sizes])
    return run(_repeatable(steps.with_states(steps.needed_states())), trips)[1]


def _repeatable(steps: Steps) -> Steps:
    if is_random(steps):
        raise UnsupportedError("It must run twice to find its sizes, but it draws random numbers.")
    return steps


def _longest(lengths: Value) -> Dim:
    return ops.measure(ops.reduce("max", ops.pad_axis(lengths, 0, 0, 1)))[0]
