"""Runs a convolutional model once for each row of its batch, so that all its shapes are fixed."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import replace

from nnef_io import ops
from nnef_io.ir import dims
from nnef_io.ir.builder import Builder
from nnef_io.ir.composite import Composite
from nnef_io.ir.dims import Expr, Symbol
from nnef_io.ir.graph import Graph, Node, Value, draws_numbers, live_nodes
from nnef_io.ir.op import Trait

_LEAST_WORK = 200_000
"""Multiplications in one row's convolutions. Below this, a step costs more than it saves."""
_LEAST_REUSE = 16
"""Multiplications in one row for each weight. Below this, rereading the weights costs more."""

_ONE_AXIS = ops.Concat, ops.Slice, ops.Reverse, ops.CumSum, ops.ArgReduce, ops.TopK
_WINDOWS = ops.Conv, ops.Deconv, ops.Pool


def scan_over_batch(graph: Graph) -> Graph:
    """Return the graph as a scan over its batch, if that is faster and gives the same results.

    The batch must be the only symbol, and no operation may mix its rows.
    """
    symbols = dims.symbols_of(size for x in graph.inputs for size in x.shape)
    if len(symbols) != 1:
        return graph
    (batch,) = symbols
    is_faster = _work_for_one_row(graph, batch) >= max(_LEAST_WORK, _LEAST_REUSE * _weights(graph))
    if not is_faster or not _keeps_rows_apart(graph, batch):
        return graph
    if any(_batch_axis(y) is None for y in graph.outputs):
        return graph

    b, count = Builder(), dims.of_atom(batch)
    inputs = [b.input(x.type, x.name) for x in graph.inputs]

    def step(states: list[Value], items: list[Value]) -> tuple[list[Value], list[Value]]:
        # tract would lift the convolutions out of a body that scans the data itself.
        (index,) = items
        rows = [_row(x, index, count) for x in inputs]
        return [], [ops.unsqueeze(y, 0) for y in _for_one_row(b, graph, rows, batch)]

    _, joined = ops.scan(step, [], [ops.iota(b, count)])
    outputs = [
        ops.reshape(ops.move_axis(rows, 0, _batch_axis(y) or 0), y.shape)
        for rows, y in zip(joined, graph.outputs, strict=True)
    ]
    return replace(graph, inputs=inputs, nodes=live_nodes(b.nodes, outputs), outputs=outputs)


def _row(x: Value, index: Value, count: Expr) -> Value:
    """Return the part of an input that belongs to one row of the batch."""
    if (axis := _batch_axis(x)) is None:
        return x
    share = dims.exact_quotient(x.shape[axis], count)
    assert isinstance(share, int)
    return ops.gather(x, index if share == 1 else index * share + ops.iota(x.builder, share), axis)


def _for_one_row(b: Builder, graph: Graph, operands: Sequence[Value], batch: Symbol) -> list[Value]:
    """Repeat the graph's nodes with a batch of 1."""

    def bound(node: Node, inputs: Sequence[Value]) -> Sequence[Value]:
        op = node.op
        if isinstance(op, ops.Scan):
            body, one = op.body, {batch: 1}
            types = [
                x.type.with_shape(dims.substitute(n, one) for n in x.shape) for x in body.inputs
            ]
            op = replace(op, body=b.trace(types, lambda *xs: _for_one_row(b, body, xs, batch))[0])
        return b.apply_all(op.bound({batch: 1}), *inputs)

    return b.inline(graph, operands, bound)


def _work_for_one_row(graph: Graph, batch: Symbol) -> int:
    total = 0
    for node in graph.nodes:
        if isinstance(node.op, ops.Conv | ops.IntegerConv) and node.inputs[1].type.is_fixed:
            results = dims.substitute(node.outputs[0].type.size, {batch: 1})
            if isinstance(results, int):
                total += results * math.prod(node.inputs[1].type.fixed_shape[1:])
    return total


def _weights(graph: Graph) -> int:
    """Count the elements of the weights that the convolutions and matmuls read."""
    layers = ops.Conv, ops.IntegerConv, ops.MatMul, ops.IntegerMatMul
    operands = (x for node in graph.nodes if isinstance(node.op, layers) for x in node.inputs)
    return sum(math.prod(x.type.fixed_shape) for x in operands if x.type.is_fixed)


def _batch_axis(x: Value) -> int | None:
    """Return the first symbolic axis, which is the batch if that is the model's only symbol."""
    return next((axis for axis, size in enumerate(x.shape) if isinstance(size, Expr)), None)


def _keeps_rows_apart(graph: Graph, batch: Symbol) -> bool:
    """Tell whether each row of every result depends only on the same row of the inputs.

    Every tensor that depends on the batch must have one axis whose size is a multiple of the
    batch, and along which the rows follow each other.
    """
    values = [*graph.inputs, *(y for node in graph.nodes for y in node.outputs)]
    for x in values:
        sizes = [size for size in x.shape if isinstance(size, Expr)]
        if len(sizes) > 1 or any(list(size.terms) != [(batch,)] for size in sizes):
            return False
    return all(_node_keeps_rows_apart(node, batch) for node in graph.nodes)


def _node_keeps_rows_apart(node: Node, batch: Symbol) -> bool:
    op, axes = node.op, [_batch_axis(x) for x in node.inputs]
    if draws_numbers(op):
        return False
    if all(axis is None for axis in axes) and not node.symbols():
        return True
    if any(_batch_axis(y) is None for y in node.outputs):
        return False
    axis = _batch_axis(node.outputs[0])
    assert axis is not None
    if isinstance(op, Composite):
        return _keeps_rows_apart(op.body(*(x.type for x in node.inputs)), batch)
    if isinstance(op, ops.Scan):
        runs_along_batch = 0 in axes[op.states : op.states + op.scanned]
        return not runs_along_batch and _keeps_rows_apart(op.body, batch)
    if isinstance(op, ops.Reshape):
        return dims.product(op.shape[:axis]) == dims.product(node.inputs[0].shape[: axes[0]])
    if isinstance(op, ops.Tile):
        return op.repeats[axis] == 1 or node.inputs[0].shape[axis] == 1
    if isinstance(op, ops.Broadcast):
        return True
    if op.symbols():
        return False
    if isinstance(op, _ONE_AXIS):
        return op.axis != axis
    if isinstance(op, ops.Gather):
        return op.axis != axes[0]
    if isinstance(op, _WINDOWS):
        return axes[0] == 0 and all(other is None for other in axes[1:])
    # Any of these would change the size of the batch's axis, or repeat it, if it mixed the rows.
    is_simple = isinstance(op, ops.Transpose | ops.Reduce | ops.Pad | ops.MatMul)
    return is_simple or Trait.ELEMENTWISE in op.traits
