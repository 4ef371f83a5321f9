"""Defines NNEF's tokens, and converts names, numbers and strings to and from their text."""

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
    """Tell whether a text is an identifier made of ASCII letters, digits and underscores."""
    return text.isidentifier() and text.isascii()


def escape(text: str) -> str:
    """Escape backslashes and both kinds of quote, which tract requires in any string."""
    return text.replace("\\", "\\\\").replace("'", "\\'").replace('"', '\\"')


def escape_for_tract(text: str) -> str:
    """Escape a string, and also the template marks `{{`, `{%` and `{#`, which old tracts expand."""
    return re.sub(r"(?<=\{)(?=[{%#])", r"\\", escape(text))


def unescape(text: str) -> str:
    """Drop each backslash and keep the character after it, as tract does."""
    if "\\" not in text:
        return text
    return "\\".join(part.replace("\\", "") for part in text.split("\\\\"))


def read_name(token: str) -> str:
    """Return the name in an identifier token, which is either a word or `i"any text"`."""
    return unescape(token[2:-1]) if token[-1] in "'\"" else token


def read_identifier(token: str) -> Identifier:
    """Return the `Identifier` node for a token that is either a word or `i"any text"`."""
    return Identifier(read_name(token), True) if token[-1] in "'\"" else Identifier(token)


def read_number(token: str) -> Literal:
    """Return the `Literal` node for an integer or float token, which may have a minus sign."""
    negative = token[0] == "-"
    if token.removeprefix("-").isdigit():
        integer = int(token)
        return Literal(integer, token if negative and not integer else None, negative)
    scalar = float(token)
    overflows = math.isinf(scalar) and not token.endswith("inf")
    return Literal(scalar, token if overflows else None, negative)


def read_string(token: str, *, escapes: bool = True) -> Literal:
    """Return a string's `Literal`, which keeps the token if it holds quotes or backslashes."""
    content = token[1:-1]
    if "\\" in content or "'" in content or '"' in content:
        return Literal(unescape(content) if escapes else content, token)
    return Literal(content)


def read_extension_text(token: str) -> str:
    """Trim the text after an extension's name, and join its lines unless it contains a `#`."""
    separator = "\n" if "#" in token else " "
    return separator.join(line.strip(SPACE) for line in token.strip(SPACE).split("\n"))
