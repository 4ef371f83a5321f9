"""Samples with their right answers, on which any NNEF file of the model can be tried."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

import numpy as np

from nnef_io.check.child import ConsumerError, HangError
from nnef_io.check.compare import Tolerance, compare, described
from nnef_io.check.inputs.generate import SAMPLES, Inventor
from nnef_io.check.judges import KHRONOS, Judge
from nnef_io.check.reference import Reference, Run
from nnef_io.check.report import Row
from nnef_io.weights.tensors import Array

Results = Sequence[Sequence[Array]]
"""The outputs for each sample."""

_REPEATS = 3  # runs that must agree before a result counts as not random


class Outcome(NamedTuple):
    results: Results
    load_seconds: float
    run_seconds: tuple[float, ...]


@dataclass
class Trial:
    reference: Reference
    judge: Judge
    tolerance: Tolerance
    samples: list[dict[str, Array]] = field(default_factory=list)
    expected: list[list[Array]] = field(default_factory=list)
    random: set[str] = field(default_factory=set)

    def add(self, run: Run, sample: dict[str, Array]) -> None:
        """Raises `ConsumerError` if the reference rejects the sample."""
        self.expected.append(run(sample))
        self.samples.append(sample)

    def invent(self, run: Run, inventor: Inventor) -> None:
        """Add made-up samples that the reference accepts. Raises `ConsumerError` if none is."""
        refusals = []
        for number in range(SAMPLES if self.reference.inputs else 1):
            best, fewest = None, len(self.reference.outputs) + 1
            for sample in inventor.attempts(number):
                try:
                    results = run(sample)
                except HangError:
                    raise
                except ConsumerError as error:
                    refusals.append(f"({summary(sample)}): {error}")
                    continue
                if (
                    poor := sum(bool(not np.size(y) or np.isnan(y).any()) for y in results)
                ) < fewest:
                    best, fewest = (sample, results), poor
                if not poor:
                    break
            if best:
                self.samples.append(best[0])
                self.expected.append(best[1])
        if not self.samples:
            raise ConsumerError(refusals[0])

    def find_random_outputs(self, run: Run) -> None:
        for sample, first in zip(self.samples, self.expected, strict=True):
            for _ in range(_REPEATS):
                again = run(sample)
                for name, a, b in zip(self.reference.outputs, first, again, strict=True):
                    if not np.array_equal(a, b, equal_nan=True):
                        self.random.add(name)
                if self.random.issuperset(self.reference.outputs):
                    return

    def own_noise(self, run: Run) -> list[Row]:
        """How the reference's outputs move when the float inputs change in their last bit."""
        moved = []
        for sample in self.samples:
            nudged = {name: _nudged(x) for name, x in sample.items()}
            moved.append(run(nudged))
        return self.rows(moved)

    def run(self, path: Path) -> Outcome:
        """Run a file in the judge. Raises `ConsumerError`."""
        results = []
        with self.judge.open(path) as child:
            for number, sample in enumerate(self.samples, 1):
                try:
                    results.append(child.run(sample))
                except ConsumerError as error:
                    raise type(error)(f"on sample {number}, {error}") from None
        if any(y is None for outputs in results for y in outputs):
            raise ConsumerError("an output is a symbolic size, which Python cannot receive")
        return Outcome(results, child.load_seconds, tuple(child.run_seconds))

    def wrong_outputs(self, number: int, results: Sequence[Array]) -> list[str]:
        """The outputs that differ for one sample."""
        sides = zip(self.reference.outputs, results, self.expected[number], strict=True)
        return [name for name, a, b in sides if self.row(name, [(a, b)]).verdict == "differs"]

    def row(self, name: str, pairs: Sequence[tuple[Array, Array]]) -> Row:
        if KHRONOS in (self.judge.name, self.reference.runtime):  # it has one type for each kind
            pairs = [(got.astype(want.dtype), want) for got, want in pairs]
        if name not in self.random:
            return compare(name, pairs, self.tolerance)
        for got, want in pairs:
            if (got.dtype, got.ndim) != (want.dtype, want.ndim):
                return compare(name, [(got, want)], self.tolerance)
        return Row(name, "random")

    def rows(self, results: Results) -> list[Row]:
        both = list(zip(results, self.expected, strict=True))
        return [
            self.row(name, [(got[i], want[i]) for got, want in both])
            for i, name in enumerate(self.reference.outputs)
        ]


def summary(sample: Mapping[str, Array]) -> str:
    """The types of a sample's inputs, with the value of each that is one number."""
    parts = (
        f"{name} = {x.item():g}" if x.size == 1 else f"{name} {described(x)}"
        for name, x in sample.items()
    )
    return ", ".join(parts) or "no inputs"


def _nudged(x: Array) -> Array:
    if x.dtype.kind != "f":
        return x
    towards = np.random.default_rng(0).choice(np.array([-np.inf, np.inf], x.dtype), x.shape)
    return np.where(x == np.rint(x), x, np.nextafter(x, towards))  # whole numbers may be indices
