"""Writes and parses the comment in `graph.nnef` that says which pulse lengths the file accepts."""

from __future__ import annotations

import re
from typing import NamedTuple

from nnef_io.syntax import tree

_STATED = re.compile(
    r"Pulse it along (\w+)(?:, by a multiple of ([1-9]\d{0,8}))?(?:, by at least ([1-9]\d{0,8}))?\."
    r"(?: Run whole, it needs \w+ >= (\d{1,9})\.)?"
)


class Pulses(NamedTuple):
    """The pulses that a file accepts: at least `shortest` frames, and a multiple of `multiple`.

    `symbol` is the stream's name in the file. Without pulsing, a signal needs `least` frames.
    """

    symbol: str
    multiple: int
    shortest: int
    least: int

    def __str__(self) -> str:
        parts = [f"Pulse it along {self.symbol}"]
        if self.multiple > 1:
            parts.append(f"by a multiple of {self.multiple}")
        if self.shortest > self.multiple:
            parts.append(f"by at least {self.shortest}")
        whole = f" Run whole, it needs {self.symbol} >= {self.least}." if self.least > 0 else ""
        return f"{', '.join(parts)}.{whole}"


def stated_pulses(document: tree.Document) -> Pulses | None:
    """Parse a document's comment on pulse lengths, or return None if it has none."""
    comments = (text for extension in document.extensions for text in extension.comments)
    for found in filter(None, map(_STATED.search, comments)):
        symbol, multiple, shortest, least = found.groups("0")
        step = int(multiple) or 1
        return Pulses(symbol, step, int(shortest) or step, int(least))
    return None
