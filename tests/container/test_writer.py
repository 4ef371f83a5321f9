import errno
import gzip
import hashlib
import os
import sys
import tarfile
import zlib

import numpy as np
import pytest

from nnef_io.container import atomic, writer
from nnef_io.container.atomic import atomic_file
from nnef_io.container.guard import Guard
from nnef_io.container.writer import check_destination, write_container
from nnef_io.errors import FileError, UsageError
from nnef_io.weights.blobs import CHUNK, MemoryBlob
from nnef_io.weights.stores import open_file
from tests.container.support import FORCE, KINDS, blobs, names, posix_only, python, stored

WEIGHTS = np.random.default_rng(0).integers(0, 50, 3_000_001, "u1").tobytes()
OLD = {"graph.nnef": b"old", "stale/w.dat": b"1"}
NEW = {"graph.nnef": b"new", "a/b/w.dat": WEIGHTS, "empty": b""}
kinds = pytest.mark.parametrize("kind", KINDS)


@kinds
def test_round_trip(tmp_path, kind):
    path, counts = tmp_path / "new" / "parents" / kind, []
    size = write_container(path, blobs(NEW), progress=lambda *told: counts.append(told))
    assert stored(path) == NEW
    total = sum(map(len, NEW.values()))
    assert counts == sorted(counts) and counts[-1] == (total, total)
    assert size == (total if path.is_dir() else path.stat().st_size)
    assert names(path.parent) == [kind]


@pytest.mark.parametrize(
    ("name", "start"), [("M.TGZ", b"\x1f\x8b"), ("m.Tar.Gz", b"\x1f\x8b"), ("m.TAR", b"gr")]
)
def test_the_suffix_chooses_the_kind(tmp_path, name, start):
    write_container(tmp_path / name, blobs(OLD))
    assert (tmp_path / name).read_bytes()[:2] == start


@pytest.mark.parametrize("name", ["m.zip", "m.tar.xz", "m.nnef.gz", "m.TAR.ZST"])
def test_other_archive_suffixes_are_refused(tmp_path, name):
    with pytest.raises(UsageError, match="tgz"):
        check_destination(tmp_path / name, Guard())


@pytest.mark.parametrize("level", [-1, 10, 1.0, True, "9"])
def test_a_bad_level(tmp_path, level):
    with pytest.raises(UsageError, match="level"):
        write_container(tmp_path / "m.tgz", blobs(OLD), level=level)


def test_tar_bytes_are_the_same_on_every_system(tmp_path):
    write_container(tmp_path / "m.tar", blobs(OLD | {"é/" + "x" * 120: b"2"}))
    assert hashlib.sha256((tmp_path / "m.tar").read_bytes()).hexdigest()[:16] == "3eea94d0d5a96c4f"


@pytest.mark.parametrize("level", [None, 0, 1, 3])
@pytest.mark.parametrize("isal", [True, False])
def test_gzip_is_one_member_whatever_the_threads(tmp_path, monkeypatch, level, isal):
    if not isal:
        monkeypatch.setitem(sys.modules, "isal", None)
    results = set()
    for threads in 1, 3:
        monkeypatch.setattr(writer, "_thread_count", lambda threads=threads: threads)
        write_container(tmp_path / "m.tgz", blobs(NEW), level=level)
        results.add((tmp_path / "m.tgz").read_bytes())
    (packed,) = results
    write_container(tmp_path / "m.tar", blobs(NEW))
    first_member = zlib.decompressobj(31)
    assert first_member.decompress(packed) == (tmp_path / "m.tar").read_bytes()
    assert first_member.eof and not first_member.unused_data
    assert (len(packed) > len(WEIGHTS)) == (level == 0)
    assert stored(tmp_path / "m.tgz") == NEW


@pytest.mark.parametrize("size", [0, CHUNK - 1536, CHUNK - 1535, 3 * CHUNK - 1536])
def test_gzip_at_block_boundaries(tmp_path, size):
    for name in "m.tar", "m.tgz":
        write_container(tmp_path / name, blobs({"w": WEIGHTS[:size].ljust(size)}))
    assert gzip.decompress((tmp_path / "m.tgz").read_bytes()) == (tmp_path / "m.tar").read_bytes()


