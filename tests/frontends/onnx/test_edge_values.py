"""Unusual values get onnxruntime's answer, or an error where it raises one."""

import numpy as np
import pytest
from onnx import helper

import nnef_io
from tests.consumers import ConsumerError, in_onnxruntime, in_tract, needs
from tests.frontends.onnx.support import assert_converts, model, noise

NAN, INF = np.nan, np.inf
WEIGHTS = {
    "w": noise(1, 8, 2), "r": noise(1, 8, 2, seed=1), "w3": noise(1, 6, 2), "r3": noise(1, 6, 2),
    "table": noise(9, 8), "cos": noise(4, 4), "gain": noise(8), "one": np.int64(1),
    "zero": np.float32(0), "ten": np.int64(10), "yes": np.array(True), "ends": np.float32([0, 1]),
}  # fmt: skip
COUNTING = """({0} limit) => (int64 y) {{ y = Loop(ten, yes, one) <body =
    step (int64 i, bool go, int64 n) => (bool more, int64 m)
    {{ m = Add(n, one) k = Cast<to={1}>(i) more = LessOrEqual(k, limit) }}> }}"""

# Each has a graph, and inputs for which onnxruntime has an answer.
ANSWERED = {
    "the mean of an empty axis": (
        "(float[2,T] x) => (float[] y) { at = Constant<value_ints=[1]>() y = ReduceMean(x, at) }",
        [[noise(2, n)] for n in (0, 2)],
    ),
    "HardSwish of huge numbers": (
        "(float[N] x) => (float[] y) { y = HardSwish(x) }",
        [[np.float32([3e38, -3e38, INF, -INF, NAN, 1])]],
    ),
    "NaN as the index of a one-hot vector": (
        "(float[N] x) => (float[] y) { n = Cast<to=1>(ten) y = OneHot(x, n, ends) }",
        [[np.float32([NAN, 0, -1, INF, -INF])]],
    ),
    "a loop up to a limit that is not finite": (
        COUNTING.format("float", 1),
        [[np.array(limit, np.float32)] for limit in (INF, -INF, NAN, 3)],
    ),
    "a loop up to the largest integer": (
        COUNTING.format("int64", 7),
        [[np.array(limit, np.int64)] for limit in (2**63 - 1, -(2**63), 3)],
    ),
}
# Each has a graph, its other inputs, and a valid and some invalid values of its last input.
REJECTED = {
    "the lengths of an LSTM": (
        "(float[T,1,2] x, int32[1] n) => (float[] y) { y = LSTM<hidden_size=2>(x, w, r, , n) }",
        [noise(3, 1, 2)], np.int32([[3], [4], [-1]]),
    ),
    "the lengths of a GRU": (
        """(float[3,1,2] x, int32[1] n) => (float[] y)
        { y = GRU<hidden_size=2, linear_before_reset=1, direction="reverse">(x, w3, r3, , n) }""",
        [noise(3, 1, 2)], np.int32([[3], [4], [-1]]),
    ),
    "the lengths of rows that are reversed": (
        "(float[T,2] x, int64[2] n) => (float[] y) { y = ReverseSequence(x, n) }",
        [noise(3, 2)], np.int64([[3, 0], [1, -1], [4, 1]]),
    ),
    "a token of a fused embedding": (
        """(int32[1,2] ids) => (float[] y) { y, n =
        com.microsoft.EmbedLayerNormalization(ids, , table, table, , gain, gain) }""",
        [], np.int32([[[0, 8]], [[1, -1]]]),
    ),
    "a rotary position": (
        """(float[1,1,2,8] x, int64[1,2] p) => (float[] y)
        { y = com.microsoft.RotaryEmbedding(x, p, cos, cos) }""",
        [noise(1, 1, 2, 8)], np.int64([[[0, 3]], [[1, -1]]]),
    ),
    "the index of a feature": (
        "(float[N,3] x, int64[1] i) => (float[] y) { y = ai.onnx.ml.ArrayFeatureExtractor(x, i) }",
        [noise(2, 3)], np.int64([[2], [-1]]),
    ),
    "the axis of a running sum": (
        "(float[N,3] x, int64 axis) => (float[] y) { y = CumSum(x, axis) }",
        [noise(2, 3)], np.int64([-1, 2, -3]),
    ),
    "a number of repeats": (
        "(float[N] x, int64[1] n) => (float[] y) { y = Tile(x, n) }",
        [noise(2)], np.int64([[2], [-1]]),
    ),
    "the size of a constant": (
        "(int64[1] n) => (float[] y) { y = ConstantOfShape(n) }", [], np.int64([[2], [-1]]),
    ),
    "the image of a global pool": (
        "(float[1,2,T] x) => (float[] y) { y = GlobalMaxPool(x) }",
        [], [noise(1, 2, 1), noise(1, 2, 0)],
    ),
    "the mean of a normalized row": (
        """(float[2,T] x) => (float[] mean)
        { scale = Constant<value_floats=[2.0]>() y, mean = LayerNormalization(x, scale) }""",
        [], [noise(2, 3), noise(2, 0)],
    ),
    "the width of a reflection": (
        """(float[T] x, int64[2] pads) => (float[] y) { y = Pad<mode="reflect">(x, pads) }""",
        [noise(3)], np.int64([[2, 0], [3, 0], [-1, 2]]),
    ),
    "the length of a reflected axis": (
        """(float[T] x) => (float[] y)
        { pads = Constant<value_ints=[0, 2]>() y = Pad<mode="reflect">(x, pads) }""",
        [], [noise(3), noise(2), noise(1)],
    ),
    "the k of TopK": (
        "(float[N] x, int64[1] k) => (float[] y) { y, at = TopK(x, k) }",
        [noise(3)], np.int64([[2], [-1], [4]]),
    ),
    "one size of a new shape": (
        """(float[N] x, int64[1] n) => (float[] y) { two = Constant<value_ints=[2]>()
        shape = Concat<axis=0>(two, n) y = Reshape(x, shape) }""",
        [noise(6)], np.int64([[-1], [4], [0]]),
    ),
    "the image of a region": (
        """(float[N,1,2,2] x, float[1,4] box, int64[1] image) => (float[] y)
        { y = RoiAlign(x, box, image) }""",
        [noise(2, 1, 2, 2), np.float32([[0, 0, 1, 1]])], np.int64([[1], [-1], [2]]),
    ),
    "the step of a range": (
        "(float end, float step) => (float[] y) { y = Range(zero, end, step) }",
        [np.array(3, np.float32)], np.float32([0.5, 0]),
    ),
}  # fmt: skip


