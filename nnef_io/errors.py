"""Defines the errors and warnings that nnef_io raises."""

from __future__ import annotations

import re
from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import wraps
from inspect import signature
from typing import ParamSpec, TypeVar

from nnef_io.advice import Message, Option, Wording, either, joined, restricted, with_flags

_QUOTED = r"""(?<!\w)(?:'(?:[^'\\\n]|\\.)*'|"(?:[^"\\\n]|\\.)*")"""  # a model's name in a message
_P = ParamSpec("_P")
_T = TypeVar("_T")


class NnefError(Exception):
    """The base of every error that bad input can cause."""

    advice: str = ""
    """What the user can try next, if the message itself does not say."""

    def _in_full(self) -> str:
        """Return the message with the details that `-v` adds."""
        return str(self)


class UsageError(NnefError):
    """An option or argument is wrong, whatever the model holds."""


class FileError(NnefError):
    """A file is missing, damaged, of another kind, or cannot be written."""


class LimitError(NnefError):
    """The input asks for more memory or work than any real model needs."""


class ParseError(NnefError):
    """NNEF text breaks the grammar. `line` and `column` count from 1."""

    def __init__(self, message: str, line: int = 0, column: int = 0) -> None:
        super().__init__(message)
        self.line = line
        self.column = column


class GraphError(NnefError):
    """A graph names something that does not exist, or calls an operation with wrong arguments."""


class ShapeError(GraphError):
    """The shapes or types of an operation's operands do not fit together."""


class UnsupportedError(NnefError):
    """The model is valid, but this use of an operation cannot be expressed."""

    def __init__(self, reason: str, advice: str | Option = "") -> None:
        super().__init__(reason)
        self.advice = advice if isinstance(advice, str) else Message(advice)


class RunError(NnefError):
    """A model was given inputs that it cannot run on."""


@dataclass(frozen=True)
class Blocker:
    """A node that cannot be converted, with the reason and advice on what to try."""

    node: str
    operator: str
    inputs: tuple[str, ...]
    reason: str
    advice: str

    def __str__(self) -> str:
        return self._described(0)

    def _described(self, others: int) -> str:
        count = f", the first of {others + 1:,} such nodes" if others else ""
        lines = [f"  node {self.node!r} ({self.operator}){count}"]
        if self.inputs:
            lines.append(f"    inputs: {', '.join(self.inputs)}")
        lines.append("    " + self.reason)
        if self.advice:
            lines.append("    try: " + self.advice)
        return joined("\n", map(one_line, lines))


class ConversionError(NnefError):
    """A model cannot be converted. `blockers` lists every node that prevents it."""

    def __init__(self, message: str, blockers: Sequence[Blocker] = ()) -> None:
        super().__init__(message)
        self.blockers = tuple(blockers)

    def __str__(self) -> str:
        """List the blockers, with one example for all that differ only in names and numbers."""
        groups: dict[str, list[Blocker]] = {}
        for x in self.blockers:
            operator = re.sub(f", inside (?:{_QUOTED})", "", x.operator)
            reason = re.sub(rf"{_QUOTED}|\[[^][]*\]|\b\d[\d,]*", "", x.reason)
            groups.setdefault(f"{operator}: {reason}", []).append(x)
        lines = [group[0]._described(len(group) - 1) for group in groups.values()]
        if len(groups) < len(self.blockers):
            every = Wording("The error's `blockers` lists", "-v and --json list")
            lines.append(Message("  ", every, " every node."))
        return joined("\n", [super().__str__(), *lines])

    def _in_full(self) -> str:
        return joined("\n", [super().__str__(), *map(str, self.blockers)])


class PrecisionWarning(UserWarning):
    """The target computes something in a less precise dtype than the model asks for."""


@contextmanager
def advising_only(keywords: Collection[str]) -> Iterator[None]:
    """Make the errors raised in this block suggest only the options in `keywords`."""
    try:
        yield
    except NnefError as error:
        error.args = tuple(restricted(x, keywords) if isinstance(x, str) else x for x in error.args)
        error.advice = restricted(either(error.advice), keywords)
        if isinstance(error, ConversionError):
            error.blockers = tuple(
                replace(x, advice=restricted(either(x.advice), keywords)) for x in error.blockers
            )
        raise


def advises_own_options(function: Callable[_P, _T]) -> Callable[_P, _T]:
    """Decorate a function so that its errors suggest only options that it accepts."""
    keywords = signature(function).parameters

    @wraps(function)
    def advising(*arguments: _P.args, **options: _P.kwargs) -> _T:
        with advising_only(keywords):
            return function(*arguments, **options)

    return advising


def show_size(size: float) -> str:
    for unit in "bytes", "KiB", "MiB":
        if size < 1024:
            return f"{size:.0f} {unit}" if unit == "bytes" else f"{size:.1f} {unit}"
        size /= 1024
    return f"{size:.2f} GiB"


def one_line(text: str) -> str:
    """Escape line feeds, so that a model's names cannot add a line to a message."""
    if "\n" not in with_flags(text):
        return text
    return Message(Wording(text.replace("\n", "\\n"), with_flags(text).replace("\n", "\\n")))
