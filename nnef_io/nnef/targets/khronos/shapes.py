"""The standard has only fixed shapes: those of the inputs, and the sizes that nodes measure."""

from __future__ import annotations

import shlex
from collections.abc import Sequence
from dataclasses import replace

from nnef_io import dims, interpreter, ops
from nnef_io.dims import Dim, Symbol
from nnef_io.errors import ConversionError, one_line
from nnef_io.ir.builder import Builder
from nnef_io.ir.graph import Graph, Node, Value, live_nodes
from nnef_io.ir.types import type_name


def check_inputs(graph: Graph, source: str) -> None:
    if not graph.inputs:
        raise ConversionError(
            f"{source}: the model has no input, and a Khronos NNEF graph needs one\n"
            "    try: --target tract"
        )
    named = zip(graph.input_names, graph.inputs, strict=True)
    dynamic = {name: x.type for name, x in named if not x.type.is_fixed}
    extents = [extent for type in dynamic.values() for extent in type.shape]
    ones = {s: 1 for extent in extents for s in sorted(dims.symbols_of([extent]), key=str)}
    if not ones:
        return
    settings = [word for symbol in ones for word in ("--set", f"{symbol.name}=1")]
    specs = []
    for name, type in dynamic.items():
        sizes = [str(dims.substitute(extent, dict(ones))) for extent in type.shape]
        specs += ["-i", f"{name}:{','.join([*sizes, type_name(type.dtype)])}"]
    lines = [
        f"{source}: Khronos NNEF has only fixed shapes, and no size is given for "
        + ", ".join(symbol.name for symbol in ones),
        *(f"  input {name!r} {type}" for name, type in dynamic.items()),
        f"    try, with your sizes in place of 1: {shlex.join(settings)}",
        f"    or: {shlex.join(specs)}",
    ]
    raise ConversionError("\n".join(map(one_line, lines)))


def with_known_sizes(graph: Graph) -> Graph:
    """The graph with a number for each measured size that no input has a say in.

    Older exporters write `arange(n)` as the positions of the items of `ones(n)` that are not 0.
    """
    if not any(isinstance(node.op, ops.Measure) for node in graph.nodes):
        return graph
    b = Builder()
    sizes: dict[Symbol, Dim] = {}

    def bound(node: Node, operands: Sequence[Value]) -> Sequence[Value] | None:
        op = node.op
        if isinstance(op, ops.Measure) and (length := _foreseen(operands[0])) is not None:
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


def _foreseen(length: Value) -> int | None:
    source = Graph([], live_nodes(length.builder.nodes, [length]), [length], [], ["length"])
    if any(isinstance(node.op, ops.Random) for node in source.nodes):
        return None
    if any(x.producer is None and not x.is_constant for x in source.operands()):
        return None
    return int(interpreter.run(source, {})["length"])
