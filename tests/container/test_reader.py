import bz2
import gzip
import io
import lzma
import os
import random
import re
import shutil
import struct
import sys
import tarfile
import tracemalloc
import warnings
import zipfile
import zlib

import numpy as np
import pytest

from nnef_io.container import limits, reader, sniff
from nnef_io.container.dat import open_tensor
from nnef_io.container.reader import open_container
from nnef_io.container.writer import write_container
from nnef_io.errors import FileError, LimitError, NnefError, UsageError
from nnef_io.syntax.limits import MAX_TEXT_SIZE
from nnef_io.weights import stores
from tests.container import archives
from tests.container.archives import Special, tar_of, tgz_of, zip_of
from tests.container.support import FORCE, KINDS, blobs, contents, names, posix_only, python, stored

MODEL = archives.model_files()
NOISE = np.random.default_rng(0).integers(0, 4, 5_000_000, "u1").tobytes()
LARGE = {"graph.nnef": b"g", "a.dat": NOISE[:2_500_001], "b.dat": NOISE[2_500_001:], "c": b"c"}
PACKERS = {
    "tar": tar_of,
    "pax": lambda files: tar_of({"é" * 60 + "/" + k: v for k, v in files.items()}, 2),
    "gzip": lambda files: gzip.compress(tar_of(files), 1),
    "gzip-twice": lambda files: gzip.compress(gzip.compress(tar_of(files), 1), 1),
    "xz": lambda files: lzma.compress(tar_of(files), preset=0),
    "bzip2": lambda files: bz2.compress(tar_of(files), 1),
    "zip": zip_of,
}


def opened(data):
    return open_container(io.BytesIO(data))


def tensors(container):
    text = bytes(container.members["graph.nnef"].read())
    text = text.decode("utf-16" if text.startswith(b"\xff") else "utf-8", "replace")
    labels = re.findall(r"""label\s*=\s*['"](.*?)['"]""", text)
    keys = [container.find(label + ".dat") for label in labels]
    return [open_tensor(container.members[key], key).read().tolist() for key in keys]


@pytest.fixture(scope="module")
def cases(tmp_path_factory):
    return archives.make(tmp_path_factory.mktemp("forms"))


@pytest.fixture
def lazy(monkeypatch):
    """Treat small files as large ones are treated."""
    monkeypatch.setattr(reader, "_READ_WHOLE", 0)
    monkeypatch.setattr(stores, "SPOOL_MEMORY", 1)


@pytest.fixture(params=["kept", "lazy"])
def either_way(request):
    if request.param == "lazy":
        request.getfixturevalue("lazy")


def test_ordinary_forms(cases, either_way):
    expected = [array.tolist() for array in (archives.WEIGHT, archives.BIAS, archives.BIAS)]
    ordinary = [case for case in cases if case.ordinary]
    assert len(ordinary) == 43
    for case in ordinary:
        container = open_container(case.path)
        assert tensors(container) == expected, case.name
        assert len(container.members.keys() - {"README.md", "labels.dat"}) == 4, case.name


def test_broken_forms(cases, either_way):
    for case in cases:
        if not case.ordinary:
            with pytest.raises(NnefError) as caught:
                tensors(open_container(case.path))
            assert case.explained_by(str(caught.value)), case.name


@pytest.mark.parametrize("packer", PACKERS)
def test_large_members_are_read_in_any_order(lazy, packer):
    members = opened(PACKERS[packer](LARGE)).members
    for name in "b.dat", "a.dat", "c":
        assert b"".join(members[name].chunks()) == LARGE[name]
    for name, offset in ("b.dat", 2_000_000), ("a.dat", 200), ("b.dat", 5), ("a.dat", 2_400_000):
        assert members[name].part(offset, 999).read() == LARGE[name][offset : offset + 999]


def test_a_large_archive_is_saved_again_in_bounded_memory(tmp_path, lazy):
    write_container(tmp_path / "a.tgz", blobs({"graph.nnef": b"g", "w": bytes(100 << 20)}))
    tracemalloc.start()
    try:
        write_container(tmp_path / "b.tar", [*open_container(tmp_path / "a.tgz").members.items()])
        _, peak = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert peak < 20 << 20
    assert open_container(tmp_path / "b.tar").members["w"].size == 100 << 20


