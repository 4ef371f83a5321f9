import numpy as np
import onnx
import pytest

import nnef_io
from tests.consumers import in_onnxruntime
from tests.frontends.onnx.contrib.support import Fed, assert_right, given, node, whole
from tests.frontends.onnx.support import noise

SIZES = [
    {"B": 1, "S": 1, "P": 0, "T": 1, "K": 4, "M": 1, "bounds": [1]},
    {"B": 2, "S": 3, "P": 2, "T": 5, "K": 4, "M": 4, "bounds": [3, 2, 1, 0]},
]
X, W, BIAS, LOWEST = Fed("B", "S", 8), noise(8, 24) / 2, noise(24), float(np.finfo("f4").min)
PAST = Fed("B", 2, "P", 4)
LEVELS = (W * 30).astype("i1")


def attention(*inputs, **attributes):
    return node("Attention", X, W, BIAS, *inputs, num_heads=2, **attributes)


def multi_head(*inputs, **attributes):
    return node("MultiHeadAttention", *inputs, num_heads=2, **attributes)


def quantized(*inputs, **attributes):
    x = whole(0, 255, "B", "S", 8, dtype="u1")
    return node("QAttention", x, LEVELS, BIAS, np.float32(0.01), *inputs, num_heads=2, **attributes)


CASES = {
    "lengths": attention(whole(0, "S", "B"), scale=0.3),
    "ends and starts": attention(given("bounds", "M"), mask_filter_value=-2.0),
    "causal and padded": attention(
        whole(0, 1, "B", "S"), unidirectional=1, mask_filter_value=LOWEST
    ),
    "a mask for each query": attention(whole(0, 1, "B", "S", "S"), None, Fed(1, 2, "S", "S")),
    "cached": attention(
        whole(0, 1, "B", "T"),
        Fed(2, "B", 2, "P", 4),
        unidirectional=1,
        mask_filter_value=-3.0,
        outputs=2,
    ),
    "wider values": attention(qkv_hidden_sizes=[6, 6, 12]),
    "cross": multi_head(
        X, Fed("B", "K", 8), Fed("B", "K", 6), noise(22), whole(1, "K", "B"), scale=0.3
    ),
    "cross and causal": multi_head(X, Fed("B", "K", 8), Fed("B", "K", 8), unidirectional=1),
    "cross from a cache": multi_head(X, *[Fed("B", 2, "K", 4)] * 2, BIAS, whole(0, 1, "B", "K")),
    "self, with its scores": multi_head(
        X,
        X,
        X,
        BIAS,
        whole(0, 1, "B", "T"),
        Fed("B", 1, "S", "T"),
        PAST,
        PAST,
        mask_filter_value=-3.0,
        outputs=4,
    ),
    "self and causal": multi_head(
        X, X, X, None, None, None, PAST, PAST, unidirectional=1, outputs=3
    ),
    "quantized": quantized(
        np.float32(0.02), whole(1, "S", "B"), np.uint8(120), np.int8(3), scale=0.3
    ),
    "quantized by column": quantized(
        abs(BIAS) / 50,
        None,
        np.uint8(128),
        None,
        Fed(2, "B", 2, "P", 4),
        unidirectional=1,
        outputs=2,
    ),
}
SCORES = CASES["self, with its scores"][0].graph.output[3]
SCORES.type.tensor_type.elem_type = onnx.TensorProto.FLOAT  # onnxruntime cannot infer it


@pytest.mark.parametrize("name", CASES)
def test_attention(name, tmp_path):
    assert_right(CASES[name], SIZES, tmp_path)


@pytest.mark.parametrize("count", [2, 3])
def test_packed_heads(count, tmp_path):
    """onnxruntime takes them only on a GPU, so they are unpacked for it."""

    def reference(sample):
        *query, packed = sample.values()
        parts = [*query, *(x.reshape(*x.shape[:2], 8) for x in np.moveaxis(packed, 3, 0))]
        plain = {f"in{i}": x for i, x in enumerate(parts)}
        return in_onnxruntime(multi_head(X, X, X)[0], [plain])[0]

    case = multi_head(*[X] * (3 - count), Fed("B", "S", 2, count, 4))
    assert_right(case, SIZES, tmp_path, reference)


REFUSED = {
    "do_rotary": attention(do_rotary=1),
    "past_present_share_buffer": attention(past_present_share_buffer=1),
    "mask of 4 axes": attention(whole(0, 1, "B", 1, 8, 8)),
    "cumulative lengths": node("Attention", Fed(1, 2, 8), W, BIAS, whole(0, 1, 5), num_heads=2),
    "cache_indirection": multi_head(X, X, X, *[None] * 6, whole(0, 1, "B", 1, 8)),
    "ORT_ENABLE_EXTENDED": node("ReorderInput", X, domain="com.microsoft.nchwc"),
    "decoder as models of their own": node("BeamSearch", whole(0, 1, "B", "S")),
}


@pytest.mark.parametrize("words", REFUSED)
def test_what_is_not_honoured_is_refused_by_name(words):
    with pytest.raises(nnef_io.ConversionError, match=words):
        nnef_io.convert(REFUSED[words][0])
