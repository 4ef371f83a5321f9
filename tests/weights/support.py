"""Builds models with block-quantized weights, and looks at how a file stores them."""

import struct

import numpy as np
import onnx
from onnx import numpy_helper

import nnef_io
from nnef_io.weights.packed import pack_bits
from tests.consumers import assert_agree, has, in_khronos, in_onnxruntime
from tests.frontends.onnx.support import assert_converts, noise, samples_for

SIZES = [{"N": 1, "T": 1}, {"N": 2, "T": 5}]


def model(text, **weights):
    """As in the tests of conversion, and `ms.` stands for onnxruntime's domain."""
    head = '<ir_version: 11, opset_import: ["" : 23, "com.microsoft" : 1]>'
    parsed = onnx.parser.parse_model(f"{head} g {text.replace('ms.', 'com.microsoft.')}")
    arrays = (numpy_helper.from_array(np.asarray(x), name) for name, x in weights.items())
    parsed.graph.initializer.extend(arrays)
    return parsed


def levels(bits, *shape, seed=0):
    return np.random.default_rng([seed, *shape]).integers(0, 2**bits, shape, np.uint8)


def scales(*shape, exact=True):
    """With `exact`, float16 holds them."""
    drawn = (1.5 + noise(*shape).clip(-1, 1)) * np.sign(noise(*shape, seed=1)) / 64
    return drawn.astype("f2").astype("f4") if exact else drawn


def n_bits(K=64, N=40, bits=4, block=32, zeros=None, exact=True, gain=1, dtype="f4"):
    """The attributes of a MatMulNBits as text, and its weights `w`, `s` and `z`."""
    blocks = -(-K // block)
    weights = {
        "w": levels(8, N, blocks, block * bits // 8),
        "s": (scales(N, blocks, exact=exact) * gain).astype(dtype),
    }
    if zeros == "packed":
        weights["z"] = pack_bits(levels(bits, N, blocks), bits)
    elif zeros == "float":
        weights["z"] = (noise(N, blocks) + 2 ** (bits - 1)).astype(dtype)
    return f"ms.MatMulNBits<K={K}, N={N}, bits={bits}, block_size={block}>", weights


def assert_right(source, folder, samples=None, expected=None, **options):
    """In both consumers, in `Model.run` and on the way back. Gives the model for tract."""
    samples = samples or samples_for(source, SIZES)
    expected = expected or in_onnxruntime(source, samples)
    loaded = assert_converts(source, folder, samples, expected, **options)
    if has("nnef"):
        last = samples[-1]
        specs = {name: ",".join(map(str, x.shape)) for name, x in last.items() if x.ndim}
        nnef_io.convert(source, folder / "strict", target="khronos", inputs=specs, **options)
        kinds = {"f": "f4", "b": "?", "i": "i8", "u": "i8"}
        fed = {name: x.astype(kinds[x.dtype.kind]) for name, x in last.items()}
        assert_agree(in_khronos(folder / "strict", [fed]), expected[-1:], typed=False)
    return loaded


def stored(converted):
    """The format and the bytes of each tensor file that is not tiny, from the largest."""
    formats = {(0x3040, 2**32 - 1): "q4_0", (0, 16): "f16", (0, 32): "f32", (1, 8): "u8"}
    found = []
    for path, blob in converted.members():
        if path.endswith(".dat") and blob.size > 256 and not path.startswith(("int", "nf4", "fp4")):
            bits, code = struct.unpack_from("<IH", blob.head(128), 44)
            found.append((formats.get((code, bits), "other"), blob.size - 128))
    return sorted(found, key=lambda entry: -entry[1])
