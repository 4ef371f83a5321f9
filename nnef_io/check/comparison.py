"""Samples with their right answers, on which any NNEF file of the model can be tried."""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping, Sequence
from contextlib import AbstractContextManager, suppress
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import NamedTuple

import numpy as np

from nnef_io.check.child import ConsumerError, HangError
from nnef_io.check.inputs.generate import SAMPLES, Attempt, InputGenerator
from nnef_io.check.reference import Reference, Run
from nnef_io.check.report import Row
from nnef_io.check.runtimes import KHRONOS, SYMBOLIC_OUTPUT, Runtime
from nnef_io.check.sensitivity import Sensitivity, sensitivities
from nnef_io.check.tolerance import Tolerance, compare, described
from nnef_io.weights.tensors import Array

Results = Sequence[Sequence[Array]]
"""The outputs for each sample."""

_REPEATS = 3  # runs that must agree before a result counts as not random
_MOST_LISTED = 8
# Relative errors. A quantizer's are larger, since they must reach each item that lies near an edge.
_NOISE, _QUANTIZED_NOISE, _HALF_NOISE = 1e-6, 1e-5, 1e-3


class Outcome(NamedTuple):
    results: Results
    load_seconds: float
    run_seconds: tuple[float, ...]


class Findings(NamedTuple):
    """`amplified` has the samples, each with an output, that differ as the reference's own do."""

    rows: list[Row]
    amplified: dict[int, str]


@dataclass
class Comparison:
    reference: Reference
    runtime: Runtime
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

    def generate(self, run: Run, generator: InputGenerator) -> None:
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
                generator.accepted.append(best[0].plan)
                self.samples.append(best[0].sample)
                self.expected.append(best[1])

        for number in range(SAMPLES if self.reference.inputs else 1):
            add_best(generator.attempts(number), len(self.reference.outputs))
        if not self.samples:
            raise ConsumerError(refusals[0])
        self.ordinary = len(self.samples)
        with suppress(HangError):  # which is the reference's way to reject an edge
            for attempts in generator.edges():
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

    def perturbed(self, outputs: Sequence[str]) -> AbstractContextManager[Run]:
        """The reference, with errors as large as those by which two right runtimes differ."""
        share = _QUANTIZED_NOISE if self.reference.is_quantized else _NOISE
        return self.reference.open_perturbed(outputs, _HALF_NOISE if self.tolerance.half else share)

    def run(self, path: Path) -> Outcome:
        """Run a file in the runtime. Raises `ConsumerError`."""
        results = []
        with self.runtime.open(path) as child:
            for number, sample in enumerate(self.samples, 1):
                try:
                    results.append(child.run(sample))
                except ConsumerError as error:
                    raise type(error)(f"on sample {number}, {error}") from None
        if any(y is None for outputs in results for y in outputs):
            raise ConsumerError(SYMBOLIC_OUTPUT)
        return Outcome(results, child.load_seconds, tuple(child.run_seconds))

    def wrong_outputs(self, number: int, results: Sequence[Array]) -> list[str]:
        """The outputs that differ for one sample."""
        sides = zip(self.reference.outputs, results, self.expected[number], strict=True)
        return [name for name, a, b in sides if self.row(name, [(a, b)]).verdict == "differs"]

    def excuses(self, sensitivity: Sensitivity) -> bool:
        """Limits that the user has set hold however the model rounds."""
        return sensitivity.is_rounding and self.tolerance.rtol is self.tolerance.atol is None

    def row(self, name: str, pairs: Sequence[tuple[Array, Array]]) -> Row:
        if KHRONOS in (self.runtime.name, self.reference.runtime):  # it has one type for each kind
            pairs = [(got.astype(want.dtype), want) for got, want in pairs]
        if name not in self.random:
            return compare(name, pairs, self.tolerance)
        for got, want in pairs:
            if (got.dtype, got.ndim) != (want.dtype, want.ndim):
                return compare(name, [(got, want)], self.tolerance)
        return Row(name, "random")

    def rows(self, results: Results) -> list[Row]:
        return self.compared(results).rows

    def compared(self, results: Results) -> Findings:
        both = list(zip(results, self.expected, strict=True))
        rows = [
            self.row(name, [(got[i], want[i]) for got, want in both])
            for i, name in enumerate(self.reference.outputs)
        ]
        wrong = [i for i, row in enumerate(rows) if row.verdict == "differs" and row.absolute]
        amplified: dict[int, str] = {}
        with suppress(ConsumerError):
            for i, found in (self._sensitivities(results, wrong) if wrong else {}).items():
                unexcused = {
                    n: sensitivity
                    for n, sensitivity in found.items()
                    if not self.excuses(sensitivity)
                }
                amplified |= {n: rows[i].output for n, x in unexcused.items() if x.is_covered}
                rows[i] = self._with_sensitivity(rows[i], unexcused or found, not unexcused)
        return Findings(rows, amplified)

    def _sensitivities(
        self, results: Results, outputs: list[int]
    ) -> dict[int, dict[int, Sensitivity]]:
        """By output and by sample, up to the first sample in which rounding is not the cause."""
        found: dict[int, dict[int, Sensitivity]] = defaultdict(dict)
        with self.perturbed(self.reference.outputs) as run:
            for number, (got, want) in enumerate(zip(results, self.expected, strict=True)):
                names = self.wrong_outputs(number, got)
                pairs = {
                    i: (got[i], want[i]) for i in outputs if self.reference.outputs[i] in names
                }
                for i, sensitivity in sensitivities(run, self.samples[number], pairs).items():
                    found[i][number] = sensitivity
                outputs = [i for i in outputs if i not in pairs or found[i][number].is_covered]
        return found

    def _with_sensitivity(
        self, row: Row, found: Mapping[int, Sensitivity], is_excused: bool
    ) -> Row:
        worst = max(
            found.values(), key=lambda sensitivity: (not sensitivity.is_covered, sensitivity.error)
        )
        error, moved = (f"{100 * distance.share:.2g}%" for distance in worst)
        detail = f"{error} as a whole, and {self.reference.runtime} itself moves by {moved}"
        if is_excused:
            return replace(row, verdict="rounding", detail=detail)
        is_telling = worst.is_covered or self.reference.is_quantized
        return replace(row, detail=f"{row.detail}; {detail}") if is_telling else row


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
