"""Defines a rewrite rule, and the `Site` through which it looks at the graph."""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple, Protocol, TypeVar

from nnef_io.ir.builder import Builder
from nnef_io.ir.graph import Graph, Nested, Node, Value
from nnef_io.ir.op import Op, Trait
from nnef_io.ir.report import RewriteReport

_OpT = TypeVar("_OpT", bound=Op, covariant=True)
_T = TypeVar("_T")


class Declined(NamedTuple):
    """A rule's answer if its pattern is there, but rewriting it would be wrong or wasteful."""

    reason: str


class Site(Protocol[_OpT]):
    """The node that a rule has been offered, with its surroundings and the sweep's services."""

    report: RewriteReport
    target: Any
    """The back end's `Target`, which holds the file's options. It is None in the optimizer."""
    b: Builder
    graph: Graph
    """The graph or body that holds the node."""
    parent: Nested | None
    """The loop or fragment whose body is `graph`, or None in the outermost graph."""
    node: Node
    """The node, with the operands that earlier rewrites have left it."""
    original: Node
    """The node as it was when the sweep began, which is how an `analysis` knows it."""

    @property
    def op(self) -> _OpT:
        """The node's operation."""

    @property
    def result(self) -> Value:
        """The node's first result."""

    def uses(self, value: Value) -> int:
        """Count a value's uses by nodes and as an output. Constants that share storage add up."""

    def analysis(self, function: Callable[[Graph], _T], across_bodies: bool = False) -> _T:
        """Return `function(graph)` for the graph as it was when the sweep began. It is cached.

        With `across_bodies`, the function gets the model's outermost graph instead.
        """

    def state(self, factory: Callable[[], _T], across_bodies: bool = False) -> _T:
        """Return scratch space that lasts for this sweep, made by `factory()` on first use.

        The factory is the key. Each graph or body gets its own, unless `across_bodies` is set.
        """

    def current(self, value: Value) -> Value:
        """Return the value that has replaced one from an analysis, or the same if none has."""

    def rebuilt(self, operands: Iterable[Value]) -> tuple[Value, ...]:
        """Apply the node's operation to other operands, and return the results."""

    def copied(self, operands: Iterable[Value]) -> tuple[Value, ...]:
        """Copy the node onto other operands, with results of the same types and nothing folded."""

    def lose_precision(self, reason: str) -> None:
        """Record that the node is computed in a narrower type than the model asks for."""


Outcome = Value | Sequence[Value] | Declined | None
Root = Op | type[Op] | Trait


@dataclass(frozen=True)
class Rule:
    """A named function that rewrites the nodes whose operation matches one of its `roots`.

    `apply(site, *operands)` returns new results of the same types, `Declined`, or None if its
    pattern is not there. It may also return the node's own results, to keep later rules away, or
    refuse the node by raising `UnsupportedError`.
    """

    name: str
    roots: tuple[Root, ...]
    apply: Callable[..., Outcome]
    needs: tuple[Root, ...] = field(default=(), kw_only=True)
    """If any are given, the rule is used only for a graph that has one of these operations."""

    def is_needed(self, present: Collection[Op]) -> bool:
        return not self.needs or any(_matches(op, kind) for op in present for kind in self.needs)

    def concerns(self, present: Collection[Op]) -> bool:
        """Tell whether the rule could apply in a graph that has these operations."""
        return self.is_needed(present) and any(map(self.starts_at, present))

    def starts_at(self, op: Op) -> bool:
        return any(_matches(op, root) for root in self.roots)


def _matches(op: Op, root: Root) -> bool:
    if isinstance(root, Trait):
        return root in op.traits
    return isinstance(op, root) if isinstance(root, type) else op == root


def rewrite(
    name: str, *roots: Root, needs: tuple[Root, ...] = ()
) -> Callable[[Callable[..., Outcome]], Rule]:
    """Return a decorator that makes a rule for nodes with these operations, classes or traits."""
    return lambda function: Rule(name, roots, function, needs=needs)


class Rules(list[Rule]):
    """A list of rules, which are tried in the order in which they were added."""

    def add(self, name: str, *roots: Root) -> Callable[[Callable[..., Outcome]], Rule]:
        """Return a decorator like `rewrite`, which also appends the rule to this list."""
        return lambda function: self.listed(Rule(name, roots, function))

    def listed(self, rule: Rule) -> Rule:
        self.append(rule)
        return rule