@pytest.mark.parametrize("level", [None, 0])
def test_gzip_bytes_do_not_depend_on_the_chunks(tmp_path, monkeypatch, level):
    write_container(tmp_path / "a.tgz", blobs(NEW), level=level)
    monkeypatch.setattr("nnef_io.weights.blobs.CHUNK", 70_001)
    write_container(tmp_path / "b.tgz", blobs(NEW), level=level)
    assert (tmp_path / "a.tgz").read_bytes() == (tmp_path / "b.tgz").read_bytes()


def test_long_and_foreign_names(tmp_path):
    files = {"graph.nnef": b"g", "模型/é.dat": b"1"}
    files |= {"d/" + "n" * length: b"2" for length in (*range(85, 102), *range(985, 995))}
    write_container(tmp_path / "m.tar", blobs(files))
    with tarfile.open(tmp_path / "m.tar") as archive:
        assert {m.name: archive.extractfile(m).read() for m in archive} == files
    assert stored(tmp_path / "m.tar") == files


@kinds
@pytest.mark.parametrize("path", ["../x", "/x", "a/../../x", "..\\x", "", "a\0", "stale"])
def test_bad_member_paths(tmp_path, kind, path):
    with pytest.raises(FileError):
        write_container(tmp_path / "in" / kind, blobs(OLD | {path: b"1"}))
    assert names(tmp_path) == []


@pytest.mark.parametrize("kernel", ["works", "fails", "absent"])
def test_file_ranges_are_copied(tmp_path, monkeypatch, kernel):
    def refuse(*_):
        raise OSError(errno.EXDEV, "other file system")

    if kernel == "fails":
        monkeypatch.setattr(os, "copy_file_range", refuse, raising=False)
    elif kernel == "absent":
        monkeypatch.delattr(os, "copy_file_range", raising=False)
    (tmp_path / "data").write_bytes(WEIGHTS)
    members = [(name, open_file(tmp_path / "data").blob().part(7, 2_000_001)) for name in "ab"]
    write_container(tmp_path / "m.tar", members + blobs(OLD))
    assert stored(tmp_path / "m.tar") == OLD | dict.fromkeys("ab", WEIGHTS[7:2_000_008])
    with pytest.raises(FileError, match="truncated"):
        write_container(
            tmp_path / "m.tar", [("a", open_file(tmp_path / "data").blob().part(7, len(WEIGHTS)))]
        )


def test_a_blob_of_the_wrong_size(tmp_path):
    blob = MemoryBlob(b"12")
    blob.size = 3
    with pytest.raises(FileError, match="'w' gave 2 bytes"):
        write_container(tmp_path / "m.tar", [("w", blob)])


@pytest.mark.parametrize("exchange", [True, False])
def test_a_model_folder_is_replaced_only_by_force(tmp_path, monkeypatch, exchange):
    if not exchange:
        monkeypatch.setattr(atomic, "_exchange", lambda *_: False)
    (tmp_path / "m").mkdir()
    write_container(tmp_path / "m", blobs(OLD))
    with pytest.raises(FileError, match="force=True"):
        write_container(tmp_path / "m", blobs(NEW))
    write_container(tmp_path / "m", blobs(NEW), guard=FORCE)
    assert stored(tmp_path / "m") == NEW
    assert names(tmp_path) == ["m"]


@pytest.mark.parametrize("files", [["thesis.tex"], ["graph.nnef", ".git"]])
def test_other_folders_are_never_replaced(tmp_path, files):
    for name in files:
        (tmp_path / name).touch()
    with pytest.raises(FileError, match="never replaced"):
        write_container(tmp_path, blobs(NEW), guard=FORCE)


def test_obstacles(tmp_path, monkeypatch):
    (tmp_path / "file").write_bytes(b"notes")
    (tmp_path / "here").mkdir()
    monkeypatch.chdir(tmp_path / "here")
    for name, cause in ("file", "in the way"), ("file/m.tgz", "not a folder"), ("here", "working"):
        with pytest.raises(FileError, match=cause):
            check_destination(tmp_path / name, FORCE)


@kinds
@pytest.mark.parametrize("hook", ["progress", "before_publish"])
def test_an_interruption_leaves_the_old_output_and_no_temporary_file(tmp_path, kind, hook):
    def interrupt(*_):
        raise KeyboardInterrupt

    write_container(tmp_path / kind, blobs(OLD))
    for path in tmp_path / kind, tmp_path / "new" / "parents" / kind:
        with pytest.raises(KeyboardInterrupt):
            write_container(path, blobs(NEW), guard=FORCE, **{hook: interrupt})
    assert stored(tmp_path / kind) == OLD
    assert names(tmp_path) == [kind]


