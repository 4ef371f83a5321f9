"""Converts expressions from tract's interpretation, which the tree holds, to that of Khronos."""

from __future__ import annotations

from operator import is_

from nnef_io.syntax import tree
from nnef_io.syntax.tokens import PRECEDENCE
from nnef_io.syntax.tree import Binary, Conditional, Expr, Literal

ROUNDS = "The graph relies on these entries to round and saturate."
"""Marks a graph.quant whose entries change the results. Stored files hold this exact comment."""


def as_khronos_reads(expr: Expr) -> Expr:
    """Rewrite an expression so that it means what the Khronos parser would make of its text.

    There, a backslash in a string is an ordinary character, and a number's minus sign applies to
    all that follows: `-1.0 + x` is `-(1.0 + x)`. A call that has no operators and needs no change
    is returned as the same object.
    """
    if isinstance(expr, tree.Identifier):
        return expr
    if isinstance(expr, Literal):
        if expr.spelling and isinstance(expr.value, str):
            return Literal(expr.spelling[1:-1], expr.spelling)
        return expr
    if isinstance(expr, tree.ArrayExpr | tree.TupleExpr):
        items = [as_khronos_reads(item) for item in expr.items]
        return expr if all(map(is_, items, expr.items)) else type(expr)(tuple(items))
    if isinstance(expr, tree.Call):
        arguments = [_argument(argument) for argument in expr.arguments]
        if all(map(is_, arguments, expr.arguments)):
            return expr
        return tree.Call(expr.name, tuple(arguments), expr.generic)
    if isinstance(expr, tree.Unary):
        return tree.Unary(expr.operator, as_khronos_reads(expr.operand))
    if isinstance(expr, tree.Subscript):
        return tree.Subscript(as_khronos_reads(expr.base), as_khronos_reads(expr.index))
    if isinstance(expr, tree.Span):
        return tree.Span(as_khronos_reads(expr.base), _optional(expr.begin), _optional(expr.end))
    if isinstance(expr, tree.Comprehension):
        loops = tuple([(name, as_khronos_reads(source)) for name, source in expr.loops])
        return tree.Comprehension(loops, _optional(expr.condition), as_khronos_reads(expr.item))
    return _regrouped(expr)


def _argument(argument: tree.Argument) -> tree.Argument:
    value = as_khronos_reads(argument.value)
    return argument if value is argument.value else tree.Argument(argument.name, value)


def _optional(expr: Expr | None) -> Expr | None:
    return None if expr is None else as_khronos_reads(expr)


def _regrouped(expr: Binary | Conditional) -> Expr:
    """Regroup a chain of operators so that each number's minus sign covers everything after it."""
    written: list[Expr] = []
    operators: list[str] = []
    branches = None
    if isinstance(expr, Conditional):
        _lay_out(expr.then, 0, written, operators)
        branches = as_khronos_reads(expr.condition), as_khronos_reads(expr.otherwise)
    else:
        _lay_out(Binary(expr.operator, expr.left, expr.right), 0, written, operators)
    operands = [as_khronos_reads(operand) for operand in written]

    for index in reversed(range(len(written))):
        sign = written[index]
        if not (isinstance(sign, Literal) and sign.bare):
            continue
        if index == len(operators) and not branches:
            operands[index] = Literal(sign.value, sign.spelling)
            continue
        assert not isinstance(sign.value, str)
        magnitude = Literal(-sign.value, sign.spelling and sign.spelling[1:])
        rest = _joined([magnitude, *operands[index + 1 :]], operators[index:], branches)
        operands[index:], operators[index:], branches = [tree.Unary("-", rest)], [], None
    return _joined(operands, operators, branches)


def _lay_out(expr: Expr, precedence: int, operands: list[Expr], operators: list[str]) -> None:
    """Append to the two lists the operands and operators of `expr` that are outside parentheses."""
    if isinstance(expr, Binary) and not expr.parenthesised:
        own = PRECEDENCE[expr.operator]
        if own >= precedence:
            _lay_out(expr.left, own, operands, operators)
            operators.append(expr.operator)
            _lay_out(expr.right, own + 1, operands, operators)
            return
    operands.append(expr)


def _joined(operands: list[Expr], operators: list[str], branches: tuple[Expr, Expr] | None) -> Expr:
    """Build an expression from operands and operators, by precedence.

    If `branches` gives a condition and an else value, the expression becomes their `then` value.
    """
    values = operands[:1]
    pending: list[str] = []

    def reduce_from(precedence: int) -> None:
        while pending and PRECEDENCE[pending[-1]] >= precedence:
            values[-2:] = [Binary(pending.pop(), values[-2], values[-1])]

    for operator, operand in zip(operators, operands[1:], strict=True):
        reduce_from(PRECEDENCE[operator])
        pending.append(operator)
        values.append(operand)
    reduce_from(0)
    return Conditional(branches[0], values[0], branches[1]) if branches else values[0]
