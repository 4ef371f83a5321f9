import numpy as np
import pytest

import nnef_io
from tests.consumers import ConsumerError, assert_agree, in_onnxruntime, in_tract, needs
from tests.frontends.onnx.control_flow import BRANCHES, LOOPS, SEQUENCES, choice, graph, loop
from tests.frontends.onnx.support import assert_converts, model, noise, samples_for

STEP = "body = b (int64 i, bool go, float[N,3] h) => (bool more, float[N,3] g, float[N,3] seen)"
GRAPHS = {
    "a loop over a symbolic count": f"""(float[N,3] x, float[T] t) => (float[] y, float[] all) {{
        n = Size(t)  y, all = Loop<{STEP} {{
            more = Identity(go)  f = CastLike(i, h)  g = Add(h, f)
            seen = Tanh(g) }}>(n, , x) }}""",
    "a loop that ends early": f"""(float[N,3] x) => (float[] y, float[] all) {{
        n = Constant<value_int=20>()  on = Constant<value=bool {{1}}>()
        y, all = Loop<{STEP} {{
            a = Abs(h)  g = Add(a, a)  seen = Neg(g)  top = ReduceMax<keepdims=0>(g)
            most = Constant<value_float=50.0>()  more = Less(top, most) }}>(n, on, x) }}""",
    "branches that shadow nothing of each other": """(float[N,3] x) => (float[] y) {
        s = ReduceSum<keepdims=0>(x)  zero = Constant<value_float=0.0>()  c = Less(s, zero)
        y = If<then_branch = t () => (float[] r) { v = Exp(x)  r = Neg(v) },
               else_branch = e () => (float[] r) { v = Relu(x)  r = Add(v, s) }>(c) }""",
    "a scan backwards along the last axis": """(float[N,T] x) => (float[] y, float[] all) {
        one = Constant<value_ints=[1]>()  s = ReduceMax<keepdims=0>(x, one)
        y, all = Scan<num_scan_inputs=1, scan_input_axes=[-1], scan_input_directions=[1],
            scan_output_axes=[1], body = b (float[N] h, float[N] v) => (float[N] g, float[N] o) {
                g = Sub(v, h)  o = Mul(g, s) }>(s, x) }""",
}


@pytest.mark.parametrize("name", GRAPHS)
def test_round_trip(name, tmp_path):
    assert_converts(model(GRAPHS[name]), tmp_path)


KINDS = BRANCHES | LOOPS | SEQUENCES
EDGES = [{"N": n, "T": t} for n, t in [(3, 5), (1, 1), (2, 2), (6, 3), (0, 2)]]
NEED_A_ROW = ("a convolution", "a scan", "one step", "uneven", "no bound")  # in onnxruntime


@pytest.mark.parametrize("name", KINDS)
def test_at_edge_sizes(name, tmp_path):
    source = model(KINDS[name])
    samples = samples_for(source, EDGES[:-1] if name.startswith(NEED_A_ROW) else EDGES)
    assert_converts(source, tmp_path, samples)


def refusal(source, **options):
    with pytest.raises(nnef_io.NnefError) as caught:
        nnef_io.convert(source, **options)
    return caught.value


SQUEEZED = "single = Equal(n, one)  h = " + choice(
    "single", "p = Squeeze(x, first)", "q = Identity(x)"
)


@needs("tract")
def test_the_declared_rank_picks_a_branch_and_the_other_fails(tmp_path):
    source = model(graph("", "float[T] y", f"{SQUEEZED}  y = Neg(h)"))
    assert_converts(source, tmp_path, samples_for(source, [{"N": 1, "T": 3}]))
    assert any("different ranks" in note for note in nnef_io.convert(source).notes)
    with pytest.raises(ConsumerError):
        in_tract(tmp_path / "model.nnef.tar", [{"x": noise(2, 3)}])


RANK_GROWS = loop('k, "", x', "float[] h", "float[] g", "g = Unsqueeze(h, first)")


@pytest.mark.parametrize(
    ("text", "advice", "options"),
    [
        (graph("", "y", f"{SQUEEZED}  y = Neg(h)"), "'N': SIZE", {"symbols": {"N": 2}}),
        (graph(", int64 k", "y", f"y = {RANK_GROWS}"), "k:i64=VALUE", {"inputs": ["k:i64=2"]}),
    ],
)
def test_advice_works_when_it_is_followed(text, advice, options):
    source, x = model(text), noise(2, 3)
    assert advice in str(refusal(source))
    (y,) = nnef_io.convert(source, **options).run({"x": x}).values()
    pinned = {"k": np.array(2)} if "inputs" in options else {}
    assert_agree([[y]], in_onnxruntime(source, [{"x": x, **pinned}]))


def test_a_merged_decoder_takes_its_first_step_and_names_the_flag(tmp_path):
    branches = choice("use_cache_branch", "p = Neg(cache)", "q = MatMul(states, w)")
    text = f"""(float[N,T,256] states, float[N,T,256] cache, bool[1] use_cache_branch)
        => (float[] y) {{ y = {branches} }}"""
    source = model(text, w=noise(256, 256))
    samples = [
        {"states": noise(2, 3, 256), "cache": noise(2, n, 256), "use_cache_branch": np.bool_([n])}
        for n in (0, 3)
    ]
    assert_converts(source, tmp_path, samples)
    assert any("use_cache_branch:1,bool=VALUE" in x for x in nnef_io.convert(source).notes)
    pinned = nnef_io.convert(source, inputs=["use_cache_branch:1,bool=0"])
    assert not any("branches" in note for note in pinned.notes)


