"""Identifiers that every consumer reads, without collisions."""

from __future__ import annotations

import re
import unicodedata
from collections.abc import Iterable

from nnef_io.syntax.printer import is_plain_name

_LONGEST = 80


def plain(name: str) -> str:
    """The nearest ordinary identifier: `/layer.0/Conv` gives `layer_0_Conv`."""
    if is_plain_name(name):
        return name
    letters = unicodedata.normalize("NFKD", name).encode("ascii", "ignore").decode()
    word = re.sub(r"[^A-Za-z0-9_]+", "_", letters)[-_LONGEST:].strip("_")
    return word if is_plain_name(word) else f"t_{word}".rstrip("_")


class Names:
    """The names in use in one namespace."""

    def __init__(self, taken: Iterable[str] = ()) -> None:
        self._uses = dict.fromkeys(taken, 1)

    def __contains__(self, name: str) -> bool:
        return name in self._uses

    def claim(self, wanted: str) -> str:
        """`wanted`, with a number if it is taken."""
        name = wanted
        while name in self._uses:
            self._uses[wanted] += 1
            name = f"{wanted}_{self._uses[wanted]}"
        self._uses[name] = 1
        return name
