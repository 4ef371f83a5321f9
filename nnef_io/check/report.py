"""The outcome of a check, as data and as text."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from dataclasses import asdict, dataclass, field
from typing import Any, Literal

from nnef_io.advice import Message, Option, Wording, joined
from nnef_io.errors import NnefError, one_line, show_size

Verdict = Literal["ok", "rounding", "differs", "random", "no numbers"]

REAL_INPUTS = Message(Option("samples", "FILE.npz"), ", with real inputs under their names")

_DISCONTINUOUS = (
    "ArgMax", "ArgMin", "Ceil", "DynamicQuantizeLinear", "Floor", "NonMaxSuppression",
    "QLinearConv", "QLinearMatMul", "QuantizeLinear", "Round", "TopK",
)  # fmt: skip
_URGENCY: Sequence[Verdict] = "differs", "random", "no numbers", "rounding", "ok"
_MOST_LISTED = 4  # outputs or samples, in the short form of the report


@dataclass(frozen=True)
class Row:
    """The comparison of one output over all samples.

    The errors are the largest ones, or None if no two numbers were compared. `samples` has the
    numbers of the samples, counted from 1, in which the output is past the tolerance.
    """

    output: str
    verdict: Verdict
    absolute: float | None = None
    relative: float | None = None
    detail: str = ""
    samples: tuple[int, ...] = ()


@dataclass(frozen=True)
class Divergence:
    """The first node whose result differs. The `merged` nodes before it were not compared."""

    node: str
    operator: str
    tensor: str
    merged: tuple[str, ...] = ()

    def __str__(self) -> str:
        text = f"The first node that diverges is {self.node!r} ({self.operator})"
        text += f", in its result {self.tensor!r}." if self.tensor != self.node else "."
        if self.operator in _DISCONTINUOUS:
            text += " It rounds or ranks, so a difference in the last bit can change its result."
        if self.merged:
            nodes = ", ".join(map(repr, self.merged))
            text += f" The file has no tensor for {nodes} before it, so the fault may lie there."
        return text


@dataclass(frozen=True)
class RoundingCost:
    """The effects of rounding the weights to the format `weights`. `Report.rounding` has the
    errors.

    `top_choices` maps each output of scores to `(unchanged argmaxes, all argmaxes)`. Sizes are
    uncompressed, and times are the best of a few runs of one sample. The error of each of the
    `integer_outputs` is the share of its elements that change.
    """

    weights: str
    top_choices: dict[str, tuple[int, int]] = field(hash=False)
    bytes_before: int
    bytes_after: int
    seconds_before: float
    seconds_after: float
    integer_outputs: tuple[str, ...] = ()


@dataclass(frozen=True)
class Report:
    """What a check found. `str()` gives a short text, and `text(verbose=True)` the whole.

    `judge` names the program that ran the NNEF file, and `reference` the one that gave the expected
    answers. `samples` describes the inputs, and `run_seconds` has the file's time for each.
    `skip` names the optimizer passes to blame. `rounding` has the relative error that rounding the
    weights causes in each output, or None if it changes a shape. A file for streaming was also run
    in pieces of `pulse` frames, and each output then lagged by its entry in `delays`.
    `run_error` is the error with which the file failed to load or to run.
    """

    passed: bool
    judge: str
    explanation: str
    rows: tuple[Row, ...] = ()
    samples: tuple[str, ...] = ()
    divergence: Divergence | None = None
    skip: tuple[str, ...] = ()
    reference: str = "onnxruntime"
    load_seconds: float | None = None
    run_seconds: tuple[float, ...] = ()
    rounding: dict[str, float | None] = field(default_factory=dict, hash=False)
    pulse: int | None = None
    delays: dict[str, int] = field(default_factory=dict, hash=False)
    made_up: bool = False
    cost: RoundingCost | None = None
    run_error: str | None = None

    @property
    def shows_fault(self) -> bool:
        """Whether the file gave a wrong answer or did not run. A check can also be inconclusive."""
        differs = any(row.verdict == "differs" for row in self.rows)
        return bool(differs or self.divergence or self.run_error)

    def __str__(self) -> str:
        return self.text()

    def text(self, verbose: bool = False) -> str:
        """Format the report. Unless it is `verbose`, its length does not grow with the model."""
        outcome = "passed" if self.passed else "failed"
        lines = [f"check {outcome}: {self.judge} against {self.reference}"]
        cost = list(self._cost_lines(self.cost, verbose)) if self.cost else []
        explanation = [self.explanation] if self.explanation else []
        lines += [*cost, *explanation] if self.passed else [*explanation, *cost]
        if self.rows and (verbose or not self.cost):
            lines += self._table(verbose)
        lines += self._sample_lines(verbose)
        if verbose and self.load_seconds is not None:
            load, runs = _duration(self.load_seconds), ", ".join(map(_duration, self.run_seconds))
            lines.append(f"{self.judge} loaded the file in {load}, and ran it in {runs}.")
        if self.divergence:
            lines.append(str(self.divergence))
        if self.skip:
            lines.append("An optimizer pass is to blame: without it the check passes.")
            lines.append(Message("try: ", Option("skip", list(self.skip))))
        return joined("\n", lines)

    def as_json(self) -> dict[str, Any]:
        """Return the fields in a form that `json` can write. An infinite error becomes null."""
        record = asdict(self)
        for row in record["rows"]:
            row.update({key: None for key in ("absolute", "relative") if row[key] == math.inf})
        return record

    def _table(self, verbose: bool) -> list[str]:
        """List the outputs. The short form has the first, and those that matter most."""
        shown, hidden = list(self.rows), list[Row]()
        if not verbose and len(shown) > _MOST_LISTED + 1:
            others = sorted(
                shown[1:], key=lambda x: (_URGENCY.index(x.verdict), -(x.relative or 0))
            )
            hidden = others[_MOST_LISTED - 1 :]
            names = {row.output for row in hidden}
            shown = [row for row in shown if row.output not in names]
        cells = [("output", "absolute", "relative", "")]
        for row in shown:
            errors = ["-" if e is None else f"{e:.2g}" for e in (row.absolute, row.relative)]
            verdict = f"{row.verdict}: {row.detail}" if row.detail else row.verdict
            cells.append((one_line(row.output), errors[0], errors[1], one_line(verdict)))
        width = max(len(name) for name, *_ in cells)
        lines = [f"  {name:{width}}  {a:>8}  {r:>8}  {v}".rstrip() for name, a, r, v in cells]
        if hidden:
            verdicts = [row.verdict for row in hidden]
            counts = ", ".join(f"{verdicts.count(x)} {x}" for x in _URGENCY if x in verdicts)
            listing = Wording("`text(verbose=True)`", "-v")
            lines.append(Message(f"  and {len(hidden)} more ({counts}), which ", listing, " lists"))
        return lines

    def _sample_lines(self, verbose: bool) -> list[str]:
        """List the samples. The short form has only the first few in which an output differs."""
        numbers: Sequence[int] = range(1, len(self.samples) + 1)
        if not verbose:
            failed = {n for row in self.rows if row.verdict == "differs" for n in row.samples}
            numbers = [n for n in numbers if n in failed][:_MOST_LISTED]
        return [f"  sample {n}: {one_line(self.samples[n - 1])}" for n in numbers]

    def _cost_lines(self, cost: RoundingCost, verbose: bool) -> Iterator[str]:
        inputs = "made-up inputs" if self.made_up else "your inputs"
        yield f"Rounding the weights to {cost.weights} has this effect, on {inputs}:"
        errors = {name: math.inf if x is None else x for name, x in self.rounding.items()}
        names = list(errors)
        if not verbose and len(names) > _MOST_LISTED:
            names = list(dict.fromkeys([names[0], *cost.top_choices]))[:_MOST_LISTED]
        for name in names:
            parts = [f"relative error {percent(errors[name])}"]
            if name in cost.integer_outputs:
                parts = [f"{percent(errors[name])} of its elements change"]
            if errors[name] == math.inf:
                parts = ["its shape changes, or it is no longer finite"]
            if name in cost.top_choices:
                same, total = cost.top_choices[name]
                kept = f"{same:,} of {total:,} cases ({percent(same / total)})"
                parts.insert(0, f"the top choice stays the same in {kept}")
            yield f"  {one_line(name)}: {'; '.join(parts)}"
        if rest := [error for name, error in errors.items() if name not in names]:
            yield f"  {len(rest)} more outputs: relative error up to {percent(max(rest))}"
        before, after = show_size(cost.bytes_before), show_size(cost.bytes_after)
        yield f"  size: {before} before, {after} after"
        before, after = _duration(cost.seconds_before), _duration(cost.seconds_after)
        ratio = cost.seconds_after / cost.seconds_before
        slower = f" ({ratio:.1f} times as long)" if ratio >= 1.5 else ""
        yield f"  run time in {self.judge}: {before} before, {after} after{slower}"
        if self.made_up:
            samples = Option("samples")
            yield Message("Made-up inputs can misjudge this; give real ones with ", samples, ".")


def percent(share: float) -> str:
    return f"{share * 100:,.0f}%" if share >= 1 else f"{share * 100:.3g}%"


def _duration(seconds: float) -> str:
    if seconds >= 1:
        return f"{seconds:.1f} s"
    return f"{seconds * 1000:.0f} ms" if seconds >= 0.01 else f"{seconds * 1000:.2g} ms"


class CheckError(NnefError):
    """A check did not pass. `report` says why."""

    def __init__(self, report: Report) -> None:
        super().__init__(report)
        self.report = report

    def _in_full(self) -> str:
        return self.report.text(verbose=True)
