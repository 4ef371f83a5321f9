"""Finds how many times a loop runs, from the counters that its condition compares."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import NamedTuple

from nnef_io import ops
from nnef_io.ir.graph import Graph, Node, Value, live_nodes
from nnef_io.ir.symbolic_values import Place, Unknown, items_of
from nnef_io.ir.types import I64

_MIRRORED = {"lt": "gt", "le": "ge", "gt": "lt", "ge": "le"}


class Counter(NamedTuple):
    """A number that is `first + step * i` at the start of iteration `i`."""

    first: Value
    step: int


class Limit(NamedTuple):
    """A loop goes on after iteration `i` while `i * step < room`."""

    room: Value
    step: int


def offset_from(place: Place) -> tuple[Place, int]:
    """The earliest item that this one equals up to a constant, and that constant."""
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
        item = items_of(place.value if isinstance(op, ops.Slice) else x).flat[0]
        if not isinstance(item, Unknown) or item.place == place:
            break
        place = item.place
    return place, offset


def _is_wide_cast(node: Node) -> bool:
    """From an integer to a type that holds any count of steps."""
    to = node.outputs[0].dtype
    is_wide = to.itemsize >= 4 and to.kind != "u"
    return isinstance(node.op, ops.Cast) and node.inputs[0].dtype.kind == "i" and is_wide


def step_of(before: Value, after: Value) -> int | None:
    """By how much a state grows in each iteration, if it is a counter."""
    if before.type.size != 1 or before.dtype.kind != "i" or after.type != before.type:
        return None
    root, offset = offset_from(Place(after, 0))
    return offset if root.value is before and offset else None


def conjuncts(condition: Value) -> list[Value]:
    """The logicals that must all hold for this one to."""
    found, pending = [], [condition]
    while pending:
        node = (x := pending.pop()).producer
        if node and (node.op == ops.Binary("and") or isinstance(node.op, ops.Reshape)):
            pending += node.inputs
        elif not x.scalar:
            found.append(x)
    return found


def limit_of(
    test: Value,
    nodes: Sequence[Node],
    counters: Mapping[Value, Counter],
    fixed: Mapping[Value, Value],
    varying: set[Value],
) -> Limit | None:
    """What a comparison of a counter allows, computed outside the body that `nodes` make up.

    `fixed` maps the body's inputs that never change to their values.
    """
    node = test.producer
    if not node or not isinstance(node.op, ops.Binary) or node.op.name not in _MIRRORED:
        return None
    for name, (x, y) in (node.op.name, node.inputs), (_MIRRORED[node.op.name], node.inputs[::-1]):
        root, offset = offset_from(Place(x, 0))
        counter, sign = counters.get(root.value), 1 if name in ("lt", "le") else -1
        if counter is None or y in varying or counter.step * sign < 0:
            continue
        part = Graph(list(fixed), live_nodes(nodes, [y]), [y])
        bound = ops.reshape(y.builder.inline(part, list(fixed.values()))[0], [])
        if bound.dtype.kind == "f":
            bound = ops.ceil(bound) if name in ("lt", "ge") else ops.floor(bound)
        room = (ops.cast(bound, I64) - counter.first - offset) * sign + int(name in ("le", "ge"))
        return Limit(room, counter.step * sign)
    return None
