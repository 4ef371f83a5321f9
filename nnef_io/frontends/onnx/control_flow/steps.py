"""Runs a loop's body as a scan: for a known number of steps, up to a bound, or until it stops."""

from __future__ import annotations

from collections.abc import Callable, Collection, Sequence
from typing import NamedTuple

from nnef_io import ops
from nnef_io.errors import UnsupportedError
from nnef_io.ir import dims
from nnef_io.ir.builder import Builder
from nnef_io.ir.dims import Dim, Symbol
from nnef_io.ir.graph import Graph, Value, draws_numbers, live_nodes
from nnef_io.ir.types import I64, TensorType
from nnef_io.ops.branches import inline_guarded

_MOST_MASKED = 4096  # up to this bound, a loop that may end early still takes every step
_DOUBLINGS = 40  # a loop without a bound takes fewer than 2**40 steps
LONGEST = 1 << 20
"""The most steps for which scan outputs are allocated, in a loop that may stop early."""

Results = tuple[list[Value], list[Value]]
"""A loop's final states, and its scan outputs, which have the steps along a new first axis."""


class Trips(NamedTuple):
    """Describes how many steps a loop takes. `starts` is true if it takes at least one.

    `most` is ONNX's maximum trip count, and `bound` is the upper bound that has been derived.
    """

    starts: Value
    most: Value | None
    bound: Dim | None
    is_exact: bool
    """Whether the loop always takes exactly `bound` steps."""

    @staticmethod
    def exactly(b: Builder, count: Dim) -> Trips:
        return Trips(b.extents(count) > 0, None, count, True)

    @property
    def is_open(self) -> bool:
        """Tell whether the loop lacks a known, small limit, up to which a scan could always run."""
        if self.most is None:
            return self.bound is None
        (most,) = ops.known_dims(self.most)
        return most is None or dims.at_least(most, _MOST_MASKED + 1)


class Steps(NamedTuple):
    """A loop's body and the initial values of its states. The graph may read outer values.

    Its inputs are the step's index and the states. Its outputs are the condition to continue, the
    new states, and the step's pieces of the scan outputs.
    """

    graph: Graph
    first: Sequence[Value]

    @property
    def b(self) -> Builder:
        return self.graph.inputs[0].builder

    @property
    def before(self) -> list[Value]:
        return self.graph.inputs[1:]

    @property
    def after(self) -> list[Value]:
        return self.graph.outputs[1 : 1 + len(self.first)]

    @property
    def pieces(self) -> list[Value]:
        return self.graph.outputs[1 + len(self.first) :]

    def take(self, index: Value, states: Sequence[Value]) -> tuple[Value, list[Value], list[Value]]:
        """Inline one step, and return its condition, its new states and its scan outputs."""
        go, *results = self.b.inline(self.graph, [ops.reshape(index, []), *states])
        return go, results[: len(states)], results[len(states) :]

    def with_pieces(self, pieces: Callable[[list[Value]], Sequence[Value]]) -> Steps:
        """Return the same loop with the scan outputs that `pieces` computes from its own."""

        def step(index: Value, *states: Value) -> list[Value]:
            go, after, old = self.take(index, states)
            return [go, *after, *pieces(old)]

        return traced(self.b, step, self.first, [x.type for x in self.before])

    def needed_states(self) -> list[int]:
        """Return the positions of the states on which the condition and scan outputs depend."""
        kept: list[int] = []
        while True:
            results = [self.graph.outputs[0], *(self.after[i] for i in kept), *self.pieces]
            read = {*Graph([], live_nodes(self.graph.nodes, results), results).operands()}
            if kept == (kept := [i for i, x in enumerate(self.before) if x in read]):
                return kept

    def with_states(self, kept: Sequence[int]) -> Steps:
        """Return a loop that carries only the `kept` states. The rest keep their first values."""

        def step(index: Value, *states: Value) -> list[Value]:
            given = dict(enumerate(self.first)) | dict(zip(kept, states, strict=True))
            go, after, pieces = self.take(index, [*given.values()])
            return [go, *(after[i] for i in kept), *pieces]

        types = [self.before[i].type for i in kept]
        return traced(self.b, step, [self.first[i] for i in kept], types)

    def varying(self, symbols: Collection[Symbol] = ()) -> tuple[set[Value], set[Symbol]]:
        """Return the values and sizes that can change between steps, given that `symbols` do."""
        values, sizes = set(self.graph.inputs), set(symbols)
        for node in self.graph.nodes:
            named = node.symbols() if sizes else ()
            reads_varying = any(x in values for x in node.inputs) or not sizes.isdisjoint(named)
            if reads_varying or draws_numbers(node.op):
                values.update(node.outputs)
                if isinstance(node.op, ops.Measure):
                    sizes.add(node.op.measures)
        return values, sizes

    def hoisted(
        self, starts: Value, facts: Sequence[Dim], symbols: Collection[Symbol] = ()
    ) -> Steps:
        """Return the loop with the data-dependent sizes that no step changes computed before it."""
        b, (values, _), nodes = self.b, self.varying(symbols), self.graph.nodes
        lifted = [n for n in nodes if isinstance(n.op, ops.Measure) and n.outputs[0] not in values]
        if not lifted:
            return self
        ranges = [node.outputs[0] for node in lifted]
        part = Graph([], live_nodes(nodes, ranges), ranges)
        inline_guarded(*b.trace([], lambda: b.inline(part, [])), starts, facts)
        rest = live_nodes([node for node in nodes if node not in lifted], self.graph.outputs)
        return self._replace(graph=Graph(self.graph.inputs, rest, self.graph.outputs))


