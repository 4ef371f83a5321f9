"""`weights="int8"` rounds each output channel by its own scale, and `keep_weights` exempts some."""

import numpy as np
import pytest

import nnef_io
from nnef_io import UsageError
from tests.consumers import assert_agree, in_onnxruntime, needs
from tests.frontends.onnx.support import FIXTURES, noise, samples_for
from tests.weights.support import SIZES, assert_right, model, stored

# The graph, and each weight's shape and the axes that one scale covers.
LAYERS = {
    "matmul": ("(float[N,50] x) => (float[] y) { y = MatMul(x, w) }", {"w": ((50, 30), (0,))}),
    "left matmul": ("(float[50,N] x) => (float[] y) { y = MatMul(w, x) }", {"w": ((30, 50), (1,))}),
    "stack": (
        "(float[2,N,50] x) => (float[] y) { y = MatMul(x, w) }",
        {"w": ((2, 50, 30), (0, 1))},
    ),
    "tied table": (
        "(int64[N] i) => (float[] y) { e = Gather(w, i) y = Gemm<transB=1>(e, w) }",
        {"w": ((40, 64), (1,))},
    ),
    "filter": (
        "(float[N,16,4,4] x) => (float[] y) { y = Conv(x, w) }",
        {"w": ((8, 16, 3, 3), (1, 2, 3))},
    ),
    "transposed filter": (
        "(float[N,24,T] x) => (float[] y) { y = ConvTranspose<strides=[2]>(x, w) }",
        {"w": ((24, 12, 4), (0, 2))},
    ),
    "grouped transposed filter": (
        "(float[N,24,T] x) => (float[] y) { y = ConvTranspose<group=2>(x, w) }",
        {"w": ((24, 12, 4), (1, 2))},
    ),
    "gru": (
        """(float[T,N,40] x) => (float[] y) {
            y = GRU<hidden_size=32, linear_before_reset=1, direction="bidirectional">(x, w, r) }""",
        {"w": ((2, 96, 40), (2,)), "r": ((2, 96, 32), (2,))},
    ),
    "lstm": (
        "(float[T,N,20] x) => (float[] y) { y = LSTM<hidden_size=20>(x, w, r) }",
        {"w": ((1, 80, 20), (2,)), "r": ((1, 80, 20), (2,))},
    ),
}
TWO_LAYERS = """(float[N,64] x) => (float[] y) {
    ["/body/MatMul"] h = MatMul(x, first)  r = Relu(h)  ["/head/MatMul"] y = MatMul(r, last) }"""


def rounded(weight, axes):
    scales = np.abs(weight).max(axes, keepdims=True) / np.float32(127)
    return np.rint(weight / scales) * scales


def two_layers():
    return model(TWO_LAYERS, first=noise(64, 32), last=noise(32, 48))


@pytest.mark.parametrize("layer", LAYERS)
def test_the_file_computes_with_a_scale_for_each_channel(layer, tmp_path):
    text, layouts = LAYERS[layer]
    weights = {k: noise(*shape, seed=ord(k)) / 8 for k, (shape, _) in layouts.items()}
    source = model(text, **weights)
    judged = model(text, **{k: rounded(w, layouts[k][1]) for k, w in weights.items()})
    samples = samples_for(source, SIZES)
    expected = in_onnxruntime(judged, samples)
    loaded = assert_right(source, tmp_path, samples, expected, weights="int8")
    assert_agree([loaded.run(x).values() for x in samples], expected, 1e-4)
    total = sum(w.size for w in weights.values())
    assert sum(size for format, size in stored(loaded) if format == "u8") == total


def test_the_size_note_says_int8():
    notes = nnef_io.convert(two_layers(), weights="int8").notes
    assert "The weights took 14.0 KiB, and are now 3.5 KiB of int8, 320 bytes of f32." in notes


def test_a_channel_of_zeros_stays_zero():
    weight = noise(50, 30)
    weight[:, 3] = 0
    converted = nnef_io.convert(model(LAYERS["matmul"][0], w=weight), weights="int8")
    y = converted.run({"x": noise(2, 50)})["y"]
    assert np.isfinite(y).all() and not y[:, 3].any()


def test_saving_keeps_or_changes_the_storage(tmp_path):
    text, sample = LAYERS["filter"][0], {"x": noise(1, 16, 4, 4)}
    current = nnef_io.convert(model(text, w=noise(8, 16, 3, 3)), weights="int8")
    expected = current.run(sample)["y"]
    steps = [("int8", "u8"), (None, "u8"), ("q4_0", "u8"), ("f32", "f32"), ("int8", "u8")]
    for step, (weights, format) in enumerate(steps):
        current.save(path := tmp_path / f"{step}.nnef.tar", "tract", weights=weights)
        current = nnef_io.load_nnef(path)
        assert [name for name, _ in stored(current)] == [format]
        np.testing.assert_allclose(current.run(sample)["y"], expected, atol=1e-4)


@needs("tract")
@pytest.mark.parametrize("name", ["conv-gru-script", "tc-resnet-script"])
def test_a_file_in_int8_streams(name):
    source = FIXTURES / "streaming" / f"{name}.onnx"
    report = nnef_io.convert(source, stream="T", weights="int8", check=True).report
    assert report.pulse and report.rounding


@pytest.mark.parametrize("format", ["f16", "int8", "q4_0"])
@pytest.mark.parametrize("patterns", [["last"], "la*", ["*/head/*"]])
def test_kept_weights_are_not_rounded(format, patterns):
    converted = nnef_io.convert(two_layers(), weights=format, keep_weights=patterns)
    np.testing.assert_array_equal(converted.tensors["last"].reshape(32, 48), noise(32, 48))
    assert [size for name, size in stored(converted) if name == "f32"] == [32 * 48 * 4]
    assert "Weights keep their type, as you asked: 'last'." in converted.notes


def test_a_later_save_keeps_the_same_weights(tmp_path):
    converted = nnef_io.convert(two_layers(), weights="f16", keep_weights=["last"])
    converted.save(tmp_path / "kept.nnef", weights="int8")
    converted.save(tmp_path / "all.nnef", weights="int8", keep_weights=[])
    for name, formats in ("kept", ["f32", "u8"]), ("all", ["u8", "u8"]):
        assert [x for x, _ in stored(nnef_io.load_nnef(tmp_path / f"{name}.nnef"))[:2]] == formats


@pytest.mark.parametrize(
    ("options", "reason"),
    [
        ({"weights": "int8", "keep_weights": ["last", "lost"]}, "matches 'lost'.*'first'"),
        ({"keep_weights": ["last"]}, "needs"),
        ({"weights": "int8", "keep_weights": [3]}, "patterns"),
        ({"weights": "int8", "keep_weights": 3}, "patterns"),
    ],
)
def test_wrong_patterns_are_refused(options, reason, tmp_path):
    with pytest.raises(UsageError, match=reason):
        nnef_io.convert(two_layers(), tmp_path / "m.nnef", **options)
    assert not list(tmp_path.iterdir())