def function(name, ends, nodes):
    return f'<domain: "custom", opset_import: ["" : 21, "custom" : 1]> {name} {ends} {{ {nodes} }}'


def test_a_call_may_lack_inputs_and_have_spare_attributes(tmp_path):
    clipped = choice("c", "p = Clip(u, low, high)", "q = Neg<__note=1>(u)")
    text = graph("", "float[] y", "c = Less(n, t)  y = custom.F<spare=1>(x, c, half)")
    functions = function("F", "(u, c, low, high) => (v)", f"v = {clipped}")
    assert_converts(model(text, functions=functions), tmp_path)


def test_functions_that_double_are_refused():
    bodies = ["v = Tanh(u)", *(f"w = custom.F{i}(u)  v = custom.F{i}(w)" for i in range(30))]
    functions = (function(f"F{i}", "(u) => (v)", body) for i, body in enumerate(bodies))
    source = model("(float[N] x) => (y) { y = custom.F30(x) }", functions=" ".join(functions))
    assert "250,000 more nodes" in str(refusal(source))


def nested(depth, nodes):
    for i in range(1, depth + 1):
        ends = f"(int64 i{i}, bool c{i}, float[] s{i}) => (bool c{i}, float[] r{i - 1})"
        nodes = f"r{i} = Loop<body = b {ends} {{ {nodes} }}>(n, , s{i + 1})"
    return model(f"(float[N] s{depth + 1}) => (float[] r{depth}) <int64 n = {{2}}> {{ {nodes} }}")


def test_loops_nest_as_deeply_as_they_can_be_read(tmp_path):
    nnef_io.convert(nested(15, "r0 = Tanh(s1)"), tmp_path / "m.nnef")
    assert [*nnef_io.load_nnef(tmp_path / "m.nnef").outputs] == ["r15"]
    assert "more than 16 deep" in str(refusal(nested(20, "r0 = Tanh(s1)")))


def test_loops_that_unroll_inside_each_other_are_refused(monkeypatch):
    monkeypatch.setattr("nnef_io.frontends.onnx.budget._MOST_PASSES", 300)
    source = nested(25, "top = ReduceMax(s1)  r0 = Concat<axis=0>(s1, top)")
    assert "300 times" in str(refusal(source))


def test_a_long_sequence_is_one_tensor():
    text = """(float[1000000000] x) => (y) {
        items = SplitToSequence(x)  y = ConcatFromSequence<axis=0>(items) }"""
    assert len(str(nnef_io.convert(model(text)).document)) < 5000


@pytest.mark.parametrize("direction", ["forward", "reverse", "bidirectional"])
@pytest.mark.parametrize(("operator", "gates"), [("RNN", 1), ("GRU", 3), ("LSTM", 4)])
def test_recurrences_honour_lengths_and_keep_no_state(operator, gates, direction, tmp_path):
    ways = 1 + (direction == "bidirectional")
    text = f"""(float[T,N,3] x, int32[N] n) => (float[] y, float[] h) {{
        y, h = {operator}<hidden_size=2, direction="{direction}", clip=1.5>(x, w, r, b, n) }}"""
    sizes = {"w": (gates * 2, 3), "r": (gates * 2, 2), "b": (gates * 4,)}
    source = model(text, **{name: noise(ways, *shape) for name, shape in sizes.items()})
    samples = samples_for(source)
    for sample in samples:
        steps, batch, _ = sample["x"].shape
        sample["n"] = steps - 2 * np.arange(batch, dtype=np.int32)
    assert_converts(source, tmp_path, samples + samples[-1:])


@needs("tract")
def test_a_branch_relies_on_the_length_that_it_needs_and_checks_it(tmp_path):
    source = model(
        """(float[1,1,T] x, bool c) => (float[] y) {
            y = If<then_branch = t () => (float[] r) {
                    v = Conv<strides=[4]>(x, w)  s = Slice(v, start, end, last)
                    r = ReduceSum(s) },
                else_branch = e () => (float[] r) { r = ReduceMax(x) }>(c) }""",
        w=noise(1, 1, 8),
        start=[0],
        end=[2**63 - 1],
        last=[2],
    )
    text = nnef_io.format_nnef(nnef_io.convert(source, tmp_path / "m").document)
    assert not any("min(" in line for line in text.splitlines() if "slice(" in line)
    cases = [(8, True), (21, True), (3, False), (21, False), (7, True)]
    *valid, short = [{"x": noise(1, 1, length), "c": np.array(c)} for length, c in cases]
    assert_agree(in_tract(tmp_path / "m", valid), in_onnxruntime(source, valid))
    with pytest.raises(ConsumerError):
        in_tract(tmp_path / "m", [short])


def test_an_untaken_branch_runs_at_small_sizes_and_shares_its_last_matmul(tmp_path):
    source = model(
        """(float[N,T,256] x, float[N,S,256] cache, bool first) => (float[] y) { y = If(first) <
        then_branch = a () => (p) { h = MatMul(x, w) u = Transpose(table) p = MatMul(h, u) },
        else_branch = b () => (q) { v = Transpose(table) q = MatMul(cache, v) }> }""",
        w=noise(256, 256) / 16,
        table=noise(5, 256),
    )
    samples = [
        {"x": noise(2, steps, 256), "cache": noise(2, 3, 256), "first": np.array(first)}
        for steps in (0, 7)
        for first in (True, False)
    ]
    types = assert_converts(source, tmp_path, samples).types
    assert "T" not in map(str, types["h"].shape)
    assert {"p", "q"}.isdisjoint(types)
