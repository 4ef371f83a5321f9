import math

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from nnef_io.errors import NnefError
from nnef_io.syntax import tree
from nnef_io.syntax.parser import parse_nnef, parse_quant
from nnef_io.syntax.printer import format_expr, format_nnef, format_quant, is_plain_name
from nnef_io.syntax.tree import Binary, Identifier, Literal, Unary
from tests.syntax import strategies
from tests.syntax.strategies import SAMPLE, expression, in_graph, quick

x = Identifier("x")


@quick
@given(strategies.documents)
def test_documents_survive(document):
    text = format_nnef(document)
    parsed = parse_nnef(text)
    assert parsed == document
    assert format_nnef(parsed) == text


@settings(quick, max_examples=200)
@given(strategies.expressions)
def test_expressions_survive(expr):
    assert expression(format_expr(expr)) == expr


@quick
@given(strategies.quant_entries)
def test_quant_survives(entries):
    assert parse_quant(format_quant(entries)) == entries


@quick
@given(st.floats(allow_nan=False))
def test_floats_survive_bit_for_bit(value):
    assert expression(format_expr(Literal(value))).value.hex() == value.hex()


def test_formatted_text_stays_as_it_is():
    assert format_nnef(parse_nnef(SAMPLE)) == SAMPLE
    quant = '# above\n"x": q(bits = 8);  # beside\n\n"a/b": q();\n# below\n'
    assert format_quant(parse_quant(quant)) == quant


def test_untidy_text_is_tidied():
    text = 'version 1.0 ;graph g(x)->(y){\n\n\ta=f(x,#why\n"s");b=a;\n\n\n\ty,z=1E2;\n\n}'
    assert format_nnef(parse_nnef(text)) == (
        "version 1.0;\n\ngraph g(x) -> (y)\n{\n"
        "    # why\n    a = f(x, 's');\n    b = a;\n\n    (y, z) = 100.0;\n}\n"
    )


def test_long_signature_has_a_line_for_each_parameter():
    parameters = ", ".join(f"parameter_{n}: tensor<scalar>" for n in range(4))
    text = f"version 1.0; fragment f({parameters}) -> (y: scalar); graph g() -> () {{}}"
    assert "fragment f(\n    parameter_0: tensor<scalar>,\n" in format_nnef(parse_nnef(text))


@pytest.mark.parametrize(
    "text",
    [
        "-1.0 + x",
        "(-1.0) + x",
        "(x * -1.0) + 3.0",
        "-0 + x",
        "1e999",
        r"'a\b'",
        '"it\'s"',
        'i"x"',
        "info + for",
        "(x[0])[1]",
        "[(for if x else x)]",
    ],
)
def test_spelling_that_matters_is_kept(text):
    assert format_expr(expression(text)) == text


@pytest.mark.parametrize(
    ("expr", "text"),
    [
        (Binary("+", Literal(-1.0), x), "(-1.0) + x"),
        (Binary("+", Unary("-", x), x), "(-x) + x"),
        (Unary("-", Literal(1)), "-(1)"),
        (Binary(">", Binary("<", x, Identifier("scalar")), x), "x < (scalar) > x"),
        (tree.Call("f", (tree.Argument(None, Binary("==", x, x)),)), "f((x == x))"),
        (Literal("a'\"\\"), r"""'a\'\"\\'"""),
        (Identifier("inf"), 'i"inf"'),
    ],
)
def test_built_expression(expr, text):
    assert format_expr(expr) == text


@pytest.mark.parametrize("newline", ["\n", "\r", "\r\n"])
def test_comment_cannot_inject_code(newline):
    code = f"note{newline}y = x;"
    layout = tree.Layout(trailing=code, opening=code, closing=(code,))
    graph = tree.GraphDefinition("g", (x,), (Identifier("y"),), (), 0, (code,), layout)
    assert parse_nnef(format_nnef(tree.Document("1.0", (), (), graph))) == parse_nnef(in_graph(""))


def test_what_has_no_spelling_is_refused():
    with pytest.raises(NnefError, match="NaN"):
        format_expr(Literal(math.nan))
    graph = tree.GraphDefinition("g", (), (), ())
    with pytest.raises(NnefError, match="extension line"):
        format_nnef(tree.Document("1.0", (tree.Extension("a", "b; extension c"),), (), graph))


def test_plain_names():
    assert all(map(is_plain_name, ["x", "_1", "input", "i", "relu", "graph_1"]))
    assert not any(map(is_plain_name, ["", "1x", "a.b", "é", "x\n", "in", "info", "true_x"]))


def test_an_exponent_has_no_plus_for_older_tract():
    text = "version 1.0; graph g(x) -> (y) { y = mul(x, 3e+38); }"
    assert "mul(x, 3e38)" in format_nnef(parse_nnef(text))
