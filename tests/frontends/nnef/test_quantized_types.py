"""Every operation that graph.quant can affect in tract's dialect is compared with tract."""

import re

import numpy as np
import pytest

from nnef_io import load_nnef
from tests.consumers import needs, outcome
from tests.frontends.nnef.support import TRACT, given, text_of, write

# `a` and `b` are quantized inputs of the shape [2, 4, 6], and `p` is a positive one. `m` is a
# quantized matrix of the shape [4, 6]. `f` is not quantized. The others are variables.
UNARY = """neg abs sign exp sqr square relu sigmoid tanh softplus floor ceil round sin cos tan atan
    sinh cosh asinh copy elu ~round_even"""
BINARY = "add", "sub", "mul", "min", "max"
POOL = "size = [1, 1, 3], padding = [(0, 0), (0, 0), (1, 1)]"
CALLS = [
    *(f"{name}(a)" for name in UNARY.split()),
    *(f"{name}(p)" for name in ("log", "log2", "sqrt", "rsqrt", "rsqr", "recip")),
    *(f"{name}({xs})" for name in BINARY for xs in ("a, 0.7", "0.7, a", "a, row", "a, a")),
    *(f"{name}({xs})" for name in ("lt", "ge", "eq") for xs in ("a, a", "a, 0.7")),
    *(f"{name}_reduce(a, axes = [2])" for name in ("sum", "min", "max", "argmax")),
    *(
        f"{name}(a, {POOL}, border = '{border}')"
        for name in ("max_pool", "avg_pool", "box")
        for border in ("constant", "ignore")
    ),
    *(f"{name}({xs})" for name in BINARY for xs in ("f, row", "row, f")),
    "add(f, f)",
    "exp(f)",
    "copy(f)",
    "relu(add(a, row))",
    "neg(mul(a, a))",
    "a * a - a",
    "div(a, row)",
    "sub(row, a)",
    "local_mean_normalization(a, size = [1, 1, 3])",
    "conv(f, float_filter)",
    "~topk(a, k = 2, axis = 2, largest = true)[0]",
    "~trilu(a, k = 0, upper = true)",
    "add(a, floats)",
    "mul(a, floats)",
    "div(a, 0.7)",
    "pow(p, 2.0)",
    "clamp(a, -0.5, 1.0)",
    "softmax(a, axes = [2])",
    "~product_reduce(a, axes = [0])",
    "l2_normalization(a, axes = [2])",
    "batch_normalization(a, floats, 2.0, 0.5, 1.5, epsilon = 0.1)",
    "select(gt(f, 0.0), a, a)",
    "reshape(a, shape = [8, 6])",
    "transpose(a, axes = [0, 2, 1])",
    "unsqueeze(a, axes = [0])",
    "slice(a, axes = [2], begin = [1], end = [4])",
    "tile(a, repeats = [1, 2, 1])",
    "concat([a, b], axis = 1)",
    "concat([a, f], axis = 1)",
    "concat([f, a], axis = 1)",
    "stack([a, b], axis = 1)",
    "pad(a, padding = [(0, 0), (0, 0), (1, 2)])",
    "pad(a, padding = [(0, 0), (0, 0), (1, 2)], value = 1.0)",
    "pad(a, padding = [(0, 0), (0, 0), (1, 2)], border = 'reflect')",
    "~gather(a, ~cast([3, 0], to = 'i64'), axis = 1)",
    "~broadcast(row, shape = [3, 4])",
    "~downsample(a, axis = 2, stride = 2)",
    "~cast(a, to = 'i32')",
    "nearest_upsample(a, factor = [2])",
    "matmul(a, b, transposeB = true)",
    "matmul(m, matrix, transposeB = true)",
    "add(matmul(m, matrix, transposeB = true), bias)",
    "add(matmul(m, matrix, transposeB = true), raw_bias)",
    *(f"linear(m, matrix{bias})" for bias in ("", ", bias", ", raw_bias", ", floats", ", 0.5")),
    *(f"conv(a, filter{bias})" for bias in ("", ", bias", ", raw_bias", ", floats")),
    "conv(a, filter, bias, padding = [(2, 1)], stride = [2])",
    "conv(a, depthwise, bias, groups = 4)",
]
NOISE = np.random.default_rng(0)
VARIABLES = {
    "row": NOISE.integers(-60, 60, (1, 4)).astype("i1"),
    "matrix": NOISE.integers(-60, 60, (4, 6)).astype("i1"),
    "filter": NOISE.integers(-30, 30, (4, 4, 3)).astype("i1"),
    "depthwise": NOISE.integers(-60, 60, (4, 1, 3)).astype("i1"),
    "bias": NOISE.integers(-3000, 3000, (1, 4)).astype("i4"),
    "raw_bias": NOISE.integers(-3000, 3000, (1, 4)).astype("i4"),
    "float_filter": NOISE.normal(0, 0.3, (4, 4, 3)).astype("f4"),
    "floats": NOISE.normal(size=(1, 4)).astype("f4"),
}
INPUTS = {"a": "~cast(x2x4x6)", "b": "~cast(w2x4x6)", "p": "~cast(p2x4x6)", "m": "~cast(x4x6)"}
STEP = 0.05


