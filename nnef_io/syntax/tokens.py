"""How names, numbers, strings and operators are spelled, and what a spelling means."""

from __future__ import annotations

import math
import re

from nnef_io.syntax.tree import Identifier, Literal

SPACE = " \t\r\n\f\v"
WORD = r"[A-Za-z_][A-Za-z0-9_]*"
COMMENT = r"#[^\r\n]*"
ESCAPED_STRING = r"""'[^'\\]*(?:\\[\s\S][^'\\]*)*'|"[^"\\]*(?:\\[\s\S][^"\\]*)*\""""
RAW_STRING = r"""'[^']*'|"[^"]*\""""

TYPE_NAMES = frozenset({"integer", "scalar", "logical", "string", "?"})
LITERAL_WORDS = ("inf", "true", "false")

_LEVELS = ("in", "&& ||", "< <= > >= == !=", "+ -", "* /", "^")
PRECEDENCE = {operator: rank for rank, level in enumerate(_LEVELS) for operator in level.split()}


def is_word(text: str) -> bool:
    """Whether `text` matches `WORD`."""
    return text.isidentifier() and text.isascii()


def escape(text: str) -> str:
    """Protect the backslash and both quotes, as tract needs between either pair of quotes."""
    return text.replace("\\", "\\\\").replace("'", "\\'").replace('"', '\\"')


def escape_for_tract(text: str) -> str:
    """Also break `{{`, `{%` and `{#`, which tract 0.22 and early 0.23 expand as a template."""
    return re.sub(r"(?<=\{)(?=[{%#])", r"\\", escape(text))


def unescape(text: str) -> str:
    """Drop each backslash and keep the character after it, as tract does."""
    if "\\" not in text:
        return text
    return "\\".join(part.replace("\\", "") for part in text.split("\\\\"))


def read_name(token: str) -> str:
    """The name that `word` or `i"any text"` stands for."""
    return unescape(token[2:-1]) if token[-1] in "'\"" else token


def read_identifier(token: str) -> Identifier:
    """The node for `word` or `i"any text"`."""
    return Identifier(read_name(token), True) if token[-1] in "'\"" else Identifier(token)


def read_number(token: str) -> Literal:
    """The node for a number, with its sign if it has one."""
    negative = token[0] == "-"
    if token[negative:].isdigit():
        integer = int(token)
        return Literal(integer, token if negative and not integer else None, negative)
    scalar = float(token)
    overflows = math.isinf(scalar) and not token.endswith("inf")
    return Literal(scalar, token if overflows else None, negative)


def read_string(token: str, *, escapes: bool = True) -> Literal:
    """The node for a quoted string; it keeps its spelling if the two consumers differ on it."""
    content = token[1:-1]
    if "\\" in content or "'" in content or '"' in content:
        return Literal(unescape(content) if escapes else content, token)
    return Literal(content)


def read_extension_text(token: str) -> str:
    """What follows the name on an extension line, on one line unless a `#` forbids that."""
    separator = "\n" if "#" in token else " "
    return separator.join(line.strip(SPACE) for line in token.strip(SPACE).split("\n"))
