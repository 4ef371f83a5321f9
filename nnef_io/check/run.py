"""Runs a check from start to end, and explains its outcome."""

from __future__ import annotations

import os
from contextlib import closing, suppress
from dataclasses import replace
from importlib.util import find_spec
from pathlib import Path
from typing import TYPE_CHECKING

from nnef_io import ops
from nnef_io.api.load import load_nnef
from nnef_io.api.model import Model
from nnef_io.check.bisect import Recipe, curing_skip
from nnef_io.check.child import Child, ConsumerError
from nnef_io.check.compare import Tolerance
from nnef_io.check.inputs.generate import Inventor
from nnef_io.check.inputs.user import Samples, read_samples
from nnef_io.check.judges import judge_for
from nnef_io.check.locate import first_divergence
from nnef_io.check.reference import Reference
from nnef_io.check.report import Report
from nnef_io.check.trial import Trial, summary
from nnef_io.errors import UnsupportedError
from nnef_io.frontends.onnx.schedule import label
from nnef_io.ir.types import F16
from nnef_io.weights.tensors import Array

if TYPE_CHECKING:
    from nnef_io.frontends.onnx.source import OnnxSource

_UNCHECKED = "The model could not be checked."
_REAL_INPUTS = "--inputs FILE.npz, with real inputs under their ONNX names"


def verify(
    onnx_source: OnnxSource,
    nnef_path: str | os.PathLike[str],
    *,
    samples: Samples | None = None,
    rtol: float | None = None,
    atol: float | None = None,
    recipe: Recipe | None = None,
) -> Report:
    """Compare an NNEF file, run by its consumer, with the ONNX model, run by onnxruntime.

    A mismatch, or a model that cannot be checked, gives a report that has not `passed`. Only bad
    arguments and unreadable files raise. With a `recipe`, the report names the passes to blame.
    """
    tolerance, path = Tolerance(rtol, atol), Path(nnef_path)
    with load_nnef(path) as model:
        judge = judge_for(recipe.target if recipe else model.dialect)
        half = any(y.dtype == F16 for node in model.graph.nodes for y in node.outputs)
        try:
            trial = Trial(Reference(onnx_source, model), judge, replace(tolerance, half=half))
            given = None if samples is None else read_samples(samples, trial.reference)
            with closing(_runtime(trial.reference)) as runtime:
                _prepare(trial, runtime, model, given)
                report = _judged(trial, runtime, model, path)
        except UnsupportedError as error:
            advice = f"\ntry: {error.advice}" if error.advice else ""
            return Report(False, judge, f"{_UNCHECKED} {error}{advice}")
    failed = not report.rows or any(row.verdict == "differs" for row in report.rows)
    return replace(report, skip=curing_skip(trial, recipe)) if failed and recipe else report


def _runtime(reference: Reference) -> Child:
    if not find_spec("onnxruntime"):
        raise UnsupportedError("onnxruntime is not installed.", "pip install 'nnef_io[check]'")
    try:
        return reference.open(reference.outputs)
    except ConsumerError as error:
        raise UnsupportedError(f"onnxruntime cannot load it: {error}.") from None


def _prepare(
    trial: Trial, runtime: Child, model: Model, given: list[dict[str, Array]] | None
) -> None:
    try:
        for sample in given or ():
            trial.add(runtime, sample)
        if given is None:
            trial.invent(runtime, Inventor(model.graph, list(trial.reference.inputs)))
        if any(isinstance(node.op, ops.Random | ops.Scan) for node in model.graph.nodes):
            trial.find_random_outputs(runtime)
    except ConsumerError as error:
        if given is None:
            reason = f"The ONNX model itself rejects the made-up inputs {error}."
            raise UnsupportedError(reason, _REAL_INPUTS) from None
        raise UnsupportedError(f"The ONNX model itself rejects the inputs: {error}.") from None


def _judged(trial: Trial, runtime: Child, model: Model, path: Path) -> Report:
    samples = tuple(map(summary, trial.samples))
    try:
        results = trial.run(path)
    except ConsumerError as error:
        explanation = f"{trial.judge} cannot run the file: {error}."
        return Report(False, trial.judge, explanation, samples=samples)
    rows, divergence = tuple(trial.rows(results)), None
    verdicts = {row.verdict for row in rows}
    lines = []
    if trial.judge == "Model.run":
        lines.append("The file's own consumer is not installed, so its defects go unnoticed.")
    if "random" in verdicts:
        lines.append(_randomness(trial.reference))
    if "no numbers" in verdicts:
        lines.append("An output with no numbers is empty, NaN or infinite in onnxruntime too.")
    if "differs" in verdicts:
        lines.append("The NNEF file does not compute what the ONNX model does.")
        lines += _sensitivity(trial, runtime)
        divergence = first_divergence(trial, model, path, results)
    elif "ok" in verdicts:
        lines.append(f"{'The other outputs' if len(verdicts) > 1 else 'All outputs'} agree.")
    else:
        cancel = " that cancel the noise, or --output-node before it" if trial.random else ""
        lines += ["Nothing was compared.", f"try: {_REAL_INPUTS}{cancel}"]
    passed = "ok" in verdicts and "differs" not in verdicts
    return Report(passed, trial.judge, "\n".join(lines), rows, samples, divergence)


def _randomness(reference: Reference) -> str:
    drawing = ("Random", "Bernoulli", "Multinomial")
    nodes = [
        f"{label(n)!r} ({n.operator})" for n in reference.nodes if n.operator.startswith(drawing)
    ]
    source = f", from node {nodes[0]}" if nodes else ""
    return f"The model is random{source}: two runs in onnxruntime give different results."


def _sensitivity(trial: Trial, runtime: Child) -> list[str]:
    """Say so if rounding alone could cause a mismatch."""
    if trial.tolerance.half:
        return [
            "The model computes in half precision, which onnxruntime widens between nodes: errors"
            " of a few percent can be rounding.",
            "try: a wider --rtol",
        ]
    with suppress(ConsumerError):
        if noisy := [row for row in trial.own_noise(runtime) if row.verdict == "differs"]:
            return [
                f"The model amplifies rounding: in onnxruntime itself {noisy[0].output!r} changes"
                " by more than the tolerance when the inputs change in their last bit.",
                f"try: a wider --rtol, or {_REAL_INPUTS}",
            ]
    return []
