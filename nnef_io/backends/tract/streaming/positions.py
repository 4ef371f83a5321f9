"""Finds the index tensors and masks whose elements are a simple function of their position."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from nnef_io import ops
from nnef_io.ir.graph import Graph, Node, Value
from nnef_io.ops.elementwise import BINARY
from nnef_io.weights.tensors import Array

_MOST_ELEMENTS = 1 << 16


class Formula(NamedTuple):
    """A tensor whose elements are `offset + sum(slope * (index[axis] // chunk))`.

    `slopes` maps `(axis, chunk)` to a slope for the symbolic axes. `offset` covers the fixed axes.
    """

    slopes: dict[tuple[int, int], int]
    offset: Array

    def times(self, factor: int) -> Formula:
        slopes = {key: slope * factor for key, slope in self.slopes.items() if factor}
        return Formula(slopes, self.offset * factor)

    def plus(self, other: Formula) -> Formula:
        keys = self.slopes | other.slopes
        slopes = {key: self.slopes.get(key, 0) + other.slopes.get(key, 0) for key in keys}
        return Formula({key: n for key, n in slopes.items() if n}, self.offset + other.offset)


def formulas(graph: Graph) -> dict[Value, Formula]:
    """Return a formula for each integer or bool tensor that is derived from ranges and constants.

    Bools count as 0 and 1, because exporters write floor division with a test of the sign.
    """
    found: dict[Value, Formula] = {}
    for node in graph.nodes:
        uses_formula = any(x.producer and x in found for x in node.inputs)
        if not (isinstance(node.op, ops.Iota) or uses_formula):
            continue
        for x in node.inputs:
            if x.data is not None and x.dtype.kind in "ib" and x.data.size <= _MOST_ELEMENTS:
                found[x] = Formula({}, x.data.read().astype(np.int64))
        y, operands = node.outputs[0], [found[x] for x in node.inputs if x in found]
        falses = [x for x in operands if not (x.slopes or x.offset.any())]
        if node.op == ops.Binary("and") and falses:
            found[y] = falses[0]
        elif len(operands) == len(node.inputs) and y.dtype.kind in "ib":
            formula = _of_node(node, *operands)
            if formula is not None:
                found[y] = formula
    return found


def _of_node(node: Node, *operands: Formula) -> Formula | None:
    op, y = node.op, node.outputs[0]
    if isinstance(op, ops.Iota):
        if not isinstance(op.length, int):
            return Formula({(0, 1): 1}, np.zeros(1, np.int64))
        return Formula({}, np.arange(op.length)) if op.length <= _MOST_ELEMENTS else None
    if isinstance(op, ops.Cast) and y.dtype.itemsize >= 4:
        return operands[0]
    if isinstance(op, ops.Reshape):
        return _with_other_unit_axes(operands[0], node.inputs[0], y)
    if isinstance(op, ops.Binary):
        return _arithmetic(op.name, *operands)
    return None


def _with_other_unit_axes(formula: Formula, x: Value, y: Value) -> Formula | None:
    """Return the formula after the reshape `x -> y`, if that only adds or drops axes of size 1."""
    old, new = ([axis for axis, n in enumerate(v.shape) if n != 1] for v in (x, y))
    if [x.shape[axis] for axis in old] != [y.shape[axis] for axis in new]:
        return None
    moved, shape = dict(zip(old, new, strict=True)), [1] * y.rank
    for axis in old:
        shape[moved[axis]] = formula.offset.shape[axis]
    slopes = {(moved[axis], chunk): n for (axis, chunk), n in formula.slopes.items()}
    return Formula(slopes, formula.offset.reshape(shape))


def _arithmetic(name: str, a: Formula, b: Formula) -> Formula | None:
    """Return the formula for the binary operation `name` of `a` and `b`, or None if it has none."""
    if name in ("add", "sub"):
        fits = np.broadcast(a.offset, b.offset).size <= _MOST_ELEMENTS
        return a.plus(b if name == "add" else b.times(-1)) if fits else None
    if name in ("eq", "ne", "xor") and not b.slopes and b.offset.size == 1 and not a.slopes:
        return Formula({}, BINARY[name][0](a.offset, b.offset).astype(np.int64))
    if name == "mul" and not a.slopes and a.offset.size == 1:
        a, b = b, a
    if b.slopes or b.offset.size != 1:
        return None
    number = int(b.offset.item())
    if name == "mul":
        return a.times(number)
    if name == "lt" and min(a.slopes.values(), default=0) >= 0 and (a.offset >= number).all():
        return Formula({}, a.offset * 0)
    if name == "div" and number > 0 and [*a.slopes.values()] == [1] and not a.offset.any():
        return Formula({(axis, chunk * number): 1 for axis, chunk in a.slopes}, a.offset)
    return None
