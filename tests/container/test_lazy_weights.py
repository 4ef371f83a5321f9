"""A model gives the weights that it was opened with, or raises."""

import os
import pickle
import shutil
from pathlib import Path

import numpy as np
import onnx
import pytest

import nnef_io
from nnef_io.container import reader
from tests.container.support import KINDS, names, posix_only
from tests.frontends.onnx.support import model, noise

WIDTH = 128
EYE = np.eye(WIDTH, dtype=np.float32)
USES = {
    "run": lambda x: x.run({"x": EYE})["y"],
    "tensors": lambda x: x.tensors["w"],
    "save": lambda x: x.save("out.tar") and nnef_io.load_nnef("out.tar").tensors["w"],
    "rewrite": lambda x: x.save("out.tgz", "tract") and nnef_io.load_nnef("out.tgz").tensors["w"],
    "to_onnx": lambda x: onnx.numpy_helper.to_array(x.to_onnx().graph.initializer[0]),
    "pickle": lambda x: pickle.loads(pickle.dumps(x)).tensors["w"],
}
uses = pytest.mark.parametrize("use", USES.values(), ids=USES)


@pytest.fixture(autouse=True)
def scratch(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(reader, "_READ_WHOLE", 0)


def product(seed=0):
    text = f"(float[N,{WIDTH}] x) => (float[N,{WIDTH}] y) {{ y = MatMul(x, w) }}"
    return model(text, w=noise(WIDTH, WIDTH, seed=seed))


def is_first(weights):
    return np.array_equal(weights, noise(WIDTH, WIDTH))


def overwrite(path):
    """In place, and with the same size."""
    data = Path(path).read_bytes()
    Path(path).write_bytes(data[:30_000] + bytes(4) + data[30_004:])


def opened(form):
    """A model, and the file that holds its weights."""
    onnx.save(product(), "m.onnx", save_as_external_data=form == "m.data", location="m.data")
    if form in ("m.onnx", "m.data"):
        return nnef_io.convert("m.onnx"), form
    nnef_io.convert("m.onnx", form)
    return nnef_io.load_nnef(form), f"{form}/w.dat" if form == "m.nnef" else form


forms = pytest.mark.parametrize("form", ["m.onnx", "m.data", "m.tar", "m.nnef"])


@forms
@uses
def test_a_change_is_noticed(form, use):
    lazy, file = opened(form)
    overwrite(file)
    before = names(Path())
    with pytest.raises(nnef_io.NnefError, match="has changed"):
        use(lazy)
    assert names(Path()) == before


@posix_only
@forms
def test_a_restored_time_hides_nothing_and_chmod_is_no_change(form):
    lazy, file = opened(form)
    status = Path(file).stat()
    Path(file).chmod(0o400)
    assert is_first(lazy.tensors["w"])
    Path(file).chmod(status.st_mode)
    overwrite(file)
    os.utime(file, ns=(status.st_atime_ns, status.st_mtime_ns))
    with pytest.raises(nnef_io.NnefError, match="has changed"):
        lazy.tensors["w"]


@pytest.mark.parametrize("kind", KINDS)
def test_a_change_in_the_middle_of_a_copy_publishes_nothing(kind):
    onnx.save(product(), "m.onnx")
    with pytest.raises(nnef_io.NnefError, match="has changed"):
        nnef_io.convert("m.onnx", kind, progress=lambda *_: overwrite("m.onnx"))
    assert names(Path()) == ["m.onnx"]


@pytest.mark.parametrize("kind", KINDS)
@uses
def test_a_converted_model_reads_from_what_was_written(kind, use):
    onnx.save(product(), "m.onnx")
    converted = nnef_io.convert("m.onnx", kind)
    onnx.save(product(1), "m.onnx")
    assert is_first(use(converted))


@forms
def test_a_saved_model_needs_its_source_or_its_copy(form):
    lazy, file = opened(form)
    tensors = lazy.tensors
    for name in "copy.tgz", "gone":
        lazy.save(name)
    shutil.rmtree("gone")
    Path(file).unlink()
    assert is_first(tensors["w"]) and is_first(USES["run"](lazy))


def test_a_copy_that_has_changed_is_not_used():
    onnx.save(product(), "m.onnx")
    converted = nnef_io.convert("m.onnx", "m.tgz")
    onnx.save(product(1), "m.onnx")
    nnef_io.convert("m.onnx", "m.tgz")
    with pytest.raises(nnef_io.NnefError, match="has changed"):
        converted.run({"x": EYE})


@pytest.mark.parametrize("form", ["m.onnx", "m.tgz", "m.nnef"])
def test_a_pickle_outlives_the_files(form):
    lazy, file = opened(form)
    stored = pickle.dumps(lazy)
    Path(file).unlink()
    again = pickle.loads(stored)
    assert (again.name, list(again.inputs)) == (form, ["x"])
    assert all(is_first(use(again)) for use in USES.values())