@kinds
def test_before_publish_sees_the_finished_draft(tmp_path, kind):
    seen = []
    write_container(tmp_path / kind, blobs(OLD))
    write_container(
        tmp_path / kind,
        blobs(NEW),
        guard=FORCE,
        before_publish=lambda draft: seen.extend([stored(draft), stored(tmp_path / kind)]),
    )
    assert seen == [NEW, OLD]


CHILD = """
import os, pathlib, signal, sys
from nnef_io.weights.blobs import MemoryBlob
from nnef_io.container.guard import Guard
from nnef_io.container.writer import write_container
def write(**options):
    members = [("graph.nnef", MemoryBlob(b"new")), ("w", MemoryBlob(os.urandom(3_000_000)))]
    write_container(pathlib.Path(sys.argv[1]), members, guard=Guard(force=True), **options)
"""


@kinds
def test_a_kill_leaves_the_old_output(tmp_path, kind):
    write_container(tmp_path / kind, blobs(OLD))
    kill = "write(progress=lambda done, _: done > 3 and os._exit(9))"
    assert python(CHILD + kill, tmp_path / kind, check=False).returncode == 9
    assert stored(tmp_path / kind) == OLD


@posix_only
@kinds
def test_a_full_disk_leaves_the_old_output_and_no_temporary_file(tmp_path, kind):
    write_container(tmp_path / kind, blobs(OLD))
    quota = "import resource; resource.setrlimit(resource.RLIMIT_FSIZE, (99999, 99999)); write()"
    complaint = python(CHILD + quota, tmp_path / kind, check=False).stderr.splitlines()[-1]
    assert f"FileError: {tmp_path / kind}: cannot be written" in complaint
    assert stored(tmp_path / kind) == OLD
    assert names(tmp_path) == [kind]


@posix_only
def test_ctrl_c_while_the_compressor_is_busy(tmp_path):
    code = """
signal.signal(signal.SIGALRM, signal.default_int_handler)
members = [(str(i), blob) for blob in [MemoryBlob(os.urandom(1 << 22))] for i in range(1000)]
def interrupt_soon(done, _):
    if done == 1 << 22:
        signal.setitimer(signal.ITIMER_REAL, 0.01)
for _ in range(20):
    try:
        write_container(pathlib.Path(sys.argv[1]), members, progress=interrupt_soon)
    except KeyboardInterrupt:
        print("interrupted")
"""
    assert python(CHILD + code, tmp_path / "m.tgz").stdout.split() == ["interrupted"] * 20
    assert names(tmp_path) == []


@posix_only
def test_permissions_follow_the_umask(tmp_path):
    before = os.umask(0o027)
    try:
        for kind in KINDS:
            write_container(tmp_path / kind, blobs(OLD))
    finally:
        os.umask(before)
    assert [(tmp_path / kind).stat().st_mode & 0o777 for kind in KINDS] == [0o640, 0o640, 0o750]


def test_atomic_file(tmp_path):
    with atomic_file(tmp_path / "f", "text") as file:
        file.write(b"old")
    with pytest.raises(ZeroDivisionError), atomic_file(tmp_path / "f", "text") as file:
        file.write(b"%d" % (1 // 0))
    assert (names(tmp_path), (tmp_path / "f").read_bytes()) == (["f"], b"old")
    with pytest.raises(FileError, match="folder"), atomic_file(tmp_path, "text"):
        pass


@posix_only
def test_atomic_file_keeps_links_and_modes_and_spares_pipes(tmp_path):
    (tmp_path / "real").touch(0o600)
    (tmp_path / "link").symlink_to("real")
    with atomic_file(tmp_path / "link", "text") as file:
        file.write(b"new")
    assert (tmp_path / "real").read_bytes() == b"new"
    assert (tmp_path / "real").stat().st_mode & 0o777 == 0o600
    os.mkfifo(tmp_path / "pipe")
    with (
        pytest.raises(FileError, match="not a regular file"),
        atomic_file(tmp_path / "pipe", "text"),
    ):
        pass
