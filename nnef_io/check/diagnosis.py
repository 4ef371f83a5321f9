"""Decides whether a file passes a comparison, and explains the outcome."""

from __future__ import annotations

from collections.abc import Collection, Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from nnef_io.advice import Message, Option, either, joined
from nnef_io.check.bisect import faulty_passes
from nnef_io.check.cases import undefined_edges
from nnef_io.check.child import ConsumerError, HangError
from nnef_io.check.comparison import Comparison, Execution
from nnef_io.check.locate import first_divergence
from nnef_io.check.report import REAL_INPUTS, Report, Row
from nnef_io.check.runtimes import INTERPRETER
from nnef_io.check.steps import computed_from
from nnef_io.model.opened import OpenedModel
from nnef_io.model.write import Conversion

MORE_TIME = Message("a longer ", Option("timeout"))

_HIDDEN_FAULT = "The outputs are within the model's rounding noise, but an inner tensor is not."
_RANDOM_OPERATORS = "Random", "Bernoulli", "Multinomial"


class Diagnosis(NamedTuple):
    """A report and the execution behind it, which is None if the file did not run."""

    report: Report
    execution: Execution | None = None


def diagnose(
    comparison: Comparison, model: OpenedModel, path: Path, conversion: Conversion | None = None
) -> Diagnosis:
    """Test a file. If it fails, find the first node that diverges, and any pass to blame."""
    runtime = comparison.runtime.name
    try:
        report, execution, amplified = _attempt(comparison, path)
        if not report.passed:
            chaotic = {i for i in amplified if comparison.cases[i].is_edge}
            if meaningless := chaotic | undefined_edges(comparison.reference, comparison.cases):
                comparison.leave_out(meaningless)
                report, execution, _ = _attempt(comparison, path)
    except HangError as error:
        reason = f"{runtime} cannot run the file: {error}.\ntry: " + MORE_TIME
        return Diagnosis(Report(False, runtime, reason, run_error=str(error)))
    verdicts = {row.verdict for row in report.rows}
    may_hide_fault = "rounding" in verdicts and comparison.reference.is_quantized
    if "differs" in verdicts:
        report = replace(report, divergence=first_divergence(comparison, model, path, report.rows))
    elif may_hide_fault and (divergence := first_divergence(comparison, model, path, report.rows)):
        report = replace(report, passed=False, explanation=_HIDDEN_FAULT, divergence=divergence)
    if conversion and ("differs" in verdicts or not execution):
        report = replace(report, skip=faulty_passes(comparison, conversion))
    samples = tuple(map(str, comparison.cases))
    return Diagnosis(replace(report, samples=samples), execution)


def _attempt(
    comparison: Comparison, path: Path
) -> tuple[Report, Execution | None, Collection[int]]:
    """Run and compare a file once. Also return the cases in which the model amplifies rounding."""
    runtime = comparison.runtime.name
    try:
        execution = comparison.run(path)
    except HangError:
        raise
    except ConsumerError as error:
        reason = f"{runtime} cannot run the file: {error}."
        return Report(False, runtime, reason, run_error=str(error)), None, ()
    comparison.rejected += [f"({comparison.cases[i]}): {x}" for i, x in execution.raised.items()]
    comparison.leave_out(execution.raised)
    rows, amplified = comparison.findings(execution.results)
    agrees = all(row.verdict != "differs" for row in rows)
    passed = agrees and _is_conclusive(comparison, rows)
    if passed:
        lines = list(_agreement(comparison, rows))
    elif agrees:
        lines = list(_lack_of_evidence(comparison, rows))
    else:
        lines = list(_disagreement(comparison, list(amplified.values())))
    explanation = joined("\n", [*lines, *_caveats(comparison, rows)])
    load, runs = execution.load_seconds, execution.run_seconds
    report = Report(passed, runtime, explanation, (*rows,), load_seconds=load, run_seconds=runs)
    return report, execution, amplified


def _is_conclusive(comparison: Comparison, rows: Sequence[Row]) -> bool:
    """Return whether the outputs that agree are enough to pass the check.

    If some output could not be compared, one that agrees must depend on the inputs' values, and be
    at least as large as each random one. A length or a sample rate says nothing about a waveform.
    """
    reference, cases = comparison.reference, comparison.cases
    if all(row.verdict in ("ok", "rounding") for row in rows):
        return True
    data = computed_from(reference.steps, reference.inputs, through_shapes=False)
    compared, random = [0], [1]
    for i, row in enumerate(rows):
        size = sum(case.expected[i].size for case in cases)
        if row.verdict == "random":
            random.append(size)
        elif row.verdict != "no numbers" and row.output in data:
            compared.append(size)
    return max(compared) >= max(random)


def _agreement(comparison: Comparison, rows: Sequence[Row]) -> Iterator[str]:
    if any(row.verdict not in ("ok", "rounding") for row in rows):
        subject = "The outputs that can be compared agree"
    else:
        subject = "All outputs agree"
    count = len(comparison.cases)
    adjective = "made-up" if comparison.is_made_up else "given"
    yield f"{subject}, on {count} {adjective} {'sample' if count == 1 else 'samples'}."
    if any(row.verdict == "rounding" for row in rows):
        yield (
            "The model amplifies rounding: the file differs about as much as"
            f" {comparison.reference.runtime} does from itself when the last bits of its numbers"
            " change."
        )


def _lack_of_evidence(comparison: Comparison, rows: Sequence[Row]) -> Iterator[str]:
    if any(row.verdict in ("ok", "rounding") for row in rows):
        yield "The main output could not be compared, and the others prove too little."
    else:
        yield "Nothing was compared."
    if any(row.verdict == "random" for row in rows):
        quiet = Message(Option("samples", "FILE.npz"), " with inputs that turn the noise off")
        earlier = Message(Option("output_nodes"), " with a tensor from before the noise")
        yield either(quiet, earlier, lead="try: ")
    else:
        yield "try: " + REAL_INPUTS


def _disagreement(comparison: Comparison, amplified: Sequence[str]) -> Iterator[str]:
    reference = comparison.reference
    yield f"The NNEF file does not compute what {reference.title} does."
    if amplified:
        yield (
            f"The model amplifies rounding: in {reference.runtime} itself {amplified[0]!r}"
            " moves about as far when the last bits of its numbers change."
        )
        yield either(Message("a wider ", Option("rtol")), REAL_INPUTS, lead="try: ")


def _caveats(comparison: Comparison, rows: Sequence[Row]) -> Iterator[str]:
    """Yield a sentence for each thing that the check could not cover."""
    reference, verdicts = comparison.reference, {row.verdict for row in rows}
    if INTERPRETER in (comparison.runtime.name, reference.runtime):
        yield "The file's own consumer is not installed, so its defects go unnoticed."
    if "random" in verdicts:
        steps = [step for step in reference.steps if step.operator.startswith(_RANDOM_OPERATORS)]
        source = f", from node {steps[0].name!r} ({steps[0].operator})" if steps else ""
        yield f"The model is random{source}: two runs in {reference.runtime} differ."
    if "no numbers" in verdicts:
        yield f"An output with no numbers is empty, NaN or infinite in {reference.title} too."
    if rejected := comparison.rejected:
        which = "an edge case" if len(rejected) == 1 else f"{len(rejected)} edge cases, such as"
        yield (
            f"Unlike {reference.runtime}, {comparison.runtime.name} raises an error for {which}"
            f" {rejected[0]}."
        )
