"""An output has a name that fits its kind, and is private until it is complete."""

import os

import pytest

import nnef_io
from nnef_io import UsageError
from tests.frontends.onnx.support import model, noise

SOURCE = model("(float[2] x) => (float[2] y) { y = Add(x, w) }", w=noise(2))


@pytest.mark.parametrize("name", ["part.onnx", "PART.ONNX", "part.npz", "part.gguf"])
def test_a_folder_does_not_get_the_name_of_another_format(tmp_path, name):
    with pytest.raises(UsageError, match=r"end its name with \.nnef\.tgz"):
        nnef_io.convert(SOURCE, tmp_path / name)
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("name", ["back.nnef.tgz", "back.nnef", "back.tar"])
def test_an_onnx_model_does_not_get_the_name_of_an_archive(tmp_path, name):
    with pytest.raises(UsageError, match=r"end its name with \.onnx"):
        nnef_io.convert(SOURCE).save_onnx(tmp_path / name)
    assert not list(tmp_path.iterdir())


@pytest.mark.skipif(os.name == "nt", reason="needs POSIX permissions")
@pytest.mark.parametrize(("name", "usual"), [("m.tar", 0o644), ("m.nnef", 0o755)])
def test_nobody_else_can_read_a_private_output_while_it_is_replaced(tmp_path, name, usual):
    path, shared, umask = tmp_path / name, set(), os.umask(0o022)

    def look(*_):
        shared.update(entry.stat().st_mode & 0o077 for entry in tmp_path.iterdir())

    try:
        nnef_io.convert(SOURCE, path)
        assert path.stat().st_mode & 0o777 == usual
        path.chmod(usual & 0o700)
        nnef_io.convert(SOURCE, path, force=True, progress=look)
    finally:
        os.umask(umask)
    assert shared == {0}
    assert list(tmp_path.iterdir()) == [path]
