"""Handles optimum's merged decoders, in which an If chooses the first step or a cached step."""

from __future__ import annotations

from collections.abc import Sequence

from nnef_io.frontends.onnx.protobuf.messages import GraphMessage, ValueInfo
from nnef_io.frontends.onnx.schedule import reads

_FLAG = "use_cache_branch"


def with_separate_cache_lengths(
    graph: GraphMessage, inputs: Sequence[ValueInfo]
) -> list[ValueInfo]:
    """Rename the symbols that a cache input shares with other inputs, except on the batch axis.

    The model gives a cache the encoder's length, but the cache is empty at the first step.
    """
    switches = [node for node in graph.nodes if (node.operator, node.inputs) == ("If", [_FLAG])]
    if not switches:
        return list(inputs)
    uncached = (
        node._replace(attributes={k: x for k, x in node.attributes.items() if k != "then_branch"})
        if node in switches
        else node
        for node in graph.nodes
    )
    read = {name for node in uncached for name in reads(node)}
    shared = {
        n for x in inputs if x.name in read for n in x.shape or () if isinstance(n, str) and n
    }
    return [
        x._replace(shape=[x.shape[0], *(f"cached_{n}" if n in shared else n for n in x.shape[1:])])
        if x.shape and x.name not in read
        else x
        for x in inputs
    ]
