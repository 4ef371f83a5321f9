"""The grammar is the one definition of the language: nothing else may change what a text means."""

import subprocess
import sys
from pathlib import Path
from random import Random
from unittest import mock

import pytest
from hypothesis import given
from lark import Lark, UnexpectedInput

from nnef_io.errors import NnefError
from nnef_io.syntax.parser import parse_nnef, parse_quant
from nnef_io.syntax.printer import format_nnef
from nnef_io.syntax.shortcut import Declined, Shortcut
from tests.syntax.strategies import SAMPLE, documents, in_graph, mutated, quick

FLAT = in_graph("""\
x = external<scalar>(shape = [1, -2]);
i"a, b" = variable<scalar>(label = "w", shape = [1, 2]);
inf = f();
y = g(x, i"a, b", inf, p = [(0, 1.5e3)], q = true);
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
        mock.patch.object(Shortcut, "read", side_effect=Declined),
        mock.patch.object(Shortcut, "flat_statements"),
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


def test_flat_documents_do_not_import_lark():
    header = (
        "version 1.0; extension tract_registry tract_core;\n"
        "fragment tract_core_properties(\n) -> (properties: (string, tensor<scalar>)[])\n"
        '{ properties = [("name", "value")]; }\n'
    )
    script = (
        "import sys\n"
        "from nnef_io.syntax import parser, printer\n"
        "printer.format_nnef(parser.parse_nnef(sys.stdin.read()))\n"
        "print('lark' in sys.modules)"
    )
    text = FLAT.replace("version 1.0;", header)
    run = subprocess.run([sys.executable, "-c", script], input=text, capture_output=True, text=True)
    assert run.stdout.strip() == "False", run.stderr
