"""Messages that name options, which are kept as values and formatted last.

A `Message` is a string in which options appear as Python keywords, as in `symbols={'T': 1}`. It
remembers its parts, so a command can print the same message with flags, as in `--set T=1`. Combine
messages with `Message(...)`, `+`, `joined` or `either`: an f-string forgets the parts.
"""

from __future__ import annotations

import re
import shlex
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from contextlib import suppress
from contextvars import ContextVar
from dataclasses import dataclass
from functools import cache

# Any other flag is its keyword with hyphens.
_FLAGS = {
    "inputs": "-i",
    "input_nodes": "--input-node",
    "output_nodes": "--output-node",
    "plugins": "--plugin",
    "samples": "--inputs",
    "symbols": "--set",
}


class Placeholder(str):
    """A word that stands for a number which the user chooses, and so is never quoted."""

    __slots__ = ()

    def __repr__(self) -> str:
        return str(self)


SIZE = Placeholder("SIZE")


@dataclass(frozen=True)
class Option:
    """An option under its Python keyword. Without a value, only its name is shown.

    A list or a mapping repeats the flag for each element, and a bool is a switch.
    """

    keyword: str
    value: object = None

    def as_keyword(self) -> str:
        return f"`{self.keyword}`" if self.value is None else f"{self.keyword}={self.value!r}"

    def as_flag(self) -> str:
        """Return the flags, quoted so that they can be pasted into a shell."""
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
        # After a space, argparse would take a value that starts with a hyphen for another flag.
        return " ".join(flag + ("=" if x.startswith("-") else " ") + shlex.quote(x) for x in words)


@dataclass(frozen=True)
class Wording:
    """Text that differs between Python and the commands, and is not an option."""

    in_python: str
    in_command: str


@dataclass(frozen=True)
class _Alternatives:
    """Ways forward, of which the user needs only one."""

    ways: tuple[str, ...]
    lead: str


_Part = str | Option | Wording | _Alternatives


class Message(str):
    """The concatenation of texts, options and other messages. Adjacent options form one list."""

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
    """Join texts like `str.join`, and keep their options."""
    parts = [part for text in texts for part in (separator, text)]
    return Message(*parts[1:])


def either(*ways: str | Option, lead: str = "") -> Message:
    """Join alternative ways forward with "or". `lead` precedes them, unless all are empty."""
    return Message(_Alternatives(tuple(dict.fromkeys(map(Message, ways))), lead))


def with_flags(text: str) -> str:
    """Return the text as a command prints it."""
    return _formatted([text], flags=True)


def options_in(text: str) -> list[Option]:
    """Return every option that the text names, in order."""
    found: list[Option] = []
    for part in text.parts if isinstance(text, Message) else ():
        if isinstance(part, Option):
            found.append(part)
        elif isinstance(part, _Alternatives):
            found += [option for way in part.ways for option in options_in(way)]
        elif isinstance(part, str):
            found += options_in(part)
    return found


def restricted(text: str, keywords: Collection[str]) -> str:
    """Drop the alternatives that need an option other than `keywords`, which the caller has."""
    return edited(text, lambda option: Message(option) if option.keyword in keywords else "")


def edited(text: str, replacement: Callable[[Option], str]) -> str:
    """Replace the options in a text's alternatives. An empty replacement drops the alternative."""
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
            # An option stays a part of this message, where its neighbours can join it.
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
            texts.append(part[:])  # The slice is a plain string.
        previous = part
    return "".join(texts)


IN_COMMAND = ContextVar("IN_COMMAND", default=False)

_SWITCHES = {
    "--check": "check=True",
    "--extended-identifiers": "extended_identifiers=True",
    "--flat": "flat=True",
    "--force": "force=True",
    "--no-optimize": "optimize=False",
}

_END = r"(?=[,.:;)`]*(?:\s|$))"
_PROSE = "and|at|before|for|if|in|is|must|needs|on|or|takes|that|to|when|with"
_WORD = r"""(?:'[^']*'|"[^"]*"|[^\s'"])+?"""
_NAME = rf"(?!-|(?:{_PROSE}){_END}){_WORD}"
_PAIR = rf"(?='|\S+=){_WORD}"
_NUMBER = r"\d[\d.e+-]*?|[A-Z]+"
_COMMAND = r"(?:nnef-io|onnx2nnef|nnef2onnx)(?: [a-z]+)?(?: -[\w-]+(?: \w\S*)?)+"


