"""Prints each legal operation as one statement of standard NNEF."""

from __future__ import annotations

from collections import Counter
from collections.abc import Hashable, Sequence

import numpy as np

from nnef_io import ops
from nnef_io.backends.khronos.operations import (
    Annotate,
    Convert,
    Linear,
    LiteralVector,
    QuantizedVariable,
    StandardCast,
    Take,
    Upsample,
    as_f32,
    is_integer,
    literal_of,
)
from nnef_io.backends.nnef import calls
from nnef_io.backends.nnef.calls import call
from nnef_io.backends.nnef.document import DocumentState
from nnef_io.backends.nnef.fragments import FragmentCall
from nnef_io.backends.nnef.names import plain
from nnef_io.backends.nnef.printer import Printer, nnef_type_name
from nnef_io.ir.graph import Graph, Node, Value
from nnef_io.ir.op import Op
from nnef_io.ir.symbolic_values import is_small
from nnef_io.syntax import tree
from nnef_io.weights.tensors import Elementwise

PRINTED = (
    Annotate, FragmentCall, Convert, Linear, LiteralVector, QuantizedVariable, Take, Upsample,
    ops.Unary, ops.Binary, ops.Select, ops.Reshape, ops.Transpose, ops.Tile, ops.Concat, ops.Slice,
    ops.Pad, ops.Reduce, ops.ArgReduce, ops.MatMul, ops.Conv, ops.Deconv, ops.Pool, ops.Softmax,
    ops.LeakyRelu, ops.Elu,
)  # fmt: skip


class KhronosPrinter(Printer):
    def __init__(self, document: DocumentState, caller: Printer | None = None) -> None:
        super().__init__(document, caller)
        self.entries: dict[str, tree.Call] = {}  # of graph.quant
        self._made: dict[Hashable, tree.Expr] = {}  # conversions and small constants
        self._copied: set[Node] = set()

    def print_graph(self, graph: Graph, results: Sequence[tree.Identifier]) -> None:
        uses = Counter(graph.operands())
        self._copied = {
            n for n in graph.nodes if isinstance(n.op, Annotate) and _is_shared(n, uses)
        }
        super().print_graph(graph, results)

    def external(self, value: Value) -> tree.Expr:
        return call(f"external<{nnef_type_name(value.dtype)}>", shape=list(value.type.fixed_shape))

    def constant(self, value: Value) -> tree.Expr:
        """Return a literal for a single number, and the name of a variable for anything else."""
        value = value if is_integer(value) else as_f32(value)
        literal = literal_of(value)
        if literal and not value.rank:
            return literal
        if value.name or not is_small(value.type):
            return self.variable(value)
        assert value.data is not None
        key = (value.type, value.data.read().tobytes())
        if key not in self._made:
            spread = literal and _reshaped(literal, 0, value.type.fixed_shape)
            self._made[key] = self.assign(spread) if spread else self.variable(value)
        return self._made[key]

    def variable(self, value: Value) -> tree.Identifier:
        """Declare a variable. A fragment cannot declare one, so it gets an extra parameter."""
        if not self.caller:
            return super().variable(value)
        self.parameters.append((self.names.claim(plain(value.name or "table")), value))
        return tree.Identifier(self.parameters[-1][0])

    def copy(self, value: Value) -> tree.Expr:
        """Return a call that copies a tensor: `copy` for floats, and a reshape for other dtypes."""
        if value.dtype.kind == "f":
            return call("copy", self.operand(value))
        return _reshaped(self.operand(value), value.rank, value.type.fixed_shape)

    def source(self, value: Value) -> Value:
        node = value.producer
        while node is not None and _passes_on(node) and node not in self._copied:
            value = node.inputs[0]
            node = value.producer
        return value

    def print_node(self, node: Node) -> None:
        op, y = node.op, node.outputs[0]
        if isinstance(op, QuantizedVariable):
            return self._quantized_variable(op, y)
        if isinstance(op, LiteralVector):
            elements = [*map(calls.shortest, op.elements)]
            return self.define(
                [y], call("constant<scalar>", shape=[1, len(elements)], value=elements)
            )
        x = node.inputs[0]
        if not isinstance(op, Convert | Annotate):
            self.define([y], self._call(op, y, node.inputs))
        elif _passes_on(node):
            if node in self._copied:
                self.define([y], self.copy(x))
            name = self.written.setdefault(y, self.operand(x))
            if isinstance(op, Annotate) and isinstance(name, tree.Identifier):
                self.entries[name.name] = op.entry
        elif (key := (self.operand(x), nnef_type_name(y.dtype))) in self._made:
            self.written[y] = self._made[key]
        else:
            self.define([y], _converted(op, self.operand(x), x, y))
            self._made[key] = self.written[y]

    def _quantized_variable(self, op: QuantizedVariable, y: Value) -> None:
        """Declare a quantized weight, in a file that no weight with other scales shares."""
        integers = Elementwise(np.asarray, [op.quantized], op.quantized.dtype, op.quantized.shape)
        label, shape = self.document.store(integers, y.name or "levels", quantized=True)
        self.define([y], call("variable<scalar>", label=label, shape=list(shape)))
        name = self.written[y]
        assert isinstance(name, tree.Identifier)
        self.entries[name.name] = op.params.entry()

    def _call(self, op: Op, y: Value, xs: Sequence[Value]) -> tree.Call:
        if isinstance(op, ops.Binary | ops.Select):
            name = op.name if isinstance(op, ops.Binary) else "select"
            return call(name, *(literal_of(x) or self.operand(x) for x in xs))
        x, *others = map(self.operand, xs)
        match op:
            case ops.Unary():
                return call(op.name, x)
            case Take():
                return call("gather", x, *others, axis=op.axis)
            case ops.Reshape():
                return _reshaped(x, xs[0].rank, y.type.fixed_shape)
            case ops.Transpose():
                return call("transpose", x, axes=list(op.axes))
            case ops.Tile():
                return call("tile", x, repeats=_numbers(op.repeats))
            case ops.Concat():
                return call("concat", [x, *others], axis=op.axis)
            case ops.Slice():
                begin, end = _numbers([op.begin]), _numbers([op.end])
                return call("slice", x, axes=[op.axis], begin=begin, end=end)
            case ops.Pad():
                return calls.pad_call(op, x)
            case ops.Reduce():
                return call(f"{op.name}_reduce", x, axes=list(op.axes))
            case ops.ArgReduce():
                return call(f"arg{op.name}_reduce", x, axes=[op.axis])
            case ops.MatMul():
                return calls.matmul_call(op, x, *others)
            case Upsample(is_linear=True):
                return call("multilinear_upsample", x, factor=list(op.factors), method="symmetric")
            case Upsample():
                return call("nearest_upsample", x, factor=list(op.factors))
            case Linear():
                return call("linear", x, *others)
            case ops.Conv() | ops.Deconv() | ops.Pool():
                return calls.window_call(op, x, *others)
            case ops.Softmax():
                return call("softmax", x, axes=list(op.axes))
            case ops.LeakyRelu():
                return call("leaky_relu", x, alpha=calls.shortest(op.alpha))
        return call("elu", x)


