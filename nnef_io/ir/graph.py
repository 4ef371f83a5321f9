"""Values, nodes and graphs, and the functions that walk a graph."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

from nnef_io.errors import ShapeError
from nnef_io.ir.dims import Dim, Symbol, definitions, symbols_of
from nnef_io.ir.op import Op, Trait
from nnef_io.ir.types import Shape, TensorType
from nnef_io.weights.tensors import DType, Weight

if TYPE_CHECKING:
    from nnef_io.ir.builder import Builder
    from nnef_io.ir.symbolic_values import Element


class Value:
    """A tensor: an input, a constant (it has `data`), or a node's result (it has a `producer`).

    Python's operators build element-wise nodes, with numpy's broadcasting. A number takes the dtype
    of the other operand. `==` compares identity, so that values can be dictionary keys.
    """

    __slots__ = ("builder", "data", "elements", "name", "producer", "type")
    __array_priority__ = 100

    def __init__(self, builder: Builder, type: TensorType, name: str = "") -> None:
        self.builder = builder
        self.type = type
        self.name = name
        self.producer: Node | None = None
        self.data: Weight | None = None
        # What is known of a small tensor; see `symbolic_values`. This is a tuple because an element
        # can refer back to its value, and Python never collects a cycle through a numpy array.
        self.elements: tuple[Element, ...] | None = None

    @property
    def dtype(self) -> DType:
        return self.type.dtype

    @property
    def shape(self) -> Shape:
        return self.type.shape

    @property
    def rank(self) -> int:
        return len(self.type.shape)

    @property
    def is_constant(self) -> bool:
        return self.data is not None

    @property
    def scalar(self) -> float | None:
        """The number in a constant of one element, or None for any other tensor."""
        return self.data.read().item() if self.data is not None and self.data.size == 1 else None

    def axis(self, axis: int, extra: int = 0) -> int:
        """Return an axis, which may be negative, counted from the front.

        `extra` is the number of axes that are about to be added to the tensor.
        """
        rank = self.rank + extra
        if not -rank <= axis < rank:
            raise ShapeError(f"axis {axis} is out of range for {self.type}")
        return axis % rank

    def __repr__(self) -> str:
        return f"{self.name!r} {self.type}" if self.name else str(self.type)

    def __add__(self, other: Operand) -> Value:
        return _binary("add", self, other)

    def __radd__(self, other: Operand) -> Value:
        return _binary("add", other, self)

    def __sub__(self, other: Operand) -> Value:
        return _binary("sub", self, other)

    def __rsub__(self, other: Operand) -> Value:
        return _binary("sub", other, self)

    def __mul__(self, other: Operand) -> Value:
        return _binary("mul", self, other)

    def __rmul__(self, other: Operand) -> Value:
        return _binary("mul", other, self)

    def __truediv__(self, other: Operand) -> Value:
        """Divide element by element. The quotient of integers is rounded towards zero."""
        return _binary("div", self, other)

    def __rtruediv__(self, other: Operand) -> Value:
        return _binary("div", other, self)

    def __pow__(self, other: Operand) -> Value:
        return _binary("pow", self, other)

    def __rpow__(self, other: Operand) -> Value:
        return _binary("pow", other, self)

    def __lt__(self, other: Operand) -> Value:
        return _binary("lt", self, other)

    def __le__(self, other: Operand) -> Value:
        return _binary("le", self, other)

    def __gt__(self, other: Operand) -> Value:
        return _binary("gt", self, other)

    def __ge__(self, other: Operand) -> Value:
        return _binary("ge", self, other)

    def __and__(self, other: Operand) -> Value:
        return _binary("and" if self.dtype.kind == "b" else "bitand", self, other)

    def __or__(self, other: Operand) -> Value:
        return _binary("or" if self.dtype.kind == "b" else "bitor", self, other)

    def __xor__(self, other: Operand) -> Value:
        return _binary("xor" if self.dtype.kind == "b" else "bitxor", self, other)

    def __neg__(self) -> Value:
        return _unary("neg", self)

    def __abs__(self) -> Value:
        return _unary("abs", self)

    def __invert__(self) -> Value:
        return _unary("not" if self.dtype.kind == "b" else "bitnot", self)


Operand = Value | Dim | float


def _binary(name: str, x: Operand, y: Operand) -> Value:
    """Build a node for one of Python's operators. `ops` imports `ir`, so it is imported late."""
    from nnef_io.ops.elementwise import binary

    return binary(name, x, y)


