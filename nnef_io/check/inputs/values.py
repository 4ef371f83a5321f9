"""Makes up the values of one sample, from each input's name and what the graph does with it."""

from __future__ import annotations

import re
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.random import Generator

from nnef_io.check.inputs.sizes import Sizes
from nnef_io.check.inputs.usage import Use
from nnef_io.ir import dims
from nnef_io.ir.dims import Dim
from nnef_io.ir.graph import Value
from nnef_io.weights.tensors import Array, DType

_RATES = 16000, 8000
_FEW = 4  # An input with this few elements is a parameter, such as a speed or a scale.
_MOST_SETTINGS = 8
_LENGTHS = {"len", "lens", "length", "lengths"}
_TIED_WORDS = {"mask", "offsets", "position", *_LENGTHS}
# These inputs of GroupQueryAttention equal the total length of the cache, plus this offset.
_TOTALS = {"total_sequence_length": 0, "seqlens_k": -1}


class Input(NamedTuple):
    """An input of the model. `role` is its name in `Reference.roles`, or else its own name."""

    name: str
    role: str
    value: Value
    use: Use

    @property
    def words(self) -> set[str]:
        return set(re.split(r"[^a-z]+", re.sub(r"(?<=[a-z])(?=[A-Z])", "_", self.role).lower()))

    @property
    def is_tied(self) -> bool:
        """Whether the values are restricted, as those of indices, lengths and masks are."""
        use = self.use
        is_named_so = self.role in _TOTALS or self.words & _TIED_WORDS
        return bool(use.indexes or use.counts or use.is_size or use.categories or is_named_so)

    @property
    def settings(self) -> list[float]:
        """The values to try if this input is a switch, and otherwise an empty list."""
        use, dtype = self.use, self.value.dtype
        if self.value.type.size != 1 or use.indexes or use.counts or self.role in _TOTALS:
            return []
        if use.categories:
            return [*range(-1, min(use.categories, _MOST_SETTINGS))]
        if dtype.kind == "b" or use.is_flag:
            return [1, 0]
        if self.words & {"sr", "rate"} and dtype.kind != "f" and dtype.itemsize > 1:
            return [*_RATES]
        if use.is_size or self.words & _LENGTHS:
            return []
        near = sorted(use.choices)
        if near:
            near.append(near[-1] + 1)
        near += [limit + side for limit in sorted(use.limits) for side in (1, -1, 0)]
        with np.errstate(all="ignore"):
            held = np.array(near).astype(dtype).tolist()
        return list(dict.fromkeys(held))[:_MOST_SETTINGS]

    @property
    def compared_constants(self) -> Array:
        """The constants that the graph compares this input with, and their neighbours."""
        use, dtype = self.use, self.value.dtype
        if self.is_tied or self.settings or dtype.kind == "b":
            return np.array([], dtype)
        with np.errstate(all="ignore"):
            limits, choices = (np.array(sorted(x)).astype(dtype) for x in (use.limits, use.choices))
        if dtype.kind != "f":
            return np.concatenate([choices, limits, limits - 1, limits + 1])
        normal = limits[limits != 0]  # Runtimes may flush the neighbours of 0 to zero.
        neighbours = [np.nextafter(normal, dtype.type(side)) for side in (-np.inf, np.inf)]
        constants = np.concatenate([choices, limits, *neighbours])
        return constants[np.isfinite(constants)]


class CacheLengths(NamedTuple):
    """The length of a decoder's cache before and after the new tokens are appended."""

    past: Dim
    total: Dim


