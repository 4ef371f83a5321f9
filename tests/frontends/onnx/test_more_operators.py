"""Operators and forms that ONNX's own tests lack, compared with onnxruntime."""

import numpy as np
import pytest
from onnx import helper

from tests.frontends.onnx.support import assert_converts, model, noise

EARLY = [
    "Affine<alpha=2.0, beta=-1.0>(x)",
    "Scale<scale=3.0>(x)",
    "ScaledTanh<alpha=1.7, beta=0.66>(x)",
    "ParametricSoftplus<alpha=0.5, beta=2.0>(x)",
    "ImageScaler<scale=0.5, bias=[1.0, 2.0]>(x)",
    "Crop<border=[1, 0, 2, 1]>(x)",
    "Crop<border=[1, 1, 0, 0], scale=[2, 3]>(x)",
    "DynamicSlice(x, one, last, two)",
]
RESIZES = [
    '<mode="linear", antialias=1, axes=[2, 3]>(x, , , small)',
    '<mode="cubic", antialias=1, exclude_outside=1, axes=[2, 3]>(x, , , small)',
    '<mode="linear", antialias=1, axes=[2,3], keep_aspect_ratio_policy="not_smaller">(x,,,small)',
    '<mode="linear", antialias=1>(x, , , half)',
]
MICROSOFT = {
    "inverse": "(float[N,4,4] x) => (float[] y) { y = com.microsoft.Inverse(x) }",
    "distances": """(double[N,3] x, double[T,3] z) => (double[] y)
        { y = com.microsoft.CDist<metric="euclidean">(x, z) }""",
    "causal convolution": """(float[N,4,T] x, float[4,1,3] w, float[N,4,2] s)
        => (float[] y, float[] t)
        { y, t = com.microsoft.CausalConvWithState<activation="silu", ndim=1>(x, w, , s) }""",
    "more heads of queries": """(float[N,T,8] q, float[N,T,4] k, float[N,T,6] v)
        => (float[] y, float[] s) { y, s = com.microsoft.LinearAttention
        <q_num_heads=4, kv_num_heads=2, update_rule="linear">(q, k, v) }""",
    "more heads of values": """(float[N,T,4] q, float[N,T,4] k, float[N,T,12] v, float[N,T,4] d)
        => (float[] y, float[] s) { y, s = com.microsoft.LinearAttention
        <q_num_heads=2, kv_num_heads=4, update_rule="gated">(q, k, v, , d) }""",
}


@pytest.mark.parametrize("call", EARLY)
def test_early_operators(call, tmp_path):
    bounds = {"one": np.int64([1]), "two": np.int64([2]), "last": np.int64([-1])}
    source = model(f"(float[N,2,T,5] x) => (float[] y) {{ y = {call} }}", 9, **bounds)
    assert_converts(source, tmp_path, [{"x": noise(2, 2, n, 5)} for n in (3, 6)])


@pytest.mark.parametrize("call", RESIZES)
def test_antialiasing_from_a_dynamic_size(call, tmp_path):
    source = model(
        f"""(float[1,2,H,W] x) => (float[] y)
        {{ s = Shape(x) half = Div(s, divisors) y = Resize{call} }}""",
        small=np.int64([4, 3]),
        divisors=np.int64([1, 1, 2, 2]),
    )
    sizes = (3, 2), (4, 3), (9, 31), (40, 12)
    assert_converts(source, tmp_path, [{"x": noise(1, 2, *size)} for size in sizes])


@pytest.mark.parametrize("name", MICROSOFT)
def test_operators_of_onnxruntime(name, tmp_path):
    source = model(MICROSOFT[name])
    source.opset_import.append(helper.make_opsetid("com.microsoft", 1))
    assert_converts(source, tmp_path)
