"""The whole-graph checks and rewrites that `--stream` adds, before and after the rules."""

from __future__ import annotations

import math
from dataclasses import replace
from functools import partial

from nnef_io import ops
from nnef_io.advice import Message, Option
from nnef_io.backends.nnef.document import DocumentState
from nnef_io.backends.tract.releases import Release
from nnef_io.backends.tract.streaming import older_pulses, rules
from nnef_io.backends.tract.streaming.delays import Delays
from nnef_io.backends.tract.streaming.pulses import Pulses
from nnef_io.backends.tract.streaming.stream import Stream
from nnef_io.errors import UsageError
from nnef_io.ir import dims
from nnef_io.ir.graph import Graph, Value
from nnef_io.ir.report import RewriteReport
from nnef_io.ir.rewrite import Sweep
from nnef_io.ir.rules import Outcome, Rule, Site


def pulses_for(stream: Stream, document: DocumentState) -> Pulses:
    """Return the pulse lengths that the finished document accepts."""
    graph = document.graph
    delays = Delays(stream, graph, RewriteReport())
    shortest = math.ceil(delays.shortest / delays.period) * delays.period
    return Pulses(
        document.symbols[stream.name], delays.period, shortest, stream.symbol(graph).least
    )


def pulsable(stream: Stream, release: Release | None, report: RewriteReport, graph: Graph) -> Graph:
    """Refuse the nodes that cannot be pulsed, and correct the delay of transposed convolutions."""
    delays = Delays(stream, graph, report)
    for refusal in older_pulses.refusals(stream, graph, release):
        report.block(*refusal)
    if not report.blockers and not any(map(stream.axes, graph.outputs)):
        raise UsageError(
            Message(Option("stream", stream.name), ": no output has an axis that grows with it")
        )
    rule = Rule("stream-deconv", (ops.Deconv,), partial(_align_deconv, delays))
    return older_pulses.stopping_older_releases(stream, Sweep(graph, [rule], report).run(), release)


def with_pulsed_inputs(stream: Stream, graph: Graph) -> Graph:
    """Return the graph unchanged, or refuse an input that cannot be cut into pulses."""
    length = dims.of_atom(stream.symbol(graph))
    for name, x in zip(graph.input_names, graph.inputs, strict=True):
        factors = [dims.exact_quotient(x.shape[axis], length) for axis in stream.axes(x)]
        if factors and [type(factor) for factor in factors] != [int]:
            raise UsageError(
                Message(Option("stream", stream.name))
                + f": the input {name!r} is {x.type}, and needs one axis that is a fixed "
                f"multiple of {stream.name}, or none"
            )
    return graph


def _align_deconv(delays: Delays, site: Site[ops.Deconv], x: Value, *rest: Value) -> Outcome:
    """Pad a strided transposed convolution's input by its delay, and crop the result to match.
    tract forgets to multiply the delay by the stride.
    """
    op, axis = site.op, delays.stream.axis(x)
    delay = delays.of.get(site.original.inputs[0], 0)
    if axis is None or axis < 2 or not delay or op.window.stride[axis - 2] == 1:
        return None
    before, after = op.window.padding[axis - 2]
    padding = before + delay * op.window.stride[axis - 2], after
    cropping = replace(op, window=rules.with_entries(op.window, axis - 2, padding=padding))
    return site.b.apply(cropping, ops.pad_axis(x, axis, delay, 0), *rest)
