"""Where the source model would raise an error, or f32 would lose digits, every output says so."""

import numpy as np
import pytest

from nnef_io import interpreter, load_nnef, ops
from nnef_io.ir.types import F32, I8, I64
from tests.backends.khronos.support import assert_same, graph_of, run_all, strict


def table(like, *shape):
    return like.builder.constant(np.arange(np.prod(shape)).reshape(shape), F32)


def column(i):
    return ops.unsqueeze(i, 1)


def in_a_loop(i):
    def step(states, items):
        return [states[0] + ops.gather(table(i, 10), ops.cast(items[0], I64))], []

    return ops.scan(step, [table(i, 1)], [ops.cast(i, F32)])[0][0]


def summed(i):
    return ops.cast(ops.reduce("sum", i), F32)


# Each case has a function of one integer vector, a valid input, and inputs that must be marked.
OUTSIDE = [9, -10], [[1, 10], [1, -11], [10**8, 0]]
CASES = {
    "gather": (lambda i: ops.gather(table(i, 10, 4), i), *OUTSIDE),
    "then max": (lambda i: ops.maximum(1, ops.relu(ops.gather(table(i, 10), i))), *OUTSIDE),
    "elements": (lambda i: ops.gather_elements(table(i, 2, 10), column(i), 1), *OUTSIDE),
    "tuples": (lambda i: ops.gather_nd(table(i, 10, 10), i), *OUTSIDE),
    "scatter": (lambda i: ops.scatter_elements(table(i, 10), i, table(i, 2), 0), *OUTSIDE),
    "scatter_nd": (lambda i: ops.scatter_nd(table(i, 10), column(i), table(i, 2), "add"), *OUTSIDE),
    "loop": (in_a_loop, *OUTSIDE),
    "division": (lambda i: ops.cast(100 / i, F32), [7, -3], [[7, 0]]),
    "hash": (
        lambda i: ops.gather(table(i, 97), i * 31337 - i * 31337 / 97 * 97),
        [12, 500],
        [[12345, 30001]],
    ),
    "difference": (lambda i: ops.cast(i - ops.reverse(i, 0), F32), [5, 33], [[2**30, 2**30 + 5]]),
    "cancelling sum": (summed, [5, -9, 1], [[2**24 - 1, 2**24 - 2, 1 - 2**24]]),
    "equal": (lambda i: ops.cast(ops.equal(i, column(i)), F32), [5, 33], [[2**24, 2**24 + 1]]),
    "argmax": (lambda i: ops.cast(ops.arg_reduce("max", i, 0), F32), [5, 33], [[2**24, 2**24 + 1]]),
    "require": (
        lambda i: ops.relu(ops.require(table(i, 3), summed(i) > 0, "the sum is positive")),
        [1, 2],
        [[1, -2]],
    ),
}


@pytest.mark.parametrize("flat", [False, True])
@pytest.mark.parametrize("name", CASES)
def test_a_failed_guard_marks_every_output(name, flat, tmp_path):
    function, valid, invalid = CASES[name]
    graph = graph_of(lambda i: [function(i), ops.reverse(i, 0)], np.int64(valid))
    model = strict(graph, flat=flat)
    assert any("cannot raise an error" in note for note in model.notes)
    path = model.save(tmp_path / "m")
    correct, *marked = run_all("nnef", [(path, [np.int64(i)]) for i in (valid, *invalid)])
    assert_same(correct, interpreter.run(graph, {"x0": np.int64(valid)}).values())
    for floats, integers in marked:
        assert np.isnan(floats).all()
        assert (integers == -(2**31)).all()


def test_indices_are_checked_even_when_narrowing_is_allowed(tmp_path):
    model = strict(graph_of(CASES["gather"][0], np.int64([0, 0])), allow_narrowing=True)
    ((y,),) = run_all("nnef", [(model.save(tmp_path / "m"), [np.int64([1, 10**8])])])
    assert np.isnan(y).all()


def test_indices_of_a_proved_range_need_no_guard():
    graph = graph_of(lambda i: ops.gather(table(i, 10), ops.clamp(i, 0, 9)), np.int64([0, 0]))
    assert "all_reduce" not in strict(graph).text


@pytest.mark.parametrize(
    ("function", "valid", "invalid"),
    [
        (lambda i: ops.gather(table(i, 10), i) > 4, [9, 0], [1, 10]),
        (lambda i: ops.equal(i, ops.reverse(i, 0)), [5, 33], [2**24, 2**24 + 1]),
        (lambda i: i * i > 30, [5, 33], [5, 2**16]),
        (lambda i: i + 1 < ops.reverse(i, 0), [5, 33], [2**24, 2**24 + 1]),
        (lambda i: ops.cast(i, I8) > 0, [5, 200], [5, 2**24 + 1]),
        (lambda i: i + 1 > 0, [-5, 2**30], [5, 2**31 - 1]),
        (lambda i: -i > 0, [-5, 2**30], [5, -(2**31)]),
    ],
)
def test_bool_outputs_are_floats_if_no_other_output_can_be_marked(
    function, valid, invalid, tmp_path
):
    graph = graph_of(function, np.int32(valid))
    model = strict(graph)
    assert any("the bools of 'y0' as floats" in note for note in model.notes)
    path = model.save(tmp_path / "m")
    (correct,), (marked,) = run_all("nnef", [(path, [np.int32(i)]) for i in (valid, invalid)])
    expected = interpreter.run(graph, {"x0": np.int32(valid)})["y0"]
    np.testing.assert_array_equal(correct, expected)
    assert np.isnan(marked).all()
    with load_nnef(path) as loaded:
        again = loaded.run({"x0": np.int32(valid)})["y0"]
        np.testing.assert_array_equal(again, expected, strict=True)


@pytest.mark.parametrize(
    "function",
    [
        lambda x: ops.reduce("max", x, [2]),
        lambda x: ops.reduce("min", x, [2]),
        lambda x: ops.pool("max", x, ops.Window((3,), (1,), (1,), ((0, 0),))),
    ],
)
def test_an_extreme_keeps_nan_wherever_it_is(function, tmp_path):
    x = np.float32([[[np.nan, 1, 2], [1, np.nan, 2], [1, 2, np.nan], [np.inf] * 3]])
    ((y,),) = run_all("nnef", [(strict(graph_of(function, x)).save(tmp_path / "m"), [x])])
    np.testing.assert_array_equal(y.ravel(), [np.nan, np.nan, np.nan, np.inf])
