"""The ONNX files have the operators that runtimes fuse, at every opset, and survive more trips."""

import numpy as np
import onnx
import pytest

import nnef_io
from nnef_io import ops
from nnef_io.advice import options_in
from nnef_io.backends.onnx import to_onnx
from nnef_io.backends.onnx.opsets import OPSETS
from nnef_io.ir.types import F32, I8, I32
from nnef_io.ops.quantized import FakeQuantize
from tests.backends.onnx.support import check, exported, graph_of, numbers, session_of
from tests.frontends.onnx.support import model

pytest.importorskip("onnxruntime")

SCALES = "float s = {0.05}, float t = {0.4}, uint8 u = {120}, int8 z = {0}"
FILTERS = "int8[2,2,1,1] w = {1, -7, 90, 33}"
# A model that comes back with the same operators.
IDIOMS = {
    "clip": """(float[1,2,N,3] x) => (y) <float[2,2,1,1] w = {1, 2, 3, 4}, float a = {0},
        float b = {6}> { c = Conv(x, w)  y = Clip(c, a, b) }""",
    "pool and gemm": """(float[N,2,3,3] x) => (y) <float[3,2] w = {1, 2, 3, 4, 5, 6},
        float[3] b = {1, 2, 3}, int64[2] axes = {2, 3}> {
        p = GlobalAveragePool(x)  f = Squeeze(p, axes)  y = Gemm<transB = 1>(f, w, b) }""",
    "non-zero": """(float[N] x) => (y) <float z = {0}> { m = Less(x, z)  y = NonZero(m) }""",
    "non-zero of a fixed size": """(float[6] x) => (y) <float z = {0}> {
        m = Less(x, z)  y = NonZero(m) }""",
    "dynamic quantization": """(float[N,3,2] x) => (y) <int8[2,2] w = {1, -7, 90, 33},
        int8 z = {0}, float t = {0.4}> {
        q, s, u = DynamicQuantizeLinear(x)  m = MatMulInteger(q, w, u, z)  f = Cast<to = 1>(m)
        k = Mul(s, t)  y = Mul(f, k) }""",
    "qlinear conv": f"""(float[N,2,3,3] x) => (y) <{SCALES}, {FILTERS}, int32[2] b = {{9, -9}}> {{
        q = QuantizeLinear(x, s, u)  c = QLinearConv(q, s, u, w, s, z, t, u, b)
        y = DequantizeLinear(c, t, u) }}""",
    "qlinear matmul": f"""(float[N,2] x) => (y) <{SCALES}, int8[2,2] w = {{1, -7, 90, 33}}> {{
        q = QuantizeLinear(x, s, u)  c = QLinearMatMul(q, s, u, w, s, z, t, u)
        y = DequantizeLinear(c, t, u) }}""",
    "int8 around a transpose": f"""(float[N,2] x) => (y) <{SCALES}> {{
        q = QuantizeLinear(x, s, z)  d = DequantizeLinear(q, s, z)  m = Transpose(d)
        r = QuantizeLinear(m, s, z)  e = DequantizeLinear(r, s, z)  y = Softmax(e) }}""",
}
# Models that need a check or a saturating cast, which must not be added again on each trip.
GUARDED = {
    "cast": "(float[N] x) => (y) { y = Cast<to = 6>(x) }",
    "first element": """(float[N,2] x) => (y) <int64 i = {0}> { y = Gather(x, i) }""",
    "equal dimensions": """(float[N,M] x, float[K,M] w) => (y) {
        y = Concat<axis = 1>(x, w) }""",
    "a dimension that is checked": """(float[N,M] x, float[K,M] w) => (y) {
        n = Neg(w)  y = Concat<axis = 1>(x, w, n) }""",
    "an inferred dimension": """(float[N,M] x, float[K] w) => (y) <int64[1] rest = {-1}> {
        k = Shape(w)  shape = Concat<axis = 0>(k, rest)  y = Reshape(x, shape) }""",
    "rms norm": """(float[N,2] x) => (y) <float[2] w = {2, 3}> { y = RMSNormalization(x, w) }""",
}


def trip(source, folder, opset=None):
    nnef_io.convert(source, folder / "m.nnef.tar")
    with nnef_io.load_nnef(folder / "m.nnef.tar") as converted:
        back = converted.to_onnx(opset=opset)
    onnx.checker.check_model(back, full_check=True)
    return back


