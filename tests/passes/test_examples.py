"""Each pass fires where it must and nowhere else, and tract agrees with the result."""

import logging

import pytest

from nnef_io import interpreter
from nnef_io.backends.tract.target import Tract
from nnef_io.container.writer import write_container
from nnef_io.passes import PASSES, optimize
from tests.consumers import in_tract, needs
from tests.passes.examples import DECLINES, FIRES
from tests.passes.support import assert_close, build, kinds, optimized, sample, stored_bytes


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


@needs("tract")
@pytest.mark.parametrize(("name", "function", "left"), cases(FIRES))
def test_tract_runs_the_optimized_graph(name, function, left, tmp_path):
    graph = build(function)
    write_container(tmp_path / "m", Tract().write(optimize(graph)).members)
    (results,) = in_tract(tmp_path / "m", [sample(graph)], ["onnx"])
    for got, want in zip(results, interpreter.run(graph, sample(graph)).values(), strict=True):
        assert_close(got, want)
