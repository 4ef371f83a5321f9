"""Prints a legalized graph as NNEF statements. Each target has a subclass of `Printer`."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Sequence

from nnef_io.backends.nnef.calls import call
from nnef_io.backends.nnef.document import DocumentState
from nnef_io.backends.nnef.fragments import FragmentCall
from nnef_io.backends.nnef.names import plain
from nnef_io.errors import UnsupportedError
from nnef_io.ir.graph import Graph, Node, Origin, Value
from nnef_io.ir.namespace import Names
from nnef_io.syntax import tree
from nnef_io.weights.tensors import DType


def nnef_type_name(dtype: DType) -> str:
    return {"f": "scalar", "b": "logical"}.get(dtype.kind, "integer")


class Printer(ABC):
    """Builds the statements of the graph or of one fragment, and tracks each value's name there."""

    def __init__(self, document: DocumentState, caller: Printer | None = None) -> None:
        self.document = document
        self.caller = caller
        self.statements: list[tree.Assignment] = []
        self.names = Names(document.symbols.values())
        self.written: dict[Value, tree.Expr] = {}
        self.parameters: list[tuple[str, Value]] = []  # of a fragment
        self._origin: Origin | None = caller._origin if caller else None
        self._reserved: dict[Value, tree.Identifier] = {}
        self._variables: dict[str, tree.Identifier] = {}
        self._stem = ""

    @abstractmethod
    def external(self, value: Value) -> tree.Expr:
        """Return the `external` call that declares a graph input."""

    @abstractmethod
    def constant(self, value: Value) -> tree.Expr:
        """Return a constant as a literal, or define it in a statement and return its name."""

    @abstractmethod
    def copy(self, value: Value) -> tree.Expr:
        """Return an expression that copies a tensor, in order to give it a second name."""

    @abstractmethod
    def print_node(self, node: Node) -> None:
        """Add the statements that define the results of a node that is not a `FragmentCall`."""

    def receive(self, value: Value, name: tree.Identifier) -> None:
        """Register the identifier of a graph input or a fragment parameter."""
        self.written[value] = name

    def source(self, value: Value) -> Value:
        """Return the value whose identifier this one reuses, or itself if it has its own."""
        return value

    def print_graph(self, graph: Graph, results: Sequence[tree.Identifier]) -> None:
        """Print a graph's nodes, and name its outputs `results`. `receive` its inputs first."""
        for value, name in zip(graph.outputs, results, strict=True):
            self._reserved.setdefault(self.source(value), name)
        for node in graph.nodes:
            self._origin = node.origin or self._origin
            self._stem = node.origin.name if node.origin else ""
            try:
                if isinstance(op := node.op, FragmentCall):
                    fragment, constants = self.fragment(op.name, op.body, op.comment, op.composite)
                    operands = map(self.operand, [*node.inputs, *constants])
                    self.define(node.outputs, call(fragment.name, *operands))
                else:
                    self.print_node(node)
            except UnsupportedError as error:
                self.document.report.block(node, self._origin, error)
                self.written.update(dict.fromkeys(node.outputs, tree.Identifier("blocked")))
        for value, name in zip(graph.outputs, results, strict=True):
            if self.operand(value) != name:
                self.statements.append(tree.Assignment(name, self.copy(value)))

    def operand(self, value: Value) -> tree.Expr:
        """Return the identifier or literal for a value. A constant is defined on its first use."""
        if value not in self.written:
            self.written[value] = self.constant(value)
        return self.written[value]

    def assign(self, value: tree.Expr, hint: str = "") -> tree.Identifier:
        """Add a statement that assigns an expression to a new identifier, and return that."""
        name = self._new_name(hint, value)
        self.statements.append(tree.Assignment(name, value))
        return name

    def define(self, results: Sequence[Value], value: tree.Expr) -> None:
        """Add a statement that assigns an expression to a node's results, and name them."""
        names = [self._reserved.get(x) or self._new_name(x.name, value) for x in results]
        target = names[0] if len(names) == 1 else tree.TupleExpr(tuple(names))
        self.statements.append(tree.Assignment(target, value))
        self.written.update(zip(results, names, strict=True))

    def variable(self, value: Value) -> tree.Identifier:
        """Store a constant in a tensor file, and return the identifier that refers to it."""
        assert value.data is not None
        hint = value.name or f"{self._stem}/constant"
        label, shape = self.document.store(value.data, hint)
        if label not in self._variables:
            declared = call(
                f"variable<{nnef_type_name(value.dtype)}>", label=label, shape=list(shape)
            )
            self._variables[label] = self.assign(declared, hint)
        stored = self._variables[label]
        if shape == value.shape:
            return stored
        if not value.rank:
            return self.assign(call("squeeze", stored, axes=[*range(len(shape))]))
        return self.assign(call("reshape", stored, shape=[*value.data.shape]))

    def fragment(
        self, name: str, body: Graph, comment: str = "", composite: bool = False
    ) -> tuple[tree.Fragment, list[Value]]:
        """Return a body's fragment, printed once, and the constants that calls must also pass."""
        document = self.document
        if body not in document.printed:
            inner = type(self)(document, self)
            fragment = inner._as_fragment(name, body)
            constants = [x for _, x in inner.parameters[len(body.inputs) :]]
            signed = body.inputs if composite and not constants else None
            document.printed[body] = document.add_fragment(fragment, comment, signed), constants
        return document.printed[body]

    def _as_fragment(self, name: str, body: Graph) -> tree.Fragment:
        self.parameters = [(self.names.claim(plain(x.name or "x")), x) for x in body.inputs]
        results = [(self.names.claim("y"), y) for y in body.outputs]
        for parameter, value in self.parameters:
            self.receive(value, tree.Identifier(parameter))
        self.print_graph(body, [tree.Identifier(result) for result, _ in results])
        takes, gives = (
            tuple(
                tree.Parameter(label, tree.TensorOf(nnef_type_name(x.dtype))) for label, x in group
            )
            for group in (self.parameters, results)
        )
        return tree.Fragment(name, takes, gives, tuple(self.statements))

    def _new_name(self, hint: str, value: tree.Expr) -> tree.Identifier:
        if not hint:
            verb = value.name.removeprefix("tract_core_") if isinstance(value, tree.Call) else "t"
            hint = f"{self._stem}_{verb}" if self._stem else verb
        elif self.document.extended_identifiers:
            name = self.names.claim(hint)
            return tree.Identifier(name, extended=plain(name) != name)
        return tree.Identifier(self.names.claim(plain(hint)))
