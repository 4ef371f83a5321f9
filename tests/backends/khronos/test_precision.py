"""Integers in f32 are exact, or need a flag, and the composed functions are accurate."""

import contextlib
import math

import numpy as np
import pytest

from nnef_io import interpreter, load_nnef, ops
from nnef_io.errors import ConversionError, RunError
from nnef_io.ir.types import BOOL, F16, F32, F64, I8, I16, I32, I64, U8, U16, U32, TensorType
from tests.backends.khronos.support import graph_of, run_all, strict


def embed(indices):
    return ops.gather(indices.builder.constant(np.ones((100, 4), "f4")), indices)


def summed(x):
    return ops.reduce("sum", ops.cast(x, I32))


@pytest.mark.parametrize(
    ("function", "dtype", "size"),
    [
        (embed, I64, 8),
        (lambda x: embed(x + 2), I64, 8),
        (lambda x: embed(ops.cast(x, I64) - 1), F32, 8),
        (lambda x: ops.equal(x, 16000), I64, 8),
        (lambda x: ops.cast(1 - x, F32), I64, 8),
        (lambda x: ops.clamp(x, -4000, 4000) * ops.clamp(x, 0, 4000), I64, 8),
        (lambda x: ops.cumsum(ops.cast(x, I64), 0) * 3, BOOL, 1000),
        (lambda x: ops.arg_reduce("max", x, 0) / 7, F32, 1000),
        (lambda x: ops.top_k(x, 0, 5)[1] * 100, F32, 50),
        (lambda x: x * x - x, U8, 8),
        (lambda x: x - x + 1, I64, 8),
        (summed, I16, 511),
        (ops.flatten, I32, 8),
        (ops.exp, F16, 8),
    ],
)
def test_a_proved_range_gives_no_warning(function, dtype, size):
    assert strict(graph_of(function, TensorType(dtype, (size,)))).warnings == []


def doubled(function):
    """Compute the function in f64, between f32 ends."""
    return lambda x: ops.cast(function(ops.cast(x, F64)), F32)


@pytest.mark.parametrize(
    ("function", "dtype", "size", "reason"),
    [
        (lambda x: ops.equal(x - (2**24 + 1), 0), I32, 8, "2^24"),
        (lambda x: ops.cast(x * 2**30, F32), I64, 8, "2^24"),
        (ops.exp, F64, 8, "f64"),
        (lambda x: ops.reverse(x, 0), F64, 8, "f64"),
        (lambda x: ops.cast(x - 1.7e9, F32), F64, 8, "f64"),
        (lambda x: x > 1, F64, 8, "f64"),
        (lambda x: ops.cast(ops.cast(x, I32), F32), F64, 8, "f64"),
        (lambda x: ops.cast(ops.cast(x, F64) - 1.7e9, F32), I64, 8, "f64"),
        (doubled(lambda x: x * x - x), F32, 8, "f64"),
        (doubled(lambda x: x - 0.1), F32, 8, "f64"),
        (doubled(lambda x: ops.reduce("sum", x)), F32, 8, "f64"),
    ],
)
def test_anything_else_needs_the_flag_and_is_named(function, dtype, size, reason):
    def named(x):
        y = function(x)
        for node in x.builder.nodes:
            node.outputs[0].name = "inner"
        return y

    graph = graph_of(named, TensorType(dtype, (size,)))
    with pytest.raises(ConversionError) as caught:
        strict(graph)
    blocker = caught.value.blockers[0]
    assert reason in blocker.reason
    assert "allow_narrowing=True" in str(caught.value)
    (warning,) = strict(graph, allow_narrowing=True).warnings
    assert reason in warning
    assert "'y0'" in warning or "'inner'" in warning


