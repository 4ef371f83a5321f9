"""Loop, as a scan over its iterations where their number has a bound, else unrolled."""

from __future__ import annotations

import functools
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import NamedTuple

from nnef_io import ops
from nnef_io.errors import GraphError, UnsupportedError
from nnef_io.frontends.onnx.context import BlockedError, Held, OnnxBuilder, Subgraph, tensors
from nnef_io.frontends.onnx.lower.counters import Counter, Limit, conjuncts, limit_of, step_of
from nnef_io.frontends.onnx.lower.operands import scalar
from nnef_io.frontends.onnx.registry import lowers
from nnef_io.ir import dims
from nnef_io.ir.dims import Dim
from nnef_io.ir.graph import Value
from nnef_io.ir.types import BOOL, I64, TensorType

MOST_UNROLLED = 1024
MOST_MASKED = 1 << 20  # a loop that may end early still takes every step up to its bound


class _Survey(NamedTuple):
    """What one look at the body shows. Unless it `is_exact`, the loop may end before its limits."""

    fixed: dict[int, Value]
    limits: list[Limit]
    is_exact: bool


@lowers("Loop", any_values=True)
def loop(
    b: OnnxBuilder,
    most: Value | None = None,
    go: Value | None = None,
    *states: Held,
    body: Subgraph,
) -> list[Held]:
    if body.outputs <= len(states):
        raise GraphError(f"its body gives {body.outputs} results for {len(states)} states")
    most = None if most is None else ops.cast(scalar(most), I64)
    most = None if most is not None and (most.scalar or 0) >= 2**31 - 1 else most
    go = b.constant(True) if go is None else go
    try:
        if not all(isinstance(state, Value) for state in states):
            raise UnsupportedError("It carries a sequence, so it must be unrolled.")
        with _inside(b):
            return [*_scanned(b, most, go, tensors(states), body)]
    except (UnsupportedError, BlockedError) as obstacle:
        if (results := _unrolled(b, most, go, states, body)) is not None:
            return results
        if isinstance(obstacle, UnsupportedError) and not obstacle.advice:
            obstacle.advice = f"fix its number of steps, at most {MOST_UNROLLED}, with --set or -i"
        raise


@contextmanager
def _inside(b: OnnxBuilder) -> Iterator[None]:
    b.loop_depth += 1
    try:
        yield
    finally:
        b.loop_depth -= 1


def _unrolled(
    b: OnnxBuilder, most: Value | None, go: Value, states: Sequence[Held], body: Subgraph
) -> list[Held] | None:
    """None unless it is known, at each step, whether the loop goes on."""
    count = MOST_UNROLLED + 1 if most is None else most.scalar
    rows: list[list[Value]] = []
    while count is not None and len(rows) < count and go.scalar:
        if len(rows) == MOST_UNROLLED:
            return None
        after, *results = body.run(b.extents(len(rows)), go, *states)
        (go,), states = tensors([after]), results[: len(states)]
        rows.append(tensors(results[len(states) :]))
    if count is None or (len(rows) < count and go.scalar is None):
        return None
    if not rows and body.outputs > len(states) + 1:
        pieces = tensors(body.run(b.extents(0), go, *states)[len(states) + 1 :])
        return [*states, *(ops.full(0, (0, *piece.shape), piece) for piece in pieces)]
    return [*states, *(ops.stack(column, 0) for column in zip(*rows, strict=True))]


def _survey(b: OnnxBuilder, go: Value, states: Sequence[Value], body: Subgraph) -> _Survey:
    index, *before = (b.input(type) for type in (TensorType(I64, ()), *(x.type for x in states)))
    with b.region() as nodes:
        condition, *after = tensors(body.run(index, ops.full(True, go.shape, go), *before))
    counters, fixed = {index: Counter(b.extents(0), 1)}, {}
    for position, (first, old, new) in enumerate(zip(states, before, after, strict=False)):
        if new is old:
            fixed[position] = first
        elif step := step_of(old, new):
            counters[old] = Counter(ops.cast(scalar(first), I64), step)
    varying = {index, *(x for position, x in enumerate(before) if position not in fixed)}
    for node in nodes:
        if isinstance(node.op, ops.Random | ops.Measure) or not varying.isdisjoint(node.inputs):
            varying.update(node.outputs)
    unchanged = {before[position]: first for position, first in fixed.items()}
    limits = [limit_of(x, nodes, counters, unchanged, varying) for x in conjuncts(condition)]
    return _Survey(fixed, list(filter(None, limits)), None not in limits)


def _bound(most: Value | None, go: Value, survey: _Survey) -> Dim:
    """The number of iterations, or the most that there can be."""
    bounds, starts = [] if most is None else [most], ops.cast(scalar(go), I64)
    for room, step in survey.limits:
        count = (room + (2 * step - 1)) / step
        would_start = ops.known_dims(room + step > 0)
        if None not in would_start and would_start == ops.known_dims(starts):
            starts = ops.like(1, starts)  # the first condition is the same test, one step earlier
            bounds.append(count)
        else:
            bounds.append(ops.maximum(count, 1))
    if not bounds:
        raise UnsupportedError("Nothing bounds its number of steps, and NNEF has no open loop.")
    count = functools.reduce(ops.minimum, bounds)
    (bound,) = ops.measure(count if starts.scalar == 1 else count * starts)
    if not survey.is_exact and dims.at_least(bound, MOST_MASKED + 1):
        raise UnsupportedError(f"It may end early, but NNEF would run all its {bound} steps.")
    return dims.maximum(bound, 0)


def _scanned(
    b: OnnxBuilder, most: Value | None, go: Value, states: Sequence[Value], body: Subgraph
) -> list[Value]:
    survey = _survey(b, go, states, body)
    changing = [position for position in range(len(states)) if position not in survey.fixed]

    def merged(current: Sequence[Value]) -> list[Value]:
        values = survey.fixed | dict(zip(changing, current, strict=False))
        return [values[position] for position in range(len(states))]

    def iteration(index: Value, *current: Value) -> list[Value]:
        """The condition, the states that change, and the pieces."""
        going = ops.full(True, go.shape, go)
        condition, *results = tensors(body.run(scalar(index), going, *merged(current)))
        pieces = (ops.unsqueeze(piece, 0) for piece in results[len(states) :])
        return [scalar(condition), *(results[position] for position in changing), *pieces]

    def step(current: list[Value], items: list[Value]) -> tuple[list[Value], list[Value]]:
        _, *results = iteration(items[0], *current)
        return results[: len(current)], results[len(current) :]

    def masked_step(current: list[Value], items: list[Value]) -> tuple[list[Value], list[Value]]:
        *before, alive, count = current
        graph, outer = b.trace([x.type for x in (*items, *before)], iteration)
        condition, *results = ops.guarded(graph, [*items, *before, *outer], alive)
        after = ops.control.kept_shapes(before, results[: len(before)])
        kept = [ops.where(alive, new, old) for new, old in zip(after, before, strict=True)]
        return [*kept, alive & condition, count + ops.cast(alive, I64)], results[len(before) :]

    first, indices = (
        [states[position] for position in changing],
        ops.iota(b, _bound(most, go, survey)),
    )
    if survey.is_exact:
        last, joined = ops.scan(step, first, [indices])
        return [*merged(last), *joined]
    last, joined = ops.scan(masked_step, [*first, b.constant(True, BOOL), b.extents(0)], [indices])
    return [*merged(last), *(ops.narrow(x, 0, 0, ops.measure(last[-1])[0]) for x in joined)]
