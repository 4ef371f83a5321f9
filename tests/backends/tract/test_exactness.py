"""Results that tract's reciprocals and approximations would move by more than rounding."""

import math

import numpy as np
import pytest

import nnef_io
from tests.consumers import assert_agree, in_onnxruntime, in_tract, needs
from tests.frontends.onnx.support import model

pytestmark = needs("tract")
MULTIPLES = np.outer(np.arange(1, 9), [41, 47, 55, 61]).astype(np.float32)
WEIGHTS = {
    "divisors": MULTIPLES[0], "one": np.float32(1), "identity": np.eye(4, dtype=np.float32),
    "count": np.int64([4]), "rows": np.int64([0]), "zero": np.uint8(0), "two": np.float32(2),
}  # fmt: skip


def outputs_of(source, folder, sample):
    nnef_io.convert(source, folder / "m")
    return in_tract(folder / "m", [sample])[0]


@pytest.mark.parametrize(
    "rest",
    [
        "y = GreaterOrEqual(q, one)",
        "s = Sub(q, one)  y = Sign(s)",
        "y = ArgMin<axis=1>(q)",
        "v, y = TopK(q, count)",
        "l = Log(q)  y = Floor(l)",
        "p = MatMul(q, identity)  y = Floor(p)",
        "m = ReduceMin(q, rows)  y = Cast<to=7>(m)",
        "r = LeakyRelu(q)  y = Floor(r)",
        "y = QuantizeLinear(q, two, zero)",
        "y = Scan<num_scan_inputs=1, body=b (i) => (o) { o = Floor(i) }>(q)",
        "s = Scan<num_scan_inputs=1, body=b (i) => (o) { o = Div(i, divisors) }>(x)  y = Floor(s)",
        """last, y = Scan<num_scan_inputs=1, body=b (s, i) => (t, o) {
            o = Floor(s)  t = Div(i, divisors) }>(divisors, x)""",
    ],
)
def test_a_quotient_is_exact_before_a_discontinuous_operation(rest, tmp_path):
    text = f"(float[N,4] x) => (y) {{ q = Div(x, divisors)  {rest} }}"
    source = model(text, **{name: x for name, x in WEIGHTS.items() if f" {name}" in text})
    (expected,) = in_onnxruntime(source, [{"x": MULTIPLES}])
    np.testing.assert_array_equal(outputs_of(source, tmp_path, {"x": MULTIPLES}), expected)


def test_a_quotient_of_doubles_is_correctly_rounded(tmp_path):
    source = model(
        "(double[N] a, double[N] b, double[N] c) => (y) { q = Div(a, b)  y = Equal(q, c) }"
    )
    a, b = np.random.default_rng(0).normal(size=(2, 5000)) * 1e3
    a[:3], b[:3] = [1e308, 1, np.inf], [2, np.inf, 3]
    (is_equal,) = outputs_of(source, tmp_path, {"a": a, "b": b, "c": a / b})
    assert is_equal.all()


@pytest.mark.parametrize(
    "mean", ["ReduceMean(x, last)", "GlobalAveragePool(x)", "AveragePool<kernel_shape=[41]>(x)"]
)
@pytest.mark.parametrize("length", ["41", "T"])
def test_equal_numbers_are_not_above_their_mean(mean, length, tmp_path):
    text = f"(float[1,8,{length}] x) => (y) {{ m = {mean}  y = Greater(x, m) }}"
    x = np.arange(8, dtype=np.float32).repeat(41).reshape(1, 8, 41)
    assert not outputs_of(model(text, last=np.int64([2])), tmp_path, {"x": x})[0].any()


def test_a_quotient_that_is_not_rounded_stays_in_single_precision(tmp_path):
    source = model("(float[N,4] x) => (y) { y = Div(x, divisors) }", divisors=MULTIPLES[0])
    nnef_io.convert(source, tmp_path / "m")
    assert "f64" not in (tmp_path / "m" / "graph.nnef").read_text("utf-8")


def test_erf_of_doubles_has_their_precision(tmp_path):
    x = np.concatenate([np.linspace(-7, 7, 561), [1e-200, 1e-9, np.inf, np.nan]])
    (y,) = outputs_of(model("(double[N] x) => (y) { y = Erf(x) }"), tmp_path, {"x": x})
    np.testing.assert_allclose(y, list(map(math.erf, x)), rtol=3e-14)


@pytest.mark.parametrize("mode", ["nearest", "linear", "cubic"])
@pytest.mark.parametrize("corners", [0, 1])
def test_a_grid_may_point_at_infinity(mode, corners, tmp_path):
    source = model(f"""(float[1,1,3,3] x, float[1,1,4,2] at) => (y) {{
        y = GridSample<mode="{mode}", align_corners={corners}>(x, at) }}""")
    sample = {
        "x": np.arange(1, 10, dtype=np.float32).reshape(1, 1, 3, 3),
        "at": np.float32([[[[np.inf, np.inf], [-np.inf, 0], [np.nan, 0.5], [1e6, 0]]]]),
    }
    assert_agree([outputs_of(source, tmp_path, sample)], in_onnxruntime(source, [sample]))