def operators(proto):
    return sorted(node.op_type for node in proto.graph.node)


def assert_alike(source, back):
    shapes = {x.name: x.type.tensor_type.shape.dim for x in source.graph.input}
    given = {k: numbers("f4", *(n.dim_value or 4 for n in shape)) for k, shape in shapes.items()}
    expected = session_of(source, optimized=False).run(None, given)
    for got, want in zip(session_of(back).run(None, given), expected, strict=True):
        np.testing.assert_allclose(got, want, 1e-5, 1e-5)


@pytest.mark.parametrize("opset", [17, None])
@pytest.mark.parametrize("name", IDIOMS)
def test_an_idiom_comes_back_as_it_was(name, opset, tmp_path):
    source = model(IDIOMS[name], opset=17)
    back = trip(source, tmp_path, opset)
    assert operators(back) == operators(source)
    assert_alike(source, back)


@pytest.mark.parametrize("name", GUARDED)
def test_more_trips_add_nothing(name, tmp_path):
    source = model(GUARDED[name], opset=23)
    first = trip(source, tmp_path)
    third = trip(trip(first, tmp_path), tmp_path)
    assert len(third.graph.node) <= len(first.graph.node)
    assert_alike(source, third)


def test_a_check_survives_a_trip(tmp_path):
    graph = graph_of(lambda x: ops.require(x, ops.reduce("sum", x) > 0, "it is low"), (F32, [2]))
    first = exported(graph)
    second = trip(first, tmp_path)
    assert operators(second) == operators(first)
    assert session_of(second).run(None, {"x0": np.ones(2, F32)})[0].tolist() == [1, 1]
    with pytest.raises(Exception, match="it is low"):
        session_of(second).run(None, {"x0": -np.ones(2, F32)})


def test_a_concat_checks_the_dimensions_by_itself(tmp_path):
    source = model("(float[N,A,B] x, float[N,C,D] w) => (y) { y = Concat<axis = 0>(x, w) }")
    back = trip(source, tmp_path)
    assert operators(back) == ["Concat"]
    with pytest.raises(Exception, match="Concat"):
        session_of(back).run(None, {"x": numbers("f4", 1, 2, 3), "w": numbers("f4", 1, 3, 2)})


def test_filters_with_their_own_zero_points_stay_integers():
    window = ops.Window((3,), (1,), (1,), ((1, 1),))

    def build(x):
        w, zeros = (x.builder.constant(numbers("u1", *shape)) for shape in ([4, 200, 3], [4]))
        return x.builder.apply(ops.IntegerConv(window), x, w, ops.like(7, x), zeros)

    found = check(build, numbers("u1", 1, 200, 5))
    assert "ConvInteger" in found and "Conv" not in found and "MatMul" not in found


def test_a_symmetric_range_is_a_clip_of_the_integers():
    def build(x):
        return x.builder.apply(
            FakeQuantize(-127, 127), x, ops.like(0.01, x), x.builder.constant(0, I8)
        )

    assert check(build, numbers("f4", 50)) == ["QuantizeLinear", "Clip", "DequantizeLinear"]


@pytest.mark.parametrize("opset", [17, 21, 23])
@pytest.mark.parametrize(
    "body",
    [
        "m = Transpose(x)  q = QuantizeLinear(m, s, z)  y = DequantizeLinear(q, s, z)",
        "q = QuantizeLinear(x, s, z)  d = DequantizeLinear(q, s)  m = Transpose(d)  y = Exp(m)",
        "q = QuantizeLinear(x, s, z)  d = DequantizeLinear(q, s, z)  y = Transpose(d)",
        "e = Exp(x)  m = Transpose(e)  q = QuantizeLinear(m, s, z)  d = DequantizeLinear(q, s, z)"
        "  y = Add(d, m)",
    ],
)
def test_int8_around_a_moved_tensor_loads(body, opset, tmp_path):
    source = model(f"(float[N,2] x) => (y) <{SCALES}> {{ {body} }}", opset=17)
    assert_alike(source, trip(source, tmp_path, opset))