def source_and_samples(text, inputs):
    source = model(text, **WEIGHTS)
    source.opset_import.append(helper.make_opsetid("com.microsoft", 1))
    names = [x.name for x in source.graph.input]
    return source, [dict(zip(names, map(np.asarray, row), strict=True)) for row in inputs]


@pytest.mark.parametrize("name", ANSWERED)
def test_the_answer_is_that_of_onnxruntime(name, tmp_path):
    source, samples = source_and_samples(*ANSWERED[name])
    assert_converts(source, tmp_path, samples)


def test_a_constant_row_is_normalized_to_zero(tmp_path):
    """ONNX's own tests expect 0, where onnxruntime divides 0 by 0."""
    text = "(float[N,T] x) => (float[] y) { y = MeanVarianceNormalization<axes=[1]>(x) }"
    rows = np.float32([[2, 2, 2], [0.1, 0.1, 0.1]]), np.float32([[3]])
    assert_converts(model(text), tmp_path, [{"x": x} for x in rows], [[x * 0] for x in rows])


def test_the_last_state_of_an_empty_sequence_is_zero(tmp_path):
    """onnxruntime can leave these outputs uninitialized, so it judges only the other sample."""
    text = """(float[T,1,2] x, float[1,1,2] h) => (float[] y, float[] c)
        { every, y, c = LSTM<hidden_size=2>(x, w, r, , , h) }"""
    source, samples = source_and_samples(text, [[noise(n, 1, 2), noise(1, 1, 2)] for n in (0, 2)])
    expected = [[np.zeros((1, 1, 2), np.float32)] * 2, *in_onnxruntime(source, samples[1:])]
    assert_converts(source, tmp_path, samples, expected, back=False)


@needs("tract")
@pytest.mark.parametrize("name", REJECTED)
def test_no_answer_is_invented(name, tmp_path):
    text, others, values = REJECTED[name]
    source, (valid, *invalid) = source_and_samples(text, [[*others, x] for x in values])
    loaded = assert_converts(source, tmp_path, [valid])
    for sample in invalid:
        with pytest.raises(Exception, match="Non-zero status code"):
            in_onnxruntime(source, [sample])
        with pytest.raises(nnef_io.RunError):
            loaded.run(sample)
        with pytest.raises(ConsumerError) as failure:
            in_tract(tmp_path / "model.nnef.tar", [sample])
        assert "died" not in str(failure.value)
