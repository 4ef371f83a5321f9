import numpy as np
import pytest

from tests.frontends.onnx.contrib.support import Fed, assert_right, node, whole
from tests.frontends.onnx.support import noise

SIZES = [{"B": 1, "S": 1}, {"B": 2, "S": 3}]
X, HALF = Fed("B", "S", 8), Fed("B", "S", 8, dtype="f2")
GAMMA, BETA, BIAS = noise(3, 8)
SKIP, RMS = "SkipLayerNormalization", "SkipSimplifiedLayerNormalization"
IDS, SEGMENTS, MASK = whole(0, 4, "B", "S"), whole(0, 1, "B", "S"), whole(0, 1, "B", "S")
TABLES = noise(5, 8), noise(4, 8), noise(2, 8), GAMMA, BETA
EMBED = "EmbedLayerNormalization"


def quantized(segments):
    """With the inputs for segments, or without."""
    scales, zeros = np.float32([1, 2, 3, 4, 5]) / 99, np.uint8([120, 124, 128, 132, 136])
    groups = [[(x * 30 + 128).astype("u1") for x in TABLES], list(scales), list(zeros)]
    for group in groups if segments is None else ():
        group[2] = None
    tables, scales, zeros = groups
    return node(f"Q{EMBED}", IDS, segments, *tables, MASK, *scales, *zeros, epsilon=0.1, outputs=2)


CASES = {
    "embed": node(EMBED, IDS, SEGMENTS, *TABLES, MASK, epsilon=0.1, outputs=3),
    "embed at positions": node(
        EMBED, IDS, None, *TABLES[:2], None, GAMMA, BETA, None, whole(0, 3, 1, "S"), outputs=2
    ),
    "quantized embed": quantized(SEGMENTS),
    "quantized embed without segments": quantized(None),
    "simplified": node("SimplifiedLayerNormalization", X, GAMMA, domain="", epsilon=0.1, outputs=2),
    "simplified over two axes": node(
        "SimplifiedLayerNormalization", Fed("B", 3, 8), noise(3, 8), domain="", axis=1, stash_type=1
    ),
    "skip": node(SKIP, X, X, GAMMA, BETA, BIAS, epsilon=0.1, outputs=4),
    "skip without a batch": node(SKIP, X, Fed("S", 8), GAMMA),
    "skip in half": node(SKIP, HALF, HALF, GAMMA.astype("f2"), None, BIAS.astype("f2")),
    "skip simplified": node(RMS, X, X, GAMMA, BIAS, epsilon=0.1, outputs=4),
    "skip simplified in half": node(RMS, HALF, HALF, GAMMA.astype("f2"), outputs="x--x"),
}


@pytest.mark.parametrize("name", CASES)
def test_normalization(name, tmp_path):
    assert_right(CASES[name], SIZES, tmp_path)


@pytest.mark.parametrize(("channels_last", "activation"), [(1, 1), (0, 0)])
def test_group_norm(channels_last, activation, tmp_path):
    """onnxruntime has it only on a GPU."""
    axis = 3 if channels_last else 1

    def reference(sample):
        x = np.moveaxis(sample["in0"], axis, 3)
        groups = x.reshape(len(x), -1, 2, 4)
        centred = groups - groups.mean((1, 3), keepdims=True)
        y = centred / np.sqrt(groups.var((1, 3), keepdims=True) + 0.1)
        y = y.reshape(x.shape) * GAMMA + BETA
        return [np.moveaxis(y / (1 + np.exp(-y)) if activation else y, 3, axis)]

    x = Fed("B", "S", 3, 8) if channels_last else Fed("B", 8, "S", 3)
    options = {"activation": activation, "channels_last": channels_last, "epsilon": 0.1}
    case = node("GroupNorm", x, GAMMA, BETA, groups=2, **options)
    assert_right(case, SIZES, tmp_path, reference)
