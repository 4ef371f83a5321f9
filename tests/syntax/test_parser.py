import math
from concurrent.futures import ThreadPoolExecutor

import pytest

from nnef_io.errors import LimitError, ParseError
from nnef_io.syntax import limits, tree
from nnef_io.syntax.dialect import as_khronos_reads
from nnef_io.syntax.parser import parse_nnef, parse_quant
from nnef_io.syntax.printer import format_nnef
from nnef_io.syntax.tree import Argument, Binary, Call, Identifier, Literal, Unary
from tests.syntax.strategies import SAMPLE, expression, in_graph

a, b, c = map(Identifier, "abc")


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("a + b * c", Binary("+", a, Binary("*", b, c))),
        ("a ^ b ^ c", Binary("^", Binary("^", a, b), c)),
        ("a || b && c", Binary("&&", Binary("||", a, b), c)),
        ("a in b < c", Binary("in", a, Binary("<", b, c))),
        ("-a + b", Unary("-", Binary("+", a, b))),
        ("a * !b + c", Binary("*", a, Unary("!", Binary("+", b, c)))),
        ("-1 + a", Binary("+", Literal(-1), a)),
        ("a -1", Binary("-", a, Literal(1))),
        ("- 1", Unary("-", Literal(1))),
        ("a if b else c", tree.Conditional(b, a, c)),
        ("a[b][:c]", tree.Span(tree.Subscript(a, b), None, c)),
        ("[for a in b if c yield a]", tree.Comprehension(((a, b),), c, a)),
        ("[for, in]", tree.ArrayExpr((Identifier("for"), Identifier("in")))),
        ("f< scalar >(a, b = c)", Call("f", (Argument(None, a), Argument("b", c)), "scalar")),
        ("a < scalar(b)", Binary("<", a, Call("scalar", (Argument(None, b),)))),
        ("f(a == b)", Call("f", (Argument(None, Binary("==", a, b)),))),
        ("-inf", Literal(-math.inf)),
        ("info", Identifier("info")),
        ("1.", Literal(1.0)),
        ("1E2", Literal(100.0)),
        ("007", Literal(7)),
        (r'i"a\"\\\b"', Identifier('a"\\b')),
        (r"'a\nb'", Literal("anb")),
        (r"'folder\'", Literal("folder\\")),
    ],
)
def test_expression(text, expected):
    assert expression(text) == expected


def test_header_and_signatures():
    document = parse_nnef(SAMPLE)
    assert document.extensions[1] == tree.Extension("tract_assert", "N >= 1")
    declared, properties = document.fragments
    assert (declared.body, declared.generic, declared.generic_default) == (None, True, "scalar")
    integer = tree.PrimitiveType("integer")
    assert declared.parameters[1].type == tree.ArrayOf(tree.TupleOf((integer, integer)))
    assert declared.results[0].type == tree.TensorOf(None)
    assert (properties.parameters, properties.generic) == ((), False)
    assert document.graph.inputs == (Identifier("x"), Identifier("a/b"))


@pytest.mark.parametrize("newline", ["\n", "\r\n"])
def test_lines_and_comments(newline):
    document = parse_nnef("\ufeff" + SAMPLE.replace("\n", newline))
    assert [fragment.line for fragment in document.fragments] == [8, 13]
    assert [statement.line for statement in document.graph.body] == [20, 21, 23, 27, 28, 29]
    assert document.graph.body[3].comments == ("###", "", "  indented")


def test_quant():
    first, second = parse_quant('"x": q(bits = 8);\n# why\ni"a/b": q(scale = [0.5]);')
    assert first == tree.QuantEntry("x", Call("q", (Argument("bits", Literal(8)),)))
    assert (second.tensor, second.line, second.comments) == ("a/b", 3, ("why",))
    with pytest.raises(ParseError, match=r"graph\.quant:1:1: expected a name in quotes"):
        parse_quant("x: q();")


