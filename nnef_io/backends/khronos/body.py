"""A body for strict consumers: its constants and fragments, and what it knows of each integer."""

from __future__ import annotations

import inspect
from collections import Counter
from collections.abc import Callable, Hashable, Sequence
from functools import lru_cache

from nnef_io import ops
from nnef_io.backends.khronos import ranges, rewrites, shapes, spellings
from nnef_io.backends.khronos.carriers import ROUNDED
from nnef_io.backends.khronos.ranges import Range
from nnef_io.backends.khronos.standard import (
    Convert,
    Invoke,
    Rewritten,
    convert,
    is_integer,
    scalar,
)
from nnef_io.backends.nnef.body import Body, describe, item_type
from nnef_io.backends.nnef.calls import call
from nnef_io.backends.nnef.module import Module
from nnef_io.backends.nnef.names import plain
from nnef_io.errors import UnsupportedError, UsageError
from nnef_io.ir.builder import Builder
from nnef_io.ir.composite import Composite
from nnef_io.ir.graph import Graph, Node, Origin, Value, live_nodes
from nnef_io.ir.symbolic_values import is_small
from nnef_io.ir.types import BOOL, F32, F64, I32, I64, TensorType
from nnef_io.syntax import tree
from nnef_io.syntax.printer import format_quant
from nnef_io.syntax.tract_compatibility import tract_obstacle
from nnef_io.weights.blobs import Blob, MemoryBlob
from nnef_io.weights.tensors import DType

_DOUBLE = "f64 is computed in f32"
_CUT = "Khronos's executor holds integers in 32 bits"


