"""Quantized models as plain operations with graph.quant."""

from collections import Counter

import numpy as np
import pytest

from nnef_io import UsageError, convert, load_nnef, summarize
from nnef_io.syntax.walk import calls
from tests.consumers import assert_agree, in_child, in_khronos, in_onnxruntime, in_tract, needs
from tests.frontends.onnx.support import model, noise


def levels(*shape, dtype="i1"):
    return np.rint(30 * noise(*shape)).astype(dtype)


WEIGHTS = {
    "s": np.float32(0.03), "z": np.uint8(120), "t": np.float32(0.11), "low": np.uint8(0),
    "w": levels(3, 2, 3, 3), "ws": np.float32([0.01, 0.02, 0.03]), "wz": np.int8([0, 0, 0]),
    "b": levels(3, dtype="i4"), "bs": np.float32(0.03) * np.float32([0.01, 0.02, 0.03]),
    "m": levels(32, 3), "r": noise(40, 32), "i": np.int8(3),
}  # fmt: skip
Q, DQ = "QuantizeLinear", "DequantizeLinear"
REAL = f"q = {Q}(x, s, z) a = {DQ}(q, s, z)"
END = f"p = {Q}(c, t, low) y = {DQ}(p, t, low)"
FILTER = f"f = {DQ}<axis = 0>(w, ws, wz) g = {DQ}<axis = 0>(b, bs)"
PLAIN = {
    "QDQ": (f"{REAL} {FILTER} c = Conv(a, f, g) {END}", "conv variable variable"),
    "QLinear": (
        f"q = {Q}(x, s, z) p = QLinearConv(q, s, z, w, ws, wz, t, low, b) y = {DQ}(p, t, low)",
        "conv variable variable",
    ),
    "Gemm": (
        f"{REAL} h = Flatten(a) k = {Q}(h, s, z) j = {DQ}(k, s, z) f = {DQ}(m, ws, wz)"
        f" g = {DQ}<axis = 0>(b, bs) c = Gemm(j, f, g) {END}",
        "reshape linear variable variable",
    ),
    "QGemm": (
        f"q = {Q}(x, s, z) h = Flatten(q) p = com.microsoft.QGemm(h, s, z, m, ws, wz, b, t, low)"
        f" y = {DQ}(p, t, low)",
        "reshape linear variable variable",
    ),
    "QLinearMatMul": (
        f"q = {Q}(x, s, z) h = Flatten(q) p = QLinearMatMul(h, s, z, m, ws, wz, t, low)"
        f" y = {DQ}(p, t, low)",
        "reshape matmul variable",
    ),
    "transposed": (
        f"{REAL} f = {DQ}(w, s, i) k = Transpose<perm = [1, 0, 2, 3]>(f)"
        f" c = ConvTranspose<strides = [2, 2], pads = [1, 0, 0, 1]>(a, k) {END}",
        "deconv variable",
    ),
    "levels that are moved": (
        f"q = {Q}(x, s, z) n = Constant<value_ints = [0, 0, 1, 0, 0, 0, 0, 1]>() h = Pad(q, n, z)"
        f" j = MaxPool<kernel_shape = [2, 2]>(h) k = Max(j, z) l = Concat<axis = 1>(k, q)"
        f" y = {DQ}(l, s, z)",
        "pad max_pool max variable concat",
    ),
    "weights that are quantized in the graph": (
        f"{REAL} h = Flatten(a) k = {Q}(h, s, z) j = {DQ}(k, s, z) e = {Q}(r, s, i)"
        f" f = {DQ}(e, s, i) c = Gemm<transB = 1>(j, f) {END}",
        "reshape matmul variable",
    ),
    "equal levels on two grids": (
        f"{REAL} f = {DQ}(i, s) g = {DQ}(i, t) c = Max(a, f, g) {END}",
        None,
    ),
    "no weights": (f"{REAL} c = Tanh(a) {END}", "tanh"),
    "an input that is also read whole": (f"{REAL} c = Sub(x, a) {END}", "copy sub"),
}
MIXED = {
    "dynamic": f"q, u, v = DynamicQuantizeLinear(x) c = {DQ}(q, u, v) {END}",
    "another grid": f"q = {Q}(x, s, z) c = {DQ}(q, t, z) {END}",
    "levels as an output": f"{REAL} {FILTER} c = Conv(a, f, g) y = {Q}(c, t, low)",
}
SAMPLES = [{"x": 2 * noise(1, 2, 4, 4)}]


