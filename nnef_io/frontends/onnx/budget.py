"""Limits how far functions, unrolled loops and branches can make a model grow beyond its file."""

from __future__ import annotations

from collections.abc import Iterator

from nnef_io.errors import LimitError
from nnef_io.frontends.onnx.protobuf import messages

DEEPEST = 64
_MOST_NODES = 250_000
_MOST_PASSES = 10_000


class GrowthBudget:
    """Counts the nodes and subgraphs that are lowered, and refuses a model that expands too far.

    Function calls are counted in advance, so that too many are refused at once.
    """

    def __init__(self, model: messages.ModelMessage) -> None:
        self._functions = model.functions
        self._sizes: dict[tuple[str, str, str], int] = {}
        self._nodes, self._passes = _MOST_NODES, _MOST_PASSES
        for graph in model.graph, *(function.body for function in model.functions.values()):
            for inner in _with_subgraphs(graph):  # lowering each graph once is free
                self._nodes += len(inner.nodes)
                self._passes += 1
        if model.functions and self._size(model.graph, 0) > self._nodes:
            raise LimitError(f"the model's functions expand to over {_MOST_NODES:,} more nodes")

    def spend(self, nodes: int) -> None:
        self._nodes -= nodes
        if self._nodes < 0:
            raise LimitError(f"the model expands to over {_MOST_NODES:,} more nodes than it has")

    def enter(self) -> None:
        """Count one lowering of a branch or of a loop's body against the limit."""
        self._passes -= 1
        if self._passes < 0:
            raise LimitError(f"the model's loops and branches expand over {_MOST_PASSES:,} times")

    def _size(self, graph: messages.GraphMessage, depth: int) -> int:
        """Count a graph's nodes, including those of its subgraphs and of the functions it calls."""
        nodes = [node for inner in _with_subgraphs(graph) for node in inner.nodes]
        keys = [(node.domain, node.operator, node.overload) for node in nodes]
        for key in keys:
            if depth < DEEPEST and key in self._functions and key not in self._sizes:
                self._sizes[key] = 0
                self._sizes[key] = self._size(self._functions[key].body, depth + 1)
        return len(nodes) + sum(self._sizes.get(key, 0) for key in keys)


def _with_subgraphs(graph: messages.GraphMessage) -> Iterator[messages.GraphMessage]:
    pending = [graph]
    while pending:
        yield (graph := pending.pop())
        values = (x.value for node in graph.nodes for x in node.attributes.values())
        pending += (x for x in values if isinstance(x, messages.GraphMessage))