def test_error_shows_the_place():
    with pytest.raises(ParseError) as caught:
        parse_nnef(in_graph("\ty = relu(x, 1;"), "model/graph.nnef")
    assert (caught.value.line, caught.value.column) == (3, 15)
    assert str(caught.value).splitlines() == [
        "model/graph.nnef:3:15: expected ')' or ',', found ';'",
        "     y = relu(x, 1;",
        "                  ^",
    ]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "1:1: expected 'version', found the end of the file"),
        ("version 1.0;\nnet", "2:1: expected 'extension', 'fragment' or 'graph', found 'net'"),
        ("version 1.0; fragment f(x: float) -> ();", "expected a type, found 'float'"),
        ("version 1.0; graph g() -> () {", "'}' or a name, found the end of the file"),
        (in_graph("") + ")", "5:1: expected the end of the file"),
        (in_graph("y = f(x, );"), "expected an expression, found ')'"),
        (in_graph("y = f('x);"), "3:7: expected ')' or an expression, found a string that is"),
        (in_graph("y = f(x) # why\nz = x;"), "4:1: expected ';' or an operator, found 'z'"),
    ],
)
def test_error_says_what_was_expected(text, message):
    with pytest.raises(ParseError) as caught:
        parse_nnef(text)
    assert message in str(caught.value)


def test_error_is_short_and_printable():
    with pytest.raises(ParseError) as caught:
        parse_nnef(in_graph(f"y = [{'1, ' * 500}'\x07', \x1b{', 1' * 500}];"))
    _, line, caret = str(caught.value).splitlines()
    assert len(line) < 150
    assert line.isprintable()
    assert line[caret.index("^") :].startswith(r"\x1b")


NESTINGS = {
    "parentheses": lambda n: "(" * n + "x" + ")" * n,
    "arrays": lambda n: "[" * n + "x" + "]" * n,
    "calls": lambda n: "f(" * (n // 2) + "x" + ")" * (n // 2),
    "sum": lambda n: "x" + " + x" * n,
    "negative terms": lambda n: "x" + " + -1" * (n // 2),
    "prefixes": lambda n: "!" * (n // 2) + "x",
    "subscripts": lambda n: "x" + "[0]" * n,
    "conditionals": lambda n: "x if x else " * (n // 2) + "x",
    "comprehensions": lambda n: "[for i in " * (n // 3) + "x" + " yield i]" * (n // 3),
}


@pytest.mark.parametrize("nesting", NESTINGS)
def test_depth_within_the_limit_can_be_walked(nesting):
    text = NESTINGS[nesting](limits.MAX_DEPTH - 2)
    document = parse_nnef(in_graph(f"y = {text};"))
    assert parse_nnef(format_nnef(document)) == document
    assert as_khronos_reads(expression(text)) == as_khronos_reads(document.graph.body[0].value)


@pytest.mark.parametrize("nesting", NESTINGS)
def test_depth_past_the_limit(nesting):
    with pytest.raises(LimitError, match=r"graph\.nnef:3:\d+: nested too deeply"):
        expression(f"relu({NESTINGS[nesting](20_000)})")


def test_long_lists_are_not_deep():
    assert len(expression(f"[{'(-1, a + b), ' * 300} 0]").items) == 301


@pytest.mark.parametrize("form", ["f({})", "f([1, {}])", "1 + {}"])
def test_huge_integer(form):
    with pytest.raises(LimitError, match=r":3:\d+: this number is too long"):
        expression(form.format("9" * 5000))


def test_run_of_escaped_quotes():
    with pytest.raises(ParseError):
        expression("f(" + "\\'" * 100_000 + ")")


def test_huge_text(monkeypatch):
    monkeypatch.setattr(limits, "MAX_TEXT_SIZE", 100)
    with pytest.raises(LimitError, match="too large"):
        parse_nnef(SAMPLE)


@pytest.mark.parametrize("what", limits.MAX_COUNTS)
def test_too_many(what):
    marks, limit = limits.MAX_COUNTS[what]
    with pytest.raises(LimitError, match=f"too many {what}"):
        parse_nnef(in_graph(marks[0] * (limit + 1)))


def test_threads():
    with ThreadPoolExecutor(4) as pool:
        sums = list(pool.map(expression, [f"a + {n}" for n in range(100)]))
    assert sums == [Binary("+", a, Literal(n)) for n in range(100)]