def _passes_on(node: Node) -> bool:
    """Return whether the node changes nothing in the file, and so needs no statement."""
    is_marker = isinstance(node.op, Convert | Annotate)
    return is_marker and nnef_type_name(node.inputs[0].dtype) == nnef_type_name(
        node.outputs[0].dtype
    )


def _is_shared(entry: Node, uses: Counter[Value]) -> bool:
    """Return whether an `Annotate` node needs its own copy of a tensor, to hold its entry."""
    x, is_shared = entry.inputs[0], False
    while True:
        is_shared |= uses[x] > 1 or (x.is_constant and not (x.name and x.rank))  # or a literal
        if x.producer is not None and isinstance(op := x.producer.op, QuantizedVariable):
            return Annotate(op.params.entry()) != entry.op
        if x.producer is None or not isinstance(x.producer.op, Convert | Annotate):
            return is_shared
        if isinstance(x.producer.op, Annotate) or not _passes_on(x.producer):
            return x.producer.op != entry.op  # equal conversions are printed once
        x = x.producer.inputs[0]


def _converted(op: Op, operand: tree.Expr, x: Value, y: Value) -> tree.Call:
    """Return the call that changes a dtype. Only integers need `cast`, which tract lacks."""
    kinds = x.dtype.kind, y.dtype.kind
    if kinds == ("b", "f"):
        return call("select", operand, 1.0, 0.0)
    if kinds == ("f", "b") and not isinstance(op, StandardCast):
        return call("ne", operand, 0.0)
    return call(f"cast<{nnef_type_name(y.dtype)}>", operand)


def _reshaped(operand: tree.Expr, rank: int, shape: Sequence[int]) -> tree.Call:
    """Return the call that reshapes a tensor. Rank 0 takes `squeeze`, which tract can run too."""
    if not shape:
        return call("squeeze", operand, axes=list(range(rank)))
    if not rank:
        return call("unsqueeze", operand, axes=list(range(len(shape))))
    return call("reshape", operand, shape=list(shape))


def _numbers(sizes: Sequence[object]) -> list[int]:
    return [size for size in sizes if isinstance(size, int)]
