"""Finds the made-up edges at which the reference runs, but has no answer to hold a file to."""

from __future__ import annotations

from contextlib import suppress

import numpy as np

from nnef_io.check.child import ConsumerError
from nnef_io.check.comparison import Comparison
from nnef_io.check.reference import Run
from nnef_io.weights.tensors import Array


def undefined_edges(comparison: Comparison) -> set[int]:
    """Those at which it computes a NaN on the way that it does not for an ordinary sample.

    A size of 1 often divides 0 by 0, and each runtime makes something else of that.
    """
    reference, edges = comparison.reference, range(comparison.ordinary, len(comparison.samples))
    inner = sorted(reference.data_tensors().difference(reference.inputs, reference.outputs))
    if edges:
        with suppress(ConsumerError), reference.open([*inner, *reference.outputs]) as run:
            usual = _with_nan(run, comparison.samples[comparison.ordinary - 1])
            return {i for i in edges if not _with_nan(run, comparison.samples[i]) <= usual}
    return set()


def _with_nan(run: Run, sample: dict[str, Array]) -> set[int]:
    results = enumerate(run(sample))
    return {i for i, y in results if isinstance(y, np.ndarray) and (y != y).any()}
