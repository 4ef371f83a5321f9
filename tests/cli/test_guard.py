"""No command destroys what it was not asked to replace."""

import os
import shutil
import tarfile
from pathlib import Path

import numpy as np
import onnx
import pytest

import nnef_io
from nnef_io.backends.onnx import files
from tests.container.support import posix_only
from tests.frontends.onnx.support import model, noise

PRODUCT = "(float[N,64] x) => (float[N,64] y) { y = MatMul(x, w) }"


@pytest.fixture
def run(run):
    """The folder holds one model in every form."""
    source = model(PRODUCT, w=noise(64, 64))
    onnx.helper.set_model_props(source, {"author": "nobody"})
    onnx.save(source, "plain.onnx")
    onnx.save(source, "m.onnx", save_as_external_data=True, location="m.data")
    for name in "m.nnef", "m.tgz", "other.tgz":
        nnef_io.convert("m.onnx", name)
    np.savez("io.npz", x=noise(2, 64))
    return run


def snapshot():
    return {x: x.is_file() and x.read_bytes() for x in Path().rglob("*")}


def assert_refused(run, line, words):
    before = snapshot()
    status, _, err = run(line)
    assert (status, words in err) == (1, True), err
    assert snapshot() == before


@pytest.mark.parametrize(
    ("line", "words"),
    [
        ("nnef2onnx m.tgz other.tgz", "is an archive"),
        ("nnef2onnx m.tgz m.nnef/graph.nnef", "is NNEF text"),
        ("nnef2onnx m.tgz m.nnef/w.dat", "is an NNEF tensor"),
        ("nnef2onnx m.tgz io.npz", "is an .npz file"),
        ("nnef2onnx m.tgz m.nnef", "is a folder"),
        ("nnef2onnx m.tgz m.tgz", "being read"),
        ("nnef2onnx m.nnef m.nnef/originals.json", "being read"),
        ("onnx2nnef m.onnx plain.onnx --force", "is an ONNX model"),
        ("onnx2nnef m.onnx io.npz --force", "is an .npz file"),
        ("onnx2nnef m.onnx m.onnx --force", "being read"),
        ("nnef-io run m.tgz --inputs io.npz -o m.tgz", "being read"),
        ("nnef-io run m.tgz --inputs io.npz -o io.npz", "being read"),
        ("nnef-io run m.tgz --inputs io.npz -o m.onnx", "is an ONNX model"),
        ("nnef-io run m.nnef --inputs io.npz -o m.nnef/w.dat", "being read"),
        ("nnef-io shapes m.onnx -o m.data", "being read"),
        ("nnef-io shapes m.onnx -o m.tgz", "is an archive"),
        ("nnef-io pack m.tgz m.onnx --force", "is an ONNX model"),
    ],
)
def test_an_output_spares_what_is_read_and_models_of_other_kinds(run, line, words):
    assert_refused(run, line, words)


@pytest.mark.parametrize(
    ("inside", "line", "words"),
    [
        ("plain.onnx", "onnx2nnef m.nnef/plain.onnx m.nnef --force", "being read"),
        ("plain.onnx", "onnx2nnef m.onnx m.nnef --force", "holds an ONNX model"),
        ("io.npz", "onnx2nnef m.onnx m.nnef --force --check --inputs m.nnef/io.npz", "being read"),
        ("m.tgz", "nnef-io pack m.nnef/m.tgz m.nnef --force", "being read"),
    ],
)
def test_force_spares_them_too(run, inside, line, words):
    shutil.copy(inside, "m.nnef")
    assert_refused(run, line, words)


def test_external_data_is_spared_whatever_its_name_and_place(run):
    for location, out in ("w.tar", "w.tar"), ("m.nnef/w.bin", "m.nnef"):
        onnx.save(onnx.load("plain.onnx"), "e.onnx", save_as_external_data=True, location=location)
        assert_refused(run, f"onnx2nnef e.onnx {out} --force", "being read")
        with pytest.raises(nnef_io.FileError, match="being read"):
            nnef_io.convert("e.onnx").save(out, force=True)


@posix_only
@pytest.mark.parametrize("link", [os.symlink, os.link])
def test_a_link_is_the_file_itself(run, link):
    link("io.npz", "alias.npz")
    assert_refused(run, "nnef-io run m.tgz --inputs io.npz -o alias.npz", "being read")
    link(Path("plain.onnx").absolute(), "m.nnef/alias.onnx")
    assert_refused(run, "onnx2nnef m.nnef/alias.onnx m.nnef --force", "being read")


def test_another_letter_case_may_be_the_same_file(run):
    is_same = Path("IO.NPZ").exists()
    assert run("nnef-io run m.tgz --inputs io.npz -o IO.NPZ").status == is_same
    assert list(np.load("io.npz")) == ["x"]
    assert run("nnef-io pack m.nnef M.NNEF").status == 0
    for name in "a.tar", "A.tar":
        shutil.copy("m.tgz", f"m.nnef/{name}")
    assert run("nnef-io pack m.nnef m.nnef/A.tar").status == 0
    with tarfile.open("m.nnef/A.tar") as archive:
        assert [x for x in archive.getnames() if "tar" in x] == ([] if is_same else ["a.tar"])