def traced(
    b: Builder,
    step: Callable[..., Sequence[Value]],
    first: Sequence[Value],
    types: Sequence[TensorType] = (),
) -> Steps:
    """Trace `step(index, *states)` into a loop's body. `types` default to those of `first`."""
    inputs = [b.input(x) for x in (TensorType(I64, ()), *(types or [x.type for x in first]))]
    with b.region() as nodes:
        outputs = list(step(*inputs))
    return Steps(Graph(inputs, live_nodes(nodes, outputs), outputs), first)


def run(steps: Steps, trips: Trips) -> Results:
    """Build the scans that run a loop whose shapes are the same at every step."""
    b, bound = steps.b, trips.bound
    if trips.is_exact and bound is not None:
        return _exactly(steps, bound)
    can_repeat = not (steps.pieces and is_random(steps))
    first = [*steps.first, trips.starts, b.extents(0)]
    if trips.is_open and can_repeat:
        *last, _, count = _until_it_stops(steps.with_pieces(lambda _: []), first, trips.most)
        return last, _exactly(steps, ops.measure(count)[0])[1] if steps.pieces else []
    if bound is None or dims.at_least(bound, LONGEST + 1):
        raise UnsupportedError(f"It collects random numbers, and may take over {LONGEST:,} steps.")
    (*last, _, count), pieces = _masked(steps, first, bound)
    return last, [ops.gather(x, ops.iota(b, ops.measure(count)[0])) for x in pieces]


def is_random(steps: Steps) -> bool:
    return any(draws_numbers(node.op) for node in steps.graph.nodes)


def _exactly(steps: Steps, count: Dim) -> Results:
    def step(states: list[Value], indices: list[Value]) -> Results:
        _, after, pieces = steps.take(indices[0], states)
        return after, [ops.unsqueeze(piece, 0) for piece in pieces]

    return ops.scan(step, steps.first, [ops.iota(steps.b, count)])


def _masked(steps: Steps, states: Sequence[Value], count: Dim) -> Results:
    """Scan `count` steps of a loop that may stop earlier, and ignore the steps after it stops.

    The last two states are whether the loop is still running, and how many steps it has taken. Once
    it has stopped, the body repeats its first step, which cannot fail, and changes nothing.
    """

    def step(current: list[Value], _: list[Value]) -> Results:
        *before, alive, taken = current
        given = [ops.where(alive, x, first) for x, first in zip(before, steps.first, strict=True)]
        go, after, pieces = steps.take(ops.where(alive, taken, 0), given)
        kept = [ops.where(alive, new, old) for new, old in zip(after, before, strict=True)]
        counters = alive & go, taken + ops.cast(alive, I64)
        return [*kept, *counters], [ops.unsqueeze(piece, 0) for piece in pieces]

    return ops.scan(step, states, [ops.iota(steps.b, count)])


def _until_it_stops(steps: Steps, first: Sequence[Value], most: Value | None) -> list[Value]:
    """Run a loop of unknown length as scans that double in length, and are empty once it stops."""
    b = steps.b

    def stretch(states: list[Value], _: list[Value]) -> Results:
        *_, alive, taken = states
        length = taken + 1 if most is None else ops.minimum(taken + 1, most - taken)
        return _masked(steps, states, ops.measure(ops.where(alive, length, 0))[0])[0], []

    return ops.scan(stretch, first, [ops.iota(b, _DOUBLINGS)])[0]