@pytest.mark.parametrize(
    ("function", "exact", "inexact"),
    [
        (lambda x: x + 1, np.int32([-3, 2**24 - 3]), np.int32([0, 2**24])),
        (lambda x: x * x, np.uint32([0, 4095]), np.uint32([0, 4097])),
        (lambda x: ops.cast(x, I8), np.int32([-129, 300]), np.int32([0, 2**24 + 1])),
        (lambda x: ops.cast(x, U32), np.int8([0, 127]), np.int8([0, -1])),
        (lambda x: ops.cast(x, I64), np.float32([-1.5, 1e7]), np.float32([0, 1e10])),
        (lambda x: ops.where(x, ops.cast(x, I64), 2**40), np.bool_([1, 1]), np.bool_([1, 0])),
    ],
)
def test_an_integer_output_of_unproved_range_is_a_float_that_can_be_nan(
    function, exact, inexact, tmp_path
):
    graph = graph_of(function, exact)
    model, expected = strict(graph), interpreter.run(graph, {"x0": exact})["y0"]
    assert any("'y0' as floats" in note for note in model.notes)
    path = model.save(tmp_path / "m")
    (correct,), (marked,) = run_all("nnef", [(path, [exact]), (path, [inexact])])
    np.testing.assert_array_equal(correct, expected)
    assert np.isnan(marked).all()
    with load_nnef(path) as loaded:
        np.testing.assert_array_equal(loaded.run({"x0": exact})["y0"], expected, strict=True)
        with pytest.raises(RunError, match="exactly"):
            loaded.run({"x0": inexact})
    narrowed = strict(graph, allow_narrowing=True).save(tmp_path / "narrowed")
    assert run_all("nnef", [(narrowed, [exact])])[0][0].dtype.kind == "i"


def test_several_losses_share_one_warning():
    graph = graph_of(lambda x, n: [x + 1, n * n], TensorType(F64, (2,)), TensorType(I32, (2,)))
    (warning,) = strict(graph, allow_narrowing=True).warnings
    assert all(word in warning for word in ("f64", "'y0'", "2^24", "'y1'"))


def every(dtype, step=1):
    limits = np.iinfo(dtype)
    return np.append(np.arange(limits.min, limits.max, step), limits.max).astype(dtype)


LARGE = np.int64([0, -7, 2**24 + 1, -(2**30) - 3, 2**31 - 1])
EXACT = {
    "moved": (lambda x: ops.reverse(x, 0), LARGE),
    "padded": (lambda x: ops.pad(ops.pad(x, [(2, 1)], "reflect"), [(1, 1)], value=5), LARGE),
    "clamped": (lambda x: ops.maximum(x, 0), LARGE),
    "larger": (lambda x: ops.maximum(x, ops.pad(x, [(1, -1)])), LARGE),
    "compared": (lambda x: x < ops.pad(x, [(1, -1)]), LARGE),
    "unsigned": (lambda x: ops.cast(x, U32) > 100, every(I8)),
    "remainder": (lambda x: x - x / 251 * 251, every(I16)),
    "widened": (lambda x: ops.cast(ops.maximum(ops.cast(x, F64), 0.5), F64), np.float32([0.1, 3])),
    "narrowed": (lambda x: ops.cast(abs(x), F32), np.float64([-0.1, 1.7e9 + 5, 1e300])),
    "rounded once": (doubled(lambda x: x / 3), np.float32([0.1, 3, 1e30])),
}
for dtype in I8, U8, I16, U16:
    numbers, last = every(dtype, 1 if dtype.itemsize == 1 else 257), 8 * dtype.itemsize - 1
    EXACT[f"bitnot-{dtype}"] = (lambda x: ~x, numbers)
    for name in "mul", "bitand", "bitor", "bitxor":
        EXACT[f"{name}-{dtype}"] = (
            lambda x, name=name: ops.binary(name, x, ops.unsqueeze(x, 1)),
            numbers,
        )
    for name in "shl", "shr":
        EXACT[f"{name}-{dtype}"] = (
            lambda x, name=name, last=last: ops.binary(name, x, ops.unsqueeze(x & last, 1)),
            numbers,
        )


@pytest.mark.parametrize("name", EXACT)
def test_exact_with_no_flag(name, tmp_path):
    function, x = EXACT[name]
    with np.errstate(over="ignore"):
        (expected,) = interpreter.run(graph_of(function, x), {"x0": x}).values()
        np.testing.assert_array_equal(in_khronos(function, x, tmp_path)[0], expected)


def test_sums_of_quantized_products_need_no_guard_before_a_cast_to_float(tmp_path):
    def layer(x):
        b = x.builder
        zero, weights = b.constant(0, U8), b.constant(np.full((1000, 2), 255), U8)
        return ops.cast(b.apply(ops.IntegerMatMul(), x, weights, zero, zero) + 7, F32)

    (y,) = in_khronos(layer, np.full((1, 1000), 255, U8), tmp_path)
    np.testing.assert_allclose(y, 255 * 255 * 1000 + 7, rtol=1e-4)