def test_python_has_the_same_guard(run):
    before = snapshot()
    for write in (
        lambda: nnef_io.convert("m.onnx").save_onnx("m.onnx"),
        lambda: nnef_io.convert("m.onnx").save_onnx("m.data"),
        lambda: nnef_io.annotate_shapes("m.onnx", "m.nnef/w.dat"),
        lambda: nnef_io.write_tensor("m.tgz", noise(2)),
        lambda: nnef_io.load_nnef("m.tgz").save("a\0b"),
    ):
        with pytest.raises(nnef_io.FileError):
            write()
    assert snapshot() == before


def test_the_second_file_of_a_large_model_has_it_too(run, monkeypatch):
    monkeypatch.setattr(files, "LARGEST_FILE", 5000)
    assert [run("nnef2onnx m.tgz big.onnx").status for _ in range(2)] == [0, 0]
    Path("big.onnx").rename("kept.onnx")
    assert_refused(run, "nnef2onnx m.tgz big.onnx", "another model's")


@pytest.mark.parametrize(
    "line",
    [
        "nnef2onnx m.nnef m.nnef/back.onnx",
        "nnef-io run m.nnef --inputs io.npz -o m.nnef/out.npz",
        "nnef-io shapes m.onnx -o m.onnx",
        "nnef-io pack m.tgz m.tgz",
        "nnef-io pack m.tgz other.tgz",
        "nnef-io pack m.nnef m.nnef --target khronos --flat",
        "nnef-io pack m.nnef m.nnef/release.nnef.tgz",
        "nnef-io pack m.nnef m.nnef/copy --force",
    ],
)
def test_a_job_can_be_done_again_to_the_same_end(run, line):
    nnef_io.convert("m.onnx", "m.nnef", symbols={"N": 2}, target="khronos", force=True)
    assert run(line).status == 0
    before = snapshot()
    assert run(line).status == 0
    assert snapshot() == before


@pytest.mark.parametrize("force", ["", "--force"])
def test_a_repository_at_any_depth_is_never_replaced(run, force):
    Path("m.nnef/training/.git").mkdir(parents=True)
    assert_refused(run, f"nnef-io pack m.nnef m.nnef {force}", "holds a repository")


def test_saving_in_place_keeps_side_files_or_asks(run):
    shutil.copy("plain.onnx", "m.nnef")
    loaded = nnef_io.load_nnef("m.nnef")
    for target in "tract", None:
        loaded.save("m.nnef", target)
    assert Path("m.nnef/plain.onnx").read_bytes() == Path("plain.onnx").read_bytes()
    Path("m.nnef/late.txt").touch()
    with pytest.raises(nnef_io.FileError, match=r"would lose 'late\.txt'"):
        loaded.save("m.nnef")


def test_an_archive_in_place_keeps_what_lies_beside_the_model(run):
    with tarfile.open("wrapped.tar", "w") as archive:
        archive.add("m.nnef")
        archive.add("io.npz")
    assert_refused(run, "nnef-io pack wrapped.tar wrapped.tar", "would lose 'io.npz'")
    assert run("nnef-io pack wrapped.tar wrapped.tar --force").status == 0


@posix_only
@pytest.mark.filterwarnings("ignore:.*links that lead")
def test_a_link_out_of_the_folder_is_not_lost_in_place(run):
    Path("m.nnef/data").symlink_to("../io.npz")
    assert_refused(run, "nnef-io pack m.nnef m.nnef", "would lose 'data'")


@posix_only
def test_modes_survive(run):
    Path("private").mkdir()
    Path("m.nnef/tools").mkdir()
    Path("m.nnef/tools/run.sh").touch()
    modes = {"private": 0o700, "m.nnef": 0o2750, "m.nnef/tools": 0o555, "m.tgz": 0o600}
    modes |= {"m.nnef/tools/run.sh": 0o755, "m.nnef/w.dat": 0o400}
    for name, mode in modes.items():
        Path(name).chmod(mode)
    for line in "onnx2nnef m.onnx private", "onnx2nnef m.onnx m.tgz", "nnef-io pack m.nnef m.nnef":
        assert run(line).status == 0
    assert {name: Path(name).stat().st_mode & 0o7777 for name in modes} == modes
    assert not list(Path().glob(".tmp-*"))


def test_read_only_files_leave_no_litter(run):
    for name in "m.tgz", "m.nnef/w.dat":
        Path(name).chmod(0o444)
    if not os.access("m.tgz", os.W_OK):  # root may write anything
        assert_refused(run, "onnx2nnef m.onnx m.tgz", "read-only")
    assert run("onnx2nnef m.onnx m.nnef --force").status == 0
    assert not list(Path().glob(".tmp-*"))
