"""Limits the size and nesting of NNEF text, so that code can safely recurse on a syntax tree."""

from __future__ import annotations

import re
from dataclasses import dataclass

from nnef_io.errors import LimitError
from nnef_io.syntax.faults import LimitFault

MAX_TEXT_SIZE = 64 * 2**20
MAX_DEPTH = 200
MAX_DIGITS = 400
MAX_INLINED = 500_000
"""The most statements that inlining every fragment call may produce."""

# Each of these characters costs far more memory than its byte, in the tree or in a regex.
MAX_COUNTS = {
    "statements": (";{", 1_000_000),
    "list items": (",", 5_000_000),
    "comments, quotes and backslashes": ("#'\"\\", 2_000_000),
}

_STRUCTURE = rf"""
    (?P<unclosed>['"])
  | (?P<digits>(?<!\w)\d{{{MAX_DIGITS + 1}}})
  | (?P<operator>[<>=!]=|&&|\|\||[-+*/^<>!]|(?<![A-Za-z_])(?:in|if|for)\b)
  | (?P<call>(?<=[\w>'"])\s*\()
  | (?P<open>[(\[])
  | (?P<chained>\](?=\s*\[))
  | (?P<close>[)\]])
  | (?P<comma>,)
"""


@dataclass(slots=True)
class _Bracket:
    """Tracks the nesting depth inside one open bracket.

    The depth of an item is the number of its operators plus the depth of its deepest inner bracket.
    """

    base: int
    operators: int = 0
    inner: int = 0
    deepest: int = 0


def check_size(size: int, filename: str) -> None:
    """Refuse a text of more than `MAX_TEXT_SIZE` characters or bytes."""
    if size > MAX_TEXT_SIZE:
        raise LimitError(f"{filename} is too large: the limit is {MAX_TEXT_SIZE >> 20} MiB of text")


def check_text(text: str, filename: str) -> None:
    """Refuse a text that is too large, or holds more of something than `MAX_COUNTS` allows."""
    check_size(len(text), filename)
    for what, (marks, limit) in MAX_COUNTS.items():
        if len(text) > limit and sum(map(text.count, marks)) > limit:
            raise LimitError(f"{filename} has too many {what}: the limit is {limit:,}")


def check_piece(code: str, string: str) -> None:
    """Refuse a statement that is nested too deeply or holds too long a number.

    A bracket or an operator counts as one level and a call as two, which bounds the depth of the
    tree before any of it is built. `string` is the pattern of a string token.
    """
    if len(code) <= MAX_DEPTH // 2:
        return
    outer: list[_Bracket] = []
    bracket = _Bracket(0)
    for match in re.finditer(f"{string}|{_STRUCTURE}", code, re.ASCII | re.VERBOSE):
        kind = match.lastgroup
        if kind == "unclosed":
            return  # the parser stops here too
        if kind == "digits":
            reason = f"this number is too long: the limit is {MAX_DIGITS} digits"
            raise LimitFault(reason, match.start())
        if kind == "operator":
            bracket.operators += 1
        elif kind == "comma":
            bracket.operators = bracket.inner = 0
        elif kind in ("call", "open"):
            outer.append(bracket)
            bracket = _Bracket(bracket.base + bracket.operators + (2 if kind == "call" else 1))
        elif kind in ("close", "chained") and outer:
            deepest, bracket = bracket.deepest, outer.pop()
            bracket.inner = max(bracket.inner, deepest - bracket.base - bracket.operators)
            if kind == "chained":
                bracket.operators += 1
        bracket.deepest = max(bracket.deepest, bracket.base + bracket.operators + bracket.inner)
        if bracket.deepest > MAX_DEPTH:
            reason = f"nested too deeply: the limit is {MAX_DEPTH} levels of brackets and operators"
            raise LimitFault(reason, match.end() - 1)
