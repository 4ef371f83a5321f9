"""The operators on block-quantized weights compute what onnxruntime does."""

import ml_dtypes
import numpy as np
import pytest

import nnef_io
from nnef_io.weights.packed import pack_bits, unpack_bits
from tests.consumers import assert_agree, in_onnxruntime, in_tract, needs
from tests.frontends.onnx.support import noise, samples_for
from tests.weights.support import SIZES, assert_right, levels, model, n_bits, scales, stored


def product(rank=3, **options):
    call, weights = n_bits(**options)
    kind = "float16" if options.get("dtype") == "f2" else "float"
    shape = ",".join([*["N", "1", "T"][4 - rank :], str(options.get("K", 64))])
    shape = shape.replace("1,T", "N,T") if rank == 3 else shape
    return model(
        f"({kind}[{shape}] x) => ({kind}[] y) {{ y = {call}(x, {', '.join(weights)}) }}", **weights
    )


@pytest.mark.parametrize(
    ("options", "formats"),
    [
        ({}, "q4_0"),
        ({"rank": 1}, "q4_0"),
        ({"rank": 2, "K": 256, "block": 128}, "q4_0"),
        ({"rank": 4, "K": 70, "N": 7}, "q4_0"),
        ({"dtype": "f2"}, "q4_0"),
        ({"gain": 2.0**-20}, "q4_0"),
        ({"gain": 2.0**24}, "q4_0"),
        ({"exact": False}, "q4_0 q4_0"),
        ({"zeros": "packed", "K": 90}, "q4_0 f32"),
        ({"zeros": "float", "exact": False}, "q4_0 q4_0 f32"),
        ({"zeros": "float", "dtype": "f2"}, "q4_0 f32"),
        ({"bits": 2}, "q4_0"),
        ({"bits": 2, "zeros": "packed", "K": 160}, "q4_0 f32"),
        ({"block": 16, "zeros": "packed", "K": 72}, "u8 f32 u8"),
        ({"bits": 8}, "u8 f32"),
        ({"bits": 8, "zeros": "packed", "K": 100, "block": 64}, "u8 f32"),
        ({"N": 1}, ""),
    ],
    ids=str,
)
def test_n_bits(options, formats, tmp_path):
    loaded = assert_right(product(**options), tmp_path)
    assert [name for name, _ in stored(loaded)] == formats.split()


@needs("tract")
@pytest.mark.parametrize("gain", [1, 1e-9, 1e9])
def test_fine_scales_are_not_rounded(gain, tmp_path):
    source, unit = product(rank=2, exact=False, gain=gain), {"x": np.eye(64, dtype="f4")}
    nnef_io.convert(source, tmp_path / "m")
    ((got,),), ((right,),) = in_tract(tmp_path / "m", [unit]), in_onnxruntime(source, [unit])
    np.testing.assert_allclose(got, right, rtol=4e-7)


@pytest.mark.parametrize("zeros", [None, "packed", "float"])
@pytest.mark.parametrize("shuffled", [False, True])
def test_n_bits_with_groups_and_a_bias(zeros, shuffled, tmp_path):
    call, weights = n_bits(K=128, zeros=zeros)
    groups = np.arange(128, dtype=np.int32) // 32
    groups = np.random.default_rng(0).permutation(groups) if shuffled else groups
    z = "z" if zeros else '""'
    text = f"(float[N,128] x) => (float[] y) {{ y = {call}(x, w, s, {z}, g, b) }}"
    source = judged = model(text, g=groups, b=noise(40), **weights)
    if zeros == "packed":  # beside groups, onnxruntime's CPU kernel ignores such zero points
        weights["z"] = unpack_bits(weights["z"], 4).astype("f4")
        judged = model(text, g=groups, b=noise(40), **weights)
    samples = samples_for(source, SIZES)
    loaded = assert_right(source, tmp_path, samples, in_onnxruntime(judged, samples))
    assert stored(loaded)[0][0] == ("u8" if shuffled else "q4_0")


