"""Turns an error at an offset in the text into a message with a line, a column and a caret."""

from __future__ import annotations

from nnef_io.errors import LimitError, NnefError, ParseError

_CONTEXT = 60  # characters shown on each side of the caret


class Fault(Exception):
    """A syntax error at an offset. The parser turns it into an `NnefError` that shows the line."""

    def __init__(self, reason: str, offset: int) -> None:
        super().__init__(reason)
        self.offset = offset

    def located(self, text: str, filename: str) -> NnefError:
        """Return an error that gives the file, line, column and reason, and quotes the line."""
        offset = min(self.offset, len(text.rstrip()))
        start = text.rfind("\n", 0, offset) + 1
        line, column = text.count("\n", 0, start) + 1, offset - start + 1
        before = text[max(start, offset - _CONTEXT) : offset]
        after = text[offset : offset + _CONTEXT + 1].partition("\n")[0].rstrip("\r")
        if len(before) < offset - start:
            before = "..." + before
        if len(after) > _CONTEXT:
            after = after[:_CONTEXT] + "..."
        before = _printable(before)
        message = (
            f"{_printable(filename)}:{line}:{column}: {_printable(str(self))}\n"
            f"    {before}{_printable(after)}\n"
            f"    {' ' * len(before)}^"
        )
        return self._error(message, line, column)

    def _error(self, message: str, line: int, column: int) -> NnefError:
        return ParseError(message, line, column)


class LimitFault(Fault):
    """The text may be valid, but it exceeds a limit on nesting or on the length of a number."""

    def _error(self, message: str, line: int, column: int) -> NnefError:
        return LimitError(message)


def _printable(text: str) -> str:
    return "".join(c if c.isprintable() else ascii(c)[1:-1] for c in text.replace("\t", " "))
