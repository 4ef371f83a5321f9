"""Convert ONNX cases to NNEF and let independent software judge the result.

A case is a file of ONNX text or a folder, as fixtures/README.md describes. The correct answer is
the one that it stores, or else onnxruntime's with its optimizer off. Outcomes:

  ok        every output has the right shape, type and values
  refused   the converter declined (nnef_io: by raising NnefError)
  crashed   the converter failed in any other way, or ran out of time
  unusable  the converter wrote a file that the judge cannot load or run, or that
            breaks a promise in promises.py
  warned    the answer differs, and nnef_io had given a PrecisionWarning
  wrong     the file runs and gives another answer
"""

from __future__ import annotations

import argparse
import fnmatch
import json
import multiprocessing
import os
import sys
import tempfile
import warnings
from collections import Counter
from collections.abc import Callable
from multiprocessing.connection import Connection
from pathlib import Path

import numpy as np
import onnx
import onnxruntime

from tests.cases import Case, cases_in
from tests.tools.coverage import peers, promises

Tensors = dict[str, np.ndarray]
Runner = Callable[[Tensors], list[np.ndarray]]
Trial = tuple[Tensors, list[np.ndarray]]

MESSAGE_LIMIT = 2000  # nobody reads the pipe until the child ends, so it must never fill
# A tolerance that compares only the whole. A last bit in the weights of a dynamically quantized
# MiniLM moves onnxruntime's own answer by up to 11%.
CHAOTIC = 1.0


def onnxruntime_runner(model: Path, optimized: bool = False) -> Runner:
    options = onnxruntime.SessionOptions()
    if not optimized:
        options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.log_severity_level = 4
    session = onnxruntime.InferenceSession(model, options)
    return lambda inputs: session.run(None, inputs)


def convert(options: argparse.Namespace, source: Path, folder: Path, specs: dict[str, str]) -> Path:
    strict = options.judge == "khronos"
    if options.by == "tract":
        written = peers.convert_with_tract(source, folder / "model.nnef.tar", specs, strict)
    elif options.by == "khronos":
        written = peers.convert_with_khronos(source, folder / "model.nnef", specs)
    else:
        written = folder / ("model.nnef" if strict else "model.nnef.tgz")
        switches = {"target": "khronos"} if strict else {}
        switches |= {"optimize": False} if options.no_optimize else {}
        switches |= dict(pair.split("=") for pair in options.option)
        sys.modules["nnef_io"].convert(source, written, inputs=specs, **switches)
    if options.resave:
        loaded, written = sys.modules["nnef_io"].load_nnef(written), folder / "again.nnef.tgz"
        loaded.save(written, target="tract")
    return written


def judge_runner(judge: str, model: Path, scratch: Path) -> Runner:
    if judge == "tract":
        return peers.tract_runner(model)
    loaded = sys.modules["nnef_io"].load_nnef(model)
    if judge == "run":
        return lambda inputs: list(loaded.run(inputs).values())
    onnx.save(loaded.to_onnx(), scratch / "back.onnx")
    onnx.checker.check_model(scratch / "back.onnx", full_check=True)
    return onnxruntime_runner(scratch / "back.onnx", optimized=True)


def judged(
    options: argparse.Namespace, source: Path, model: Path, trials: list[Trial]
) -> list[tuple[np.ndarray, np.ndarray]]:
    """Each output of each trial beside the right answer. Our own files face stricter judges."""
    ours = options.by == "nnef_io"
    graph = onnx.load(source, load_external_data=False).graph
    if ours:
        promises.check_paths(model)
        promises.check_names(model, list(trials[0][0]), [v.name for v in graph.output])
    elif options.judge in ("run", "onnx") or options.resave:
        trials = as_declared(trials, model)
    if options.judge == "khronos":
        run = peers.khronos_runner(model, tract_may_help=not ours)
    elif options.judge == "tract" and ours and not promises.needs_onnx_registry(graph):
        run = peers.tract_runner(model, core_only=True)
    else:
        run = judge_runner(options.judge, model, model.parent)
    return [pair for given, want in trials for pair in zip(run(given), want, strict=True)]


def as_declared(trials: list[Trial], model: Path) -> list[Trial]:
    """The other converters rename and retype inputs, but keep their order."""
    declared = sys.modules["nnef_io"].load_nnef(model).inputs.items()
    return [
        ({n: x.astype(t.dtype) for (n, t), x in zip(declared, given.values(), strict=True)}, want)
        for given, want in trials
    ]


def difference(got: np.ndarray, want: np.ndarray, tolerance: float, typed: bool) -> str:
    """Why two tensors differ, or '' where they agree."""
    if got.shape != want.shape:
        return f"shape {got.shape}, expected {want.shape}"
    if typed and got.dtype != want.dtype:
        return f"type {got.dtype}, expected {want.dtype}"
    if want.dtype.kind != "f":
        return "" if np.array_equal(got, want) else f"{np.sum(got != want)} items differ"
    tolerance = max(tolerance, 1e-2) if want.dtype == np.float16 else tolerance
    got, want = got.astype(np.float64), want.astype(np.float64)
    finite = np.isfinite(want)
    floor = tolerance * (np.median(np.abs(want[finite])) if finite.any() else 0) + 1e-6
    close = np.isclose(got, want, rtol=tolerance, atol=floor, equal_nan=True)
    if tolerance < CHAOTIC and not close.all():
        return f"off by up to {np.abs(got[~close] - want[~close]).max():.3g}"
    error, size = np.linalg.norm(got[finite] - want[finite]), np.linalg.norm(want[finite])
    limit = 0.1 if tolerance < CHAOTIC else 0.2
    return f"off by {error / size:.0%} as a whole" if 0 < limit * size < error else ""