def test_n_bits_whose_weights_are_inputs(tmp_path):
    call, weights = n_bits(K=96, zeros="packed")
    ends = "float[3,96] x, uint8[40,3,16] w, float[120] s, uint8[80] z"
    source = model(f"({ends}) => (float[] y) {{ y = {call}(x, w, s, z) }}")
    flat = {name: weights[name].reshape(-1) for name in "sz"}
    assert_right(source, tmp_path, [{"x": noise(3, 96), **weights, **flat}])


def test_an_omitted_projection_gives_the_bias(tmp_path):
    call, _ = n_bits()
    text = f'(float[N,64] x) => (float[] y) {{ y = {call}(x, w, s, "", "", b) }}'
    source = model(text, w=levels(8, 0, 2, 16), s=noise(0, 2), b=noise(40))
    samples = samples_for(source, SIZES)
    expected = [[np.tile(noise(40), (len(sample["x"]), 1))] for sample in samples]
    assert_right(source, tmp_path, samples, expected)


def test_the_accuracy_level_rounds_nothing():
    call, weights = n_bits()
    text = "(float[N,64] x) => (float[] y) { y = CALL(x, w, s) }"
    exact, coarse = (
        model(text.replace("CALL", named), **weights)
        for named in (call, call.replace("<", "<accuracy_level=4, "))
    )
    sample = {"x": noise(3, 64)}
    got = nnef_io.convert(coarse).run(sample).values()
    assert_agree([got], in_onnxruntime(exact, [sample]), 1e-5)


@pytest.mark.parametrize(
    ("attributes", "reason"),
    [
        ("K=64, N=40, block_size=32, weight_prepacked=1", "weight_prepacked"),
        ("K=64, N=40, block_size=32, bits=3", "'bits' is 3"),
        ("K=64, N=40, block_size=0", "block_size"),
        ("K=64, N=41, block_size=32", "cannot be reshaped"),
    ],
)
def test_n_bits_refusals(attributes, reason):
    text = f"(float[N,64] x) => (float[] y) {{ [proj] y = ms.MatMulNBits<{attributes}>(x, w, s) }}"
    with pytest.raises(nnef_io.ConversionError, match=f"(?s)'proj'.*{reason}"):
        nnef_io.convert(model(text, **n_bits()[1]))


