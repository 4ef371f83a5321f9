import numpy as np
import pytest

from tests.conversion.support import assert_converts, model, noise, samples_for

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
