"""Keeps older releases of tract from pulsing the operations that they get wrong, or abort on.

If the file is for such a release, the node counts as one that cannot be pulsed. Otherwise the file
gets an unused call of an operation that those releases lack, so that they cannot load it.
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace

from nnef_io import ops
from nnef_io.advice import Option
from nnef_io.backends.nnef.fragments import FragmentCall
from nnef_io.backends.tract.operations import Native, native
from nnef_io.backends.tract.releases import SINCE, Release, may_write
from nnef_io.backends.tract.streaming.stream import Stream
from nnef_io.errors import UnsupportedError
from nnef_io.ir.graph import Graph, Node, Origin
from nnef_io.ir.types import F32

_STOPS_0_22 = "copy"
_STOPS_EARLY_0_23 = "tract_core_pow_const"


def _streamed_nodes(
    stream: Stream, graph: Graph, outer: Origin | None = None
) -> Iterator[tuple[Node, Origin | None]]:
    """Yield each node with a streamed result, inside fragments too, and its place in the model."""
    for node in graph.nodes:
        if isinstance(node.op, FragmentCall):
            yield from _streamed_nodes(stream, node.op.body, node.origin or outer)
        elif stream.axes(node.outputs[0]):
            yield node, node.origin or outer


def _fails_before_0_23(stream: Stream, node: Node) -> bool:
    """Tell whether tract before 0.23 fails to pulse this node.

    It adds a transposed convolution's bias several times, and aborts after a range.
    """
    if isinstance(node.op, ops.Deconv):
        return stream.axis(node.outputs[0]) != 0
    return isinstance(node.op, ops.Iota)


def _fails_in_early_0_23(node: Node) -> bool:
    """Tell whether the node is a downsample, which aborts pulsing in 0.23.0 but not before."""
    return isinstance(node.op, Native) and node.op.name == "tract_core_downsample"


def refusals(
    stream: Stream, graph: Graph, release: Release | None
) -> Iterator[tuple[Node, Origin | None, UnsupportedError]]:
    """Yield each node that `release` cannot pulse, with its place in the model and the error."""
    if may_write(_STOPS_0_22, release):
        return
    for node, origin in _streamed_nodes(stream, graph):
        if _fails_before_0_23(stream, node):
            reason = f"tract {release} cannot pulse a transposed convolution or a range correctly."
            advice = Option("tract_version", str(SINCE[_STOPS_0_22]))
            yield node, origin, UnsupportedError(reason, advice)


def stopping_older_releases(stream: Stream, graph: Graph, release: Release | None) -> Graph:
    """Add an unused call that stops the releases which cannot pulse this graph from loading it."""
    nodes = [node for node, _ in _streamed_nodes(stream, graph)]
    attributes = {}
    if may_write(_STOPS_EARLY_0_23, release) and any(map(_fails_in_early_0_23, nodes)):
        name, attributes = _STOPS_EARLY_0_23, {"exponent": 1.0}
    elif may_write(_STOPS_0_22, release) and any(_fails_before_0_23(stream, n) for n in nodes):
        name = _STOPS_0_22
    else:
        return graph
    with (b := graph.inputs[0].builder).region() as added:
        one = b.constant(1, F32)
        (unused,) = native(name, [one], [one], **attributes)
    unused.name = "needs_a_newer_tract"
    return replace(graph, nodes=[*graph.nodes, *added])
