"""The grammar is the one definition of the language: nothing else may change what a text means."""

from pathlib import Path
from random import Random
from unittest import mock

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from lark import Lark, UnexpectedInput

from nnef_io.errors import NnefError
from nnef_io.syntax.flat_statements import FlatStatements
from nnef_io.syntax.parser import parse_nnef, parse_quant
from nnef_io.syntax.printer import format_nnef
from tests.syntax.strategies import SAMPLE, documents, in_graph, mutated, quick

FLAT = in_graph("""\
x = external<scalar>(shape = [1, -2]);
i"a, b" = variable<scalar>(label = "w", shape = [1, 2]);
inf = f();
y = g(x, i"a, b", inf, p = [(0, 1.5e3)], q = true);
z = y;
w = f([x, y], 0.5, shape = [B, 2 * T + 1], s = 'a, b = c');  # why
a, [b] = h(y, f(x), n = 'n');""")
QUANT = '"x": q(scale = [0.5, -1], signed = true);  # why\ni"a/b": q(bits = 8);\n'
CASES = pytest.mark.parametrize(
    ("parse", "rule", "text"),
    [
        (parse_nnef, "document", SAMPLE),
        (parse_nnef, "document", FLAT),
        (parse_quant, "quant", QUANT),
    ],
    ids=["sample", "flat", "quant"],
)


def outcome(parse, text):
    """The repr holds everything: lines, comments and spellings too."""
    try:
        return repr(parse(text))
    except NnefError as error:
        return str(error)


def outcome_by_grammar(parse, text):
    with (
        mock.patch.object(FlatStatements, "get", return_value=None),
        mock.patch.object(FlatStatements, "take"),
    ):
        return outcome(parse, text)


def mutations(text, count=200):
    random = Random(0)
    return [text, *(mutated(text, random) for _ in range(count))]


@quick
@given(documents)
def test_same_tree_for_generated_documents(document):
    text = format_nnef(document)
    assert outcome(parse_nnef, text) == outcome_by_grammar(parse_nnef, text)


ARGUMENTS = st.sampled_from(
    [
        *("x", "inf", "true", 'i"a, b"', "-x", "x + 1", "x == 1", "[x, x]", "g(x, k = 1)", ""),
        *("[1, 2]", "[-0, 007]", "[1., -0.0, 1e999, 2e-3]", "[1,2]", "[1, ]", "[1 -2]", "[- 1]"),
        *("[e]", "[1e]", "[.5]", "[ ]", f"[{'9' * 500}]", "[for x in x, k = x yield x]"),
        *("'a'", '"a, k = b"', r"'a\'", r"'a\'b'", "'(", "x) + g(x", "(", "]"),
    ]
)
NAMES = st.sampled_from(["", "", "k = ", "k=", "inf = ", "true = ", "in = ", 'i"k" = '])
LISTS = st.lists(st.tuples(NAMES, ARGUMENTS).map("".join), max_size=3).map(", ".join)
FORMS = ["x = f({});", "inf = f<scalar>({});", 'i"a, b" = {};', "y = true({});", "y = f({}); # c"]


@settings(quick, max_examples=500)
@given(st.lists(st.builds(str.format, st.sampled_from(FORMS), LISTS), max_size=3), LISTS)
def test_same_tree_or_error_for_flat_statements(statements, arguments):
    text = in_graph("\n".join(['x = f(); inf = x; true = x; i"a, b" = x;', *statements * 2]))
    assert outcome(parse_nnef, text) == outcome_by_grammar(parse_nnef, text)
    text = f'"x": q({arguments});'
    assert outcome(parse_quant, text) == outcome_by_grammar(parse_quant, text)


@CASES
def test_same_tree_or_error_for_damaged_text(parse, rule, text):
    for damaged in mutations(text):
        assert outcome(parse, damaged) == outcome_by_grammar(parse, damaged), damaged


@CASES
def test_pieces_accept_what_the_whole_grammar_accepts(parse, rule, text):
    grammar = (Path(__file__).parents[2] / "grammar" / "nnef.lark").read_text(encoding="utf-8")
    whole = Lark(grammar, parser="lalr", start=rule)
    for damaged in mutations(text):
        if "\\" in damaged:
            continue  # may be read again without escapes
        try:
            whole.parse(damaged)
        except UnexpectedInput:
            with pytest.raises(NnefError):
                parse(damaged)
        else:
            parse(damaged)


def test_damaged_text_that_parses_also_prints():
    printed = 0
    for damaged in mutations(SAMPLE):
        try:
            document = parse_nnef(damaged)
        except NnefError:
            continue
        text = format_nnef(document)
        assert parse_nnef(text) == document
        assert format_nnef(parse_nnef(text)) == text
        printed += 1
    assert printed > 20


def test_lark_parses_the_headings_and_each_distinct_argument_once():
    statement = "x{1} = reshape(x{0}, shape = [B, 2 * T + 1], label = 'w{1}');"
    body = "\n".join(statement.format(i, i + 1) for i in range(50))
    with mock.patch.object(Lark, "parse", autospec=True, side_effect=Lark.parse) as parse:
        parse_nnef(f"version 1.0; extension e; graph g(x0) -> (x50) {{\n{body}\n}}")
    assert [call.args[1] for call in parse.call_args_list] == [
        *("version 1.0;", "extension e;", "graph g(x0) -> (x50) {"),
        *("f(x0)", "f(shape = [B, 2 * T + 1])", "}"),
    ]
