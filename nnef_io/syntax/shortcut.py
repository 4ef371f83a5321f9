"""Reads the commonest pieces without lark, which is slow to start and slow for each token.

This module defines no language. It either gives the very node that the grammar would give, or
declines, and it never reports an error. It knows no precedence and no string escapes.
"""

from __future__ import annotations

import re
from collections.abc import Callable
from typing import TypeVar

from nnef_io.syntax import tokens, tree
from nnef_io.syntax.faults import Fault
from nnef_io.syntax.limits import MAX_DIGITS, check_piece
from nnef_io.syntax.scanner import Scanner
from nnef_io.syntax.tokens import LITERAL_WORDS, TYPE_NAMES, WORD
from nnef_io.syntax.tree import COMPACT, SPACED, Argument, Assignment, Call, Expr

T = TypeVar("T")

_MAX_BRACKETS = 16
_LONG_PIECE = 100_000  # checked against the limits before it is cut into tokens
_MAX_LEADING_TENSORS = 8
_STRING = r"""(?:'[^'"\\\n]*'|"[^'"\\\n]*")"""
_NUMBER = r"-?(?:\d+(?:\.\d*)?(?:[eE][+-]?\d+)?|inf\b)"
_NUMBER_TOKEN = re.compile(_NUMBER, re.ASCII)
_FLAT_STATEMENT = re.compile(
    rf"(\s*)({WORD}|i{_STRING}) *= *(?!(?:inf|true|false)\b)({WORD})"
    r"(?:<(scalar|integer|logical|string)>)?\(([^;{}#\n]*)\);(?![ \t]*#)",
    re.ASCII,
)
_LABEL = re.compile(rf"label = ({_STRING}), (?=\w)")
_EXTENSION = re.compile(rf"extension\s+({WORD})(?:([\s,][^;{{}}]*))?;", re.ASCII)
# An array of integers is one token, so that it is read once however often it is written.
_TOKEN = re.compile(rf"i?{_STRING}|{_NUMBER}|{WORD}|\[-?\d[-\d, ]*\]|->|==|\S", re.ASCII)


class Declined(Exception):
    """The piece is for the grammar to judge."""


