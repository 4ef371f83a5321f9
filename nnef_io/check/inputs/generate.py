"""Makes up seeded samples that suit a model: ordinary ones, then edge cases."""

from __future__ import annotations

from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from itertools import product
from typing import NamedTuple

import numpy as np

from nnef_io import ops
from nnef_io.check.inputs.edges import Edges, choices
from nnef_io.check.inputs.noise_gains import noise_gains
from nnef_io.check.inputs.sizes import SamplePlan, SizeChooser
from nnef_io.check.inputs.usage import uses_of
from nnef_io.check.inputs.values import CacheLengths, Input, ValueGenerator
from nnef_io.ir import dims
from nnef_io.ir.dims import Dim, Expr, Symbol
from nnef_io.ir.graph import Graph
from nnef_io.ir.symbolic_values import is_small
from nnef_io.ir.types import TensorType
from nnef_io.weights.tensors import Array

SAMPLES = 3

# The preferred dimensions in each of the samples: of a batch, of an image, and of any other axis.
_BATCHES, _SIDES, _LENGTHS = (1, 2, 3), (96, 64, 75), (24, 13, 7)
# A table gets many rows, since each row reaches only one leaf of a tree.
_ROWS, _WIDEST_ROW = (1, 2, 200), 512
_FACTORS = 8, -8, 1 / 64  # These scale the floats, to tip a branch that depends on their values.


class Attempt(NamedTuple):
    """A sample that the reference may or may not accept, and the plan that it follows."""

    plan: SamplePlan
    sample: dict[str, Array]


class EdgeCase(NamedTuple):
    """Attempts at one edge case. `is_first_step` marks a decoder's step with an empty cache."""

    attempts: Iterable[Attempt]
    is_first_step: bool = False


