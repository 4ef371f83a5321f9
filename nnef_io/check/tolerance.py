"""Decides whether a tensor agrees with the expected one, within a tolerance.

A float agrees when `|got - expected| <= atol + rtol * |expected|`. An element near zero is often a
small sum of large terms, so the default `atol` is `rtol` times the *scale* of the element: the
typical magnitude of the elements that are like it. Large elements of another kind, such as masked
logits or box coordinates beside scores, must not raise that scale.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from numbers import Real

import numpy as np

from nnef_io.check.report import Row
from nnef_io.errors import UsageError
from nnef_io.ir.types import F16, show_shape, type_name
from nnef_io.weights.tensors import Array

Pair = tuple[Array, Array]
"""What the file computed for one sample, and what was expected."""

_RTOL, _HALF_RTOL = 1e-3, 1e-2
_FLOOR = 1e-6  # tract's sigmoid and tanh stop this far from their limits
_FEWEST_IN_SLICE = 3  # Fewer elements can all be near zero by chance.
_ROUNDING_NOISE = 4e-6  # A slice this much smaller than the rest may be only rounding noise.


@dataclass(frozen=True)
class Tolerance:
    """The limits that the user gave. None stands for the default."""

    rtol: float | None = None
    atol: float | None = None
    half: bool = False  # whether the model computes anything in f16

    def __post_init__(self) -> None:
        for name, limit in ("rtol", self.rtol), ("atol", self.atol):
            if limit is not None and not (isinstance(limit, Real) and 0 <= limit < math.inf):
                raise UsageError(f"{name} must be a number from 0 up, not {limit!r}")

    @property
    def is_default(self) -> bool:
        return self.rtol is None and self.atol is None

    def limits(self, pairs: Sequence[Pair]) -> tuple[float, list[Array]]:
        """Return the `rtol` for a float tensor, and for each sample the `atol` of its elements."""
        rtol = self.rtol
        if rtol is None:
            rtol = _HALF_RTOL if self.half or pairs[0][1].dtype == F16 else _RTOL
        if self.atol is not None:
            return rtol, [np.array(self.atol) for _ in pairs]
        sizes = [_magnitudes(want) for _, want in pairs]
        largest = max(x.max(initial=0) for x in sizes)
        floor = min(_FLOOR, largest / 10) if largest else _FLOOR
        changed = [got != want for got, want in pairs]
        return rtol, [rtol * scale + floor for scale in _scales(sizes, changed)]


def _magnitudes(x: Array) -> Array:
    return np.abs(np.where(np.isfinite(x), x, 0).astype(np.float64))


def _scales(sizes: Sequence[Array], changed: Sequence[Array]) -> list[Array]:
    """Return the scale of each element, for each sample.

    It is the tensor's typical magnitude, but no more than the largest magnitude in any slice that
    the element lies in. A column of scores thus has its own scale beside columns of coordinates.
    """
    overall = _typical(_joined(sizes), _joined(changed))
    typical = [max(overall, _typical(x, mask)) for x, mask in zip(sizes, changed, strict=True)]
    scales = [np.array(size) for size in typical]
    for axis in range(min(x.ndim for x in sizes)):
        is_fixed = len({(x.ndim, x.shape[axis]) for x in sizes}) == 1
        groups = [range(len(sizes))] if is_fixed else [[i] for i in range(len(sizes))]
        for group in groups:
            largest = _largest_in_slices([sizes[i] for i in group], axis)
            for i in group:
                cap = np.where(largest > _ROUNDING_NOISE * typical[i], largest, math.inf)
                scales[i] = np.minimum(scales[i], cap)
    return scales


def _largest_in_slices(sizes: Sequence[Array], axis: int) -> Array:
    """Return the maximum at each index of an axis, or infinity if the slices are too small."""
    count = sizes[0].shape[axis]
    if count < 2 or sum(x.size for x in sizes) < _FEWEST_IN_SLICE * count:
        return np.array(math.inf)
    others = tuple(other for other in range(sizes[0].ndim) if other != axis)
    return np.max([x.max(others, keepdims=True, initial=0) for x in sizes], 0)


def _typical(sizes: Array, changed: Array) -> float:
    """Return the median of the non-zero magnitudes, leaving out a mask's fill values.

    A fill value is equal on both sides, so it is not among the `changed` elements. An additive mask
    may be among them, but it forms a tight cluster far above all other elements.
    """
    largest, counted = sizes.max(initial=0), sizes > 0
    below_cluster = sizes < largest / 4
    if 0 < sizes.max(initial=0, where=below_cluster) < largest / 64:
        counted = counted & below_cluster
    parts = sizes[counted], sizes[counted & changed]
    return min((float(np.median(part)) for part in parts if part.size), default=0.0)


def compare(name: str, pairs: Sequence[Pair], tolerance: Tolerance) -> Row:
    """Compare one tensor over all samples, and return its row of the report."""
    for number, (got, want) in enumerate(pairs, 1):
        if (got.dtype, got.shape) != (want.dtype, want.shape):
            detail = f"{described(got)} instead of {described(want)}"
            return Row(name, "differs", detail=detail, samples=(number,))
    got, want = (_joined(side) for side in zip(*pairs, strict=True))
    finite = np.isfinite(want)
    wrong = (got != want) & ~(np.isnan(got) & np.isnan(want))
    if not finite.any():
        return _with_wrong(Row(name, "no numbers"), wrong, pairs)
    expected = np.where(finite, want, 0).astype(np.float64)
    with np.errstate(all="ignore"):
        errors = np.abs(np.where(finite, got, 0) - expected)
        errors = np.nan_to_num(errors, nan=math.inf, posinf=math.inf)
        if want.dtype.kind == "f":
            rtol, atols = tolerance.limits(pairs)
            shapes = (want.shape for _, want in pairs)
            atol = _joined(list(map(np.broadcast_to, atols, shapes)))
            wrong = (wrong & ~finite) | (errors > atol + rtol * np.abs(expected))
            sizes = np.abs(expected) + (atol / rtol if rtol else 0)
        else:  # Two large integers that differ can be the same in f64.
            errors, sizes = np.maximum(errors, wrong), np.maximum(np.abs(expected), 1)
        relative = np.where(errors > 0, errors / sizes, 0).max()
    return _with_wrong(Row(name, "ok", float(errors.max()), float(relative)), wrong, pairs)


def _with_wrong(row: Row, wrong: Array, pairs: Sequence[Pair]) -> Row:
    """Mark a row as differing if any element is wrong, and say how many are, and where."""
    parts = np.split(wrong, np.cumsum([want.size for _, want in pairs])[:-1])
    numbers = tuple(number for number, part in enumerate(parts, 1) if part.any())
    if not numbers:
        return row
    detail = f"{np.count_nonzero(wrong):,} of {wrong.size:,} elements"
    if len(numbers) < len(parts):
        noun = "samples" if len(numbers) > 1 else "sample"
        detail += f", in {noun} {', '.join(map(str, numbers))}"
    return replace(row, verdict="differs", detail=detail, samples=numbers)


def _joined(arrays: Sequence[Array]) -> Array:
    return np.concatenate([np.reshape(x, -1) for x in arrays])


def described(x: Array) -> str:
    """Format an array's dtype and shape, as in `f32[1, 3]`."""
    return type_name(x.dtype) + show_shape(x.shape)
