"""What the real consumers make of source text and of printed text. They run in a child process."""

import json
import subprocess
import sys

import pytest

from nnef_io.syntax.dialect import as_khronos_reads
from nnef_io.syntax.parser import parse_nnef
from nnef_io.syntax.printer import format_expr, format_nnef
from nnef_io.syntax.tree import Binary, Identifier, Literal
from tests.syntax.strategies import expression

KHRONOS = """
import json, pathlib, sys, nnef
graph = nnef.parse_string(pathlib.Path(sys.argv[1], "graph.nnef").read_text())
print(json.dumps([operation.inputs["y"] for operation in graph.operations[1:]]))
"""
TRACT = """
import json, sys, numpy, tract
outputs = tract.nnef().load(sys.argv[1]).into_runnable().run([numpy.zeros(1, "float32")])
print(json.dumps([output.to_numpy().item() for output in outputs]))
"""
SUMS = [
    "-1.0 + 3.0",
    "(-1.0) + 3.0",
    "2.0 * -1.0 + 3.0",
    "(2.0 * -1.0) + 3.0",
    "(-2.0 * 4.0) + 3.0",
    "8.0 - (4.0 - -2.0 * 3.0) / 2.0",
    "1.0E16",
    "0.00001",
]


def adding(values):
    """A document with one output for each value, which it adds to the input."""
    outputs = ", ".join(f"y{n}" for n in range(len(values)))
    body = "".join(f"y{n} = add(x, {value}); # why\n" for n, value in enumerate(values))
    return (
        "version 1.0; extension KHR_enable_fragment_definitions, KHR_enable_operator_expressions;"
        f"graph g(x) -> ({outputs}) {{ x = external<scalar>(shape = [1]); {body} }}"
    )


@pytest.fixture
def read(tmp_path):
    def run(script, text):
        pytest.importorskip("nnef" if script is KHRONOS else "tract")
        (tmp_path / "graph.nnef").write_text(text, encoding="utf-8")
        child = subprocess.run(
            [sys.executable, "-c", script, str(tmp_path)], capture_output=True, text=True
        )
        assert child.returncode == 0, child.stderr
        return json.loads(child.stdout)

    return run


@pytest.mark.parametrize(
    ("script", "first"), [(KHRONOS, -4.0), (TRACT, 2.0)], ids=["khronos", "tract"]
)
def test_printed_text_means_what_the_source_did(read, script, first):
    source = adding(SUMS)
    values = read(script, source)
    assert values[0] == first
    assert read(script, format_nnef(parse_nnef(source))) == values


def test_khronos_reading_is_the_real_one(read):
    sums = [*SUMS, "2.0 * -1.0 + 5.0 if (-1 + 2) > 0 - 1 else 7.0"]
    rewritten = [format_expr(as_khronos_reads(expression(text))) for text in sums]
    assert read(KHRONOS, adding(rewritten)) == read(KHRONOS, adding(sums))


@pytest.mark.parametrize("script", [KHRONOS, TRACT], ids=["khronos", "tract"])
def test_built_expression_is_read_alike(read, script):
    built = Binary("+", Binary("*", Literal(2.0), Literal(-1.0)), Literal(3.0))
    assert read(script, adding([format_expr(built)])) == [1.0]


def test_tract_reads_printed_names_and_comparisons(read):
    name = format_expr(Identifier("a/'\"\\ b"))
    source = adding([f"select({name} == x, 5.0, -inf)"]).replace("y0 =", f"{name} = x; y0 =")
    assert read(TRACT, format_nnef(parse_nnef(source))) == [5.0]
