"""Proves a file whose weights were rounded on request, and measures apart what that costs.

The check has passed for the same conversion without rounding. The file must now compute what
onnxruntime does for the graph with the rounded weights, on the same samples.
"""

from __future__ import annotations

import math
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

import numpy as np

from nnef_io.check.child import ConsumerError
from nnef_io.check.comparison import Comparison
from nnef_io.check.onnx_reference import OnnxReference
from nnef_io.check.report import Report
from nnef_io.errors import ConversionError, UnsupportedError
from nnef_io.ir.graph import Graph
from nnef_io.model.opened import OpenedModel
from nnef_io.weights.tensors import Array


@contextmanager
def rounded_comparison(exact: Comparison, graph: Graph, model: OpenedModel) -> Iterator[Comparison]:
    """Give the same samples, with onnxruntime's answers for the `graph` with rounded weights.

    Raises `UnsupportedError` if onnxruntime cannot give them.
    """
    from nnef_io.backends.onnx import save_onnx

    with tempfile.TemporaryDirectory() as folder:
        try:
            source, *_ = save_onnx(graph, Path(folder, "rounded.onnx"))
            reference = OnnxReference(source, model, exact.runtime.timeout)
            reference.title, reference.pinned = "the model with rounded weights", {}
            with reference.open(reference.outputs) as run:
                expected = list(map(run, exact.samples))
        except (ConversionError, ConsumerError) as error:
            reason = f"The rounded weights could not be checked: {error}"
            raise UnsupportedError(reason, "the check without --weights") from None
        yield replace(exact, reference=reference, expected=expected, ordinary=len(expected))


def with_cost(report: Report, exact: Comparison, comparison: Comparison) -> Report:
    """Add to a report how far rounding the weights moves each output."""
    both = list(zip(comparison.expected, exact.expected, strict=True))
    costs = {
        name: _change([(new[i], old[i]) for new, old in both])
        for i, name in enumerate(exact.reference.outputs)
        if name not in exact.random
    }
    return replace(report, rounding=costs)


def _change(pairs: Sequence[tuple[Array, Array]]) -> float | None:
    """The error over the size, as root mean squares, or the share of integers that differ."""
    if any(new.shape != old.shape for new, old in pairs):
        return None
    new, old = (np.concatenate([pair[side].reshape(-1) for pair in pairs]) for side in (0, 1))
    if old.dtype.kind != "f":
        return float(np.count_nonzero(new != old) / max(old.size, 1))
    finite = np.isfinite(old)
    new, old = new[finite].astype(np.float64), old[finite].astype(np.float64)
    with np.errstate(all="ignore"):
        error = np.linalg.norm(new - old)
        change = float(error and error / np.linalg.norm(old))
    return change if math.isfinite(change) else None
