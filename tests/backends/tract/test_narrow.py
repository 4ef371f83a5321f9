"""Quantized and f16 layers are computed in f32, with the same results."""

import numpy as np
import pytest

import nnef_io
from tests.consumers import in_onnxruntime, in_tract, needs
from tests.frontends.onnx.support import assert_converts, model, noise

pytestmark = needs("tract")
RANDOM = np.random.default_rng(0)
GRID = {"s": np.float32(0.0235294), "z": np.uint8(120)}


def text_of(loaded):
    return nnef_io.format_nnef(loaded.document)


def levels(*shape, dtype=np.uint8):
    return RANDOM.integers(-128, 128, shape).astype(dtype)


def test_a_tie_stays_on_its_level_through_a_pair_of_nodes(tmp_path):
    source = model(
        """(float[N] x) => (float[] y) {
            q = QuantizeLinear(x, s, z)  y = DequantizeLinear(q, s, z) }""",
        **GRID,
    )
    ties = (np.arange(-200, 200, dtype=np.float32) + 0.5) * GRID["s"]
    samples = [{"x": np.append(ties, np.float32([np.inf, -np.inf, 1e30]))}]
    loaded = assert_converts(source, tmp_path, samples)
    assert "'u8')" not in text_of(loaded).partition("\ngraph")[0]
    assert "QuantizeLinear" in {node.op_type for node in loaded.to_onnx().graph.node}


def test_a_quantized_layer_needs_no_doubles(tmp_path):
    source = model(
        """(float[N,2,6,6] x) => (float[] y) {
            w = DequantizeLinear(stored, s)  c = Conv(x, w)
            q = QuantizeLinear(c, s, z)  d = DequantizeLinear(q, s, z)
            p = MaxPool<kernel_shape=[2,2]>(d)
            r = QuantizeLinear(p, s, z)  y = DequantizeLinear(r, s, z) }""",
        stored=levels(3, 2, 3, 3, dtype=np.int8) // 8,
        **GRID,
    )
    text = text_of(assert_converts(source, tmp_path))
    assert "f64" not in text
    assert text.count("= fake_quantize(") == 1


@pytest.mark.parametrize("stored", [True, False])
@pytest.mark.parametrize(("depth", "weight"), [(3, -128), (700, 3), (700, 127), (3000, -127)])
def test_integer_products_are_exact(depth, weight, stored, tmp_path):
    w = np.stack([np.full(depth, weight, np.int8), levels(depth, dtype=np.int8)], 1)
    x = np.stack([np.full(depth, 255, np.uint8), levels(depth)])
    x[0, 0] = 254
    given = "" if stored else f", int8[{depth},2] w"
    source = model(
        f"(uint8[2,{depth}] x{given}) => (int32[] y) {{ y = MatMulInteger(x, w, z) }}",
        z=np.uint8(2),
        **({"w": w} if stored else {}),
    )
    samples = [{"x": x} if stored else {"x": x, "w": w}]
    expected = [[(x.astype(np.int32) - 2) @ w]]
    text = text_of(assert_converts(source, tmp_path, samples, expected, back=False))
    assert "'f32'" in text


@pytest.mark.parametrize("groups", [1, 2])
def test_a_deep_integer_convolution_is_exact(groups, tmp_path):
    source = model(
        f"""(uint8[1,{100 * groups},4,4] x) => (int32[] y) {{
            y = ConvInteger<group={groups}, pads=[1,1,1,1]>(x, w) }}""",
        w=np.full((2, 100, 3, 3), 253, np.uint8),
    )
    samples = [{"x": levels(1, 100 * groups, 4, 4) | 201}]
    text = text_of(assert_converts(source, tmp_path, samples))
    assert groups > 1 or "f64" not in text


def test_levels_pass_from_one_convolution_to_the_next(tmp_path):
    source = model(
        """(float[N,4,8,8] x) => (float[] y) {
            q = QuantizeLinear(x, s, z)  a = QLinearConv(q, s, z, w, ws, wz, s, z, bias)
            p = MaxPool<kernel_shape=[2,2]>(a)
            b = QLinearConv<pads=[1,1,1,1]>(p, s, z, w, ws, wz, s, z, bias)
            y = DequantizeLinear(b, s, z) }""",
        w=levels(4, 4, 3, 3),
        ws=np.float32([0.001, 0.002, 0.003, 0.004]),
        wz=np.full(4, 128, np.uint8),
        bias=np.int32([5, -700, 0, 9000]),
        **GRID,
    )
    text = text_of(assert_converts(source, tmp_path))
    assert "'u8'" not in text
    assert "'i32'" not in text


def test_halves_are_cast_only_at_the_ends(tmp_path):
    source = model(
        """(float16[N,6] x) => (float16[] y) {
            a = MatMul(x, w)  b = Add(a, c)  r = Relu(b)  d = MatMul(r, w)  y = Softmax(d) }""",
        w=noise(6, 6).astype(np.float16) / 4,
        c=noise(6).astype(np.float16),
    )
    assert text_of(assert_converts(source, tmp_path)).count("to = 'f16'") == 1


def test_a_rounding_and_a_test_read_halves(tmp_path):
    source = model(
        """(float16[1,2] x) => (float16[] y, bool[] z) {
            a = MatMul(x, w)  y = Floor(a)  z = Equal(a, one) }""",
        w=np.float16([[1], [-1]]),
        one=np.float16(1),
    )
    nnef_io.convert(source, tmp_path / "m")
    ((floor, equal),) = in_tract(tmp_path / "m", [{"x": np.float16([[1, 1e-4]])}])
    assert (floor.item(), equal.item()) == (1, True)


def test_large_quantized_weights_are_expanded_in_pieces(tmp_path):
    source = model(
        "(float[1,1100] x) => (float[] y) { w = DequantizeLinear(stored, s)  y = MatMul(x, w) }",
        stored=levels(1100, 1000, dtype=np.int8),
        s=GRID["s"],
    )
    samples = [{"x": noise(1, 1100)}]
    expected = in_onnxruntime(source, samples)
    assert "concat(" in text_of(assert_converts(source, tmp_path, samples, expected, back=False))
