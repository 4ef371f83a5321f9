"""Keeps the fragments that stand for composite operations whole."""

from __future__ import annotations

from collections.abc import Mapping

from nnef_io.frontends.nnef import limits
from nnef_io.frontends.nnef.context import Context
from nnef_io.frontends.nnef.terms import Scope
from nnef_io.ir.composite import COMPOSITES, Composite
from nnef_io.ir.graph import Value
from nnef_io.ir.types import TensorType
from nnef_io.syntax import tree


class Composites:
    """What each fragment of a document has been found to be, for each type of its operands."""

    def __init__(self, r: Context, fragments: Mapping[str, tree.Fragment], dialect: str) -> None:
        self._r = r
        self._fragments = fragments
        self._dialect = dialect
        self._found: dict[tuple[str, tuple[TensorType, ...]], Composite | None] = {}

    def results(self, fragment: tree.Fragment, scope: Scope) -> tuple[Value, ...] | None:
        """The results of the composite that a fragment stands for, if it does."""
        r = self._r
        if not fragment.comments or fragment.comments[-1].partition("(")[0] not in COMPOSITES:
            return None
        terms = [scope[parameter.name] for parameter in fragment.parameters]
        if not all(isinstance(term, Value | float | int | list) for term in terms):
            return None
        if not r.shared.plain or not all(
            isinstance(p.type, tree.TensorOf) for p in fragment.parameters
        ):
            return None
        operands = [r.tensor(term) for term in terms]
        key = fragment.name, tuple(x.type for x in operands)
        if key not in self._found:
            from nnef_io.backends.nnef.fragments import recognise  # it needs the writer

            r.spend(limits.NODE * len(fragment.body or ()))
            symbols = {spelling: str(size) for spelling, size in r.symbols.items()}
            self._found[key] = recognise(fragment, self._fragments, key[1], symbols, self._dialect)
        op = self._found[key]
        return None if op is None else r.b.apply_all(op, *operands)
