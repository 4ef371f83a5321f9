"""Symbolic and data-dependent sizes, as tract computes them."""

import numpy as np
import pytest

import nnef_io
from tests.consumers import assert_agree, in_onnxruntime, in_tract, needs
from tests.conversion.support import assert_converts, model, noise

GRAPHS = {
    "pool over symbolic channels": """(float[N,T,6] x) => (float[] y) {
        y = MaxPool<kernel_shape=[2], strides=[2]>(x) }""",
    "a column of sizes": """(float[N,2,T] x) => (int64[] y) {
        s = Shape(x)  a = Constant<value_ints=[1]>()  y = Unsqueeze(s, a) }""",
}


@pytest.mark.parametrize("name", GRAPHS)
def test_graph(name, tmp_path):
    assert_converts(model(GRAPHS[name]), tmp_path)


def test_positions_in_four_axes(tmp_path):
    source = model("(float[N,2,T,3] x) => (int64[4,M] y) { y = NonZero(x) }")
    assert_converts(source, tmp_path, [{"x": np.maximum(noise(2, 2, n, 3), 0)} for n in (1, 4)])


def test_a_measured_size_that_is_constant(tmp_path):
    text = """(float[1,100] x) => (float[] y) {
        n = Shape<start=1>(x)  ones = ConstantOfShape<value=int64[1] {1}>(n)
        places = NonZero(ones)  real = CastLike(places, x)  y = Add(x, real) }"""
    assert_converts(model(text), tmp_path, optimize=False)


@needs("tract")
@pytest.mark.parametrize("flat", [False, True])
@pytest.mark.parametrize(
    "rule",
    ['"asymmetric", nearest_mode="floor"', '"half_pixel"', '"half_pixel", nearest_mode="ceil"'],
)
def test_resizing_picks_the_same_pixels_at_every_size(rule, flat, tmp_path):
    source = model(f"""(float[1,1,1,W] x, float[1,1,1,V] like) => (float[] y) {{
        s = Shape(like)  y = Resize<coordinate_transformation_mode={rule}>(x, , , s) }}""")
    rows = [np.arange(n, dtype=np.float32).reshape(1, 1, 1, n) for n in range(1, 61)]
    samples = [{"x": x, "like": like} for x in rows[:40] for like in rows]
    converted = nnef_io.convert(source, tmp_path / "m", flat=flat)
    expected = in_onnxruntime(source, samples)
    assert_agree(in_tract(tmp_path / "m", samples), expected, 0)
    assert_agree([converted.run(x).values() for x in samples[::7]], expected[::7], 0)
