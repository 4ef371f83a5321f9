"""Whether two results agree."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass
from numbers import Real

import numpy as np

from nnef_io.check.report import Row
from nnef_io.errors import UsageError
from nnef_io.ir.types import F16, show_shape, type_name
from nnef_io.weights.tensors import Array

_RTOL, _HALF_RTOL = 1e-3, 1e-2
_FLOOR = 1e-6  # tract's sigmoid and tanh stop this far from their limits


@dataclass(frozen=True)
class Tolerance:
    """Items agree within `atol + rtol * |expected|`. None stands for the default."""

    rtol: float | None = None
    atol: float | None = None
    half: bool = False  # whether the model computes anything in half precision

    def __post_init__(self) -> None:
        for name, limit in ("rtol", self.rtol), ("atol", self.atol):
            if limit is not None and not (isinstance(limit, Real) and 0 <= limit < math.inf):
                raise UsageError(f"{name} must be a number from 0 up, not {limit!r}")

    def limits(self, sizes: Array, half: bool) -> tuple[float, float]:
        """For these magnitudes. By default an item near zero counts as one of typical size."""
        rtol = (_HALF_RTOL if half or self.half else _RTOL) if self.rtol is None else self.rtol
        if self.atol is not None:
            return rtol, self.atol
        nonzero = sizes[sizes > 0]
        if not nonzero.size:
            return rtol, _FLOOR
        return rtol, rtol * float(np.median(nonzero)) + min(_FLOOR, float(nonzero.max()) / 10)


def compare(name: str, pairs: Sequence[tuple[Array, Array]], tolerance: Tolerance) -> Row:
    """One tensor's row, from what the file gave and what was expected for each sample."""
    for got, want in pairs:
        if (got.dtype, got.shape) != (want.dtype, want.shape):
            return Row(name, "differs", detail=f"{described(got)} instead of {described(want)}")
    got, want = (np.concatenate([pair[side].reshape(-1) for pair in pairs]) for side in (0, 1))
    counts = [want.size for _, want in pairs]
    if want.dtype.kind != "f":
        return _exactly(name, got, want, counts)
    finite = np.isfinite(want)
    strays = ~finite & (got != want) & ~(np.isnan(got) & np.isnan(want))
    if not finite.any():
        return Row(name, "differs" if strays.any() else "no numbers", detail=_count(strays, counts))
    expected = np.where(finite, want, 0).astype(np.float64)
    sizes, half = np.abs(expected), want.dtype == F16
    rtol, least = tolerance.limits(sizes, half)
    parts = np.split(sizes, np.cumsum(counts)[:-1])
    own = [tolerance.limits(part, half)[1] if part.any() else 0 for part in parts]
    atol = np.repeat(np.maximum(own, least), counts)  # a sample of large items has its own
    with np.errstate(all="ignore"):
        errors = np.abs(np.where(finite, got, 0) - expected)
        errors = np.nan_to_num(errors, nan=math.inf, posinf=math.inf)
        wrong = strays | (errors > atol + rtol * sizes)
        scales = sizes + (atol / rtol if rtol else 0)
        relative = np.where(errors > 0, errors / scales, 0).max()
    largest = float(errors.max()), float(relative)
    return Row(name, "differs" if wrong.any() else "ok", *largest, _count(wrong, counts))


def _exactly(name: str, got: Array, want: Array, counts: Sequence[int]) -> Row:
    if not want.size:
        return Row(name, "no numbers")
    wrong = got != want
    if not wrong.any():
        return Row(name, "ok", 0.0, 0.0)
    expected = want[wrong].astype(np.float64)
    errors = np.maximum(np.abs(got[wrong] - expected), 1)
    relative = (errors / np.maximum(np.abs(expected), 1)).max()
    return Row(name, "differs", float(errors.max()), float(relative), _count(wrong, counts))


def _count(wrong: Array, counts: Sequence[int]) -> str:
    """How many items are wrong, and in which samples unless it is all of them."""
    parts = np.split(wrong, np.cumsum(counts)[:-1])
    numbers = [str(number) for number, part in enumerate(parts, 1) if part.any()]
    place = f", in sample{'s' * (len(numbers) > 1)} {', '.join(numbers)}"
    text = f"{np.count_nonzero(wrong):,} of {wrong.size:,} items"
    return text + place * (len(numbers) < len(parts)) if numbers else ""


def described(x: Array) -> str:
    return type_name(x.dtype) + show_shape(x.shape)
