"""A stateful model gives tract's results, call after call, in numpy, in ONNX and saved again."""

import json

import numpy as np
import onnx
import pytest

import nnef_io
from tests.backends.tract.streaming.support import signal
from tests.consumers import assert_agree, in_child, needs
from tests.frontends.onnx.support import FIXTURES, model, noise

pytestmark = needs("tract")
CASES = json.loads((FIXTURES / "streaming/cases.json").read_text("utf-8"))
STEP = """fragment step(h: tensor<scalar>, row: tensor<scalar>) -> (next: tensor<scalar>)
    { next = tanh(add(h, row)); }"""
SCAN = """tract_core_scan(body = 'step', scan = [('row', x, 1, 1)], full = [],
    state = [('h', FIRST, 'next')], output = [('next', 'full', 1, 1)], skip = SKIP)"""
PAD = "tract_pulse_pulse_pad(d, axis = 1, after = 1, end_input = S + 9, "
GATES = [[0.1, 0.2], [0.3, -0.1], [-0.2, 0.4]]
BODIES = {
    "a delay longer than a call": "y = tract_pulse_delay(x, axis = 1, delay = 4, overlap = 1);",
    "padding by a constant": f"""d = tract_pulse_delay(x, axis = 1, delay = 0, overlap = 2);
        y = {PAD} before = 2, begin_input = 8, overlap = 2, border = 'constant', value = 0.5);""",
    "padding by the edge": f"""d = neg(x);
        y = {PAD} before = 2, begin_input = 5, overlap = 0, border = 'replicated', value = 0.0);""",
    "a mask": "y = tract_pulse_mask(x, axis = 1, begin = 4, end = S + 4, value = 2.0);",
    "a running sum": "y = tract_pulse_cumsum(x, axis = 1, exclusive = true, skip = 4);",
    "a scan from a computed state": "first = sum_reduce(x, axes = [1]); y = "
    + SCAN.replace("FIRST", "first").replace("SKIP", "0")
    + ";",
    "a scan from zeros": "first = tract_core_broadcast([[[0.0]]], shape = [N, 1, 2]); y = "
    + SCAN.replace("FIRST", "first").replace("SKIP", "0")
    + ";",
    "a whole GRU": f"""h = tract_core_broadcast([[[0.5]]], shape = [N, 1, 1]);
        (y, last) = tract_core_gru_seq(x, {GATES}, [[0.1], [0.2], [0.3]], [{[0.1] * 6}], h,
        hidden = 1, chunk = 1, has_bias = 1, emit_y = 1, projected = 0);""",
}
CACHE = """k = tract_transformers_dyn_kv_cache(x, name = 'keys', axis = 2, datum_type = 'f32',
        past_sequence_shape = [1, 2, P, 4], input_sequence_shape = [1, 2, S, 4]);
    at = tract_core_cast(tract_core_cast(P, to = 'i64'), to = 'f32');
    y = tract_transformers_sdpa(add(x, at), k, k, is_causal = false, datum_type = 'f32',
        acc_datum_type = 'f32', scale = 0.5);"""
WINDOW = "y = tract_transformers_window_kv_sdpa(x, x, x, axis = 2, window = 4, scale = 0.5);"


def written(folder, shape, body):
    registries = [f"tract_registry tract_{name}" for name in ("core", "pulse", "transformers")]
    lines = [f"extension {x};" for x in (*registries, *(f"tract_symbol {s}" for s in "NPS"))]
    graph = f"graph g(x) -> (y) {{ x = external(shape = {shape}); {body} }}"
    folder.mkdir()
    (folder / "graph.nnef").write_text("\n".join(["version 1.0;", *lines, STEP, graph]))
    return folder


def _calls_in_tract(path, calls):
    import tract

    model = tract.nnef().with_pulse().with_tract_transformers().load(path)
    state = model.into_runnable().spawn_state()
    return [[y.to_numpy() for y in state.run([x])] for x in calls]


def _write_pulsed(source, destination, pulse, calls):
    """Return the frames too, since tract cannot load every file that it writes."""
    import tract

    model = tract.nnef().load(source)
    model.transform(tract.Pulse(pulse, symbol="T"))
    tract.nnef().with_pulse().write_model_to_tar(model, destination)
    (delay,), (axis,) = (model.property(f"pulse.{x}").to_numpy() for x in ("delay", "output_axes"))
    state = model.into_runnable().spawn_state()
    return delay, axis, [[y.to_numpy() for y in state.run([x])] for x in calls]


def calls_in_numpy(loaded, calls):
    state, (name,) = loaded.spawn_state(), loaded.inputs
    return [list(state.run({name: x}).values()) for x in calls]


def calls_in_onnxruntime(loaded, calls):
    """Feed each state back by its position. The first call relies on the initializers."""
    import onnxruntime

    exported, (name,), count = loaded.to_onnx(), loaded.inputs, len(loaded.outputs)
    onnx.checker.check_model(exported, full_check=True)
    options = onnxruntime.SessionOptions()
    options.log_severity_level, options.intra_op_num_threads = 4, 1
    session = onnxruntime.InferenceSession(exported.SerializeToString(), options)
    names, states, results = [x.name for x in exported.graph.input[1:]], {}, []
    for x in calls:
        outputs = session.run(None, {name: x, **states})
        states = dict(zip(names, outputs[count:], strict=True))
        results.append(outputs[:count])
    return results