def entry(name, zero, scale, signed=True, bits=8):
    parameters = f"zero_point = {zero}, scale = {scale}, bits = {bits}"
    return f'"{name}": zero_point_linear_quantize({parameters}, signed = {str(signed).lower()});\n'


def model_of(call, signed, has_entry, folder):
    """Write a model that gives the call's result as f32, and return its inputs."""
    middle, used = 0 if signed else 128, set(re.findall(r"\w+", call))
    quant = entry("a", middle + 9, 0.03, signed) + entry("b", middle - 6, 0.04, signed)
    quant += entry("p", middle - 100, 0.02, signed) + entry("m", middle + 9, 0.03, signed)
    quant += "".join(entry(name, 0, 0.01) for name in ("matrix", "filter", "depthwise"))
    quant += entry("row", 2, 0.02) + entry("bias", 0, 0.0003, bits=32)
    if has_entry:
        quant += entry("q", 0 if "softmax" in call else middle + 4, STEP, signed)
    sources = INPUTS | {"f": "copy(x2x4x6_f)"}
    for name, x in VARIABLES.items():
        sources[name] = f"variable<scalar>(label = '{name}', shape = {list(x.shape)})"
    body = "".join(f"{name} = {source}; " for name, source in sources.items() if name in used)
    body += f"q = {call}; y = ~cast(q, to = 'f32');"
    files = {f"{name}.dat": x for name, x in VARIABLES.items() if name in used}
    write(folder, text_of(body, TRACT), {**files, "graph.quant": quant})
    return given(body)


REFUSED = re.compile(r"(sqr|rsqr|log2|softplus|ceil|elu|l2_\w+|batch_\w+|nearest_\w+)\(")
# tract's optimizer or its fixed-point arithmetic moves these by a step.
ROUNDED_OTHERWISE = "pow", "~product_reduce", "softmax"


@needs("tract")
@pytest.mark.parametrize("call", CALLS)
def test_agrees_with_tract(call, tmp_path):
    compared = 0
    for signed, has_entry in (True, True), (False, True), (True, False):
        if has_entry and call.startswith("matmul"):
            continue  # tract miscomputes it
        folder = tmp_path / f"{signed}-{has_entry}"
        inputs = model_of(call, signed, has_entry, folder)
        if isinstance(theirs := outcome("tract", folder, list(inputs.values())), str):
            continue  # tract has no kernel for these types
        compared += 1
        with load_nnef(folder) as model:
            if REFUSED.match(call):
                assert "tract miscomputes it" in model.obstacle
                continue
            ours = model.run(inputs)["y"]
        assert np.abs(ours - theirs[0]).max() < 1.01 * STEP
        if not call.startswith(ROUNDED_OTHERWISE):
            assert np.isclose(ours, theirs[0], atol=1e-5).mean() > 0.9
    assert compared


@needs("tract")
@pytest.mark.parametrize("bias", ["bias", "raw_bias"])
def test_a_linear_layer_keeps_its_bias_when_it_is_written_again(bias, tmp_path):
    inputs = list(model_of(f"linear(m, matrix, {bias})", True, True, tmp_path / "a").values())
    load_nnef(tmp_path / "a").save(tmp_path / "b", target="tract")
    before, after = (outcome("tract", tmp_path / name, inputs) for name in "ab")
    np.testing.assert_allclose(after, before, atol=1e-5)


def test_a_matmul_with_an_entry_has_its_true_value_and_a_warning(tmp_path):
    inputs = model_of("matmul(m, matrix, transposeB = true)", True, True, tmp_path)
    with pytest.warns(UserWarning, match="tract 0.23 miscomputes"):
        y = load_nnef(tmp_path).run(inputs)["y"]
    np.testing.assert_allclose(y, inputs["x4x6"] @ VARIABLES["matrix"].T * 0.01, atol=1.5 * STEP)
