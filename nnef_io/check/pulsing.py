"""Pulses a file that was written for it, and compares the stream with the whole signal."""

from __future__ import annotations

from contextlib import closing
from dataclasses import replace
from pathlib import Path

import numpy as np

from nnef_io.backends.tract.streaming.pulses import Pulses, stated_pulses
from nnef_io.check.child import ChildProcess, ConsumerError
from nnef_io.check.comparison import Comparison
from nnef_io.check.report import Report
from nnef_io.check.runtimes import TRACT
from nnef_io.ir import dims
from nnef_io.model.opened import OpenedModel
from nnef_io.weights.tensors import Array

Sample = dict[str, Array]

_FEWEST_PULSES, _MOST_PULSES = 32, 1 << 16


class StreamCheck:
    def __init__(
        self, comparison: Comparison, pulses: Pulses, axes: dict[str, tuple[int, int]]
    ) -> None:
        """`axes` has each streamed input's axis, and its frames for each unit of the symbol."""
        self.comparison, self.pulses, self.axes = comparison, pulses, axes

    @staticmethod
    def of(comparison: Comparison, model: OpenedModel) -> StreamCheck | None:
        """None unless the file says how to pulse it."""
        if not (pulses := stated_pulses(model.document)):
            return None
        names = pulses.symbol, model.source.originals.symbols.get(pulses.symbol)
        axes = {
            name: (axis, factor)
            for name, x in zip(comparison.reference.inputs, model.graph.inputs, strict=True)
            for axis, dim in enumerate(x.shape)
            for symbol in dims.symbols_of([dim])
            if symbol.name in names
            if isinstance(factor := dims.exact_quotient(dim, dims.of_atom(symbol)), int)
        }
        return StreamCheck(comparison, pulses, axes) if axes else None

    def leave_out_short_samples(self) -> None:
        comparison, least = self.comparison, self.pulses.least
        short = [i for i, sample in enumerate(comparison.samples) if self._length(sample) < least]
        if len(short) < len(comparison.samples):
            comparison.leave_out(short)
            comparison.ordinary -= sum(number < comparison.ordinary for number in short)

    def checked(self, report: Report, path: Path) -> Report:
        """The report of the whole signals, which has passed, with that of a stream."""
        comparison, pulse = self.comparison, self.pulses.shortest
        if comparison.runtime.name != TRACT:
            return _with_line(report, "Without tract, the file has not been pulsed.")
        how = f"Pulsed along {self.pulses.symbol} by {pulse}"
        sample = max(
            comparison.samples[: comparison.ordinary] or comparison.samples, key=self._length
        )
        try:
            signal, outputs, delays, axes = self._streamed(sample, path)
            with comparison.reference.open(comparison.reference.outputs) as run:
                expected = run(signal)
        except ConsumerError as error:
            return _with_line(report, f"{how}, it cannot be run: {error}.", passed=False)
        results = list(map(_begun_by, expected, outputs, axes))
        rows = replace(comparison, samples=[signal], expected=[expected]).rows([results])
        if any(row.verdict == "differs" for row in rows):
            explanation = f"The whole signals agree. {how}, the file gives other values."
            return replace(report, passed=False, rows=tuple(rows), explanation=explanation)
        lags = dict(zip(comparison.reference.outputs, delays, strict=True))
        said = ", ".join(f"{n} frame{'s' * (n != 1)} for {name!r}" for name, n in lags.items())
        report = replace(report, pulse=pulse, delays=lags)
        return _with_line(report, f"{how}, the stream agrees too, after a delay of {said}.")

    def _streamed(
        self, sample: Sample, path: Path
    ) -> tuple[Sample, list[Array], list[int], list[int]]:
        """A signal, the outputs for its beginning with their delays cut off, the delays, the axes.

        The stream is fed half of the signal or less, since it cannot be told where that ends.
        """
        pulse = self.pulses.shortest
        count = max(_FEWEST_PULSES, self._length(sample) // pulse, self.pulses.least)
        arguments = str(path), self.pulses.symbol, pulse
        with closing(
            ChildProcess("tract, pulsed", *arguments, timeout=self.comparison.runtime.timeout)
        ) as child:
            sample = self._longer(sample, pulse)
            pieces = [child.run(self._pulse(sample, 0))]
            *first, delays, axes = pieces[0]
            for y, delay, axis in zip(first, delays, axes, strict=True):
                count = max(count, 2 * delay // max(y.shape[axis], 1) if delay else 0)
            count = min(count, _MOST_PULSES)
            signal = self._longer(sample, 2 * count * pulse)
            pieces += (child.run(self._pulse(signal, number)) for number in range(1, count))
        outputs = [
            np.delete(np.concatenate(parts, axis), np.s_[:delay], axis) if axis >= 0 else parts[-1]
            for parts, delay, axis in zip(zip(*pieces, strict=True), delays, axes, strict=False)
        ]
        return signal, outputs, delays, axes

    def _length(self, sample: Sample) -> int:
        return min(sample[name].shape[axis] // n for name, (axis, n) in self.axes.items())

    def _longer(self, sample: Sample, more: int) -> Sample:
        """With some of its own frames again, in no order that could hide a wrong delay."""
        random, longer = np.random.default_rng(0), dict(sample)
        for name, (axis, factor) in self.axes.items():
            again = random.choice(sample[name], more * factor, axis=axis)
            longer[name] = np.concatenate([sample[name], again], axis)
        return longer

    def _pulse(self, signal: Sample, number: int) -> Sample:
        pulse = dict(signal)
        for name, (axis, factor) in self.axes.items():
            size = self.pulses.shortest * factor
            pulse[name] = signal[name].take(range(number * size, (number + 1) * size), axis)
        return pulse


def _begun_by(whole: Array, frames: Array, axis: int) -> Array:
    """The whole result with the stream's frames for its first, or else those frames alone."""
    if axis < 0 or whole.ndim != frames.ndim:
        return frames
    rest = np.delete(whole, np.s_[: frames.shape[axis]], axis)
    fits = np.array_equal(np.delete(rest.shape, axis), np.delete(frames.shape, axis))
    return np.concatenate([frames, rest], axis) if fits else frames


def _with_line(report: Report, line: str, passed: bool = True) -> Report:
    return replace(report, passed=passed, explanation=f"{report.explanation}\n{line}")
