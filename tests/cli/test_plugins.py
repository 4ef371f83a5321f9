"""`--plugin FILE.py` registers the user's lowerings before a command reads the model."""

import json
from pathlib import Path

import numpy as np
import onnx
import pytest

import nnef_io
from nnef_io.frontends.onnx.registry import LOWERINGS
from tests.frontends.onnx.support import model

PLUGIN = """\
import nnef_io
from nnef_io import ops

print("loading")

@nnef_io.lowers("Snake", domain="custom")
def snake(b, x, *, alpha=1.0):
    return x + ops.sin(x * alpha) ** 2 / alpha
"""


@pytest.fixture(autouse=True)
def custom_model(run):
    text = "(float[N] x) => (float[N] y) { h = Abs(x)  [wave] y = custom.Snake<alpha=2.0>(h) }"
    onnx.save(model(text), "c.onnx")
    Path("snake.py").write_text(PLUGIN)
    yield
    LOWERINGS.pop(("custom", "Snake"), None)


def test_a_refusal_points_to_the_flag(run):
    status, _, err = run("onnx2nnef c.onnx")
    assert status == 1 and "--plugin" in err


def test_a_plugin_lowers_an_operator(run):
    status, out, err = run("onnx2nnef c.onnx --plugin snake.py --json")
    assert (status, json.loads(out)["ok"], err) == (0, True, "loading\n")
    x = np.float32([0.5, 1.0])
    y = nnef_io.load_nnef("c.nnef.tgz").run({"x": x})["y"]
    np.testing.assert_allclose(y, x + np.sin(2 * x) ** 2 / 2, rtol=1e-6)
    assert not Path("__pycache__").exists()


def test_shapes_takes_a_plugin(run):
    types = json.loads(run("nnef-io shapes c.onnx --plugin snake.py --json").out)
    assert types["y"] == {"dtype": "float32", "shape": ["N"]}


@pytest.mark.parametrize(
    ("code", "reason"),
    [
        (None, "bad.py"),
        ("def broken(:", "SyntaxError"),
        ("\0", "null"),
        ("x = 1\nimport not_installed_anywhere", "bad.py, line 2: ModuleNotFoundError"),
        ("raise SystemExit(0)", "SystemExit"),
        ("x = 1", "registers no operator"),
        (PLUGIN.replace("ops.sin", "sin"), "bad.py, line 8: NameError"),
    ],
)
def test_a_bad_plugin_is_named_and_nothing_is_written(run, code, reason):
    if code is not None:
        Path("bad.py").write_text(code)
    status, _, err = run("onnx2nnef c.onnx --plugin bad.py")
    assert status == 1 and reason in err
    assert not Path("c.nnef.tgz").exists()


def test_a_plugin_is_never_replaced(run):
    run("onnx2nnef m.onnx out.nnef")
    Path("snake.py").rename("out.nnef/snake.py")
    status, _, err = run("onnx2nnef c.onnx out.nnef --force --plugin out.nnef/snake.py")
    assert status == 1 and "is being read" in err and Path("out.nnef/snake.py").exists()


def test_the_check_says_that_onnxruntime_lacks_the_operator(run):
    status, _, err = run("onnx2nnef c.onnx --plugin snake.py --check")
    assert status == 1 and not Path("c.nnef.tgz").exists()
    assert "onnxruntime lacks the operator custom.Snake" in err and "'wave'" in err
    assert "--output-node h" in err
    assert run("onnx2nnef c.onnx --plugin snake.py --check --output-node h").status == 0
