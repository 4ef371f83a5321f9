"""Makes a sample with missing values (NaN), for a model that is built to handle them."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence

import numpy as np

from nnef_io.check.child import ConsumerError, HangError
from nnef_io.check.reference import Reference, Run
from nnef_io.check.steps import Step
from nnef_io.weights.tensors import Array

_SHARE = 0.3  # of the elements that go missing
_MOST_COLUMNS = 64

# These operators give a well-defined result for NaN, and do not pass it on.
_HANDLERS = {
    "Imputer", "IsNaN", "TreeEnsemble", "TreeEnsembleClassifier", "TreeEnsembleRegressor",
    "tract_core_is_nan",
}  # fmt: skip


def with_missing_values(
    reference: Reference, run: Run, base: Mapping[str, Array], expected: Sequence[Array]
) -> dict[str, Array] | None:
    """Return a copy of a sample with NaN wherever the model handles it, or None if it never does.

    A model handles NaN in an input if it tests for it, and no NaN reaches an output. A pipeline
    may fill in only some columns of a table, so those are tried one by one if need be.
    """
    outputs = zip(reference.outputs, expected, strict=True)
    floats = {name for name, y in outputs if y.dtype.kind == "f"}
    random, sample = np.random.default_rng(0), dict(base)

    def attempt(name: str, holes: Array) -> bool:
        changed = sample | {name: np.where(holes, np.nan, sample[name]).astype(base[name].dtype)}
        try:
            is_handled = not any(np.isnan(y).any() for y in run(changed))
        except HangError:
            raise
        except ConsumerError:
            return False
        if is_handled:
            sample.update(changed)
        return is_handled

    if not any(map(_handles_nan, reference.steps)):
        return None
    for name, x in base.items():
        if x.dtype.kind != "f" or not x.size:
            continue
        is_tested, reached = _follow_nan(reference.steps, name)
        reached &= set(reference.outputs)
        # An integer output cannot show that NaN has reached it, as after an ArgMax.
        if not is_tested or (reached and reached.isdisjoint(floats)):
            continue
        holes = np.array(random.random(x.shape) < _SHARE)
        holes.flat[0] = True
        if not attempt(name, holes) and x.ndim == 2 and x.shape[1] <= _MOST_COLUMNS:
            holes[0] = True
            for column in np.eye(x.shape[1], dtype=bool):
                attempt(name, holes & column)
    return sample if any(sample[name] is not base[name] for name in base) else None


def _handles_nan(step: Step) -> bool:
    is_equality = step.operator in ("Equal", "eq", "ne")
    compares_with_itself = is_equality and len(step.inputs) == 2 and len({*step.inputs}) == 1
    return step.operator in _HANDLERS or compares_with_itself


def _follow_nan(steps: Iterable[Step], source: str) -> tuple[bool, set[str]]:
    """Return whether the model tests an input for NaN, and the tensors that its NaN may reach."""
    reached, flags, is_tested = {source}, set[str](), False
    for step in steps:
        is_reached = not reached.isdisjoint(step.inputs)
        if is_reached and _handles_nan(step):
            flags.update(step.outputs)
            is_tested = True
        elif step.operator in ("Where", "select") and not flags.isdisjoint(step.inputs[:1]):
            continue
        elif is_reached and not step.reads_only_shape:
            reached.update(step.outputs)
        elif not flags.isdisjoint(step.inputs):
            flags.update(step.outputs)
    return is_tested, reached
