"""Recognizes the fragments that we wrote for composite operations, so they are not inlined."""

from __future__ import annotations

from collections.abc import Mapping

from nnef_io.errors import NnefError
from nnef_io.frontends.nnef.context import Context
from nnef_io.frontends.nnef.terms import Bindings, Term
from nnef_io.ir import dims
from nnef_io.ir.composite import Composite
from nnef_io.ir.graph import Value
from nnef_io.ir.types import TensorType
from nnef_io.syntax import digest, tree


class Composites:
    """Finds the composite that a fragment stands for, and caches it by the operands' types."""

    def __init__(self, r: Context, fragments: Mapping[str, tree.Fragment]) -> None:
        self._r = r
        self._fragments = fragments
        self._found: dict[tuple[str, tuple[TensorType, ...]], Composite | None] = {}

    def results(self, fragment: tree.Fragment, scope: Bindings) -> tuple[Value, ...] | None:
        """Add the composite that a fragment stands for and return its results, or return None."""
        r = self._r
        if not fragment.comments or digest.MARK not in fragment.comments[-1]:
            return None
        terms = [scope[parameter.name] for parameter in fragment.parameters]
        if not all(isinstance(term, Value | float | int | list) for term in terms):
            return None
        takes_tensors = all(isinstance(p.type, tree.TensorOf) for p in fragment.parameters)
        if not r.shared.plain or not takes_tensors:
            return None
        operands = [r.tensor(term) for term in terms]
        key = fragment.name, tuple(x.type for x in operands)
        if key not in self._found:
            self._found[key] = None  # ends the recursion if the fragment calls itself
            self._found[key] = self._recognized(fragment, key[1])
        op = self._found[key]
        return None if op is None else r.b.apply_all(op, *operands)

    def _recognized(
        self, fragment: tree.Fragment, types: tuple[TensorType, ...]
    ) -> Composite | None:
        """Return the composite named in a fragment's comment, or None if the fragment was edited.

        The digest does not cover dimensions, so the body must also give the composite's shapes.
        """
        r, comment = self._r, fragment.comments[-1]
        text = digest.content(fragment, self._fragments)
        r.spend(len(text))
        signature, *digests = comment.split(digest.MARK)
        if digest.digest(signature, text, [(t.dtype.name, t.rank) for t in types]) not in digests:
            return None
        scope: Bindings = {
            p.name: r.b.input(t) for p, t in zip(fragment.parameters, types, strict=True)
        }
        try:
            op = Composite.from_signature(signature)
            expected = op.infer(*types)
            with r.b.region():
                actual = r.expand(fragment, scope)
        except (NnefError, ValueError, TypeError, LookupError):
            return None  # a later release wrote it, or these operands do not fit
        return (
            op if len(actual) == len(expected) and all(map(_has_type, actual, expected)) else None
        )


def _has_type(term: Term, type: TensorType) -> bool:
    if not isinstance(term, Value) or (term.dtype, term.rank) != (type.dtype, type.rank):
        return False
    return not any(map(dims.never_equal, term.shape, type.shape))
