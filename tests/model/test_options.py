"""A file records the options that made it, and a later save keeps them."""

import warnings

import numpy as np
import pytest

import nnef_io
from nnef_io import FileError, PrecisionWarning, UsageError
from nnef_io.check import pulsing
from nnef_io.model.options import WriteOptions
from tests.frontends.onnx.support import FIXTURES, model, noise

STREAMING = FIXTURES / "streaming" / "tc-resnet-script.onnx"


def linear():
    return model("(float[2,64] x) => (float[2,32] y) { y = MatMul(x, w) }", w=noise(64, 32))


def options_of(path):
    with nnef_io.load_nnef(path) as stored:
        return stored.options


def resaved(path, **keywords):
    with nnef_io.load_nnef(path) as stored:
        stored.save(path.with_name("again.nnef"), force=True, **keywords)
    return options_of(path.with_name("again.nnef")), stored.notes


@pytest.fixture(scope="module")
def streamed(tmp_path_factory):
    path = tmp_path_factory.mktemp("streamed") / "m.nnef"
    nnef_io.convert(STREAMING, path, stream="T", tract_version="0.23")
    return path


@pytest.mark.parametrize("change", [{"flat": True}, {"weights": "f16"}])
def test_a_saved_file_still_streams(streamed, change):
    tract = pytest.importorskip("tract")
    options, _ = resaved(streamed, **change)
    assert options == WriteOptions(stream="T", tract_version="0.23", **change)
    loaded = tract.nnef().load(streamed.with_name("again.nnef"))
    loaded.transform(tract.Pulse(8, symbol="T"))
    assert "T" not in str(loaded.input_fact(0))


@pytest.mark.parametrize("change", [{"stream": False}, {"symbols": {"T": 64}}])
def test_a_note_says_when_streaming_ends(streamed, change):
    options, notes = resaved(streamed, **change)
    assert options == WriteOptions(tract_version="0.23")
    assert "Unlike its source, this file does not stream along T." in notes


def test_a_strided_slice_still_streams_with_other_weights(tmp_path):
    """tract cannot pulse this slice unless it is written for streaming."""
    pytest.importorskip("tract")
    text = "(float[1,2,T] x) => (float[1,2,?] y) { y = Slice(x, start, end, two, two) }"
    bounds = {"start": np.int64([0]), "end": np.int64([2**63 - 1]), "two": np.int64([2])}
    converted = nnef_io.convert(model(text, **bounds), stream="T")
    converted.save(tmp_path / "half.nnef", weights="f16", check=True)
    assert converted.report.pulse == 2


def test_an_option_that_is_given_replaces_the_recorded_one(tmp_path):
    nnef_io.convert(linear(), tmp_path / "m.nnef", flat=True, tract_version="0.22")
    assert resaved(tmp_path / "m.nnef", flat=False)[0] == WriteOptions(tract_version="0.22")
    assert resaved(tmp_path / "m.nnef", tract_version="0.23")[0].tract_version == "0.23"


def test_the_other_target_inherits_only_the_weights(tmp_path):
    nnef_io.convert(linear(), tmp_path / "m.nnef", weights="q4_0", tract_version="0.22")
    expected = WriteOptions.of({"target": "khronos", "weights": "q4_0"})
    assert resaved(tmp_path / "m.nnef", target="khronos")[0] == expected


def test_inherited_weights_are_not_rounded_again(tmp_path):
    first = nnef_io.convert(linear(), tmp_path / "m.nnef", weights="q4_0")
    assert resaved(tmp_path / "m.nnef", flat=True)[0].weights == "q4_0"
    with nnef_io.load_nnef(tmp_path / "again.nnef") as second:
        x = {"x": noise(2, 64)}
        np.testing.assert_array_equal(second.run(x)["y"], first.run(x)["y"])


def test_default_options_leave_no_record():
    assert nnef_io.convert(linear()).document.comments == ()


def test_text_in_an_option_stays_in_its_comment(tmp_path):
    source = model("(float[T,4] x) => (float[T,4] y) { y = Relu(x) }")
    source.graph.input[0].type.tensor_type.shape.dim[0].dim_param = name = "time\nstéps #"
    nnef_io.convert(source, tmp_path / "m.nnef", stream=name)
    assert resaved(tmp_path / "m.nnef", flat=True)[0].stream == name


@pytest.mark.parametrize("record", ["{", "[]", '{"target": "tract", "weights": "q9"}'])
def test_a_damaged_record_is_named_and_does_not_stop_a_copy(tmp_path, record):
    nnef_io.convert(linear(), tmp_path / "m.nnef")
    graph = tmp_path / "m.nnef" / "graph.nnef"
    graph.write_text(f"# nnef_io options: {record}\n{graph.read_text()}")
    with nnef_io.load_nnef(graph.parent) as stored:
        stored.save(tmp_path / "copy.nnef")
        with pytest.raises(FileError, match=r"options at the top of graph\.nnef are damaged"):
            stored.save(tmp_path / "flat.nnef", flat=True)


def test_convert_and_save_agree_on_what_an_option_implies(tmp_path):
    assert nnef_io.convert(linear(), quantization="annotate").dialect == "khronos"
    nnef_io.convert(linear(), tmp_path / "m.nnef")
    assert resaved(tmp_path / "m.nnef", quantization="annotate")[0].target == "khronos"
    with pytest.raises(UsageError, match="is for Khronos"):
        nnef_io.convert(linear(), target="tract", quantization="annotate")
    with pytest.raises(UsageError, match="is for Khronos"):
        resaved(tmp_path / "m.nnef", target="tract", quantization="annotate")


def test_the_check_pulses_the_file_that_is_published(tmp_path, monkeypatch):
    pytest.importorskip("tract")
    pulsed, run_pulsed = [], pulsing._run_pulsed

    def watched(stream, sample, path, timeout):
        pulsed.append(path.read_bytes())
        return run_pulsed(stream, sample, path, timeout)

    monkeypatch.setattr(pulsing, "_run_pulsed", watched)
    path = tmp_path / "m.nnef.tar"
    report = nnef_io.convert(STREAMING, path, stream="T", weights="f16", check=True).report
    assert report.pulse and report.rounding
    assert pulsed == [path.read_bytes()]


def test_a_precision_warning_points_at_the_caller(tmp_path):
    source = model("(double[2] x) => (double[2] y) { y = Add(x, x) }")
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        nnef_io.convert(source, target="khronos", allow_narrowing=True)
        nnef_io.convert(source).save(tmp_path / "m.nnef", "khronos", allow_narrowing=True)
    assert [x.filename for x in caught if x.category is PrecisionWarning] == [__file__] * 2
