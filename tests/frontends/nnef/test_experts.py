"""tract_moe_ffn is compared with tract, in each of its forms."""

import numpy as np
import pytest

from nnef_io import NnefError
from tests.consumers import needs, outcome
from tests.frontends.nnef.support import TRACT, assert_same, given, load

ROUTER, UP, DOWN = "w4x6", "w4x6x5", "w4x5x6"
PLAIN = f"x2x3x6, {ROUTER}, {UP}, {DOWN}"
GATED = f"{PLAIN}, {UP}_3"
BIASED = f"{GATED}, w4, w4x5, w4x5_3, w4x6_2"
FORMS = [
    *(f"{PLAIN}, k = 2, activation = '{name}', gate = 'softmax_topk'" for name in ("silu", "gelu")),
    *(f"{GATED}, k = 3, activation = 'swiglu', gate = '{name}'" for name in ("softmax_all", "raw")),
    f"{BIASED}, k = 1, activation = 'relu', gate = 'sigmoid'",
    f"{BIASED}, k = 2, activation = 'swiglu', gate = 'raw', act_alpha = 1.7, act_limit = 0.9",
    f"{GATED}, k = 2, activation = 'swiglu', gate = 'raw', act_limit = 0.9",
    f"{PLAIN}, w2_bias = w4x6_2, k = 4, activation = 'relu', gate = 'softmax_topk'",
    f"x3x6, w1x4x6, {DOWN}, {UP}, k = 2, activation = 'relu', gate = 'raw',"
    " expert_layout = 'linear'",
]


@needs("tract")
@pytest.mark.parametrize("arguments", FORMS)
def test_agrees_with_tract(arguments, tmp_path):
    body = f"y = tract_moe_ffn({arguments});"
    model, inputs = load(tmp_path / "a", body, TRACT), given(body)
    expected = outcome("tract", tmp_path / "a", list(inputs.values()))
    assert_same(model.run(inputs).values(), expected)
    model.save(tmp_path / "b", target="tract")
    assert_same(outcome("tract", tmp_path / "b", list(inputs.values())), expected)


def test_an_expert_that_is_not_chosen_cannot_overflow(tmp_path):
    body = f"y = tract_moe_ffn({PLAIN}, k = 1, activation = 'relu', gate = 'softmax_topk');"
    inputs = {name: abs(x) for name, x in given(body).items()}
    inputs[ROUTER][0], inputs[UP][0] = -1, np.inf
    assert np.isfinite(load(tmp_path, body, TRACT).run(inputs)["y"]).all()


@pytest.mark.parametrize(
    ("settings", "reason"),
    [
        ("k = 5, activation = 'relu', gate = 'raw'", "number of experts"),
        ("k = 1, activation = 'swiglu', gate = 'raw'", "w3"),
        ("k = 1, activation = 'mish', gate = 'raw'", "activation"),
        ("k = 1, activation = 'relu', gate = 'best'", "gate"),
    ],
)
def test_bad_settings_are_named(settings, reason, tmp_path):
    with pytest.raises(NnefError, match=reason):
        load(tmp_path, f"y = tract_moe_ffn({PLAIN}, {settings});", TRACT)
