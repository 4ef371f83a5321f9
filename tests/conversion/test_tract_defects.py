"""Graphs that tract miscomputes, refuses or never finishes loading when written plainly."""

import numpy as np
import pytest

import nnef_io
from tests.consumers import in_tract, needs
from tests.conversion.support import assert_converts, model, noise

WEIGHTS = {"tall": noise(2, 2, 3, 1), "point": noise(2, 2, 1, 1), "w": noise(6, 6)}
GRAPHS = {
    "stride after a softmax": """(float[N,2,7,6] x) => (float[] y) {
        s = Softmax<axis=3>(x)  y = Conv<strides=[2,2]>(s, tall) }""",
    "stride after a reshape": """(float[N,48] x) => (float[] y) {
        s = Constant<value_ints=[-1,2,4,6]>()  r = Reshape(x, s)
        y = Conv<strides=[2,2]>(r, point) }""",
    "pool over symbolic channels": """(float[N,T,6] x) => (float[] y) {
        y = MaxPool<kernel_shape=[2], strides=[2]>(x) }""",
    "reshape in a scan": """(float[T,6,6] x, float[2,3,6] s) => (float[] last, float[] y) {
        last, y = Scan<num_scan_inputs=1, body = b (float[2,3,6] h, float[6,6] q)
            => (float[2,3,6] g, float[6,6] o) {
                g = Tanh(h)  shape = Constant<value_ints=[6,6]>()
                r = Reshape(g, shape)  o = Mul(q, r) }>(s, x) }""",
    "symbolic reshape in a scan": """(float[T,N,6] x, float[N,2,3] s) => (float[] z, float[] y) {
        z, y = Scan<num_scan_inputs=1, body = b (float[N,2,3] h, float[N,6] q)
            => (float[N,2,3] g, float[N,6] o) {
                g = Tanh(h)  r = Flatten(g)  p = MatMul(r, w)  o = Add(p, q) }>(s, x) }""",
    "a causal mask and a padding mask": """(int64[N,T] x) => (float[] y) {
        zero = Constant<value_int=0>()  one = Constant<value_int=1>()
        axis = Constant<value_ints=[1]>()  s = Shape(x)  t = Gather(s, one)
        keys = Range(zero, t, one)  queries = Unsqueeze(keys, axis)
        causal = LessOrEqual(keys, queries)  rows = Unsqueeze(x, axis)  real = Cast<to=9>(rows)
        both = And(causal, real)  y = Cast<to=1>(both) }""",
    "a product of stretched queries": """(float[N,T,6] x, float[1,1,6] q) => (float[] y) {
        s = Shape(x)  e = Expand(q, s)  n = Neg(e)  y = MatMul(n, w) }""",
    "a product of zeros": """(float[N,T,6] x) => (float[] y) {
        s = Shape(x)  z = ConstantOfShape(s)  y = MatMul(z, w) }""",
    "a product of an empty sum": """(float[1,T,6] x) => (float[] y) {
        a = Constant<value_int=0>()  z = CumSum<exclusive=1>(x, a)  y = MatMul(z, w) }""",
    "a product of a choice that is always the same": """(float[N,T,6] x) => (float[] y) {
        s = Shape(x)  c = ConstantOfShape<value=bool[1] {1}>(s)
        a = Constant<value_float=2.0>()  b = Neg(a)  z = Where(c, a, b)  y = MatMul(z, w) }""",
    "a choice and a conjunction by ones": """(float[N,T] x) => (float[] y, bool[] z) {
        s = Shape(x)  c = ConstantOfShape<value=bool[1] {1}>(s)  a = ReduceMax(x)  b = Neg(a)
        y = Where(c, a, b)  l = Less(b, a)  z = And(c, l) }""",
    "an exponent of ones and a factor of zeros": """(float[N,T] x) => (float[] y, int64[] z) {
        s = Shape(x)  ones = ConstantOfShape<value=float[1] {1}>(s)  top = ReduceMax(x)
        y = Pow(top, ones)  zeros = ConstantOfShape<value=int64[1] {0}>(s)
        whole = Cast<to=7>(top)  z = Mul(whole, zeros) }""",
    "a pointwise convolution of a tile": """(float[1,2,1,1] x) => (float[] y) {
        r = Constant<value_ints=[3,1,4,5]>()  t = Tile(x, r)  y = Conv(t, point) }""",
    "reflected padding of a symbolic axis": """(float[N,T] x) => (float[] y) {
        c = Concat<axis=1>(x, x, x)  p = Constant<value_ints=[0,2,0,1]>()
        y = Pad<mode="reflect">(c, p) }""",
    "cubic resizing to a fixed size": """(float[1,1,N,T] x) => (float[] y) {
        s = Constant<value_ints=[1,1,6,11]>()
        y = Resize<mode="cubic", coordinate_transformation_mode="align_corners">(x, , , s) }""",
    "a column of sizes": """(float[N,2,T] x) => (int64[] y) {
        s = Shape(x)  a = Constant<value_ints=[1]>()  y = Unsqueeze(s, a) }""",
    "signed division by a power of two": """(int64[N,T] x) => (int64[] y) {
        c = Constant<value_int=3>()  d = Constant<value_int=2>()  s = Sub(x, c)  y = Div(s, d) }""",
    "an infinite extreme": """(float[N,T] x) => (float[] y) {
        z = Sub(x, x)  l = Log(z)  y = ReduceMax(l) }""",
}


@pytest.mark.parametrize("name", GRAPHS)
def test_written_around(name, tmp_path):
    used = {key: x for key, x in WEIGHTS.items() if f" {key})" in GRAPHS[name]}
    assert_converts(model(GRAPHS[name], **used), tmp_path)


def test_positions_in_four_axes(tmp_path):
    source = model("(float[N,2,T,3] x) => (int64[4,M] y) { y = NonZero(x) }")
    assert_converts(source, tmp_path, [{"x": np.maximum(noise(2, 2, n, 3), 0)} for n in (1, 4)])


@needs("tract")
def test_the_faint_bins_of_a_steady_signal_have_a_phase(tmp_path):
    text = """(float[1,T,1] x) => (float[] phase) {
        step = Constant<value_int=5>()  z = STFT(x, step, hann)
        real, imaginary = Split<axis=3, num_outputs=2>(z)
        ratio = Div(imaginary, real)  phase = Atan(ratio) }"""
    hann = (0.5 - 0.5 * np.cos(np.arange(20) * np.pi / 10)).astype(np.float32)
    nnef_io.convert(model(text, hann=hann), tmp_path / "m")
    steady = [{"x": np.full((1, 40, 1), level, np.float32)} for level in noise(50)]
    assert np.isfinite(in_tract(tmp_path / "m", steady)).all()


def test_a_measured_size_that_is_constant(tmp_path):
    text = """(float[1,100] x) => (float[] y) {
        n = Shape<start=1>(x)  ones = ConstantOfShape<value=int64[1] {1}>(n)
        places = NonZero(ones)  real = CastLike(places, x)  y = Add(x, real) }"""
    assert_converts(model(text), tmp_path, optimize=False)


def test_a_recurrence_whose_batch_is_a_product_of_sizes(tmp_path):
    text = """(float[N,T,3,4] x) => (float[] y) {
        s = Constant<value_ints=[-1,3,4]>()  rows = Reshape(x, s)  t = Transpose<perm=[1,0,2]>(rows)
        y = LSTM<hidden_size=2>(t, w, r) }"""
    assert_converts(model(text, w=noise(1, 8, 4), r=noise(1, 8, 2)), tmp_path)