def _scanned_cell(kind, reverse):
    """Build a recurrence as torch-to-nnef writes it, with one matmul for each gate."""

    def build(x, h0, c0):
        seeds = iter(range(100))

        def weight(*shape):
            return x.builder.constant(numbers(x.dtype, *shape, seed=next(seeds)))

        def times(y):
            return ops.matmul(y, weight(1, 3, y.shape[2]), transpose_b=True)

        def lstm(states, steps):
            c, h = states
            i, f, g, o = (step + times(h) for step in steps)
            c = ops.sigmoid(f) * c + ops.sigmoid(i) * ops.tanh(g)
            h = ops.sigmoid(o) * ops.tanh(c)
            return [c, h], [c if kind == "other output" else h]

        def gru(states, steps):
            (h,) = states
            r, z = (ops.sigmoid(step + times(h)) for step in steps[:2])
            h = (1 - z) * ops.tanh(steps[2] + r * (times(h) + weight(1, 1, 3))) + z * h
            return [h], [h]

        cell, states, gates = (gru, [h0], 3) if kind == "GRU" else (lstm, [c0, h0], 4)
        last, every = ops.scan(cell, states, [times(x) + weight(3) for _ in range(gates)], reverse)
        return [*every, *last]

    return build


@pytest.mark.parametrize("dtype", ["f2", "f4"])
@pytest.mark.parametrize("reverse", [False, True])
@pytest.mark.parametrize("kind", ["LSTM", "GRU", "other output"])
def test_a_scanned_cell_becomes_its_operator(kind, reverse, dtype):
    arrays = numbers(dtype, 5, 2, 4), numbers(dtype, 1, 2, 3), numbers(dtype, 1, 2, 3, seed=1)
    found = check(_scanned_cell(kind, reverse), *arrays, symbolic=[5])
    assert {"LSTM", "GRU", "Loop"}.intersection(found) == {kind if kind.isupper() else "Loop"}


def _recent_operators(x):
    b, window = x.builder, ops.Window((2, 2), (1, 1), (2, 2), ((0, 0), (0, 0)))
    channels = b.constant([1, 2, 3, 4], F32)
    grid = ops.tanh(ops.reshape(x, [1, 10, 6, 2]))
    scale, zero = b.constant(0.01, F32), b.constant(0, np.dtype("i2"))
    smaller = ops.Resize((1, 4, 2, 3), (0.0,) * 4, "linear", antialias=True)
    return [
        *(b.apply(op, x) for op in (ops.Gelu(), ops.Gelu(True), ops.Mish(), ops.RmsNorm(3, 1e-5))),
        b.apply(ops.GroupNorm(2, 1e-5), x, channels, channels),
        b.apply(ops.GridSample("linear", "zeros", False), x, grid),
        b.apply(smaller, x),
        b.apply(ops.Fft(1), ops.reshape(x, [1, 4, 15, 2])),
        b.apply(FakeQuantize(-(2**15), 2**15 - 1), x, scale, zero),
        ops.pool("mean", x, window),
        ops.reduce("max", x, [1]),
    ]


@pytest.mark.parametrize("opset", OPSETS)
def test_every_opset_computes_the_same(opset):
    check(_recent_operators, numbers("f4", 1, 4, 5, 6), opset=opset)
    written = to_onnx(graph_of(_recent_operators, (F32, [1, 4, 5, 6])), opset=opset)
    assert [(x.domain, x.version) for x in written.opset_import] == [("", opset)]


@pytest.mark.parametrize(
    ("build", "opset", "advised"),
    [
        (lambda x: x & x, 17, 18),
        (
            lambda x: ops.cast(x, F32) + x.builder.apply(ops.Random("normal", (0, 1), (2,), F32)),
            22,
            21,
        ),
    ],
)
def test_what_an_opset_lacks_is_refused_with_one_that_has_it(build, opset, advised):
    graph = graph_of(build, (I32, [2]))
    with pytest.raises(nnef_io.ConversionError) as caught:
        to_onnx(graph, opset=opset)
    (blocker,) = caught.value.blockers
    assert [(x.keyword, x.value) for x in options_in(blocker.advice)] == [("opset", advised)]
    session_of(exported(graph, advised))


@pytest.mark.parametrize("opset", [16, 24, 0, "17", 17.0])
def test_other_opsets_are_wrong_usage(opset, tmp_path):
    converted = nnef_io.convert(model(GUARDED["cast"]))
    with pytest.raises(nnef_io.UsageError, match="from 17 to 23"):
        converted.save_onnx(tmp_path / "m.onnx", opset=opset)
    assert not list(tmp_path.iterdir())
