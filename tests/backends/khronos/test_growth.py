"""A small model is refused before it grows past a limit, and what is written can be read."""

import pytest

from nnef_io import ConversionError, LimitError, convert, ops
from nnef_io.backends.khronos import growth
from nnef_io.frontends.nnef import limits
from nnef_io.ir.types import F32, TensorType
from nnef_io.syntax import limits as text_limits
from tests.backends.khronos.support import graph_of, strict
from tests.frontends.onnx.support import model

N = 10**9
TOO_LARGE = {
    "one-hot": (
        f"(int64[2] x) <int64 n = {{{N}}}, float[2] v = {{0, 1}}> {{ y = OneHot(x, n, v)",
        "table",
    ),
    "range": (f"(int64 x) <int64 d = {{1}}, int64 n = {{{N}}}> {{ y = Range(d, n, d)", "table"),
    "eye": (f"(float[{N},1] x) {{ y = EyeLike(x)", "table"),
    "reverse": (f"(float[{N}] x) {{ y = ArgMax<select_last_index = 1>(x)", "table"),
    "scatter": (
        f"(float[{N}] x, float[1] u) <int64[1,1] i = {{0}}> {{ y = ScatterND(x, i, u)",
        "table",
    ),
    "stride": (f"(float[1,1,2] x) {{ y = ConvTranspose<strides = [{3 * N}]>(x, x)", "32 bits"),
    "expand": (f"(float[1] x) <int64[2] n = {{{N}, 3}}> {{ y = Expand(x, n)", "32 bits"),
    "tile": (f"(float[3] x) <int64[1] n = {{{N}}}> {{ y = Tile(x, n)", "32 bits"),
    "step": (f"(float[1,1,2] x) {{ y = Conv<strides = [{3 * N}]>(x, x)", "32 bits"),
    "constant size": (
        f"(float x) <int64[1] n = {{{N}}}> {{ c = ConstantOfShape(n) y = NonZero(c)",
        "fixed",
    ),
    "mel": (
        f"(float x) <int64 n = {{{N}}}, float f = {{9}}> {{ y = MelWeightMatrix(n, n, n, f, f)",
        "table",
    ),
    "col2im": ("(float[1,99999,1] x) <int64[2] n = {1, 99999}> { y = Col2Im(x, n, n)", "table"),
    "antialias": (
        f"(float[{N}] x) <int64[1] n = {{2}}>"
        ' { y = Resize<mode = "linear", antialias = 1>(x, "", "", n)',
        "taps",
    ),
}


@pytest.mark.parametrize("name", TOO_LARGE)
def test_refused_before_it_is_made(name):
    text, reason = TOO_LARGE[name]
    source = model(text.replace(")", ") => (float y)", 1) + " }", 21)
    with pytest.raises(ConversionError, match=reason):
        convert(source, target="khronos", allow_narrowing=True)


def running(x, step=lambda total: total):
    first = ops.narrow(x, 0, 0, 1)
    return ops.scan(lambda s, items: ([step(s[0] + items[0])], []), [first], [x])[0][0]


def test_the_limits_are_for_the_whole_graph(monkeypatch):
    monkeypatch.setattr(growth, "MOST_UNROLLED", 50)
    monkeypatch.setattr(growth, "ALL_TABLES", 30)
    vector = TensorType(F32, (20,))
    for function, reason in (running, "operations in all"), (lambda x: ops.reverse(x, 0), "table"):
        strict(graph_of(function, vector))
        with pytest.raises(ConversionError, match=f"(?s)1 node.*{reason}"):
            strict(graph_of(lambda x, y: [function(x), function(y)], vector, vector))  # noqa: B023


def test_rounds_of_ranking_count_as_a_loop():
    def ranks(x):
        return [ops.top_k(x + i, 0, 1000)[0] for i in range(40)]

    with pytest.raises(ConversionError, match="250,000 operations"):
        strict(graph_of(ranks, TensorType(F32, (10_000,))))


@pytest.mark.parametrize("flat", [False, True])
def test_fragments_count_for_each_call(flat):
    def step(total):
        for _ in range(20):
            total = ops.unary("erf", total)
        return total

    with pytest.raises(ConversionError, match="500,000 operations"):
        strict(graph_of(lambda x: running(x, step), TensorType(F32, (1000,))), flat=flat)


def test_the_reader_allows_for_each_call_of_a_fragment(monkeypatch):
    monkeypatch.setattr(limits, "WORK", 0)
    text = "(float[2] x) => (float[2] y) { a = Erf(x) b = Erf(a) c = Erf(b) y = Erf(c) }"
    assert list(convert(model(text), target="khronos").outputs) == ["y"]


@pytest.mark.parametrize("target", ["tract", "khronos"])
def test_a_text_past_the_readers_limit_is_not_written(target, monkeypatch, tmp_path):
    monkeypatch.setitem(text_limits.MAX_COUNTS, "statements", (";{", 3))
    with pytest.raises(LimitError, match=r"its graph\.nnef has too many statements"):
        convert(model("(float[2] x) => (float[2] y) { y = Abs(x) }"), tmp_path / "m", target=target)
    assert not (tmp_path / "m").exists()
