"""Puts scans into forms that tract loads and runs correctly.

A scan's body gets its *states* and one *row* of each scanned input. It returns the new states, and
a *piece* of each stacked output.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial

from nnef_io import ops
from nnef_io.backends.tract.operations import Native, SingleStep
from nnef_io.backends.tract.releases import NARROW_WEIGHT_CALLS
from nnef_io.backends.tract.stages import ANALYZE, FINISH, SELECT, rule
from nnef_io.backends.tract.workarounds import workaround
from nnef_io.backends.tract.workarounds.constants import hidden_zero
from nnef_io.errors import UnsupportedError
from nnef_io.ir import dims
from nnef_io.ir.graph import Graph, Nested, Value, downstream, with_bodies
from nnef_io.ir.op import Op
from nnef_io.ir.rules import Outcome, Site
from nnef_io.ir.types import F32, I64
from nnef_io.ops.control import DEEPEST_SCANS
from nnef_io.ops.elementwise import MUL

_STRETCHING = ops.Binary, ops.Select, ops.Broadcast, ops.Tile, ops.MatMul, ops.Gather


@workaround(SELECT, "typed-scan-without-steps", ops.Scan, seen_in="0.23.9")
def pick_last_states(site: Site[ops.Scan], *operands: Value) -> Outcome:
    """Stack a scan's states and take the last one. After zero steps, tract would return an f32
    state whatever its dtype.
    """
    op, b, results = site.op, site.b, site.node.outputs
    length = operands[op.states].shape[0]
    if length == 0:
        return [*operands[: op.states], *(ops.full(0, y.shape, y) for y in results[op.states :])]
    picked = [i for i, y in enumerate(results[: op.states]) if y.dtype != F32 and site.uses(y)]
    if not picked or dims.at_least(length, 1):
        return None

    def body(*given: Value) -> list[Value]:
        after = b.inline(op.body, given)
        return [*after, *(ops.unsqueeze(after[i], 0) for i in picked)]

    longer = replace(op, body=b.trace([x.type for x in op.body.inputs], body)[0])
    last = list(b.apply_all(longer, *operands))
    for i, later in zip(picked, last[len(results) :], strict=True):
        values = ops.concat([ops.unsqueeze(operands[i], 0), later], 0)
        last[i] = ops.gather(values, b.extents(length))
    return last[: len(results)]


@workaround(SELECT, "scan-of-one-step", ops.Scan, seen_in="0.23.9")
def inline_one_step(site: Site[ops.Scan], *operands: Value) -> Outcome:
    """Replace a scan of one step with its body. If tract inlines it itself, it finds constants too
    late, and can run nodes before their data-dependent sizes are known.
    """
    op = site.op
    if operands[op.states].shape[0] != 1 or op.keeps_state or op.measures_sizes:
        return None
    waits = any(size.measured for size in op.symbols())
    return site.b.inline(op.body, operands) if waits or _needs_dummy_state(op) else None


@workaround(SELECT, "size-in-scan", ops.Scan, seen_in="0.23.9")
def isolate_steps(site: Site[ops.Scan], *operands: Value) -> Outcome:
    """Run each step of a scan in an inner scan of its own. tract keeps a data-dependent size at its
    value from the first step, and forgets it only when a scan starts.
    """
    op, b = site.op, site.b
    if not op.measures_sizes or isinstance(op, SingleStep):
        return None
    outer_sizes = (n for x in (*op.body.inputs, *op.body.outputs) for n in x.shape)
    sizes = sorted(op.symbols() | dims.symbols_of(outer_sizes), key=str)
    ranges = [ops.iota(b, dims.of_atom(size)) for size in sizes]

    zero = hidden_zero(b)  # tract would drop a scanned input that is constant

    def step(given: Sequence[Value]) -> list[Value]:
        def single(state: Value, tick: Value) -> list[Value]:
            for x in ranges:  # the body knows a symbol only if it reads a tensor of that size
                tick = ops.minimum(tick, ops.reduce("min", x))
            pieces = (ops.unsqueeze(y, 0) for y in b.inline(op.body, given))
            return [ops.minimum(state, tick), *pieces]

        body, captured = b.trace([zero.type, zero.type], single)
        results = b.apply_all(SingleStep(body, 1, 1, keeps_state=True), zero, zero, *captured)
        return [ops.squeeze(y, 0) for y in results]

    return _with_dummy_state(site, operands, step)


@workaround(SELECT, "scan-idle-input", ops.Scan, seen_in="0.23.9")
def add_dummy_state(site: Site[ops.Scan], *operands: Value) -> Outcome:
    """Give a scan an extra state that stays 0, and index the body's inputs and outputs with it.
    This keeps tract's optimizer from dropping, folding or moving parts of the body incorrectly.

    `_needs_dummy_state` lists the defects.
    """
    if _has_dummy_state(site.op) or not _needs_dummy_state(site.op):
        return None
    return _with_dummy_state(site, operands, partial(site.b.inline, site.op.body))


def _with_dummy_state(
    site: Site[ops.Scan],
    operands: Sequence[Value],
    body: Callable[[Sequence[Value]], Sequence[Value]],
) -> list[Value]:
    """Rebuild a scan around `body`, gathering its inputs and outputs by a state that stays 0."""
    op, b, first_fixed = site.op, site.b, site.op.states + site.op.scanned
    first = dict(enumerate(operands[: op.states]))
    # tract treats an empty tensor as a constant, so those stay outside the scan.
    carried = [i for i, x in first.items() if 0 not in x.shape]
    wholes = dict(enumerate(site.node.outputs[op.states :], op.states))
    joining = [i for i, y in wholes.items() if 0 not in y.shape]

    def step(states: list[Value], rows: list[Value]) -> tuple[list[Value], list[Value]]:
        zero, before = states[0], dict(zip(carried, states[1:], strict=True))

        def first_of(*xs: Value) -> Value:
            return ops.gather(ops.stack(xs, 0), ops.squeeze(zero, 0))

        shown = first | {i: first_of(x) for i, x in before.items()}
        given = *shown.values(), *(ops.gather(x, zero) for x in rows[1:]), *operands[first_fixed:]
        results = body(given)
        after = [ops.minimum(zero, rows[0]), *(first_of(results[i], x) for i, x in before.items())]
        return after, [ops.gather(results[i], zero) for i in joining]

    zero, scanned = b.constant([0], I64), operands[op.states : first_fixed]
    ticks = ops.broadcast_to(zero, scanned[0].shape[:1])
    states = [zero, *(first[i] for i in carried)]
    (_, *last), joined = ops.scan(step, states, [ticks, *scanned], op.reverse, op.keeps_state)
    empty = {i: ops.full(0, y.shape, y) for i, y in wholes.items()}
    found = dict(zip([*carried, *joining], [*last, *joined], strict=True))
    return [*(first | empty | found).values()]


def _has_dummy_state(op: ops.Scan) -> bool:
    """Tell whether a scan's first state is already the zero that these workarounds add."""
    node, given = op.body.outputs[0].producer, op.body.inputs
    is_kept = node and node.op == ops.Binary("min") and node.inputs == (given[0], given[op.states])
    return isinstance(op, SingleStep) or bool(is_kept and given[0].dtype == I64)


