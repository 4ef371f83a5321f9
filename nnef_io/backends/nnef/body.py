"""Writes nodes as the statements of a graph or a fragment. Each target has a subclass."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import ClassVar, TypeVar

from nnef_io.backends.nnef.calls import call
from nnef_io.backends.nnef.foresight import with_known_sizes
from nnef_io.backends.nnef.module import Module
from nnef_io.backends.nnef.names import plain
from nnef_io.errors import Blocker, GraphError, UnsupportedError
from nnef_io.ir.composite import Composite
from nnef_io.ir.graph import Graph, Node, Origin, Value, live_nodes
from nnef_io.ir.namespace import Names
from nnef_io.ir.types import TensorType
from nnef_io.syntax import tree
from nnef_io.weights.blobs import Blob
from nnef_io.weights.tensors import DType

_Self = TypeVar("_Self", bound="Body")


def item_type(dtype: DType) -> str:
    """NNEF's word for an item type."""
    return {"f": "scalar", "b": "logical"}.get(dtype.kind, "integer")


class Body(ABC):
    """One block of statements, and what each value is called in it."""

    retypes: ClassVar[bool] = False
    """Whether a rewrite may give a result in another item type."""

    def __init__(self, module: Module) -> None:
        self.module = module
        self.statements: list[tree.Assignment] = []
        self.names = Names(module.symbols.values())
        self.written: dict[Value, tree.Expr] = {}
        self.reserved: dict[Value, tree.Identifier] = {}
        self.parameters: list[tuple[str, Value]] = []  # of a fragment
        self.origin: Origin | None = None
        self._aliases: dict[Value, Value] = {}
        self._hints: dict[Value, str] = {}
        self._variables: dict[str, tree.Identifier] = {}
        self._stem = ""

    @abstractmethod
    def interface_name(self, name: str) -> tree.Identifier:
        """The identifier of one of the graph's inputs or outputs."""

    @abstractmethod
    def interface_dtype(self, dtype: DType) -> DType:
        """The item type that an input or output has in the file."""

    @abstractmethod
    def external(self, value: Value) -> tree.Expr:
        """The call that declares an input."""

    @abstractmethod
    def extensions(self) -> list[tree.Extension]:
        """The extension lines of the finished document."""

    @abstractmethod
    def constant(self, value: Value) -> tree.Expr:
        """A literal for a constant, or the name of a statement that gives it."""

    @abstractmethod
    def rewrite(self, node: Node, *operands: Value) -> Value | Sequence[Value] | None:
        """The node's results built from other operations, if the consumer needs that."""

    @abstractmethod
    def spell(self, node: Node, *operands: Value) -> None:
        """Write the statements that define the node's results."""

    def admit(self, graph: Graph, source: str) -> Graph:
        """The graph to write for a model. Raises if the target cannot take it as a whole."""
        return with_known_sizes(graph)

    def interface(self, graph: Graph) -> tuple[list[tree.Identifier], list[tree.Identifier]]:
        """The identifiers of the inputs and of the outputs."""
        names = dict.fromkeys([*graph.input_names, *graph.output_names])
        ends = {name: self.interface_name(name) for name in names}
        return [ends[n] for n in graph.input_names], [ends[n] for n in graph.output_names]

    def finish(self, document: tree.Document) -> list[tuple[str, Blob]]:
        """Add the last notes, and give the files that go beside graph.nnef."""
        return []

    def receive(self, value: Value, name: tree.Identifier) -> None:
        """Make an input or a parameter known."""
        self.written[value] = name

    def write(self, graph: Graph, results: Sequence[tree.Identifier]) -> None:
        """Write a graph whose inputs have been received, giving its outputs these names."""
        for value, name in zip(graph.outputs, results, strict=True):
            if value.producer is not None:
                self.reserved.setdefault(value, name)
        for node in graph.nodes:
            self.origin = node.origin or self.origin
            self._stem = node.origin.name if node.origin else ""
            try:
                self._write_node(node)
            except (UnsupportedError, GraphError) as error:
                if node.origin is None:
                    raise
                self._block(node, node.origin, error)
        for value, name in zip(graph.outputs, results, strict=True):
            self.deliver(value, name)

    def deliver(self, value: Value, name: tree.Identifier) -> None:
        """Give an output its name, unless the statement that defines it has done so."""
        if (operand := self.operand(value)) != name:
            self.statements.append(tree.Assignment(name, call("copy", operand)))

    def write_nodes(self, nodes: Sequence[Node]) -> None:
        """Write nodes that a target has made to help it spell another."""
        for node in nodes:
            self._write_node(node)

    def resolved(self, value: Value) -> Value:
        """The value that a rewrite has put in this one's place."""
        while value in self._aliases:
            value = self._aliases[value]
        return value

    def operand(self, value: Value) -> tree.Expr:
        """The name of a value, or a literal."""
        value = self.resolved(value)
        if value not in self.written:
            self.written[value] = self.constant(value)
        return self.written[value]

    def assign(self, value: tree.Expr, hint: str = "") -> tree.Identifier:
        """Add a statement with a new name."""
        name = self._new_name(hint, value)
        self.statements.append(tree.Assignment(name, value))
        return name

    def define(self, results: Sequence[Value], value: tree.Expr) -> None:
        """Add the statement that gives these results."""
        names = [
            self.reserved.get(x) or self._new_name(self._hints.get(x, x.name), value)
            for x in results
        ]
        target = names[0] if len(names) == 1 else tree.TupleExpr(tuple(names))
        self.statements.append(tree.Assignment(target, value))
        self.written.update(zip(results, names, strict=True))

    def variable(self, value: Value) -> tree.Identifier:
        """A constant as a tensor file."""
        assert value.data is not None
        hint = value.name or f"{self._stem}/constant"
        label, shape = self.module.store(value.data, hint)
        if label not in self._variables:
            declared = call(f"variable<{item_type(value.dtype)}>", label=label, shape=list(shape))
            self._variables[label] = self.assign(declared, hint)
        stored = self._variables[label]
        if shape == value.shape:
            return stored
        if not value.rank:
            return self.assign(call("squeeze", stored, axes=[*range(len(shape))]))
        return self.assign(call("reshape", stored, shape=[*value.data.shape]))

    def nested(self: _Self) -> _Self:
        """The body for a fragment that this one calls."""
        return type(self)(self.module)

    def add_fragment(self, wanted: str, graph: Graph, comment: str = "") -> tree.Fragment:
        """Write a graph as a fragment, in this empty body."""
        name = self.module.operation_name(wanted)
        self.parameters = [(self.names.claim(plain(x.name or "x")), x) for x in graph.inputs]
        results = [(self.names.claim("y"), y) for y in graph.outputs]
        for parameter, value in self.parameters:
            self.receive(value, tree.Identifier(parameter))
        self.write(graph, [tree.Identifier(result) for result, _ in results])
        takes, gives = (
            tuple(tree.Parameter(label, tree.TensorOf(item_type(x.dtype))) for label, x in ends)
            for ends in (self.parameters, results)
        )
        comments = (comment,) if comment else ()
        fragment = tree.Fragment(name, takes, gives, tuple(self.statements), comments=comments)
        self.module.fragments.append(fragment)
        return fragment

    def fragment_for(self, op: Composite, types: tuple[TensorType, ...]) -> str:
        """The name of the fragment for a composite, which is written on first use."""
        key = (repr(op), types)
        if key not in self.module.fragment_of:
            body = self.nested()
            body.origin = self.origin
            fragment = body.add_fragment(op.name, op.body(*types), describe(op))
            self.module.fragment_of[key] = self.module.first_alike(fragment)
        return self.module.fragment_of[key]

    def narrowing(self, reason: str, name: str = "") -> None:
        """Record that the named tensor, or else the current node, loses precision."""
        names = self.module.narrowed.setdefault(reason, {})
        if name := name or (self.origin.name if self.origin else ""):
            names[name] = None

    def _write_node(self, node: Node) -> None:
        operands = [self.resolved(x) for x in node.inputs]
        builder = node.outputs[0].builder
        with builder.region() as nodes:
            rewritten = self.rewrite(node, *operands)
        if rewritten is None:
            self.spell(node, *operands)
            return
        results = [rewritten] if isinstance(rewritten, Value) else rewritten
        for old, new in zip(node.outputs, results, strict=True):
            fits = old.shape == new.shape and (self.retypes or old.dtype == new.dtype)
            assert fits, f"{node.op} was rewritten from {old.type} to {new.type}"
            self._aliases[old] = new
            self._hints.setdefault(new, self._hints.get(old, old.name))
            alike = item_type(old.dtype) == item_type(new.dtype)
            if old in self.reserved and alike and new not in self.written:
                self.reserved.setdefault(new, self.reserved[old])
        for part in live_nodes(nodes, results):
            self.mark_part(part, node)
            self._write_node(part)

    def mark_part(self, part: Node, whole: Node) -> None:  # noqa: B027
        """Hear that a rewrite of `whole` made `part`, before that is written."""

    def _new_name(self, hint: str, value: tree.Expr) -> tree.Identifier:
        if not hint:
            verb = (
                value.name.removeprefix("tract_core_") if isinstance(value, tree.Call) else "size"
            )
            hint = f"{self._stem}_{verb}" if self._stem else verb
        elif self.module.extended_identifiers:
            name = self.names.claim(hint)
            return tree.Identifier(name, extended=plain(name) != name)
        return tree.Identifier(self.names.claim(plain(hint)))

    def _block(self, node: Node, origin: Origin, error: Exception) -> None:
        advice = getattr(error, "advice", "")
        inputs = tuple(map(repr, origin.inputs))
        blocker = Blocker(origin.name, origin.operator, inputs, str(error), advice)
        self.module.blockers.setdefault(origin.name, blocker)
        for result in node.outputs:
            self._aliases.pop(result, None)
            self.receive(result, tree.Identifier("blocked"))


def describe(op: Composite) -> str:
    """The comment above a composite's fragment: its name and attributes, as a Python call."""
    attributes = (f"{key}={_bare(value)!r}" for key, value in vars(op).items())
    return f"{op.name}({', '.join(attributes)})"


def _bare(attribute: object) -> object:
    return tuple(map(_bare, attribute)) if isinstance(attribute, tuple) else attribute
