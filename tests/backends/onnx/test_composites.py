"""Composites come back as ONNX's own operators, and agree with their decompositions."""

import itertools

import numpy as np
import pytest

from nnef_io import ops
from nnef_io.ir.composite import COMPOSITES
from nnef_io.ops import attention, recurrent, resize, sampling
from tests.backends.onnx.support import check, numbers

IMAGE, CHANNELS = (2, 4, 5, 6), (4,)
SIGMOID, TANH = ("Sigmoid", 0.0, 0.0), ("Tanh", 0.0, 0.0)
WINDOW = ops.Window((2, 2), (1, 2), (1, 1), ((1, 0), (0, 1)))

# The operation, its operands' shapes, and its operator in single precision.
FLOATS = [
    (ops.Softmax((1,)), [IMAGE], "Softmax"),
    (ops.Softmax((1, 2)), [IMAGE], "Softmax"),
    (ops.Softmax((1, 3)), [IMAGE], "Exp"),
    (ops.LogSoftmax((3,)), [IMAGE], "LogSoftmax"),
    (ops.Gelu(), [IMAGE], "Gelu"),
    (ops.Gelu(approximate=True), [IMAGE], "Gelu"),
    (ops.Silu(), [IMAGE], "Sigmoid"),
    (ops.LeakyRelu(2), [IMAGE], "LeakyRelu"),
    (ops.Elu(0.5), [IMAGE], "Elu"),
    (ops.Elu(0.5, 3), [IMAGE], "Selu"),
    (ops.HardSigmoid(0.3, 0.4), [IMAGE], "HardSigmoid"),
    (ops.HardSwish(), [IMAGE], "HardSwish"),
    (ops.Softplus(), [IMAGE], "Softplus"),
    (ops.Mish(), [IMAGE], "Mish"),
    (ops.LayerNorm(2, 1e-3), [IMAGE, (5, 6), (1, 1, 5, 6)], "LayerNormalization"),
    (ops.LayerNorm(3, 1e-3), [IMAGE, (6,)], "LayerNormalization"),
    (ops.LayerNorm(3, 1e-3), [IMAGE, (5, 1)], "ReduceMean"),
    (ops.RmsNorm(2, 1e-3), [IMAGE], "RMSNormalization"),
    (ops.BatchNorm(5.0), [IMAGE, *[CHANNELS] * 4], "BatchNormalization"),
    (ops.InstanceNorm(1e-3), [IMAGE, CHANNELS, CHANNELS], "InstanceNormalization"),
    (ops.GroupNorm(2, 1e-3), [IMAGE, CHANNELS, CHANNELS], "GroupNormalization"),
    (attention.Attention(0.1, 2.0), [IMAGE, (2, 2, 3, 6), (2, 2, 3, 7), (5, 3), (4,)], "Softmax"),
    (attention.RotaryEmbedding(True, 4), [IMAGE, (5, 4), (5, 4)], "Neg"),
    (ops.Lrn(3, 0.5, 0.75, 2), [IMAGE], "LRN"),
    (ops.Lrn(2, 0.5, 0.75, 2), [IMAGE], "AveragePool"),
    (ops.Fft(1), [(3, 8, 2)], "DFT"),
    (ops.Fft(2, inverse=True), [(3, 4, 5, 2)], "DFT"),
    (ops.Fft(0), [(5, 2)], "DFT"),
    (ops.WindowedFft(), [(3, 8, 1), (1, 8, 1)], "DFT"),
    (ops.GridSample(), [IMAGE, (2, 3, 7, 2)], "GridSample"),
    (ops.Resize((2, 4, 9, 3), (0,) * 4, "linear"), [IMAGE], "Resize"),
    (ops.Rnn((TANH,)), [(5, 2, 3), (4, 3), (4, 4), (2, 4), (1, 2, 4)], "RNN"),
    (ops.Gru((SIGMOID, TANH)), [(5, 2, 3), (12, 3), (12, 4), (2, 12), (1, 2, 4)], "GRU"),
    (
        ops.Lstm((SIGMOID, TANH, TANH)),
        [(5, 2, 3), (16, 3), (16, 4), (2, 16), (1, 2, 4), (1, 2, 4)],
        "LSTM",
    ),
]


