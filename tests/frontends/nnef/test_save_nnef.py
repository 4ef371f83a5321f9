"""`save_nnef` writes what `load_nnef` reads."""

import shutil

import numpy as np
import pytest

import nnef_io
from tests.consumers import assert_agree, in_khronos, in_tract, needs
from tests.container.support import KINDS, names, stored
from tests.frontends.onnx.support import FIXTURES, noise

TEXT = """version 1.0;
graph g(x) -> (y) {  # as it was typed
    x = external<scalar>(shape = [2]);
    w = variable<scalar>(shape = [2], label = '/layer/w');
    y = add(x, w);
}"""
QUANT = (
    '"w": zero_point_linear_quantize(zero_point = 0, scale = 0.5, bits = 8, signed = true,'
    " symmetric = false);"
)
W, X = noise(2), {"x": noise(2, seed=1)}


@needs("tract")
@needs("nnef")
@pytest.mark.parametrize("document", [TEXT, nnef_io.parse_nnef(TEXT)], ids=["text", "tree"])
@pytest.mark.parametrize("dtype", ["f4", ">f4", "f8"])
def test_both_consumers_run_it(tmp_path, document, dtype):
    saved = nnef_io.save_nnef(tmp_path / "m", document, {"layer/w": W.astype(dtype)})
    assert b"as it was typed" in stored(tmp_path / "m")["graph.nnef"]
    for results in in_tract(tmp_path / "m", [X]), in_khronos(tmp_path / "m", [X]):
        assert_agree([*results, saved.run(X).values()], [[X["x"] + W]] * 2)


@pytest.mark.parametrize("name", sorted(x.name for x in FIXTURES.glob("archives/*transformer*")))
def test_a_loaded_model_is_stored_whole(tmp_path, name):
    loaded = nnef_io.load_nnef(FIXTURES / "archives" / name)
    nnef_io.save_nnef(tmp_path / "own.tar", loaded.document, loaded.tensors)
    nnef_io.save_nnef(tmp_path / "copied.tar", loaded.document, dict(loaded.tensors), base=loaded)
    original = stored(FIXTURES / "archives" / name)
    assert stored(tmp_path / "own.tar") == stored(tmp_path / "copied.tar") == original


@pytest.mark.parametrize("kind", KINDS)
def test_editing_in_place(tmp_path, kind):
    nnef_io.save_nnef(tmp_path / kind, TEXT, {"/layer/w": W})
    loaded = nnef_io.load_nnef(tmp_path / kind)
    edited = nnef_io.save_nnef(tmp_path / kind, TEXT.replace("add(", "mul("), loaded.tensors)
    results = [x.run(X).values() for x in (loaded, edited, nnef_io.load_nnef(tmp_path / kind))]
    assert_agree(results, [[X["x"] + W], [X["x"] * W], [X["x"] * W]])


def test_the_base_gives_its_other_files(tmp_path):
    nnef_io.save_nnef(tmp_path / "m", TEXT, {"layer/w": W})
    nnef_io.write_tensor(tmp_path / "m/layer/w.dat", np.int8([2, 4]))
    (tmp_path / "m/graph.quant").write_text(QUANT)
    (tmp_path / "m/labels.txt").write_text("yes no")
    base = nnef_io.load_nnef(tmp_path / "m")
    base.metadata["a"] = "b"
    saved = nnef_io.save_nnef(tmp_path / "n", TEXT, {"/layer/w": np.int8([6, 8])}, base=base)
    shutil.rmtree(tmp_path / "m")
    assert_agree([saved.run(X).values()], [[X["x"] + np.float32([3, 4])]])
    assert (tmp_path / "n/labels.txt").read_text() == "yes no"
    assert nnef_io.load_nnef(tmp_path / "n").metadata == {"a": "b"}


def test_the_model_keeps_its_own_arrays_and_only_those_that_it_names(tmp_path):
    tensors = {"layer/w": W.copy(), "spare": W}
    saved = nnef_io.save_nnef(tmp_path / "m.tar", TEXT, tensors)
    tensors["layer/w"][:] = 0
    np.testing.assert_array_equal(saved.tensors["/layer/w"], W)
    assert list(stored(tmp_path / "m.tar")) == ["graph.nnef", "layer/w.dat"]
    assert "'spare'" in saved.notes[0]


@pytest.mark.parametrize(
    ("document", "tensors", "error", "words"),
    [
        (TEXT[:-1], {"layer/w": W}, nnef_io.ParseError, "graph.nnef:5"),
        (TEXT.replace("x, w", "x, z"), {"layer/w": W}, nnef_io.GraphError, "'z'"),
        (TEXT, {"w": W}, nnef_io.FileError, "layer/w.dat' is missing"),
        (TEXT, {"layer/w": noise(3)}, nnef_io.ShapeError, r"shape \[3\]"),
        (TEXT, {"layer/w": ["a", "b"]}, nnef_io.UnsupportedError, "cannot store"),
        (TEXT, {"layer/w": [[1], []]}, nnef_io.UsageError, "not an array"),
        (TEXT, {"../w": W}, nnef_io.UsageError, "outside"),
        (TEXT, {"layer/w": W, "/layer/w": W}, nnef_io.UsageError, "same file"),
        (TEXT, [W], nnef_io.UsageError, "mapping"),
        (TEXT.encode(), {}, nnef_io.UsageError, "not bytes"),
        (nnef_io.Document("1.0", (), (), None), {}, nnef_io.UsageError, "cannot be written"),
    ],
)
def test_nothing_wrong_is_published(tmp_path, document, tensors, error, words):
    with pytest.raises(error, match=words):
        nnef_io.save_nnef(tmp_path / "m", document, tensors)
    assert names(tmp_path) == []
