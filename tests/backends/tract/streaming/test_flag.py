"""What `stream` writes, refuses and checks, and what our guards leave pulsable without it."""

import numpy as np
import pytest

import nnef_io
from nnef_io.advice import options_in
from tests.backends.tract.streaming.support import assert_pulses, assert_streams, signal
from tests.consumers import ConsumerError, assert_agree, in_onnxruntime, in_tract, needs
from tests.frontends.onnx.support import FIXTURES, model, noise

pytestmark = needs("tract")
NUMBERS = {"zero": 0, "one": 1, "two": 2, "three": 3, "end": 2**62}
WEIGHTS = {f"{name}_": np.int64([n]) for name, n in NUMBERS.items()}
WEIGHTS |= {name: np.int64(n) for name, n in NUMBERS.items()}
WEIGHTS |= {
    "taps": noise(2, 2, 3),
    "gates": noise(2, 6, 2),
    "gate": noise(1, 6, 2),
    "table": noise(1, 2, 500),
    "pads": np.int64([0, 0, 2, 0, 0, 0]),
    "stacked": np.int64([1, 2, -1, 3]),
    "rows": np.int64([2, -1, 2]),
    "flat": np.int64([-1]),
    "half": np.float32([1, 1, 1.5]),
    "twice": np.float32([1, 1, 2]),
    "floor": np.float32(-np.inf),
    "finite": np.float32(-1e9),
    "small": np.float32(1e-9),
}
POSITIONS = "n = Shape<start=2>(x)  t = Squeeze(n)  p = Range(zero, t, one)"
ATTENTION = """c = Unsqueeze(q, one_)  d = Sub(c, q)  past = GreaterOrEqual(d, zero)
    near = Less(d, two)  band = And(past, near)  v = Transpose<perm=[0,2,1]>(x)  s = MatMul(v, x)
    m = Where(MASK, s, floor)  w = Softmax(m)  y = MatMul(w, v)"""
STREAMED = {
    "a mean that leaves out its padding": "y = AveragePool<kernel_shape=[3], pads=[2,0]>(x)",
    "stacked frames": """n = Shape<start=2>(x)  k = Div(n, three_)  e = Mul(k, three_)
        s = Slice(x, zero_, e, two_)  y = Reshape(s, stacked)""",
    "a recurrence within each frame": """r = Transpose<perm=[1,2,0]>(x)  t = Concat<axis=2>(r, r)
        y = GRU<hidden_size=2, direction="bidirectional">(t, gates, gates)""",
    "upsampling of both kinds": 'u = Resize<mode="linear">(x, , twice)  y = Resize(u, , twice)',
    "a pool along each frame": "t = Transpose<perm=[2,0,1]>(x)  y = MaxPool<kernel_shape=[2]>(t)",
    "chunks from a floored quotient": f"""{POSITIONS}  below = Less(p, zero)  r = Mod(p, two)
        inexact = Cast<to=9>(r)  both = And(below, inexact)  less = Cast<to=7>(both)
        u = Div(p, two)  q = Sub(u, less)  {ATTENTION.replace("MASK", "band")}""",
}
REFUSED = {
    "whole signal": "m = ReduceMean(x, two_)  y = Identity(m)",
    "one end": "m = Slice(x, zero_, three_, two_)  y = Identity(m)",
    "Each frame of its result": "m = Softmax<axis=2>(x)  y = Identity(m)",
    "length, which": "m = Shape<start=2>(x)  f = Cast<to=1>(m)  y = Div(x, f)",
    "reflection": 'm = Pad<mode="reflect">(x, pads)  y = Identity(m)',
    "padding varies": 'm = Conv<strides=[2], auto_pad="SAME_UPPER">(x, taps)  y = Identity(m)',
    "whole factor": "m = Resize(x, , half)  y = Identity(m)",
    "mixes": "m = Reshape(x, flat)  y = Identity(m)",
    "fixed length": "n = Shape<start=2>(x)  s = Slice(table, zero_, n, two_)  m = Add(x, s)"
    "  y = Identity(m)",
    "backwards": """t = Transpose<perm=[2,0,1]>(x)
        m = GRU<hidden_size=2, direction="bidirectional">(t, gates, gates)  y = Neg(m)""",
    "last state": "t = Transpose<perm=[2,0,1]>(x)  m, y = GRU<hidden_size=2>(t, gate, gate)",
    "every other": "v = Transpose<perm=[0,2,1]>(x)  m = MatMul(v, x)  y = MatMul(m, v)",
    "cannot pulse this": "m, i = TopK<axis=1>(x, one_)  y = Identity(m)",
}
GUARDED = {
    "a clamped slice": "y = Slice(x, three_, end_, two_)",
    "branches of uneven lengths": """a = Conv<strides=[2], pads=[1,1]>(x, taps)
        late = Conv<pads=[1,1]>(x, taps)  b = MaxPool<kernel_shape=[2], strides=[2]>(late)
        y = Add(a, b)""",
    "a lower bound": "c = Conv(x, taps)  s = Slice(x, two_, end_, two_)  y = Add(c, s)",
}


