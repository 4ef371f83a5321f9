"""Builds the ModelProto of a graph, except for its initializers."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import numpy as np
import onnx
from onnx import helper

import nnef_io
from nnef_io.backends.onnx.block_writer import BlockWriter
from nnef_io.backends.onnx.nodes import Block, Wire
from nnef_io.backends.onnx.printer import print_nodes
from nnef_io.backends.onnx.requantizing import add_pairs
from nnef_io.backends.onnx.target import Onnx
from nnef_io.ir.graph import Graph
from nnef_io.ir.namespace import Names
from nnef_io.ir.report import RewriteReport
from nnef_io.ops.state import with_explicit_state
from nnef_io.weights.tensors import Weight


def model_without_weights(
    graph: Graph, metadata: Mapping[str, str] | None, opset: int | None = None
) -> tuple[onnx.ModelProto, dict[str, Weight]]:
    """Return a ModelProto without initializers, and the weights by name.

    Raises `ConversionError`, which lists every node that cannot be written.
    """
    explicit = with_explicit_state(graph)
    graph = explicit.graph
    target, report = Onnx(graph, opset), RewriteReport()
    graph = target.legalize(graph, report, "the model")
    writer = BlockWriter(report, target.opset, target.newest)
    main = writer.block
    main.inputs = [Wire(type=x.type) for x in graph.inputs]
    writer.wires.update(zip(graph.inputs, main.inputs, strict=True))
    writer.sizes.learn(main.inputs)
    print_nodes(writer, graph)
    target.raise_blockers(report, "the model")

    encoder = _Encoder()
    for wire, name in zip(main.inputs, graph.input_names, strict=True):
        encoder.assign_name(wire, name)
    for value, name in zip(graph.outputs, graph.output_names, strict=True):
        wire = writer.wire(value)
        if encoder.names.get(wire) != name:
            if wire in encoder.names or wire.data is not None:
                wire = writer.emit("Identity", wire)
            wire.type = value.type
            encoder.assign_name(wire, name)
        main.outputs.append(wire)
    main.prune(set())
    add_pairs(main)

    opsets = [helper.make_opsetid("", writer.opset)]
    model = onnx.ModelProto(
        ir_version=helper.find_min_ir_version_for(opsets),
        opset_import=opsets,
        producer_name="nnef_io",
        producer_version=nnef_io.__version__,
    )
    helper.set_model_props(model, dict(metadata or {}))
    encoder.encode(main, model.graph, graph.name or "network")
    model.opset_import.extend(helper.make_opsetid(domain, 1) for domain in sorted(encoder.domains))
    return model, encoder.weights | explicit.initial


class _Encoder:
    """Gives every tensor and node a name of its own, and collects the initializers."""

    def __init__(self) -> None:
        self.names: dict[Wire, str] = {}
        self.weights: dict[str, Weight] = {}
        self.domains: set[str] = set()  # besides the default one
        self._tensors, self._nodes = Names(), Names()

    def assign_name(self, wire: Wire, wanted: str) -> None:
        self.names[wire] = self._tensors.claim(wanted)

    def encode(self, block: Block, graph: onnx.GraphProto, name: str) -> None:
        graph.name = name
        graph.input.extend(self._declared(wire) for wire in block.inputs)
        outputs = set(block.outputs)
        for node in block.nodes:
            domain, _, operator = node.operator.rpartition(".")
            proto = graph.node.add(op_type=operator, name=self._nodes.claim(node.hint))
            if domain:
                proto.domain = domain
                self.domains.add(domain)
            proto.input.extend(self._name(x, "constant") if x else "" for x in node.inputs)
            proto.output.extend(self._name(x, operator.lower()) for x in node.outputs)
            for key, value in node.attributes.items():
                if isinstance(value, Block):
                    body = proto.attribute.add(name=key, type=onnx.AttributeProto.GRAPH).g
                    self.encode(value, body, f"{proto.name}_{key}")
                else:
                    proto.attribute.append(_attribute(key, value))
            typed = (x for x in node.outputs if x.type is not None and x not in outputs)
            graph.value_info.extend(map(self._declared, typed))
        graph.output.extend(self._declared(wire) for wire in block.outputs)

    def _name(self, wire: Wire, otherwise: str) -> str:
        if wire not in self.names:
            self.assign_name(wire, wire.hint or otherwise)
            if wire.data is not None:
                self.weights[self.names[wire]] = wire.data
        return self.names[wire]

    def _declared(self, wire: Wire) -> onnx.ValueInfoProto:
        assert wire.type is not None
        shape = [dim if isinstance(dim, int) else str(dim) for dim in wire.type.shape]
        code = helper.np_dtype_to_tensor_dtype(wire.type.dtype)
        return helper.make_tensor_value_info(self._name(wire, "state"), code, shape)


def _attribute(key: str, value: Any) -> onnx.AttributeProto:
    if isinstance(value, np.dtype):
        value = helper.np_dtype_to_tensor_dtype(value)
    return helper.make_attribute(key, value)
