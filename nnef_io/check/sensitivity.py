"""Tells amplified rounding from a fault.

Two correct runtimes differ in the last bits of a sum. A deep model amplifies that, and a quantizer
can turn it into a whole step. To see by how much, the reference is run with such errors added on
purpose. A difference counts as rounding if the reference's own answer moves about as far.
"""

from __future__ import annotations

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from nnef_io.check.reference import Run, Sample
from nnef_io.check.tolerance import Pair, Tolerance
from nnef_io.weights.tensors import Array

_MOST_RUNS = 16  # Each run flips a borderline quantized value with a chance of one half.
_MARGIN = 2
_LARGEST_SHARE = 0.5  # An output that moves by more than this share has nothing left to compare.


class Distance(NamedTuple):
    """How far an answer is from the expected one: as a share of its norm, and in the worst element.

    For labels (bools and wide integers), `share` is the share that differ. `worst` is the share of
    the file's wrong labels that also change in the perturbed reference.
    """

    share: float = 0
    worst: float = 0


class TensorSensitivity(NamedTuple):
    """The `error` of the file's answer, and how far the reference's own answer has `moved`."""

    error: Distance
    moved: Distance = Distance()

    @property
    def is_covered(self) -> bool:
        """Whether the reference moves about as far as the file is off."""
        return all(a <= _MARGIN * b for a, b in zip(self.error, self.moved, strict=True))

    @property
    def is_rounding(self) -> bool:
        return self.is_covered and self.error.share < _LARGEST_SHARE


def sensitivities(
    perturbed: Run, sample: Sample, pairs: Mapping[int, Pair], tolerance: Tolerance | None
) -> dict[int, TensorSensitivity]:
    """Measure the sensitivity of the results of `perturbed` whose positions are keys of `pairs`.

    With a `tolerance`, each element's error is divided by its own limit, so that large elements
    cannot hide small ones. A quantized model passes None, since its errors are whole steps.
    """
    gauges = {i: _Gauge(got, want, tolerance) for i, (got, want) in pairs.items()}
    for _ in range(_MOST_RUNS):
        if all(gauge.sensitivity.is_covered for gauge in gauges.values()):
            break
        results = perturbed(sample)
        for i, gauge in gauges.items():
            gauge.observe(results[i])
    return {i: gauge.sensitivity for i, gauge in gauges.items()}


class _Gauge:
    """Tracks how far one tensor of the reference moves over several perturbed runs."""

    def __init__(self, got: Array, want: Array, tolerance: Tolerance | None) -> None:
        self._got, self._want = got, want
        is_quantized = want.dtype.kind in "iu" and want.itemsize <= 2
        self._is_label = want.dtype.kind != "f" and not is_quantized
        self._ever_moved = np.zeros(want.shape, bool)
        self._limits = np.ones(want.shape)
        if tolerance and want.dtype.kind == "f" and got.shape == want.shape:
            rtol, (atol,) = Tolerance(half=tolerance.half).limits([(got, want)])
            self._limits = np.array(atol + rtol * np.abs(want, dtype=np.float64))
        error = self._distance(got)
        self.sensitivity = TensorSensitivity(error._replace(worst=1) if self._is_label else error)

    def observe(self, result: Array) -> None:
        distance = self._distance(result)
        if self._is_label and result.shape == self._want.shape == self._got.shape:
            self._ever_moved |= result != self._want
            distance = distance._replace(worst=self._ever_moved[self._got != self._want].mean())
        moved = Distance(*np.fmax(self.sensitivity.moved, distance).tolist())
        self.sensitivity = self.sensitivity._replace(moved=moved)

    def _distance(self, result: Array) -> Distance:
        """Return NaN, which nothing covers, if the shapes, NaNs or infinities differ."""
        want, finite = self._want, np.isfinite(self._want)
        if result.shape != want.shape:
            return Distance(np.nan, np.nan)
        if not np.array_equal(result[~finite], want[~finite], equal_nan=True):
            return Distance(np.nan, np.nan)
        if self._is_label:
            return Distance(np.count_nonzero(result != want) / max(want.size, 1))
        expected = want[finite].astype(np.float64)
        errors = np.abs(result[finite] - expected)
        share = np.linalg.norm(errors) / (np.linalg.norm(expected) or 1)
        return Distance(float(share), float((errors / self._limits[finite]).max(initial=0)))
