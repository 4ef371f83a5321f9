"""Parses one statement or heading with lark and nnef.lark, and explains its syntax errors."""

from __future__ import annotations

import pkgutil
import re
import threading
from functools import cache
from pathlib import Path
from typing import Any

import lark
from lark import Lark, UnexpectedCharacters, UnexpectedToken
from lark.lexer import PatternRE, TerminalDef

from nnef_io import __version__
from nnef_io.syntax.builder import RawStringTreeBuilder, TreeBuilder
from nnef_io.syntax.faults import Fault
from nnef_io.syntax.limits import check_piece
from nnef_io.syntax.table_cache import cached_parser
from nnef_io.syntax.tokens import ESCAPED_STRING, RAW_STRING, WORD

_START_RULES = ["version", "after_version", "definition", "block_item", "quant_entry", "call"]

# Phrases for error messages. Each replaces its tokens when all of them could come next.
_PHRASES = (
    ("an expression", {"NAME", "NUMBER", "STRING", "LOGICAL", "PREFIX", "LPAR", "LSQB"}),
    ("an operator", {"ADD", "MULTIPLY", "POWER", "COMPARE", "LOGIC", "IN", "_IF", "LSQB"}),
    ("a type", {"TYPE_NAME", "_TENSOR", "LPAR"}),
    ("a type name such as 'scalar'", {"TYPE_NAME"}),
    ("a name", {"NAME"}),
    ("a number", {"NUMBER"}),
    ("a name in quotes", {"STRING", "EXTENDED_NAME"}),
)
_NOT_SUGGESTED = {"$END", "GENERIC", "EXTENSION_TEXT", "_FOR"}

# lark compiles its lexers as it goes, so one thread uses it at a time.
_LOCK = threading.Lock()


def parse_piece(code: str, rule: str, *, escapes: bool) -> Any:
    """Parse `code` from the grammar's start rule `rule`, and return its node. Raises `Fault`."""
    check_piece(code, ESCAPED_STRING if escapes else RAW_STRING)
    with _LOCK:
        parser = _parser(escapes)
        try:
            return parser.parse(code, start=rule)
        except (UnexpectedCharacters, UnexpectedToken) as error:
            at_end = isinstance(error, UnexpectedToken) and error.token.type == "$END"
            offset = len(code) if at_end else error.pos_in_stream or 0
            accepted = error.interactive_parser.accepts()  # type: ignore[no-untyped-call]
    raise Fault(f"expected {_in_words(accepted, parser)}, found {_found(code, offset)}", offset)


def _definition() -> str:
    """Return the text of nnef.lark, from the installed package or else from the source checkout."""
    installed = pkgutil.get_data("nnef_io.grammar", "nnef.lark")
    return (installed or (Path(__file__).parents[2] / "grammar/nnef.lark").read_bytes()).decode()


@cache
def _parser(escapes: bool) -> Lark:
    grammar = _definition()
    options: dict[str, Any] = {"parser": "lalr", "start": _START_RULES}
    if not escapes:
        options |= {"transformer": RawStringTreeBuilder(), "edit_terminals": _without_escapes}
        return Lark(grammar, **options)
    key = repr((grammar, options, lark.__version__, __version__))
    return cached_parser(key, lambda: Lark(grammar, transformer=TreeBuilder(), **options))


def _without_escapes(terminal: TerminalDef) -> None:
    """Adapt a lark terminal to Khronos, which has no string escapes and no `i"..."` names."""
    pattern = {"STRING": RAW_STRING, "NAME": WORD}.get(terminal.name)
    if pattern:
        terminal.pattern = PatternRE(pattern)


def _in_words(terminals: set[str], parser: Lark) -> str:
    terminals = terminals - _NOT_SUGGESTED
    if "ADD" in terminals:
        terminals.discard("LPAR")  # any name could be called, but that is seldom what is missing
    phrases = []
    for phrase, members in _PHRASES:
        if members <= terminals:
            phrases.append(phrase)
            terminals -= members
    spellings = (parser.get_terminal(name).pattern.value.removesuffix(r"\b") for name in terminals)
    *others, last = sorted(f"'{spelling}'" for spelling in spellings) + phrases or ["nothing more"]
    return f"{', '.join(others)} or {last}" if others else last


def _found(code: str, offset: int) -> str:
    match = re.compile(r"\w{1,30}|.", re.DOTALL).match(code, offset)
    if match is None:
        return "the end of the file"
    if match[0] in "'\"":
        return "a string that is never closed" if match.end() == len(code) else "a string"
    return f"'{match[0]}'"
