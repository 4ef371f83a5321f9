"""Makes up seeded inputs that suit a model."""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence
from itertools import product

import numpy as np
from numpy.random import Generator

from nnef_io.check.inputs.sizes import SizeChooser, Sizes
from nnef_io.check.inputs.usage import Use, uses_of
from nnef_io.ir import dims
from nnef_io.ir.dims import Dim, Symbol
from nnef_io.ir.graph import Graph
from nnef_io.weights.tensors import Array, DType

SAMPLES = 3

# The extents wished for in each sample: of a batch, of a picture, and of any other axis.
_BATCHES, _SIDES, _LENGTHS = (1, 2, 3), (96, 64, 75), (24, 13, 7)
_RATES = 16000, 8000
_FEW = 4  # an input of so few items is a setting, such as a speed or a scale


class Inventor:
    def __init__(self, graph: Graph, names: Sequence[str]) -> None:
        self._inputs = list(zip(names, graph.inputs, uses_of(graph), strict=True))
        self._chooser = SizeChooser(graph)
        self._axes: dict[Symbol, tuple[int, int]] = {}  # where each first occurs: axis and rank
        for x in sorted(graph.inputs, key=lambda x: -x.rank):
            for axis, extent in enumerate(x.shape):
                for size in sorted(dims.symbols_of([extent]), key=str):
                    self._axes.setdefault(size, (axis, x.rank))
        self._earlier: list[Sizes] = []

    def attempts(self, number: int) -> Iterator[dict[str, Array]]:
        """Candidates for one sample, the most telling first. The caller stops at one that works."""
        choices = [self._chooser.near(wished, self._earlier) for wished in self._wishes(number)]
        distinct = [sizes for i, sizes in enumerate(choices) if sizes not in choices[:i]]
        self._earlier.append({})
        for attempt, (sizes, caution) in enumerate(product(distinct, range(3))):
            self._earlier[-1] = sizes
            maker = _Maker(np.random.default_rng([number, attempt]), sizes, number, caution)
            yield {name: maker.make(name, x.dtype, x.shape, use) for name, x, use in self._inputs}

    def _wishes(self, number: int) -> Iterator[Sizes]:
        """Small and uneven sizes, then common ones, then common ones with no batch, then tiny."""
        uneven, common, single = {}, {}, {}
        for order, (size, (axis, rank)) in enumerate(self._axes.items()):
            if axis == 0 and rank > 1:
                wishes = _BATCHES[number], _BATCHES[number], 1
            elif rank == 4:
                wishes = _SIDES[number] + 16 * (order % 2), 224, 224
            else:
                long = 32 if rank > 4 else 512
                wishes = _LENGTHS[number] + 2 * order, long, long
            uneven[size], common[size], single[size] = wishes
        yield from (uneven, common, single)
        yield from (dict.fromkeys(uneven, size) for size in (number + 2, 1))


class _Maker:
    """With a `caution` of 1 floats are positive, and with 2 integers are 0 or 1 as well."""

    def __init__(self, random: Generator, sizes: Sizes, number: int, caution: int) -> None:
        self._random, self._sizes, self._number, self._caution = random, sizes, number, caution

    def make(self, name: str, dtype: DType, shape: Sequence[Dim], use: Use) -> Array:
        extents = self._known(shape)
        words = set(re.split(r"[^a-z]+", re.sub(r"(?<=[a-z])(?=[A-Z])", "_", name).lower()))
        counts = self._known(use.counts)
        if dtype.kind == "b" or "mask" in words or (use.is_flag and not use.indexes):
            items = self._mask(extents, padded="mask" in words)
        elif use.counts or (dtype.kind != "f" and words & {"len", "lens", "length", "lengths"}):
            items = self._lengths(extents, min(counts, default=self._longest()))
        elif indexes := self._known(use.indexes):
            items = self._random.integers(
                0, 1 if self._caution > 1 else max(min(indexes), 1), extents
            )
        elif dtype.kind == "f" and not use.is_size:
            items = self._floats(extents)
        elif words & {"sr", "rate"} and dtype.itemsize > 1:
            items = np.full(extents, _RATES[self._number % 2 if not self._caution else 0])
        else:
            items = self._integers(extents, dtype, use)
        return np.asarray(items).astype(dtype)

    def _known(self, extents: Sequence[Dim]) -> list[int]:
        values = (dims.substitute(extent, self._sizes) for extent in extents)
        return [max(value, 0) for value in values if isinstance(value, int)]

    def _longest(self) -> int:
        return max(self._sizes.values(), default=1)

    def _mask(self, extents: list[int], padded: bool) -> Array:
        if np.prod(extents) <= 1:
            return np.full(extents, self._number % 2 == 0)
        if not padded:
            return self._random.random(extents) < 0.6
        return np.arange(extents[-1]) < self._lengths([*extents[:-1], 1], extents[-1])

    def _lengths(self, extents: list[int], longest: int) -> Array:
        """The first is the longest, as in a padded batch."""
        shortest = longest if self._caution else (longest + 1) // 2
        lengths = -np.sort(-self._random.integers(shortest, longest + 1, int(np.prod(extents))))
        lengths[:1] = longest
        return lengths.reshape(extents)

    def _floats(self, extents: list[int]) -> Array:
        if self._caution or (np.prod(extents) <= _FEW and len(extents) < 2):
            return self._random.uniform(0.5, 1, extents)
        noise = self._random.standard_normal(extents)
        if len(extents) != 4 or self._number % 2:
            return noise
        channels = 3 if extents[3] < extents[1] and extents[3] <= _FEW else 1
        return self._page(extents, channels) + noise / 20

    def _page(self, extents: list[int], channels: int) -> Array:
        """Lines of dark marks on a light ground, since detectors find nothing in noise."""
        height, width = (n for axis, n in enumerate(extents) if axis not in (0, channels))
        rows, columns = np.ogrid[:height, :width]
        marks = self._random.random((extents[0], height, width))[:, rows // 4, columns // 3] < 0.6
        inked = marks & (rows // 20 % 2 == 1) & (columns // 3 % 5 > 0)
        return np.expand_dims(np.where(inked, -0.8, 0.9), channels)

    def _integers(self, extents: list[int], dtype: DType, use: Use) -> Array:
        if self._caution > 1:
            return np.ones(extents)
        if len(use.choices) > 1 or (use.choices and not self._number):
            return self._random.choice(sorted(use.choices), extents)
        if dtype.itemsize == 1 and not (use.is_size or self._caution):
            return self._random.integers(np.iinfo(dtype).min, np.iinfo(dtype).max + 1, extents)
        return self._random.integers(1, 3 if self._caution else 8, extents)