def _reads_narrow_weights(op: Op) -> bool:
    """Tell whether the operation is a matmul or gather with Q4_0 or f16 weights."""
    return isinstance(op, Native) and op.name in NARROW_WEIGHT_CALLS


def _needs_dummy_state(op: ops.Scan) -> bool:
    """Tell whether tract's optimizer would break this scan, through any of five defects."""
    body = op.body
    from_states = downstream(body, body.inputs[: op.states])
    from_rows = downstream(body, body.inputs[op.states : op.states + op.scanned])
    return (
        _hoists_a_broadcast(body, from_states, from_rows)
        or _hoists_a_repeated_operand(body, from_rows - from_states)
        or _drops_an_input(op, from_states, from_rows)
        or _has_integer_state_or_empty_output(op)
        or _has_misleading_multiplication(body, from_states | from_rows)
    )


def _hoists_a_broadcast(body: Graph, from_states: set[Value], from_rows: set[Value]) -> bool:
    """Tell whether tract may move a node out of the body that would stretch the scanned axis."""
    for node in body.nodes:
        if not from_states.isdisjoint(node.inputs):
            continue  # tract moves only the work that needs no state
        rows = [x for x in node.inputs if x in from_rows]
        if rows and _reads_narrow_weights(node.op):
            return True
        if isinstance(node.op, _STRETCHING) and any(x.shape != node.outputs[0].shape for x in rows):
            return True
    return False


def _hoists_a_repeated_operand(body: Graph, stateless: set[Value]) -> bool:
    """Tell whether tract may move a node such as `x != x` out of the body, which aborts it.

    `x * x` is safe, because tract first turns it into a square.
    """
    binary = (n.inputs for n in body.nodes if isinstance(n.op, ops.Binary) and n.op != MUL)
    return any(x is y and x in stateless for x, y in binary)


def _drops_an_input(op: ops.Scan, from_states: set[Value], from_rows: set[Value]) -> bool:
    """Tell whether tract may drop a state or a scanned input as unused, and then miss it.

    A constant output counts too, and so does a scan that has no state and contains another scan.
    """
    body = op.body
    used = {x for node in body.nodes for x in node.inputs}
    has_unused_state = not used.issuperset(body.inputs[: op.states])
    has_constant_output = not (from_states | from_rows).issuperset(body.outputs)
    nests = any(isinstance(n.op, ops.Scan) for graph in with_bodies(body) for n in graph.nodes)
    must_use_rows = body.outputs[: op.states] if op.states or nests else body.outputs
    return has_unused_state or has_constant_output or from_rows.isdisjoint(must_use_rows)


