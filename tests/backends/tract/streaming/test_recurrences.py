"""With no flag, a recurrence is right whole, pulsed, and on a state that has run before."""

import numpy as np
import pytest

import nnef_io
from tests.backends.tract.streaming.support import assert_pulses, on_one_state
from tests.consumers import assert_agree, in_onnxruntime, needs
from tests.frontends.onnx.support import model, noise, samples_for

pytestmark = needs("tract")
AHEAD = """two = Constant<value_ints=[2]>()  end = Constant<value_ints=[9999999999]>()
    pads = Constant<value_ints=[0,0,0,2,0,0]>()  p = Pad(x, pads)  ahead = Slice(p, two, end)"""
RECURRENCES = {
    "gru": "(float[T,N,3] x) => (float[] y) { y = GRU<hidden_size=2>(x, w6, r6) }",
    "lstm from given states": """(float[T,2,3] x, float[1,2,2] h, float[1,2,2] c) => (float[] y) {
        y = LSTM<hidden_size=2>(x, w8, r8, , , h, c) }""",
    "scan of two inputs, one of them late": f"""(float[T,2,3] x, float[2,3] s) => (float[] y) {{
        {AHEAD}  last, y = Scan<num_scan_inputs=2, body = b (float[2,3] h, float[2,3] q,
            float[2,3] a) => (float[2,3] g, float[2,3] o) {{
                m = Mul(h, q)  t = Add(m, a)  g = Tanh(t)  o = Neg(g) }}>(s, x, ahead) }}""",
    "scan whose state ignores the frames": f"""(float[T,2,3] x, float[3] s) => (float[] y) {{
        {AHEAD}  last, y = Scan<num_scan_inputs=1, body = b (float[3] h, float[2,3] q)
            => (float[3] g, float[2,3] o) {{ g = Cos(h)  o = Mul(g, q) }}>(s, ahead) }}""",
}
WEIGHTS = {f"{key}{n}": noise(1, n, size) for key, size in (("w", 3), ("r", 2)) for n in (6, 8)}
STATEFUL = """version 1.0;
extension tract_registry tract_core;
extension tract_symbol T;
fragment step(h: tensor<scalar>, q: tensor<scalar>) -> (g: tensor<scalar>) { g = BODY; }
graph g(x) -> (y) {
    x = external<scalar>(shape = [T, 2]);
    y = tract_core_scan(body = "step", scan = [("q", x, 0, 1)], full = [],
        state = [("h", [[0.0, 1.0]], "g")], output = [("g", "full", 0, 1)]);
}"""


def converted(title, folder, **options):
    text = RECURRENCES[title]
    source = model(text, **{key: x for key, x in WEIGHTS.items() if key in text})
    nnef_io.convert(source, folder / "m", **options)
    return source, folder / "m"


@pytest.mark.parametrize("flat", [False, True])
@pytest.mark.parametrize("title", RECURRENCES)
def test_correct_in_every_use(title, flat, tmp_path):
    source, path = converted(title, tmp_path, flat=flat)
    nnef_io.load_nnef(path).save(tmp_path / "again", "tract")
    samples = samples_for(source, [{"N": 2, "T": n} for n in (5, 1, 12)])
    for file in path, tmp_path / "again":
        assert_agree(on_one_state(file, samples), in_onnxruntime(source, samples))
        for pulse in 1, 3:
            assert_pulses(source, file, samples[-1], pulse)


def test_a_state_forgets_a_signal_that_was_not_finite(tmp_path):
    text = "(float[T,2,3] x) => (float[] y) { l = Log(x)  y = GRU<hidden_size=2>(l, w, r) }"
    source, path = model(text, w=WEIGHTS["w6"], r=WEIGHTS["r6"]), tmp_path / "m"
    nnef_io.convert(source, path)
    samples = [{"x": np.full((3, 2, 3), -1, np.float32)}, {"x": abs(noise(4, 2, 3))}]
    assert_agree(on_one_state(path, samples)[1:], in_onnxruntime(source, samples[1:]))


def test_a_state_that_the_caller_carries_is_not_kept(tmp_path):
    text = """(float[T,1,3] x, float[1,1,2] h) => (float[] y, float[] last) {
        y, last = GRU<hidden_size=2>(x, w, r, , , h) }"""
    source = model(text, w=WEIGHTS["w6"], r=WEIGHTS["r6"])
    nnef_io.convert(source, tmp_path / "m")
    samples = samples_for(source)
    assert_agree(on_one_state(tmp_path / "m", samples), in_onnxruntime(source, samples))


@pytest.mark.parametrize("body", ["h + q", "h * 2.0 + 1.0"])
@pytest.mark.parametrize("symbols", [None, {"T": 3}, {"T": 1}])
def test_a_stateful_scan_stays_so_when_saved(body, symbols, tmp_path):
    (tmp_path / "m").mkdir()
    (tmp_path / "m/graph.nnef").write_text(STATEFUL.replace("BODY", body))
    nnef_io.load_nnef(tmp_path / "m").save(tmp_path / "again", "tract", symbols=symbols)
    signal = noise(2, (symbols or {"T": 2})["T"], 2)
    state, expected = np.float32([0, 1]), []
    for frame in signal.reshape(-1, 2):
        expected.append(state := state + frame if "q" in body else state * 2 + 1)
    got = on_one_state(tmp_path / "again", [{"x": x} for x in signal])
    assert_agree(got, [[y] for y in np.reshape(expected, signal.shape)])
