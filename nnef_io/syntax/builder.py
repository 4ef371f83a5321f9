"""Turns the grammar's rules into tree nodes: one method for each rule or alias in nnef.lark."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

from nnef_io.syntax import tokens, tree
from nnef_io.syntax.tree import Expr

Children = list[Any]


class TreeBuilder:
    escapes = True

    def version(self, children: Children) -> str:
        return str(children[0])

    def extension(self, children: Children) -> tree.Extension:
        name, text = children
        return tree.Extension(_name(name), tokens.read_extension_text(text or ""))

    def signature(self, children: Children) -> tree.Fragment:
        name, generic, parameters, results = children
        is_generic, default = generic or (False, None)
        return tree.Fragment(_name(name), parameters, results, None, is_generic, default)

    def generic(self, children: Children) -> tuple[bool, str | None]:
        return True, children[0] and str(children[0])

    def fragment_declaration(self, children: Children) -> tree.Fragment:
        return children[0]

    def fragment_opening(self, children: Children) -> tree.Fragment:
        return replace(children[0], body=())

    def graph_opening(self, children: Children) -> tree.GraphDefinition:
        name, inputs, outputs = children
        return tree.GraphDefinition(_name(name), inputs, outputs, ())

    def block_end(self, children: Children) -> None:
        return None

    def assignment(self, children: Children) -> tree.Assignment:
        return tree.Assignment(*children)

    def quant_entry(self, children: Children) -> tree.QuantEntry:
        key, call = children
        tensor = tokens.read_string(key.removeprefix("i"), escapes=self.escapes).value
        spelling = None if tokens.is_word(key[1:-1]) else str(key)
        return tree.QuantEntry(str(tensor), call, spelling=spelling)

    def sequence(self, children: Children) -> tuple[Any, ...]:
        return tuple(children)

    def parameter(self, children: Children) -> tree.Parameter:
        return tree.Parameter(_name(children[0]), *children[1:])

    def primitive_type(self, children: Children) -> tree.PrimitiveType:
        return tree.PrimitiveType(str(children[0]))

    def tensor_type(self, children: Children) -> tree.TensorOf:
        return tree.TensorOf(children[0] and str(children[0]))

    def array_type(self, children: Children) -> tree.ArrayOf:
        return tree.ArrayOf(children[0])

    def tuple_type(self, children: Children) -> tree.TupleOf:
        return tree.TupleOf(tuple(children))

    def identifier(self, children: Children) -> Expr:
        return tokens.read_identifier(str(children[0]))

    def number(self, children: Children) -> Expr:
        return tokens.read_number(str(children[0]))

    def string(self, children: Children) -> Expr:
        return tokens.read_string(str(children[0]), escapes=self.escapes)

    def logical(self, children: Children) -> Expr:
        return tree.Literal(children[0] == "true")

    def array_of(self, children: Children) -> Expr:
        return tree.ArrayExpr(tuple(children))

    def tuple_of(self, children: Children) -> Expr:
        return tree.TupleExpr(tuple(children))

    def group(self, children: Children) -> Expr:
        inner = children[0]
        if isinstance(inner, tree.Literal):
            return replace(inner, bare=False)
        if isinstance(inner, tree.Binary | tree.Conditional | tree.Subscript):
            return replace(inner, parenthesised=True)
        return inner

    def unary(self, children: Children) -> Expr:
        operator, operand = children
        return tree.Unary(str(operator), operand)

    def binary(self, children: Children) -> Expr:
        left, operator, right = children
        return tree.Binary(str(operator), left, right)

    def conditional(self, children: Children) -> Expr:
        then, condition, otherwise = children
        return tree.Conditional(condition, then, otherwise)

    def subscript(self, children: Children) -> Expr:
        return tree.Subscript(*children)

    def span(self, children: Children) -> Expr:
        return tree.Span(*children)

    def comprehension(self, children: Children) -> Expr:
        return tree.Comprehension(*children)

    def loop(self, children: Children) -> tuple[Expr, Expr]:
        target, _, source = children
        return target, source

    def call(self, children: Children) -> Expr:
        name, generic, *arguments = children
        item = generic and generic[1:-1].strip()
        return tree.Call(_name(name), tuple(arguments), item)

    def argument(self, children: Children) -> tree.Argument:
        name, value = children
        return tree.Argument(name and _name(name), value)


class RawStringTreeBuilder(TreeBuilder):
    """Builds the tree with strings read as Khronos does: a backslash is an ordinary character."""

    escapes = False


def _name(token: str) -> str:
    return tokens.read_name(str(token))
