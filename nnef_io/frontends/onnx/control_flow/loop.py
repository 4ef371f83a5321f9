"""Lowers Loop to a scan, or unrolls it if it is short and its shapes change between steps."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from itertools import islice

from nnef_io import ops
from nnef_io.errors import GraphError, UnsupportedError
from nnef_io.frontends.onnx.context import BlockedError, Held, OnnxBuilder, Subgraph, tensors
from nnef_io.frontends.onnx.control_flow import stacks
from nnef_io.frontends.onnx.control_flow.counters import trips_of
from nnef_io.frontends.onnx.control_flow.ragged import StateAxis, run_padded
from nnef_io.frontends.onnx.control_flow.stacks import EarlierElements, Stack
from nnef_io.frontends.onnx.control_flow.steps import Steps, traced
from nnef_io.frontends.onnx.lower.operands import scalar
from nnef_io.frontends.onnx.pins import pins
from nnef_io.frontends.onnx.registry import lowers
from nnef_io.ir import dims
from nnef_io.ir.dims import Symbol
from nnef_io.ir.graph import Value
from nnef_io.ir.types import I64

MOST_UNROLLED = 1024
_MOST_NODES = 100_000  # the most nodes that unrolling one loop may add


@lowers("Loop", any_values=True)
def loop(
    b: OnnxBuilder,
    most: Value | None = None,
    go: Value | None = None,
    *states: Held,
    body: Subgraph,
) -> list[Held]:
    if body.outputs <= len(states):
        raise GraphError(
            f"its body has {body.outputs} outputs, too few for a condition and "
            f"{len(states)} loop-carried values"
        )
    most = None if most is None else ops.cast(scalar(most), I64)
    most = None if most is not None and (most.scalar or 0) >= 2**31 - 1 else most
    go = b.constant(True) if go is None else go
    unrolled = functools.cache(lambda: _unrolled(b, most, go, states, body))
    try:
        try:
            scan = _LoopAsScan(b, most, go, states, body, reads_sequences=False)
        except (UnsupportedError, BlockedError):
            if not any(x and isinstance(x, tuple) for x in states) or unrolled() is not None:
                raise
            scan = _LoopAsScan(b, most, go, states, body, reads_sequences=True)
        return (scan.is_ragged() and unrolled()) or scan.results()
    except (UnsupportedError, BlockedError) as obstacle:
        if (results := unrolled()) is not None:
            return results
        if isinstance(obstacle, UnsupportedError) and not obstacle.advice and most is not None:
            lead = f"fix its number of steps, at most {MOST_UNROLLED:,}:"
            obstacle.advice = pins(most, lead)
        raise


def _unrolled(
    b: OnnxBuilder, most: Value | None, go: Value, states: Sequence[Held], body: Subgraph
) -> list[Held] | None:
    """Lower a loop's body once for each step, and return the loop's results.

    Return None if the loop is too long, or if its condition is not a constant at every step.
    """
    if most is not None and (most.scalar is None or most.scalar > MOST_UNROLLED):
        return None
    count, start = MOST_UNROLLED + 1 if most is None else int(most.scalar or 0), len(b.nodes)
    rows: list[list[Value]] = []
    while len(rows) < count and go.scalar:
        share = 1 if most is None else len(rows) / count
        if len(rows) == MOST_UNROLLED or len(b.nodes) - start > _MOST_NODES * share:
            return None
        after, *results = body.run(b.extents(len(rows)), go, *states)
        (go,), states = tensors([after]), results[: len(states)]
        rows.append(tensors(results[len(states) :]))
    if len(rows) < count and go.scalar is None:
        return None
    if not rows and body.outputs > len(states) + 1:
        with b.region():
            pieces = tensors(body.run(b.extents(0), go, *states)[len(states) + 1 :])
        shapes = ([0 if dims.is_measured(n) else n for n in piece.shape] for piece in pieces)
        return [*states, *(ops.full(0, (0, *n), x) for x, n in zip(pieces, shapes, strict=True))]
    return [*states, *(ops.stack(column, 0) for column in zip(*rows, strict=True))]


class _LoopAsScan:
    """A loop whose body has been lowered once for all steps, ready to run as a scan.

    What a step appends to a sequence is collected like a scan output. With `reads_sequences`, each
    sequence that does not start empty is instead a loop-carried tensor that grows.
    """

    def __init__(
        self,
        b: OnnxBuilder,
        most: Value | None,
        go: Value,
        states: Sequence[Held],
        body: Subgraph,
        reads_sequences: bool,
    ) -> None:
        self.b, self.go, self.states, self.body = b, go, states, body
        self.appended: dict[int, Stack] = {}
        self.changing: dict[Symbol, StateAxis] = {}
        self.carried = [
            i for i, x in enumerate(states) if isinstance(x, Value) or (x and reads_sequences)
        ]
        with b.inside_loop(None if most is None else ops.known_dims(most)[0]):
            steps = self._lower_until_stable([_as_tensor(states[i]) for i in self.carried])
        moving = [i for i, x in enumerate(steps.before) if steps.after[i] is not x]
        self.carried = [self.carried[i] for i in moving]
        self.changing = {
            n: StateAxis(moving.index(i), axis) for n, (i, axis) in self.changing.items()
        }
        steps = steps.with_states(moving) if len(moving) < len(steps.first) else steps
        starts = scalar(go) if most is None else scalar(go) & (most > 0)
        steps = steps.hoisted(starts, b.facts, self.changing)
        self.steps, self.trips = trips_of(steps, most, scalar(go), self.changing)

    def _lower_until_stable(self, first: Sequence[Value]) -> Steps:
        """Lower the body repeatedly, until each dimension that it changes has its own symbol."""
        types = [x.type for x in first]
        while True:
            steps = traced(self.b, self._step, first, types)
            for old, new in zip(first, steps.after, strict=True):
                if (old.dtype, old.rank) != (new.dtype, new.rank):
                    raise UnsupportedError(
                        f"A loop-carried value changes from {old.type} to {new.type}."
                    )
            axes = (StateAxis(i, axis) for i, x in enumerate(first) for axis in range(x.rank))
            changed = [x for x in axes if x.of(steps.before) != x.of(steps.after)]
            if not (changed := [x for x in changed if x not in self.changing.values()]):
                return steps
            for state, axis in changed:
                (size,) = (length := self.b.new_symbol("length")).symbols
                self.changing[size] = StateAxis(state, axis)
                types[state] = types[state].with_extent(axis, length)

    def _step(self, index: Value, *carried: Value) -> list[Value]:
        given: list[Held] = [x if x is None else (EarlierElements(),) for x in self.states]
        for i, x in zip(self.carried, carried, strict=True):
            given[i] = _in_form_of(self.states[i], x)
        go, *results = self.body.run(index, ops.full(True, self.go.shape, self.go), *given)
        self.appended = {}
        for i, (old, new) in enumerate(zip(given, results, strict=False)):
            if type(old) is not type(new):
                raise UnsupportedError(
                    "A loop-carried value changes between tensor, sequence and empty optional."
                )
            if i not in self.carried and isinstance(new, tuple) and new != old:
                if new[:1] != old:
                    raise UnsupportedError("It changes a sequence other than by appending to it.")
                self.appended[i] = stacks.merged(new[1:])
        return [
            scalar(*tensors([go])),
            *(_as_tensor(results[i]) for i in self.carried),
            *stacks.tensors_of((*self.appended.values(),)),
            *tensors(results[len(given) :]),
        ]

    def is_ragged(self) -> bool:
        """Tell whether the loop lacks a known, small limit, or has a size that changes."""
        return self.trips.is_open or bool(self.steps.varying(self.changing)[1])

    def results(self) -> list[Held]:
        last, joined = run_padded(self.steps, self.trips, self.changing)
        states, pieces = list(self.states), iter(joined)
        for i, x in zip(self.carried, last, strict=True):
            states[i] = _in_form_of(states[i], x)
        for i, added in self.appended.items():
            elements, *lengths = islice(pieces, 1 + len(added.lengths))
            earlier = states[i]
            assert isinstance(earlier, tuple)
            own = {axis: x.padded for axis, x in zip(added.lengths, lengths, strict=True)}
            states[i] = (*earlier, _flattened(elements, own))
        return [*states, *(piece.whole() for piece in pieces)]


def _as_tensor(held: Held) -> Value:
    if not isinstance(held, tuple):
        return tensors([held])[0]
    if (stack := stacks.merged(held)).lengths:
        raise UnsupportedError("It reads and changes a sequence whose tensors differ in shape.")
    return stack.padded


def _in_form_of(state: Held, x: Value) -> Held:
    return x if isinstance(state, Value) else (Stack(x),)


def _flattened(steps: Stack, own: dict[int, Value]) -> Stack:
    """Join the stacks that the steps appended to a sequence into one stack of their elements.

    `own` holds the elements' unpadded lengths by axis, which the loop has collected too.
    """
    shape = steps.padded.shape[:2]
    shared = {
        axis - 1: ops.broadcast_to(ops.unsqueeze(x, 1), shape)
        for axis, x in steps.lengths.items()
        if axis
    }
    lengths = shared | own
    rows = [ops.flatten(x, 0, 2) for x in (steps.padded, *lengths.values())]
    if 0 in steps.lengths:
        real = steps.unpadded(0)
        rows = [ops.gather(x, real) for x in rows]
    return Stack(rows[0], dict(zip(lengths, rows[1:], strict=True)))