def source_of(body):
    used = {key: x for key, x in WEIGHTS.items() if f" {key}," in body or f" {key})" in body}
    used |= {key: x for key, x in WEIGHTS.items() if f"({key}," in body}
    return model(f"(float[1,2,T] x) => (float[] y) {{ {body} }}", **used)


@pytest.mark.parametrize("title", STREAMED)
def test_streamed(title, tmp_path):
    assert_streams(source_of(STREAMED[title]), tmp_path / "m")


@pytest.mark.parametrize("reason", REFUSED)
def test_refused_by_node(reason, tmp_path):
    with pytest.raises(nnef_io.ConversionError) as caught:
        nnef_io.convert(source_of(REFUSED[reason]), tmp_path / "m", stream="T")
    (blocker,) = caught.value.blockers
    assert reason in blocker.reason
    assert blocker.node in ("m", "f") and blocker.advice
    assert not (tmp_path / "m").exists()


def advised(error, keywords):
    """Return these options with the values that the error advises."""
    ways = [options_in(blocker.advice) for blocker in getattr(error, "blockers", ())]
    options = {x.keyword: x.value for x in (ways[0] if ways else options_in(str(error)))}
    return {key: options[key] for key in keywords.split()}


@pytest.mark.parametrize(
    ("source", "keywords"),
    [
        (source_of("a = Neg(x)  y = Softmax<axis=2>(a)"), "output_nodes"),
        (source_of('y = Conv<strides=[2], auto_pad="SAME_UPPER">(x, taps)'), "inputs"),
        (
            source_of(REFUSED["fixed length"]),
            "input_nodes inputs",
        ),
        (model("(float[1,2,L] x) => (y) { y = Neg(x) }"), "stream"),
        (model("(float[1,9,2] x) => (y) { y = Neg(x) }"), "inputs"),
        (
            model(
                "(float[T,1,2] x) => (y, h) { y, h = GRU<hidden_size=2>(x, gate, gate) }",
                gate=WEIGHTS["gate"],
            ),
            "output_nodes",
        ),
    ],
)
def test_advice_on_streaming_can_be_followed(source, keywords):
    with pytest.raises(nnef_io.NnefError) as caught:
        nnef_io.convert(source, stream="T")
    converted = nnef_io.convert(source, **{"stream": "T"} | advised(caught.value, keywords))
    assert converted.options.stream


def test_saving_advises_only_its_own_options(tmp_path):
    padded = source_of('y = Conv<strides=[2], auto_pad="SAME_UPPER">(x, taps)')
    with pytest.raises(nnef_io.ConversionError, match="padding varies") as caught:
        nnef_io.convert(padded).save(tmp_path / "m", stream="T")
    assert "inputs=" not in str(caught.value)
    with pytest.raises(nnef_io.ConversionError, match=r"symbols={'T': 1}$"):
        nnef_io.convert(padded).save(tmp_path / "m", "khronos")


def test_a_mask_of_the_whole_past_is_refused():
    body = f"{POSITIONS}  q = Identity(p)  {ATTENTION.replace('MASK', 'past')}"
    with pytest.raises(nnef_io.ConversionError, match="with a cache"):
        nnef_io.convert(source_of(body), stream="T")


def band_attention(chunk, nearest, hiding):
    """Each chunk sees the chunks from `nearest` to two before it."""
    return source_of(
        f"""{POSITIONS}  q = Div(p, {chunk})  c = Unsqueeze(q, one_)  d = Sub(c, q)
        past = GreaterOrEqual(d, {nearest})  near = Less(d, three)  band = And(past, near)
        v = Transpose<perm=[0,2,1]>(x)  s = MatMul(v, x)  {hiding}  w = Softmax(m)
        y = MatMul(w, v)"""
    )


LEAKY_MASKS = {
    "a query sees no key": ("one", "m = Where(band, s, finite)"),
    "the mask is scaled away": (
        "zero",
        "n0 = Not(band)  f = Cast<to=1>(n0)  k = Mul(f, finite)  a = Add(s, k)  m = Mul(a, small)",
    ),
}


@pytest.mark.parametrize("title", LEAKY_MASKS)
def test_a_mask_that_lets_distant_keys_through_is_no_band(title, tmp_path):
    source = band_attention("two", *LEAKY_MASKS[title])
    with pytest.raises(nnef_io.ConversionError, match="every other"):
        nnef_io.convert(source, stream="T")
    nnef_io.convert(source, tmp_path / "m")
    samples = [signal(source, 13)]
    assert_agree(in_tract(tmp_path / "m", samples), in_onnxruntime(source, samples))


@pytest.mark.parametrize("chunk", ["one", "two"])
def test_a_stream_raises_for_a_score_as_large_as_its_finite_mask(chunk, tmp_path):
    hiding = "n0 = Not(band)  f = Cast<to=1>(n0)  k = Mul(f, finite)  m = Add(s, k)"
    source = band_attention(chunk, "zero", hiding)
    nnef_io.convert(source, tmp_path / "m", stream="T")
    assert_pulses(source, tmp_path / "m", signal(source, 48), 12)
    samples = [signal(source, 13)]
    assert_agree(in_tract(tmp_path / "m", samples), in_onnxruntime(source, samples))
    with pytest.raises(ConsumerError, match="score_as_large_as_mask"):
        in_tract(tmp_path / "m", [{"x": samples[0]["x"] * 1e5}])


