"""A body for tract: its constants, and the bookkeeping of symbolic sizes."""

from __future__ import annotations

import math
from collections.abc import Hashable, Iterable, Mapping, Sequence
from functools import cache

import numpy as np

from nnef_io.backends.nnef.body import Body, item_type
from nnef_io.backends.nnef.calls import Attribute, call, expression
from nnef_io.backends.nnef.module import Module
from nnef_io.backends.nnef.names import plain
from nnef_io.backends.tract import broadcasts, rewrites, spellings, tracing
from nnef_io.backends.tract.forms import Forms
from nnef_io.backends.tract.rounding import sensitive_divisions
from nnef_io.ir import dims
from nnef_io.ir.dims import Dim, Symbol
from nnef_io.ir.graph import Graph, Node, Value
from nnef_io.ir.types import BOOL, F32, I64, type_name
from nnef_io.ops.control import Scan
from nnef_io.syntax import tree
from nnef_io.weights.tensors import DType

_INLINE_INTEGERS = 8


class TractBody(Body):
    def __init__(self, module: Module) -> None:
        super().__init__(module)
        module.use_registry("tract_core")
        self.forms = Forms(module.symbols)
        self.sensitive: set[Node] = set()  # divisions whose last bit matters
        self.final: set[Node] = set()  # nodes that a rewrite has made fit already
        self.varying: set[Value] = set()  # what tract cannot take for a constant while it loads
        self.traced: set[Value] = set()  # see `tracing`
        self.stretched: set[Value] = set()  # see `broadcasts`
        self.is_step = False  # of a scan
        self.lengths: dict[Symbol, Value] = {}  # each measured symbol as data
        self.computed: dict[Dim, Value] = {}  # sizes that have been made from those
        self.ranges: dict[Symbol, Value] = {}  # the range that gives it its value
        self._upstream: dict[Value, frozenset[Symbol]] = {}
        self._unrenamed: dict[Value, tree.Identifier] = {}
        self._anchors: dict[Symbol, tree.Identifier] = {}

    def interface_name(self, name: str) -> tree.Identifier:
        return tree.Identifier(self.names.claim(name), extended=plain(name) != name)

    def interface_dtype(self, dtype: DType) -> DType:
        return dtype

    def external(self, value: Value) -> tree.Expr:
        shape = self.sizes(value.shape)
        self.varying.add(value)
        if value.dtype in (F32, I64, BOOL):
            return call(f"external<{item_type(value.dtype)}>", shape=shape)
        return call("tract_core_external", datum_type=type_name(value.dtype), shape=shape)

    def extensions(self) -> list[tree.Extension]:
        return [
            *(tree.Extension("tract_registry", name) for name in self.module.registries),
            *(tree.Extension("tract_symbol", name) for name in self.module.symbols.values()),
        ]

    def receive(self, value: Value, name: tree.Identifier) -> None:
        super().receive(value, name)
        for axis, extent in enumerate(value.shape):
            if not self.forms.knows(extent):
                self.forms.settle(extent, self.held(value, axis))
        self._upstream[value] = frozenset(_measured(value.shape))

    def write(self, graph: Graph, results: Sequence[tree.Identifier]) -> None:
        self.sensitive = sensitive_divisions(graph.nodes)
        super().write(graph, results)

    def deliver(self, value: Value, name: tree.Identifier) -> None:
        if not self.parameters:
            super().deliver(value, name)
        elif (operand := self.operand(value)) != name:  # tract 0.22 has no `copy`
            self.statements.append(tree.Assignment(name, operand))

    def add_fragment(self, wanted: str, graph: Graph, comment: str = "") -> tree.Fragment:
        self.varying.update(graph.inputs[:1])  # a state, a scanned item, or a layer's input
        return super().add_fragment(wanted, graph, comment)

    def mark_part(self, part: Node, whole: Node) -> None:
        if isinstance(part.op, Scan) and part.inputs != tuple(map(self.resolved, whole.inputs)):
            return
        if part.op == whole.op and [x.type for x in part.inputs] == [x.type for x in whole.inputs]:
            self.final.add(part)

    def rewrite(self, node: Node, *operands: Value) -> Value | Sequence[Value] | None:
        return None if node in self.final else rewrites.rewrite(self, node, operands)

    def spell(self, node: Node, *operands: Value) -> None:
        if isinstance(node.op, Scan) or not self.varying.isdisjoint(operands):
            self.varying.update(node.outputs)
        if self.ranges:
            upstream = frozenset().union(*(self._upstream.get(x, ()) for x in operands))
            for result in node.outputs:
                self._upstream[result] = upstream.union(_measured(result.shape))
        if tracing.is_traced(node.op, operands, self.traced):
            self.traced.update(node.outputs)
        if broadcasts.stretches(node.op, node.outputs[0], operands, self.stretched):
            self.stretched.update(node.outputs)
        spellings.spell(self, node, operands)

    def untraced(self, value: Value) -> tree.Expr:
        """An operand of which tract knows only the type."""
        operand = self.operand(value)
        if value not in self.traced:
            return operand
        return self.assign(tracing.untraced(value.dtype, operand))

    def factor(self, value: Value) -> tree.Expr:
        """An operand that a product may read."""
        operand = self.untraced(value)
        if value not in self.stretched or value.dtype == BOOL:
            return operand
        return self.assign(broadcasts.filled(operand))

    def constant(self, value: Value) -> tree.Expr:
        assert value.data is not None
        integers = value.dtype.kind in "iu"
        if not 0 < value.data.size <= (_INLINE_INTEGERS if integers else 1):
            return self.variable(value)
        items = value.data.read()
        if value.dtype == BOOL:
            return expression(items.tolist())
        if integers:  # tract passes an array of integers through 32 bits
            fits = all(abs(item) < 2**31 for item in items.reshape(-1).tolist())
            literal = expression(items.tolist())
        else:
            with np.errstate(over="ignore"):
                fits = bool(items.astype(F32) == items)
            literal = expression(_nested(_shortest(items.item()), value.rank))
        if not fits:
            return self.variable(value)
        if value.dtype == F32:
            return literal
        return self.assign(call("tract_core_cast", literal, to=type_name(value.dtype)), value.name)

    def sizes(self, extents: Iterable[Dim]) -> list[Attribute]:
        return [self.size(extent) for extent in extents]

    def size(self, extent: Dim) -> tree.Expr:
        """An extent as an attribute."""
        return self.forms.spell(self.forms.of(extent))

    def held(self, value: Value, axis: int, route: Hashable = None) -> Dim:
        """The form for whatever tract holds on an axis. Equal routes give it equal expressions."""

        @cache
        def spell() -> tree.Expr:
            shape = call("tract_core_shape_of", self._unrenamed.get(value) or self.operand(value))
            return self.assign(tree.Subscript(shape, tree.Literal(axis)), "extent")

        return self.forms.opaque(route or (value, axis), spell)

    def define_settled(self, result: Value, value: tree.Expr, got: Mapping[int, Dim]) -> None:
        """Define a result for whose axes tract finds the forms in `got`."""
        strays = [axis for axis in got if not self.forms.settle(result.shape[axis], got[axis])]
        if strays:
            name = self.assign(value)
            self._unrenamed[result] = name
            ends = self.sizes(result.shape[axis] for axis in strays)
            value = call("slice", name, axes=strays, begin=[0] * len(strays), end=ends)
        self.define([result], value)

    def anchored(self, value: Value, extents: Iterable[Dim]) -> tree.Expr:
        """An operand that tract computes only after it knows these extents.

        A measured symbol has its value once its range has run. tract would otherwise be free to
        run a node that merely names the symbol before that.
        """
        operand = self.operand(value)
        for size in sorted(_measured(extents) - self._upstream.get(value, frozenset()), key=str):
            if size in self.ranges:
                operand = self.assign(call("select", self._anchor(size), operand, operand))
        return operand

    def _anchor(self, size: Symbol) -> tree.Identifier:
        """A logical that depends on the symbol's range."""
        if size not in self._anchors:
            total = self.assign(call("sum_reduce", self.operand(self.ranges[size]), axes=[0]))
            scalar = self.assign(call("squeeze", total, axes=[0]))
            self._anchors[size] = self.assign(call("tract_core_cast", scalar, to="bool"), "anchor")
        return self._anchors[size]


def _measured(extents: Iterable[Dim]) -> set[Symbol]:
    return {found for found in dims.symbols_of(extents) if found.measured}


def _shortest(number: float) -> float:
    """The shortest decimal that gives the same f32."""
    with np.errstate(over="ignore"):
        return 0.0 if math.isnan(number) else float(str(np.float32(number)))


def _nested(number: float, rank: int) -> Attribute:
    return [_nested(number, rank - 1)] if rank else number
