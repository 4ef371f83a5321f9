"""The report leads with its verdict, and stays short for a model with many outputs."""

import json
import math
import pickle
from dataclasses import replace

from nnef_io.check.report import CheckError, Divergence, Report, RoundingCost, Row

CACHES = tuple(Row(f"present.{i}", "ok", 1e-7, 1e-7 * i) for i in range(60))
DECODER = Report(
    True,
    "tract",
    "All outputs agree.",
    (Row("logits", "ok", 0, 0), *CACHES),
    tuple(f"ids i64[1, {n}]" for n in range(9)),
    load_seconds=1,
    run_seconds=(1,) * 9,
)


def lines(text):
    return [" ".join(line.split()) for line in text.splitlines()]


def test_a_failure_as_text_and_json():
    rows = (Row("y", "differs", math.inf, math.inf, "1 of 2", (2,)), Row("noise", "random"))
    divergence = Divergence("n", "Add", "t")
    report = Report(False, "tract", "Why.", rows, ("x = 1", "x = 2"), divergence, ("cse",))
    assert lines(str(CheckError(report))) == [
        "check failed: tract against onnxruntime",
        "Why.",
        "output absolute relative",
        "y inf inf differs: 1 of 2",
        "noise - - random",
        "sample 2: x = 2",
        "The first node that diverges is 'n' (Add), in its result 't'.",
        "An optimizer pass is to blame: without it the check passes.",
        "try: skip=['cse']",
    ]
    record = json.loads(json.dumps(report.as_json(), allow_nan=False))
    assert (record["divergence"]["node"], record["skip"]) == ("n", ["cse"])
    assert pickle.loads(pickle.dumps(CheckError(report))).report == report


def test_sixty_caches_take_a_few_lines():
    assert [line.split()[0] for line in lines(str(DECODER))] == [
        "check", "All", "output", "logits", "present.57", "present.58", "present.59", "and",
    ]  # fmt: skip
    assert "and 57 more (57 ok)" in str(DECODER)
    assert len(lines(DECODER.text(verbose=True))) == 3 + 61 + 9 + 1


def test_the_short_form_keeps_an_output_that_differs():
    rows = list(DECODER.rows)
    rows[5] = Row("present.4", "differs", detail="f32[1] instead of f32[2]")
    assert "present.4 - - differs: f32[1] instead of f32[2]" in lines(
        str(replace(DECODER, passed=False, rows=tuple(rows)))
    )


def test_the_cost_of_rounding_comes_first():
    cost = RoundingCost("q4_0", {"logits": (41, 50)}, 4 << 20, 1 << 20, 0.02, 0.08)
    rounding = {"logits": 0.595} | {row.output: 0.1 for row in CACHES}
    report = replace(DECODER, cost=cost, rounding=rounding, made_up=True)
    assert lines(str(report))[1:6] == [
        "Rounding the weights to q4_0 has this effect, on made-up inputs:",
        "logits: the top choice stays the same in 41 of 50 cases (82%); relative error 59.5%",
        "60 more outputs: relative error up to 10%",
        "size: 4.0 MiB before, 1.0 MiB after",
        "run time in tract: 20 ms before, 80 ms after (4.0 times as long)",
    ]
    assert len(lines(str(report))) == 8
