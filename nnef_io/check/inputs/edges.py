"""Plans the edge cases in which faults hide: the smallest sizes, an empty cache, each branch."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Iterator, Sequence
from itertools import islice, product

import numpy as np

from nnef_io import ops
from nnef_io.check.inputs.sizes import SamplePlan, SizeChooser, SizeGoal
from nnef_io.ir import dims
from nnef_io.ir.dims import Symbol
from nnef_io.ir.graph import Graph, Value
from nnef_io.ir.types import BOOL

_MOST = 8  # the most symbols, or combinations of switches, that get an edge case of their own


class Edges:
    """Yields a few plans for each edge case. The first one that the reference accepts will do.

    The caller adds to `accepted` meanwhile, and a case that an accepted plan covers is left out.
    """

    def __init__(self, chooser: SizeChooser, accepted: Sequence[SamplePlan]) -> None:
        self._chooser, self._accepted = chooser, accepted
        self._base = accepted[:2][-1]  # The second sample has a batch larger than 1.

    def least_sizes(self, symbols: Sequence[Symbol]) -> Iterator[Iterator[SamplePlan]]:
        """Set each symbol to 1 in turn, then all. If 1 is rejected, try the smallest valid size."""
        for group in [*([size] for size in symbols[:_MOST]), symbols]:
            wished = self._base._replace(sizes=self._base.sizes | dict.fromkeys(group, 1))
            if not self._is_met(goal := _all_at(group, 1)):
                yield (self._chooser.near(wished, sought=sought) for sought in (goal, ()))

    def empty_caches(
        self, growing: Collection[Symbol], others: Collection[Symbol]
    ) -> Iterator[SamplePlan]:
        """Plan a decoder's first step, in which the `growing` caches are empty.

        A merged decoder has a bool input that turns its caches off. That input is then false, and
        the `others`, which are the caches that do not grow, are tried empty too.
        """
        off = {x: 0 for x in self._base.switches if x.dtype == BOOL}
        first = self._base._replace(switches=self._base.switches | off)
        for empty in [[*growing, *others], growing] if off else [growing]:
            yield self._chooser.near(first, sought=_all_at(empty, 0))

    def branches(self, graph: Graph) -> Iterator[Iterator[SamplePlan]]:
        """Plan each combination of switches, then both outcomes of each condition on sizes."""
        settings = self._chooser.settings
        goals = [
            [SizeGoal(x, np.equal, bound=value) for x, value in zip(settings, values, strict=True)]
            for values in islice(product(*settings.values()), _MOST)
        ]
        decided = filter(self._chooser.sources, choices(graph))
        goals += [[SizeGoal(x, test)] for x in decided for test in (np.not_equal, np.equal)]
        return map(self._reaching, islice((g for g in goals if not self._is_met(g)), 4 * _MOST))

    def _reaching(self, goal: Sequence[SizeGoal]) -> Iterator[SamplePlan]:
        """Yield plans that meet a goal, trying each setting of the switches that affect it."""
        sources = set().union(*(self._chooser.sources(condition.formula) for condition in goal))
        settings = {x: values for x, values in self._chooser.settings.items() if x in sources}
        for values in islice(product(*settings.values()), _MOST**2):
            switches = self._base.switches | dict(zip(settings, values, strict=True))
            plan = self._chooser.near(self._base._replace(switches=switches), sought=goal)
            if self._chooser.meets(plan, goal):
                yield plan

    def _is_met(self, goal: Sequence[SizeGoal]) -> bool:
        return any(self._chooser.meets(plan, goal) for plan in self._accepted)


def choices(graph: Graph) -> list[Value]:
    """Return the conditions of one element that choose between whole tensors, as an If does."""
    conditions = (node.inputs[0] for node in graph.nodes if isinstance(node.op, ops.Select))
    return [x for x in dict.fromkeys(conditions) if x.type.size == 1 and not x.is_constant]


def _all_at(symbols: Iterable[Symbol], size: int) -> list[SizeGoal]:
    return [SizeGoal(dims.of_atom(symbol), np.equal, bound=size) for symbol in symbols]
