"""Checks a file whose weights were rounded on request, and measures what the rounding costs.

Rounding is meant to change the outputs, so a tolerance cannot tell it from a fault. The check
therefore has two steps. The same conversion without rounding must agree with the reference. Then
the file itself must agree with onnxruntime, which runs the converted graph with rounded weights.
"""

from __future__ import annotations

import math
import re
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np

from nnef_io import ops
from nnef_io.advice import Message, Option, either
from nnef_io.check.bisect import write_variant
from nnef_io.check.child import ConsumerError
from nnef_io.check.comparison import Comparison
from nnef_io.check.diagnosis import diagnose
from nnef_io.check.onnx_reference import OnnxReference
from nnef_io.check.pulsing import with_stream
from nnef_io.check.randomness import is_random, with_reruns
from nnef_io.check.reference import Reference
from nnef_io.check.report import Report, RoundingCost, percent
from nnef_io.check.tolerance import Pair
from nnef_io.errors import ConversionError, NnefError, UsageError
from nnef_io.ir.graph import Value
from nnef_io.model.opened import OpenedModel, open_model
from nnef_io.model.write import Conversion
from nnef_io.ops.layout import Rearrangement

_SCORES = re.compile("logit|score|prob|pred", re.IGNORECASE)
_MASKED = -1e4


def recorded_conversions(reference: Reference, model: OpenedModel) -> Iterator[Conversion]:
    """Yield the conversions that may have written a file with rounded weights.

    A file does not record whether the optimizer ran, which changes what is rounded.
    """
    options = replace(model.options, stream=None)
    if options.weights is None:
        return
    try:
        graph = reference.lowered()
    except NnefError:
        return
    for optimize in True, False:
        conversion = Conversion(graph, options, model.name, {}, optimize)
        try:
            stored = conversion.stored
        except UsageError:  # The weights to keep were named as in another model than the reference.
            continue
        if stored and stored.is_rounded:
            yield conversion


def check_rounded(
    comparison: Comparison, model: OpenedModel, path: Path, conversion: Conversion
) -> Report:
    """Check a file in the two steps above, and add the cost of the rounding to the report."""
    from nnef_io.backends.onnx import save_onnx

    assert conversion.stored is not None
    unrounded = replace(conversion, stores_weights=False)
    with TemporaryDirectory() as folder:
        exact_path = Path(folder, "exact.nnef.tar")
        write_variant(unrounded, exact_path)
        with open_model(exact_path) as exact_model:
            exact = replace(comparison.for_model(exact_model), is_timed=True)
            report, before = diagnose(exact, exact_model, exact_path, unrounded)
            bytes_before = _size(exact_model)
        if not (report.passed and before):
            return report
        try:
            source, *_ = save_onnx(conversion.stored.graph, Path(folder, "rounded.onnx"))
            rounded = _with_reference(exact, OnnxReference(source, model, exact.runtime.timeout))
        except (ConversionError, ConsumerError) as error:
            advice = Message("the check without ", Option("weights"))
            reason = f"The rounded weights could not be checked: {error}\ntry: " + advice
            return Report(False, exact.runtime.name, reason)
        pairs = _output_pairs(exact, rounded)
        report, after = diagnose(rounded, model, path)
        report = with_stream(report, rounded, model, path)
    if not (report.passed and after):
        return report
    outputs = zip(exact.reference.outputs, conversion.optimized.outputs, strict=True)
    scores = (name for name, y in outputs if name in pairs and _holds_scores(name, y))
    choices = {name: counts for name in scores if (counts := _top_choices(pairs[name]))}
    cost = RoundingCost(
        str(conversion.options.weights),
        choices,
        bytes_before,
        _size(model),
        before.best_seconds,
        after.best_seconds,
        tuple(name for name, both in pairs.items() if both[0][1].dtype.kind != "f"),
    )
    errors = {name: _relative_error(both) for name, both in pairs.items()}
    explanation = "Apart from that rounding, the file is correct. " + report.explanation
    return replace(report, explanation=explanation, rounding=errors, cost=cost)


