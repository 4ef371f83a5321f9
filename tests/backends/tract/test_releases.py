"""`--tract-version`, and the oldest release that a file is said to need."""

import numpy as np
import onnx
import pytest

import nnef_io
from nnef_io.backends.tract.releases import release_named
from nnef_io.cli import onnx2nnef, toolkit
from tests.backends.tract.older import WHEELS, in_older_tract
from tests.backends.tract.reproducers import REPRODUCERS, source_of
from tests.consumers import assert_agree, in_onnxruntime
from tests.frontends.onnx.support import FIXTURES, assert_converts, model, noise, samples_for
from tests.tools.workarounds import workarounds

RELU = model("(float[2] x) => (float[] y) { y = Relu(x) }")
CUMSUM = model("(float[N,T] x) => (float[] y) { y = CumSum(x, one) }", one=1)
SCATTER = model(
    """(float[3] x) => (float[] y) { y = ScatterElements<reduction="add">(x, places, x) }""",
    places=[0, 0, 2],
)
# Each has something that a release before 0.23.9 lacks, or gets wrong.
MODELS = {
    "a running sum": CUMSUM,
    "running sums backwards": model(
        """(int32[N,5] x) => (int32[] y, int32[] z) {
            y = CumSum<exclusive=1, reverse=1>(x, one)
            z = CumSum<exclusive=1, reverse=1>(x, zero) }""",
        one=1,
        zero=0,
    ),
    "a size from data": model(
        "(float[N,3] x) => (int64[] y) { e = Exp(x)  f = Floor(e)  y = NonZero(f) }"
    ),
    "NaN, and an output twice": model(
        "(float[N,T] x) => (bool[] y, bool[] z) { r = Sqrt(x)  y = IsNaN(r)  z = Identity(y) }"
    ),
    "GELU and upsampling": model(
        """(float[N,1,2,3] x) => (float[] y) { g = Gelu<approximate="tanh">(x)
            y = Resize<coordinate_transformation_mode="asymmetric", nearest_mode="floor">
                (g, , s) }""",
        s=np.float32([1, 1, 2, 2]),
    ),
    "a recurrence": model(
        """(float[T,N,3] x) => (float[] y) {
            s = GRU<hidden_size=2, linear_before_reset=1>(x, w, r)  y = Reshape(s, rows) }""",
        w=noise(1, 6, 3),
        r=noise(1, 6, 2),
        rows=[-1, 2],
    ),
    "the start cut off again and again": model(
        """(float[1,1,T] x) => (float[] y) { x0 = Concat<axis=2>(start, x) """
        + " ".join(
            f"c{i} = Conv(x{i}, w)  s{i} = Slice(x{i}, two, end, two)  x{i + 1} = Add(c{i}, s{i})"
            for i in range(10)
        )
        + " y = Tanh(x10) }",
        start=noise(1, 1, 20),
        w=noise(1, 1, 3) / 4,
        two=[2],
        end=[2**62],
    ),
    "two columns, and not the first": model(
        """(float[N,4] x) => (float[] y) { t = Tanh(x)  a = Slice(t, one, two, one)
            n = Neg(t)  b = Slice(n, two, three, one)  y = Mul(a, b) }""",
        one=[1],
        two=[2],
        three=[3],
    ),
    "positions up to a limit": model(
        """(float[N,T] x) => (float[] y) {
            n = Shape<start=1>(x)  p = Slice(table, zero, n)  s = Add(x, p)
            y = Flatten<axis=0>(s) }""",
        table=noise(16),
        zero=[0],
    ),
    **{
        title: source_of(text)
        for name, rule in workarounds().items()
        if rule.fixed_in and name != "reducing-scatter"
        for title, text in REPRODUCERS[name].items()
    },
}


def oldest(source, **options):
    return nnef_io.summarize(nnef_io.convert(source, **options), from_text=True).oldest_tract


@pytest.mark.parametrize("title", MODELS)
def test_a_file_for_an_old_release_runs_in_the_newest(title, tmp_path):
    loaded = assert_converts(MODELS[title], tmp_path, back=False, tract_version="0.21")
    assert nnef_io.summarize(loaded, from_text=True).oldest_tract == "0.21.7"


@pytest.mark.parametrize("named", [True, False])
@pytest.mark.parametrize("release", sorted(WHEELS))
def test_a_release_runs_what_is_said_to_run_in_it(release, named, tmp_path):
    options = {"tract_version": release} if named else {}
    fit = [
        x for x in MODELS.values() if release_named(oldest(x, **options)) <= release_named(release)
    ]
    assert len(fit) >= (len(MODELS) if named else 5)
    jobs = [(tmp_path / f"{i}.nnef", samples_for(source)) for i, source in enumerate(fit)]
    for source, (path, _) in zip(fit, jobs, strict=True):
        nnef_io.convert(source, path, **options)
    for source, (_, samples), got in zip(fit, jobs, in_older_tract(release, jobs), strict=True):
        assert not isinstance(got, str), got
        assert_agree(got, in_onnxruntime(source, samples))


