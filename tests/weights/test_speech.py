"""The speech guide's loop gets the same tokens in tract as onnxruntime gives without a cache."""

import re
from pathlib import Path

import numpy as np
import onnx

from tests.cli.conftest import COMMANDS
from tests.consumers import in_child, in_onnxruntime, needs
from tests.frontends.onnx.support import model, noise

PAGE = Path(__file__).parents[2] / "docs" / "speech.md"
PROMPT, LIMIT, NO_TOKEN = [3, 14, 15], 14, -1
CACHES = [f"0.{side}.{part}" for side in ("decoder", "encoder") for part in ("key", "value")]


def encoder():
    text = """(float[B,5,12] input_features) => (float[B,6,8] last_hidden_state) {
        c = Conv<strides=[2], pads=[1,1]>(input_features, w)  g = Gelu(c)
        last_hidden_state = Transpose<perm=[0,2,1]>(g) }"""
    return model(text, w=noise(8, 5, 3) / 3)


def heads(name, source, weight):
    """Return the nodes that project `source` and split it into two heads."""
    return f"""{name}_all = MatMul({source}, {weight})  {name}_split = Reshape({name}_all, two)
        {name} = Transpose<perm=[0,2,1,3]>({name}_split) """


def branch(is_cached):
    """Return one branch of the merged decoder. Only the first computes the encoder's cache."""
    past = [f'"past_key_values.{name}"' for name in CACHES]
    nodes = f"""length = Shape<start=1>(input_ids)  e = Gather(table, input_ids)
        start = {f"Shape<start=2, end=3>({past[0]})" if is_cached else "Identity(zero)"}
        stop = Add(start, length)  p = Slice(positions, start, stop)  x = Add(e, p)"""
    nodes += " " + heads("q", "x", "wq")
    if is_cached:
        nodes += heads("new_k", "x", "wk") + heads("new_v", "x", "wv")
        nodes += f"""k = Concat<axis=2>({past[0]}, new_k)  v = Concat<axis=2>({past[1]}, new_v)
            own = Attention(q, k, v)  heard = Attention(own, {past[2]}, {past[3]})
            ek = Constant<value = float[0,2,1,4] {{}}>()
            ev = Constant<value = float[0,2,1,4] {{}}>()"""
    else:
        nodes += heads("k", "x", "wk") + heads("v", "x", "wv")
        nodes += heads("ek", "encoder_hidden_states", "wk")
        nodes += heads("ev", "encoder_hidden_states", "wv")
        nodes += "own = Attention<is_causal=1>(q, k, v)  heard = Attention(own, ek, ev)"
    return f"""branch () => (float[] y, float[] k, float[] v, float[] ek, float[] ev) {{ {nodes}
        both = Add(own, heard)  moved = Transpose<perm=[0,2,1,3]>(both)  h = Reshape(moved, flat)
        sum = Add(h, x)  y = MatMul(sum, head) }}"""


def decoder():
    """Return a decoder with the inputs, outputs and branches of optimum's merged export."""
    past = [f'float[B,2,{"E" if "encoder" in x else "P"},4] "past_key_values.{x}"' for x in CACHES]
    present = [f'"present.{name}"' for name in CACHES]
    text = f"""(int64[B,S] input_ids, float[B,E,8] encoder_hidden_states, {", ".join(past)},
        bool[1] use_cache_branch) => (float[] logits, float[] {", float[] ".join(present)}) {{
        logits, {", ".join(present)} = If<then_branch = {branch(True)},
            else_branch = {branch(False)}>(use_cache_branch) }}"""
    weights = {name: noise(8, 8, seed=ord(name[1])) / 2 for name in ("wq", "wk", "wv")}
    weights |= {"table": noise(40, 8), "positions": noise(LIMIT, 8), "head": noise(8, 40)}
    return model(text, opset=23, two=[0, 0, 2, 4], flat=[0, 0, 8], zero=[0], **weights)


def without_a_cache(features):
    ((sound,),) = in_onnxruntime(encoder(), [{"input_features": features}])
    feed = {f"past_key_values.{name}": noise(1, 2, 0, 4) for name in CACHES}
    feed |= {"encoder_hidden_states": sound, "use_cache_branch": np.array([False])}
    source, tokens = decoder(), [*PROMPT]
    while len(tokens) < LIMIT:
        ((logits, *_),) = in_onnxruntime(source, [feed | {"input_ids": np.int64([tokens])}])
        tokens.append(int(logits[0, -1].argmax()))
    return tokens[len(PROMPT) :]


def _transcribed(folder, features, end):
    (code,) = re.findall(r"(?ms)^```python\n(.*?)^```", PAGE.read_text("utf-8"))
    exec(code, names := {"__name__": "example"})
    return names["transcribe"](folder, features, PROMPT, end, LIMIT)


@needs("tract")
def test_the_loop_in_the_manual(tmp_path):
    export, converted = tmp_path / "whisper", str(tmp_path / "whisper-nnef")
    export.mkdir()
    onnx.save(encoder(), export / "encoder_model.onnx")
    onnx.save(decoder(), export / "decoder_model_merged.onnx")
    assert COMMANDS["onnx2nnef"].main([str(export), converted]) == 0

    features = noise(1, 5, 12)
    tokens = without_a_cache(features)
    assert len(set(tokens)) > 2 and tokens != without_a_cache(-features)
    assert in_child(_transcribed, converted, features, NO_TOKEN) == tokens
    end = tokens[-1]
    assert in_child(_transcribed, converted, features, end) == tokens[: tokens.index(end)]
