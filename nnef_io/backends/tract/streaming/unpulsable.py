"""Makes tract's `Pulse` raise an error on a file that it would otherwise pulse wrongly.

This is for files that are written without `--stream`. The guard is a scatter of no elements, which
tract cannot pulse, into a vector whose length depends on the symbols concerned. The first output
waits for that vector. tract starts its walk there, so it reaches the guard before any node on which
`Pulse` would abort the process.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace

from nnef_io import ops
from nnef_io.backends.target import Target
from nnef_io.backends.tract.releases import Release
from nnef_io.backends.tract.stages import STREAM, rules_of
from nnef_io.backends.tract.streaming import older_pulses
from nnef_io.backends.tract.streaming.delays import Delays
from nnef_io.backends.tract.streaming.stream import Stream
from nnef_io.errors import UnsupportedError
from nnef_io.ir import dims
from nnef_io.ir.builder import Builder
from nnef_io.ir.dims import Dim, Symbol
from nnef_io.ir.graph import Graph, Value
from nnef_io.ir.report import RewriteReport
from nnef_io.ir.rewrite import Sweep
from nnef_io.ir.types import BOOL, I64, TensorType

_GUARD_NAME = "to_pulse_convert_with_stream"  # tract's error quotes the name of the node


def with_pulse_guard(
    graph: Graph, release: Release | None, streaming: Callable[[Stream], Target]
) -> Graph:
    """Return the graph with a guard against each symbol along which a pulse could be wrong.

    `streaming` gives the target that would write the same file with `--stream`.
    """
    computed = (i for i, y in enumerate(graph.outputs) if y.producer and 0 not in y.shape)
    if (first := next(computed, None)) is None:
        return graph
    wrong = []
    for symbol in _pulsable_symbols(graph):
        stream = Stream(symbol.name)
        if _pulses_correctly(streaming(stream), release, stream, graph):
            graph = older_pulses.stopping_older_releases(stream, graph, release)
        else:
            wrong.append(dims.of_atom(symbol))
    if not wrong:
        return graph
    outputs, y = list(graph.outputs), graph.outputs[first]
    with y.builder.region() as added:
        flag = _unpulsable_flag(y.builder, dims.total(wrong) + 1)
        (outputs[first],) = y.builder.add(ops.Select(), (flag, y, y), [y.type])
    return replace(graph, nodes=[*graph.nodes, *added], outputs=outputs)


def _pulsable_symbols(graph: Graph) -> list[Symbol]:
    """Return the symbols that a node uses, and on which an input's dimension alone depends."""
    sizes = (size for x in graph.inputs for size in x.shape)
    given = dims.symbols_of(n for n in sizes if len(dims.symbols_of([n])) == 1)
    values = (x for node in graph.nodes for x in (*node.inputs, *node.outputs))
    used = dims.symbols_of({size for x in values for size in x.shape})
    used.update(*(node.op.symbols() for node in graph.nodes))
    return sorted(given & used, key=str)


def _pulses_correctly(
    target: Target, release: Release | None, stream: Stream, graph: Graph
) -> bool:
    """Tell whether `--stream` would accept every node of the graph without rewriting it."""
    try:
        delays = Delays(stream, graph)
    except UnsupportedError:
        return False
    if delays.has_late_deconv or any(older_pulses.refusals(stream, graph, release)):
        return False

    from nnef_io.backends.tract.streaming import rules

    report = RewriteReport()
    needed = [x for x in rules_of(rules) if x.stage is STREAM and x is not rules.running_sum]
    Sweep(graph, needed, report, target).run()
    return not (report.done or report.blockers)


def _unpulsable_flag(b: Builder, length: Dim) -> Value:
    """Return a scalar that tract computes from a scatter into a vector of this length.

    NNEF has no empty literal, so the indices and updates are empty slices.
    """
    true = b.constant([True], BOOL)
    operands = [ops.broadcast_to(true, [length])]
    for row in b.constant([[0]], I64), true:
        operands += b.add(ops.Slice(0, 1, 1), (row,), [row.type.with_extent(0, 0)])
    (vector,) = b.add(ops.ScatterND(), tuple(operands), [operands[0].type])
    vector.name = _GUARD_NAME
    return b.add(ops.Gather(0), (vector, b.constant(0, I64)), [TensorType(BOOL, ())])[0]
