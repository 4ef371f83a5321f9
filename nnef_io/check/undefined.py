"""Finds the made-up edges at which the reference runs, but has no answer to hold a file to."""

from __future__ import annotations

from contextlib import suppress

import numpy as np

from nnef_io.check.child import ConsumerError
from nnef_io.check.reference import Run
from nnef_io.check.trial import Trial
from nnef_io.weights.tensors import Array


def undefined_edges(trial: Trial) -> set[int]:
    """Those at which it computes a NaN on the way that it does not for an ordinary sample.

    A size of 1 often divides 0 by 0, and each runtime makes something else of that.
    """
    reference, edges = trial.reference, range(trial.ordinary, len(trial.samples))
    inner = sorted(reference.data_tensors().difference(reference.inputs, reference.outputs))
    if edges:
        with suppress(ConsumerError), reference.open([*inner, *reference.outputs]) as run:
            usual = _with_nan(run, trial.samples[trial.ordinary - 1])
            return {i for i in edges if not _with_nan(run, trial.samples[i]) <= usual}
    return set()


def _with_nan(run: Run, sample: dict[str, Array]) -> set[int]:
    results = enumerate(run(sample))
    return {i for i, y in results if isinstance(y, np.ndarray) and (y != y).any()}
