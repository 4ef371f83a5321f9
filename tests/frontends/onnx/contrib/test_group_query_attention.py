import numpy as np
import pytest

import nnef_io
from tests.consumers import in_onnxruntime
from tests.frontends.onnx.contrib.support import Fed, assert_right, given, node, samples_of, whole
from tests.frontends.onnx.support import assert_converts, model, noise, samples_for

COS, SIN = np.cos(noise(12, 8)), np.sin(noise(12, 8))
STEPS = [
    {"B": 2, "S": 6, "P": 0, "L": 6, "last": [5, 1]},  # a prompt, padded on the right
    {"B": 1, "S": 2, "P": 7, "L": 5, "last": [4]},  # a cache of fixed capacity
    {"B": 1, "S": 3, "P": 2, "L": 5, "last": [4]},
    {"B": 2, "S": 1, "P": 6, "L": 7, "last": [6, 2]},
]


def attention(*extra, packed=False, width=16, past="P", added="S", dtype="f4", **attributes):
    """Four heads of queries and two of keys. `width` is the one that the cache declares."""
    new = [Fed("B", "S", 64, dtype=dtype), *[Fed("B", added, 32, dtype=dtype)] * 2]
    return node(
        "GroupQueryAttention",
        *([Fed("B", "S", 128, dtype=dtype), None, None] if packed else new),
        *[past and Fed("B", 2, past, width, dtype=dtype)] * 2,
        given("last", "B"),
        given("L"),
        *extra,
        **{"outputs": 3, "num_heads": 4, "kv_num_heads": 2} | attributes,
    )


BIAS = Fed(1, 4, "S", "L")
CASES = {
    "scaled and capped": attention(scale=0.7, softcap=1.5),
    "packed, rotary, of a symbolic width": attention(COS, SIN, packed=True, width="D", do_rotary=1),
    "interleaved, at given positions": attention(
        COS, SIN, whole(0, 5, "B", "S", dtype="i8"), do_rotary=1, rotary_interleaved=1
    ),
    "windowed": attention(local_window_size=3),
    "not causal": attention(causal=0),
    "smooth, with its weights": attention(smooth_softmax=1, qk_output=2, outputs=4),
    "biased, with its scores": attention(None, None, None, BIAS, qk_output=1, outputs=4),
    "sinks": attention(None, None, None, None, noise(4)),
    "half": attention(COS.astype("f2"), SIN.astype("f2"), do_rotary=1, dtype="f2"),
}


@pytest.mark.parametrize("name", CASES)
def test_group_query_attention(name, tmp_path):
    assert_right(CASES[name], [{**x, "D": 16} for x in STEPS], tmp_path, pinned=["in6"])


def test_without_a_cache(tmp_path):
    assert_right(attention(COS, SIN, past=None, do_rotary=1), STEPS[:1], tmp_path, pinned=["in6"])


def test_a_cache_without_padding_is_a_concat(tmp_path):
    source = model(
        """(float[N,T,32] q, float[N,T,16] k, float[N,1,P,16] past) => (float[] y, float[] keys) {
        a = Shape<start=2, end=3>(past)  b = Shape<start=1, end=2>(q)  n = Add(a, b)
        total = Cast<to=6>(n)  last = Sub(total, one)  rows = Shape<end=1>(q)
        each = Expand(last, rows)  y, keys, values = com.microsoft.GroupQueryAttention
        <num_heads=2, kv_num_heads=1>(q, k, k, past, past, each, total) }""",
        one=np.int32(1),
    )
    source.opset_import.add(domain="com.microsoft", version=1)
    sizes = [{"N": 2, "T": 3, "P": 0}, {"N": 2, "T": 1, "P": 3}]
    assert_converts(source, tmp_path, samples_for(source, sizes))
    nodes = nnef_io.convert(source, output_nodes=["keys"]).to_onnx().graph.node
    assert "last" not in {name for node in nodes for name in node.input}
    assert "Concat" in [node.op_type for node in nodes]


def test_on_the_cache_of_another_layer(tmp_path):
    case = attention(COS, SIN, added=0, do_rotary=1)
    assert_converts(
        case[0], tmp_path, samples_of(case, [{"B": 1, "S": 2, "P": 5, "L": 5, "last": [4]}])
    )


def test_queries_and_keys_are_normalized(tmp_path):
    """onnxruntime does that only on a GPU, so its inputs are normalized here."""
    gains = {"in0": (noise(16), 0.5), "in1": (noise(16, seed=1), 0.25)}

    def reference(sample):
        sample = dict(sample)
        for name, (gain, epsilon) in gains.items():
            x = sample[name].reshape(-1, 16)
            x = x / np.sqrt((x * x).mean(1, keepdims=True) + epsilon) * gain
            sample[name] = x.reshape(sample[name].shape)
        return in_onnxruntime(attention()[0], [sample])[0]

    weights = [gain for gain, _ in gains.values()]
    case = attention(*[None] * 7, *weights, qk_norm_epsilon=0.5, k_norm_epsilon=0.25)
    assert_right(case, STEPS, tmp_path, reference, pinned=["in6"])


def test_a_mask_of_another_length_fails():
    (sample,) = samples_of(attention(), [{"B": 1, "S": 1, "P": 2, "L": 5, "last": [4]}])
    with pytest.raises(nnef_io.RunError):
        nnef_io.convert(attention()[0]).run(sample)


@pytest.mark.parametrize(
    ("name", "case"),
    {
        "sliding_window_cache": attention(sliding_window_cache=1, local_window_size=2),
        "k_quant_type": attention(k_quant_type="PER_TENSOR"),
        "v_scale": attention(*[None] * 6, np.float32([1])),
        "query_seqlens": attention(*[None] * 9, np.int32([1])),
    }.items(),
)
def test_what_is_not_honoured_is_refused_by_name(name, case):
    with pytest.raises(nnef_io.ConversionError, match=name):
        nnef_io.convert(case[0])


EACH, FIRST = whole(0, 11, "B", "S", dtype="i8"), whole(0, 5, 1, dtype="i8")
ROTATIONS = {
    "merged heads": (Fed("B", "S", 48), EACH, {}),
    "from a position on": (Fed("B", 3, "S", 16), FIRST, {"interleaved": 1}),
    "a part": (Fed("B", "S", 48), EACH, {"num_heads": 2, "rotary_embedding_dim": 16}),
    "a part of the tables": (
        Fed("B", 2, "S", 16),
        EACH,
        {"num_heads": 2, "rotary_embedding_dim": 8},
    ),
    "packed": (Fed("B", "S", 48), EACH, {"is_packed_batching": 1, "scale": 1.0}),
}


@pytest.mark.parametrize("name", ROTATIONS)
def test_rotary_embedding(name, tmp_path):
    x, positions, attributes = ROTATIONS[name]
    assert_right(node("RotaryEmbedding", x, positions, COS, SIN, **attributes), STEPS, tmp_path)


def test_no_width_need_be_fixed(tmp_path):
    cache = Fed("B", 1, "P", "D")
    inputs = Fed("B", "S", "X"), None, None, cache, cache, given("last", "B"), given("L")
    case = node("GroupQueryAttention", *inputs, num_heads=2, kv_num_heads=1, outputs=3)
    assert_right(case, [{**x, "X": 32, "D": 8} for x in STEPS], tmp_path, pinned=["in6"])
