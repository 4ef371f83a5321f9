"""What rules did, declined and refused, and what they want the user to know."""

from __future__ import annotations

import logging
from collections import defaultdict
from collections.abc import Iterable

from nnef_io.advice import Option, either
from nnef_io.errors import Blocker
from nnef_io.ir.graph import Graph, Node, Origin, Value
from nnef_io.ir.lineage import Lineage

Location = Origin | Value
_NAMED = 5


class RewriteReport:
    """Gathers places in the model, which are put into words only if somebody listens."""

    def __init__(self, followed: Graph | None = None) -> None:
        """The `lineage` follows the values of that graph through a back end's stages."""
        self.lineage = Lineage(followed)
        self.done: dict[str, list[Location]] = defaultdict(list)
        self.declined: dict[tuple[str, str], list[Location]] = defaultdict(list)
        self.narrowed: dict[str, list[Location | str]] = defaultdict(list)  # by the reason
        self.blockers: dict[str, Blocker] = {}  # by the node's name
        self.notes: list[str] = []

    def note(self, text: str) -> None:
        """Something that whoever deploys the model should know."""
        if text not in self.notes:
            self.notes.append(text)

    def block(self, node: Node, origin: Origin | None, error: Exception) -> None:
        """Refuse a node. Only the first reason for each node of the source model is kept."""
        origin = origin or Origin(_name(node.outputs[0]), type(node.op).__name__, node.inputs)
        inputs, advice = tuple(map(repr, origin.inputs)), getattr(error, "advice", "")
        if origin.cut:
            advice = either(advice, Option("output_nodes", list(origin.cut)))
        blocker = Blocker(origin.name, origin.operator, inputs, str(error), advice)
        self.blockers.setdefault(origin.name, blocker)

    def log(self, logger: logging.Logger, rules: Iterable[str]) -> None:
        """Say where each of these rules was applied, and why it declined elsewhere."""
        for rule in dict.fromkeys(rules) if logger.isEnabledFor(logging.INFO) else ():
            done = dict.fromkeys(map(_name, self.done[rule]))
            if done:
                logger.info("%s: applied to %s", rule, listed(done))
            for (declining, reason), places in self.declined.items():
                if declining == rule and (left := [n for n in map(_name, places) if n not in done]):
                    logger.info("%s: declined %s: %s", rule, listed(left), reason)


def place_of(node: Node) -> Location:
    return node.origin or node.outputs[0]


def listed(places: Iterable[Location | str]) -> str:
    """The first few names, and how many more there are."""
    names = list(dict.fromkeys(map(_name, places)))
    more = f" and {len(names) - _NAMED} more" if len(names) > _NAMED else ""
    return ", ".join(map(repr, names[:_NAMED])) + more


def _name(place: Location | str) -> str:
    if isinstance(place, str):
        return place
    return place.name or (str(place.type) if isinstance(place, Value) else place.operator)