def source_of(body):
    used = {name: x for name, x in WEIGHTS.items() if name in body.translate(_SPACES).split()}
    result = "uint8" if f"y = {Q}" in body else "float"
    source = model(f"(float[1,2,4,4] x) => ({result}[] y) {{ {body} }}", **used)
    source.opset_import.add(domain="com.microsoft", version=1)
    return source


_SPACES = str.maketrans("(),", "   ")


def annotated(body, path, **options):
    convert(source_of(body), path, target="khronos", quantization="annotate", **options)
    return load_nnef(path)


def outputs(loaded):
    return [list(loaded.run(sample).values()) for sample in SAMPLES]


def operations(loaded):
    return Counter(x.name for x in calls(s.value for s in loaded.document.graph.body))


def parsed_by_khronos(folder):
    import nnef

    graph = nnef.load_graph(folder)
    nnef.infer_shapes(graph)
    return {name: (x.quantization, x.data, x.shape) for name, x in graph.tensors.items()}


@needs("nnef")
@pytest.mark.parametrize("optimize", [True, False])
@pytest.mark.parametrize("name", PLAIN)
def test_plain_operations_give_the_models_numbers(name, optimize, tmp_path):
    body, expected = PLAIN[name]
    loaded = annotated(body, tmp_path / "m", optimize=optimize)
    assert_agree(outputs(loaded), in_onnxruntime(source_of(body), SAMPLES))
    tensors = in_child(parsed_by_khronos, str(tmp_path / "m"))
    assert tuple(tensors["y"][2]) == loaded.outputs["y"].shape
    if expected:
        assert operations(loaded) == Counter(["external", *expected.split()])
        assert {name for name, (entry, *_) in tensors.items() if not entry} <= {"x"}
    assert all(x.dtype.kind in "iu" for x in loaded.tensors.values())


@needs("nnef")
@pytest.mark.parametrize("name", ["QDQ", "QLinear"])
def test_the_entries_are_the_models(name, tmp_path):
    annotated(PLAIN[name][0], tmp_path / "m")
    tensors = in_child(parsed_by_khronos, str(tmp_path / "m"))
    expected = {"x": ("s", 120, 8), "w": ("ws", 0, 8), "b": ("bs", 0, 32), "y": ("t", 0, 8)}
    for tensor, (scale, zero, bits) in expected.items():
        entry, data, _ = tensors[tensor]
        np.testing.assert_array_equal(np.float32(entry["scale"]).ravel(), WEIGHTS[scale])
        assert np.all(entry["zero_point"] == zero) and entry["bits"] == bits
        if tensor in WEIGHTS:
            np.testing.assert_array_equal(data.squeeze(), WEIGHTS[tensor], strict=True)


@pytest.mark.parametrize("name", MIXED)
def test_what_no_entry_holds_is_computed(name, tmp_path):
    source = source_of(MIXED[name])
    converted = convert(source, target="khronos", quantization="annotate")
    assert any("itself computes" in note for note in converted.notes)
    assert_agree(outputs(converted), in_onnxruntime(source, SAMPLES))


@needs("nnef")
@needs("tract")
@pytest.mark.parametrize("name", ["QDQ", "no weights"])
def test_an_annotated_model_moves_to_every_form(name, tmp_path):
    loaded = annotated(PLAIN[name][0], tmp_path / "m")
    expected = outputs(loaded)
    assert "graph.quant" in summarize(loaded, from_text=True).refusals["tract"]
    loaded.save(tmp_path / "again", "khronos")
    for file in "graph.nnef", "graph.quant":
        assert (tmp_path / "again" / file).read_text() == (tmp_path / "m" / file).read_text()
    loaded.save(tmp_path / "computed", quantization="compute")
    assert_agree(in_khronos(tmp_path / "computed", SAMPLES), expected)
    loaded.save(tmp_path / "tract", "tract")
    assert_agree(in_tract(tmp_path / "tract", SAMPLES), expected)
    assert_agree(in_onnxruntime(loaded.to_onnx(), SAMPLES), expected)


@needs("nnef")
def test_the_check_follows_the_entries(tmp_path):
    source = source_of(PLAIN["QLinear"][0])
    options = {"target": "khronos", "quantization": "annotate", "check": True, "samples": SAMPLES}
    report = convert(source, tmp_path / "m.nnef.tgz", **options).report
    assert report.passed and "Khronos parser" in str(report)


@pytest.mark.parametrize(("target", "way"), [("tract", "annotate"), ("khronos", "int8")])
def test_a_wrong_option(target, way):
    with pytest.raises(UsageError, match="quantization"):
        convert(source_of(PLAIN["QDQ"][0]), target=target, quantization=way)
