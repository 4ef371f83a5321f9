"""Whether two results agree."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass
from numbers import Real
from typing import Any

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
    if want.dtype.kind != "f":
        return _exactly(name, got, want)
    finite = np.isfinite(want)
    strays = np.count_nonzero(~finite & (got != want) & ~(np.isnan(got) & np.isnan(want)))
    if not finite.any():
        return (
            Row(name, "differs", detail=_count(strays, want)) if strays else Row(name, "no numbers")
        )
    expected = want[finite].astype(np.float64)
    sizes = np.abs(expected)
    rtol, atol = tolerance.limits(sizes, want.dtype == F16)
    with np.errstate(all="ignore"):
        errors = np.nan_to_num(np.abs(got[finite] - expected), nan=math.inf, posinf=math.inf)
        wrong = strays + np.count_nonzero(errors > atol + rtol * sizes)
        scales = sizes + (atol / rtol if rtol else 0)
        relative = np.where(errors > 0, errors / scales, 0).max()
    largest = float(errors.max()), float(relative)
    return Row(name, "differs" if wrong else "ok", *largest, _count(wrong, want))


def _exactly(name: str, got: Array, want: Array) -> Row:
    if not want.size:
        return Row(name, "no numbers")
    wrong = got != want
    if not wrong.any():
        return Row(name, "ok", 0.0, 0.0)
    expected = want[wrong].astype(np.float64)
    errors = np.maximum(np.abs(got[wrong] - expected), 1)
    relative = (errors / np.maximum(np.abs(expected), 1)).max()
    return Row(name, "differs", float(errors.max()), float(relative), _count(len(errors), want))


def _count(wrong: int | np.integer[Any], want: Array) -> str:
    return f"{wrong:,} of {want.size:,} items" if wrong else ""


def described(x: Array) -> str:
    return type_name(x.dtype) + show_shape(x.shape)
