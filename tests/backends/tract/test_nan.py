"""NaN stays NaN in tract, or raises an error. It never becomes an ordinary number."""

import numpy as np
import pytest

import nnef_io
from tests.consumers import ConsumerError, assert_agree, in_child, in_onnxruntime, in_tract, needs
from tests.frontends.onnx.support import model, noise

pytestmark = needs("tract")
NAN, INF = np.nan, np.inf
ROWS = np.float32([[NAN, 1, -2, 0.5], [3, NAN, INF, -1], [-INF, 0, 2, -3], [1, -1, 0.25, 2]])
WEIGHTS = {
    "w": noise(4, 4), "low": np.float32(-1), "high": np.float32(1), "zero": np.float32(0),
    "first": np.int64([0]), "second": np.int64([1]), "two": np.int64([2]),
    "gates": noise(2, 6, 4), "loop": noise(2, 6, 2), "kernel": noise(4, 4, 3) / 3,
}  # fmt: skip
DEEP = "a = MatMul(x, w)  b = Tanh(a)  c = Relu(b)  d = Sigmoid(c)  e = Relu(d)  f = Tanh(e)"


def source_of(body, inputs="float[N,4] x", output="float[] y"):
    used = {name: x for name, x in WEIGHTS.items() if f" {name}" in body or f"({name}" in body}
    return model(f"({inputs}) => ({output}) {{ {body} }}", **used)


def assert_correct(source, folder, sample, **options):
    nnef_io.convert(source, folder / "m", **options)
    assert_agree(in_tract(folder / "m", [sample]), in_onnxruntime(source, [sample]))


def assert_raises(folder, sample):
    with pytest.raises(ConsumerError, match="_in_input"):
        in_tract(folder / "m", [sample])


@pytest.mark.parametrize(
    "body",
    [
        *(f"y = {name}(x)" for name in ("Relu", "Sigmoid", "Tanh", "HardSigmoid", "Celu")),
        'y = Gelu<approximate="tanh">(x)',
        "s = Sigmoid(x)  y = Mul(x, s)",
        "y = Clip(x, low, high)",
        "t = Transpose(x)  y = Min(x, t)",
        "y = Mul(x, zero)",
        "y = Div(zero, x)",
        "a = MatMul(x, w)  b = Tanh(a)  y = Softmax(b)",
        "i = ArgMax<axis=1>(x)  y = Cast<to=1>(i)",
        "y = ai.onnx.ml.OneHotEncoder<cats_int64s=[0, 1]>(x)",
        f"{DEEP}  missing = IsNaN(f)  y = Where(missing, high, f)",
        f"{DEEP}  known = Equal(x, x)  y = Where(known, f, high)",
        """start = ReduceSum<keepdims=0>(w, first)  last, y = Scan<num_scan_inputs=1, body=
            b (s, i) => (t, o) { u = Add(s, i)  t = Identity(u)  o = Tanh(s) }>(start, x)""",
    ],
)
def test_nan_arrives_where_onnxruntime_has_it(body, tmp_path):
    assert_correct(source_of(body), tmp_path, {"x": ROWS})


@pytest.mark.parametrize(
    "cause", ["x = Sqrt(v)", "x = Log(v)", "x = Div(v, v)", "x = Asin(v)", "x = Pow(v, v)"]
)
def test_nan_that_the_model_makes_is_passed_on(cause, tmp_path):
    rows = np.float32([[-1.5, 0, 1, 1], [0.5, 0.5, 0.25, 1]])
    assert_correct(
        source_of(f"{cause}  {DEEP}  y = Relu(f)", "float[N,4] v"), tmp_path, {"v": rows}
    )


def test_nan_in_a_branch_that_is_not_taken_raises_nothing(tmp_path):
    body = f"""y = If<then_branch=t () => (f) {{ x = Log(v)  {DEEP} }},
        else_branch=e () => (g) {{ g = Neg(v) }}>(takes)"""
    source = source_of(body, "float[N,4] v, bool takes")
    assert_correct(source, tmp_path, {"v": noise(3, 4), "takes": np.array(False)})


@pytest.mark.parametrize("value", [NAN, INF, -3e38])
@pytest.mark.parametrize("shape", ["N,4", "3,4"])
def test_a_deep_model_raises_for_an_input_that_is_not_finite(value, shape, tmp_path):
    x = noise(3, 4)
    assert_correct(source_of(f"{DEEP}  y = Relu(f)", f"float[{shape}] x"), tmp_path, {"x": x})
    x[1, 2] = value
    assert_raises(tmp_path, {"x": x})


def test_an_input_may_hold_what_is_removed_before_a_layer(tmp_path):
    body = f"""c0 = Clip(v, low, high)  x = Where(real, c0, zero)  {DEEP}  y = Relu(f)"""
    source = source_of(body, "float[N,4] v, bool[N,4] real")
    assert_correct(source, tmp_path, {"v": ROWS, "real": ~np.isnan(ROWS)})


