"""Parses simple one-line statements faster than lark, by caching their arguments.

It defines no language and reports no error. It either gives the same node as the grammar, or
*misses*, and then lark parses the statement.
"""

from __future__ import annotations

import re

from nnef_io.syntax import tokens
from nnef_io.syntax.faults import Fault
from nnef_io.syntax.grammar import parse_piece
from nnef_io.syntax.scanner import Scanner
from nnef_io.syntax.tokens import LITERAL_WORDS, WORD
from nnef_io.syntax.tree import (
    COMPACT,
    SPACED,
    Argument,
    ArrayExpr,
    Assignment,
    Call,
    Expr,
    Literal,
    QuantEntry,
)

_NAME = rf"(?!(?:inf|true|false)\b){WORD}"
_STRING = r"""(?:'[^'"\\\n]*'|"[^'"\\\n]*")"""
_TEXT = r"[^;{}#\n]*"
_CALL = rf"({_NAME})(?:<(scalar|integer|logical|string)>)?\(({_TEXT})\)"
_STATEMENT = re.compile(
    rf"(\s*)({WORD}|i{_STRING}) *= *+(?:{_CALL}|({_TEXT}));(?![ \t]*#)", re.ASCII
)
_QUANT_ENTRY = re.compile(rf'"({WORD})": *{_CALL};', re.ASCII)
_BEFORE_ATTRIBUTE = re.compile(r", ?(?=\w+ ?=)")
# Labels, shapes and scales differ from one call to the next, so the memo cannot help with them.
_CONSTANT = re.compile(rf"({_NAME}) ?= ?(?:({_STRING})|\[([-\d.e, ]+)\])", re.ASCII)
_NUMBER = re.compile(r" ?-?\d{1,20}(?:\.\d{1,30})?(?:e-?\d{1,3})?", re.ASCII)


class _Miss(Exception):
    """The fast path cannot handle a statement, so lark must parse all of it."""


class FlatStatements:
    """Parses the simple statements of one file. lark sees each distinct argument only once."""

    def __init__(self, *, escapes: bool) -> None:
        self._escapes = escapes
        self._memo: dict[str, tuple[Argument, ...]] = {}

    def take(self, scanner: Scanner, body: list[Assignment]) -> None:
        """Parse statements from `scanner` into `body`, until one has a comment or is not simple."""
        while match := _STATEMENT.match(scanner.text, scanner.position):
            breaks = match[1].count("\n")
            try:
                target, value = self._assignment(match)
            except _Miss:
                return
            scanner.position = match.end()
            scanner.line += breaks
            layout = SPACED if breaks > 1 else COMPACT
            body.append(Assignment(target, value, scanner.line, (), layout))

    def get(self, code: str, rule: str) -> Assignment | QuantEntry | None:
        """Parse a statement or a graph.quant entry, or return None if lark has to do it."""
        try:
            if rule == "block_item" and (match := _STATEMENT.fullmatch(code)):
                return Assignment(*self._assignment(match))
            if rule == "quant_entry" and (match := _QUANT_ENTRY.fullmatch(code)):
                return QuantEntry(match[1], Call(match[2], self._arguments(match[4]), match[3]))
        except _Miss:
            pass
        return None

    def _assignment(self, match: re.Match[str]) -> tuple[Expr, Expr]:
        _, spelling, name, generic, arguments, other = match.groups()
        target = tokens.read_identifier(spelling)
        if target.extended and not self._escapes:
            raise _Miss
        if spelling not in LITERAL_WORDS:
            self._memo[spelling] = (Argument(None, target),)
        if name:
            return target, Call(name, self._arguments(arguments), generic)
        first, *more = self._arguments(other)
        if more or first.name is not None:
            raise _Miss
        return target, first.value

    def _arguments(self, text: str) -> tuple[Argument, ...]:
        """Parse an argument list by splitting it at commas and caching each part.

        A split inside brackets or a string leaves parts that do not parse, which raises `_Miss`.
        """
        operands, *attributes = _BEFORE_ATTRIBUTE.split(text)
        parts = [operands] if "[" in operands or "(" in operands else operands.split(", ")
        arguments: list[Argument] = []
        for part in parts + attributes:
            known = self._memo.get(part)
            if known is None:
                known = self._memo[part] = _constant(part) or self._parsed(part)
            arguments += known
        return tuple(arguments)

    def _parsed(self, text: str) -> tuple[Argument, ...]:
        if text.count("(") != text.count(")"):  # an error from lark is slow to describe
            raise _Miss
        try:
            arguments = parse_piece(f"f({text})", "call", escapes=self._escapes).arguments
        except Fault:
            raise _Miss from None
        if not arguments:
            raise _Miss
        return arguments


def _constant(text: str) -> tuple[Argument] | None:
    """Parse `name = 'text'` or `name = [numbers]` without lark. Return None for anything else."""
    match = _CONSTANT.fullmatch(text)
    if match is None:
        return None
    name, string, numbers = match.groups()
    if string:
        return (Argument(name, Literal(string[1:-1])),)
    items = numbers.split(",")
    if not all(map(_NUMBER.fullmatch, items)):
        return None
    return (Argument(name, ArrayExpr(tuple([tokens.read_number(x.strip()) for x in items]))),)
