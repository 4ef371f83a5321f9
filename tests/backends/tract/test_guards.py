"""An input that onnxruntime rejects raises an error in tract: no abort, and no invented answer."""

import numpy as np
import pytest

import nnef_io
from nnef_io.syntax.printer import format_nnef
from tests.backends.tract.older import WHEELS, in_older_tract
from tests.backends.tract.streaming.support import assert_pulses
from tests.consumers import ConsumerError, assert_agree, in_onnxruntime, in_tract, needs
from tests.frontends.onnx.support import model, noise

pytestmark = needs("tract")
I64 = np.int64
CONSTANTS = {
    "table": noise(10, 2), "w": noise(2, 2, 3), "zero": 0, "one": 1, "five": [5], "flat": [-1],
    "ends": [0, 0, 2, 0, 0, 1], "twice": np.float32([1, 1, 2]), "nine": 9, "ten": 10,
    "level": np.float32(0), "corner": [[0, 1, 2]], "cell": [[[2]]], "update": noise(1, 1, 1),
}  # fmt: skip
LOOKUP = "(int64[1,T] x) => (float[] y) { y = Gather(table, x) }"
DIVISION = "(int64[N] x) => (int64[] y) { y = Div(ten, x) }"
POSITIONS = "s = Shape<start=2>(x)  n = Squeeze(s)  r = Range(zero, n, one)"


def along_time(nodes, enough, too_short):
    text = f"(float[1,2,T] x) => (float[] y) {{ {nodes} }}"
    return text, noise(1, 2, enough), noise(1, 2, too_short)


CASES = {
    "a token beyond the vocabulary": (LOOKUP, I64([[9, -10]]), I64([[1, 10]])),
    "a token before the vocabulary": (LOOKUP, np.zeros((1, 0), I64), I64([[-11]])),
    "one of many indices": (
        "(int64[B,H,W] x) => (float[] y) { y = Gather(table, x) }",
        np.zeros((2, 0, 3), I64),
        np.arange(12).reshape(2, 2, 3),
    ),
    "a coordinate": (
        "(int64[N,2] x) => (float[] y) { y = GatherND(table, x) }",
        I64([[9, -2]]),
        I64([[0, 2]]),
    ),
    "a place to scatter to": (
        "(int64[N,2] x) => (float[] y) { u = Cast<to=1>(x)  y = ScatterElements(table, x, u) }",
        I64([[9, -2]]),
        I64([[0, 10]]),
    ),
    "an index in a loop": (
        """(int64[T] x) => (float[] y) { y = Scan<num_scan_inputs=1,
            body = b (int64 i) => (float[2] o) { o = Gather(table, i) }>(x) }""",
        I64([1, 9]),
        I64([1, 10]),
    ),
    "an index that wraps in a narrow dtype": (
        """(uint8[N] x) => (float[] y) { i = Cast<to=7>(x)  c = Min(i, nine)  m = Mul(c, nine)
            p = Mul(m, nine)  n = Cast<to=3>(p)  k = Cast<to=7>(n)  j = Min(k, nine)
            y = Gather(table, j) }""",
        np.uint8([0, 1]),
        np.uint8([2]),
    ),
    "a divisor of zero": (DIVISION, I64([3, -1, -4]), I64([2, 0])),
    "a remainder by zero": (DIVISION.replace("Div", "Mod"), I64([3, -4]), I64([0])),
    "a division by a length": along_time(f"{POSITIONS}  q = Div(ten, n)  y = Cast<to=1>(q)", 3, 0),
    "a table of positions": along_time(f"{POSITIONS}  y = Gather(table, r)", 10, 11),
    "a convolution": along_time("y = Conv(x, w)", 3, 2),
    "a padded convolution": along_time("y = Conv<pads=[1,1]>(x, w)", 1, 0),
    "a pool": along_time("y = AveragePool<kernel_shape=[3], strides=[3]>(x)", 3, 2),
    "a padded pool": along_time("y = MaxPool<kernel_shape=[2], pads=[1,1]>(x)", 1, 0),
    "the largest five": along_time("y, at = TopK(x, five)", 5, 4),
    "the position of the largest": along_time("a = ArgMax<axis=2>(x)  y = Cast<to=1>(a)", 1, 0),
    "padding by reflection": along_time('y = Pad<mode="reflect">(x, ends)', 3, 0),
    "padding by the edge": along_time('y = Pad<mode="edge">(x, ends)', 1, 0),
    "a constant coordinate": along_time("y = GatherND(x, corner)", 3, 2),
    "a Fourier transform": along_time("e = Unsqueeze(x, flat)  y = DFT(e)", 2, 0),
    "a scatter into no rows": (
        "(float[N,1,3] x) => (float[] y) { y = ScatterElements<axis=2>(x, cell, update) }",
        noise(1, 1, 3),
        noise(0, 1, 3),
    ),
    "the largest five of those that pass a test": (
        """(float[N] x) => (float[] y) {
            kept = Greater(x, level)  c = Compress(x, kept)  y, at = TopK(c, five) }""",
        np.arange(6, dtype=np.float32),
        np.arange(6, dtype=np.float32) - 1,
    ),
}


def source_of(text):
    return model(text, **CONSTANTS)


def assert_fails_without_aborting(run):
    with pytest.raises(ConsumerError) as raised:
        run()
    assert "died" not in str(raised.value)


@pytest.mark.parametrize(("text", "good", "bad"), CASES.values(), ids=CASES)
def test_a_bad_input_raises_an_error(text, good, bad, tmp_path):
    source, path = source_of(text), tmp_path / "m"
    nnef_io.convert(source, path)
    expected = in_onnxruntime(source, [{"x": good}])
    assert_agree(in_tract(path, [{"x": good}]), expected)
    assert_fails_without_aborting(lambda: in_tract(path, [{"x": bad}]))
    loaded = nnef_io.load_nnef(path)
    assert_agree([loaded.run({"x": good}).values()], expected)
    with pytest.raises(nnef_io.NnefError):
        loaded.run({"x": bad})


