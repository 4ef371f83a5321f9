"""Adds ONNX nodes to a block, and knows the ONNX tensor of each value."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from nnef_io import ops
from nnef_io.backends.onnx import opsets
from nnef_io.backends.onnx.nodes import Block, Constants, Wire
from nnef_io.backends.onnx.sizes import SizeWriter
from nnef_io.backends.shared import unit_axes
from nnef_io.ir.dims import Dim
from nnef_io.ir.graph import Value
from nnef_io.ir.report import RewriteReport
from nnef_io.ir.types import I64, TensorType


class BlockWriter:
    def __init__(self, report: RewriteReport, opset: int, newest: int) -> None:
        """Start a model at `opset`, which rises as far as `newest` if an operator needs that."""
        self.opset, self._newest = opset, newest
        self.block = self.main = Block()
        self.constants = Constants(self.block)
        self.literal = self.constants.literal
        self.sizes = SizeWriter(self.block, self.constants)
        self.wires: dict[Value, Wire] = {}
        self.report = report
        self.left_over: set[Dim] = set()
        """The sizes that are quotients of other sizes, so that a Reshape can write them as -1."""
        self.unchecked: set[Value] = set()
        """The results of `Coerce` that get no check, since their users fail on a wrong size."""

    def wire(self, value: Value) -> Wire:
        if value.data is not None:
            return self.constants.weight(value.data, value.name)
        return self.wires[value]

    def emit(self, operator: str, *inputs: Value | Wire | None, **attributes: Any) -> Wire:
        return self.emit_all(1, operator, *inputs, **attributes)[0]

    def emit_all(
        self, results: int, operator: str, *inputs: Value | Wire | None, **attributes: Any
    ) -> list[Wire]:
        if (needed := opsets.oldest_opset(operator, attributes)) > self._newest:
            raise opsets.too_old(operator, needed)
        self.opset = max(self.opset, needed)
        wires = [self.wire(x) if isinstance(x, Value) else x for x in inputs]
        return self.block.emit_all(results, operator, *wires, **attributes)

    def reshaped(self, x: Value | Wire, shape: Sequence[Dim]) -> Wire:
        """Return `x` with this shape, without a Reshape node if it is constant or had the shape."""
        if isinstance(x, Value) and x.shape == tuple(shape):
            return self.wire(x)
        if isinstance(x, Value) and (source := self.before_reshape(x)).shape == tuple(shape):
            return self.wire(source)
        if isinstance(x, Value) and x.data is not None:
            fixed = [dim for dim in shape if isinstance(dim, int)]
            if len(fixed) == len(shape):
                return self.constants.weight(x.data.reshaped(fixed), x.name)
        return self.emit("Reshape", x, self.sizes.vector(shape), allowzero=1)

    def before_reshape(self, x: Value) -> Value:
        """If a reshape made `x` only by adding axes of size 1, return its operand, else `x`."""
        node = x.producer
        if node is None or not isinstance(node.op, ops.Reshape) or node.inputs[0] in self.unchecked:
            return x
        return node.inputs[0] if unit_axes(x.shape, node.inputs[0].shape) else x

    def checked(self, x: Value | Wire, type: TensorType, condition: Wire, reason: str) -> Wire:
        """Return `x`, and make the model fail at run time if a one-element condition is false.

        ONNX has no assertion, so a Gather gets an index out of range. Runtimes report the name of
        the failing node, which holds the reason. The result's shape depends on that node.
        """
        index = self.emit("Cast", self.emit("Not", self.reshaped(condition, [])), to=I64)
        zero = self.emit("Gather", self.literal([0]), index)
        self.block.nodes[-1].hint = f"{self.block.place}: {reason}".removeprefix(": ")
        result = self.emit("Reshape", x, self.emit("Add", self.emit("Shape", x), zero), allowzero=1)
        result.type = type
        return result
