"""Archives that the releases wrote with their options open whole, and keep those options.

Each archive has an `.npz` of the same name, with a sample's inputs and outputs. onnxruntime gave
the outputs from the source model, or tract from the archive where `--weights` rounded it.
"""

import numpy as np
import pytest

import nnef_io
from nnef_io.model.options import WriteOptions
from tests.consumers import assert_agree, has, in_onnxruntime, in_tract
from tests.frontends.onnx.support import FIXTURES

FOLDER = FIXTURES / "archives"
NAMES = sorted(path.stem for path in FOLDER.glob("*.npz"))


def load(name):
    return nnef_io.load_nnef(FOLDER / f"{name}.nnef.tgz")


@pytest.mark.parametrize("name", NAMES)
def test_an_archive_runs_converts_and_saves(name, tmp_path):
    with load(name) as model, np.load(FOLDER / f"{name}.npz") as arrays:
        assert list(arrays) == [*model.inputs, *model.outputs]
        sample = {key: arrays[key] for key in model.inputs}
        expected = [[arrays[key] for key in model.outputs]]
        assert_agree([model.run(sample).values()], expected)
        assert_agree(in_onnxruntime(model.to_onnx(), [sample]), expected)
        model.save(tmp_path / "again.nnef", model.dialect)
        with nnef_io.load_nnef(tmp_path / "again.nnef") as again:
            assert_agree([again.run(sample).values()], expected)
            assert (again.options, again.metadata) == (model.options, model.metadata)
        if model.dialect == "tract" and has("tract"):
            assert_agree(in_tract(tmp_path / "again.nnef", [sample]), expected)


@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("streamed_tract", {"stream": "T", "tract_version": "0.22.0"}),
        ("streamed-gru_tract", {"stream": "T"}),
        ("annotated_khronos", {"target": "khronos", "quantization": "annotate"}),
        ("4-bit_tract", {}),
    ],
)
def test_the_options_are_read_from_the_header(name, options):
    with load(f"0.2.0_{name}") as model:
        assert model.options == WriteOptions.of(options)


@pytest.mark.parametrize("name", [name for name in NAMES if "streamed" in name])
def test_a_streamed_archive_still_pulses_with_other_weights(name, tmp_path):
    pytest.importorskip("tract")
    with load(name) as model:
        model.save(tmp_path / "wide.nnef", weights="f32")
    report = nnef_io.verify(FOLDER / f"{name}.nnef.tgz", tmp_path / "wide.nnef")
    assert report.passed and report.pulse, report


@pytest.mark.parametrize("name", ["4-bit_tract", "weights-q4-0_tract"])
def test_four_bit_weights_stay_packed(name, tmp_path):
    with load(f"0.2.0_{name}") as model:
        model.save(tmp_path / "again.nnef", "tract")
        before = nnef_io.summarize(model, from_text=True).parameters["q4_0"]
    with nnef_io.load_nnef(tmp_path / "again.nnef") as again:
        assert nnef_io.summarize(again, from_text=True).parameters["q4_0"] == before


def test_the_properties_are_the_metadata():
    with load("0.2.0_properties_tract") as model:
        expected = {"labels": '["chat", "thé"]', "note": "it's\ntwo \\ lines", "rate": "16000"}
        assert model.metadata == expected


@pytest.mark.parametrize(
    "name", ["records_tract", "records_khronos", "recorded-loop_tract", "recorded-sizes_tract"]
)
def test_stored_records_still_restore_the_model(name):
    with load(f"0.3.0_{name}") as model:
        assert model._restored_graph is not model.graph