def operators(op, *arrays, **options):
    return check(lambda *xs: xs[0].builder.apply_all(op, *xs), *arrays, **options)


def test_every_composite_is_tested():
    # tests/frontends/onnx/contrib and tests/weights take these there and back
    contrib = {"quantizing_lstm", "dequantize_blocks", "qlinear_matmul", "qlinear_conv"}
    quantized = {"quantize", "dequantize", "fake_quantize", "integer_matmul", "integer_conv"}
    assert {op.name for op, _, _ in FLOATS} | quantized | contrib == set(COMPOSITES)


@pytest.mark.parametrize("dtype", ["float16", "float32", "float64"])
@pytest.mark.parametrize(("op", "shapes", "operator"), FLOATS, ids=[op.name for op, _, _ in FLOATS])
def test_floats(op, shapes, operator, dtype):
    arrays = [numbers(dtype, *shape, seed=i) for i, shape in enumerate(shapes)]
    assert operator in operators(op, *arrays, symbolic=[5]) or dtype == "float64"


@pytest.mark.parametrize("op", [ops.Softplus(), ops.Mish(), ops.Gelu(), ops.LogSoftmax((0,))])
def test_large_arguments(op):
    operators(op, np.float32([-1e4, -100, -20, 0, 20, 100, 1e4]))


def test_a_long_transform_keeps_its_digits():
    operators(ops.Fft(1), numbers("f4", 2, 400, 2))


@pytest.mark.parametrize("dtype", ["int8", "uint8", "int16", "uint16"])
@pytest.mark.parametrize(("shape", "block"), [((), 0), ((1,), 0), ((5,), 0), ((4, 3, 6), 2)])
def test_quantization(dtype, shape, block):
    scale, zero = abs(numbers("f4", *shape) / 50)[...], numbers(dtype, *shape)
    scale, limits = np.asarray(scale), np.iinfo(dtype)
    x, levels = numbers("f4", 4, 5, 6), numbers(dtype, 4, 5, 6)
    whole = ops.Quantize(limits.min, limits.max, 1, block)
    assert "QuantizeLinear" in operators(whole, x, scale, zero)
    assert "Clip" in operators(ops.Quantize(0, 15, 1, block), x, scale, zero)
    assert "DequantizeLinear" in operators(ops.Dequantize("f32", 1, block), levels, scale, zero)
    assert "DequantizeLinear" in operators(ops.Dequantize("f32", 1, block), levels, scale)
    operators(ops.Dequantize("f16", 1, block), levels, scale, zero)


