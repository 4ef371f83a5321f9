"""What a rewrite rule is, and what it may ask about the graph."""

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
    """The pattern is there, but rewriting it would be wrong or wasteful."""

    reason: str


class Site(Protocol[_OpT]):
    """The node that a rule is looking at."""

    report: RewriteReport
    target: Any
    """The back end's `Target`, which holds the file's options. It is None in the optimizer."""
    b: Builder
    graph: Graph
    """The graph or body that it is in."""
    parent: Nested | None
    """The operation whose body that is."""
    node: Node
    """With the operands that earlier rewrites have left it."""
    original: Node
    """As it was before rules changed its operands. Analyses know it, unless a rule made it."""

    @property
    def op(self) -> _OpT:
        """The node's operation."""

    @property
    def result(self) -> Value:
        """The node's first result."""

    def uses(self, value: Value) -> int:
        """How often nodes and graph outputs read the value, or any view of a constant."""

    def analysis(self, function: Callable[[Graph], _T], across_bodies: bool = False) -> _T:
        """Return a function of `graph` as it was when the sweep began, computed once.

        With `across_bodies`, the function gets the model's outermost graph instead.
        """

    def state(self, factory: Callable[[], _T], across_bodies: bool = False) -> _T:
        """Return scratch space that lasts for this sweep, made by `factory()` on first use.

        The factory is the key. Each graph or body gets its own, unless `across_bodies` is set.
        """

    def current(self, value: Value) -> Value:
        """What rewrites have put in the place of a value that an analysis gave."""

    def rebuilt(self, operands: Iterable[Value]) -> tuple[Value, ...]:
        """The results of the same operation on other operands."""

    def copied(self, operands: Iterable[Value]) -> tuple[Value, ...]:
        """Like `rebuilt`, for operands that leave the results' types alone. Nothing is folded."""

    def lose_precision(self, reason: str) -> None:
        """Record that the node is computed in a narrower type than the model asks for."""


Outcome = Value | Sequence[Value] | Declined | None
Root = Op | type[Op] | Trait


@dataclass(frozen=True)
class Rule:
    """`apply(site, *operands)` builds a node's results anew, declines, or sees no pattern.

    It may also give the node's own results, to keep later rules away, or refuse the node by
    raising `UnsupportedError`.
    """

    name: str
    roots: tuple[Root, ...]
    apply: Callable[..., Outcome]
    needs: tuple[Root, ...] = field(default=(), kw_only=True)
    """It can fire only in a graph that has one of these, if any are given."""

    def is_needed(self, present: Collection[Op]) -> bool:
        return not self.needs or any(_matches(op, kind) for op in present for kind in self.needs)

    def concerns(self, present: Collection[Op]) -> bool:
        """Whether it may fire in a graph of these operations."""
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
    """Make a function a rule, for the nodes with these operations, classes or traits."""
    return lambda function: Rule(name, roots, function, needs=needs)


class Rules(list[Rule]):
    """Rules in the order in which they are defined, and tried."""

    def add(self, name: str, *roots: Root) -> Callable[[Callable[..., Outcome]], Rule]:
        """Like `rewrite`, and the rule joins the list."""
        return lambda function: self.listed(Rule(name, roots, function))

    def listed(self, rule: Rule) -> Rule:
        self.append(rule)
        return rule
