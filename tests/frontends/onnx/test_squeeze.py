"""A Squeeze without axes drops a dynamic axis whenever its size is 1."""

import numpy as np
import pytest

import nnef_io
from tests.consumers import ConsumerError, assert_agree, in_onnxruntime, in_tract, needs
from tests.frontends.onnx.support import assert_converts, model, noise

pytestmark = needs("tract")
ONE = [{"x": noise(1, 1, 3)}]


def converted(rest, tmp_path):
    """Convert a graph that goes on from the squeezed tensor `s`, and test it at larger sizes."""
    constants = {"flat": np.int64([-1]), "rows": np.int64([0, -1]), "w": noise(3, 3)}
    text = f"(float[N,1,3] x) => (float[] y) {{ s = Squeeze(x) {rest} }}"
    source = model(text, zero=np.int64(0), **constants)
    assert_converts(source, tmp_path, [{"x": noise(n, 1, 3)} for n in (2, 3)])
    return source, nnef_io.convert(source).notes, tmp_path / "model.nnef.tar"


@pytest.mark.parametrize(
    "rest",
    [
        "a = MatMul(s, w) b = Softmax(a) y = Reshape(b, flat)",
        "y = Gemm(s, w)",
        "y = Add(s, x)",
        "a = Reshape(s, flat) y = Softmax<axis=0>(a)",
        "n = Shape(x) y = Expand(s, n)",
        "y = ReduceSum<keepdims=0>(s)",
    ],
)
def test_the_result_is_the_same_where_no_node_counts_axes(rest, tmp_path):
    source, _, path = converted(rest, tmp_path)
    assert_agree(in_tract(path, ONE), in_onnxruntime(source, ONE))


@pytest.mark.parametrize(
    "rest",
    [
        "y = Sigmoid(s)",
        "y = Softmax<axis=0>(s)",
        "y = Reshape(s, rows)",
        "a = Relu(s) y = Gather(a, zero)",
        "a = Shape(s) y = Cast<to=1>(a)",
        "a = Transpose<perm=[2,0,1]>(x) b = Squeeze(a) c = ReduceSum<keepdims=0>(x)"
        " d = Add(b, c) y = Softmax(d)",
    ],
)
def test_the_file_fails_where_a_node_would_compute_something_else(rest, tmp_path):
    _, notes, path = converted(rest, tmp_path)
    assert any("where N is 1, so the file fails" in note for note in notes)
    with pytest.raises(ConsumerError):
        in_tract(path, ONE)
