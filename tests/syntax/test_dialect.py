import pytest

from nnef_io.syntax.dialect import as_khronos_reads
from nnef_io.syntax.printer import format_expr
from nnef_io.syntax.tree import Literal
from tests.syntax.strategies import expression


@pytest.mark.parametrize(
    ("text", "reading"),
    [
        ("-1.0 + x", "-(1.0 + x)"),
        ("(-1.0) + x", "(-1.0) + x"),
        ("x * -1.0 + 3.0", "x * (-(1.0 + 3.0))"),
        ("(x * -1.0) + 3.0", "(x * (-1.0)) + 3.0"),
        ("(-2 * x) + 3", "(-(2 * x)) + 3"),
        ("a + -1 * b - -2 + c", "a + (-(1 * b - (-(2 + c))))"),
        ("a * -1 if b else -2 + c", "a * (-(1 if b else (-(2 + c))))"),
        (
            "f([-1 + a], b = (c[-1 + a], c[:-1 + a]))",
            "f([-(1 + a)], b = (c[-(1 + a)], c[:-(1 + a)]))",
        ),
        ("[for i in a if !-1 < i yield -1 + i]", "[for i in a if !-(1 < i) yield -(1 + i)]"),
    ],
)
def test_sign_takes_all_that_follows(text, reading):
    assert as_khronos_reads(expression(text)) == expression(reading)
    assert as_khronos_reads(expression(format_expr(expression(text)))) == expression(reading)


def test_backslash_is_an_ordinary_character():
    assert as_khronos_reads(expression(r"'a\\b\c'")) == Literal(r"a\\b\c")


def test_flat_call_is_not_copied():
    call = expression("f(x, -1.0, axes = [-1], padding = [(0, 0)], border = 'constant')")
    assert as_khronos_reads(call) is call
