"""Runs a back end's stages on a graph, and checks that its printer supports every node left."""

from __future__ import annotations

import logging
from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass

import numpy as np

from nnef_io.errors import ConversionError, UnsupportedError
from nnef_io.ir.graph import Graph, with_bodies
from nnef_io.ir.op import Op
from nnef_io.ir.report import RewriteReport
from nnef_io.ir.rewrite import Sweep
from nnef_io.ir.rules import Rule

_LOGGER = logging.getLogger("nnef_io.backends")


@dataclass(frozen=True)
class Stage:
    """One step of legalization: its transforms run in order, then its rules share one sweep."""

    name: str
    reason: str
    """What the stage does, and why it has its place in the order."""
    rules: Sequence[Rule] = ()
    transforms: Sequence[Callable[[Graph], Graph]] = ()
    """Functions from graph to graph, for changes that cannot be made one node at a time."""


class Target(ABC):
    """The base of every back end. It stands for a consumer and the options of writing for it."""

    name: str
    skip: Collection[str] = ()
    """The names of rules to turn off, in order to test whether the consumer still needs them."""

    @abstractmethod
    def stages(self, report: RewriteReport) -> Sequence[Stage]:
        """Return the stages of legalization in the order in which they run.

        A rule that needs an analysis must come after the stages that make the nodes it has to see.
        """

    @abstractmethod
    def prints(self, op: Op) -> bool:
        """Tell whether this back end's printer can write the operation without a rewrite."""

    def legalize(self, graph: Graph, report: RewriteReport, source: str) -> Graph:
        """Return an equivalent graph that has only operations which this back end can print.

        Raises `ConversionError` with every node for which that is impossible.
        """
        present = _operations(graph)
        for stage in self.stages(report):
            for transform in stage.transforms:
                before, graph = graph, transform(graph)
                if graph is not before:
                    report.lineage.follow_transform(before, graph)
                    present = _operations(graph)
            if any(rule.concerns(present) for rule in stage.rules):
                rules = [r for r in stage.rules if r.name not in self.skip and r.is_needed(present)]
                sweep = Sweep(graph, rules, report, self)
                with np.errstate(all="ignore"):
                    before, graph = graph, sweep.run()
                if graph is not before:
                    report.lineage.follow_sweep(sweep)
                    present = _operations(graph)
        report.log(_LOGGER, [*report.done, *(rule for rule, _ in report.declined)])
        self.raise_blockers(report, source)
        if all(map(self.prints, present)):
            return graph
        for inner in with_bodies(graph):
            for node in inner.nodes:
                if not self.prints(node.op):
                    reason = f"There is no way to write {type(node.op).__name__} for this target."
                    report.block(node, node.origin, UnsupportedError(reason))
        self.raise_blockers(report, source)
        return graph

    def raise_blockers(self, report: RewriteReport, source: str) -> None:
        if blockers := list(report.blockers.values()):
            count = "1 node" if len(blockers) == 1 else f"{len(blockers)} nodes"
            summary = f"{source}: {count} cannot be written for target {self.name!r}"
            raise ConversionError(summary, blockers)


def _operations(graph: Graph) -> set[Op]:
    return {node.op for inner in with_bodies(graph) for node in inner.nodes}
