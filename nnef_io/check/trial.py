"""Samples with their right answers, on which any NNEF file of the model can be tried."""

from __future__ import annotations

import re
from collections.abc import Collection, Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import NamedTuple

import numpy as np

from nnef_io.check.child import ConsumerError, HangError
from nnef_io.check.compare import Tolerance, compare, described
from nnef_io.check.inputs.generate import SAMPLES, Attempt, Inventor
from nnef_io.check.judges import KHRONOS, Judge
from nnef_io.check.reference import Reference, Run
from nnef_io.check.report import Row
from nnef_io.check.spread import Spread, spreads
from nnef_io.weights.tensors import Array

Results = Sequence[Sequence[Array]]
"""The outputs for each sample."""

_REPEATS = 3  # runs that must agree before a result counts as not random
_MOST_LISTED = 8


class Outcome(NamedTuple):
    results: Results
    load_seconds: float
    run_seconds: tuple[float, ...]


@dataclass
class Trial:
    reference: Reference
    judge: Judge
    tolerance: Tolerance
    samples: list[dict[str, Array]] = field(default_factory=list)
    expected: list[list[Array]] = field(default_factory=list)
    random: set[str] = field(default_factory=set)
    ordinary: int = 0  # how many samples come before the made-up edges

    def add(self, run: Run, sample: dict[str, Array]) -> None:
        """Raises `ConsumerError` if the reference rejects the sample."""
        self.expected.append(run(sample))
        self.samples.append(sample)
        self.ordinary += 1

    def leave_out(self, numbers: Collection[int]) -> None:
        for number in sorted(numbers, reverse=True):
            del self.samples[number], self.expected[number]

    def invent(self, run: Run, inventor: Inventor) -> None:
        """Add made-up samples that the reference accepts. Raises `ConsumerError` if none is."""
        refusals: list[str] = []

        def add_best(attempts: Iterable[Attempt], most_poor: int) -> None:
            """The attempt with the fewest outputs that are empty or hold NaN."""
            best = None
            for attempt in attempts:
                try:
                    results = run(attempt.sample)
                except HangError:
                    raise
                except ConsumerError as error:
                    refusals.append(f"({summary(attempt.sample)}): {error}")
                    continue
                poor = sum(bool(not np.size(y) or np.isnan(y).any()) for y in results)
                if poor <= most_poor:
                    best, most_poor = (attempt, results), poor - 1
                if not poor:
                    break
            if best:
                inventor.accepted.append(best[0].plan)
                self.samples.append(best[0].sample)
                self.expected.append(best[1])

        for number in range(SAMPLES if self.reference.inputs else 1):
            add_best(inventor.attempts(number), len(self.reference.outputs))
        if not self.samples:
            raise ConsumerError(refusals[0])
        self.ordinary = len(self.samples)
        with suppress(HangError):  # which is the reference's way to reject an edge
            for attempts in inventor.edges():
                add_best(attempts, len(self.reference.outputs) - 1)

    def find_random_outputs(self, run: Run) -> None:
        for sample, first in zip(self.samples, self.expected, strict=True):
            for _ in range(_REPEATS):
                again = run(sample)
                for name, a, b in zip(self.reference.outputs, first, again, strict=True):
                    if not np.array_equal(a, b, equal_nan=True):
                        self.random.add(name)
                if self.random.issuperset(self.reference.outputs):
                    return

    def own_noise(self) -> list[Row]:
        """How the reference's outputs move when it is disturbed. Raises `ConsumerError`."""
        with self.reference.open_disturbed(self.reference.outputs) as run:
            return self._strict_rows([run(sample) for sample in self.samples])

    def run(self, path: Path) -> Outcome:
        """Run a file in the judge. Raises `ConsumerError`."""
        results = []
        with self.judge.open(path) as child:
            for number, sample in enumerate(self.samples, 1):
                try:
                    results.append(child.run(sample))
                except ConsumerError as error:
                    raise type(error)(f"on sample {number}, {error}") from None
        if any(y is None for outputs in results for y in outputs):
            raise ConsumerError("an output is a symbolic size, which Python cannot receive")
        return Outcome(results, child.load_seconds, tuple(child.run_seconds))

    def wrong_outputs(self, number: int, results: Sequence[Array]) -> list[str]:
        """The outputs that differ for one sample."""
        sides = zip(self.reference.outputs, results, self.expected[number], strict=True)
        return [name for name, a, b in sides if self.row(name, [(a, b)]).verdict == "differs"]

    @property
    def allows_rounding(self) -> bool:
        """Limits that the user has set hold for a quantized model too."""
        return self.reference.is_quantized and self.tolerance.rtol is self.tolerance.atol is None

    def row(self, name: str, pairs: Sequence[tuple[Array, Array]]) -> Row:
        if KHRONOS in (self.judge.name, self.reference.runtime):  # it has one type for each kind
            pairs = [(got.astype(want.dtype), want) for got, want in pairs]
        if name not in self.random:
            return compare(name, pairs, self.tolerance)
        for got, want in pairs:
            if (got.dtype, got.ndim) != (want.dtype, want.ndim):
                return compare(name, [(got, want)], self.tolerance)
        return Row(name, "random")

    def rows(self, results: Results) -> list[Row]:
        rows = self._strict_rows(results)
        wrong: dict[int, list[Spread]]
        wrong = {i: [] for i, row in enumerate(rows) if row.verdict == "differs" and row.absolute}
        if not (wrong and self.allows_rounding):
            return rows
        with suppress(ConsumerError), self.reference.open_disturbed(self.reference.outputs) as run:
            for sample, got, want in zip(self.samples, results, self.expected, strict=True):
                pairs = {
                    i: (got[i], want[i])
                    for i, found in wrong.items()
                    if all(spread.is_rounding for spread in found)
                    and self.row(rows[i].output, [(got[i], want[i])]).verdict == "differs"
                }
                for i, spread in spreads(run, sample, pairs).items():
                    wrong[i].append(spread)
            return [self._with_spread(row, wrong.get(i, [])) for i, row in enumerate(rows)]
        return rows

    def _with_spread(self, row: Row, found: Sequence[Spread]) -> Row:
        if not found:
            return row
        worst = max(found, key=lambda spread: (not spread.is_rounding, spread.error))
        error, moved = (f"{100 * distance.share:.2g}%" for distance in worst)
        detail = f"{error} as a whole; {self.reference.runtime} itself moves by {moved}"
        return replace(row, verdict="rounding" if worst.is_rounding else "differs", detail=detail)

    def _strict_rows(self, results: Results) -> list[Row]:
        both = list(zip(results, self.expected, strict=True))
        return [
            self.row(name, [(got[i], want[i]) for got, want in both])
            for i, name in enumerate(self.reference.outputs)
        ]


def summary(sample: Mapping[str, Array]) -> str:
    """The types of a sample's inputs, with the value of each that is one number."""
    parts = [
        f"{name} = {x.item():g}" if x.size == 1 else f"{name} {described(x)}"
        for name, x in sample.items()
    ]
    if len(parts) > _MOST_LISTED:  # the caches of a language model, of which one tells enough
        stems = [re.sub(r"\d+", "", name) for name in sample]
        parts = [parts[stems.index(stem)] for stem in dict.fromkeys(stems)]
        parts += [f"and {len(sample) - len(parts)} more"] * (len(parts) < len(sample))
    return ", ".join(parts) or "no inputs"
