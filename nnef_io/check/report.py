"""What a check found."""

from __future__ import annotations

import math
from dataclasses import asdict, dataclass, field
from typing import Any, Literal

from nnef_io.advice import worded
from nnef_io.errors import NnefError, one_line

Verdict = Literal["ok", "rounding", "differs", "random", "no numbers"]

_STEPWISE = (
    "ArgMax", "ArgMin", "Ceil", "DynamicQuantizeLinear", "Floor", "NonMaxSuppression",
    "QLinearConv", "QLinearMatMul", "QuantizeLinear", "Round", "TopK",
)  # fmt: skip


@dataclass(frozen=True)
class Row:
    """One output over all samples. An error is None where no two numbers were compared."""

    output: str
    verdict: Verdict
    absolute: float | None = None
    relative: float | None = None
    detail: str = ""


@dataclass(frozen=True)
class Divergence:
    """The first node whose result differs. The file has no tensor for the `merged` nodes."""

    node: str
    operator: str
    tensor: str
    merged: tuple[str, ...] = ()

    def __str__(self) -> str:
        text = f"The first node that diverges is {self.node!r} ({self.operator})"
        text += f", in its result {self.tensor!r}." if self.tensor != self.node else "."
        if self.operator in _STEPWISE:
            text += " It rounds or ranks, so a difference in the last bit can change its result."
        if self.merged:
            nodes = ", ".join(map(repr, self.merged))
            text += f" The file has no tensor for {nodes} before it, so the fault may lie there."
        return text


@dataclass(frozen=True)
class Report:
    """`samples` describes the inputs that were used, and `skip` the passes to blame.

    `reference` names who gave the right answers. The times are the judge's, one run for a sample.
    `rounding` has the relative change of each output that rounding the weights causes.
    A file for streaming was also run by this `pulse`, with the outputs' `delays`, in their frames.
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

    def __post_init__(self) -> None:
        object.__setattr__(self, "explanation", worded(self.explanation))

    def __str__(self) -> str:
        outcome = "passed" if self.passed else "failed"
        lines = [f"check {outcome}: {self.judge} against {self.reference}"]
        lines += [f"  sample {i}: {one_line(sample)}" for i, sample in enumerate(self.samples, 1)]
        lines += self._table() if self.rows else []
        if self.load_seconds is not None:
            load, runs = _duration(self.load_seconds), ", ".join(map(_duration, self.run_seconds))
            lines.append(f"{self.judge} loaded the file in {load}, and ran it in {runs}.")
        lines += self.explanation.splitlines()
        lines += self._cost() if self.rounding else []
        if self.divergence:
            lines.append(str(self.divergence))
        if self.skip:
            flags = " ".join(f"--skip {name}" for name in self.skip)
            lines += [
                "An optimizer pass is to blame: without it the check passes.",
                worded(f"try: {flags}"),
            ]
        return "\n".join(lines)

    def as_json(self) -> dict[str, Any]:
        """The fields as `json` can write them. An infinite error is null."""
        record = asdict(self)
        for row in record["rows"]:
            row.update({key: None for key in ("absolute", "relative") if row[key] == math.inf})
        return record

    def _cost(self) -> list[str]:
        costs = {name: math.inf if x is None else x for name, x in self.rounding.items()}
        named = dict.fromkeys([next(iter(costs)), max(costs, key=costs.__getitem__)])
        changes = (
            f"{name!r} by {costs[name] * 100:.3g}%"
            if costs[name] < math.inf
            else f"{name!r} wholly"
            for name in named
        )
        return [
            "Both sides had the rounded weights. Rounding itself changes "
            f"{', and most of all '.join(changes)}."
        ]

    def _table(self) -> list[str]:
        cells = [("output", "absolute", "relative", "")]
        for row in self.rows:
            errors = ["-" if e is None else f"{e:.2g}" for e in (row.absolute, row.relative)]
            verdict = f"{row.verdict}: {row.detail}" if row.detail else row.verdict
            cells.append((one_line(row.output), errors[0], errors[1], one_line(verdict)))
        width = max(len(name) for name, *_ in cells)
        return [f"  {name:{width}}  {a:>8}  {r:>8}  {v}".rstrip() for name, a, r, v in cells]


def _duration(seconds: float) -> str:
    return f"{seconds:.1f} s" if seconds >= 1 else f"{seconds * 1000:.{int(seconds < 0.01)}f} ms"


class CheckError(NnefError):
    """A check did not pass."""

    def __init__(self, report: Report) -> None:
        super().__init__(report)
        self.report = report