@pytest.mark.parametrize(
    "body",
    [
        "y = ReduceMax(x, second)",
        "y, at = TopK(x, two)",
        "y = Hardmax(x)",
        "s = Unsqueeze(x, first)  y = MaxPool<kernel_shape=[2]>(s)",
    ],
)
def test_a_maximum_raises_for_nan_but_not_for_infinity(body, tmp_path):
    assert_correct(source_of(body), tmp_path, {"x": np.where(np.isnan(ROWS), 7, ROWS)})
    assert_raises(tmp_path, {"x": ROWS})


@pytest.mark.parametrize("cause", ["x = Sqrt(v)", "x = Log(v)"])
def test_nan_spoils_a_recurrence_from_its_step_to_the_end_of_its_row(cause, tmp_path):
    """onnxruntime's own kernel can lose NaN, so the numpy reference gives the answer."""
    body = f"""r = Tanh(u)  v = Add(r, zero)  {cause}
        y, h = GRU<hidden_size=2, direction="bidirectional", linear_before_reset=1>(
            x, gates, loop, , lengths)"""
    source = source_of(body, "float[T,N,4] u, int32[N] lengths", "float[] y, float[] h")
    sample = {"u": abs(noise(5, 3, 4)), "lengths": np.int32([5, 4, 2])}
    sample["u"][2, 1:, 0] = -1
    loaded = nnef_io.convert(source, tmp_path / "m")
    ((y, h),) = in_tract(tmp_path / "m", [sample])
    spoiled = np.zeros((5, 2, 3), bool)
    spoiled[2:4, 0, 1] = spoiled[:3, 1, 1] = True
    assert (np.isnan(y) == spoiled[..., None]).all()
    assert np.isnan(h).all(2).tolist() == [[False, True, False]] * 2
    assert_agree([[y, h]], [list(loaded.run(sample).values())])


def pulsed(path, x):
    import tract

    loaded = tract.nnef().load(path)
    loaded.transform(tract.Pulse(4, symbol="T"))
    state = loaded.into_runnable().spawn_state()
    pulses = map(np.ascontiguousarray, np.split(x, x.shape[2] // 4, 2))
    return np.concatenate([state.run([pulse])[0].to_numpy() for pulse in pulses], 2)


@pytest.mark.parametrize("stream", [None, "T"])
def test_a_pulsed_model_checks_each_pulse(stream, tmp_path):
    body = DEEP.replace("MatMul(x, w)", "Conv<pads=[2, 0]>(x, kernel)") + "  y = Relu(f)"
    source, x = source_of(body, "float[1,4,T] x"), noise(1, 4, 12)
    nnef_io.convert(source, tmp_path / "m", stream=stream)
    got = in_child(pulsed, str(tmp_path / "m"), x)
    assert_agree([[got]], in_onnxruntime(source, [{"x": x}]))
    x[0, 1, 6] = NAN
    with pytest.raises(ConsumerError, match="_in_input"):
        in_child(pulsed, str(tmp_path / "m"), x)


@pytest.mark.parametrize("size", [4, 300])
@pytest.mark.parametrize("layer", ["MatMul(x, w)", "Gemm<transB=1, alpha=2.0>(x, w)"])
def test_nan_in_a_weight_is_not_hidden(layer, size, tmp_path):
    w = noise(size, size) / size
    w[1, 2] = -NAN
    text = f"(float[N,{size}] v) => (float[] y) {{ x = Sigmoid(v)  a = {layer}  y = Tanh(a) }}"
    assert_correct(model(text, w=w), tmp_path, {"v": noise(2, size)})


def test_nan_in_a_large_table_is_not_hidden(tmp_path):
    table = noise(300, 300)
    table[7, 2] = NAN
    text = "(int64[N] x) => (float[] y) { a = Gather(table, x)  y = Tanh(a) }"
    assert_correct(model(text, table=table), tmp_path, {"x": np.int64([7, 0])})


@pytest.mark.parametrize("axis", [0, 1])
@pytest.mark.parametrize("step", ["a = Mul(s, high)  m = Max(a, r)", "a = Mul(r, r) m = Add(s, a)"])
def test_a_scan_that_tests_its_rows_for_nan_loads(step, axis, tmp_path):
    body = f"""start = Constant<value = float[1,4] {{0, 1, 2, 3}}>()
        rows = Unsqueeze(x, {["second", "first"][axis]})
        last, y = Scan<num_scan_inputs=1, scan_input_axes=[{axis}], body =
        b (float[1,4] s, float[1,4] r) => (float[1,4] m, float[1,4] o) {{ {step} o = Identity(m) }}
        >(start, rows)"""
    assert_correct(source_of(body), tmp_path, {"x": ROWS[::-1].copy()})