class Shortcut:
    """Reads the pieces of one file, and shares the nodes of text that repeats.

    `parse_call` is the grammar. It is asked once for each distinct argument list that is not flat.
    """

    def __init__(self, parse_call: Callable[[str], Call], *, escapes: bool) -> None:
        self._parse_call = parse_call
        self._escapes = escapes
        self._atoms: dict[str, Expr] = {"true": tree.Literal(True), "false": tree.Literal(False)}
        self._tensors: dict[str, Argument] = {}
        self._argument_lists: dict[str, tuple[Argument, ...]] = {"": ()}
        self._tokens: list[str] = []  # those still to be read, last first
        self._depth = 0

    def flat_statements(self, scanner: Scanner, body: list[Assignment]) -> None:
        """Move one-line calls without comments from `scanner` to `body`, as long as they come."""
        text, position, line = scanner.text, scanner.position, scanner.line
        try:
            while match := _FLAT_STATEMENT.match(text, position):
                gap, target, name, generic, arguments = match.groups()
                call = Call(name, self._flat_arguments(arguments), generic)
                breaks = gap.count("\n")
                layout = SPACED if breaks > 1 else COMPACT
                body.append(Assignment(self._assigned(target), call, line + breaks, (), layout))
                position = match.end()
                line += breaks
        except Declined:
            pass
        scanner.position, scanner.line = position, line

    def read(self, code: str, rule: str) -> object:
        """The node for `code` by one of the grammar's start rules. Raises `Declined`."""
        if rule == "block_item" and (flat := _FLAT_STATEMENT.fullmatch(code)):
            _, target, name, generic, arguments = flat.groups()
            call = Call(name, self._flat_arguments(arguments), generic)
            return Assignment(self._assigned(target), call)
        if rule == "after_version" and (extension := _EXTENSION.fullmatch(code)):
            return tree.Extension(extension[1], tokens.read_extension_text(extension[2] or ""))
        readers = {
            "version": self._version,
            "after_version": self._definition,
            "definition": self._definition,
            "block_item": self._block_item,
            "quant_entry": self._quant_entry,
        }
        return self._whole(code, readers[rule])

    # Flat statements

    def _assigned(self, token: str) -> tree.Identifier:
        """The target of a statement, kept ready for its use as an argument."""
        if token.isidentifier():
            identifier = tree.Identifier(token)
        else:
            identifier = tokens.read_identifier(self._checked_name(token))
        if token not in LITERAL_WORDS:
            self._tensors[token] = Argument(None, identifier)
        return identifier

    def _flat_arguments(self, text: str) -> tuple[Argument, ...]:
        """Tensors or a label come first and differ from call to call; what follows repeats."""
        if (only := self._tensors.get(text)) is not None:
            return (only,)
        leading: tuple[Argument, ...] = ()
        if text[:5] == "label" and (label := _LABEL.match(text)):
            leading, text = (Argument("label", tree.Literal(label[1][1:-1])),), text[label.end() :]
        while len(leading) < _MAX_LEADING_TENSORS:
            head, comma, rest = text.partition(", ")
            tensor = self._tensors.get(head)
            if tensor is None:
                break
            leading += (tensor,)
            if not comma:
                return leading
            if not rest.strip():
                raise Declined
            text = rest
        attributes = self._argument_lists.get(text)
        if attributes is None:
            attributes = self._argument_lists[text] = self._new_arguments(text)
        return leading + attributes

    def _new_arguments(self, text: str) -> tuple[Argument, ...]:
        try:
            return self._whole(f"{text})", lambda: self._list(self._argument, ")"))
        except Declined:
            try:
                return self._parse_call(f"f({text})").arguments
            except Fault:
                raise Declined from None

    # Pieces

    def _version(self) -> str:
        self._expect("version")
        number = self._take()
        if not _is_number(number):
            raise Declined
        self._expect(";")
        return number

    def _definition(self) -> tree.Fragment | tree.GraphDefinition:
        if self._accept("graph"):
            name = self._name()
            inputs, outputs = self._signature(self._identifier, self._identifier)
            self._expect("{")
            return tree.GraphDefinition(name, inputs, outputs, ())
        self._expect("fragment")
        name = self._name()
        default = None
        if generic := self._accept("<"):
            self._expect("?")
            default = self._type_name() if self._accept("=") else None
            self._expect(">")
        parameters, results = self._signature(self._parameter, self._result)
        if self._accept(";"):
            return tree.Fragment(name, parameters, results, None, generic, default)
        self._expect("{")
        return tree.Fragment(name, parameters, results, (), generic, default)

    def _block_item(self) -> Assignment | None:
        if self._accept("}"):
            return None
        targets = self._list(self._target, "=")
        if not targets:
            raise Declined
        value = self._value()
        self._expect(";")
        return Assignment(targets[0] if len(targets) == 1 else tree.TupleExpr(targets), value)

    def _quant_entry(self) -> tree.QuantEntry:
        key = self._take()
        self._expect(":")
        call = self._value()
        self._expect(";")
        if key[0] not in "'\"" or not tokens.is_word(key[1:-1]) or not isinstance(call, Call):
            raise Declined
        return tree.QuantEntry(key[1:-1], call)

    # Signatures

    def _signature(
        self, read_input: Callable[[], T], read_output: Callable[[], T]
    ) -> tuple[tuple[T, ...], tuple[T, ...]]:
        self._expect("(")
        inputs = self._list(read_input, ")")
        self._expect("->")
        self._expect("(")
        return inputs, self._list(read_output, ")")

    def _parameter(self) -> tree.Parameter:
        plain = self._result()
        return tree.Parameter(plain.name, plain.type, self._value()) if self._accept("=") else plain

    def _result(self) -> tree.Parameter:
        name = self._name()
        self._expect(":")
        return tree.Parameter(name, self._type())

    def _type(self) -> tree.TypeSpec:
        spec: tree.TypeSpec
        if self._accept("("):
            spec = tree.TupleOf(self._list(self._type, ")"))
            if not spec.items:
                raise Declined
        elif self._accept("tensor"):
            self._expect("<")
            spec = tree.TensorOf(self._type_name())
            self._expect(">")
        else:
            spec = tree.PrimitiveType(self._type_name())
        if self._accept("["):
            self._expect("]")
            return tree.ArrayOf(spec)
        return spec

    def _type_name(self) -> str:
        name = self._take()
        if name not in TYPE_NAMES:
            raise Declined
        return name

    # Expressions

    def _target(self) -> Expr:
        if self._accept("["):
            return tree.ArrayExpr(self._list(self._target, "]"))
        if self._accept("("):
            return tree.TupleExpr(self._list(self._target, ")"))
        return self._identifier()

    def _argument(self) -> Argument:
        name = None
        if self._tokens[-2:-1] == ["="] and self._tokens[-1] not in LITERAL_WORDS:
            name = self._name()
            self._take()
        return Argument(name, self._value())

    def _value(self) -> Expr:
        token = self._take()
        if token == "[":
            if self._accept("for"):
                raise Declined
            return tree.ArrayExpr(self._list(self._value, "]"))
        if token == "(":
            items = self._list(self._in_parentheses, ")")
            if len(items) != 1:
                return tree.TupleExpr(items)
            if not isinstance(only := items[0], tree.Binary):
                raise Declined
            return tree.Binary(only.operator, only.left, only.right, parenthesised=True)
        atom = self._atom(token)
        if not isinstance(atom, tree.Identifier) or self._tokens[-1:] not in (["("], ["<"]):
            return atom
        generic = None
        if self._accept("<"):
            generic = self._type_name()
            self._expect(">")
        self._expect("(")
        return Call(atom.name, self._list(self._argument, ")"), generic)

    def _in_parentheses(self) -> Expr:
        """A value, or one step of arithmetic, which is how tract writes symbolic sizes."""
        left = self._value()
        if self._tokens and self._tokens[-1] in ("+", "-", "*", "/"):
            return tree.Binary(self._take(), left, self._value())
        return left

    def _atom(self, token: str) -> Expr:
        atom = self._atoms.get(token)
        if atom is not None:
            return atom
        if token[0] in "'\"" and len(token) > 1:
            return tree.Literal(token[1:-1])
        if token[0] == "[":
            numbers = [number.strip() for number in token[1:-1].split(",")]
            if not all(map(_is_number, numbers)):
                raise Declined
            atom = tree.ArrayExpr(tuple(map(self._atom, numbers)))
        elif _is_number(token):
            atom = tokens.read_number(token)
        else:
            atom = tokens.read_identifier(self._checked_name(token))
        self._atoms[token] = atom
        return atom

    def _identifier(self) -> tree.Identifier:
        return tokens.read_identifier(self._checked_name(self._take()))

    def _name(self) -> str:
        return tokens.read_name(self._checked_name(self._take()))

    def _checked_name(self, token: str) -> str:
        if tokens.is_word(token) or (self._escapes and token[0] == "i"):
            return token
        raise Declined

    # Tokens

    def _whole(self, code: str, read: Callable[[], T]) -> T:
        if len(code) > _LONG_PIECE:
            try:
                check_piece(code, _STRING)
            except Fault:
                raise Declined from None
        self._tokens = _TOKEN.findall(code)[::-1]
        self._depth = 0
        node = read()
        if self._tokens:
            raise Declined
        return node

    def _list(self, read: Callable[[], T], closer: str) -> tuple[T, ...]:
        """Items between commas, up to and including `closer`."""
        if self._accept(closer):
            return ()
        self._depth += 1
        if self._depth > _MAX_BRACKETS:
            raise Declined
        items = [read()]
        while (separator := self._take()) == ",":
            items.append(read())
        if separator != closer:
            raise Declined
        self._depth -= 1
        return tuple(items)

    def _take(self) -> str:
        if not self._tokens:
            raise Declined
        return self._tokens.pop()

    def _accept(self, token: str) -> bool:
        if self._tokens and self._tokens[-1] == token:
            self._tokens.pop()
            return True
        return False

    def _expect(self, token: str) -> None:
        if self._take() != token:
            raise Declined


def _is_number(token: str) -> bool:
    return len(token) <= MAX_DIGITS and _NUMBER_TOKEN.fullmatch(token) is not None
