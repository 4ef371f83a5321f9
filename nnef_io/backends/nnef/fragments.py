"""A call of a fragment, as an operation whose body is legalized like any other graph."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

from nnef_io.ir.composite import Composite
from nnef_io.ir.graph import Nested, Node, Value
from nnef_io.ir.rules import Outcome, Site, rewrite
from nnef_io.ir.types import TensorType


@dataclass(frozen=True)
class FragmentCall(Nested):
    """`comment` stands above the fragment. That of a `composite` is its signature."""

    name: str
    comment: str = ""
    composite: bool = False

    def infer(self, *operands: TensorType) -> tuple[TensorType, ...]:
        return tuple(y.type for y in self.body.outputs)


def call_of(op: Composite, operands: Sequence[Value]) -> FragmentCall:
    return FragmentCall(
        op.body(*(x.type for x in operands)), op.name, op.signature(), composite=True
    )


@rewrite("flat", FragmentCall)
def inline(site: Site[FragmentCall], *operands: Value) -> Outcome:
    """The body's nodes just as they are, so that a flat file computes the very same bits."""
    if site.report.blockers:  # which may be that there are too many
        return None

    def copy(node: Node, inputs: Sequence[Value]) -> Sequence[Value]:
        return site.b.add(node.op, tuple(inputs), [y.type for y in node.outputs])

    return site.b.inline(site.op.body, operands, copy)
