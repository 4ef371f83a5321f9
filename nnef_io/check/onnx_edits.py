"""Edits a copy of the ONNX model before onnxruntime loads it."""

from __future__ import annotations

import itertools
from collections.abc import Iterator, Mapping, Sequence

import onnx
from onnx.helper import make_node, make_tensor

from nnef_io.check.onnx_operators import INTEGER_MATMULS
from nnef_io.ir.types import TensorType

SEED = "(seed)"

_FLOAT, _INT32 = onnx.TensorProto.FLOAT, onnx.TensorProto.INT32
_INT8, _UINT8 = onnx.TensorProto.INT8, onnx.TensorProto.UINT8
_FIRST_OPSET_WITHOUT_RANDOM = 22  # onnxruntime has no random operators from this opset on.


def cut(
    model: onnx.ModelProto,
    is_kept: Sequence[bool],
    inputs: Mapping[str, TensorType],
    outputs: Sequence[str],
) -> None:
    """Keep only some nodes, give the graph new inputs and outputs, and drop its declared shapes."""
    graph = model.graph
    for index in reversed(range(len(graph.node))):
        if not is_kept[index]:
            del graph.node[index]
    for node in graph.node:  # One of a node's results may have become an input.
        node.output[:] = [f"{name} (cut)" if name in inputs else name for name in node.output]
    for index in reversed(range(len(graph.initializer))):
        if graph.initializer[index].name in inputs:
            del graph.initializer[index]
    for field in "input", "output", "value_info":
        graph.ClearField(field)
    model.ir_version = max(model.ir_version, 4)  # From 4 on, initializers need not be inputs.
    for name, type in inputs.items():
        element = onnx.helper.np_dtype_to_tensor_dtype(type.dtype)
        shape = [n if isinstance(n, int) else None for n in type.shape]
        graph.input.append(onnx.helper.make_tensor_value_info(name, element, shape))
    graph.output.extend(onnx.ValueInfoProto(name=name) for name in outputs)


def normalize(model: onnx.ModelProto) -> None:
    """Make onnxruntime read the model as the converter does: exactly, and with Windows paths."""
    _make_weights_unsigned(model)
    normalize_paths(model)
    for graph in graphs(model.graph):
        for node in graph.node:
            for attribute in node.attribute:
                if (node.op_type, attribute.name) == ("MatMulNBits", "accuracy_level"):
                    attribute.i = 0  # Any other level lets it round the activations.


def normalize_paths(model: onnx.ModelProto) -> None:
    """Replace the backslashes in the paths of external data that was saved on Windows."""
    for graph in graphs(model.graph):
        constants = (attribute.t for node in graph.node for attribute in node.attribute)
        for tensor in (*graph.initializer, *constants):
            for entry in tensor.external_data:
                if entry.key == "location":
                    entry.value = entry.value.replace("\\", "/")


def _make_weights_unsigned(model: onnx.ModelProto) -> None:
    """Turn the i8 weights that multiply u8 data into u8, by adding 128 to them and the zero points.

    On x86 processors without VNNI, onnxruntime adds pairs of u8 * i8 products in 16 bits, where
    they saturate. Its u8 * u8 kernels are exact everywhere.
    """
    every = list(graphs(model.graph))
    elements = {x.name: x.data_type for graph in every for x in graph.initializer}
    for node in (node for graph in every for node in graph.node):
        if node.op_type == "DynamicQuantizeLinear":
            elements[node.output[-1]] = _UINT8
        elif node.op_type == "Constant" and node.attribute:
            elements[node.output[0]] = node.attribute[0].t.data_type
    names = (f"(unsigned {number})" for number in itertools.count())
    for graph in every:
        for index, node in reversed(list(enumerate(graph.node))):
            data_zero, weights = INTEGER_MATMULS.get(node.op_type, (None, {}))
            inputs = dict(enumerate(node.input))
            if data_zero is not None and elements.get(inputs.get(data_zero)) != _UINT8:
                continue
            for weight, zero in weights.items():
                if elements.get(inputs.get(weight)) != _INT8:
                    continue
                node.input.extend("" for _ in range(len(node.input), zero + 1))
                for position in weight, zero:
                    signed, node.input[position] = node.input[position], next(names)
                    for new in reversed(_plus_128(signed, node.input[position])):
                        graph.node.insert(index, new)


def _plus_128(signed: str, unsigned: str) -> list[onnx.NodeProto]:
    """Return nodes that add 128 to an i8 tensor and give u8. An absent tensor counts as 0."""
    if not signed:
        return [make_node("Constant", [], [unsigned], value=make_tensor("", _UINT8, [], [128]))]
    wide, offset, total = (f"{unsigned} {step}" for step in range(3))
    return [
        make_node("Cast", [signed], [wide], to=_INT32),
        make_node("Constant", [], [offset], value=make_tensor("", _INT32, [], [128])),
        make_node("Add", [wide, offset], [total]),
        make_node("Cast", [total], [unsigned], to=_UINT8),
    ]


def perturb(model: onnx.ModelProto, positions: Mapping[str, int], error: float) -> None:
    """Multiply one input of certain operators by noise, which is within `error` of 1.

    `positions` says which input, by operator. The caller must vary the new input `SEED`.
    """
    opsets = (x.version for x in model.opset_import if x.domain in ("", "ai.onnx"))
    draws = max(opsets, default=0) < _FIRST_OPSET_WITHOUT_RANDOM
    model.graph.input.append(onnx.helper.make_tensor_value_info(SEED, _FLOAT, []))
    numbers = itertools.count()
    for graph in graphs(model.graph):
        for index, node in reversed(list(enumerate(graph.node))):
            if (position := positions.get(node.op_type)) is None:
                continue
            x, number = node.input[position], next(numbers)
            noise, node.input[position] = f"(noise {number})", f"(noisy {number})"
            made = _drawn(x, noise, error, number) if draws else _hashed(x, noise, error)
            for new in reversed([*made, make_node("Mul", [x, noise], [node.input[position]])]):
                graph.node.insert(index, new)


def _drawn(x: str, noise: str, error: float, seed: float) -> list[onnx.NodeProto]:
    low, high = 1 - error, 1 + error
    return [make_node("RandomUniformLike", [x], [noise], low=low, high=high, seed=float(seed))]


def _hashed(x: str, noise: str, error: float) -> list[onnx.NodeProto]:
    """Return nodes that compute `1 + error * sin(x * SEED)`, as noise without a random operator."""
    wide, angle, sine, size, offset, one, factor = (f"{noise} {step}" for step in range(7))
    return [
        make_node("Cast", [x], [wide], to=_FLOAT),
        make_node("Mul", [wide, SEED], [angle]),
        make_node("Sin", [angle], [sine]),
        make_node("Constant", [], [size], value_float=error),
        make_node("Mul", [sine, size], [offset]),
        make_node("Constant", [], [one], value_float=1.0),
        make_node("Add", [offset, one], [factor]),
        make_node("CastLike", [factor, x], [noise]),
    ]


def graphs(graph: onnx.GraphProto) -> Iterator[onnx.GraphProto]:
    """Yield the graph and its subgraphs, the innermost first."""
    for node in graph.node:
        for attribute in node.attribute:
            if attribute.HasField("g"):
                yield from graphs(attribute.g)
    yield graph
