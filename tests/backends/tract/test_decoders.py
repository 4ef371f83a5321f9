"""A decoder's cache is never repeated, and tract's transforms find their patterns in it."""

import numpy as np
import pytest

import nnef_io
from tests.consumers import assert_agree, in_child, in_onnxruntime, needs
from tests.frontends.onnx.support import assert_converts, model, noise, samples_for

INTERFACE = """(float[B,2,P,8] old_k, float[B,2,P,8] old_v, float[B,4,S,8] q, float[B,2,S,8] k,
    float[B,2,S,8] v, float[B,S,4] cos, float[B,S,4] sin)
    => (float[] y, float[] all_k, float[] all_v)"""
ROTATED = "rq = RotaryEmbedding(q, cos, sin)  rk = RotaryEmbedding(k, cos, sin)"
REPEATED = """{0}1 = Unsqueeze(all_{0}, two)  {0}2 = Expand({0}1, twice)
    {0}3 = Shape<start=2>(all_{0})  {0}4 = Concat<axis=0>(heads, {0}3)
    {0}5 = Reshape({0}2, {0}4)"""
BODIES = {
    "fused": "y, all_k, all_v = Attention(rq, rk, v, , old_k, old_v)",
    "spelled out": f"""all_k = Concat<axis=2>(old_k, rk)  all_v = Concat<axis=2>(old_v, v)
        {REPEATED.format("k")}  {REPEATED.format("v")}  kt = Transpose<perm=[0,1,3,2]>(k5)
        a = Mul(rq, root)  b = Mul(kt, root)  s = MatMul(a, b)
        p = Softmax(s)  y = MatMul(p, v5)""",
}
CONSTANTS = {"two": [2], "twice": [1, 1, 2, 1, 1], "heads": [0, 4], "root": np.float32(0.6)}


def decoder(name):
    return model(f"{INTERFACE} {{ {ROTATED} {BODIES[name]} }}", opset=23, **CONSTANTS)


def _transformed(path, steps):
    import tract

    loaded = tract.nnef().load(path)
    loaded.transform("transformers_detect_all")
    tract.nnef().with_tract_transformers().write_model_to_dir(loaded, f"{path}.found")
    state = loaded.into_runnable().spawn_state()
    return [[y.to_numpy() for y in state.run(step)] for step in steps]


@pytest.mark.parametrize("name", BODIES)
def test_the_cache_is_not_repeated(name, tmp_path):
    source = decoder(name)
    sizes = [{"B": 1, "S": 3, "P": 0}, {"B": 2, "S": 1, "P": 5}]
    loaded = assert_converts(source, tmp_path, samples_for(source, sizes))
    assert "Expand" not in [node.op_type for node in loaded.to_onnx().graph.node]


@needs("tract")
@pytest.mark.parametrize("name", BODIES)
def test_tract_finds_the_caches_and_the_rotations(name, tmp_path):
    source, cache, expected = decoder(name), [noise(1, 2, 0, 8)] * 2, []
    samples = samples_for(source, [{"B": 1, "S": steps, "P": 0} for steps in (3, 1)])
    for sample in samples:
        ((y, *cache),) = in_onnxruntime(source, [sample | {"old_k": cache[0], "old_v": cache[1]}])
        expected.append([y])
    nnef_io.convert(source, tmp_path / "m")
    steps = [list(sample.values())[2:] for sample in samples]
    assert_agree(in_child(_transformed, str(tmp_path / "m"), steps), expected)
    assert (tmp_path / "m.found/graph.nnef").read_text().count("transformers_apply_rope(") == 2
