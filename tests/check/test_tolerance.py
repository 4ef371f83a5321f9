import math

import numpy as np
import pytest

from nnef_io.check.report import Row
from nnef_io.check.tolerance import Tolerance, compare
from nnef_io.errors import UsageError

NAN, INF = math.nan, math.inf


def row(got, want, dtype="f4", **limits):
    return compare("y", [(np.array(got, dtype), np.array(want, dtype))], Tolerance(**limits))


@pytest.mark.parametrize(
    ("got", "want", "verdict"),
    [
        ([1.0005, 1e-4], [1, 0], "ok"),
        ([1.01, 2], [1, 2], "differs"),
        ([2e-9, 4e-9], [1e-9, 2e-9], "differs"),
        ([1.1, 1, 1, -1e9], [1, 1, 1, -1e9], "differs"),
        ([NAN, INF, 1], [NAN, INF, 1], "ok"),
        ([NAN, 1], [2, 1], "differs"),
        ([2, 1], [NAN, 1], "differs"),
        ([-INF, 1], [INF, 1], "differs"),
        ([NAN, INF], [NAN, INF], "no numbers"),
        ([1], [NAN], "differs"),
        ([], [], "no numbers"),
        ([[1]], [1], "differs"),
        ([0, 0], [0, 0], "ok"),
    ],
)
def test_verdicts(got, want, verdict):
    assert row(got, want).verdict == verdict


def test_integers_must_be_equal_whatever_the_tolerance():
    assert row([2**60 + 1, 5], [2**60, 5], "i8", rtol=1, atol=9).detail == "1 of 2 elements"


def test_errors_and_limits():
    found = row([2.5, 100], [2, 101], rtol=0.3, atol=0)
    assert found == Row("y", "ok", 1.0, 0.25)
    assert row([2.5], [2], rtol=0.2, atol=0).verdict == "differs"
    assert row([2.5], [2], rtol=0, atol=0.5).verdict == "ok"


@pytest.mark.parametrize("limit", [-1, NAN, INF, "1"])
def test_a_bad_limit_is_a_usage_error(limit):
    with pytest.raises(UsageError, match="rtol"):
        Tolerance(rtol=limit)


@pytest.mark.parametrize("fill", [-1e4, -1e6, -1e9, -3e38])
@pytest.mark.parametrize("is_added", [False, True])
def test_a_mask_does_not_hide_wrong_logits(fill, is_added):
    random = np.random.default_rng(0)
    logits, masked = random.normal(size=(8, 10)), random.random((8, 10)) < 0.8

    def output(error):
        return np.where(masked, fill + (logits + error if is_added else 0), logits + error)

    assert row(output(0.05), output(0)).verdict == "differs"
    assert row(output(1e-5), output(0)).verdict == "ok"


@pytest.mark.parametrize("transposed", [False, True])
@pytest.mark.parametrize("side", [640, 1e5])
def test_coordinates_do_not_hide_wrong_scores(transposed, side):
    want = np.random.default_rng(0).random((6, 5)) * [side, side, side, side, 1]
    rounded, wrong = want * (1 + 1e-5), want * (1 + 1e-5) + [0, 0, 0, 0, 0.01]
    if transposed:
        want, rounded, wrong = want.T, rounded.T, wrong.T
    assert (row(rounded, want).verdict, row(wrong, want).verdict) == ("ok", "differs")


def test_a_column_that_is_zero_but_for_rounding_agrees():
    want = np.random.default_rng(0).normal(size=(6, 3)) * [100, 100, 1e-5]
    assert row(want * (1 + 1e-6) + [0, 0, 1e-4], want).verdict == "ok"