class ValueGenerator:
    """Fills the inputs of one sample with values.

    A higher `caution` gives values that more models accept. At 1 the floats are positive, and at 2
    the integers are also 0 or 1.
    """

    def __init__(
        self, random: Generator, sizes: Sizes, cache: CacheLengths, number: int, caution: int
    ) -> None:
        self._random, self._sizes, self._number, self._caution = random, sizes, number, caution
        self._past, self._total = (max(self._known([length]), default=0) for length in cache)

    def make(self, x: Input, setting: float | None) -> Array:
        """Return an array for an input. `setting` is the plan's value for it, if it is a switch."""
        use, words, dtype = x.use, x.words, x.value.dtype
        shape, counts, indexes = map(self._known, (x.value.shape, use.counts, use.indexes))
        if setting is not None:
            values = np.full(shape, setting)
        elif use.categories:
            values = self._random.integers(0 if self._caution else -1, use.categories, shape)
        elif x.role in _TOTALS:
            values = np.full(shape, self._total + _TOTALS[x.role])
        elif dtype.kind == "b" or "mask" in words or (use.is_flag and not use.indexes):
            # A mask over a cache decides where the new tokens go, so it cannot have padding.
            is_full = "mask" in words and self._past and shape[-1:] == [self._total]
            values = np.ones(shape) if is_full else self._mask(shape, padded="mask" in words)
        elif dtype.kind != "f" and "position" in words and shape:
            positions = self._past + np.arange(shape[-1])
            values = np.broadcast_to(positions % max(min(indexes, default=2**31), 1), shape)
        elif use.counts or (dtype.kind != "f" and words & _LENGTHS):
            values = self._lengths(shape, min(counts, default=self._longest()))
        elif dtype.kind != "f" and "offsets" in words and len(shape) == 1:
            values = np.arange(shape[0]) * self._longest() // max(shape[0], 1)
        elif indexes:
            end = 1 if self._caution > 1 else max(min(indexes), 1)
            values = self._random.integers(0, end, shape)
        elif dtype.kind == "f" and not use.is_size:
            values = self._floats(shape, is_image=not use.cache)
        else:
            values = self._integers(shape, dtype, use)
        return np.asarray(values).astype(dtype, order="C")

    def _known(self, shape: Sequence[Dim]) -> list[int]:
        """Evaluate dimensions for this sample, and leave out those that depend on data."""
        values = (dims.substitute(dim, self._sizes) for dim in shape)
        return [max(value, 0) for value in values if isinstance(value, int)]

    def _longest(self) -> int:
        return max(self._sizes.values(), default=1)

    def _mask(self, shape: list[int], padded: bool) -> Array:
        """Return random bools, or if `padded`, rows that are true up to a random length."""
        if np.prod(shape) <= 1:
            return np.full(shape, padded or self._number % 2 == 0)
        if not padded:
            return self._random.random(shape) < 0.6
        return np.arange(shape[-1]) < self._lengths([*shape[:-1], 1], shape[-1])

    def _lengths(self, shape: list[int], longest: int) -> Array:
        """Return lengths in descending order, of which the first is `longest`, as in a batch."""
        shortest = longest if self._caution else (longest + 1) // 2
        lengths = -np.sort(-self._random.integers(shortest, longest + 1, int(np.prod(shape))))
        lengths[:1] = longest
        return lengths.reshape(shape)

    def _floats(self, shape: list[int], is_image: bool) -> Array:
        if self._caution or (np.prod(shape) <= _FEW and len(shape) < 2):
            return self._random.uniform(0.5, 1, shape)
        noise = self._random.standard_normal(shape)
        if len(shape) != 4 or self._number % 2 or not is_image:
            return noise
        channels = 3 if shape[3] < shape[1] and shape[3] <= _FEW else 1
        return self._page(shape, channels) + noise / 20

    def _page(self, shape: list[int], channels: int) -> Array:
        """Draw lines of dark marks on a light ground, since detectors find nothing in noise."""
        height, width = (n for axis, n in enumerate(shape) if axis not in (0, channels))
        rows, columns = np.ogrid[:height, :width]
        marks = self._random.random((shape[0], height, width))[:, rows // 4, columns // 3] < 0.6
        inked = marks & (rows // 20 % 2 == 1) & (columns // 3 % 5 > 0)
        return np.expand_dims(np.where(inked, -0.8, 0.9), channels)

    def _integers(self, shape: list[int], dtype: DType, use: Use) -> Array:
        if self._caution > 1:
            return np.ones(shape)
        if len(use.choices) > 1 or (use.choices and not self._number):
            return self._random.choice(sorted(use.choices), shape)
        if dtype.itemsize == 1 and not (use.is_size or self._caution):
            return self._random.integers(np.iinfo(dtype).min, np.iinfo(dtype).max + 1, shape)
        return self._random.integers(1, 3 if self._caution else 8, shape)