@pytest.mark.parametrize("release", WHEELS)
def test_an_older_tract_raises_too(release, tmp_path):
    jobs, expected = [], []
    for title in "a token beyond the vocabulary", "an index in a loop", "a pool", "a padded pool":
        text, good, bad = CASES[title]
        nnef_io.convert(source_of(text), tmp_path / title, tract_version=release)
        jobs += [(tmp_path / title, [{"x": x}]) for x in (good, bad)]
        expected.append(in_onnxruntime(source_of(text), [{"x": good}]))
    results = in_older_tract(release, jobs)
    for answer, error, right in zip(results[::2], results[1::2], expected, strict=True):
        assert_agree(answer, right)
        assert isinstance(error, str)


@pytest.mark.parametrize("stream", [None, "T"])
def test_guards_can_be_pulsed(stream, tmp_path):
    source = source_of("""(int64[1,T] x) => (float[] y) {
        e = Gather(table, x)  t = Transpose<perm=[0,2,1]>(e)  c = Conv(t, w)  y = Conv(c, w) }""")
    nnef_io.convert(source, tmp_path / "m", stream=stream)
    tokens = np.arange(64)[None] % 10
    assert_pulses(source, tmp_path / "m", {"x": tokens}, 2)
    assert_fails_without_aborting(
        lambda: assert_pulses(source, tmp_path / "m", {"x": tokens + 1}, 2)
    )
    assert_fails_without_aborting(lambda: in_tract(tmp_path / "m", [{"x": tokens[:, :3]}]))


@pytest.mark.parametrize(
    "nodes",
    [
        'y = Resize<mode="nearest">(x, , twice)',
        "d = Cast<to=11>(x)  s = Softmax(d)  y = Cast<to=1>(s)",
        "s = Shape(x)  f = Reshape(x, flat)  y = Reshape<allowzero=1>(f, s)",
    ],
)
def test_an_empty_signal_gives_the_empty_answer(nodes, tmp_path):
    text, _, empty = along_time(nodes, 0, 0)
    nnef_io.convert(source_of(text), tmp_path / "m")
    assert in_tract(tmp_path / "m", [{"x": empty}])[0][0].shape == (1, 2, 0)


def test_the_lowest_integer_divided_by_minus_one_wraps_around(tmp_path):
    nnef_io.convert(
        model("(int32[N] a, int32[N] b) => (int32[] y) { y = Div(a, b) }"), tmp_path / "m"
    )
    sample = {"a": np.int32([-(2**31), 7, -7]), "b": np.int32([-1, -1, 2])}
    assert in_tract(tmp_path / "m", [sample])[0][0].tolist() == [-(2**31), -7, -3]


@pytest.mark.parametrize(
    "nodes",
    [
        "c = Clip(x, zero, nine)  y = Gather(table, c)",
        "m = Mod<fmod=1>(x, ten)  y = Gather(table, m)",
        "a = ArgMax<axis=1>(x)  r = GatherElements<axis=1>(x, a)  y = Cast<to=1>(r)",
        "b = Greater(x, zero)  i = Cast<to=7>(b)  y = Gather(table, i)",
        'f = Cast<to=1>(x)  u = Unsqueeze(f, flat)  y = Pad<mode="reflect">(u, middle)',
        'f = Cast<to=1>(x)  u = Unsqueeze(f, flat)  y = Pad<mode="wrap">(u, middle)',
    ],
)
def test_an_index_that_is_known_to_fit_has_no_guard(nodes):
    text = f"(int64[1,T] x) => (float[] y) {{ {nodes} }}"
    written = format_nnef(nnef_io.convert(model(text, middle=[0, 2, 0] * 2, **CONSTANTS)).document)
    assert "index_out_of_range" not in written
    assert "division_by_zero" not in written


def test_a_tensor_named_like_a_guard_does_not_hide_it(tmp_path):
    nnef_io.convert(source_of(LOOKUP.replace(" x)", " index_out_of_range)")), tmp_path / "m")
    assert_fails_without_aborting(lambda: in_tract(tmp_path / "m", [{"x": I64([[10]])}]))


def test_a_constant_index_out_of_range_is_refused():
    with pytest.raises(nnef_io.ConversionError, match="out of range"):
        nnef_io.convert(
            source_of("(float[N,2] x) => (float[] y) { y = Gather<axis=1>(x, corner) }")
        )


@pytest.mark.parametrize(
    ("nodes", "huge"),
    [
        ("y = ConstantOfShape(x)", [2**40, 1]),
        ("y = ConstantOfShape(x)", [2**20, 2**20]),
        ("y = Expand(level, x)", [2**20, 2**20]),
        ("y = Tile(table, x)", [2**20, 2**20]),
        ("n = Gather(x, zero)  r = Range(zero, n, one)  y = Cast<to=1>(r)", [2**40, 1]),
    ],
)
def test_a_huge_size_raises_an_error(nodes, huge, tmp_path):
    source = source_of(f"(int64[2] x) => (float[] y) {{ {nodes} }}")
    path, good = tmp_path / "m", [{"x": I64([2, 3])}, {"x": I64([0, 3])}]
    nnef_io.convert(source, path)
    expected = in_onnxruntime(source, good)
    assert_agree(in_tract(path, good), expected)
    assert_agree([nnef_io.load_nnef(path).run(x).values() for x in good], expected)
    assert_fails_without_aborting(lambda: in_tract(path, [{"x": I64(huge)}]))
