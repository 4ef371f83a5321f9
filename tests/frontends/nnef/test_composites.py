"""A fragment stands for a composite while its digest holds, and else means what it says."""

import numpy as np
import pytest

import nnef_io
from tests.frontends.onnx.support import model, noise

X = {"x": noise(3, 4)}


@pytest.fixture(params=["tract", "khronos"])
def folder(request, tmp_path):
    source = model("(float[3,4] x) => (float[] y) { y = HardSigmoid<alpha=0.25>(x) }")
    nnef_io.convert(source, tmp_path / "m", target=request.param)
    return tmp_path / "m"


def edited(folder, old, new):
    text = (folder / "graph.nnef").read_text()
    assert old in text
    (folder / "graph.nnef").write_text(text.replace(old, new))
    loaded = nnef_io.load_nnef(folder)
    return [node.op_type for node in loaded.to_onnx().graph.node], loaded.run(X)["y"]


def test_white_space_does_not_count(folder):
    operators, y = edited(folder, "y = ", "y\n  =  ")
    assert operators == ["HardSigmoid"]
    np.testing.assert_allclose(y, np.clip(X["x"] * 0.25 + 0.5, 0, 1))


def test_an_edited_statement_means_what_it_says(folder):
    operators, y = edited(folder, ", 0.25)", ", 0.125)")
    assert "HardSigmoid" not in operators
    np.testing.assert_allclose(y, np.clip(X["x"] * 0.125 + 0.5, 0, 1))


def test_an_edited_comment_is_only_a_comment(folder):
    operators, y = edited(folder, "alpha=0.25", "alpha=2.0")
    assert "HardSigmoid" not in operators
    np.testing.assert_allclose(y, np.clip(X["x"] * 0.25 + 0.5, 0, 1))
