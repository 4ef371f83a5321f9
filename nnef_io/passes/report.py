"""Tells the logger what each pass did, and why it declined."""

from __future__ import annotations

import logging
from collections import defaultdict
from collections.abc import Iterable

from nnef_io.ir.graph import Node, Value

_LOGGER = logging.getLogger("nnef_io.passes")
_NAMED = 5


class Report:
    """Gathers nodes and constants, which are put into words only if somebody listens."""

    def __init__(self) -> None:
        self.done: dict[str, list[Node | Value]] = defaultdict(list)
        self.declined: dict[tuple[str, str], list[Node]] = defaultdict(list)

    def log(self, names: Iterable[str], before: int, after: int) -> None:
        if not _LOGGER.isEnabledFor(logging.INFO):
            return
        for name in names:
            done = dict.fromkeys(map(_name, self.done[name]))
            if done:
                _LOGGER.info("%s: applied to %s", name, _listed(done))
            for (declining, reason), nodes in self.declined.items():
                if declining == name and (left := [n for n in map(_name, nodes) if n not in done]):
                    _LOGGER.info("%s: declined %s: %s", name, _listed(left), reason)
        _LOGGER.info("optimized %d nodes to %d", before, after)


def _listed(repeated: Iterable[str]) -> str:
    names = list(dict.fromkeys(repeated))
    more = f" and {len(names) - _NAMED} more" if len(names) > _NAMED else ""
    return ", ".join(map(repr, names[:_NAMED])) + more


def _name(place: Node | Value) -> str:
    if isinstance(place, Value):
        return place.name or str(place.type)
    return place.origin.name if place.origin else _name(place.outputs[0])
