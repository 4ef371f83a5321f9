"""Where the expected answers come from: from another NNEF file, or from an edited ONNX model."""

import numpy as np
import onnx
import pytest

import nnef_io
from nnef_io import verify
from nnef_io.check import onnx_edits
from tests.check.support import layers, model_of, tamper, written

pytest.importorskip("tract")


def test_an_nnef_reference_finds_a_changed_weight(tmp_path):
    reference = written(layers(), tmp_path, "a.nnef.tgz", optimize=False)
    path = written(layers(), tmp_path, optimize=False)
    report = verify(reference, path)
    assert (report.passed, report.reference) == (True, "tract")
    tamper(path, "w2")
    report = verify(reference, path)
    assert (report.passed, report.divergence.tensor) == (False, "w2")


def test_a_strict_reference_fixes_the_sizes(tmp_path):
    pytest.importorskip("nnef")
    reference = written(layers(), tmp_path, "a.nnef", target="khronos", inputs={"x": "2,3,5,6"})
    report = verify(reference, written(layers(), tmp_path))
    assert (report.passed, set(report.samples)) == (True, {"x f32[2, 3, 5, 6]"})
    assert str(report).startswith("check passed: tract against Khronos nnef")
    other = written(layers(), tmp_path, "b.nnef", symbols={"N": 1})
    assert "and f32[2, 3, 5, 6] in the reference" in verify(reference, other).explanation


def test_an_nnef_reference_gets_the_pinned_values(tmp_path):
    model = model_of("(float k, float[N] x) => (float[N] y) { y = Mul(x, k) }")
    pinned = written(model, tmp_path, "pinned.nnef", inputs={"k": "f32=2.5"})
    assert verify(written(model, tmp_path) / "graph.nnef", pinned).passed


def test_external_data_that_was_named_on_windows(tmp_path):
    (tmp_path / "weights").mkdir()
    path, model = tmp_path / "m.onnx", layers()
    onnx.save(model, path, save_as_external_data=True, size_threshold=0, location="weights/w.bin")
    for tensor in model.graph.initializer:
        tensor.external_data[0].value = "weights\\w.bin"
    path.write_bytes(model.SerializeToString())
    assert nnef_io.convert(path, check=True).report.passed


def test_onnxruntime_may_not_round_the_activations_of_a_4_bit_matmul():
    model = model_of(
        "(float[1] x) => (float[1] y) { y = com.microsoft.MatMulNBits <accuracy_level = 4> (x) }"
    )
    onnx_edits.normalize(model)
    assert model.graph.node[0].attribute[0].i == 0


def quantized(gain, opset=17, layers=6, changed=3):
    """Tokens, through layers that each round their input."""
    layer = """
        q{0}, s{0}, z{0} = DynamicQuantizeLinear(x{0})
        d{0} = DequantizeLinear(q{0}, s{0}, z{0})
        p{0} = MatMul(d{0}, w{0})
        x{1} = Tanh(p{0})"""
    body = "".join(layer.format(i, i + 1) for i in range(layers))
    random = np.random.default_rng(0)
    weights = {f"w{i}": random.standard_normal((128, 128), np.float32) / 8 for i in range(layers)}
    weights[f"w{changed}"] *= gain
    text = f"(int64[400] ids) => (float[400, 128] x{layers}) {{ x0 = Gather(table, ids) {body} }}"
    return model_of(text, opset, table=(1000, 128), **weights)


def test_amplified_rounding_passes_and_a_fault_beside_it_does_not(tmp_path):
    path = written(quantized(1), tmp_path, optimize=False)
    report = verify(quantized(1.000001), path)
    assert (report.passed, report.rows[0].verdict) == (True, "rounding")
    strict = verify(quantized(1.000001, opset=22), path, rtol=1e-3)
    assert not strict.passed
    assert "amplifies rounding" in strict.explanation
    report = verify(quantized(1.1), path)
    assert (report.passed, report.divergence.node) == (False, "/p3/MatMul")
    assert "onnxruntime itself moves by" in report.rows[0].detail


def test_a_fault_that_rounding_hides_at_the_output_is_found_inside(tmp_path):
    right, wrong = (quantized(gain, layers=16, changed=0) for gain in (1, 1.003))
    report = verify(right, written(wrong, tmp_path), samples={"ids": np.arange(400)})
    assert (report.passed, report.rows[0].verdict) == (False, "rounding")
    assert report.divergence.node == "/p0/MatMul"


@pytest.mark.parametrize(
    "product",
    [
        "p = MatMulInteger(q, w, z) y = Cast <to = 1> (p)",
        "p = QLinearMatMul(q, s, z, w, k, zero, big, z) y = Cast <to = 1> (p)",
        "y = com.microsoft.DynamicQuantizeMatMul(x, w, k)",
    ],
)
def test_the_reference_does_not_saturate_8_bit_products(tmp_path, product):
    model = model_of(
        f"(float[N, 64] x) => (float[N, 8] y) {{ q, s, z = DynamicQuantizeLinear(x) {product} }}",
        w=np.random.default_rng(0).choice(np.int8([-127, 127]), (64, 8)),
        k=np.float32(1 / 128),
        zero=np.int8(0),
        big=np.float32(0.25),
    )
    model.opset_import.add(domain="com.microsoft", version=1)
    assert verify(model, written(model, tmp_path)).passed


def test_a_quantized_lstm_does_not_depend_on_the_number_of_threads(tmp_path):
    random = np.random.default_rng(0)
    model = model_of(
        """(float[T, B, 16] x) => (float[T, 1, B, 128] y) {
            y = com.microsoft.DynamicQuantizeLSTM <hidden_size = 128>
                (x, w, r, , , , , , s, z, s, z)
        }""",
        w=random.integers(-127, 128, (1, 16, 512), np.int8),
        r=random.integers(-127, 128, (1, 128, 512), np.int8),
        s=np.float32([0.004]),
        z=np.int8([0]),
    )
    model.opset_import.add(domain="com.microsoft", version=1)
    sample = {"x": random.normal(size=(3, 4, 16)) * [[0.1], [1], [0.3], [3]]}
    assert verify(model, written(model, tmp_path), samples=sample, rtol=1e-3).passed
