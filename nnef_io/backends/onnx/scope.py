"""Writes the nodes of a graph into a block."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from nnef_io import ops
from nnef_io.backends.onnx.draft import Block, Constants, Wire
from nnef_io.backends.onnx.natives import native
from nnef_io.backends.onnx.rewrites import rewrite
from nnef_io.backends.onnx.sizes import Sizes
from nnef_io.backends.onnx.spellings import spell
from nnef_io.errors import Blocker, GraphError, UnsupportedError
from nnef_io.ir.dims import Dim
from nnef_io.ir.graph import Graph, Node, Value, live_nodes
from nnef_io.ir.types import I64, TensorType


class Scope:
    """The block that is being written, and the ONNX tensor of each value."""

    def __init__(self, graph: Graph) -> None:
        self.opset = 21
        self.draws_numbers = _draws_numbers(graph)
        self.picked_from = _picked_from(graph)
        self.block = Block()
        self.constants = Constants(self.block)
        self.literal = self.constants.literal
        self.sizes = Sizes(self.block, self.constants)
        self.wires: dict[Value, Wire] = {}
        self.blockers: dict[str, Blocker] = {}

    def wire(self, value: Value) -> Wire:
        if value.data is not None:
            return self.constants.weight(value.data, value.name)
        return self.wires[value]

    def emit(self, operator: str, *inputs: Value | Wire | None, **attributes: Any) -> Wire:
        """Add a node with one result."""
        return self.emit_all(1, operator, *inputs, **attributes)[0]

    def emit_all(
        self, results: int, operator: str, *inputs: Value | Wire | None, **attributes: Any
    ) -> list[Wire]:
        wires = [self.wire(x) if isinstance(x, Value) else x for x in inputs]
        return self.block.emit_all(results, operator, *wires, **attributes)

    def reshaped(self, x: Value | Wire, shape: Sequence[Dim]) -> Wire:
        """A tensor under another shape. For a constant that takes no node."""
        if isinstance(x, Value) and x.shape == tuple(shape):
            return self.wire(x)
        if isinstance(x, Value) and x.data is not None:
            fixed = [extent for extent in shape if isinstance(extent, int)]
            if len(fixed) == len(shape):
                return self.constants.weight(x.data.reshaped(fixed), x.name)
        return self.emit("Reshape", x, self.sizes.vector(shape), allowzero=1)

    def checked(self, x: Value | Wire, type: TensorType, condition: Wire, reason: str) -> Wire:
        """`x`, in a model that fails unless a logical of one item is true.

        ONNX has no assertion. An index out of range stands for one, and since runtimes name the
        node that fails, its name gives the reason. The shape of the result depends on that node.
        """
        index = self.emit("Cast", self.emit("Not", self.reshaped(condition, [])), to=I64)
        zero = self.emit("Gather", self.literal([0]), index)
        self.block.calls[-1].hint = f"{self.block.place}: {reason}".removeprefix(": ")
        result = self.emit("Reshape", x, self.emit("Add", self.emit("Shape", x), zero), allowzero=1)
        result.type = type
        return result

    def write(self, nodes: Sequence[Node]) -> None:
        """Write nodes. One that cannot be written is recorded in `blockers`."""
        for node in nodes:
            origin = node.origin
            self.block.place = origin.name if origin else ""
            try:
                self._write_node(node)
            except (UnsupportedError, GraphError) as error:
                name = origin.name if origin else node.outputs[0].name
                operator = origin.operator if origin else type(node.op).__name__
                inputs = tuple(map(repr, origin.inputs if origin else node.inputs))
                blocker = Blocker(name, operator, inputs, str(error), getattr(error, "advice", ""))
                self.blockers.setdefault(name, blocker)
                self.wires.update((result, Wire()) for result in node.outputs)

    def _write_node(self, node: Node) -> None:
        found = native(self, node)
        with node.outputs[0].builder.region() as parts:
            rewritten = None if found else rewrite(node)
        if rewritten is None:
            found = found or spell(self, node)
            wires = [found] if isinstance(found, Wire) else found
        else:
            results = [rewritten] if isinstance(rewritten, Value) else rewritten
            for part in live_nodes(parts, results):
                self._write_node(part)
            wires = [self.wire(result) for result in results]
        for value, wire in zip(node.outputs, wires, strict=True):
            wire.hint = wire.hint or value.name
            self.wires[value] = wire


def _draws_numbers(graph: Graph) -> bool:
    return any(
        isinstance(op, ops.Random) or (isinstance(op, ops.Scan) and _draws_numbers(op.body))
        for op in (node.op for node in graph.nodes)
    )


def _picked_from(graph: Graph) -> set[Value]:
    """The tensors from which single items are taken, as a loss takes them."""
    found: set[Value] = set()
    for node in reversed(graph.nodes):
        moves = isinstance(node.op, ops.Reshape | ops.Transpose) and node.outputs[0] in found
        if moves or isinstance(node.op, ops.GatherElements):
            found.add(node.inputs[0])
    return found
