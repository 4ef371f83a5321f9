"""Changes to a copy of the ONNX model, before onnxruntime gets it."""

from __future__ import annotations

import itertools
from collections.abc import Iterator, Mapping, Sequence

import onnx
from onnx.helper import make_node

from nnef_io.ir.types import TensorType


def cut(
    model: onnx.ModelProto,
    is_kept: Sequence[bool],
    inputs: Mapping[str, TensorType],
    outputs: Sequence[str],
) -> None:
    """Keep some of the nodes, between other ends, and none of the declared shapes."""
    graph = model.graph
    for index in reversed(range(len(graph.node))):
        if not is_kept[index]:
            del graph.node[index]
    for node in graph.node:  # one result of several may have become an input
        node.output[:] = [f"{name} (cut)" if name in inputs else name for name in node.output]
    for index in reversed(range(len(graph.initializer))):
        if graph.initializer[index].name in inputs:
            del graph.initializer[index]
    for field in "input", "output", "value_info":
        graph.ClearField(field)
    model.ir_version = max(model.ir_version, 4)  # from which initializers need not be inputs
    for name, type in inputs.items():
        element = onnx.helper.np_dtype_to_tensor_dtype(type.dtype)
        extents = [n if isinstance(n, int) else None for n in type.shape]
        graph.input.append(onnx.helper.make_tensor_value_info(name, element, extents))
    graph.output.extend(onnx.ValueInfoProto(name=name) for name in outputs)


def mend(model: onnx.ModelProto) -> None:
    """Have onnxruntime read the model as the converter does."""
    for graph in graphs(model.graph):
        attributes = [(node, attribute) for node in graph.node for attribute in node.attribute]
        for node, attribute in attributes:
            if (node.op_type, attribute.name) == ("MatMulNBits", "accuracy_level"):
                attribute.i = 0  # any other level lets it round the activations
        for tensor in (*graph.initializer, *(attribute.t for _, attribute in attributes)):
            for entry in tensor.external_data:
                if entry.key == "location":
                    entry.value = entry.value.replace("\\", "/")


def disturb(model: onnx.ModelProto, positions: Mapping[str, int], share: float) -> None:
    """Multiply the input of each of these operators by seeded noise, which is new in each run."""
    seeds = itertools.count()
    for graph in graphs(model.graph):
        for index, node in reversed(list(enumerate(graph.node))):
            if (position := positions.get(node.op_type)) is None:
                continue
            x, seed = node.input[position], next(seeds)
            noise, node.input[position] = f"{x} (noise {seed})", f"{x} (noisy {seed})"
            graph.node.insert(index, make_node("Mul", [x, noise], [node.input[position]]))
            graph.node.insert(
                index,
                make_node(
                    "RandomUniformLike",
                    [x],
                    [noise],
                    low=1 - share,
                    high=1 + share,
                    seed=float(seed),
                ),
            )


def graphs(graph: onnx.GraphProto) -> Iterator[onnx.GraphProto]:
    """The graph and its subgraphs, the innermost first."""
    for node in graph.node:
        for attribute in node.attribute:
            if attribute.HasField("g"):
                yield from graphs(attribute.g)
    yield graph
