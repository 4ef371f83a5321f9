"""An ONNX graph under construction. Its tensors get their names once it is finished."""

from __future__ import annotations

from collections.abc import Hashable, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from nnef_io.ir.symbolic_values import SMALL
from nnef_io.ir.types import I64, TensorType
from nnef_io.weights.tensors import DType, InMemory, Weight


@dataclass(eq=False, slots=True)
class Wire:
    """An ONNX tensor. It is an initializer if it has `data`, and is declared if it has a `type`."""

    hint: str = ""
    type: TensorType | None = None
    data: Weight | None = None


@dataclass(eq=False, slots=True)
class OnnxNode:
    """An ONNX node. An input that is left out is None."""

    operator: str
    inputs: Sequence[Wire | None]
    outputs: Sequence[Wire]
    attributes: dict[str, Any]
    hint: str


@dataclass(eq=False, slots=True)
class Block:
    """An ONNX graph: the main one, or a loop's body, which may read the tensors around it."""

    inputs: list[Wire] = field(default_factory=list)
    nodes: list[OnnxNode] = field(default_factory=list)
    outputs: list[Wire] = field(default_factory=list)
    place: str = ""  # what new nodes are named after

    def emit(self, operator: str, *inputs: Wire | None, **attributes: Any) -> Wire:
        return self.emit_all(1, operator, *inputs, **attributes)[0]

    def emit_all(
        self, results: int, operator: str, *inputs: Wire | None, **attributes: Any
    ) -> list[Wire]:
        outputs = [Wire() for _ in range(results)]
        self.nodes.append(OnnxNode(operator, inputs, outputs, attributes, self.place or operator))
        return outputs

    def prune(self, wanted: set[Wire]) -> None:
        """Drop the nodes that no output needs, and add what the others read to `wanted`."""
        wanted.update(self.outputs)
        kept = []
        for node in reversed(self.nodes):
            if not wanted.isdisjoint(node.outputs):
                kept.append(node)
                wanted.update(filter(None, node.inputs))
                if body := node.attributes.get("body"):
                    body.prune(wanted)
        self.nodes = kept[::-1]


class Constants:
    """The initializers of a model, each stored once."""

    def __init__(self, main: Block) -> None:
        self._main = main
        self._wires: dict[Hashable, Wire] = {}

    def literal(self, elements: Any, dtype: DType = I64) -> Wire:
        """Return the initializer that holds these few numbers."""
        array = np.asarray(elements, dtype)
        key = (dtype, array.shape, array.tobytes())
        if key not in self._wires:
            self._wires[key] = Wire(data=InMemory(array))
        return self._wires[key]

    def weight(self, data: Weight, name: str) -> Wire:
        """Return the tensor for a constant. A large one is stored once for all its shapes."""
        if not name and data.size <= SMALL:
            return self.literal(data.read(), data.dtype)
        key = (data.storage, data.shape)
        if key not in self._wires:
            stored = self._wires.get(data.storage) if data.size > SMALL else None
            if stored is None:
                self._wires[key] = self._wires[data.storage] = Wire(name or "weight", data=data)
            else:
                self._wires[key] = self._main.emit("Reshape", stored, self.literal(data.shape))
        return self._wires[key]
