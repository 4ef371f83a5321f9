"""The standard's operators on the dynamic sizes that ONNX's own tests leave out."""

import numpy as np
import pytest

from tests.frontends.onnx.contrib.support import Fed, assert_right, node, whole
from tests.frontends.onnx.support import noise

SIZES = [
    {"B": 2, "S": 1, "P": 3, "T": 4, "H": 4, "G": 1},
    {"B": 1, "S": 3, "P": 2, "T": 5, "H": 4, "G": 2},
]
NEW, PAST = Fed("B", 2, "S", 8), Fed("B", 2, "P", 8)
CASES = {
    "attention with a cache": (
        "Attention",
        [Fed("B", 4, "S", 8), NEW, NEW, whole(0, 1, "B", 1, "S", "T", dtype=bool), PAST, PAST],
        {"is_causal": 1, "outputs": 3},
    ),
    "attention of any heads": (
        "Attention",
        [Fed("B", "H", "S", "T"), *[Fed("B", "G", "P", "T")] * 2],
        {},
    ),
    "rotary embedding": (
        "RotaryEmbedding",
        [Fed("B", "S", 16), noise(9, 4), noise(9, 4, seed=1), whole(0, 8, "B", "S", dtype="i8")],
        {"num_heads": 2, "interleaved": 1},
    ),
    "a grid with one plane": (
        "AffineGrid",
        [Fed(2, 3, 4), np.int64([2, 1, 1, 3, 2])],
        {"align_corners": 1},
    ),
    "crop or pad": ("CenterCropPad", [Fed("B", "S"), np.int64([2])], {"axes": [-1]}),
}


@pytest.mark.parametrize("name", CASES)
def test_standard(name, tmp_path):
    operator, inputs, attributes = CASES[name]
    assert_right(node(operator, *inputs, domain="", **attributes), SIZES, tmp_path)
