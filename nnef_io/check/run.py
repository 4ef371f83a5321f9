"""Runs a check from start to end."""

from __future__ import annotations

import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

from nnef_io.advice import Message, Option, either
from nnef_io.check.cases import Case, generated_cases
from nnef_io.check.child import TIMEOUT, ConsumerError, HangError
from nnef_io.check.comparison import Comparison
from nnef_io.check.diagnosis import MORE_TIME, diagnose
from nnef_io.check.inputs.generate import InputGenerator
from nnef_io.check.inputs.user import Samples, read_samples
from nnef_io.check.nnef_reference import NnefReference, is_nnef
from nnef_io.check.onnx_reference import OnnxReference
from nnef_io.check.options import CheckOptions
from nnef_io.check.pulsing import with_stream, without_short_signals
from nnef_io.check.randomness import with_reruns
from nnef_io.check.reference import Reference
from nnef_io.check.report import REAL_INPUTS, CheckError, Report
from nnef_io.check.rounding import check_rounded, recorded_conversions, within
from nnef_io.check.runtimes import Runtime
from nnef_io.check.tolerance import Tolerance
from nnef_io.errors import ConversionError, UnsupportedError
from nnef_io.frontends.onnx.source import repeatable
from nnef_io.ir.graph import draws_numbers
from nnef_io.model.opened import OpenedModel, open_model
from nnef_io.model.write import Conversion

if TYPE_CHECKING:
    from nnef_io.frontends.onnx.source import OnnxSource


def verify(
    onnx_source: OnnxSource,
    nnef_path: str | os.PathLike[str],
    *,
    samples: Samples | None = None,
    rtol: float | None = None,
    atol: float | None = None,
    timeout: float | None = None,
    max_error: float | None = None,
) -> Report:
    """Compare an NNEF file, run by its consumer, with the ONNX model, run by onnxruntime.

    `onnx_source` may also be the path of another NNEF model. `timeout` is the seconds that either
    side may take to load, and for each run. If the file's weights are rounded, `max_error` limits
    the relative error that this may cause in any output.

    A mismatch, or a model that cannot be checked, gives a report that has not `passed`. Only bad
    arguments and unreadable files raise.
    """
    return _check(onnx_source, Path(nnef_path), CheckOptions(**CheckOptions.given(locals())))


def prove(
    source: OnnxSource, draft: Path, options: CheckOptions, conversion: Conversion | None
) -> Report:
    """Check a file that is about to be published, and raise `CheckError` unless it passes.

    With the `conversion` that wrote it, the report also names the optimizer passes to blame.
    """
    report = _check(source, draft, options, conversion)
    if not report.passed:
        raise CheckError(report)
    return report


def _check(
    source: OnnxSource, path: Path, options: CheckOptions, conversion: Conversion | None = None
) -> Report:
    tolerance = Tolerance(options.rtol, options.atol)
    is_made_up = options.samples is None
    with open_model(path) as model:
        target = conversion.options.target if conversion else model.dialect
        runtime = Runtime.of(model, target, float(options.timeout or TIMEOUT))
        if model.obstacle:
            raise UnsupportedError(model.obstacle)
        against = NnefReference.title if is_nnef(source) else OnnxReference.runtime
        try:
            with _open_reference(source, model, runtime.timeout) as reference:
                against = reference.runtime
                cases = without_short_signals(_cases(reference, model, options.samples), model)
                comparison = Comparison(reference, runtime, tolerance, cases, is_made_up)
                if conversion:
                    report = _check_file(comparison, model, path, conversion)
                else:
                    report = _check_stored_file(comparison, model, path)
        except UnsupportedError as error:
            reason = "The model could not be checked. " + str(error)
            report = Report(False, runtime.name, reason + either(error.advice, lead="\ntry: "))
    return within(replace(report, reference=against, made_up=is_made_up), options.max_error)


def _check_file(
    comparison: Comparison, model: OpenedModel, path: Path, conversion: Conversion | None = None
) -> Report:
    if conversion and _rounds(conversion):
        return check_rounded(comparison, model, path, conversion)
    comparison = comparison.for_model(model)
    report = diagnose(comparison, model, path, conversion).report
    return with_stream(report, comparison, model, path)


def _check_stored_file(comparison: Comparison, model: OpenedModel, path: Path) -> Report:
    """Check an existing file. If it records rounded weights, round the reference the same way."""
    failures = []
    for conversion in recorded_conversions(comparison.reference, model):
        with suppress(ConversionError):
            report = check_rounded(comparison, model, path, conversion)
            if report.passed:
                return report
            failures.append(report)
    report = _check_file(comparison, model, path)
    if report.passed or not failures:
        return report
    caveat = Message(
        "\nThe file records ",
        Option("weights", model.options.weights),
        ", so the reference's weights were rounded in the same way. If another release or ",
        Option("skip"),
        " wrote it, they may be rounded differently: convert it again with ",
        Option("check", True),
        ".",
    )
    return replace(failures[0], explanation=failures[0].explanation + caveat)


def _rounds(conversion: Conversion) -> bool:
    return conversion.stored is not None and conversion.stored.is_rounded


@contextmanager
def _open_reference(source: OnnxSource, model: OpenedModel, timeout: float) -> Iterator[Reference]:
    if is_nnef(source):
        with open_model(source) as own:
            yield NnefReference(own, Path(source), model, timeout)
    else:
        yield OnnxReference(repeatable(source), model, timeout)


def _cases(reference: Reference, model: OpenedModel, samples: Samples | None) -> list[Case]:
    """Run the reference on the user's samples, or on made-up ones. Raises `UnsupportedError`."""
    given = None if samples is None else read_samples(samples, reference)
    reason, advice = f"{reference.runtime} cannot load {reference.title}:", ""
    try:
        with reference.open(reference.outputs) as run:
            inputs, advice = ("inputs:", "") if given else ("made-up inputs", REAL_INPUTS)
            reason = f"In {reference.runtime}, {reference.title} itself rejects the {inputs}"
            if given:
                cases = [Case(sample, run(sample)) for sample in given]
            else:
                generator = InputGenerator(
                    model._restored_graph, reference.inputs, reference.roles, reference.categories
                )
                cases = generated_cases(reference, run, generator)
            if any(draws_numbers(node.op) for node in model.graph.nodes):
                cases = [with_reruns(run, case) for case in cases]
            return cases
    except HangError as error:
        reason = f"{reference.runtime} cannot run {reference.title}: {error}."
        raise UnsupportedError(reason, either(MORE_TIME, advice)) from None
    except ConsumerError as error:
        missing = reference.missing_operator(str(error))
        raise missing or UnsupportedError(f"{reason} {error}.", advice) from None
