"""Collects the cases of a check: samples, each with the outputs that the reference gives for it."""

from __future__ import annotations

import re
from collections.abc import Iterable, Sequence
from contextlib import suppress
from typing import Literal, NamedTuple

import numpy as np

from nnef_io.check.child import ConsumerError, HangError
from nnef_io.check.inputs.generate import SAMPLES, Attempt, InputGenerator
from nnef_io.check.inputs.missing import with_missing_values
from nnef_io.check.inputs.thresholds import on_thresholds
from nnef_io.check.reference import Reference, Run, Sample
from nnef_io.check.steps import computed_from
from nnef_io.check.tolerance import described
from nnef_io.weights.tensors import Array

CaseKind = Literal["ordinary", "missing values", "empty cache", "edge", "on thresholds"]

_MOST_LISTED = 8


class Case(NamedTuple):
    """A sample with the reference's answer. `reruns` has the other answers of a random model."""

    sample: Sample
    expected: Sequence[Array]
    kind: CaseKind = "ordinary"
    reruns: Sequence[Sequence[Array]] = ()

    @property
    def is_edge(self) -> bool:
        """Whether the sample is so unusual that the reference's answer may mean nothing."""
        return self.kind not in ("ordinary", "missing values")

    @property
    def may_raise(self) -> bool:
        """Whether the file may reject the sample: true of any edge case but an empty cache."""
        return self.is_edge and self.kind != "empty cache"

    def __str__(self) -> str:
        is_obvious = self.kind in ("ordinary", "edge", "empty cache")
        return summary(self.sample) + ("" if is_obvious else f" ({self.kind})")


def generated_cases(reference: Reference, run: Run, generator: InputGenerator) -> list[Case]:
    """Make up samples that the reference accepts. Raises `ConsumerError` if it accepts none."""
    cases: list[Case] = []
    rejections: list[str] = []

    def add_best(attempts: Iterable[Attempt], kind: CaseKind) -> None:
        """Add the attempt with the fewest useless outputs, which are empty or hold NaN."""
        best, most_useless = None, len(reference.outputs) - (kind != "ordinary")
        for attempt in attempts:
            try:
                expected = run(attempt.sample)
            except HangError:
                raise
            except ConsumerError as error:
                rejections.append(f"({summary(attempt.sample)}): {error}")
                continue
            useless = sum(bool(not np.size(y) or np.isnan(y).any()) for y in expected)
            if useless <= most_useless:
                best, most_useless = (attempt, expected), useless - 1
            if not useless:
                break
        if best:
            generator.accepted.append(best[0].plan)
            cases.append(Case(best[0].sample, best[1], kind))

    for number in range(SAMPLES if reference.inputs else 1):
        add_best(generator.attempts(number), "ordinary")
    if not cases:
        raise ConsumerError(rejections[0])
    last, plan = cases[-1], generator.accepted[-1]
    with suppress(HangError):  # A reference that hangs on an unusual sample has rejected it.
        for edge in generator.edges():
            add_best(edge.attempts, "empty cache" if edge.is_first_step else "edge")
        samples = generator.on_constants(last.sample)
        with suppress(ConsumerError):
            samples += on_thresholds(reference, last.sample)
        for sample in samples:
            add_best([Attempt(plan, sample)], "on thresholds")
        # Values around the thresholds lead to more of a tree's nodes than noise does.
        base = cases[-1] if cases[-1].kind == "on thresholds" else last
        if missing := with_missing_values(reference, run, base.sample, base.expected):
            add_best([Attempt(plan, missing)], "missing values")
    return cases


def undefined_edges(reference: Reference, cases: Sequence[Case]) -> set[int]:
    """Return the positions of the edge cases for which the reference has a new intermediate NaN.

    A dimension of 1 often makes a model divide 0 by 0, and runtimes differ in what follows.
    """
    edges = [i for i, case in enumerate(cases) if case.is_edge]
    ordinary = [case for case in cases if case.kind == "ordinary"]
    if not (edges and ordinary):
        return set()
    data = computed_from(reference.steps, reference.inputs, through_shapes=True)
    inner = sorted(data.difference(reference.inputs, reference.outputs))
    with suppress(ConsumerError), reference.open([*inner, *reference.outputs]) as run:
        usual = _tensors_with_nan(run, ordinary[-1].sample)
        return {i for i in edges if not _tensors_with_nan(run, cases[i].sample) <= usual}
    return set()


def _tensors_with_nan(run: Run, sample: Sample) -> set[int]:
    results = enumerate(run(sample))
    return {i for i, y in results if isinstance(y, np.ndarray) and (y != y).any()}


def summary(sample: Sample) -> str:
    """Describe each input of a sample by its type, or by its value if it is one number."""
    parts = [
        f"{name} = {x.item():g}" if x.size == 1 else f"{name} {described(x)}"
        for name, x in sample.items()
    ]
    if len(parts) > _MOST_LISTED:  # One of a language model's numbered caches stands for all.
        stems = [re.sub(r"\d+", "", name) for name in sample]
        parts = [parts[stems.index(stem)] for stem in dict.fromkeys(stems)]
        if len(parts) < len(sample):
            parts.append(f"and {len(sample) - len(parts)} more")
    return ", ".join(parts) or "no inputs"
