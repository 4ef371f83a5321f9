"""The faster forms are written where they help, and they never change a result."""

import numpy as np
import pytest

import nnef_io
from tests.consumers import ConsumerError, assert_agree, in_onnxruntime, in_tract, needs
from tests.frontends.onnx.support import assert_converts, model, noise, samples_for

pytestmark = needs("tract")

BATCHES = [{"N": n} for n in (1, 3, 2)]
FILTER = noise(16, 8, 3, 3) / 8


def text_of(source, folder, **options):
    nnef_io.convert(source, folder / "text", force=True, **options)
    return (folder / "text" / "graph.nnef").read_text()


def after_a_convolution(rest, **weights):
    first = "c = Conv<pads = [1, 1, 1, 1]>(x, w)"
    return model(f"(float[N,8,16,16] x) => (float[] y) {{ {first} {rest} }}", w=FILTER, **weights)


@pytest.mark.parametrize(
    "rest",
    [
        "r = Relu(c)  p = GlobalAveragePool(r)  f = Flatten(p)  y = Softmax(f)",
        "s = Constant<value_ints = [-1, 64]>()  r = Reshape(c, s)  y = LogSoftmax(r)",
        "y = Transpose<perm = [1, 2, 0, 3]>(c)",
        "best = ArgMax<axis = 1>(c)  y = Cast<to = 1>(best)",
        """s = Constant<value_ints = [0, 16, 256]>()  r = Reshape(c, s)
           t = Transpose<perm = [1, 0, 2]>(r)  y = LSTM<hidden_size = 2>(t, of_x, of_h)""",
    ],
)
def test_a_dynamic_batch_runs_row_by_row(rest, tmp_path):
    source = after_a_convolution(rest, of_x=noise(1, 8, 256) / 16, of_h=noise(1, 8, 2))
    assert "shape = [N, 8, 16, 16]" in (text := text_of(source, tmp_path))
    assert " = conv(" not in text.partition("\ngraph ")[2]
    loaded = assert_converts(source, tmp_path, samples_for(source, BATCHES))
    assert not {"Scan", "Loop"} & {node.op_type for node in loaded.to_onnx().graph.node}


@pytest.mark.parametrize(
    "rest",
    [
        "y = Softmax<axis = 0>(c)",
        "y = Concat<axis = 0>(c, c)",
        "zero = Constant<value_int = 0>()  y = CumSum(c, zero)",
        "m = ReduceMax(c)  y = Sub(c, m)",
        "t = Constant<value_ints = [2, 1, 1, 1]>()  y = Tile(c, t)",
        "s = Constant<value_ints = [16, -1]>()  y = Reshape(c, s)",
        "f = Flatten(c)  y = Gemm<transB = 1>(f, f)",
        "s = Shape<end = 1>(c)  n = Cast<to = 1>(s)  y = Mul(c, n)",
    ],
)
def test_rows_that_depend_on_each_other_stay_together(rest, tmp_path):
    source = after_a_convolution(rest)
    assert " = conv(" in text_of(source, tmp_path).partition("\ngraph ")[2]
    assert_converts(source, tmp_path, samples_for(source, BATCHES))


def test_a_large_dense_layer_keeps_the_batch_whole(tmp_path):
    source = after_a_convolution("f = Flatten(c)  y = MatMul(f, dense)", dense=noise(4096, 64))
    assert " = conv(" in text_of(source, tmp_path).partition("\ngraph ")[2]


def test_an_empty_batch_runs_no_row(tmp_path):
    source = after_a_convolution("y = Relu(c)")
    assert_converts(source, tmp_path, samples_for(source, [{"N": 0}, {"N": 2}]))


@pytest.mark.parametrize(
    ("size", "attributes"),
    [
        ((3, 3), "pads = [1, 1, 1, 1]"),
        ((5, 5), "pads = [2, 2, 2, 2], strides = [2, 1]"),
        ((3, 2), "pads = [0, 1, 2, 0], strides = [1, 2], dilations = [2, 3]"),
        ((1, 3), "pads = [0, 1, 0, 1]"),
    ],
)
def test_a_depthwise_convolution_over_a_dynamic_image(size, attributes, tmp_path):
    source = model(
        f"(float[N,16,H,W] x) => (float[] y) {{ y = Conv<group = 16, {attributes}>(x, w, b) }}",
        w=noise(16, 1, *size),
        b=noise(16),
    )
    assert "depthwise-by-gathers" in text_of(source, tmp_path)
    sizes = [{"N": 1, "H": 3, "W": 3}, {"N": 2, "H": 8, "W": 5}]
    loaded = assert_converts(source, tmp_path, samples_for(source, sizes))
    assert [node.op_type for node in loaded.to_onnx().graph.node].count("Conv") == 1


