"""Represents the call of a fragment as an operation, whose body is legalized like any graph."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

from nnef_io.ir.composite import Composite
from nnef_io.ir.graph import Nested, Node, Value
from nnef_io.ir.rules import Outcome, Site, rewrite
from nnef_io.ir.types import TensorType


@dataclass(frozen=True)
class FragmentCall(Nested):
    """An operation that is printed as the call of a fragment, whose statements are its `body`.

    `comment` is printed above the fragment. For a `composite`, it is the composite's signature.
    """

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
    """Replace a fragment call with its body, unsimplified, to keep the results bit-identical."""
    if site.report.blockers:  # the model is refused already, perhaps as too large to inline
        return None

    def copy(node: Node, inputs: Sequence[Value]) -> Sequence[Value]:
        return site.b.add(node.op, tuple(inputs), [y.type for y in node.outputs])

    return site.b.inline(site.op.body, operands, copy)