def bnb4(K, N, block, kind, more="", depth=None):
    attributes = f"K={K}, N={N}, block_size={block}, quant_type={kind}{more}"
    text = (
        f"(float[N,T,{depth or K}] x) => (float[] y) {{ y = ms.MatMulBnb4<{attributes}>(x, w, s) }}"
    )
    return model(text, w=levels(8, -(-N * K // 2)), s=abs(scales(-(-N * K // block))))


@pytest.mark.parametrize(
    "options",
    [(64, 40, 32, 1), (64, 40, 16, 0, ", training_mode=1"), (96, 10, 64, 1), (37, 21, 64, 1)],
)
def test_bnb4(options, tmp_path):
    loaded = assert_right(bnb4(*options), tmp_path)
    assert stored(loaded)[0] == ("u8", -(-options[0] * options[1] // 2))


def test_bnb4_backwards(tmp_path):
    """onnxruntime's CPU kernel is wrong for transB=0, so it only gives the matrix."""
    ((matrix,),) = in_onnxruntime(bnb4(64, 40, 32, 1), [{"x": np.eye(64, dtype="f4")[None]}])
    x = noise(2, 3, 40)
    assert_right(bnb4(64, 40, 32, 1, ", transB=0", 40), tmp_path, [{"x": x}], [[x @ matrix[0].T]])


def table(kind, shape, axis, block, zeros=False, bits=4, dtype="f4"):
    """The weights of a table whose blocks run along one axis."""
    blocks = [*shape]
    blocks[axis] = -(-shape[axis] // block) if block else 1
    weights = {"w": levels(bits, *shape), "s": scales(*blocks).astype(dtype)}
    weights |= {"z": levels(bits, *blocks, seed=1)} if zeros else {}
    for name in weights.keys() - "s":
        x = weights[name]
        if kind == "bytes":
            weights[name] = pack_bits(x, bits)
        else:
            signed = x.astype(int) - (0 if kind.startswith("u") else 2 ** (bits - 1))
            weights[name] = signed.astype(getattr(ml_dtypes, kind, kind))
    return weights


@pytest.mark.parametrize(
    ("kind", "shape", "gathered", "axis", "block", "options"),
    [
        ("bytes", (12, 64), 0, 1, 32, {}),
        ("bytes", (12, 80), 0, 1, 32, {"dtype": "f2"}),
        ("bytes", (12, 96), 0, -1, 32, {"zeros": True}),
        ("bytes", (12, 40), 0, 1, 16, {"bits": 8, "zeros": True}),
        ("bytes", (12, 64), 0, 1, 16, {"bits": 2}),
        ("bytes", (12, 2, 32), 0, 2, 16, {"zeros": True}),
        ("bytes", (12, 40), 0, 1, 2**30, {}),
        ("int4", (12, 70), 0, 1, 2**30, {}),
        ("int4", (13, 41), 0, 1, 32, {"zeros": True}),
        ("uint4", (12, 64), 0, 1, 32, {}),
        ("uint4", (64, 12), 1, 0, 32, {"zeros": True}),
        ("uint4", (40, 12), 0, 0, 16, {"zeros": True}),
        ("int4", (2, 12, 32), -2, 2, 16, {}),
        ("float8_e4m3fn", (12, 32), 0, 1, 0, {}),
        ("float4_e2m1fn", (12, 32), 0, 1, 16, {"bits": 3}),
    ],
    ids=str,
)
def test_gather(kind, shape, gathered, axis, block, options, tmp_path):
    weights = table(kind, shape, axis, block, **options)
    bits = options.get("bits", 4) if kind == "bytes" else 4
    attributes = f"gather_axis={gathered}, quantize_axis={axis}, block_size={block}, bits={bits}"
    result = "float16" if "dtype" in options else "float"
    text = f"""(int32[N,T] i) => ({result}[] y) {{
        y = ms.GatherBlockQuantized<{attributes}>(w, i, s{", z" * ("z" in weights)}) }}"""
    indices = np.int32([[0, 11, -1, -12], [5, 40, -41, 3]])
    assert_right(model(text, **weights), tmp_path, [{"i": indices}])


@pytest.mark.parametrize(
    ("kind", "axis", "block", "options", "formats"),
    [
        ("int4", 0, 32, {}, "q4_0"),
        ("int4", 1, 32, {"dtype": "f2"}, "q4_0"),
        ("uint4", 0, 32, {"zeros": True}, "q4_0 f32"),
        ("uint4", 1, 64, {}, "q4_0 f32"),
        ("int4", 0, 16, {"zeros": True}, "u8 f32 u8"),
        ("int8", 0, 32, {"bits": 8}, "u8 f32"),
    ],
    ids=str,
)
@pytest.mark.parametrize("optimize", [True, False])
def test_dequantize_linear(kind, axis, block, options, formats, optimize, tmp_path):
    weights = table(kind, (48, 90) if axis else (90, 48), axis, block, **options)
    real = "float16" if "dtype" in options else "float"
    text = f"""({real}[N,90] x) => ({real}[] y) {{
        d = DequantizeLinear<axis={axis}, block_size={block}>({", ".join(weights)})
        y = {"Gemm<transB=1>" if axis else "MatMul"}(x, d) }}"""
    loaded = assert_right(model(text, **weights), tmp_path, optimize=optimize)
    assert [name for name, _ in stored(loaded)] == formats.split()