def assert_carries_state(path, calls, saved=None):
    expected, loaded = in_child(_calls_in_tract, str(path), calls), nnef_io.load_nnef(path)
    assert_agree(calls_in_numpy(loaded, calls), expected)
    assert_agree(calls_in_onnxruntime(loaded, calls), expected)
    assert_agree([loaded.run({"x": calls[0]}).values() for _ in range(2)], expected[:1] * 2)
    if saved:
        loaded.save(saved, "tract")
        assert_agree(in_child(_calls_in_tract, str(saved), calls), expected)
        assert_agree(calls_in_onnxruntime(nnef_io.load_nnef(saved), calls), expected)


@pytest.mark.parametrize("title", BODIES)
def test_an_operation_with_a_symbolic_batch(title, tmp_path):
    path = written(tmp_path / "m", "[N, 3, 2]", BODIES[title])
    assert_carries_state(path, list(noise(5, 2, 3, 2)), tmp_path / "saved")


def test_a_key_value_cache(tmp_path):
    calls = [noise(1, 2, n, 4) + i for i, n in enumerate([3, 1, 1, 2])]
    path = written(tmp_path / "m", "[1, 2, S, 4]", CACHE)
    assert_carries_state(path, calls, tmp_path / "saved")
    graph = nnef_io.load_nnef(path).to_onnx().graph
    assert [x.name for x in (*graph.input, *graph.output)] == ["x", "keys", "y", "next_keys"]


def test_a_cache_with_a_sliding_window(tmp_path):
    calls = [noise(1, 2, n, 4) / (i + 1) for i, n in enumerate([2, 1, 3, 1, 6])]
    assert_carries_state(written(tmp_path / "m", "[1, 2, S, 4]", WINDOW), calls)


@pytest.mark.parametrize(
    "name",
    ["causal-conv-script", "conv-lstm-script", "edge-pad-script", "lookahead-rnn-script",
     "subsampled-gru", "wavenet-script"],
)  # fmt: skip
def test_a_model_that_tract_has_pulsed(name, tmp_path):
    source, pulse = onnx.load(FIXTURES / f"streaming/{name}.onnx"), CASES[name]["pulse"]
    whole, pulsed, saved = (str(tmp_path / f"{x}.tar") for x in ("whole", "pulsed", "saved"))
    nnef_io.convert(source, whole, stream="T")
    (x,) = signal(source, pulse * 12).values()
    calls = list(map(np.ascontiguousarray, np.split(x, 12, x.shape.index(pulse * 12))))
    delay, axis, results = in_child(_write_pulsed, whole, pulsed, pulse, calls)

    def frames(results):
        joined = np.concatenate([y for (y,) in results], axis)
        return [[np.moveaxis(joined, axis, 0)[delay:]]]

    expected, loaded = frames(results), nnef_io.load_nnef(pulsed)
    assert_agree(frames(calls_in_numpy(loaded, calls)), expected)
    assert_agree(frames(calls_in_onnxruntime(loaded, calls)), expected)
    loaded.save(saved, "tract")
    assert_agree(frames(in_child(_calls_in_tract, saved, calls)), expected)


def test_two_states_are_independent_and_a_failed_call_changes_nothing(tmp_path):
    loaded = nnef_io.load_nnef(written(tmp_path / "m", "[N, 3, 2]", BODIES["a running sum"]))
    calls = list(noise(3, 2, 3, 2))
    expected, state = calls_in_numpy(loaded, calls), loaded.spawn_state()
    for x, (y,) in zip(calls, expected, strict=True):
        np.testing.assert_array_equal(state.run({"x": x})["y"], y)
        loaded.spawn_state().run({"x": -x})
        with pytest.raises(nnef_io.RunError):
            state.run({"x": noise(3, 3, 2)})


@pytest.mark.parametrize("title", ["a mask", "a scan from zeros"])
def test_khronos_refuses_a_state(title, tmp_path):
    loaded = nnef_io.load_nnef(written(tmp_path / "m", "[N, 3, 2]", BODIES[title]))
    with pytest.raises(nnef_io.ConversionError, match="state"):
        loaded.save(tmp_path / "strict", "khronos", symbols={"N": 1})


def test_a_scan_that_restarts_at_every_call_has_no_state(tmp_path):
    """Without its comments, the file is read as it is written, like one of an earlier release."""
    source = model(
        """(float[T,2] x, float[2] s) => (float[] y) {
            z, y = Scan<num_scan_inputs=1, body = b (float[2] h, float[2] q)
                => (float[2] g, float[2] o) { a = Add(h, q)  g = Tanh(a)  o = Neg(g) }>(s, x) }"""
    )
    nnef_io.convert(source, tmp_path / "m")
    text = tmp_path / "m/graph.nnef"
    assert "reset_every_turn = false" in text.read_text()
    text.write_text("\n".join(line.split("#")[0] for line in text.read_text().splitlines()))
    assert len(nnef_io.load_nnef(tmp_path / "m").to_onnx().graph.output) == 1
