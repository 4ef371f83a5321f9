"""Finds the matrices that products and lookups read, and exchanges constants for expressions."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from itertools import accumulate, pairwise
from typing import NamedTuple

from nnef_io import ops
from nnef_io.ir.graph import Graph, Node, Value
from nnef_io.ir.op import Op
from nnef_io.ir.report import RewriteReport
from nnef_io.ir.rewrite import Sweep
from nnef_io.ir.rules import Outcome, Rule, Site
from nnef_io.ir.types import F16, F32
from nnef_io.ops.blocks import DequantizeBlocks
from nnef_io.weights.tensors import Weight


class Matrix(NamedTuple):
    """A weight as a node reads it: each row gives one result of a product, or is looked up."""

    source: Value
    """A constant or the result of `DequantizeBlocks`, with two axes."""
    transposed: bool
    """Whether those rows are the source's columns."""
    position: int
    """Among the node's operands."""

    @property
    def stored(self) -> Weight:
        """What tells one source from another."""
        held = self.source.producer.inputs[0] if self.source.producer else self.source
        assert held.data is not None
        return held.data.storage


def matrix_of(node: Node) -> Matrix | None:
    """The weight of a matrix product or of a gather, if it has one."""
    op = node.op
    if isinstance(op, ops.Gather) and node.inputs[0].rank == 2:
        return _matrix_behind(node.inputs[0], op.axis == 1, 0)
    if isinstance(op, ops.MatMul):
        left, right = node.inputs
        return _matrix_behind(right, not op.transpose_b, 1) or _matrix_behind(
            left, op.transpose_a, 0
        )
    return None


def _matrix_behind(x: Value, transposed: bool, position: int) -> Matrix | None:
    """Looks past axes of extent 1, transposes, copies, and a cast to the type computed in."""
    if x.dtype not in (F16, F32) or not x.type.is_fixed or _squeezed_shape(x) != x.shape[-2:]:
        return None
    dtype = x.dtype
    while (node := x.producer) is not None and node.inputs:
        op, source = node.op, node.inputs[0]
        if isinstance(op, ops.Transpose):
            first, second = (axis for axis in op.axes if source.shape[axis] != 1)
            transposed ^= first > second
        elif isinstance(op, ops.Cast):
            if source.dtype not in (F16, F32) or op.to != dtype:
                return None
        elif whole := _rejoined(node):
            source = whole
        elif not isinstance(op, ops.Reshape) or _squeezed_shape(source) != _squeezed_shape(x):
            break
        x = source
    if 0 in x.shape:
        return None
    if x.is_constant:
        return Matrix(ops.reshape(x, _squeezed_shape(x)), transposed, position)
    return Matrix(x, transposed, position) if blocks_of(x) and x.rank == 2 else None


def _rejoined(node: Node) -> Value | None:
    """The constant that a concatenation puts together again from slices of its rows."""
    parts = [x.producer for x in node.inputs if x.producer and isinstance(x.producer.op, ops.Slice)]
    if node.op != ops.Concat(0) or len(parts) < len(node.inputs):
        return None
    whole = parts[0].inputs[0]
    offsets = [*accumulate((x.shape[0] for x in node.inputs), initial=0)]
    for part, (start, stop) in zip(parts, pairwise(offsets), strict=True):
        if part.op != ops.Slice(0, start, stop) or part.inputs[0].data is not whole.data:
            return None
    return whole if whole.is_constant and whole.shape[0] == offsets[-1] else None


def _squeezed_shape(x: Value) -> tuple[int, ...]:
    return tuple(n if isinstance(n, int) else -1 for n in x.shape if n != 1)


def blocks_of(x: Value) -> list[Weight]:
    """The operands of the `DequantizeBlocks` that made the value, if all are constant."""
    node = x.producer
    if node is None or not isinstance(node.op, DequantizeBlocks):
        return []
    weights = [operand.data for operand in node.inputs if operand.data is not None]
    return weights if len(weights) == len(node.inputs) else []


def as_linear(node: Node, matrix: Matrix, multiply: Callable[[Value], Value]) -> Value:
    """A matrix product's result, from a function that multiplies rows by the matrix's rows."""
    op, x = node.op, node.inputs[1 - matrix.position]
    assert isinstance(op, ops.MatMul)
    swaps = op.transpose_a if matrix.position else not op.transpose_b
    y = multiply(ops.move_axis(x, -1, -2) if swaps else x)
    return ops.cast(y if matrix.position else ops.move_axis(y, -1, -2), x.dtype)


def with_expressions(
    graph: Graph, expression: Callable[[Value], Value | None], rules: Sequence[Rule] = ()
) -> Graph:
    """The graph in which nodes read the floats that `expression` gives for some constants.

    These have the constant's items, under any shape and float type.
    """
    made: dict[tuple[Graph, Weight], Value | None] = {}

    def exchange(site: Site[Op], *operands: Value) -> Outcome:
        changed = list(operands)
        for position, x in enumerate(operands):
            if x.data is None or x.dtype.kind != "f":
                continue
            if (key := (site.graph, x.data.storage)) not in made:
                made[key] = expression(x)
            if (new := made[key]) is not None:
                if site.op == ops.Cast(F32):
                    return ops.cast(ops.reshape(new, x.shape), F32)
                changed[position] = ops.cast(ops.reshape(new, x.shape), x.dtype)
        if changed == list(operands):
            return None
        return site.copied(changed)

    return Sweep(graph, [*rules, Rule("exchange", (Op,), exchange)], RewriteReport()).run()
