"""The manual's loop generates from a tiny language model what it does without a cache."""

import re
from pathlib import Path

import numpy as np
import pytest

import nnef_io
from tests.consumers import in_child, in_onnxruntime, needs
from tests.frontends.onnx.support import noise
from tests.weights.support import model, n_bits

PAGE = Path(__file__).parents[2] / "docs" / "language-models.md"
PROMPT, COUNT = [3, 14, 15, 9], 8

INTERFACE = """(int64[B,S] input_ids, int64[B,T] attention_mask, POSITIONS
    float[B,2,P,16] "past_key_values.0.key", float[B,2,P,16] "past_key_values.0.value")
    => (float[] logits, float[] "present.0.key", float[] "present.0.value")"""
PAST = '"past_key_values.0.key", "past_key_values.0.value"'
PRESENT = '"present.0.key", "present.0.value"'
ANGLES = np.arange(32, dtype="f4")[:, None] * 0.7 ** np.arange(8, dtype="f4")
SHARED = {"cos": np.cos(ANGLES), "sin": np.sin(ANGLES), "one": [1]}
SHARED |= {
    name: noise(64, n, seed=ord(name[1])) / 4 for name, n in [("wq", 64), ("wk", 32), ("wv", 32)]
}
PROJECTIONS = "q = MatMul(e, wq)  k = MatMul(e, wk)  v = MatMul(e, wv)"


def exported():
    """In standard operators, with positions as an input."""
    body = f"""e = Gather(table, input_ids)  {PROJECTIONS}
        rq = RotaryEmbedding<num_heads=4>(q, cos, sin, position_ids)
        rk = RotaryEmbedding<num_heads=2>(k, cos, sin, position_ids)
        a, {PRESENT} = Attention<q_num_heads=4, kv_num_heads=2, is_causal=1>(rq, rk, v, , {PAST})
        logits = MatMul(a, head)"""
    ends = INTERFACE.replace("POSITIONS", "int64[B,S] position_ids,")
    return model(f"{ends} {{ {body} }}", table=noise(40, 64), head=noise(40, 64).T, **SHARED)


def built():
    """As onnxruntime's model builder writes it, in 4 bits."""
    call, weights = n_bits(gain=8)
    body = f"""table = Reshape(w, rows)
        e = ms.GatherBlockQuantized<block_size=32>(table, input_ids, s)  {PROJECTIONS}
        count = ReduceSum<keepdims=0>(attention_mask, one)  last = Sub(count, one)
        lengths = Cast<to=6>(last)
        width = Shape<start=1>(attention_mask)  total = Cast<to=6>(width)
        a, {PRESENT} = ms.GroupQueryAttention<num_heads=4, kv_num_heads=2, do_rotary=1>(
            q, k, v, {PAST}, lengths, total, cos, sin)
        logits = {call}(a, w, s)"""
    ends = INTERFACE.replace("POSITIONS", "")
    return model(f"{ends} {{ {body} }}", rows=[40, 32], **weights, **SHARED)


def _generated(path):
    (code,) = re.findall(r"(?ms)^```python\n(.*?)^```", PAGE.read_text("utf-8"))
    exec(code, names := {"__name__": "example"})
    return list(names["generate"](path, PROMPT, COUNT))


@needs("tract")
@pytest.mark.parametrize(("build", "weights"), [(exported, None), (exported, "f16"), (built, None)])
def test_the_loop_in_the_manual(build, weights, tmp_path):
    source, tokens = build(), [*PROMPT]
    for _ in range(COUNT):
        given = {"input_ids": [tokens], "position_ids": [range(len(tokens))]}
        given["attention_mask"] = [[1] * len(tokens)]
        empty = noise(1, 2, 0, 16)
        feed = {x.name: np.array(given.get(x.name, empty)) for x in source.graph.input}
        tokens.append(int(in_onnxruntime(source, [feed])[0][0][0, -1].argmax()))
    assert len(set(tokens[len(PROMPT) :])) > 2
    nnef_io.convert(source, tmp_path / "m.nnef.tar", weights=weights)
    assert in_child(_generated, str(tmp_path / "m.nnef.tar")) == tokens[len(PROMPT) :]