class KhronosBody(Body):
    """A rewrite gives the *carrier* of each result: see `standard`."""

    retypes = True

    def __init__(self, module: Module, is_fragment: bool = False) -> None:
        super().__init__(module)
        self.ranges: dict[Value, Range] = {}
        self.quantized: list[tuple[Value, tree.Call]] = []
        self.readers: Counter[Value] = Counter()
        self._is_fragment = is_fragment
        self._tensor_of: dict[Origin | None, str] = {}  # what the source calls a node's result
        self._outputs: dict[tree.Identifier, str] = {}  # and each output
        self._fragments: dict[Graph, tuple[str, list[Value]]] = {}
        self._made: dict[Hashable, tree.Expr] = {}  # conversions and small constants

    def admit(self, graph: Graph, source: str) -> Graph:
        if self.module.extended_identifiers:
            raise UsageError("extended identifiers are tract's, and not part of Khronos NNEF")
        shapes.check_inputs(graph, source)
        graph = super().admit(graph, source)
        self.readers.update(graph.operands())
        names = [*graph.input_names, *graph.output_names]
        ends = list(zip(names, [*graph.inputs, *graph.outputs], strict=True))
        self._tensor_of = {n.origin: y.name for n in graph.nodes for y in n.outputs if y.name}
        self._tensor_of |= {x.producer.origin: name for name, x in ends if x.producer}
        self._tensor_of.pop(None, None)
        for name, x in ends:
            if x.dtype == F64:
                self.narrowing(_DOUBLE, name)
            if 0 in x.shape:
                self.module.note(f"{name!r} has no items, which not every consumer allows.")
        inputs = ends[: len(graph.inputs)]
        if wide := [n for n, x in inputs if is_integer(x) and not ranges.of_value(x).fits(I32)]:
            self.module.note(f"{_CUT}: the items of {', '.join(map(repr, wide))} must fit.")
        return graph

    def interface(self, graph: Graph) -> tuple[list[tree.Identifier], list[tree.Identifier]]:
        """No two are the same, and a name that needs no change gets none."""
        names = [*graph.input_names, *graph.output_names]
        order = sorted(range(len(names)), key=lambda i: plain(names[i]) != names[i])
        spelled = {i: self.interface_name(names[i]) for i in order}
        ends = [spelled[i] for i in range(len(names))]
        self._outputs = dict(zip(ends, names, strict=True))
        return ends[: len(graph.inputs)], ends[len(graph.inputs) :]

    def interface_name(self, name: str) -> tree.Identifier:
        return tree.Identifier(self.names.claim(plain(name)))

    def interface_dtype(self, dtype: DType) -> DType:
        return {"f": F32, "b": BOOL}.get(dtype.kind, I64)

    def external(self, value: Value) -> tree.Expr:
        return call(f"external<{item_type(value.dtype)}>", shape=list(value.type.fixed_shape))

    def extensions(self) -> list[tree.Extension]:
        return [tree.Extension("KHR_enable_fragment_definitions")] if self.module.fragments else []

    def finish(self, document: tree.Document) -> list[tuple[str, Blob]]:
        named = ((self.written.get(self.resolved(x)), grid) for x, grid in self.quantized)
        grids = {name.name: grid for name, grid in named if isinstance(name, tree.Identifier)}
        entries = [tree.QuantEntry(name, grid) for name, grid in grids.items()]
        if obstacle := tract_obstacle(document, entries):
            self.module.note(f"This file is not for tract: {obstacle}.")
        return [("graph.quant", MemoryBlob(format_quant(entries).encode()))] if entries else []

    def rewrite(self, node: Node, *operands: Value) -> Rewritten:
        if not _is_fixed(node):
            if self.module.blockers and not isinstance(node.op, ops.Measure):
                return None  # the node that measures the size has been reported
            raise UnsupportedError(
                "The size of its result depends on the data, and Khronos NNEF has only fixed "
                "shapes.",
                "--target tract, or --output-node to end the model before this node",
            )
        if any(y.dtype == F64 for y in node.outputs):
            self.narrowing(_DOUBLE)
        return rewrites.rewrite(self, node, operands)

    def spell(self, node: Node, *operands: Value) -> None:
        op, y = node.op, node.outputs[0]
        if not _is_fixed(node):
            self.written.update(dict.fromkeys(node.outputs, tree.Identifier("blocked")))
        elif not isinstance(op, Convert):
            self.define(node.outputs, spellings.spelling(self, op, y, operands))
        elif item_type(op.to) == item_type(operands[0].dtype):
            self.written[y] = self.operand(operands[0])
        elif (key := (self.operand(operands[0]), item_type(op.to))) in self._made:
            self.written[y] = self._made[key]
        else:
            self.define([y], spellings.spelling(self, op, y, operands))
            self._made[key] = self.written[y]

    def deliver(self, value: Value, name: tree.Identifier) -> None:
        carrier = self.resolved(value)
        if is_integer(value):
            bounds = self.range_of(value)
            if not (bounds.fits(I32) if is_integer(carrier) else bounds.is_exact):
                self.narrowing(_CUT if is_integer(carrier) else ROUNDED, self._outputs[name])
        if (operand := self.operand(carrier)) == name:
            return
        if item_type(carrier.dtype) != item_type(value.dtype):
            result = spellings.converted(operand, carrier.dtype, value.dtype)
        elif value.dtype.kind == "f" or not value.type.is_fixed:
            result = call("copy", operand)
        else:  # Khronos's executor copies every item as a scalar
            result = spellings.reshaped(operand, value.rank, value.type.fixed_shape)
        self.statements.append(tree.Assignment(name, result))

    def constant(self, value: Value) -> tree.Expr:
        assert value.data is not None
        if value.dtype == BOOL and not value.data.size:  # tract and Khronos differ on such a file
            return self.assign(call("cast<logical>", self.variable(convert(value, F32))))
        value = value if is_integer(value) else scalar(value)
        literal = spellings.literal(value)
        if literal and not value.rank:
            return literal
        if value.name or not is_small(value.type):
            return self.variable(value)
        assert value.data is not None
        key = (value.type, value.data.read().tobytes())
        if key not in self._made:
            spread = literal and spellings.reshaped(literal, 0, value.type.fixed_shape)
            self._made[key] = self.assign(spread) if spread else self.variable(value)
        return self._made[key]

    def variable(self, value: Value) -> tree.Identifier:
        """A fragment cannot declare one, so it gets a further parameter."""
        if not self._is_fragment:
            return super().variable(value)
        self.parameters.append((self.names.claim(plain(value.name or "table")), value))
        return tree.Identifier(self.parameters[-1][0])

    def narrowing(self, reason: str, name: str = "") -> None:
        super().narrowing(reason, name or self._tensor_of.get(self.origin, ""))

    def range_of(self, value: Value) -> Range:
        """What is known of an integer tensor, or of what a rewrite has put in its place."""
        known = value
        while known not in self.ranges and known in self._aliases:
            known = self._aliases[known]
        if known not in self.ranges:
            self.ranges[known] = ranges.of_value(known if known.is_constant else value)
        return self.ranges[known]

    def formula(
        self, function: Callable[..., Value], *operands: Value, **settings: object
    ) -> Value:
        """The result of a function of scalars, as a fragment that is named after it."""
        graph = _traced(function, tuple(x.type for x in operands), **settings)
        comment = (function.__doc__ or "").partition("\n")[0]
        return self.invoke(function.__name__, graph, operands, comment)[0]

    def invoke(
        self, name: str, graph: Graph, operands: Sequence[Value], comment: str = ""
    ) -> list[Value]:
        """The results of a graph, from a call of its fragment or else from its nodes.

        No fragment calls another, so a consumer needs to expand only those that the graph names.
        None takes or gives integers, whose ranges differ from call to call.
        """
        b, ends = operands[0].builder, [*graph.inputs, *graph.outputs]
        if (
            self.module.flat
            or self._is_fragment
            or any(is_integer(x) or 0 in x.shape for x in ends)
        ):
            return b.inline(graph, operands)
        fragment, needed = self._fragment(name, graph, comment)
        constants = [b.constant(x.data, name=x.name) for x in needed]
        op = Invoke(fragment, tuple(y.type for y in graph.outputs))
        return list(b.apply_all(op, *operands, *constants))

    def fragment_for(self, op: Composite, types: tuple[TensorType, ...]) -> str:
        fragment, needed = self._fragment(op.name, op.body(*types), describe(op))
        if needed:
            raise UnsupportedError(f"the text of {fragment!r} does not hold all that it computes")
        return fragment

    def _fragment(self, name: str, graph: Graph, comment: str) -> tuple[str, list[Value]]:
        """The fragment for a graph, and the constants that follow the operands in its calls."""
        if graph not in self._fragments:
            body = KhronosBody(self.module, is_fragment=True)
            body.origin, body._tensor_of = self.origin, self._tensor_of
            fragment = self.module.first_alike(body.add_fragment(name, graph, comment))
            self._fragments[graph] = fragment, [x for _, x in body.parameters[len(graph.inputs) :]]
        return self._fragments[graph]


def _is_fixed(node: Node) -> bool:
    return all(x.type.is_fixed for x in (*node.inputs, *node.outputs)) and not node.op.symbols()


@lru_cache(maxsize=256)
def _traced(
    function: Callable[..., Value], types: tuple[TensorType, ...], **settings: Hashable
) -> Graph:
    b, names = Builder(), inspect.signature(function).parameters
    inputs = [b.input(type, name) for type, name in zip(types, names, strict=False)]
    outputs = [function(*inputs, **settings)]
    return Graph(inputs, live_nodes(b.nodes, outputs), outputs)
