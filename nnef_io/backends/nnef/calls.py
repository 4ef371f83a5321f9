"""Shorthand for building calls."""

from __future__ import annotations

from collections.abc import Sequence

from nnef_io.syntax import tree

Attribute = tree.Expr | bool | int | float | str | Sequence["Attribute"]


def expression(value: Attribute) -> tree.Expr:
    """A list gives an array, and a tuple a tuple."""
    if isinstance(value, bool | int | float | str):
        return tree.Literal(value)
    if isinstance(value, tuple):
        return tree.TupleExpr(tuple(map(expression, value)))
    if isinstance(value, Sequence):
        return tree.ArrayExpr(tuple(map(expression, value)))
    return value


def call(name: str, /, *tensors: Attribute, **attributes: Attribute) -> tree.Call:
    """`name(tensors, attribute = value)`. The name may end in a generic: `external<scalar>`."""
    arguments = [tree.Argument(None, expression(tensor)) for tensor in tensors]
    arguments += [tree.Argument(key, expression(value)) for key, value in attributes.items()]
    name, _, generic = name.removesuffix(">").partition("<")
    return tree.Call(name, tuple(arguments), generic or None)
