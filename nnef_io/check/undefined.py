"""Finds the made-up edges at which the reference runs, but has no answer to hold a file to."""

from __future__ import annotations

from contextlib import suppress

import numpy as np

from nnef_io.check.child import ConsumerError
from nnef_io.check.reference import Run
from nnef_io.check.trial import Trial
from nnef_io.weights.tensors import Array


def undefined_edges(trial: Trial) -> set[int]:
    """The edges at which it computes a new NaN on the way, or at which rounding decides its answer.

    A size of 1 often divides 0 by 0, and each runtime makes something else of that.
    """
    reference, edges = trial.reference, dict(list(enumerate(trial.samples))[trial.ordinary :])
    if not edges:
        return set()
    found = set()
    inner = sorted(reference.data_tensors().difference(reference.inputs, reference.outputs))
    with suppress(ConsumerError), reference.open([*inner, *reference.outputs]) as run:
        usual = _with_nan(run, trial.samples[trial.ordinary - 1])
        found |= {i for i, sample in edges.items() if not _with_nan(run, sample) <= usual}
    if not reference.is_quantized:
        with suppress(ConsumerError), reference.open_disturbed(reference.outputs) as run:
            found |= {i for i, sample in edges.items() if trial.wrong_outputs(i, run(sample))}
    return found


def _with_nan(run: Run, sample: dict[str, Array]) -> set[int]:
    results = enumerate(run(sample))
    return {i for i, y in results if isinstance(y, np.ndarray) and (y != y).any()}
