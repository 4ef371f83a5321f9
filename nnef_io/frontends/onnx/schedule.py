"""Finds which nodes of an ONNX graph are needed, and sorts them topologically."""

from __future__ import annotations

from collections.abc import Collection, Iterable

from nnef_io.errors import GraphError
from nnef_io.frontends.onnx.protobuf.messages import GraphMessage, NodeMessage


def label(node: NodeMessage) -> str:
    """Return a node's name for messages, or the name of its first output if it has none."""
    return node.name or next(filter(None, node.outputs), node.operator)


def reads(node: NodeMessage) -> list[str]:
    """Return the names of the tensors that a node reads, including those its subgraphs capture."""
    names = [name for name in node.inputs if name]
    for attribute in node.attributes.values():
        if isinstance(graph := attribute.value, GraphMessage):
            own = {*graph.initializers, *(x.name for x in graph.inputs)}
            made = {name for inner in graph.nodes for name in inner.outputs}
            for inner in graph.nodes:
                names += [name for name in reads(inner) if name not in own and name not in made]
            names += [x.name for x in graph.outputs if x.name not in own and x.name not in made]
    return names


def schedule(
    graph: GraphMessage, wanted: Iterable[str], given: Collection[str] = ()
) -> list[NodeMessage]:
    """Return the nodes that compute `wanted` from `given`, in the file's order where possible."""
    maker: dict[str, int] = {}
    for index, node in enumerate(graph.nodes):
        for name in filter(None, node.outputs):
            if maker.setdefault(name, index) != index:
                raise GraphError(f"node {label(node)!r} gives {name!r}, as another node does")
    for name in given:
        maker.pop(name, None)
    needs: dict[int, list[int]] = {}
    pending = [maker[name] for name in wanted if name in maker]
    while pending:
        if (index := pending.pop()) not in needs:
            needs[index] = [maker[name] for name in reads(graph.nodes[index]) if name in maker]
            pending += needs[index]
    done: dict[int, None] = {}
    for first in sorted(needs):
        path = {first: iter(needs[first])}
        while path:
            index = next(reversed(path))
            earlier = next((i for i in path[index] if i not in done), None)
            if earlier is None:
                done[path.popitem()[0]] = None
            elif earlier in path:
                raise GraphError(f"node {label(graph.nodes[earlier])!r} depends on its own result")
            else:
                path[earlier] = iter(needs[earlier])
    return [graph.nodes[index] for index in done]
