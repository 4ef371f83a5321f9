"""A Squeeze without axes drops a dynamic axis whenever its size is 1."""

import numpy as np
import pytest

import nnef_io
from tests.consumers import ConsumerError, in_onnxruntime, in_tract, needs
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
    ("rest", "keeps_axis"),
    [
        ("y = Sigmoid(s)", True),
        ("a = MatMul(s, w) y = Softmax(a)", True),
        ("y = Gemm(s, w)", False),
        ("y = Add(s, x)", False),
        ("a = Reshape(s, flat) y = Softmax<axis=0>(a)", False),
        ("n = Shape(x) y = Expand(s, n)", False),
        ("y = ReduceSum<keepdims=0>(s)", False),
    ],
)
def test_the_elements_are_the_same_where_no_node_counts_axes(rest, keeps_axis, tmp_path):
    source, notes, path = converted(rest, tmp_path)
    ((y,),), ((expected,),) = in_tract(path, ONE), in_onnxruntime(source, ONE)
    assert y.shape == ((1, *expected.shape) if keeps_axis else expected.shape)
    np.testing.assert_allclose(y.reshape(expected.shape), expected, rtol=1e-4)
    assert any("keeps axis 0 of 'y'" in note for note in notes) == keeps_axis


@pytest.mark.parametrize(
    "rest",
    [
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
