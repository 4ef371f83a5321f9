"""Visits the parts of expressions, without recursion."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence

from nnef_io.syntax import tree

_LEAVES = tree.Identifier, tree.Literal


def parts(expr: tree.Expr) -> Sequence[tree.Expr]:
    """Return the direct children of an expression, in the order of its fields."""
    if isinstance(expr, _LEAVES):
        return ()
    if isinstance(expr, tree.Call):
        return [argument.value for argument in expr.arguments]
    if isinstance(expr, tree.ArrayExpr | tree.TupleExpr):
        return expr.items
    if isinstance(expr, tree.Unary):
        return [expr.operand]
    if isinstance(expr, tree.Binary):
        return [expr.left, expr.right]
    if isinstance(expr, tree.Conditional):
        return [expr.condition, expr.then, expr.otherwise]
    if isinstance(expr, tree.Subscript):
        return [expr.base, expr.index]
    if isinstance(expr, tree.Span):
        return [*filter(None, (expr.base, expr.begin, expr.end))]
    return [*(source for _, source in expr.loops), *filter(None, (expr.condition, expr.item))]


def subexpressions(roots: Iterable[tree.Expr]) -> Iterator[tree.Expr]:
    """Yield each root and all the expressions nested in it, parents before children."""
    for root in roots:
        pending = [root]
        while pending:
            yield (expr := pending.pop())
            pending += reversed(parts(expr))


def calls(roots: Iterable[tree.Expr]) -> Iterator[tree.Call]:
    return (expr for expr in subexpressions(roots) if isinstance(expr, tree.Call))


def names(root: tree.Expr) -> list[str]:
    """Return the names of all identifiers in an expression or in the target of an assignment."""
    return [expr.name for expr in subexpressions([root]) if isinstance(expr, tree.Identifier)]


def reached(document: tree.Document) -> Iterator[tree.Expr]:
    """Yield the expressions of the graph and of the fragments it uses, except names and literals.

    A call of a fragment gives the expressions in its body instead. A scan gives itself and its
    body's.
    """
    bodies = {fragment.name: fragment.body for fragment in document.fragments if fragment.body}
    blocks = [document.graph.body]
    while blocks:
        for expr in subexpressions(statement.value for statement in blocks.pop()):
            if isinstance(expr, tree.Call) and expr.name in bodies:
                blocks.append(bodies[expr.name])
                bodies[expr.name] = ()
            elif not isinstance(expr, _LEAVES):
                if (name := _scan_body(expr)) in bodies:
                    blocks.append(bodies[name])
                    bodies[name] = ()
                yield expr


def _scan_body(expr: tree.Expr) -> str:
    """Return the name of the fragment that a scan runs, or "" for any other expression."""
    if isinstance(expr, tree.Call) and expr.name == "tract_core_scan":
        for argument in expr.arguments:
            if argument.name in ("body", None) and isinstance(argument.value, tree.Literal):
                return str(argument.value.value)
    return ""