@pytest.mark.parametrize("packer", PACKERS)
def test_truncation_is_named(packer, either_way):
    data = PACKERS[packer]({"graph.nnef": b"g", "w.dat": NOISE[:100_000]})
    with pytest.raises(FileError, match="truncated"):
        opened(data[: len(data) // 2])


@pytest.mark.parametrize("packer", PACKERS)
def test_mutated_files_give_a_result_or_an_error(packer, either_way):
    original, chance, refused = PACKERS[packer](MODEL), random.Random(0), 0
    for _ in range(100):
        data = bytearray(original)
        for _ in range(chance.randint(1, 4)):
            data[chance.randrange(min(len(data), 3000))] = chance.choice([0, 255, *b"19/x"])
        try:
            for name, blob in opened(data).members.items():
                if name.endswith(".dat"):
                    open_tensor(blob, name).read()
        except NnefError:
            refused += 1
    assert refused > 10


def test_mutated_headers_with_a_right_checksum():
    original, chance, refused = PACKERS["pax"](MODEL), random.Random(0), 0
    for _ in range(500):
        data = bytearray(original)
        start = 512 * chance.choice([0, 2, 4, 6])
        for _ in range(chance.randint(1, 3)):
            place = chance.choice([chance.randrange(124, 160), chance.randrange(700)])
            data[start + place] = chance.choice(b"\0\x80\xff -_=/.0125679xLKS")
        data[start + 148 : start + 156] = b" " * 8
        data[start + 148 : start + 155] = b"%06o\0" % sum(data[start : start + 512])
        try:
            with warnings.catch_warnings():
                warnings.simplefilter("ignore")
                contents(opened(data))
        except NnefError:
            refused += 1
    assert 50 < refused < 450


def test_trailing_bytes_and_missing_end_blocks_are_accepted():
    assert contents(opened(tgz_of(MODEL) + bytes(9) + b"signature")) == MODEL
    assert contents(opened(tar_of(MODEL)[: 8 * 512])) == MODEL


def test_a_tar_of_the_current_directory_is_an_archive(tmp_path, either_way):
    entries = {"./": Special(tarfile.DIRTYPE)} | {f"./{name}": x for name, x in MODEL.items()}
    (tmp_path / "m.tar").write_bytes(tar_of(entries))
    for container in open_container(tmp_path / "m.tar"), opened(tar_of(entries)):
        assert (contents(container), container.incompatibility) == (MODEL, None)


def header(kind, size, name="h"):
    info = tarfile.TarInfo(name)
    info.type, info.size = kind, size
    return info.tobuf(tarfile.GNU_FORMAT)


def extended(data, kind=tarfile.XHDTYPE):
    return header(kind, len(data)) + data + bytes(-len(data) % 512)


def test_a_tar_without_the_ustar_mark():
    data = bytearray(tar_of({"graph.nnef": b"g"}))
    data[257:265], data[148:156] = bytes(8), b" " * 8
    data[148:155] = b"%06o\0" % sum(data[:512])
    assert contents(opened(data)) == {"graph.nnef": b"g"}


def test_a_global_header_is_skipped():
    assert contents(opened(extended(b"11 path=no\n", tarfile.XGLTYPE) + tar_of(MODEL))) == MODEL


@pytest.mark.parametrize(
    ("start", "cause"),
    [
        (header(tarfile.REGTYPE, -512), "no valid size"),
        (extended(b"13 size=-512\n"), "no valid size"),
        (header(tarfile.REGTYPE, 2**34), "truncated inside 'h'"),
        (header(tarfile.XHDTYPE, 2**30), "headers are too large"),
        (header(tarfile.GNUTYPE_LONGNAME, 2**30), "headers are too large"),
        (extended(b"2 " * 1000 + b"=\n"), "malformed"),
        (extended(b"1008 a=" + b"1" * 1000 + b"\n"), "malformed"),
        (extended(b"6 a=b\n") * 2000, "damaged"),
        (extended(b"22 GNU.sparse.major=1\n"), "sparse"),
        (header(tarfile.GNUTYPE_SPARSE, 0), "sparse"),
        (header(tarfile.REGTYPE, 0) + b"?" * 512, "no valid header at byte 512"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_bad_headers(start, cause):
    with pytest.raises(NnefError, match=cause):
        opened(start + tar_of(MODEL))


@pytest.mark.parametrize(("name", "size"), [("w.dat", 2**33), ("graph.nnef", MAX_TEXT_SIZE + 1)])
def test_a_size_past_the_limit_is_refused_from_its_header(name, size):
    with pytest.raises(LimitError, match="too large"):
        opened(gzip.compress(header(tarfile.REGTYPE, size, name)))


def test_names_are_read_as_utf8_and_never_merged():
    files = {"graph.nnef": b"g", chr(0xDCE9): b"1", chr(0xDCE8): b"2"}  # cp1252, kept as bytes
    assert contents(opened(tar_of(files))) == files
    unflagged = zip_of({"graph.nnef": b"g", "@@.dat": b"1"}).replace(b"@@", "é".encode())
    assert contents(opened(unflagged)) == {"graph.nnef": b"g", "é.dat": b"1"}


def test_several_gzip_members_are_noticed():
    tar = tar_of(MODEL)
    assert opened(gzip.compress(tar) + bytes(99)).incompatibility is None
    assert "several" in opened(gzip.compress(tar[:9]) + gzip.compress(tar[9:])).incompatibility


def test_an_appended_member_replaces_the_first():
    data = tar_of(MODEL)[: 8 * 512] + tar_of({"./graph.nnef": b"newer"})
    assert contents(opened(data)) == MODEL | {"graph.nnef": b"newer"}


def test_wrapping_folders_and_letter_case(tmp_path):
    files = {"a/b/Graph.NNEF": b"g", "a/b/GRAPH.quant": b"q", "a/b/.keep": b"", "a/b/._x": b""}
    expected = {"graph.nnef": b"g", "graph.quant": b"q", ".keep": b""}
    write_container(tmp_path / "m", blobs(files))
    assert stored(tmp_path / "m") == contents(opened(zip_of(files))) == expected


def test_a_bare_graph_text():
    assert contents(opened(b"# net\nversion 1.0;")) == {"graph.nnef": b"# net\nversion 1.0;"}


def test_find():
    container = opened(tar_of({"graph.nnef": b"g", "a/W": b"", "a/w": b"", "e\u0301/X": b""}))
    assert container.find("//a/W") == "a/W"
    assert container.find(".\\a\\w") == "a/w"
    assert container.find("A/w") is None
    assert container.find("\u00c9/x") == "e\u0301/X"
    with pytest.raises(NnefError, match="outside"):
        container.find("a/../../w")


def test_submodels(either_way):
    nested = {"t.nnef.tar": tar_of(MODEL), "z.nnef.tgz": tgz_of(MODEL), "graph.nnef": b"top"}
    container = opened(tgz_of(nested | {f"f/{path}": data for path, data in MODEL.items()}))
    for label in "t", "/z", "f":
        assert contents(container.submodel(label)) == MODEL
    assert container.submodel("other") is container.submodel(".") is None


def test_submodels_nest_only_so_deep():
    container = opened(tar_of({"s/" * depth + "graph.nnef": b"g" for depth in range(40)}))
    with pytest.raises(LimitError, match="too deep"):
        while True:
            container = container.submodel("s")


@pytest.mark.parametrize("packer", ["gzip", "xz", "bzip2", "zip"])
def test_the_inflated_size_is_limited(monkeypatch, packer):
    monkeypatch.setattr(limits, "INFLATED_BYTES", 1 << 20)
    monkeypatch.setattr(limits, "INFLATION", 2)
    with pytest.raises(LimitError, match="too large"):
        opened(PACKERS[packer](MODEL | {"zeros": bytes(2 << 20)}))


def test_the_member_count_is_limited(tmp_path, monkeypatch):
    write_container(tmp_path / "m", blobs(MODEL))
    monkeypatch.setattr(limits, "MEMBERS", 3)
    for source in tmp_path / "m", io.BytesIO(tar_of(MODEL)), io.BytesIO(zip_of(MODEL)):
        with pytest.raises(LimitError, match="too many files"):
            open_container(source)


def test_the_zip_directory_is_limited(monkeypatch):
    monkeypatch.setattr(limits, "ZIP_DIRECTORY_BYTES", 100)
    with pytest.raises(LimitError, match="too many files"):
        opened(zip_of(MODEL))


def test_the_memory_of_the_xz_decoder_is_limited(monkeypatch):
    monkeypatch.setattr(limits, "XZ_MEMORY", 1 << 20)
    with pytest.raises(FileError, match="limit"):
        opened(lzma.compress(tar_of(MODEL)))


def test_layers_of_compression_are_limited():
    data = gzip.compress(gzip.compress(tgz_of(MODEL)))
    assert contents(opened(data)) == MODEL
    with pytest.raises(LimitError, match="too many times"):
        opened(gzip.compress(data))


def test_endless_empty_streams():
    with pytest.raises(LimitError, match="too many tiny"):
        opened(gzip.compress(b"") * (limits.STREAMS + 1))


def test_an_entry_that_leaves_the_archive():
    with pytest.raises(FileError, match="outside"):
        opened(tar_of(MODEL | {"../evil": b""}))


def test_links_within_an_archive_are_followed():
    links = {"d": "layer.0", "e/w.dat": "../d/weight.dat", "loop": "loop"}
    entries = MODEL | {path: Special(tarfile.SYMTYPE, target) for path, target in links.items()}
    with pytest.warns(UserWarning, match="left out: 'loop'"):
        assert contents(opened(tar_of(entries)))["e/w.dat"] == MODEL["layer.0/weight.dat"]


@posix_only
def test_links_in_a_folder(tmp_path):
    model = tmp_path / "m"
    write_container(model, blobs(MODEL))
    (tmp_path / "private").write_bytes(b"secret")
    (model / "tied.dat").symlink_to(model / "layer.0/bias.dat")
    (model / "up").symlink_to("..")
    os.mkfifo(model / "pipe")
    with pytest.warns(UserWarning, match="left out: 'up'"):
        assert stored(model) == MODEL | {"tied.dat": MODEL["layer.0/bias.dat"]}
    (model / "up").unlink()
    (model / "w.dat").symlink_to("../private")
    with pytest.raises(FileError, match=r"'w\.dat' is a link that leads outside.*cp -RL"):
        open_container(model)


def test_a_compressed_source_is_not_read_again(tmp_path, either_way):
    write_container(tmp_path / "m.tgz", blobs(LARGE))
    container = open_container(tmp_path / "m.tgz")
    (tmp_path / "m.tgz").unlink()
    container.detach()
    assert contents(container) == LARGE


def test_closing_removes_only_a_temporary_file(monkeypatch):
    monkeypatch.setattr(stores, "SPOOL_MEMORY", 1 << 20)
    small, large = opened(tgz_of(MODEL)), opened(PACKERS["gzip"](LARGE))
    small.close()
    large.close()
    assert contents(small) == MODEL
    with pytest.raises(FileError, match="closed"):
        contents(large)


@posix_only
@pytest.mark.parametrize("packer", ["gzip", "zip"])
def test_no_room_for_the_temporary_file(tmp_path, packer):
    (tmp_path / "m").write_bytes(PACKERS[packer](LARGE))
    code = """
import resource, sys
from nnef_io.container.reader import open_container
from nnef_io.weights import stores
stores.SPOOL_MEMORY = 1 << 21
resource.setrlimit(resource.RLIMIT_FSIZE, (1 << 20, 1 << 20))
open_container(sys.argv[1])
"""
    complaint = python(code, tmp_path / "m", check=False).stderr.splitlines()[-1]
    assert re.search("FileError: .*m: cannot keep a temporary copy in .*TMPDIR", complaint)


@pytest.mark.parametrize("kind", ["m.nnef.tar", "m.nnef"])
def test_a_changed_source_fails_loudly(tmp_path, lazy, kind):
    write_container(tmp_path / kind, blobs(LARGE))
    blob = open_container(tmp_path / kind).members["a.dat"]
    before = blob.read()
    write_container(tmp_path / kind, blobs(LARGE | {"a.dat": LARGE["a.dat"][::-1]}), guard=FORCE)
    assert before == LARGE["a.dat"]
    with pytest.raises(FileError, match="has changed"):
        blob.read()


@pytest.mark.parametrize("kind", KINDS)
def test_saving_over_the_source(tmp_path, either_way, kind):
    path = tmp_path / kind
    write_container(path, blobs(LARGE))
    container = open_container(path)
    part, whole = container.members["b.dat"].part(1000, 70_000), container.members["a.dat"].read()
    assert (container.place_of(path), container.place_of(tmp_path / "other")) == (".", None)
    members = list(container.members.items())[::-1]
    write_container(path, members, guard=FORCE, before_publish=lambda _: container.detach())
    assert stored(path) == LARGE
    shutil.rmtree(path) if path.is_dir() else path.unlink()
    assert contents(container) == LARGE
    assert (part.read(), whole) == (LARGE["b.dat"][1000:71_000], LARGE["a.dat"])
    assert names(tmp_path) == []


def test_close(tmp_path):
    write_container(tmp_path / "m", blobs(LARGE))
    container = open_container(tmp_path / "m")
    data = container.members["a.dat"].read()
    container.close()
    assert data == LARGE["a.dat"]
    with pytest.raises(FileError, match="closed"):
        container.members["a.dat"].read()


@posix_only
def test_holding_many_tensors_needs_few_descriptors(tmp_path):
    write_container(tmp_path / "m", blobs(MODEL | {f"{i}": bytes(1 << 16) for i in range(200)}))
    code = """
import resource, sys
from nnef_io.container.reader import open_container
resource.setrlimit(resource.RLIMIT_NOFILE, (100, 100))
print(len([blob.read() for blob in open_container(sys.argv[1]).members.values()]))
"""
    assert python(code, tmp_path / "m").stdout.strip() == "204"


def test_a_file_object_may_be_closed_at_once(tmp_path, either_way):
    (tmp_path / "m").write_bytes(tar_of(LARGE))
    with (tmp_path / "m").open("rb") as file:
        container = open_container(file)
    assert contents(container) == LARGE


def test_bad_sources(tmp_path):
    for source, cause in (tmp_path / "no", "cannot be read"), (tmp_path, "empty"), ("", "path"):
        with pytest.raises(FileError, match=cause):
            open_container(source)
    for source in io.StringIO("version 1.0;"), 7:
        with pytest.raises(UsageError, match="binary file"):
            open_container(source)


def test_bad_downloads():
    assert "HTML" in sniff.describe_bad_download(b"\xef\xbb\xbf\n<!-- login --><HTML lang=en>")
    assert sniff.describe_bad_download(b"version 1.0;") is None
    with pytest.raises(FileError, match=r"graph\.nnef.*LFS"):
        opened(tar_of({"graph.nnef": b"version https://git-lfs.github.com/spec/v1\n"}))
    with pytest.raises(FileError, match="Zstandard"):
        opened(b"\x28\xb5\x2f\xfd" + bytes(9))


@pytest.mark.skipif(sys.version_info < (3, 12), reason="older zipfile ignores the field")
@pytest.mark.parametrize("name", ["模型", "modèle"])
def test_a_zip_with_unicode_path_fields(tmp_path, name):
    """Packers on Windows write a name in a code page, and again in UTF-8 in an extra field."""
    files = {"graph.nnef": b"version 1.0;", f"{name}.txt": b"notes"}
    with zipfile.ZipFile(tmp_path / "m.zip", "w") as archive:
        for path, content in files.items():
            legacy = f"{name}/{path}".encode("ascii", "replace")
            field = struct.pack("<BI", 1, zlib.crc32(legacy)) + f"{name}/{path}".encode()
            info = zipfile.ZipInfo(legacy.decode())
            info.extra = struct.pack("<HH", 0x7075, len(field)) + field
            archive.writestr(info, content)
    assert set(open_container(tmp_path / "m.zip").members) == set(files)
