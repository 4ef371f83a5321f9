"""Replaces the data-dependent sizes that depend only on constants with their values.

Khronos NNEF needs this because it has only fixed shapes. tract would fold the node that defines the
size's symbol while it loads the model, and then have no value for the symbol when it runs.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import replace

from nnef_io import interpreter, ops
from nnef_io.ir import dims
from nnef_io.ir.builder import Builder
from nnef_io.ir.dims import Dim, Symbol
from nnef_io.ir.graph import Graph, Node, Value, downstream, draws_numbers, live_nodes

_MOST_ELEMENTS = 2**26  # the most elements that are computed to find one size


def fold_constant_sizes(graph: Graph) -> Graph:
    """Return the graph with a number for each data-dependent size that is in fact constant.

    For example, older exporters write `arange(n)` as `nonzero(ones(n))`.
    """
    lengths = [node.inputs[0] for node in graph.nodes if isinstance(node.op, ops.Measure)]
    if not lengths or _varying(graph).issuperset(lengths):
        return graph
    b = Builder()
    sizes: dict[Symbol, Dim] = {}

    def bound(node: Node, operands: Sequence[Value]) -> Sequence[Value] | None:
        op = node.op
        if isinstance(op, ops.Measure) and (length := _evaluated(operands[0])) is not None:
            sizes[op.measures] = max(length, 0)
            return [ops.iota(b, sizes[op.measures])]
        if isinstance(op, ops.Scan):
            step = op.body
            types = [
                x.type.with_shape(dims.substitute(n, sizes) for n in x.shape) for x in step.inputs
            ]
            op = replace(op, body=b.trace(types, lambda *xs: b.inline(step, xs, bound))[0])
        return b.apply_all(op.bound(sizes), *operands)

    inputs = [b.input(x.type, x.name) for x in graph.inputs]
    outputs = b.inline(graph, inputs, bound)
    return replace(graph, inputs=inputs, nodes=live_nodes(b.nodes, outputs), outputs=outputs)


def _varying(graph: Graph) -> set[Value]:
    """Return the values that depend on an input, on an input's size or on random numbers."""
    sources = [
        y
        for node in graph.nodes
        if draws_numbers(node.op) or not all(size.measured for size in node.symbols())
        for y in node.outputs
    ]
    return downstream(graph, [*graph.inputs, *sources])


def _evaluated(length: Value) -> int | None:
    """Compute a length now, or return None if it is not constant or would take too much work."""
    source = Graph([], live_nodes(length.builder.nodes, [length]), [length], [], ["length"])
    if any(draws_numbers(node.op) or node.symbols() for node in source.nodes):
        return None
    if any(x.producer is None and not x.is_constant for x in source.operands()):
        return None
    if sum(math.prod(y.type.fixed_shape) for n in source.nodes for y in n.outputs) > _MOST_ELEMENTS:
        return None
    return int(interpreter.run(source, {})["length"])
