"""Adds nodes to a graph, inferring types and folding small tensors as it goes."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np

from nnef_io.errors import ShapeError
from nnef_io.ir.dims import Dim, Expr, symbol, within_budget
from nnef_io.ir.graph import Graph, Node, Origin, Value, live_nodes
from nnef_io.ir.op import Op
from nnef_io.ir.symbolic_values import (
    Dimensions,
    Place,
    Unknown,
    element_array,
    elements_of,
    is_small,
)
from nnef_io.ir.types import I64, TensorType
from nnef_io.weights.tensors import Array, DType, InMemory, Weight

MOST_AXES = 32  # the most that numpy can broadcast
_MOST_FLOATS = 8  # a longer tensor of floats holds positions, not a shape that is being scaled


class Builder:
    """Creates the values and nodes of one model. New nodes go to the innermost open `region`."""

    def __init__(self) -> None:
        self.nodes: list[Node] = []
        self.origin: Origin | None = None
        self.measured: dict[Place, Expr] = {}  # the symbol of each element used as a size
        self.symbol_names: set[str] = set()

    def input(self, type: TensorType, name: str = "") -> Value:
        """Return a new value without a producer, to serve as an input of a graph or of a body."""
        for size in type.shape:
            if isinstance(size, Expr):
                self.symbol_names.update(found.name for found in size.symbols)
        return Value(self, type, name)

    def constant(self, data: Any, dtype: DType | None = None, name: str = "") -> Value:
        """Return a constant, from a lazy weight or from anything that `np.asarray` accepts."""
        if not isinstance(data, Weight):
            with np.errstate(all="ignore"):
                data = InMemory(np.asarray(data, dtype))
        value = Value(self, TensorType(data.dtype, data.shape), name)
        value.data = data
        return value

    def extents(self, dims: Dim | Sequence[Dim], dtype: DType = I64) -> Value:
        """Return one dimension as a tensor of rank 0, or a sequence of them as a vector."""
        if isinstance(dims, Sequence):
            return self._known(element_array(dims, (len(dims),)), dtype)
        return self._known(element_array([dims], ()), dtype)

    def new_symbol(self, stem: str) -> Expr:
        """Return a new measured symbol, whose name starts with `stem` and is not yet in use."""
        number = len(self.symbol_names)
        while f"{stem}_{number}" in self.symbol_names:
            number += 1
        self.symbol_names.add(f"{stem}_{number}")
        return symbol(f"{stem}_{number}", measured=True)

    def apply(self, op: Op, *inputs: Value) -> Value:
        """Apply an operation that has one result, and return that result."""
        return self.apply_all(op, *inputs)[0]

    def apply_all(self, op: Op, *inputs: Value) -> tuple[Value, ...]:
        """Apply an operation and return its results. No node is added if they are known already."""
        inferred = op.infer(*[x.type for x in inputs])
        types = inferred if isinstance(inferred, tuple) else (inferred,)
        if types and len(types[0].shape) > MOST_AXES:
            raise ShapeError(f"a tensor has too many axes: the limit is {MOST_AXES}")
        if not all(map(is_small, types)):
            return self.add(op, inputs, types)
        if all(0 in t.shape for t in types):
            return tuple(self.constant(np.zeros(t.fixed_shape, t.dtype)) for t in types)
        if not (op.foldable and all(is_small(x.type) for x in inputs)):
            return self.add(op, inputs, types)
        if all(x.is_constant for x in inputs) and not op.symbols():
            return self._fold(op, inputs, types)
        elements = self._propagate(op, inputs, types[0])
        if elements is not None and all(isinstance(element, Dim) for element in elements.flat):
            return (self._known(elements, types[0].dtype),)
        results = self.add(op, inputs, types)
        if isinstance(op, Dimensions):
            elements = element_array(op.dims, op.shape)
        if elements is not None:
            unknown = (Unknown(Place(results[0], i)) for i in range(elements.size))
            merged = (b if a is None else a for a, b in zip(elements.flat, unknown, strict=True))
            results[0].elements = tuple(merged)
        return results

    @contextmanager
    def region(self) -> Iterator[list[Node]]:
        """Collect new nodes in a list of their own. They may use every value made so far."""
        outer = self.nodes, self.measured
        self.nodes, self.measured = [], dict(self.measured)
        try:
            yield self.nodes
        finally:
            self.nodes, self.measured = outer

    def trace(
        self, types: Sequence[TensorType], build: Callable[..., Sequence[Value]]
    ) -> tuple[Graph, list[Value]]:
        """Call `build` on new inputs of these types, and return the graph that it made.

        The outer values that it uses become further inputs of that graph, and are returned too.
        """
        inputs = [self.input(type) for type in types]
        with self.region() as nodes:
            outputs = list(build(*inputs))
        graph = Graph(inputs, live_nodes(nodes, outputs), outputs)
        own = {*inputs, *(result for node in graph.nodes for result in node.outputs)}
        outer = [x for x in dict.fromkeys(graph.operands()) if x not in own and not x.is_constant]
        stand_ins = {x: self.input(x.type, x.name) for x in outer}
        for node in graph.nodes:
            node.inputs = tuple(stand_ins.get(x, x) for x in node.inputs)
        graph.inputs += stand_ins.values()
        graph.outputs = [stand_ins.get(x, x) for x in outputs]
        return graph, outer

    def inline(
        self,
        graph: Graph,
        arguments: Sequence[Value],
        rule: Callable[[Node, Sequence[Value]], Sequence[Value] | None] | None = None,
    ) -> list[Value]:
        """Add a graph's nodes here, with `arguments` as its inputs, and return its outputs.

        `rule` gets each node and its new operands, and may return results to use instead.
        """
        copies = dict(zip(graph.inputs, arguments, strict=True))

        def copy_of(value: Value) -> Value:
            if value not in copies and value.builder is not self:
                copies[value] = self.constant(value.data, name=value.name)
            return copies.get(value, value)

        origin = self.origin
        for node in graph.nodes:
            self.origin = node.origin or origin
            operands = [copy_of(x) for x in node.inputs]
            results = (rule and rule(node, operands)) or self.apply_all(node.op, *operands)
            for old, new in zip(node.outputs, results, strict=True):
                new.name = new.name or old.name
                copies[old] = new
        self.origin = origin
        return [copy_of(x) for x in graph.outputs]

    def add(
        self, op: Op, inputs: tuple[Value, ...], types: Sequence[TensorType]
    ) -> tuple[Value, ...]:
        """Add a node whose results have these types, without inferring or folding anything."""
        node = Node(op, inputs, tuple([Value(self, type) for type in types]), self.origin)
        for result in node.outputs:
            result.producer = node
        self.nodes.append(node)
        return node.outputs

    def _fold(
        self, op: Op, inputs: tuple[Value, ...], types: Sequence[TensorType]
    ) -> tuple[Value, ...]:
        """Compute an operation on constants now, and return its results as constants."""
        if decompose := getattr(op, "decompose", None):
            parts = decompose(*inputs)
            return parts if isinstance(parts, tuple) else (parts,)
        try:
            with np.errstate(all="ignore"):
                computed = op.evaluate(*(x.data.read() for x in inputs if x.data is not None))
        except IndexError as error:
            raise ShapeError(str(error)) from None
        arrays = computed if isinstance(computed, tuple) else (computed,)
        return tuple(self.constant(a, t.dtype) for a, t in zip(arrays, types, strict=True))

    def _propagate(self, op: Op, inputs: tuple[Value, ...], type: TensorType) -> Array | None:
        """Return the symbolic elements of a small result, or None if they are not tracked."""
        follows = type.dtype.kind == "i" or any(x.elements is not None for x in inputs)
        if not (follows and op.propagate and inputs) or op.symbols():
            return None
        if type.dtype.kind == "f" and math.prod(type.fixed_shape) > _MOST_FLOATS:
            return None
        try:
            elements = op.propagate(*map(elements_of, inputs))
        except IndexError as error:
            raise ShapeError(str(error)) from None
        if elements is None:
            return None
        kept = (
            within_budget(x) if isinstance(x, Expr) else x
            for x in np.asarray(elements, object).flat
        )
        return element_array(kept, type.fixed_shape)

    def _known(self, elements: Array, dtype: DType) -> Value:
        """Return a value whose elements are these dimensions: a constant if all are numbers."""
        if all(isinstance(element, int) for element in elements.flat):
            wrapped = [element % 2**64 for element in elements.flat]
            array = np.array(wrapped, np.uint64).view(np.int64).reshape(elements.shape)
            return self.constant(array.astype(dtype))
        op = Dimensions(tuple(elements.flat), elements.shape, dtype)
        (value,) = self.add(op, (), [op.infer()])
        value.elements = tuple(elements.flat)
        return value
