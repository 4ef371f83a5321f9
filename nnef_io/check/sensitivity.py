"""Tells amplified rounding from a fault.

Two right runtimes differ in the last bits of a sum. A deep model makes more of that, and a
quantizer a whole level. The reference shows how much, when it is run with such errors on purpose.
"""

from __future__ import annotations

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from nnef_io.check.reference import Run
from nnef_io.weights.tensors import Array

_MOST_RUNS = 16  # each rounds an item at the edge of a level the other way with a chance of half
_MARGIN = 2
_LARGEST_SHARE = 0.5  # beyond which nothing is left to compare


class Distance(NamedTuple):
    """From the right answer: as a `share` of its norm, and in the item that is `furthest` off."""

    share: float = 0
    furthest: float = 0


class Sensitivity(NamedTuple):
    """How far the file's answer is off, and how far the reference's own has moved."""

    error: Distance
    moved: Distance = Distance()

    @property
    def is_covered(self) -> bool:
        return all(a <= _MARGIN * b for a, b in zip(self.error, self.moved, strict=True))

    @property
    def is_rounding(self) -> bool:
        return self.is_covered and self.error.share < _LARGEST_SHARE


def sensitivities(
    perturbed: Run, sample: Mapping[str, Array], pairs: Mapping[int, tuple[Array, Array]]
) -> dict[int, Sensitivity]:
    """For the results at these positions, from what the file gave and what was expected."""
    found = {i: Sensitivity(_distance(got, want)) for i, (got, want) in pairs.items()}
    for _ in range(_MOST_RUNS):
        if all(sensitivity.is_covered for sensitivity in found.values()):
            break
        results = perturbed(sample)
        for i, (_, want) in pairs.items():
            moved = np.fmax(found[i].moved, _distance(results[i], want))
            found[i] = found[i]._replace(moved=Distance(*moved.tolist()))
    return found


def _distance(got: Array, want: Array) -> Distance:
    """NaN unless the shapes, the NaNs and the infinities are the same."""
    finite = np.isfinite(want)
    if got.shape != want.shape or not np.array_equal(got[~finite], want[~finite], equal_nan=True):
        return Distance(np.nan, np.nan)
    expected = want[finite].astype(np.float64)
    errors = np.abs(got[finite] - expected)
    share = np.linalg.norm(errors) / (np.linalg.norm(expected) or 1)
    return Distance(float(share), float(errors.max(initial=0)))
