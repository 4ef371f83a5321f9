"""Collects what rules did, declined and refused, and their notes for the user."""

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
    """The outcome of all the sweeps over one model.

    It keeps the nodes concerned, and formats their names only if a message is needed.
    """

    def __init__(self, followed: Graph | None = None) -> None:
        """Start an empty report, whose `lineage` follows the values of `followed`, if given."""
        self.lineage = Lineage(followed)
        self.done: dict[str, list[Location]] = defaultdict(list)
        self.declined: dict[tuple[str, str], list[Location]] = defaultdict(list)
        self.narrowed: dict[str, list[Location | str]] = defaultdict(list)  # by the reason
        self.blockers: dict[str, Blocker] = {}  # by the node's name
        self.notes: list[str] = []

    def note(self, text: str) -> None:
        """Add a note for whoever deploys the model, unless it is there already."""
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
        """Log the nodes that each of these rules rewrote, and why it declined others."""
        if not logger.isEnabledFor(logging.INFO):
            return
        for rule in dict.fromkeys(rules):
            done = dict.fromkeys(map(_name, self.done[rule]))
            if done:
                logger.info("%s: applied to %s", rule, listed(done))
            for (declining, reason), places in self.declined.items():
                if declining == rule and (left := [n for n in map(_name, places) if n not in done]):
                    logger.info("%s: declined %s: %s", rule, listed(left), reason)


def place_of(node: Node) -> Location:
    return node.origin or node.outputs[0]


def listed(places: Iterable[Location | str]) -> str:
    """Return the quoted names of the first few nodes, and the number of the others."""
    names = list(dict.fromkeys(map(_name, places)))
    more = f" and {len(names) - _NAMED} more" if len(names) > _NAMED else ""
    return ", ".join(map(repr, names[:_NAMED])) + more


def _name(place: Location | str) -> str:
    if isinstance(place, str):
        return place
    return place.name or (str(place.type) if isinstance(place, Value) else place.operator)
