"""What the real consumers make of source text and of printed text. They run in a child process."""

import numpy as np
import pytest

from nnef_io.syntax.dialect import as_khronos_reads
from nnef_io.syntax.parser import parse_nnef
from nnef_io.syntax.printer import format_expr, format_nnef
from nnef_io.syntax.tree import Binary, Identifier, Literal
from tests.consumers import outcome
from tests.syntax.strategies import expression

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
    def run(consumer, text):
        (tmp_path / "graph.nnef").write_text(text, encoding="utf-8")
        return [y.item() for y in outcome(consumer, tmp_path, [np.zeros(1, "float32")])]

    return run


@pytest.mark.parametrize(
    ("consumer", "first"), [("nnef", -4.0), ("tract", 2.0)], ids=["khronos", "tract"]
)
def test_printed_text_means_what_the_source_did(read, consumer, first):
    source = adding(SUMS)
    values = read(consumer, source)
    assert values[0] == first
    assert read(consumer, format_nnef(parse_nnef(source))) == values


def test_khronos_reading_is_the_real_one(read):
    sums = [*SUMS, "2.0 * -1.0 + 5.0 if (-1 + 2) > 0 - 1 else 7.0"]
    rewritten = [format_expr(as_khronos_reads(expression(text))) for text in sums]
    assert read("nnef", adding(rewritten)) == read("nnef", adding(sums))


@pytest.mark.parametrize("consumer", ["nnef", "tract"], ids=["khronos", "tract"])
def test_built_expression_is_read_alike(read, consumer):
    built = Binary("+", Binary("*", Literal(2.0), Literal(-1.0)), Literal(3.0))
    assert read(consumer, adding([format_expr(built)])) == [1.0]


def test_tract_reads_printed_names_and_comparisons(read):
    name = format_expr(Identifier("a/'\"\\ b"))
    source = adding([f"select({name} == x, 5.0, -inf)"]).replace("y0 =", f"{name} = x; y0 =")
    assert read("tract", format_nnef(parse_nnef(source))) == [5.0]
