"""Checks a fragment's arguments and results against their declared types. tract skips this."""

from __future__ import annotations

from nnef_io.errors import GraphError
from nnef_io.frontends.nnef.context import Context
from nnef_io.frontends.nnef.terms import Bindings, Opaque, Term, describe
from nnef_io.ir.dims import Expr
from nnef_io.ir.graph import Value
from nnef_io.syntax import tree

GENERIC = "?"
"""The key under which a scope holds the type that `?` stands for in a generic fragment."""

_LITERALS = {bool: "logical", int: "integer", Expr: "integer", float: "scalar", str: "string"}
_KINDS = {"f": "scalar", "b": "logical", "i": "integer", "u": "integer"}


def check_terms(r: Context, declared: tuple[tree.Parameter, ...], scope: Bindings) -> None:
    """Check a fragment's arguments or results against their declared types, and deduce `?`."""
    for parameter in declared:
        if not _has_type(r, scope[parameter.name], parameter.type, scope):
            expected = _format_type(parameter.type).replace(
                GENERIC, str(scope.get(GENERIC, GENERIC))
            )
            given = describe(scope[parameter.name])
            raise GraphError(f"{parameter.name!r} must be of type {expected}, not {given}")


def _has_type(r: Context, term: Term, spec: tree.TypeSpec, scope: Bindings) -> bool:
    r.spend(1)
    if isinstance(term, Opaque):
        return True
    if isinstance(spec, tree.ArrayOf):
        return isinstance(term, list) and all(
            _has_type(r, element, spec.item, scope) for element in term
        )
    if isinstance(spec, tree.TupleOf):
        if not isinstance(term, tuple) or len(term) != len(spec.items):
            return False
        return all(_has_type(r, *pair, scope) for pair in zip(term, spec.items, strict=True))
    wanted = spec.item if isinstance(spec, tree.TensorOf) else spec.name
    if isinstance(term, Value):
        actual = _KINDS[term.dtype.kind] if isinstance(spec, tree.TensorOf) else None
    else:
        actual = _LITERALS.get(type(term))
    if actual is None or wanted is None:
        return actual is not None
    return actual == (scope.setdefault(GENERIC, actual) if wanted == GENERIC else wanted)


def _format_type(spec: tree.TypeSpec) -> str:
    if isinstance(spec, tree.ArrayOf):
        return f"{_format_type(spec.item)}[]"
    if isinstance(spec, tree.TupleOf):
        return f"({', '.join(map(_format_type, spec.items))})"
    return f"tensor<{spec.item or ''}>" if isinstance(spec, tree.TensorOf) else spec.name
