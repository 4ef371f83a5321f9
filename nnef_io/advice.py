"""Messages name options as flags. Outside a command, `worded` turns those into keywords."""

from __future__ import annotations

import re
import shlex
from collections.abc import Iterable, Sequence
from contextlib import suppress
from contextvars import ContextVar

IN_COMMAND = ContextVar("IN_COMMAND", default=False)

_SWITCHES = {
    "--check": "check=True",
    "--extended-identifiers": "extended_identifiers=True",
    "--flat": "flat=True",
    "--force": "force=True",
    "--no-optimize": "optimize=False",
}
_LISTS = {
    "-i": "inputs",
    "--input": "inputs",
    "--input-node": "input_nodes",
    "--output-node": "output_nodes",
    "--skip": "skip",
}
_MAPPINGS = {"--set": "symbols", "--metadata": "metadata"}
_NUMBERS = ("--atol", "--compression-level", "--rtol", "--timeout")
_TEXTS = ("--dialect", "--quantization", "--stream", "--target", "--tract-version", "--weights")
_KEYWORDS = {
    **{flag: flag[2:].replace("-", "_") for flag in (*_NUMBERS, *_TEXTS)},
    **_LISTS,
    **_MAPPINGS,
    "--inputs": "samples",
}

QUOTED = r"""(?<!\w)(?:'(?:[^'\\\n]|\\.)*'|"(?:[^"\\\n]|\\.)*")"""
"""The pattern of a model's name in a message."""

_PROSE = "and|at|before|belongs?|for|if|in|is|needs|on|or|takes|that|to|when|with"
_END = r"(?=[,.:;)`]*(?:\s|$))"
_WORD = rf"""(?:'[^']*'|"[^"]*"|[^\s'"])+?{_END}"""
_NUMBER = rf"(?:\d[\d.e+-]*?|[A-Z]+){_END}"
_COMMAND = r"(?:nnef-io|onnx2nnef|nnef2onnx)(?: [a-z]+)?(?: -[\w-]+(?: \w\S*)?)+"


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
    runs = (f"{flag}{_value(flag)}(?: {flag}{_value(flag)})*" for flag in _KEYWORDS)
    options = "|".join([*runs, *(rf"{flag}(?![\w-])" for flag in _SWITCHES)])
    run = f"(?:{options})"
    pattern = rf"{QUOTED}|(?<![^\s(`])(?:{_COMMAND}|({run}(?: {run})*))"

    def keywords(match: re.Match[str]) -> str:
        return ", ".join(map(_keyword, re.findall(run, match[1]))) if match[1] else match[0]

    return re.sub(pattern, keywords, text)


def _value(flag: str) -> str:
    value = _NUMBER if flag in _NUMBERS else rf"(?!-|(?:{_PROSE}){_END}){_WORD}"
    return rf"(?![\w-])(?:={_WORD}| {value})?"


def _keyword(run: str) -> str:
    """For one flag, given any number of times."""
    with suppress(ValueError):  # a user's text has left a quote open
        words = shlex.split(run)
        flag = words[0].partition("=")[0]
        if flag in _SWITCHES:
            return _SWITCHES[flag]
        values = [word.removeprefix(f"{flag}=") for word in words if word != flag]
        return f"{_KEYWORDS[flag]}={_argument(flag, values) if values else '...'}"
    return run


def _argument(flag: str, values: Sequence[str]) -> str:
    if flag == "--set":
        pairs = (x.rpartition("=")[::2] if "=" in x else (x, "...") for x in values)
        return "{" + ", ".join(f"{name!r}: {size}" for name, size in pairs) + "}"
    if flag in _MAPPINGS:
        return repr(dict(x.partition("=")[::2] for x in values))
    if flag in _LISTS:
        return repr(values)
    return values[-1] if flag in _NUMBERS else repr(values[-1])