def test_a_depthwise_convolution_that_may_be_pulsed_stays(tmp_path):
    text = "(float[1,16,T] x) => (float[] y) { y = Conv<group = 16, pads = [2, 0]>(x, w) }"
    assert "depthwise-by-gathers" not in text_of(model(text, w=noise(16, 1, 3)), tmp_path)


def test_a_long_signal_is_convolved_in_tiles(tmp_path):
    source = model(
        """(float[N,2,T] x) => (float[] y) {
            axes = Constant<value_ints = [2]>()  m = ReduceMean(x, axes)  centred = Sub(x, m)
            long = ConvTranspose<strides = [64]>(centred, up)
            y = Conv<pads = [9, 4], dilations = [3]>(long, w, b)
        }""",
        up=noise(2, 4, 64),
        w=noise(3, 4, 7),
        b=noise(3),
    )
    assert "convolution-in-tiles" in text_of(source, tmp_path)
    sizes = [{"N": 1, "T": 2}, {"N": 2, "T": 8}, {"N": 3, "T": 21}]
    assert_converts(source, tmp_path, samples_for(source, sizes))


def test_symbols_get_both_bounds(tmp_path):
    source = model("(float[N,T] x) => (float[] y) { y = Add(x, x) }")
    text = text_of(source, tmp_path)
    assert "tract_assert N >= 1;" in text
    assert "tract_assert T <= 1048576;" in text


def sliced(start, end):
    return f"""s = Constant<value_ints = [{start}]>()  e = Constant<value_ints = [{end}]>()
        y = Slice(z, s, e)"""


@pytest.mark.parametrize(
    "body",
    [
        "z = Relu(x)  y = Add(z, x)",
        f"z = Neg(x)  {sliced(0, 1)}",
        f"z = Neg(x)  {sliced(1, 2**62)}",
        f"z = Neg(x)  {sliced(-1, 2**62)}",
        f"z = Neg(x)  {sliced(0, 2**20 + 3)}",
        f"c = Constant<value_floats = [7.0, 8.0]>()  z = Concat<axis = 0>(x, c)  {sliced(0, 1)}",
        "n = Shape(x)  one = Constant<value_ints = [1]>()  y = Less(n, one)",
        "n = Shape(x)  big = Constant<value_ints = [1048577]>()  y = Min(n, big)",
        """n = Shape(x)  two = Constant<value_ints = [2]>()  half = Div(n, two)
           rest = Sub(n, half)  zero = Constant<value_ints = [0]>()  y = Slice(x, zero, rest)""",
    ],
)
def test_a_bound_never_changes_a_result(body, tmp_path):
    source = model(f"(float[T] x) => (y) {{ {body} }}")
    nnef_io.convert(source, path := tmp_path / "m")
    samples = [{"x": np.arange(n, dtype=np.float32) - 2} for n in (0, 1, 5, 2**20 + 9)]
    assert_agree(in_tract(path, samples), in_onnxruntime(source, samples))


def test_an_empty_axis_is_not_broadcast_to_one(tmp_path):
    source = model("(float[N] x, float[T] z) => (float[] y) { y = Add(x, z) }")
    nnef_io.convert(source, path := tmp_path / "m")
    try:
        ((y,),) = in_tract(path, [{"x": noise(0), "z": noise(1)}])
    except ConsumerError as error:
        assert "died" not in str(error)
    else:
        assert y.shape == (0,)


@pytest.mark.parametrize(
    ("shape", "size", "named"),
    [("N,8,H,W", (3, 3), ["H", "W"]), ("N,8,16,16", (3, 3), []), ("N,8,T", (3,), [])],
)
def test_only_the_sizes_of_an_image_are_worth_fixing(shape, size, named):
    source = model(f"(float[{shape}] x) => (float[] y) {{ y = Conv(x, w) }}", w=noise(16, 8, *size))
    advice = " ".join(note for note in nnef_io.convert(source).notes if "faster" in note)
    assert [name for name in "NHWT" if f"'{name}'" in advice] == named