def _unary(name: str, x: Value) -> Value:
    from nnef_io.ops.elementwise import unary

    return unary(name, x)


@dataclass(frozen=True, slots=True)
class Origin:
    """The node or statement of the source model that a node was made for."""

    name: str
    operator: str
    inputs: tuple[Value, ...] = field(default=(), compare=False)
    cut: tuple[str, ...] = field(default=(), compare=False)
    """The names of the tensors at which the model can be ended, to leave this node out."""


@dataclass(eq=False, slots=True)
class Node:
    """One application of an operation to values."""

    op: Op
    inputs: tuple[Value, ...]
    outputs: tuple[Value, ...]
    origin: Origin | None = None

    def symbols(self) -> set[Symbol]:
        """Return the symbols that must have values before this node can run."""
        sizes = (size for value in self.outputs for size in value.shape)
        return self.op.symbols() | symbols_of(sizes)


@dataclass(eq=False, slots=True)
class Graph:
    """A list of nodes in running order, which use only inputs, constants and earlier results."""

    inputs: list[Value]
    nodes: list[Node]
    outputs: list[Value]
    input_names: list[str] = field(default_factory=list)
    output_names: list[str] = field(default_factory=list)
    name: str = ""

    def operands(self) -> Iterator[Value]:
        """Yield a value once for each use of it, by a node or as an output."""
        for node in self.nodes:
            yield from node.inputs
        yield from self.outputs


@dataclass(frozen=True)
class Nested(Op):
    """An operation that runs another graph, its `body`. Rules are applied inside the body too."""

    body: Graph
    foldable = False

    def symbols(self) -> set[Symbol]:
        """Return the symbols that the body needs from outside, and does not measure itself."""
        own = {size for node in self.body.nodes if (size := node.op.measured_symbol())}
        named = {found for node in self.body.nodes for found in node.symbols()}
        named |= set(definitions(named)) if own else set()
        return {found for found in named - own if own.isdisjoint(found.sources)}


def draws_numbers(op: Op) -> bool:
    """Tell whether the operation gives random numbers, or has a body with one that does."""
    if isinstance(op, Nested) and any(draws_numbers(node.op) for node in op.body.nodes):
        return True
    return Trait.RANDOM in op.traits


def with_bodies(graph: Graph) -> list[Graph]:
    """Return the graph and every body inside it, at any depth, each once."""
    found, pending = {graph: None}, [graph]
    while pending:
        for node in pending.pop().nodes:
            if isinstance(node.op, Nested) and node.op.body not in found:
                found[node.op.body] = None
                pending.append(node.op.body)
    return list(found)


def readers(graph: Graph) -> dict[Value, list[Node]]:
    """Map each value to the nodes that use it. A node that uses it twice is listed twice."""
    found: dict[Value, list[Node]] = defaultdict(list)
    for node in graph.nodes:
        for x in node.inputs:
            found[x].append(node)
    return found


def downstream(graph: Graph, sources: Iterable[Value]) -> set[Value]:
    """Return the sources, and every value that is computed from any of them."""
    reached = set(sources)
    for node in graph.nodes:
        if not reached.isdisjoint(node.inputs):
            reached.update(node.outputs)
    return reached


def ancestry(x: Value) -> tuple[list[Node], list[Value]]:
    """Return the nodes that compute a value, in running order, and the inputs that they need."""
    nodes: dict[Node, None] = {}
    sources: dict[Value, None] = {}
    pending = [(x, False)]
    while pending:
        value, is_ready = pending.pop()
        if value.producer is None:
            sources.update({} if value.is_constant else {value: None})
        elif is_ready:
            nodes[value.producer] = None
        elif value.producer not in nodes:
            pending += [(value, True), *((operand, False) for operand in value.producer.inputs)]
    return list(nodes), list(sources)


def live_nodes(nodes: Sequence[Node], results: Sequence[Value]) -> list[Node]:
    """Return the nodes that the results need, for their data or for a measured symbol."""
    wanted = set(results)
    sizes: set[Symbol] = set()
    measurers = {node: size for node in nodes if (size := node.op.measured_symbol())}
    kept = []
    for node in reversed(nodes):
        if not wanted.isdisjoint(node.outputs) or (sizes and measurers.get(node) in sizes):
            kept.append(node)
            wanted.update(node.inputs)
            if measurers:
                sizes |= node.symbols()
    return kept[::-1]
