"""tract's fused cells compute what the spelled-out ones do."""

import logging

import numpy as np
import pytest

import nnef_io
from tests.consumers import needs
from tests.frontends.onnx.support import assert_converts, model, noise

pytestmark = needs("tract")


def layer(operator, direction, lengths):
    gates, count = {"GRU": 3, "LSTM": 4}[operator], 1 + (direction == "bidirectional")
    reset = "linear_before_reset=1," * (operator == "GRU")
    source = model(
        f"""(float[T,N,3] x, int32[N] n, float[{count},N,4] h) => (float[] y, float[] last) {{
            y, last = {operator}<{reset} hidden_size=4, direction="{direction}">
                (x, w, r, b, {"n" * lengths}, h) }}""",
        w=noise(count, gates * 4, 3),
        r=noise(count, gates * 4, 4),
        b=noise(count, gates * 8),
    )
    samples = [
        {"x": noise(steps, len(n), 3), "n": np.int32(n), "h": noise(count, len(n), 4)}
        for steps, n in [(1, [1]), (6, [6, 1, 0, 4])]
    ]
    return source, samples


@pytest.mark.parametrize("lengths", [False, True])
@pytest.mark.parametrize(
    ("operator", "direction", "release", "called"),
    [
        ("GRU", "bidirectional", "0.23.8", "tract_core_gru_seq"),
        ("GRU", "bidirectional", "0.23.6", "tract_core_gru_epilogue"),
        ("GRU", "forward", "0.23.9", "tract_core_gru_epilogue"),  # which can be pulsed
        ("LSTM", "bidirectional", "0.23.2", "tract_core_lstm_epilogue"),
    ],
)
def test_a_new_release_gets_its_cell(operator, direction, release, called, lengths, tmp_path):
    source, samples = layer(operator, direction, lengths)
    loaded = assert_converts(source, tmp_path, samples, tract_version=release)
    assert called in nnef_io.format_nnef(loaded.document)
    older, newest = (nnef_io.convert(source, tract_version=v).document for v in ("0.23.0", None))
    assert called not in nnef_io.format_nnef(older)
    assert (release == "0.23.6") or called in nnef_io.format_nnef(newest)


def test_a_gru_takes_an_input_with_one_feature(tmp_path):
    source = model(
        """(float[3,2,1] x) => (float[] y) {
            y = GRU<hidden_size=2, linear_before_reset=1>(x, w, r) }""",
        w=noise(1, 6, 1),
        r=noise(1, 6, 2),
    )
    assert_converts(source, tmp_path)


@pytest.mark.parametrize("weights", [None, "int8"])
def test_a_loop_projects_its_inputs_before_its_first_step(weights, tmp_path, caplog):
    source = model(
        """(float[T,N,256] x, float[N,4] s) => (float[] y) {
            n = Shape<end=1>(x)  count = Squeeze(n)
            y, j = Loop<body = b (int64 i, bool c, float[N,4] h, int32 at)
                => (bool d, float[N,4] g, int32 next) {
                    d = Identity(c)  next = Add(at, one)  q = Gather(x, at)
                    p = MatMul(q, w)  k = MatMul(h, r)  a = Add(p, k)  g = Tanh(a)
                }>(count, , s, zero) }""",
        w=np.sign(noise(256, 4)) / 16,
        r=noise(4, 4),
        zero=np.int32(0),
        one=np.int32(1),
    )
    with caplog.at_level(logging.INFO, "nnef_io"):
        assert_converts(source, tmp_path, weights=weights)
    assert any(line.startswith("hoisted-product: applied") for line in caplog.messages)
