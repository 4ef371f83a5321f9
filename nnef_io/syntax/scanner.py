"""Cuts text into pieces that end in `;`, `{` or `}`, and gives each piece its comments."""

from __future__ import annotations

import re
from typing import NamedTuple

from nnef_io.syntax.tokens import COMMENT, ESCAPED_STRING, RAW_STRING, SPACE, WORD
from nnef_io.syntax.tree import Layout

_GAP = re.compile(rf"[{SPACE}]*(?:{COMMENT}(?![^\r\n])[{SPACE}]*)*")
_COMMENT = re.compile(COMMENT)
_TRAILING = re.compile(rf"[ \t]*({COMMENT})")
_EXTENSION = re.compile(
    rf"(extension\b{_GAP.pattern}(?:i(?:{ESCAPED_STRING})|{WORD}){_GAP.pattern})[^;{{}}]*.?"
)


class Piece(NamedTuple):
    """The text of one statement, heading or closing brace. In `code`, spaces replace comments."""

    code: str
    offset: int
    line: int
    comments: tuple[str, ...]
    layout: Layout

    def closing(self) -> tuple[str | None, ...]:
        """Return the comments above the piece, with None for each blank line before one."""
        lines: list[str | None] = []
        blank_before = set(self.layout.blank_before)
        for index, comment in enumerate(self.comments):
            lines += [None, comment] if index in blank_before else [comment]
        return tuple(lines)


class Scanner:
    """Splits a text into statements, headings and closing braces, and counts its lines."""

    def __init__(self, text: str, *, escapes: bool) -> None:
        self.text = text
        self.position = 0
        self.line = 1
        string = ESCAPED_STRING if escapes else RAW_STRING
        plain = r"""[^;{}#'"]*"""
        self._piece = re.compile(f"{plain}(?:(?:{string}|{COMMENT}){plain})*.?")
        self._string_or_comment = re.compile(f"{string}|({COMMENT})")

    def next(self, *, in_header: bool = False) -> Piece:
        """Return the next statement, heading or closing brace. At the end, its code is empty.

        With `in_header`, this also reads extension lines, in which quotes and `#` are plain text.
        """
        text = self.text
        start = _end_of(_GAP, text, self.position)
        comments, blank_before = _read_gap(text[self.position : start])
        line = self.line + text.count("\n", self.position, start)

        if in_header and (extension := _EXTENSION.match(text, start)):
            raw_from, end = extension.end(1), extension.end()
        else:
            raw_from = end = _end_of(self._piece, text, start)
        code = self._without_comments(text[start:raw_from], comments) + text[raw_from:end]

        trailing = _TRAILING.match(text, end)
        self.position = trailing.end() if trailing else end
        self.line = line + code.count("\n")
        layout = Layout(blank_before, _comment_text(trailing[1]) if trailing else None)
        return Piece(code, start, line, tuple(comments), layout)

    def _without_comments(self, code: str, comments: list[str]) -> str:
        """Return `code` with its comments blanked out, and append their texts to `comments`."""
        if "#" not in code:
            return code

        def blank(match: re.Match[str]) -> str:
            if match[1] is None:
                return match[0]
            comments.append(_comment_text(match[1]))
            return " " * len(match[1])

        return self._string_or_comment.sub(blank, code)


def _end_of(pattern: re.Pattern[str], text: str, position: int) -> int:
    match = pattern.match(text, position)
    return match.end() if match else position


def _read_gap(gap: str) -> tuple[list[str], tuple[int, ...]]:
    """Return the comments between two statements, and the blank lines as `Layout.blank_before`."""
    spaces = _COMMENT.split(gap)
    blank_before = tuple(index for index, space in enumerate(spaces) if space.count("\n") > 1)
    return [_comment_text(comment) for comment in _COMMENT.findall(gap)], blank_before


def _comment_text(comment: str) -> str:
    return comment[1:].removeprefix(" ").rstrip()