def _last(values: Sequence[str]) -> str:
    return values[-1]


def _text(values: Sequence[str]) -> str:
    return repr(values[-1])


def _sizes(values: Sequence[str]) -> str:
    pairs = (value.rpartition("=")[::2] for value in values)
    return "{" + ", ".join(f"{name!r}: {size}" for name, size in pairs) + "}"


def _entries(values: Sequence[str]) -> str:
    return repr(dict(value.partition("=")[::2] for value in values))


# A flag's keyword, the pattern of its value, and how Python spells the values of several.
_OPTIONS: dict[str, tuple[str, str, Callable[[Sequence[str]], str]]] = {
    "-i": ("inputs", _NAME, repr),
    "--atol": ("atol", _NUMBER, _last),
    "--compression-level": ("compression_level", _NUMBER, _last),
    "--dialect": ("dialect", "tract|khronos", _text),
    "--input": ("inputs", _NAME, repr),
    "--input-node": ("input_nodes", _NAME, repr),
    "--inputs": ("samples", _NAME, _text),
    "--metadata": ("metadata", _PAIR, _entries),
    "--output-node": ("output_nodes", _NAME, repr),
    "--quantization": ("quantization", "annotate|compute", _text),
    "--rtol": ("rtol", _NUMBER, _last),
    "--set": ("symbols", _PAIR, _sizes),
    "--skip": ("skip", _NAME, repr),
    "--stream": ("stream", _NAME, _text),
    "--target": ("target", "tract|khronos", _text),
    "--timeout": ("timeout", _NUMBER, _last),
    "--tract-version": ("tract_version", _NUMBER, _text),
    "--weights": ("weights", r"[a-z]+\d\w*", _text),
}

QUOTED = r"""(?<!\w)(?:'(?:[^'\\\n]|\\.)*'|"(?:[^"\\\n]|\\.)*")"""
"""The pattern of a model's name in a message."""


def flags(flag: str, values: Iterable[str]) -> str:
    """A flag for each value, fit to be pasted into a shell."""
    return " ".join(f"{flag}{'=' if x[:1] == '-' else ' '}{_quoted(x)}" for x in values)


def _quoted(value: str) -> str:
    """Quotes also set a value apart from the sentence around it."""
    word = shlex.quote(value)
    return f"'{word}'" if re.fullmatch(f"{_PROSE}|.*[,.:]", word) else word


def worded(text: str) -> str:
    """`--set N=1 --set T=8` becomes `symbols={'N': 1, 'T': 8}`. Names and whole commands stay."""
    if isinstance(text, Message) or IN_COMMAND.get() or not ("--" in text or "-i" in text):
        return text
    run = _run()

    def keywords(match: re.Match[str]) -> str:
        return ", ".join(map(_keyword, re.findall(run, match[1]))) if match[1] else match[0]

    return re.sub(rf"{QUOTED}|(?<![^\s(`])(?:{_COMMAND}|({run}(?: {run})*))", keywords, text)


@cache
def _run() -> str:
    """The pattern of one flag, given any number of times."""
    uses = [
        rf"{flag}(?![\w-])(?:(?:={_WORD}| (?:{value})){_END})?"
        for flag, (_, value, _) in _OPTIONS.items()
    ]
    switches = (rf"{flag}(?![\w-])" for flag in _SWITCHES)
    return f"(?:{'|'.join([*(f'{use}(?: {use})*' for use in uses), *switches])})"


def _keyword(run: str) -> str:
    flag = re.split("[ =]", run)[0]
    if flag in _SWITCHES:
        return _SWITCHES[flag]
    keyword, _, spelled = _OPTIONS[flag]
    with suppress(ValueError):  # a user's text ends in a backslash
        if values := [x.removeprefix(f"{flag}=") for x in shlex.split(run) if x != flag]:
            return f"{keyword}={spelled(values)}"
    return f"{keyword}=..."
