"""`onnx2nnef IN OUT` converts a folder of models, and goes on past a failure."""

import json
from pathlib import Path

import onnx
import pytest

import nnef_io
from tests.consumers import needs
from tests.frontends.onnx.support import model, noise


@pytest.fixture
def models(run):
    Path("in").mkdir()
    encoder = model("(float[N,64] x) => (float[N,32] y) { y = MatMul(x, w) }", w=noise(64, 32))
    text = "(float[T,32] h) => (float[T,64] z) { z = MatMul(h, head) }"
    onnx.save(encoder, "in/encoder.onnx")
    onnx.save(model(text, head=noise(32, 64)), "in/decoder.ONNX")
    Path("in/config.json").write_text("{}")
    Path("in/._encoder.onnx").write_text("macOS")


@pytest.fixture
def failures(models):
    onnx.save(model("(float[2] x) => (float[2] y) { y = custom.Odd(x) }"), "in/custom.onnx")
    Path("in/broken.onnx").write_text("<html>")


def written(folder="out"):
    return sorted(path.name for path in Path(folder).iterdir())


def test_each_file_is_what_a_single_conversion_writes(run, models):
    assert run("onnx2nnef in out -q") == (0, "", "")
    assert written() == ["decoder.nnef.tgz", "encoder.nnef.tgz"]
    run("onnx2nnef in/encoder.onnx single.nnef.tgz")
    assert Path("out/encoder.nnef.tgz").read_bytes() == Path("single.nnef.tgz").read_bytes()


def test_without_an_output_the_files_go_beside_the_models(run, models):
    before = written("in")
    assert run("onnx2nnef in").status == 0
    assert written("in") == sorted([*before, "decoder.nnef.tgz", "encoder.nnef.tgz"])


def test_a_failure_does_not_stop_the_rest(run, failures):
    status, out, err = run("onnx2nnef in out")
    assert status == 1 and written() == ["decoder.nnef.tgz", "encoder.nnef.tgz"]
    assert "broken.onnx" in err and "Odd" in err
    rows = [line.split()[:2] for line in out.splitlines()[-5:]]
    assert rows == [
        ["broken.onnx", "failed"],
        ["custom.onnx", "refused"],
        ["decoder.ONNX", "converted"],
        ["encoder.onnx", "converted"],
        ["converted", "2"],
    ]


@needs("tract")
def test_json_is_one_object(run, failures):
    status, out, _ = run("onnx2nnef in out --json --check")
    record = json.loads(out)
    assert (status, record["ok"]) == (1, False)
    assert [x["ok"] for x in record["models"]] == [False, False, True, True]
    assert record["models"][1]["blockers"] and record["models"][3]["check"]["passed"]


def test_a_flag_applies_to_the_models_that_have_its_name(run, models):
    assert run("onnx2nnef in out --set T=3 -i x:2,64 --weights f16 --keep-weights hea?").status == 0
    encoder, decoder = (nnef_io.load_nnef(f"out/{x}.nnef.tgz") for x in ("encoder", "decoder"))
    assert (encoder.inputs["x"].shape, decoder.inputs["h"].shape) == ((2, 64), (3, 32))
    assert (encoder.tensors["w"].dtype, decoder.tensors["head"].dtype) == ("f2", "f4")


def test_a_name_that_no_model_has_is_an_error(run, models):
    status, _, err = run("onnx2nnef in out --set Q=3")
    assert status == 1 and "--set Q=3" in err and not Path("out").exists()


@pytest.mark.parametrize(
    ("line", "expected", "reason"),
    [
        ("onnx2nnef in all.nnef.tgz", 2, "must be a folder"),
        ("onnx2nnef in m.onnx", 2, "must be a folder"),
        ("onnx2nnef in out --target khronos --stream T", 2, "--stream"),
        ("onnx2nnef in out --rtol 1", 2, "--check"),
        ("onnx2nnef empty out", 1, "holds no .onnx file"),
        ("onnx2nnef repo out", 1, "onnx does"),
    ],
)
def test_bad_input_is_reported_once(run, models, line, expected, reason):
    Path("empty").mkdir()
    Path("repo/onnx").mkdir(parents=True)
    Path("repo/onnx/model.onnx").touch()
    before = written(".")
    status, _, err = run(line)
    assert (status, err.count("error:")) == (expected, 1) and reason in err
    assert written(".") == before


def test_two_models_never_share_an_output(run, models):
    if Path("in/decoder.onnx").exists():
        pytest.skip("the file system ignores letter case")
    Path("in/decoder.onnx").write_bytes(Path("in/encoder.onnx").read_bytes())
    status, _, err = run("onnx2nnef in out")
    assert status == 1 and "the same output" in err and not Path("out").exists()


def test_a_note_is_printed_once_for_all_models(run, models):
    lines = run("onnx2nnef in out --weights int8").out.splitlines()
    notes = [line for line in lines if line.startswith("note: ")]
    assert len(set(notes)) == len(notes)
    assert any(note.startswith("note: every model: ") for note in notes)
