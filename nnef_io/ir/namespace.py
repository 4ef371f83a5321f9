"""Unique names for the tensors of a written graph."""

from __future__ import annotations

from collections.abc import Iterable


class Names:
    """Gives out names that are unique within one namespace."""

    def __init__(self, taken: Iterable[str] = ()) -> None:
        self._uses = dict.fromkeys(taken, 1)

    def __contains__(self, name: str) -> bool:
        return name in self._uses

    def claim(self, wanted: str) -> str:
        """Reserve and return `wanted`, with a number added if that name is taken."""
        name = wanted
        while name in self._uses:
            self._uses[wanted] += 1
            name = f"{wanted}_{self._uses[wanted]}"
        self._uses[name] = 1
        return name