class InputGenerator:
    """Yields several attempts at each sample, best first, since the reference may reject some.

    The caller appends the plan of each attempt that it keeps to `accepted`, and later samples avoid
    those plans. `names` lists the graph's inputs, or maps them to types whose fixed dimensions the
    samples must have. See `Reference` for `roles` and `categories`.
    """

    def __init__(
        self,
        graph: Graph,
        names: Collection[str],
        roles: Mapping[str, str] | None = None,
        categories: Mapping[str, Sequence[str]] | None = None,
    ) -> None:
        self.accepted: list[SamplePlan] = []
        self._graph, self._gains = graph, noise_gains(graph)
        self._inputs = [
            Input(name, (roles or {}).get(name, name), x, use)
            for name, x, use in zip(names, graph.inputs, uses_of(graph), strict=True)
        ]
        for column in self._inputs:
            column.use.categories = len((categories or {}).get(column.name, ()))
        self._axes: dict[Symbol, tuple[int, int]] = {}  # the axis and rank of its first use
        for x in sorted(graph.inputs, key=lambda x: -x.rank):
            for axis, dim in enumerate(x.shape):
                for size in sorted(dims.symbols_of([dim]), key=str):
                    self._axes.setdefault(size, (axis, x.rank))
        caches = [CacheLengths(*x.use.cache) for x in self._inputs if x.use.cache]
        caches = [cache for cache in caches if _symbol(cache.past) in self._axes]
        self._pasts = dims.symbols_of(cache.past for cache in caches)
        tokens = next((x.shape[1] for x in graph.inputs if x.rank > 1), 1)
        self._cache = caches[0] if caches else CacheLengths(0, tokens)
        settings = {x.value: x.settings for x in self._inputs if x.settings}
        fixed = self._fixed(list(names.values())) if isinstance(names, Mapping) else {}
        masks = {size: self._cache.total for size in self._mask_lengths() if size not in fixed}
        self._chooser = SizeChooser(graph, settings, fixed | masks)
        if masks and not any(map(self._chooser.is_valid, self._ordinary(0))):
            self._chooser = SizeChooser(graph, settings, fixed)

    def attempts(self, number: int) -> Iterator[Attempt]:
        """Yield attempts at an ordinary sample, whose sizes differ from those of earlier ones."""
        return self._attempts(self._ordinary(number), number, [])

    def edges(self) -> Iterator[EdgeCase]:
        """Yield the edge cases: the smallest sizes, an empty cache, and each branch."""
        edges, free = Edges(self._chooser, self.accepted), self._free()
        for plans in edges.least_sizes([size for size in free if size not in self._pasts]):
            yield EdgeCase(self._attempts(plans, len(self.accepted), self.accepted))
        if growing := [size for size in free if size in self._pasts]:
            plans = edges.empty_caches(growing, self._other_caches())
            yield EdgeCase(self._attempts(plans, len(self.accepted), self.accepted), True)
        for plans in edges.branches(self._graph):
            yield EdgeCase(self._attempts(plans, len(self.accepted), self.accepted))
        if not all(map(self._chooser.sources, choices(self._graph))):
            yield from (EdgeCase([attempt]) for attempt in self._scaled())

    def on_constants(self, base: dict[str, Array]) -> list[dict[str, Array]]:
        """Return a copy of a sample, with some elements set to constants they are compared with.

        The copy is in a list, which is empty if the graph compares no input with a constant.
        """
        random, changed = np.random.default_rng(0), {}
        for x in self._inputs:
            if len(constants := x.compared_constants):
                values = base[x.name]
                count = min(max(values.size // 2, len(constants)), values.size)
                changed[x.name] = values.copy()
                places = random.choice(values.size, count, replace=False)
                np.put(changed[x.name], places, constants)
        return [base | changed] if changed else []

    def _scaled(self) -> Iterator[Attempt]:
        """Yield samples with large, negative and small floats, for branches that depend on data.

        If any size depends on data, small inputs are left alone: a speed, say, may set that size.
        """
        measures = any(isinstance(node.op, ops.Measure) for node in self._graph.nodes)
        floats = (x for x in self._inputs if x.value.dtype.kind == "f" and not x.settings)
        signals = [x.name for x in floats if not (measures and is_small(x.value.type))]
        plan, positive = self._attempt(self.accepted[0], 0, caution=1)
        if not signals:
            return
        for factor in _FACTORS:
            yield Attempt(
                plan, positive | {name: np.array(positive[name] * factor) for name in signals}
            )

    def _free(self) -> list[Symbol]:
        """Return the symbols whose values can be chosen independently."""
        return [size for size in self._axes if size not in self._chooser.tied]

    def _fixed(self, types: Sequence[TensorType]) -> dict[Symbol, Dim]:
        """Return the values that these types give to symbols of the graph's inputs."""
        return {
            size: fixed
            for x, type in zip(self._graph.inputs, types, strict=True)
            for dim, fixed in zip(x.shape, type.shape, strict=True)
            if (size := _symbol(dim)) and isinstance(fixed, int)
        }

    def _mask_lengths(self) -> list[Symbol]:
        """Return the symbols that only a mask's last axis has. They span cache and new tokens."""
        uses = Counter(size for x in self._graph.inputs for size in dims.symbols_of(x.shape))
        lasts = (_symbol(n) for x in self._inputs if "mask" in x.words for n in x.value.shape[-1:])
        taken = dims.symbols_of([self._cache.total]) if self._pasts else uses
        return [size for size in lasts if size and uses[size] == 1 and size not in taken]

    def _other_caches(self) -> list[Symbol]:
        """Return the lengths of the caches that do not grow, such as that of an encoder."""
        others = (x.value for x in self._inputs if not x.words & {"past", "cache"})
        used = dims.symbols_of(n for x in others for n in x.shape)
        places = {self._axes[size] for size in self._pasts}
        return [size for size in self._free() if self._axes[size] in places and size not in used]

    def _ordinary(self, number: int) -> Iterator[SamplePlan]:
        """Yield plans with small uneven sizes, then common ones such as 224, then tiny ones.

        Each is also tried with a batch of 1, which is all that many exported models accept.
        """
        uneven, common, alone = {}, {}, {}
        batches = _ROWS if all(map(_is_table, self._inputs)) else _BATCHES
        for order, size in enumerate(self._free()):
            axis, rank = self._axes[size]
            if axis == 0 and rank > 1:
                wishes, alone[size] = (batches[number], batches[number]), 1
            elif size in self._pasts:
                wishes = _LENGTHS[number] - 2, _LENGTHS[number] - 2
            elif rank == 4 and not self._pasts:
                wishes = _SIDES[number] + 16 * (order % 2), 224
            else:
                wishes = _LENGTHS[number] + 2 * (order % 8), 32 if rank > 4 else 512
            uneven[size], common[size] = wishes
        tiny = (dict.fromkeys(uneven, size) for size in (number + 2, 1))
        fallbacks = uneven, uneven | alone, common, common | alone, *tiny
        avoided = [plan.sizes | dict.fromkeys(alone, 0) for plan in self.accepted]
        for turn, sizes in product(dict.fromkeys([number, 0]), fallbacks):
            switches = {x: own[turn % len(own)] for x, own in self._chooser.settings.items()}
            yield self._chooser.near(SamplePlan(sizes, switches), avoided)

    def _attempts(
        self, plans: Iterable[SamplePlan], number: int, known: Sequence[SamplePlan]
    ) -> Iterator[Attempt]:
        """Yield attempts with ever safer values for each plan that is not `known` yet."""
        tried = list(known)
        for plan in plans:
            if plan not in tried:
                tried.append(plan)
                yield from (self._attempt(plan, number, caution) for caution in range(3))

    def _attempt(self, plan: SamplePlan, number: int, caution: int) -> Attempt:
        sizes = dict(plan.sizes)
        for size, definition in self._chooser.tied.items():
            if isinstance(value := dims.substitute(definition, sizes), int):
                sizes[size] = value
        generator = ValueGenerator(
            np.random.default_rng([number, caution]), sizes, self._cache, number, caution
        )
        sample = {x.name: generator.make(x, plan.switches.get(x.value)) for x in self._inputs}
        for x in self._inputs:
            if x.value in self._gains:  # With its noise turned off, the model can be compared.
                np.put(sample[x.name], list(self._gains[x.value]), 0)
        return Attempt(plan, sample)


def _symbol(dim: Dim) -> Symbol | None:
    return dim.atom if isinstance(dim, Expr) and isinstance(dim.atom, Symbol) else None


def _is_table(x: Input) -> bool:
    """Return whether an input looks like rows of features, and not like rows of tokens."""
    is_narrow = x.value.rank == 2 and dims.at_least(_WIDEST_ROW, x.value.shape[1])
    return is_narrow and (x.value.dtype.kind == "f" or x.use.categories > 0 or not x.is_tied)