def _has_integer_state_or_empty_output(op: ops.Scan) -> bool:
    """Tell whether tract may take a non-float state for a mask, or an empty output for constant."""
    has_integer_state = any(x.dtype.kind != "f" for x in op.body.inputs[: op.states])
    return has_integer_state or any(0 in y.shape for y in op.body.outputs)


def _has_misleading_multiplication(body: Graph, varying: set[Value]) -> bool:
    """Tell whether a body has `x * 0`, which tract folds, or a matmul of two varying operands."""
    return any(
        (node.op == MUL and any(x.scalar == 0 for x in node.inputs))
        or (isinstance(node.op, ops.MatMul) and varying.issuperset(node.inputs))
        for node in body.nodes
    )


@workaround(SELECT, "scan-unseen-size", ops.Scan, seen_in="0.23.9")
def show_sizes(site: Site[ops.Scan], *operands: Value) -> Outcome:
    """Give a scan an extra state for each symbol that its body needs, as a vector of that length.
    tract learns a body's symbols only from its inputs, and cannot take `N * T` apart.

    tract may drop any input but a state, so a symbol in an operation's attributes needs a state.
    """
    op, b = site.op, site.b
    read = {x for node in op.body.nodes for x in node.inputs}
    visible = {n for x in op.body.inputs if x in read for n in x.shape}
    named = map(dims.of_atom, sorted(op.symbols() | dims.symbols_of(visible), key=str))
    kept = {n for x in op.body.inputs[: op.states] for n in x.shape}
    in_attributes = dims.symbols_of(
        size for node in op.body.nodes for size in node.op.expressions()
    )
    sizes = [n for n in named if n not in (kept if n.atom in in_attributes else visible)]
    if not sizes or isinstance(op, SingleStep):
        return None
    count, first_fixed = op.states, op.states + op.scanned

    def step(states: list[Value], rows: list[Value]) -> tuple[list[Value], list[Value]]:
        results = b.inline(op.body, [*states[:count], *rows, *operands[first_fixed:]])
        return [*results[:count], *(-x for x in states[count:])], results[count:]

    states = [*operands[:count], *(ops.iota(b, size, dtype=F32) for size in sizes)]
    last, joined = ops.scan(step, states, operands[count:first_fixed], op.reverse, op.keeps_state)
    return [*last[:count], *joined]


@workaround(SELECT, "scan-without-steps", ops.Scan, seen_in="0.23.9")
def keep_initial_states(site: Site[ops.Scan], *operands: Value) -> Outcome:
    """Select the initial states if a scan has zero steps, because tract does not return them."""
    op = site.op
    length, lasts = operands[op.states].shape[0], site.node.outputs[: op.states]
    read = [i for i, y in enumerate(lasts) if y.dtype == F32 and site.uses(y)]
    if not read or dims.at_least(length, 1):
        return None
    results, ran = site.rebuilt(operands), site.b.extents(length) > 0
    return [ops.where(ran, y, operands[i]) if i in read else y for i, y in enumerate(results)]


@workaround(ANALYZE, "broadcast-in-scan", ops.Broadcast, ops.Tile, seen_in="0.23.9")
def broadcast_by_gather(site: Site[Op], x: Value) -> Outcome:
    """Broadcast with a gather inside a scan, where tract can move axes around it without end."""
    shape = site.result.shape
    grown = [axis for axis, n in enumerate(shape) if n != x.shape[axis]]
    repeats_whole_axis = any(x.shape[axis] != 1 for axis in grown)
    if not isinstance(site.parent, ops.Scan) or x.type.size == 1 or repeats_whole_axis:
        return None
    for axis in grown:
        x = ops.gather(x, ops.broadcast_to(site.b.extents(0), [shape[axis]]), axis)
    return x


@rule(FINISH, "scan-depth", ops.Scan)
def refuse_deep_nesting(site: Site[ops.Scan], *operands: Value) -> Outcome:
    """Refuse scans that nest too deeply for tract, counting those that the workarounds added."""
    if site.parent is None and _depth(site.op) > DEEPEST_SCANS:
        raise UnsupportedError(f"Its scans would nest more than {DEEPEST_SCANS} deep.")
    return None


def _depth(op: Nested) -> int:
    """Return how many scans are nested at the deepest point of this operation, itself included."""
    inner = (_depth(node.op) for node in op.body.nodes if isinstance(node.op, Nested))
    return int(isinstance(op, ops.Scan)) + max(inner, default=0)
