"""The pulses that fit a file, which it states in a comment."""

from __future__ import annotations

import re
from typing import NamedTuple

from nnef_io.syntax import tree

_STATED = re.compile(
    r"Pulse it along (\w+)(?:, by a multiple of ([1-9]\d{0,8}))?(?:, by at least ([1-9]\d{0,8}))?\."
    r"(?: Run whole, it needs \w+ >= (\d{1,9})\.)?"
)


class Pulses(NamedTuple):
    """`symbol` is spelled as in the file, and `least` the length of the shortest whole signal."""

    symbol: str
    multiple: int
    shortest: int
    least: int

    def __str__(self) -> str:
        parts = [f"Pulse it along {self.symbol}"]
        parts += [f"by a multiple of {self.multiple}"] * (self.multiple > 1)
        parts += [f"by at least {self.shortest}"] * (self.shortest > self.multiple)
        whole = f" Run whole, it needs {self.symbol} >= {self.least}." * (self.least > 0)
        return f"{', '.join(parts)}.{whole}"


def stated_pulses(document: tree.Document) -> Pulses | None:
    comments = (text for extension in document.extensions for text in extension.comments)
    for found in filter(None, map(_STATED.search, comments)):
        symbol, multiple, shortest, least = found.groups("0")
        step = int(multiple) or 1
        return Pulses(symbol, step, int(shortest) or step, int(least))
    return None
