"""Finds the outputs of a model that are random, and compares them as far as that is possible."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from nnef_io.check.cases import Case
from nnef_io.check.reference import Run
from nnef_io.check.report import Row
from nnef_io.check.tolerance import described
from nnef_io.weights.tensors import Array

_RERUNS = 3
_MARGIN = 4  # The file may be this many times as far from an answer as a rerun is.
_FEWEST_ELEMENTS = 16  # With fewer random elements, chance alone can pass that margin.


def with_reruns(run: Run, case: Case) -> Case:
    """Run the reference on a case again, and keep the answers that differ from the first."""
    answers = (run(case.sample) for _ in range(_RERUNS))
    return case._replace(reruns=[x for x in answers if not all(map(_same, x, case.expected))])


def is_random(cases: Sequence[Case], position: int) -> bool:
    pairs = ((again[position], case.expected[position]) for case in cases for again in case.reruns)
    return not all(_same(a, b) for a, b in pairs)


def compare_random(
    name: str, position: int, results: Sequence[Array], cases: Sequence[Case]
) -> Row:
    """Return the row of a random output, which differs if it is far outside the model's noise."""
    error = noise = 0.0
    varying = 0
    for got, case in zip(results, cases, strict=True):
        want, reruns = case.expected[position], [again[position] for again in case.reruns]
        if (got.dtype, got.ndim) != (want.dtype, want.ndim):
            return Row(name, "differs", detail=f"{described(got)} instead of {described(want)}")
        if all(y.shape == want.shape for y in (got, *reruns)):  # A length can be random too.
            error += _squared_distance(got, want)
            noise += max((_squared_distance(y, want) for y in reruns), default=0)
            varying += max((int(np.count_nonzero(y != want)) for y in reruns), default=0)
    if varying >= _FEWEST_ELEMENTS and noise and error > _MARGIN**2 * noise:
        detail = f"{(error / noise) ** 0.5:,.0f} times as far as two runs of the model are apart"
        return Row(name, "differs", detail=detail)
    return Row(name, "random")


def _same(a: Array, b: Array) -> bool:
    return np.array_equal(a, b, equal_nan=True)


def _squared_distance(got: Array, want: Array) -> float:
    finite = np.isfinite(want)
    with np.errstate(all="ignore"):
        squares = np.square(got[finite].astype(np.float64) - want[finite])
    return float(np.nan_to_num(squares.sum(), nan=np.inf, posinf=np.inf))
