"""What a rewrite is, and what it may ask about the graph."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import NamedTuple, Protocol

from nnef_io.ir.graph import Graph, Node, Value
from nnef_io.ir.op import Op
from nnef_io.ops import Binary

ADD, SUB, MUL, DIV, POW = map(Binary, ("add", "sub", "mul", "div", "pow"))


class Declined(NamedTuple):
    """The pattern is there, but rewriting it would be wrong or wasteful."""

    reason: str


SHARED = Declined("an intermediate result is needed elsewhere")


class Site(Protocol):
    """The node that a rule is looking at."""

    graph: Graph
    """The graph or loop body that it is in."""

    node: Node
    """With the operands that earlier rewrites have left it."""

    original: Node
    """As it was when the sweep began."""

    def uses(self, value: Value) -> int:
        """How often nodes and graph outputs read the value, or any view of a constant."""

    def readers(self, value: Value) -> Sequence[Node]:
        """The nodes that read a value when the sweep began."""


Outcome = Value | tuple[Value, ...] | Declined | None


@dataclass(frozen=True)
class Rule:
    """`apply(site, *operands)` builds a node's results anew, declines, or sees no pattern."""

    name: str
    roots: tuple[Op | type[Op], ...]
    apply: Callable[..., Outcome]

    def starts_at(self, op: Op) -> bool:
        return any(isinstance(op, r) if isinstance(r, type) else op == r for r in self.roots)


def rewrite(name: str, *roots: Op | type[Op]) -> Callable[[Callable[..., Outcome]], Rule]:
    """Make a function a rule of the pass `name`, for nodes with these operations or kinds."""
    return lambda function: Rule(name, roots, function)


def operands_of(value: Value, op: Op) -> tuple[Value, ...]:
    """The operands from which `op` made the value, or none if it did not."""
    node = value.producer
    return node.inputs if node is not None and node.op == op else ()


def beside_constant(x: Value, y: Value) -> tuple[Value, Value]:
    """The operands of a commutative operation, with a constant one last."""
    return (x, y) if x.data is None else (y, x)