def test_random_integer_programs_are_exact_or_marked_or_refused(tmp_path):
    rng = np.random.default_rng(24)
    edges = np.array([0, 1, 2, 3, 77, 255, 4097, 2**23 + 1, 2**24 - 1, 2**24 + 1, 2**29 + 3])
    edges = np.concatenate([edges, -edges])

    def program(*values):
        values = list(values)
        for _ in range(4):
            x, y = values[-1], values[rng.integers(len(values))]
            number = int(rng.choice(edges[1:11]) * rng.choice([-1, 1]))
            y = ops.cast(y, I64) if rng.random() < 0.4 else ops.like(number, x)
            steps = [
                *(lambda x, y, name=name: ops.binary(name, x, y) for name in ("add", "sub", "mul")),
                ops.minimum,
                ops.maximum,
                lambda x, y: ops.clamp(x, -abs(y), abs(y)),
                lambda x, y: x / ops.maximum(y, 1),
                lambda x, y: ops.where(x < y, x, -x),
                lambda x, y: ops.cast(ops.cast(x, I16), I64),
                lambda x, y: ops.cumsum(x, 0),
            ]
            values.append(steps[rng.integers(len(steps))](ops.cast(x, I64), ops.cast(y, I64)))
        clamped = ops.clamp(values[-1], -(2**22), 2**22)
        return values[-1] > int(rng.choice(edges)), ops.cast(clamped, rng.choice([I64, F32]))

    jobs, expected = [], []
    for i in range(200):
        pool = edges[abs(edges) <= rng.choice([255, 2**23 + 1, 2**31])]
        inputs = [rng.choice(pool, 16).astype(t) for t in rng.choice(["i8", "i2", "u1"], 2)]
        graph = graph_of(lambda x, y: program(x, ops.cast(y, I64)), *inputs)
        with contextlib.suppress(ConversionError):
            jobs.append((strict(graph).save(tmp_path / str(i)), inputs))
            expected.append(interpreter.run(graph, {"x0": inputs[0], "x1": inputs[1]}))
    exact = 0
    for got, right in zip(run_all("nnef", jobs), expected, strict=True):
        if not (np.isnan(got[1]).all() or (got[1] == -(2**31)).all()):
            np.testing.assert_array_equal(got, list(right.values()))
            exact += 1
    assert 80 < exact < len(jobs)


def in_khronos(function, x, tmp_path):
    return run_all("nnef", [(strict(graph_of(function, x)).save(tmp_path / "m"), [x])])[0]


def test_elementwise_operations_keep_nan(tmp_path):
    def model(x):
        other = ops.reverse(x, 0)
        return [ops.maximum(0, x), ops.minimum(other, x), ops.sign(x), ops.clamp(x, 0, 6)]

    x = np.float32([np.nan, -1, 2, 3])
    expected = interpreter.run(graph_of(model, x), {"x0": x}).values()
    np.testing.assert_array_equal(in_khronos(model, x, tmp_path), list(expected))


def test_erf_and_gelu_have_the_accuracy_of_f32(tmp_path):
    size = np.concatenate([np.geomspace(1e-30, 1e30, 2000), np.linspace(0, 6, 20000)])
    x = np.concatenate([size, -size]).astype("f4")
    erf, gelu = in_khronos(lambda x: [ops.erf(x), x.builder.apply(ops.Gelu(), x)], x, tmp_path)
    exact = np.vectorize(math.erf)
    np.testing.assert_allclose(erf, exact(x.astype("f8")), rtol=4e-7)
    right = x * (exact(x.astype("f8") / math.sqrt(2)) + 1) / 2
    np.testing.assert_allclose(gelu, right, rtol=4e-7, atol=1e-6)


def test_a_cast_to_half_precision_rounds_as_numpy_does(tmp_path):
    halves = np.arange(0x7C00, dtype="u2").view("f2").astype("f4")
    ties = (halves[1:] + halves[:-1]) / 2
    ends = np.array([65519.9, 65520, 1e38, np.inf, np.nan], "f4")
    size = np.concatenate([halves, ties, np.nextafter(ties, 0), np.nextafter(ties, np.inf), ends])
    x = np.concatenate([size, -size])
    (got,) = in_khronos(lambda x: ops.cast(x, F16), x, tmp_path)
    with np.errstate(over="ignore"):
        np.testing.assert_array_equal(got, x.astype("f2"))