@pytest.mark.parametrize("release", sorted(WHEELS))
def test_attention_over_chunks_runs_in_every_release(release, tmp_path):
    source = onnx.load(FIXTURES / "streaming/chunk-attention.onnx")
    samples = [{"x": noise(1, length, 16)} for length in (1, 4, 7, 18)]
    nnef_io.convert(source, tmp_path / "m", tract_version=release)
    (got,) = in_older_tract(release, [(tmp_path / "m", samples)])
    assert not isinstance(got, str), got
    assert_agree(got, in_onnxruntime(source, samples))


def test_the_oldest_release_follows_from_the_text():
    assert [oldest(x) for x in (RELU, SCATTER, CUMSUM)] == ["0.21.0", "0.23.0", "0.23.9"]
    assert oldest(RELU, tract_version="0.23.9") == "0.23.9"
    assert "0.23.9" in " ".join(nnef_io.convert(CUMSUM).notes)


@pytest.mark.parametrize("written_for", [None, "0.23.9"])
@pytest.mark.parametrize("release", sorted(WHEELS))
def test_a_file_for_the_newest_release_is_correct_or_fails(release, written_for, tmp_path):
    sources = [*MODELS.values(), SCATTER]
    jobs = [(tmp_path / f"{i}.nnef", samples_for(source)) for i, source in enumerate(sources)]
    for source, (path, _) in zip(sources, jobs, strict=True):
        nnef_io.convert(source, path, tract_version=written_for)
    for source, (_, samples), got in zip(sources, jobs, in_older_tract(release, jobs), strict=True):
        if not isinstance(got, str):
            assert_agree(got, in_onnxruntime(source, samples))


@pytest.mark.parametrize(
    ("source", "release", "way_out"),
    [
        (SCATTER, "0.22", "0.23.0"),
        (model("(float[N] x) => (float[] y) { y = Relu(x) }"), "0.21.0", "0.21.7"),
        (model("(float[N,T,M] x) => (float[] y) { y = Flatten<axis=0>(x) }"), "0.22.4", "0.23.0"),
    ],
)
def test_what_a_release_cannot_run_is_refused_by_node(source, release, way_out):
    with pytest.raises(nnef_io.ConversionError, match=way_out) as caught:
        nnef_io.convert(source, tract_version=release)
    assert [blocker.node for blocker in caught.value.blockers] == ["y"]
    nnef_io.convert(source, tract_version=way_out)


@pytest.mark.parametrize(
    ("target", "release"), [("tract", "0.20"), ("tract", "new"), ("tract", ""), ("khronos", "0.22")]
)
def test_a_bad_release_is_a_usage_error(target, release):
    with pytest.raises(nnef_io.UsageError):
        nnef_io.convert(RELU, target=target, tract_version=release)


def test_pack_moves_a_file_to_an_older_release(tmp_path, capsys):
    source, new, old = (str(tmp_path / name) for name in ("m.onnx", "new.nnef", "old.nnef"))
    (tmp_path / "m.onnx").write_bytes(CUMSUM.SerializeToString())
    assert onnx2nnef.main([source, new]) == 0
    assert "needs tract 0.23.9 or later" in capsys.readouterr().out
    assert toolkit.main(["pack", new, old, "--tract-version", "0.22"]) == 0
    assert toolkit.main(["info", old, "--from-text"]) == 0
    assert "oldest tract: 0.22.0" in capsys.readouterr().out
    assert "tract_core_cumsum" not in (tmp_path / "old.nnef" / "graph.nnef").read_text()


@pytest.mark.parametrize("name", ["unet-skip-script", "band-attention-script"])
def test_what_an_older_release_pulses_wrongly_is_refused_or_does_not_load(name, tmp_path):
    source = FIXTURES / f"streaming/{name}.onnx"
    with pytest.raises(nnef_io.ConversionError, match="cannot pulse"):
        nnef_io.convert(source, stream="T", tract_version="0.22")
    nnef_io.convert(source, tmp_path / "m", stream="T", tract_version="0.23")
    for release in WHEELS.keys() & {"0.21.19", "0.22.4"}:
        (error,) = in_older_tract(release, [(tmp_path / "m", [])])
        assert "No definition for operator" in error


def test_a_step_along_the_stream_needs_a_release_that_can_pulse_it():
    assert oldest(FIXTURES / "streaming/frame-skip-dynamo.onnx", stream="T") == "0.23.6"
