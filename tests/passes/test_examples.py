"""Each pass fires where it must and nowhere else, and tract agrees with the result."""

import logging
import subprocess
import sys

import numpy as np
import pytest

from nnef_io import interpreter
from nnef_io.backends.nnef.writer import write_graph
from nnef_io.passes import PASSES, optimize
from tests.passes.examples import DECLINES, FIRES
from tests.passes.support import assert_close, build, kinds, optimized, sample, stored_bytes

IN_TRACT = """
import pathlib, sys, numpy, tract
for folder in sorted(pathlib.Path(sys.argv[1]).iterdir()):
    print(folder.name, flush=True)
    model = tract.nnef().load(folder / "model").into_runnable()
    results = model.run(list(numpy.load(folder / "inputs.npz").values()))
    numpy.savez(folder / "results.npz", *[result.to_numpy() for result in results])
"""


def cases(table):
    return [
        pytest.param(name, *case, id=f"{name}: {title}")
        for name, examples in table.items()
        for title, case in examples.items()
    ]


def said_by(name, caplog):
    return [line for line in caplog.messages if line.startswith(f"{name}: ")]


def test_every_pass_has_examples():
    assert {*FIRES, "dedupe"} == {*DECLINES, "dedupe"} == set(PASSES)


@pytest.mark.parametrize(("name", "function", "left"), cases(FIRES))
def test_fires(name, function, left, caplog):
    graph = build(function)
    before = kinds(graph)
    with caplog.at_level(logging.INFO, "nnef_io.passes"):
        assert kinds(optimized(graph)) == left
    assert "applied" in said_by(name, caplog)[0]
    assert kinds(graph) == before
    assert kinds(optimized(graph, [name])) != left


@pytest.mark.parametrize(("name", "function", "reason"), cases(DECLINES))
def test_declines(name, function, reason, caplog):
    graph = build(function)
    with caplog.at_level(logging.INFO, "nnef_io.passes"):
        result = optimized(graph)
    said = said_by(name, caplog)
    assert all("declined" in line for line in said)
    assert reason in "".join(said)
    assert kinds(result) == kinds(optimize(graph, [name]))
    assert stored_bytes(result) <= stored_bytes(graph)


def test_tract_runs_the_optimized_graphs(tmp_path):
    pytest.importorskip("tract")
    expected = {}
    for number, case in enumerate(cases(FIRES)):
        graph, folder = build(case.values[1]), tmp_path / f"{number:03}"
        for path, blob in write_graph(optimize(graph)).members:
            (folder / "model" / path).parent.mkdir(parents=True, exist_ok=True)
            (folder / "model" / path).write_bytes(blob.read())
        np.savez(folder / "inputs.npz", **sample(graph))
        expected[folder] = interpreter.run(graph, sample(graph))
    child = subprocess.run(
        [sys.executable, "-c", IN_TRACT, tmp_path], capture_output=True, text=True, timeout=120
    )
    assert child.returncode == 0, (child.stdout.split()[-1:], child.stderr)
    for folder, wanted in expected.items():
        with np.load(folder / "results.npz") as results:
            for got, want in zip(results.values(), wanted.values(), strict=True):
                assert_close(got, want)
