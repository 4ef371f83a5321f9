"""Finds the weight matrices of matmuls and gathers, and replaces constants with expressions."""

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
    """The weight of a matmul or gather. Each row gives one output feature or one table entry."""

    source: Value
    """The two-dimensional constant, or result of `DequantizeBlocks`, that holds the weight."""
    transposed: bool
    """Whether the weight's rows are the columns of `source`."""
    position: int
    """The index of the weight among the node's operands."""

    @property
    def stored(self) -> Weight:
        """Return the underlying stored tensor, which identifies the weight across its users."""
        held = self.source.producer.inputs[0] if self.source.producer else self.source
        assert held.data is not None
        return held.data.storage


def matrix_of(node: Node) -> Matrix | None:
    """Return the weight matrix that a matmul or a gather reads, or None if it reads none."""
    op = node.op
    if isinstance(op, ops.Gather) and node.inputs[0].rank == 2:
        return _matrix_behind(node.inputs[0], op.axis == 1, 0)
    if isinstance(op, ops.MatMul):
        left, right = node.inputs
        on_the_right = _matrix_behind(right, not op.transpose_b, 1)
        return on_the_right or _matrix_behind(left, op.transpose_a, 0)
    return None


def _matrix_behind(x: Value, transposed: bool, position: int) -> Matrix | None:
    """Trace an operand back to its weight, past axes of size 1, transposes, copies and casts."""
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
    """Return the constant whose row slices a concatenation joins again in order, or None."""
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
    """Return the operands of the `DequantizeBlocks` that made `x` if all are constant, or []."""
    node = x.producer
    if node is None or not isinstance(node.op, DequantizeBlocks):
        return []
    weights = [operand.data for operand in node.inputs if operand.data is not None]
    return weights if len(weights) == len(node.inputs) else []


def as_linear(node: Node, matrix: Matrix, multiply: Callable[[Value], Value]) -> Value:
    """Rebuild a matmul from `multiply(x)`, which must compute `x @ W.T` for the weight matrix W."""
    op, x = node.op, node.inputs[1 - matrix.position]
    assert isinstance(op, ops.MatMul)
    swaps = op.transpose_a if matrix.position else not op.transpose_b
    y = multiply(ops.move_axis(x, -1, -2) if swaps else x)
    return ops.cast(y if matrix.position else ops.move_axis(y, -1, -2), x.dtype)


def with_expressions(
    graph: Graph, expression: Callable[[Value], Value | None], rules: Sequence[Rule] = ()
) -> Graph:
    """Replace each float constant by `expression(constant)`, unless that returns None.

    A replacement may have any shape and float dtype. `rules` run in the same sweep.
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
