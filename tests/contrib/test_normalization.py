import pytest

from tests.contrib.support import Fed, assert_right, node
from tests.conversion.support import noise

SIZES = [{"B": 1, "S": 1}, {"B": 2, "S": 3}]
X, HALF = Fed("B", "S", 8), Fed("B", "S", 8, dtype="f2")
GAMMA, BETA, BIAS = noise(3, 8)
SKIP, RMS = "SkipLayerNormalization", "SkipSimplifiedLayerNormalization"

CASES = {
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
