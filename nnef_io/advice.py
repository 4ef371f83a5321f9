"""Builds messages that name options, as keywords in Python and as flags in the commands.

A `Message` is a string in which options appear as Python keywords, as in `symbols={'T': 1}`. It
remembers its parts, so a command can print the same message with flags, as in `--set T=1`. Combine
messages with `Message(...)`, `+`, `joined` or `either`: an f-string forgets the parts.
"""

from __future__ import annotations

import shlex
from collections.abc import Callable, Collection, Iterable, Mapping
from dataclasses import dataclass

# The flag of any other keyword is that keyword with hyphens for underscores.
_FLAGS = {
    "inputs": "-i",
    "input_nodes": "--input-node",
    "output_nodes": "--output-node",
    "plugins": "--plugin",
    "samples": "--inputs",
    "symbols": "--set",
}


class Placeholder(str):
    """A word such as SIZE, which the user is to replace with a number. It is never quoted."""

    __slots__ = ()

    def __repr__(self) -> str:
        return str(self)


SIZE = Placeholder("SIZE")


@dataclass(frozen=True)
class Option:
    """An option that a message suggests, held as its Python keyword and a value.

    Without a value, only its name is shown. In a command, a list or a mapping repeats the flag for
    each element, and a bool is a switch.
    """

    keyword: str
    value: object = None

    def as_keyword(self) -> str:
        return f"`{self.keyword}`" if self.value is None else f"{self.keyword}={self.value!r}"

    def as_flag(self) -> str:
        """Return the option as command-line flags, quoted for pasting into a shell."""
        flag = _FLAGS.get(self.keyword, "--" + self.keyword.replace("_", "-"))
        if self.value is None or self.value is True:
            return flag
        if self.value is False:
            return "--no-" + flag.removeprefix("--")
        if isinstance(self.value, Mapping):
            separator = ":" if self.keyword == "inputs" else "="
            words = [f"{key}{separator}{value}" for key, value in self.value.items()]
        elif isinstance(self.value, list | tuple):
            words = [str(value) for value in self.value]
        else:
            words = [str(self.value)]
        words = [x.replace("\n", "\\n") for x in words]  # a model's names must not add a line
        # After a space, argparse would take a value that starts with a hyphen for another flag.
        return " ".join(flag + ("=" if x.startswith("-") else " ") + shlex.quote(x) for x in words)


@dataclass(frozen=True)
class Wording:
    """A phrase that has one version for Python callers and another for the commands."""

    in_python: str
    in_command: str


@dataclass(frozen=True)
class _Alternatives:
    """A list of suggestions, of which the user needs to follow only one."""

    ways: tuple[str, ...]
    lead: str


_Part = str | Option | Wording | _Alternatives


class Message(str):
    """A string that is joined from texts, options and other messages, and remembers those parts.

    Adjacent options are printed as one list of keywords or flags.
    """

    parts: tuple[_Part, ...]

    def __new__(cls, *parts: _Part) -> Message:
        message = super().__new__(cls, _formatted(parts, flags=False))
        message.parts = parts
        return message

    def __str__(self) -> Message:
        return self

    def __add__(self, other: str) -> Message:
        return Message(self, other)

    def __radd__(self, other: str) -> Message:
        return Message(other, self)


def joined(separator: str, texts: Iterable[str]) -> Message:
    """Join texts like `str.join`, but keep their options so that they can be shown as flags."""
    parts = [part for text in texts for part in (separator, text)]
    return Message(*parts[1:])


def either(*ways: str | Option, lead: str = "") -> Message:
    """Join the non-empty suggestions with "or". If there are any, the text `lead` comes first."""
    return Message(_Alternatives(tuple(dict.fromkeys(map(Message, ways))), lead))


def with_flags(text: str) -> str:
    """Return a message as a command prints it, with flags in place of Python keywords."""
    return _formatted([text], flags=True)


def options_in(text: str) -> list[Option]:
    """Return every option that the text names, in order."""
    if not isinstance(text, Message):
        return []
    found: list[Option] = []
    for part in text.parts:
        if isinstance(part, Option):
            found.append(part)
        elif isinstance(part, _Alternatives):
            found += [option for way in part.ways for option in options_in(way)]
        elif isinstance(part, str):
            found += options_in(part)
    return found


def restricted(text: str, keywords: Collection[str]) -> str:
    """Remove from a message each suggestion that needs an option outside `keywords`."""
    return edited(text, lambda option: Message(option) if option.keyword in keywords else "")


def edited(text: str, replacement: Callable[[Option], str]) -> str:
    """Replace each option in a message's suggestions. An empty replacement drops the suggestion."""
    if not isinstance(text, Message):
        return text
    parts: list[_Part] = []
    for part in text.parts:
        if isinstance(part, _Alternatives):
            ways = (_edited_way(way, replacement) for way in part.ways)
            parts.append(_Alternatives(tuple(ways), part.lead))
        else:
            parts.append(edited(part, replacement) if isinstance(part, str) else part)
    return Message(*parts)


def _edited_way(way: str, replacement: Callable[[Option], str]) -> str:
    """Replace the options in one suggestion, or return "" if any replacement is empty."""
    if not isinstance(way, Message):
        return way
    parts: list[_Part] = []
    for part in way.parts:
        if isinstance(part, _Alternatives):
            parts.append(edited(Message(part), replacement))
        elif isinstance(part, Wording) or part == "":
            parts.append(part)
        elif (
            new := replacement(part) if isinstance(part, Option) else _edited_way(part, replacement)
        ):
            # Keep options at the top level, so that adjacent ones are printed as one list.
            parts += new.parts if isinstance(new, Message) else [new]
        else:
            return ""
    return Message(*parts)


def _formatted(parts: Iterable[_Part], flags: bool) -> str:
    texts: list[str] = []
    previous: _Part = ""
    for part in parts:
        if isinstance(part, Option):
            if isinstance(previous, Option):
                texts.append(" " if flags else ", ")
            texts.append(part.as_flag() if flags else part.as_keyword())
        elif isinstance(part, Wording):
            texts.append(part.in_command if flags else part.in_python)
        elif isinstance(part, _Alternatives):
            if ways := [_formatted([way], flags) for way in part.ways if way]:
                texts.append(_formatted([part.lead], flags) + ", or ".join(ways))
        elif flags and isinstance(part, Message):
            texts.append(_formatted(part.parts, flags))
        else:
            texts.append(part[:])  # Slicing turns a Message into a plain string.
        previous = part
    return "".join(texts)