@pytest.mark.parametrize("left", ["int8", "uint8"])
@pytest.mark.parametrize("right", ["int8", "uint8"])
def test_integer_products(left, right):
    def small(dtype, *shape):  # some processors saturate a pair of products at 16 bits
        return np.asarray(numbers(dtype, *shape) // 2)

    a, b, zeros = small(left, 2, 4, 9), small(right, 9, 5), (small(left), small(right))
    assert "MatMulInteger" in operators(ops.IntegerMatMul(), a, b, *zeros)
    assert "MatMulInteger" in operators(ops.IntegerMatMul(), a, b, zeros[0], small(right, 5))
    operators(ops.IntegerMatMul(), a, b, small(left, 4), zeros[1])
    x, w = small(left, *IMAGE), small(right, 6, 2, 2, 2)
    assert "ConvInteger" in operators(ops.IntegerConv(WINDOW, 2), x, w, *zeros)
    operators(ops.IntegerConv(WINDOW, 2), x, w, zeros[0], small(right, 6))


def layer(op, gates, lengths=None):
    shapes = [(5, 3, 2), (gates * 4, 2), (gates * 4, 4), (2, gates * 4), (1, 3, 4)]
    if isinstance(op, ops.Lstm):
        shapes += [(1, 3, 4), *[(12,)] * op.peepholes]
    arrays = [numbers("f4", *shape, seed=i) / 2 for i, shape in enumerate(shapes)]
    operators(op, *arrays, *([] if lengths is None else [np.int32(lengths)]), symbolic=[5, 3])


@pytest.mark.parametrize("reverse", [False, True])
@pytest.mark.parametrize("clip", [0, 0.4])
@pytest.mark.parametrize("lengths", [None, [5, 0, 2], [1, 3, 2], [0, 0, 0]])
def test_recurrent_options(reverse, clip, lengths):
    layer(ops.Rnn((TANH,), reverse, clip), 1, lengths)
    for flag in False, True:
        layer(ops.Gru((SIGMOID, TANH), reverse, clip, flag), 3, lengths)
        layer(ops.Lstm((SIGMOID, TANH, TANH), reverse, clip, True, flag), 4, lengths)


@pytest.mark.parametrize("name", recurrent.ACTIVATIONS)
def test_recurrent_activations(name):
    first, second = (name, 0.3, 0.6), (name, 0.2, 0.4)
    layer(ops.Rnn((first,)), 1)
    layer(ops.Gru((SIGMOID, first)), 3)
    layer(ops.Gru((first, second)), 3)
    layer(ops.Lstm((SIGMOID, first, second)), 4)
    layer(ops.Lstm((first, TANH, second)), 4)


@pytest.mark.parametrize("mode", sampling.MODES)
@pytest.mark.parametrize("padding", sampling.PADDINGS)
@pytest.mark.parametrize("aligned", [False, True])
def test_grid_sample(mode, padding, aligned):
    for extents in (5,), (5, 6), (1, 6), (3, 5, 4):
        grid = numbers("f4", 2, *[4] * len(extents), len(extents)) * 2
        operators(ops.GridSample(mode, padding, aligned), numbers("f4", 2, 3, *extents), grid)


RESIZINGS = [
    {"mode": "nearest", "rounding": rounding} for rounding in resize.ROUNDINGS
] + [
    {"mode": mode, "antialias": antialias, "exclude_outside": exclude}
    for mode, antialias, exclude in itertools.product(["linear", "cubic"], *[[False, True]] * 2)
]  # fmt: skip
RESIZED = [
    ((1, 2, 6, 10), (1, 2, 9, 4), (0, 0, 0, 0)),
    ((1, 2, 6, 10), (1, 2, 1, 20), (0, 0, 0, 0)),
    ((1, 2, 6, 10), (1, 2, 12, 20), (1, 1, 2, 2)),
    ((1, 2, 6, 10), (1, 2, 3, 17), (1, 1, 0.6, 1.75)),
    ((1, 2, 6, 10), (1, 2, 6, 10), (1, 1, 1.1, 1)),
    ((1, 6, 10, 2), (1, 9, 4, 2), (0, 0, 0, 0)),
    ((6, 10), (9, 4), (0, 0)),
    ((2, 3, 6), (2, 3, 10), (0, 0, 0)),
    ((1, 2, 3, 4, 6), (1, 2, 5, 3, 9), (0, 0, 0, 0, 0)),
]


@pytest.mark.parametrize("coordinates", resize.COORDINATES)
@pytest.mark.parametrize("options", RESIZINGS, ids=lambda o: "-".join(map(str, o.values())))
def test_resize(coordinates, options):
    def build(*images):
        return [
            x.builder.apply(ops.Resize(sizes, scales, coordinates=coordinates, **options), x)
            for x, (_, sizes, scales) in zip(images, RESIZED, strict=True)
        ]

    check(build, *(numbers("f4", *shape) for shape, _, _ in RESIZED))
