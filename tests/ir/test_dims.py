"""Symbolic sizes agree with plain integers, however they are simplified."""

import operator

from hypothesis import given
from hypothesis import strategies as st

from nnef_io.ir import dims
from tests.container.support import quick

A, B = dims.symbol("A"), dims.symbol("B")
PAIRED = {
    "+": (operator.add, operator.add),
    "-": (operator.sub, operator.sub),
    "*": (operator.mul, operator.mul),
    "//": (operator.floordiv, operator.floordiv),
    "%": (operator.mod, operator.mod),
    "min": (dims.minimum, min),
    "max": (dims.maximum, max),
}
formulas = st.recursive(
    st.sampled_from(["A", "B"]) | st.integers(-5, 9),
    lambda parts: (
        st.tuples(st.sampled_from(["+", "-", "*", "min", "max"]), parts, parts)
        | st.tuples(st.sampled_from(["//", "%"]), parts, st.integers(1, 6))
    ),
    max_leaves=10,
)


def evaluated(formula, values, side):
    if not isinstance(formula, tuple):
        return values.get(formula, formula)
    name, *parts = formula
    return PAIRED[name][side](*(evaluated(part, values, side) for part in parts))


@quick
@given(formulas, st.integers(0, 40), st.integers(0, 40))
def test_an_expression_keeps_its_value_its_bounds_and_its_text(formula, a, b):
    dim, number = evaluated(formula, {"A": A, "B": B}, 0), evaluated(formula, {"A": a, "B": b}, 1)
    assert dims.substitute(dim, {A.atom: a, B.atom: b}) == number
    assert eval(str(dim), {"A": a, "B": b}) == number
    assert not dims.at_least(dim, number + 1)
    assert not dims.never_equal(dim, number)


def test_equal_sizes_have_one_form():
    assert (A // 2) // 2 == A // 4
    assert (2 * A + 3) // 2 == A + 1
    assert (A + B) * (A - B) == A * A - B * B
