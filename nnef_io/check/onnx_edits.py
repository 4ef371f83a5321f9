"""Changes to a copy of the ONNX model, before onnxruntime gets it."""

from __future__ import annotations

import itertools
from collections.abc import Iterator, Mapping, Sequence

import onnx
from onnx.helper import make_node

from nnef_io.ir.types import TensorType

SEED = "(seed)"

_FLOAT = onnx.TensorProto.FLOAT
_UNDRAWN = 22  # the opset from which onnxruntime has no random operators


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
        shape = [n if isinstance(n, int) else None for n in type.shape]
        graph.input.append(onnx.helper.make_tensor_value_info(name, element, shape))
    graph.output.extend(onnx.ValueInfoProto(name=name) for name in outputs)


def normalize(model: onnx.ModelProto) -> None:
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


def perturb(model: onnx.ModelProto, positions: Mapping[str, int], share: float) -> None:
    """Multiply an input of each of these operators by noise. The new input `SEED` must vary."""
    draws = all(x.version < _UNDRAWN for x in model.opset_import if x.domain in ("", "ai.onnx"))
    model.graph.input.append(onnx.helper.make_tensor_value_info(SEED, _FLOAT, []))
    numbers = itertools.count()
    for graph in graphs(model.graph):
        for index, node in reversed(list(enumerate(graph.node))):
            if (position := positions.get(node.op_type)) is None:
                continue
            x, number = node.input[position], next(numbers)
            noise, node.input[position] = f"(noise {number})", f"(noisy {number})"
            made = _drawn(x, noise, share, number) if draws else _hashed(x, noise, share)
            for new in reversed([*made, make_node("Mul", [x, noise], [node.input[position]])]):
                graph.node.insert(index, new)


def _drawn(x: str, noise: str, share: float, seed: float) -> list[onnx.NodeProto]:
    low, high = 1 - share, 1 + share
    return [make_node("RandomUniformLike", [x], [noise], low=low, high=high, seed=float(seed))]


def _hashed(x: str, noise: str, share: float) -> list[onnx.NodeProto]:
    """1 + share * sin(x * SEED), in the type of x, which older opsets cannot name."""
    wide, angle, sine, size, error, one, factor = (f"{noise} {step}" for step in range(7))
    return [
        make_node("Cast", [x], [wide], to=_FLOAT),
        make_node("Mul", [wide, SEED], [angle]),
        make_node("Sin", [angle], [sine]),
        make_node("Constant", [], [size], value_float=share),
        make_node("Mul", [sine, size], [error]),
        make_node("Constant", [], [one], value_float=1.0),
        make_node("Add", [error, one], [factor]),
        make_node("CastLike", [factor, x], [noise]),
    ]


def graphs(graph: onnx.GraphProto) -> Iterator[onnx.GraphProto]:
    """The graph and its subgraphs, the innermost first."""
    for node in graph.node:
        for attribute in node.attribute:
            if attribute.HasField("g"):
                yield from graphs(attribute.g)
    yield graph
