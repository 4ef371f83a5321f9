"""Runs a check from start to end, and explains its outcome."""

from __future__ import annotations

import os
from collections.abc import Collection, Iterator, Sequence, Set
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import TYPE_CHECKING

from nnef_io import ops
from nnef_io.check.bisect import faulty_passes, write_variant
from nnef_io.check.child import TIMEOUT, ConsumerError, HangError
from nnef_io.check.comparison import Comparison, Results, summary
from nnef_io.check.inputs.generate import InputGenerator
from nnef_io.check.inputs.user import Samples, read_samples
from nnef_io.check.locate import first_divergence
from nnef_io.check.nnef_reference import NnefReference, is_nnef
from nnef_io.check.onnx_reference import OnnxReference
from nnef_io.check.options import CheckOptions
from nnef_io.check.pulsing import StreamCheck
from nnef_io.check.reference import Reference
from nnef_io.check.report import CheckError, Report
from nnef_io.check.rounding import rounded_comparison, with_cost
from nnef_io.check.runtimes import INTERPRETER, Runtime
from nnef_io.check.tolerance import Tolerance
from nnef_io.check.undefined import undefined_edges
from nnef_io.errors import UnsupportedError
from nnef_io.frontends.onnx.source import repeatable
from nnef_io.ir.types import F16
from nnef_io.model.opened import OpenedModel, open_model
from nnef_io.model.write import Conversion
from nnef_io.weights.tensors import Array

if TYPE_CHECKING:
    from nnef_io.frontends.onnx.source import OnnxSource

_UNCHECKED = "The model could not be checked."
_REAL_INPUTS = "--inputs FILE.npz, with real inputs under their names"
_AGREEMENT = {"ok", "rounding"}
_HIDDEN_FAULT = "The outputs differ by no more than rounding can, but an inner tensor by more."
_MORE_TIME = "a longer --timeout"


def verify(
    onnx_source: OnnxSource,
    nnef_path: str | os.PathLike[str],
    *,
    samples: Samples | None = None,
    rtol: float | None = None,
    atol: float | None = None,
    timeout: float | None = None,
) -> Report:
    """Compare an NNEF file, run by its consumer, with the ONNX model, run by onnxruntime.

    `onnx_source` may also be the path of another NNEF model. `timeout` is the seconds that either
    side may take to load, and for each run.

    A mismatch, or a model that cannot be checked, gives a report that has not `passed`. Only bad
    arguments and unreadable files raise.
    """
    return _checked(onnx_source, Path(nnef_path), CheckOptions(**CheckOptions.given(locals())))


def prove(
    source: OnnxSource, draft: Path, options: CheckOptions, conversion: Conversion | None
) -> Report:
    """Check a file that is about to be published, and raise `CheckError` unless it passes.

    With the `conversion` that wrote it, the report names the passes to blame, and tells the
    rounding of the weights apart from a fault.
    """
    report = _checked(source, draft, options, conversion)
    if not report.passed:
        raise CheckError(report)
    return report


def _checked(
    source: OnnxSource, path: Path, options: CheckOptions, conversion: Conversion | None = None
) -> Report:
    tolerance = Tolerance(options.rtol, options.atol)
    stored = conversion.stored if conversion else None
    with ExitStack() as resources:
        model = published = resources.enter_context(open_model(path))
        exact_path = path
        if conversion and stored and stored.is_rounded:
            conversion = replace(conversion, stores_weights=False)
            exact_path = Path(resources.enter_context(TemporaryDirectory()), "exact.nnef.tar")
            write_variant(conversion, exact_path)
            model = resources.enter_context(open_model(exact_path))
        target = conversion.options.target if conversion else model.dialect
        runtime = Runtime.of(model, target, float(options.timeout or TIMEOUT))
        half = any(y.dtype == F16 for node in model.graph.nodes for y in node.outputs)
        runner = NnefReference.title if is_nnef(source) else OnnxReference.runtime
        try:
            reference = resources.enter_context(_reference(source, model, runtime.timeout))
            runner = reference.runtime
            comparison = Comparison(reference, runtime, replace(tolerance, half=half))
            given = None if options.samples is None else read_samples(options.samples, reference)
            _prepare(comparison, model, given)
        except UnsupportedError as error:
            return Report(False, runtime.name, f"{_UNCHECKED} {_advised(error)}", reference=runner)
        if pulsing := StreamCheck.of(comparison, model):
            pulsing.leave_out_short_samples()
        report = _diagnosed(comparison, model, exact_path, conversion)
        if report.passed and stored and stored.is_rounded:
            try:
                exact = comparison
                comparison = resources.enter_context(
                    rounded_comparison(exact, stored.graph, published)
                )
                report = with_cost(_diagnosed(comparison, published, path), exact, comparison)
            except UnsupportedError as error:
                report = Report(False, runtime.name, _advised(error))
        if report.passed and (pulsing := StreamCheck.of(comparison, published)):
            report = pulsing.checked(report, path)
        return replace(report, samples=tuple(map(summary, comparison.samples)), reference=runner)


def _advised(error: UnsupportedError) -> str:
    return f"{error}\ntry: {error.advice}" if error.advice else str(error)


