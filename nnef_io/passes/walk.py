"""Walks over a graph and the bodies of its loops."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable

from nnef_io.ir.graph import Graph, Node, Value
from nnef_io.ops import Scan


def with_bodies(graph: Graph) -> list[Graph]:
    """The graph and every body inside it, each once."""
    found, pending = {graph: None}, [graph]
    while pending:
        for node in pending.pop().nodes:
            if isinstance(node.op, Scan) and node.op.body not in found:
                found[node.op.body] = None
                pending.append(node.op.body)
    return list(found)


def readers_in(graphs: Iterable[Graph]) -> dict[Value, list[Node]]:
    """The nodes that read each value, once for every time that they do."""
    readers: dict[Value, list[Node]] = defaultdict(list)
    for graph in graphs:
        for node in graph.nodes:
            for x in node.inputs:
                readers[x].append(node)
    return readers
