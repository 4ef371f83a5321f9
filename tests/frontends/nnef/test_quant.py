"""graph.quant in the standard: it decodes stored integers, and survives a save for Khronos."""

import numpy as np
import pytest

import nnef_io
from nnef_io.syntax.parser import parse_quant
from nnef_io.syntax.printer import format_expr
from tests.consumers import needs, outcome
from tests.frontends.nnef.support import assert_same, given, load, run
from tests.frontends.onnx.support import model

VARIABLE = "v = variable(label = 'v', shape = [2, 2]);"
LEVELS = np.array([[0, 1], [2, 3]], "u1")
ZERO_POINT = "zero_point_linear_quantize(zero_point = 0, "
DECODED = {
    "linear_quantize(min = -1.0, max = 2.0, bits = 2)": [-1, 0, 1, 2],
    "linear_quantize(min = [[0.0, 1.0]], max = 3.0 + 1.0, bits = 2)": [0, 2, 8 / 3, 4],
    "min_max_linear_quantize(min = -3.0, max = 3.0, bits = 3, signed = true, symmetric = true)": [
        0, 1, 2, 3,
    ],
    "zero_point_linear_quantize(zero_point = [1, 2], scale = [0.5, 2.0], bits = 8, signed = false,"
    " symmetric = false)": [-0.5, 0, 0, 2],
    "logarithmic_quantize(max = 3.0, bits = 2)": [0.5, 1, 2, 4],
}  # fmt: skip


def entries(folder):
    listed = parse_quant((folder / "graph.quant").read_text())
    return {entry.tensor: format_expr(entry.call) for entry in listed}


def grid(top):
    return f"linear_quantize(min = -{top}.0, max = {top}.0, bits = 8)"


@pytest.mark.parametrize("entry", DECODED)
def test_stored_integers_are_decoded(entry, tmp_path):
    files = {"v.dat": LEVELS, "graph.quant": f"'v': {entry};"}
    y = run(tmp_path, f"{VARIABLE} y = copy(v);", files=files)
    np.testing.assert_allclose(y.ravel(), DECODED[entry], atol=1e-6)


@needs("nnef")
@pytest.mark.parametrize("stored", [LEVELS, LEVELS.astype("f4")], ids=["integers", "floats"])
@pytest.mark.parametrize("flat", [False, True])
def test_saving_for_khronos_keeps_the_entries(stored, flat, tmp_path):
    body = f"{VARIABLE} a = matmul(x2x2, v); b = copy(a); y = silu(b); z = a + a * v;"
    listed = {name: grid(top) for top, name in enumerate(["x2x2", "v", "a", "b", "y"], 1)}
    files = {"v.dat": stored, "graph.quant": "".join(f'"{k}": {x};' for k, x in listed.items())}
    loaded = load(tmp_path / "old", body, files=files)
    loaded.save(tmp_path / "new", "khronos", flat=flat)
    assert entries(tmp_path / "new") == listed
    expected = loaded.run(given(body)).values()
    assert_same(nnef_io.load_nnef(tmp_path / "new").run(given(body)).values(), expected)
    if stored.dtype.kind == "u":
        loaded.save(tmp_path / "new", flat=flat, quantization="compute", force=True)
    assert_same(outcome("nnef", tmp_path / "new", given(body).values()), list(expected))


@pytest.mark.parametrize(
    ("entry", "rounded"),
    [
        ("linear_quantize(min = 0.0, max = 4.0, bits = 1)", [0, 0, 4, 4]),
        (f"{ZERO_POINT}scale = 2.0, bits = 2, signed = true, symmetric = true)", [0, 0, 2, 2]),
        (
            f"{ZERO_POINT}scale = [1.0, 2.0], bits = 8, signed = false, symmetric = false)",
            [0, 1, 2, 4],
        ),
    ],
)
@pytest.mark.parametrize("stored", [LEVELS, LEVELS.astype("f4")], ids=["integers", "floats"])
def test_an_entry_rounds_only_beside_stored_integers(entry, rounded, stored, tmp_path):
    quant = f"'v': linear_quantize(min = 0.0, max = 3.0, bits = 2); 'y': {entry};"
    y = run(tmp_path, f"{VARIABLE} y = copy(v);", files={"v.dat": stored, "graph.quant": quant})
    np.testing.assert_allclose(y.ravel(), rounded if stored is LEVELS else range(4), atol=1e-6)


def test_a_converted_model_keeps_its_entries(tmp_path):
    source = model("""(float[3] x) => (float[] y) <float s = {0.5}, uint8 p = {0}> {
        a = Neg(x) q = QuantizeLinear(a, s, p) y = DequantizeLinear(q, s, p) }""")
    nnef_io.convert(source, tmp_path / "old", target="khronos")
    nnef_io.load_nnef(tmp_path / "old").save(tmp_path / "new", "khronos")
    assert entries(tmp_path / "new") == entries(tmp_path / "old")
    assert entries(tmp_path / "new").keys() == {"a", "y"}


def test_an_entry_spares_a_tensor_that_something_else_reads(tmp_path):
    source = model("""(float16[3] x) => (float[] y, float16[] z) <float s = {0.5}, uint8 p = {0}> {
        wide = Cast<to = 1>(x) q = QuantizeLinear(wide, s, p) y = DequantizeLinear(q, s, p)
        z = Neg(x) }""")
    nnef_io.convert(source, tmp_path / "m", target="khronos")
    assert "x" not in entries(tmp_path / "m")