@contextmanager
def _reference(source: OnnxSource, model: OpenedModel, timeout: float) -> Iterator[Reference]:
    if is_nnef(source):
        with open_model(source) as own:
            yield NnefReference(own, Path(source), model, timeout)
    else:
        yield OnnxReference(repeatable(source), model, timeout)


def _prepare(
    comparison: Comparison, model: OpenedModel, given: list[dict[str, Array]] | None
) -> None:
    """Find the right answers."""
    reference = comparison.reference
    reason, advice = f"{reference.runtime} cannot load {reference.title}:", ""
    try:
        with reference.open(reference.outputs) as run:
            inputs, advice = ("inputs:", "") if given else ("made-up inputs", _REAL_INPUTS)
            reason = f"In {reference.runtime}, {reference.title} itself rejects the {inputs}"
            for sample in given or ():
                comparison.add(run, sample)
            if given is None:
                comparison.generate(
                    run, InputGenerator(model.graph, reference.inputs, reference.roles)
                )
            if any(isinstance(node.op, ops.Random | ops.Scan) for node in model.graph.nodes):
                comparison.find_random_outputs(run)
    except HangError as error:
        reason = f"{reference.runtime} cannot run {reference.title}: {error}."
        raise UnsupportedError(reason, ", or ".join(filter(None, [_MORE_TIME, advice]))) from None
    except ConsumerError as error:
        raise UnsupportedError(f"{reason} {error}.", advice) from None


def _diagnosed(
    comparison: Comparison, model: OpenedModel, path: Path, conversion: Conversion | None = None
) -> Report:
    """The report, with the causes of a failure."""
    runtime = comparison.runtime.name
    try:
        report, results, amplified = _tried(comparison, path)
        chaotic = {number for number in amplified if number >= comparison.ordinary}
        if not report.passed and (undefined := chaotic | undefined_edges(comparison)):
            comparison.leave_out(undefined)
            report, results, _ = _tried(comparison, path)
    except HangError as error:
        return Report(False, runtime, f"{runtime} cannot run the file: {error}.\ntry: {_MORE_TIME}")
    verdicts = {row.verdict for row in report.rows}
    if "differs" in verdicts:
        divergence = first_divergence(comparison, model, path, results, report.rows)
        report = replace(report, divergence=divergence)
    elif "rounding" in verdicts and comparison.reference.is_quantized:
        if divergence := first_divergence(comparison, model, path, results, report.rows):
            return replace(report, passed=False, explanation=_HIDDEN_FAULT, divergence=divergence)
        return report
    elif report.rows:
        return report
    return replace(report, skip=faulty_passes(comparison, conversion)) if conversion else report


def _tried(comparison: Comparison, path: Path) -> tuple[Report, Results, Collection[int]]:
    """Also the samples in which the reference's own answer moves as far as the file's is off."""
    runtime = comparison.runtime.name
    try:
        results, load, runs = comparison.run(path)
    except HangError:
        raise
    except ConsumerError as error:
        return Report(False, runtime, f"{runtime} cannot run the file: {error}."), (), ()
    rows, amplified = comparison.compared(results)
    verdicts = {row.verdict for row in rows}
    passed = bool(verdicts & _AGREEMENT) and "differs" not in verdicts
    explanation = "\n".join(_explanation(comparison, verdicts, list(amplified.values())))
    report = Report(passed, runtime, explanation, (*rows,), load_seconds=load, run_seconds=runs)
    return report, results, amplified


def _explanation(
    comparison: Comparison, verdicts: Set[str], amplified: Sequence[str]
) -> Iterator[str]:
    reference = comparison.reference
    if INTERPRETER in (comparison.runtime.name, reference.runtime):
        yield "The file's own consumer is not installed, so its defects go unnoticed."
    if "random" in verdicts:
        yield _randomness(reference)
    if "no numbers" in verdicts:
        yield f"An output with no numbers is empty, NaN or infinite in {reference.title} too."
    if "differs" in verdicts:
        yield f"The NNEF file does not compute what {reference.title} does."
        if amplified:
            yield (
                f"The model amplifies rounding: in {reference.runtime} itself {amplified[0]!r}"
                " moves about as far when the last bits of its numbers change."
            )
            yield f"try: a wider --rtol, or {_REAL_INPUTS}"
    elif "rounding" in verdicts:
        yield (
            "The model amplifies rounding: the file differs about as much as"
            f" {reference.runtime} does from itself when the last bits of its numbers change."
        )
    elif "ok" in verdicts:
        yield f"{'The other outputs' if len(verdicts) > 1 else 'All outputs'} agree."
    else:
        cancel = " that cancel the noise, or --output-node before it" if comparison.random else ""
        yield from ("Nothing was compared.", f"try: {_REAL_INPUTS}{cancel}")


def _randomness(reference: Reference) -> str:
    drawing = ("Random", "Bernoulli", "Multinomial")
    nodes = [
        f"{n.name!r} ({n.operator})" for n in reference.steps if n.operator.startswith(drawing)
    ]
    source = f", from node {nodes[0]}" if nodes else ""
    return f"The model is random{source}: two runs in {reference.runtime} give different results."
