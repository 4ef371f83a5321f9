"""Messages name options as flags. Outside a command, `worded` turns those into keywords."""

from __future__ import annotations

import re
import shlex
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from contextvars import ContextVar
from functools import cache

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
    if IN_COMMAND.get() or not ("--" in text or "-i" in text):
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
