"""Finds how many times a loop runs, from the counters that its condition compares."""

from __future__ import annotations

import functools
from collections.abc import Collection, Mapping, Sequence
from typing import NamedTuple

from nnef_io import ops
from nnef_io.errors import UnsupportedError
from nnef_io.frontends.onnx.control_flow.steps import Steps, Trips
from nnef_io.ir import dims
from nnef_io.ir.dims import Dim, Expr, Symbol
from nnef_io.ir.graph import Graph, Node, Value, live_nodes
from nnef_io.ir.symbolic_values import Place, Unknown, elements_of
from nnef_io.ir.types import I32, I64

_FARTHEST = 2**61  # limits are clamped to this, which leaves room for i64 arithmetic
_MIRRORED = {"lt": "gt", "le": "ge", "gt": "lt", "ge": "le"}


class Counter(NamedTuple):
    """An integer that equals `first + step * i` at the start of iteration `i`."""

    first: Value
    step: int


class Limit(NamedTuple):
    """A condition that lets a loop continue after iteration `i` while `i * step < room`."""

    room: Value
    step: int


def trips_of(
    steps: Steps, most: Value | None, go: Value, changing: Collection[Symbol]
) -> tuple[Steps, Trips]:
    """Return a loop's body and its number of steps, as far as counters determine that number.

    `most` and `go` are Loop's `M` and `cond`. If the number is exact, the body drops its condition.
    """
    b, (index, *before), (condition, *rest) = steps.b, steps.graph.inputs, steps.graph.outputs
    counters = {index: Counter(b.extents(0), 1)}
    for first, old, new in zip(steps.first, before, steps.after, strict=True):
        if step := _step_of(old, new):
            counters[old] = Counter(ops.cast(ops.reshape(first, []), I64), step)
    varying, _ = steps.varying(changing)
    found = [_limit_of(x, steps.graph.nodes, counters, varying) for x in _conjuncts(condition)]
    bound = _bound(most, go, [limit for limit in found if limit])
    if None in found:
        return steps, Trips(go if most is None else go & (most > 0), most, bound, False)
    if bound is None:
        raise UnsupportedError("It has neither a trip count nor a condition, so it never ends.")
    outputs = [b.constant(True), *rest]
    graph = Graph(steps.graph.inputs, live_nodes(steps.graph.nodes, outputs), outputs)
    return steps._replace(graph=graph), Trips.exactly(b, bound)


def _bound(most: Value | None, go: Value, limits: Sequence[Limit]) -> Dim | None:
    """Return an upper bound on the number of steps, or None if there is no `most` and no limit."""
    bounds, starts = [] if most is None else [most], ops.cast(go, I64)
    for room, step in limits:
        count = (room + (2 * step - 1)) / step
        would_start = ops.known_dims(room + step > 0)
        if None not in would_start and would_start == ops.known_dims(starts):
            starts = ops.like(1, starts)  # `count` is already <= 0 wherever `go` is false
            bounds.append(count)
        else:
            bounds.append(ops.maximum(count, 1))
    if not bounds:
        return None
    count = functools.reduce(ops.minimum, bounds)
    return dims.maximum(ops.measure(count if starts.scalar == 1 else count * starts)[0], 0)


def offset_from(place: Place) -> tuple[Place, int]:
    """Write an element as `earlier element + constant`, and return those two."""
    offset = 0
    while (node := place.value.producer) and place.value.type.size == 1:
        op, operands = node.op, node.inputs
        if op in (ops.Binary("add"), ops.Binary("sub")):
            x, y = (
                operands[::-1] if op == ops.Binary("add") and operands[0].is_constant else operands
            )
            if y.scalar is None or not float(y.scalar).is_integer():
                break
            offset += int(y.scalar) * (1 if op == ops.Binary("add") else -1)
        elif isinstance(op, ops.Reshape | ops.Slice) or _is_wide_cast(node):
            x = operands[0]
        else:
            break
        element = elements_of(place.value if isinstance(op, ops.Slice) else x).flat[0]
        if not isinstance(element, Unknown) or element.place == place:
            break
        place = element.place
    return place, offset


def _is_wide_cast(node: Node) -> bool:
    """Tell whether a node casts a signed integer to a dtype that can hold any step count."""
    to = node.outputs[0].dtype
    is_wide = to.itemsize >= 4 and to.kind != "u"
    return isinstance(node.op, ops.Cast) and node.inputs[0].dtype.kind == "i" and is_wide


def _step_of(before: Value, after: Value) -> int | None:
    """Return the constant that each iteration adds to a state, or None if it is no counter."""
    if before.type.size != 1 or before.dtype.kind != "i" or after.type != before.type:
        return None
    root, offset = offset_from(Place(after, 0))
    return offset if root.value is before and offset else None


def _conjuncts(condition: Value) -> list[Value]:
    """Split a condition at its `and` nodes, and return the parts that are not always true."""
    found, pending = [], [condition]
    while pending:
        node = (x := pending.pop()).producer
        if node and (node.op == ops.Binary("and") or isinstance(node.op, ops.Reshape)):
            pending += node.inputs
        elif not x.scalar:
            found.append(x)
    return found


def _limit_of(
    test: Value,
    nodes: Sequence[Node],
    counters: Mapping[Value, Counter],
    varying: set[Value],
) -> Limit | None:
    """Return the limit that `test` sets, if it compares a counter with a loop-invariant value.

    That value is computed again outside the loop's body, whose nodes are `nodes`.
    """
    node = test.producer
    if not node or not isinstance(node.op, ops.Binary) or node.op.name not in _MIRRORED:
        return None
    for name, (x, y) in (node.op.name, node.inputs), (_MIRRORED[node.op.name], node.inputs[::-1]):
        root, offset = offset_from(Place(x, 0))
        counter, sign = counters.get(root.value), 1 if name in ("lt", "le") else -1
        if counter is None or y in varying or counter.step * sign < 0:
            continue
        bound = ops.reshape(y.builder.inline(Graph([], live_nodes(nodes, [y]), [y]), [])[0], [])
        if bound.dtype.kind == "f":
            bound = ops.ceil(bound) if name in ("lt", "ge") else ops.floor(bound)
        room = (_as_count(bound, sign) - counter.first - offset) * sign + int(name in ("le", "ge"))
        return Limit(room, counter.step * sign)
    return None


def _as_count(bound: Value, sign: int) -> Value:
    """Cast a counter's limit to i64, clamped so that arithmetic on it cannot overflow.

    NaN becomes a limit that the counter has passed already, since comparing with NaN is false.
    """
    count = ops.cast(bound, I64)
    if isinstance(ops.known_dims(count)[0], Expr):
        return count
    if bound.dtype.kind == "f":
        count = ops.where(ops.is_nan(bound), -sign * _FARTHEST, count)
    return ops.clamp(count, -_FARTHEST, _FARTHEST) if bound.dtype != I32 else count