def try_case(case: Case, options: argparse.Namespace, folder: Path, pipe: Connection) -> None:
    """Send the outcome that holds if the process dies now, then the final one."""
    os.dup2(os.open(os.devnull, os.O_WRONLY), 1)
    os.dup2(1, 2)
    strict = "khronos" in (options.judge, options.by)
    fixed = options.fixed or strict
    source = case.file_in(folder)
    trials = list(zip(case.samples, case.expected, strict=True))[: 1 if fixed else None]
    specs = {name: peers.spec_of(x) for name, x in trials[0][0].items()} if fixed else {}
    pipe.send(("crashed", "died or timed out"))
    try:
        with warnings.catch_warnings(record=True, action="always") as caught:
            model = convert(options, source, folder, specs)
    except Exception as error:
        refused = options.by != "nnef_io" or isinstance(error, sys.modules["nnef_io"].NnefError)
        return pipe.send(("refused" if refused else "crashed", repr(error)[:MESSAGE_LIMIT]))
    pipe.send(("unusable", "the judge died or timed out"))
    try:
        pairs = judged(options, source, model, trials)
    except Exception as error:
        return pipe.send(("unusable", repr(error)[:MESSAGE_LIMIT]))
    if not case.notes.get("deterministic", True):
        pairs = [(np.isfinite(got), np.isfinite(want)) for got, want in pairs]
    tolerance = case.notes.get("tolerance", 1e-3)
    fault = max(difference(np.asarray(got), want, tolerance, not strict) for got, want in pairs)
    warned = any(warning.category.__name__ == "PrecisionWarning" for warning in caught)
    return pipe.send(("ok" if not fault else "warned" if warned else "wrong", fault))


def isolated(case: Case, options: argparse.Namespace) -> tuple[str, str]:
    receiver, sender = multiprocessing.Pipe(duplex=False)
    outcome = ("crashed", "the case itself cannot be read")
    with tempfile.TemporaryDirectory() as folder:
        child = multiprocessing.get_context("fork").Process(
            target=try_case, args=(case, options, Path(folder), sender)
        )
        child.start()
        child.join(options.timeout)
        child.kill()
        child.join()
    while receiver.poll():
        outcome = receiver.recv()
    return outcome


def main() -> int:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("cases", type=Path, help="a folder of cases")
    parser.add_argument("-k", default="*", help="only the cases that match this glob")
    parser.add_argument("--by", choices=["nnef_io", "tract", "khronos"], default="nnef_io")
    parser.add_argument(
        "--judge",
        choices=["tract", "khronos", "run", "onnx"],
        default="tract",
        help="tract runs the file; khronos: strict NNEF, checked by the Khronos parser; "
        "run: load_nnef(...).run; onnx: load_nnef(...).to_onnx() in onnxruntime",
    )
    parser.add_argument("--fixed", action="store_true", help="fix the shapes to those of inputs0")
    parser.add_argument("--no-optimize", action="store_true", help="convert with optimize=False")
    parser.add_argument("--option", action="append", default=[], help="KEY=TEXT, for convert")
    parser.add_argument("--resave", action="store_true", help="load it, and save it for tract")
    parser.add_argument("--timeout", type=float, default=300, help="seconds for each case")
    parser.add_argument("--at-least", type=int, help="cases that must be ok (default: all)")
    parser.add_argument("--json", type=Path, help="write each case's outcome here")
    parser.add_argument("--only", type=Path, help="only the cases that are ok in this --json file")
    options = parser.parse_args()

    cases = cases_in(options.cases)
    names = fnmatch.filter(cases, options.k)
    if options.only:
        earlier = json.loads(options.only.read_text())
        names = [name for name in names if earlier.get(name, [""])[0] == "ok"]
    peers.preload(options.by)
    if options.judge in ("run", "onnx") or options.resave:
        peers.preload("nnef_io")
    outcomes = {}
    for name in names:
        outcome, why = outcomes[name] = isolated(cases[name], options)
        if outcome != "ok":
            print(f"{outcome:9}{name}: {why[:200]}", flush=True)
    if options.json:
        options.json.write_text(json.dumps(outcomes, indent=1))
    counts = Counter(outcome for outcome, _ in outcomes.values())
    ok = counts.pop("ok", 0)
    print(f"{ok}/{len(outcomes)} ok", *(f"{n} {name}" for name, n in counts.items()), sep=", ")
    needed = max(1, len(outcomes) if options.at_least is None else options.at_least)
    return 0 if ok >= needed and set(counts) <= {"refused", "warned"} else 1


if __name__ == "__main__":
    sys.exit(main())
