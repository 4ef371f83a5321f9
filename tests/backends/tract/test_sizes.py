"""Symbolic and data-dependent sizes, as tract computes them."""

import numpy as np
import pytest

import nnef_io
from tests.consumers import ConsumerError, assert_agree, in_onnxruntime, in_tract, needs
from tests.frontends.onnx.support import assert_converts, model, noise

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


def cropped_blocks(count):
    """Each adds a convolution without padding to the end of its input, as in WaveNet."""
    blocks = (
        f"""c{i} = Conv(x{i}, w)  n{i} = Shape<start=2>(c{i})  first{i} = Neg(n{i})
            r{i} = Slice(x{i}, first{i}, last, axis)  x{i + 1} = Add(c{i}, r{i})"""
        for i in range(count)
    )
    text = f"(float[1,2,T] x0) => (float[] x{count}) {{ {' '.join(blocks)} }}"
    return model(text, w=noise(2, 2, 2) / 4, last=[2**62], axis=[2])


def longest_line(converted):
    return max(map(len, nnef_io.format_nnef(converted.document).splitlines()))


def test_a_convolution_s_bound_spares_the_clamps(tmp_path):
    loaded = assert_converts(
        cropped_blocks(20), tmp_path, [{"x0": noise(1, 2, n)} for n in (21, 30)]
    )
    assert str(loaded.outputs["x20"].shape[2]) == "T - 20"


@needs("tract")
@pytest.mark.parametrize("length", [0, 2, 3])
def test_an_input_below_a_bound_fails(length, tmp_path):
    nnef_io.convert(cropped_blocks(3), tmp_path / "m")
    with pytest.raises(ConsumerError):
        in_tract(tmp_path / "m", [{"x0": noise(1, 2, length)}])


@pytest.mark.parametrize(
    "step",
    [
        "x{1} = Slice(x{0}, one, last, axis)",
        "p{0} = MaxPool<kernel_shape=[3], strides=[2], pads=[1,1]>(x{0})"
        "  c{0} = Concat<axis=2>(p{0}, x{0})  x{1} = Slice(c{0}, one, last, axis, two)",
    ],
)
def test_no_size_grows_with_the_depth(step, tmp_path):
    def chain(depth):
        nodes = " ".join(step.format(i, i + 1) for i in range(depth))
        text = f"(float[1,1,T] x0) => (float[] x{depth}) {{ {nodes} }}"
        return model(text, one=[1], two=[2], last=[-1], axis=[2])

    loaded = assert_converts(chain(6), tmp_path, [{"x0": noise(1, 1, n)} for n in (900, 1001)])
    assert longest_line(nnef_io.convert(chain(60))) < longest_line(loaded) + 50


def test_many_unnamed_axes(tmp_path):
    names = [f"x{i}" for i in range(30)]
    inputs = ", ".join(f"float[?,2] {name}" for name in names)
    source = model(f"({inputs}) => (float[] y) {{ y = Sum({', '.join(names)}) }}")
    sample = {name: noise(3 if i % 7 == 5 else 1, 2, seed=i) for i, name in enumerate(names)}
    assert longest_line(assert_converts(source, tmp_path, [sample])) < 300


def test_the_end_of_an_empty_cache(tmp_path):
    source = model(
        """(float[P] cache, float[T] x) => (float[] y) {
            p = Shape(cache)  first = Neg(p)  y = Slice(x, first, last) }""",
        last=[2**62],
    )
    assert_converts(source, tmp_path, [{"cache": noise(p), "x": noise(4)} for p in (0, 1, 6)])


def test_a_crop_may_reach_into_the_padding(tmp_path):
    source = model("(float[T] x) => (float[] y) { y = Pad(x, pads) }", pads=[2, -1])
    assert_converts(source, tmp_path, [{"x": noise(n)} for n in (0, 1, 3)])


def test_a_transpose_before_a_checked_extent(tmp_path):
    source = model(
        """(float[N,T,X] x, float[N,1,D,3] k) => (float[] y) {
            r = Reshape(x, heads)  q = Transpose<perm=[0,2,1,3]>(r)  y = MatMul(q, k) }""",
        heads=[0, 0, 4, -1],
    )
    assert_converts(source, tmp_path, [{"x": noise(2, 3, 8), "k": noise(2, 1, 2, 3)}])


def test_a_letterbox_has_a_fixed_size(tmp_path):
    source = model(
        """(float[1,T] x, float[1] shift) => (float[] y) {
            n = Shape<start=1>(x)  before = Cast<to=7>(shift)  left = Sub(side, before)
            after = Sub(left, n)  pads = Concat<axis=0>(zero, before, zero, after)
            y = Pad(x, pads) }""",
        side=[8],
        zero=[0],
    )
    samples = [{"x": noise(1, n), "shift": np.float32([by])} for n, by in ((3, 2), (9, -1), (5, 6))]
    assert assert_converts(source, tmp_path, samples).outputs["y"].shape == (1, 8)


def test_padding_to_an_even_length_leaves_one_quotient(tmp_path):
    source = model(
        """(float[1,1,T] x) => (float[] y) {
            n = Shape<start=2>(x)  odd = Mod(n, two)  pads = Concat<axis=0>(zeros, odd)
            p = Pad(x, pads)  y = Conv<strides=[2]>(p, w) }""",
        two=[2],
        zeros=[0] * 5,
        w=noise(1, 1, 2),
    )
    loaded = assert_converts(source, tmp_path, [{"x": noise(1, 1, n)} for n in (1, 4, 7)])
    assert str(loaded.outputs["y"].shape[2]) == "(T + 1)//2"


def test_a_clamped_area_gets_a_name(tmp_path):
    source = model(
        """(float[1,1,H,W] x) => (float[] y) {
            p = MaxPool<kernel_shape=[2,2], strides=[2,2]>(x)  f = Reshape(p, row)
            n = Shape(f)  k = Min(n, most)  y, at = TopK(f, k) }""",
        row=[-1],
        most=[5],
    )
    samples = [{"x": noise(1, 1, *sides)} for sides in ((2, 5), (8, 9))]
    assert "min" not in str(assert_converts(source, tmp_path, samples).outputs["y"].shape)