def test_without_the_flag_a_score_can_outweigh_a_finite_mask(tmp_path):
    hiding = "n0 = Not(band)  f = Cast<to=1>(n0)  k = Mul(f, finite)  m = Add(s, k)"
    source = band_attention("two", "zero", hiding)
    nnef_io.convert(source, tmp_path / "m")
    samples = [{"x": signal(source, 13)["x"] * 1e5}]
    assert_agree(in_tract(tmp_path / "m", samples), in_onnxruntime(source, samples))


@pytest.mark.parametrize("reason", REFUSED)
def test_without_the_flag_tract_refuses_what_cannot_be_streamed(reason, tmp_path):
    source = source_of(REFUSED[reason])
    nnef_io.convert(source, tmp_path / "m")
    with pytest.raises(ConsumerError, match="to_pulse_convert_with_stream"):
        assert_pulses(source, tmp_path / "m", signal(source, 48), 12)


def test_the_guard_against_one_axis_leaves_another_pulsable(tmp_path):
    source = model(
        "(float[N,2,T] x) => (float[] y) { c = Conv(x, taps)  y = Softmax<axis=0>(c) }",
        taps=WEIGHTS["taps"],
    )
    loaded = nnef_io.convert(source, tmp_path / "m")
    assert_pulses(source, tmp_path / "m", signal(source, 40), 4)
    with pytest.raises(ConsumerError, match="to_pulse_convert_with_stream"):
        assert_pulses(source, tmp_path / "m", {"x": noise(8, 2, 5)}, 2, "N")
    assert "Where" not in [node.op_type for node in loaded.to_onnx().graph.node]


def test_padding_is_fixed_once_the_length_is_a_multiple_of_the_stride():
    source = source_of(REFUSED["padding varies"])
    assert nnef_io.convert(source, stream="T", inputs=["1,2,2*T"], check=True).report.pulse == 1


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"stream": "time"}, "(?s)no symbolic size 'time'.*'T'"),
        ({"stream": "T", "symbols": {"T": 8}}, "no symbolic size 'T'"),
        ({"stream": "T", "inputs": ["1,2,T+1"]}, "a fixed multiple of T"),
        ({"stream": "T", "target": "khronos"}, "for the target 'tract'"),
    ],
)
def test_a_bad_request(options, message):
    with pytest.raises(nnef_io.UsageError, match=message):
        nnef_io.convert(source_of("y = Relu(x)"), **options)


def test_the_notes_give_the_pulses_and_no_advice_to_fix_the_size():
    source = source_of('p = Pad<mode="edge">(x, pads)  y = Conv<strides=[2]>(p, taps)')
    notes = nnef_io.convert(source, stream="T").notes
    assert notes == ["Pulse it along T, by a multiple of 2, by at least 4."]


@pytest.mark.parametrize("title", GUARDED)
def test_a_guard_leaves_a_pulse_correct(title, tmp_path):
    source = source_of(GUARDED[title])
    nnef_io.convert(source, tmp_path / "m")
    assert_pulses(source, tmp_path / "m", signal(source, 40), 2)
    samples = [signal(source, 4), signal(source, 3)]
    assert_agree(in_tract(tmp_path / "m", samples), in_onnxruntime(source, samples))


def test_a_signal_below_the_bound_still_fails(tmp_path):
    source = source_of(GUARDED["a lower bound"])
    nnef_io.convert(source, tmp_path / "m")
    with pytest.raises(ConsumerError, match="Invalid range"):
        in_tract(tmp_path / "m", [signal(source, 2)])


@pytest.mark.parametrize(
    ("body", "length"),
    [
        ('c = Conv(x, taps)  y = Resize<mode="linear">(c, , twice)', 2),
        ("y = ConvTranspose(x, taps)", 0),
        ("y = AveragePool<kernel_shape=[3], pads=[2,2], count_include_pad=1>(x)", 0),
    ],
)
def test_a_streaming_file_raises_an_error_on_a_short_signal(body, length, tmp_path):
    source = source_of(body)
    nnef_io.convert(source, tmp_path / "m", stream="T")
    with pytest.raises(ConsumerError, match="Evaluating"):
        in_tract(tmp_path / "m", [signal(source, length)])


def test_the_check_reports_the_delay_and_finds_a_wrong_stream(tmp_path):
    source, path = FIXTURES / "streaming/subsampled-gru.onnx", tmp_path / "m"
    report = nnef_io.convert(source, path, stream="T", check=True).report
    assert (report.pulse, report.delays) == (4, {"y": 1})
    assert "a delay of 1 frame for 'y'" in str(report)
    text = (path / "graph.nnef").read_text()
    (path / "graph.nnef").write_text(text.replace("every_turn = false", "every_turn = true"))
    report = nnef_io.verify(source, path)
    assert not report.passed
    assert "The whole signals agree" in report.explanation