def within(report: Report, max_error: float | None) -> Report:
    """Fail a report if rounding the weights moves an output by more than `max_error`."""
    errors = {name: math.inf if x is None else x for name, x in report.rounding.items()}
    if max_error is None or max(errors.values(), default=0) <= max_error:
        return report
    name = max(errors, key=errors.__getitem__)
    moved = f"by {percent(errors[name])}" if errors[name] < math.inf else "beyond comparison"
    advice = either(
        Message("a more precise ", Option("weights")),
        Message(Option("keep_weights"), " for the sensitive layers"),
        lead="try: ",
    )
    limit = Message("more than ", Option("max_error", max_error), " allows.\n", advice)
    explanation = f"Rounding the weights moves {name!r} {moved}, which is " + limit
    return replace(report, passed=False, explanation=explanation)


def _with_reference(exact: Comparison, reference: OnnxReference) -> Comparison:
    """Return the same samples, with the answers of the model that has the rounded weights."""
    reference.title, reference.pinned = "the model with rounded weights", {}
    cases = []
    with reference.open(reference.outputs) as run:
        for case in exact.cases:
            sample = dict(zip(reference.inputs, case.sample.values(), strict=True))
            new = case._replace(sample=sample, expected=run(sample))
            cases.append(with_reruns(run, new) if case.reruns else new)
    return replace(exact, reference=reference, cases=cases, rejected=list(exact.rejected))


def _output_pairs(exact: Comparison, rounded: Comparison) -> dict[str, list[Pair]]:
    """Return each output with and without rounding, for the ordinary samples."""
    cases = [x for x in zip(rounded.cases, exact.cases, strict=True) if x[0].kind == "ordinary"]
    return {
        name: [(new.expected[i], old.expected[i]) for new, old in cases]
        for i, name in enumerate(exact.reference.outputs)
        if not is_random(exact.cases, i)
    }


def _size(model: OpenedModel) -> int:
    return sum(blob.size for blob in model.source.container.members.values())


def _holds_scores(name: str, y: Value) -> bool:
    """Guess whether an output ranks choices, from its name or from the layer that makes it."""
    if y.dtype.kind != "f":
        return False
    while y.producer and isinstance(y.producer.op, Rearrangement | ops.Cast) and y.producer.inputs:
        if isinstance(y.producer.op, ops.Concat):
            break
        y = y.producer.inputs[0]
    is_softmax = y.producer and isinstance(y.producer.op, ops.Softmax | ops.LogSoftmax)
    return bool(_SCORES.search(name) or is_softmax or _is_dense_layer(y))


def _is_dense_layer(y: Value) -> bool:
    """Return whether a value is a matmul by a weight, with or without a bias."""
    if y.producer and y.producer.op == ops.Binary("add"):
        y = next((x for x in y.producer.inputs if not x.is_constant), y)
    node = y.producer
    return node is not None and isinstance(node.op, ops.MatMul) and node.inputs[1].is_constant


def _top_choices(pairs: Sequence[Pair]) -> tuple[int, int] | None:
    """Return how many argmaxes the rounding leaves unchanged, and how many there are.

    They are taken over the channels of an image, and otherwise over the last axis longer than 1.
    For a reranker, which gives one score for each row, that is the batch.
    """
    same = total = 0
    for new, old in pairs:
        axes = [axis for axis, dim in enumerate(old.shape) if dim > 1]
        if new.shape == old.shape and old.size and axes:
            axis = 1 if old.ndim == 4 and 1 in axes else axes[-1]
            matches = new.argmax(axis) == old.argmax(axis)
            same, total = same + int(matches.sum()), total + matches.size
    return (same, total) if total else None


def _relative_error(pairs: Sequence[Pair]) -> float | None:
    """Return the norm of the change over the norm of the output, or None if that has no meaning.

    For integers it is the share of the elements that change.
    """
    if any(new.shape != old.shape for new, old in pairs):
        return None
    new, old = (np.concatenate([x.reshape(-1) for x in side]) for side in zip(*pairs, strict=True))
    if old.dtype.kind != "f":
        return float(np.count_nonzero(new != old) / max(old.size, 1))
    # The fill value of a mask, such as -1e9, would make any change look small.
    is_masked = (new == old) & (old <= _MASKED)
    counted = np.isfinite(old) & ~is_masked
    new, old = new[counted].astype(np.float64), old[counted].astype(np.float64)
    with np.errstate(all="ignore"):
        error = np.linalg.norm(new - old)
        change = float(error and error / np.linalg.norm(old))
    return change if math.isfinite(change) else None
