"""The scales leave no result at a tie between two levels, where rounding errors would decide."""

import numpy as np
import pytest

import nnef_io
from tests.consumers import in_onnxruntime
from tests.frontends.onnx.contrib.support import Fed, assert_right, node, samples_of, whole
from tests.frontends.onnx.support import noise

SIZES = [{"B": 1, "S": 1}, {"B": 2, "S": 3}]
A, B, C = np.float32([0.0213, 0.0371, 0.0437])


def qlinear(dtype):
    limits, zero = np.iinfo(dtype), np.dtype(dtype).type
    x = whole(limits.min, limits.max, "B", 3, 5, 4, dtype=dtype)
    row = whole(limits.min, limits.max, 4, dtype=dtype)
    first, second, result = (x, A, zero(101)), (row, B, zero(7)), (C, zero(60))
    unit = np.float32(1 / 256), zero(limits.min)
    return {
        "add": node("QLinearAdd", *first, *second, *result),
        "add to no zero point": node("QLinearAdd", *first, *second, C),
        "mul": node("QLinearMul", *first, *second, *result),
        "sigmoid": node("QLinearSigmoid", *first, *unit),
        "leaky relu": node("QLinearLeakyRelu", x, A, None, *result, alpha=0.3),
        "softmax": node("QLinearSoftmax", *first, *unit, axis=1, opset=13),
        "old softmax": node(
            "QLinearSoftmax", *first, np.float32(0.0073), unit[1], axis=2, opset=11
        ),
        "concat": node("QLinearConcat", *result, *first, x, *result, axis=-2),
        "where": node("QLinearWhere", whole(0, 1, 5, 1, dtype=bool), *first, *second, *result),
        "global pool": node("QLinearGlobalAveragePool", *first, *result),
        "global pool, channels last": node(
            "QLinearGlobalAveragePool", *first, *result, channels_last=1
        ),
        "pool": node(
            "QLinearAveragePool", *first, *result, kernel_shape=[2, 3], strides=[2, 2], ceil_mode=1
        ),
        "padded pool": node(
            "QLinearAveragePool",
            *first,
            *result,
            kernel_shape=[3, 2],
            pads=[1, 0, 1, 1],
            count_include_pad=1,
            channels_last=1,
        ),
        "padded pool, rounding up": node(
            "QLinearAveragePool",
            *first,
            *result,
            kernel_shape=[3, 3],
            strides=[2, 2],
            pads=[1, 1, 1, 1],
            count_include_pad=1,
            ceil_mode=1,
        ),
        "same pool": node(
            "QLinearAveragePool", *first, C, kernel_shape=[2, 3], auto_pad="SAME_LOWER"
        ),
    }


def levels(*shape, dtype="i1"):
    """Of 7 bits, since some processors saturate a pair of products at 16."""
    return (np.clip(noise(*shape) * 25, -63, 63) + 64 * (dtype == "u1")).astype(dtype)


def lstm(count, scales, *inputs, **attributes):
    """`inputs` are the lengths, the states and the peepholes."""
    ranges = abs(noise(*scales)) / 99 + 0.005, np.full(scales, 64, "u1")
    weights = levels(count, 3, 16, dtype="u1"), levels(count, 4, 16, dtype="u1"), noise(count, 32)
    optional = [*inputs, *[None] * (4 - len(inputs))]
    return node(
        "DynamicQuantizeLSTM",
        Fed("S", "B", 3),
        *weights,
        *optional,
        *ranges * 2,
        hidden_size=4,
        outputs=3,
        **attributes,
    )


ROWS, COLUMNS, ZERO = whole(0, 255, "B", 4, dtype="u1"), abs(noise(5)) / 99, np.uint8(120)
STATE = Fed(1, "B", 4)
CASES = {
    **{f"{name}, {dtype}": case for dtype in ("u1", "i1") for name, case in qlinear(dtype).items()},
    "quantize": node("QuantizeLinear", Fed("B", 5), COLUMNS, levels(5).astype("i2"), axis=1),
    "depthwise": node(
        "ConvInteger", whole(0, 255, "B", 4, 5, dtype="u1"), levels(4, 1, 3), domain="", group=4
    ),
    "quantize by default": node("QuantizeLinear", Fed("B", 5), A),
    "dequantize": node("DequantizeLinear", whole(0, 999, 5, "B", dtype="u2"), COLUMNS, axis=0),
    "gemm": node(
        "QGemm",
        ROWS,
        A,
        ZERO,
        levels(5, 4),
        COLUMNS,
        levels(5) // 9,
        levels(5).astype("i4") * 9,
        C,
        ZERO,
        alpha=0.7,
        transB=1,
    ),
    "gemm to floats": node(
        "QGemm", whole(0, 255, 4, "B", dtype="u1"), A, ZERO, levels(4, 5), B, np.int8(0), transA=1
    ),
    "integer to float": node(
        "MatMulIntegerToFloat", ROWS, levels(4, 5), A, COLUMNS, ZERO, levels(5), noise(5)
    ),
    "integer to float, in batches": node(
        "MatMulIntegerToFloat",
        whole(0, 255, 2, "S", 4, dtype="u1"),
        levels(2, 4, 5),
        A,
        noise(2, 1, 5),
    ),
    "dynamic": node(
        "DynamicQuantizeMatMul", Fed("B", "S", 4), levels(4, 5), COLUMNS, None, noise(5)
    ),
    "dynamic, unsigned": node(
        "DynamicQuantizeMatMul", Fed("B", 4), levels(4, 5, dtype="u1"), A, ZERO
    ),
    "lstm": lstm(2, [2], direction="bidirectional"),
    "lstm by column": lstm(
        1, [1, 16], None, STATE, STATE, noise(1, 12), clip=0.9, direction="reverse"
    ),
    "lstm, coupled": lstm(
        1,
        [1],
        input_forget=1,
        activations=["HardSigmoid", "Tanh", "Softsign"],
        activation_alpha=[0.3],
        activation_beta=[0.4],
    ),
}


@pytest.mark.parametrize("name", CASES)
def test_integer(name, tmp_path):
    assert_right(CASES[name], SIZES, tmp_path)


def test_an_lstm_with_lengths_is_within_its_rounding():
    """The rows of a batch share one range, to which those that have ended add in other ways."""
    case = lstm(2, [2], whole(1, "S", "B"), direction="bidirectional")
    samples = samples_of(case, [{"B": 3, "S": 5}])
    got = nnef_io.convert(case[0]).run(samples[0]).values()
    for y, want in zip(got, in_onnxruntime(case[0], samples)[0], strict=True):
        np.testing.assert_allclose(y, want, atol=1 / 255)
