"""Runs an NNEF file on the cases of a check, and compares its outputs with the expected ones."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import NamedTuple, Protocol

from nnef_io.check.cases import Case
from nnef_io.check.child import ChildProcess, ConsumerError, CrashError, HangError
from nnef_io.check.randomness import compare_random, is_random
from nnef_io.check.reference import Reference, Sample
from nnef_io.check.report import Row
from nnef_io.check.runtimes import KHRONOS, SYMBOLIC_OUTPUT, Runtime
from nnef_io.check.sensitivity import TensorSensitivity, sensitivities
from nnef_io.check.tolerance import Pair, Tolerance, compare
from nnef_io.ir.types import F16
from nnef_io.model.opened import OpenedModel
from nnef_io.weights.tensors import Array

Results = Sequence[Sequence[Array]]
"""The file's outputs for each case."""

# The relative errors by which two correct runtimes differ. A quantized model gets larger ones, so
# that they reach every element that lies near the boundary between two quantized values.
_ERROR, _QUANTIZED_ERROR, _HALF_ERROR = 1e-6, 1e-5, 1e-3
_MOST_TIMED_RUNS, _ENOUGH_SECONDS = 5, 1


class Execution(NamedTuple):
    """The results of running a file. An edge case that it rejected is only in `raised`."""

    results: Results
    raised: dict[int, str]
    load_seconds: float
    run_seconds: tuple[float, ...]
    best_seconds: float  # 0 unless the comparison is timed


class Findings(NamedTuple):
    """A row for each output. `amplified` has the failed cases that rounding may explain."""

    rows: list[Row]
    amplified: dict[int, str]


class _SensitivityMeter(Protocol):
    def __call__(
        self, sample: Sample, pairs: Mapping[int, Pair]
    ) -> dict[int, TensorSensitivity]: ...


@dataclass
class Comparison:
    """Tests any NNEF file of one model against the reference's answers.

    `rejected` describes the edge cases that were left out because the file raised an error.
    """

    reference: Reference
    runtime: Runtime
    tolerance: Tolerance
    cases: list[Case]
    is_made_up: bool
    is_timed: bool = False
    rejected: list[str] = field(default_factory=list)

    def for_model(self, model: OpenedModel) -> Comparison:
        """Return a copy whose tolerance suits the precision in which an NNEF model computes."""
        half = any(y.dtype == F16 for node in model.graph.nodes for y in node.outputs)
        return replace(self, tolerance=replace(self.tolerance, half=half), rejected=[])

    def leave_out(self, positions: Collection[int]) -> None:
        self.cases = [case for i, case in enumerate(self.cases) if i not in positions]

    def run(self, path: Path) -> Execution:
        """Run a file on every case. Raises `ConsumerError`, unless a case allows that error."""
        results, raised = [], {}
        with self.runtime.open(path) as child:
            for i, case in enumerate(self.cases):
                try:
                    results.append(child.run(case.sample))
                except ConsumerError as error:
                    if isinstance(error, CrashError | HangError) or not case.may_raise:
                        raise type(error)(f"on sample {i + 1} ({case}), {error}") from None
                    raised[i] = str(error)
            seconds = tuple(child.run_seconds)
            best = self._best_seconds(child) if self.is_timed else 0
        if any(y is None for outputs in results for y in outputs):
            raise ConsumerError(SYMBOLIC_OUTPUT)
        return Execution(results, raised, child.load_seconds, seconds, best)

    def _best_seconds(self, child: ChildProcess) -> float:
        seconds: list[float] = []
        while len(seconds) < _MOST_TIMED_RUNS and sum(seconds) < _ENOUGH_SECONDS:
            child.run(self.cases[0].sample)
            seconds.append(child.run_seconds[-1])
        return min(seconds)

    def compare_tensor(self, name: str, pairs: Sequence[Pair]) -> Row:
        """Compare an output or an inner tensor by the tolerance alone."""
        return compare(name, [self._alike(*pair) for pair in pairs], self.tolerance)

    def _alike(self, got: Array, want: Array) -> Pair:
        """Cast `got` to the expected dtype if Khronos's executor, which has only three, is used."""
        narrows = KHRONOS in (self.runtime.name, self.reference.runtime)
        return (got.astype(want.dtype) if narrows else got), want

    def _row(self, position: int, results: Results) -> Row:
        name, both = self.reference.outputs[position], zip(results, self.cases, strict=True)
        pairs = [self._alike(got[position], case.expected[position]) for got, case in both]
        if is_random(self.cases, position):
            return compare_random(name, position, [got for got, _ in pairs], self.cases)
        return compare(name, pairs, self.tolerance)

    def findings(self, results: Results) -> Findings:
        """Compare every output over all cases, and excuse the differences that are rounding."""
        rows = [self._row(i, results) for i in range(len(self.reference.outputs))]
        wrong = [i for i, row in enumerate(rows) if row.verdict == "differs" and row.absolute]
        amplified: dict[int, str] = {}
        if not wrong:
            return Findings(rows, amplified)
        with suppress(ConsumerError):
            for i, by_case in self._sensitivities(results, rows, wrong).items():
                # Limits that the user has set hold however the model rounds.
                excused = self.tolerance.is_default
                faults = {n: x for n, x in by_case.items() if not (excused and x.is_rounding)}
                amplified |= {n: rows[i].output for n, x in faults.items() if x.is_covered}
                rows[i] = self._with_sensitivity(rows[i], faults or by_case, not faults)
        return Findings(rows, amplified)

    @contextmanager
    def measuring_sensitivity(self, tensors: Sequence[str]) -> Iterator[_SensitivityMeter]:
        """Load the perturbed reference, and give a function that measures these tensors in it."""
        is_quantized = self.reference.is_quantized
        error = _QUANTIZED_ERROR if is_quantized else _ERROR
        error = _HALF_ERROR if self.tolerance.half else error
        with self.reference.open_perturbed(tensors, error) as run:
            yield partial(sensitivities, run, tolerance=None if is_quantized else self.tolerance)

    def _sensitivities(
        self, results: Results, rows: Sequence[Row], outputs: list[int]
    ) -> dict[int, dict[int, TensorSensitivity]]:
        """Measure each output in each case where it differs, until one case shows a real fault."""
        found: dict[int, dict[int, TensorSensitivity]] = defaultdict(dict)
        with self.measuring_sensitivity(self.reference.outputs) as measure:
            for number, (got, case) in enumerate(zip(results, self.cases, strict=True)):
                pairs = {
                    i: self._alike(got[i], case.expected[i])
                    for i in outputs
                    if number + 1 in rows[i].samples
                }
                for i, sensitivity in measure(case.sample, pairs).items():
                    found[i][number] = sensitivity
                outputs = [i for i in outputs if i not in pairs or found[i][number].is_covered]
        return found

    def _with_sensitivity(
        self, row: Row, by_case: Mapping[int, TensorSensitivity], is_excused: bool
    ) -> Row:
        """Add the worst case's sensitivity to a row, and call it "rounding" if it is excused."""
        worst = max(by_case.values(), key=lambda x: (not x.is_covered, x.error))
        error, moved = (f"{100 * distance.share:.2g}%" for distance in worst)
        detail = f"{error} as a whole, and {self.reference.runtime} itself moves by {moved}"
        if is_excused:
            return replace(row, verdict="rounding", detail=detail)
        is_telling = worst.is_covered or self.reference.is_quantized
        return replace(row, detail=f"{row.detail}; {detail}") if is_telling else row
