"""Runs a file that was written for streaming in pulses, and compares that with a whole run.

A pulse is a fixed number of frames, which tract consumes in one call while it keeps its state.
"""

from __future__ import annotations

from contextlib import closing
from dataclasses import dataclass, replace
from pathlib import Path
from typing import NamedTuple

import numpy as np

from nnef_io.backends.tract.streaming.pulses import Pulses, stated_pulses
from nnef_io.check.cases import Case
from nnef_io.check.child import ChildProcess, ConsumerError
from nnef_io.check.comparison import Comparison
from nnef_io.check.reference import Sample
from nnef_io.check.report import Report
from nnef_io.check.runtimes import TRACT
from nnef_io.ir import dims
from nnef_io.model.opened import OpenedModel
from nnef_io.weights.tensors import Array

_FEWEST_PULSES, _MOST_PULSES = 32, 1 << 16


def without_short_signals(cases: list[Case], model: OpenedModel) -> list[Case]:
    """Leave out the samples that are shorter than a streaming file allows, unless all are."""
    if not (stream := _StreamedInputs.of(model)):
        return cases
    kept = [case for case in cases if stream.length(case.sample) >= stream.pulses.least]
    return kept or cases


def with_stream(report: Report, comparison: Comparison, model: OpenedModel, path: Path) -> Report:
    """Run a streaming file that has passed in pulses too, and add the outcome to the report."""
    if not (report.passed and (stream := _StreamedInputs.of(model))):
        return report
    if comparison.runtime.name != TRACT:
        return _with_line(report, "Without tract, the file has not been pulsed.")
    reference, pulse = comparison.reference, stream.pulses.shortest
    how = f"Pulsed along {stream.pulses.symbol} by {pulse}"
    case = max(comparison.cases, key=lambda x: (x.kind == "ordinary", stream.length(x.sample)))
    try:
        pulsed = _run_pulsed(stream, case.sample, path, comparison.runtime.timeout)
        with reference.open(reference.outputs) as run:
            expected = run(pulsed.signal)
    except ConsumerError as error:
        report = replace(report, passed=False, run_error=str(error))
        return _with_line(report, f"{how}, it cannot be run: {error}.")
    results = list(map(_with_first_frames, expected, pulsed.outputs, pulsed.axes))
    whole = Case(pulsed.signal, expected)
    rows = replace(comparison, cases=[whole]).findings([results]).rows
    if any(row.verdict == "differs" for row in rows):
        reason = f"The whole signals agree. {how}, the file gives other values."
        return replace(
            report, passed=False, rows=(*rows,), explanation=reason, samples=(str(whole),)
        )
    delays = dict(zip(reference.outputs, pulsed.delays, strict=True))
    listed = ", ".join(
        f"{n} {'frame' if n == 1 else 'frames'} for {name!r}" for name, n in delays.items()
    )
    report = replace(report, pulse=pulse, delays=delays)
    return _with_line(report, f"{how}, the stream agrees too, after a delay of {listed}.")


@dataclass(frozen=True)
class _StreamedInputs:
    """The inputs along the stream. `axes` maps a position to `(axis, dimension / symbol)`."""

    pulses: Pulses
    axes: dict[int, tuple[int, int]]

    @staticmethod
    def of(model: OpenedModel) -> _StreamedInputs | None:
        if not (pulses := stated_pulses(model.document)):
            return None
        names = pulses.symbol, model.source.originals.symbols.get(pulses.symbol)
        axes = {
            position: (axis, factor)
            for position, x in enumerate(model.graph.inputs)
            for axis, dim in enumerate(x.shape)
            for symbol in dims.symbols_of([dim])
            if symbol.name in names
            if isinstance(factor := dims.exact_quotient(dim, dims.of_atom(symbol)), int)
        }
        return _StreamedInputs(pulses, axes) if axes else None

    def length(self, sample: Sample) -> int:
        """Return the value that the streamed symbol has in a sample."""
        arrays = list(sample.values())
        return min(arrays[i].shape[axis] // factor for i, (axis, factor) in self.axes.items())

    def extended(self, sample: Sample, more: int) -> Sample:
        """Lengthen a sample by its own frames, in random order so that a wrong delay shows."""
        random, longer, names = np.random.default_rng(0), dict(sample), list(sample)
        for i, (axis, factor) in self.axes.items():
            frames = random.choice(sample[names[i]], more * factor, axis=axis)
            longer[names[i]] = np.concatenate([sample[names[i]], frames], axis)
        return longer

    def pulse(self, signal: Sample, number: int) -> Sample:
        piece, names = dict(signal), list(signal)
        for i, (axis, factor) in self.axes.items():
            size = self.pulses.shortest * factor
            piece[names[i]] = signal[names[i]].take(range(number * size, (number + 1) * size), axis)
        return piece


class _PulsedRun(NamedTuple):
    """A signal, and the streamed outputs for its beginning, without their first `delays` frames."""

    signal: Sample
    outputs: list[Array]
    delays: list[int]
    axes: list[int]  # the streamed axis of each output, or -1


def _run_pulsed(stream: _StreamedInputs, sample: Sample, path: Path, timeout: float) -> _PulsedRun:
    """Lengthen a sample and run its first half in pulses, since a stream has no end."""
    pulse = stream.pulses.shortest
    count = max(_FEWEST_PULSES, stream.length(sample) // pulse, stream.pulses.least)
    arguments = str(path), stream.pulses.symbol, pulse
    with closing(ChildProcess("tract, pulsed", *arguments, timeout=timeout)) as child:
        sample = stream.extended(sample, pulse)
        pieces = [child.run(stream.pulse(sample, 0))]
        *first, delays, axes = pieces[0]
        for y, delay, axis in zip(first, delays, axes, strict=True):
            count = max(count, 2 * delay // max(y.shape[axis], 1) if delay else 0)
        count = min(count, _MOST_PULSES)
        signal = stream.extended(sample, 2 * count * pulse)
        pieces += (child.run(stream.pulse(signal, number)) for number in range(1, count))
    outputs = [
        np.delete(np.concatenate(parts, axis), np.s_[:delay], axis) if axis >= 0 else parts[-1]
        for parts, delay, axis in zip(zip(*pieces, strict=True), delays, axes, strict=False)
    ]
    return _PulsedRun(signal, outputs, delays, axes)


def _with_first_frames(whole: Array, frames: Array, axis: int) -> Array:
    """Replace the beginning of a whole result by a stream's frames, so that the shapes match.

    Frames that do not fit are returned alone, and the comparison then reports their shape.
    """
    if axis < 0 or whole.ndim != frames.ndim:
        return frames
    rest = np.delete(whole, np.s_[: frames.shape[axis]], axis)
    fits = np.array_equal(np.delete(rest.shape, axis), np.delete(frames.shape, axis))
    return np.concatenate([frames, rest], axis) if fits else frames


def _with_line(report: Report, line: str) -> Report:
    return replace(report, explanation=report.explanation + "\n" + line)
