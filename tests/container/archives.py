"""Write one small NNEF model in many ordinary and broken forms.

The model is ``y = relu(matmul(x, w) + b) + c``. Every ordinary case must load
and map INPUT to EXPECTED (exactly: all values are small binary fractions).
Every broken case must be refused quickly, with a message that names the cause.

No case refers to anything outside its folder.
"""

from __future__ import annotations

import bz2
import gzip
import io
import lzma
import struct
import tarfile
import unicodedata
import zipfile
import zlib
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

INPUT = np.array([[1, -2, 3, 0.5], [-1, 4, 0.25, 2]], dtype=np.float32)
WEIGHT = np.array([[1, -2, 0.5], [3, 0.25, -1], [2, 1.5, -3], [-4, 2, 6]], dtype=np.float32)
BIAS = np.array([[4.5, -1, 0.25]], dtype=np.float32)
EXPECTED = np.maximum(INPUT @ WEIGHT + BIAS, 0) + BIAS

GRAPH = "graph.nnef"
WEIGHT_LABEL = "layer.0/weight"
WEIGHT_FILE = WEIGHT_LABEL + ".dat"
TEXT = """\
version 1.0;

graph net(x) -> (y)
{
    x = external<scalar>(shape = [2, 4]);
    w = variable<scalar>(label = 'layer.0/weight', shape = [4, 3]);
    b = variable<scalar>(label = 'layer.0/bias', shape = [1, 3]);
    c = variable<scalar>(label = 'layer.1/bias', shape = [1, 3]);
    product = matmul(x, w);
    biased = add(product, b);
    hidden = relu(biased);
    y = add(hidden, c);
}
"""

# A valid ONNX model with one Relu node.
_ONNX = (
    b'\x08\x08\x12\x07pytorch:3\n\x0c\n\x01x\x12\x01y"\x04Relu\x12\x01g'
    b"Z\x0f\n\x01x\x12\n\n\x08\x08\x01\x12\x04\n\x02\x08\x02"
    b"b\x0f\n\x01y\x12\n\n\x08\x08\x01\x12\x04\n\x02\x08\x02B\x02\x10\r"
)
_APPLE_DOUBLE = b"\x00\x05\x16\x07\x00\x02\x00\x00Mac OS X        ".ljust(176, b"\0")
_DS_STORE = b"\x00\x00\x00\x01Bud1".ljust(64, b"\0")


@dataclass(frozen=True)
class Case:
    """One path to load. A good error for a broken case contains one of ``hints``."""

    name: str
    path: Path
    ordinary: bool
    hints: tuple[str, ...] = ()

    def explained_by(self, message: str) -> bool:
        """Whether ``message`` contains a hint, not counting the case's own folder."""
        message = message.replace(str(self.path.parent), "").lower()
        return any(hint in message for hint in self.hints)


@dataclass(frozen=True)
class Special:
    """A tar entry that is not a regular file."""

    type: bytes
    target: str = ""


_Files = dict[str, bytes]
# Case name, file or folder name, and the file's bytes or the folder's files.
_Form = tuple[str, str, "bytes | _Files"]


def _dat(array: NDArray[np.float32], claim: tuple[int, ...] | None = None) -> bytes:
    """A float32 tensor file; ``claim`` puts another shape in its header."""
    shape = claim or array.shape
    extents = (*shape, *[0] * 8)[:8]
    size = 4 * int(np.prod(shape))
    header = struct.pack("<4s12I", b"\x4e\xef\x01\x00", size, len(shape), *extents, 32, 0)
    return header.ljust(128, b"\0") + array.astype("<f4").tobytes()


def model_files(text: str = TEXT, encoding: str = "utf-8") -> _Files:
    return {
        GRAPH: text.encode(encoding),
        WEIGHT_FILE: _dat(WEIGHT),
        "layer.0/bias.dat": _dat(BIAS),
        "layer.1/bias.dat": _dat(BIAS),
    }


def _without(name: str) -> _Files:
    return {key: data for key, data in model_files().items() if key != name}


def _relabelled(label: str, stored_as: str) -> _Files:
    files = model_files(TEXT.replace(WEIGHT_LABEL, label))
    files[stored_as + ".dat"] = files.pop(WEIGHT_FILE)
    return files


def _prefixed(prefix: str, files: _Files) -> _Files:
    return {prefix + name: data for name, data in files.items()}


def _backslashed(files: _Files) -> _Files:
    return {name.replace("/", "\\"): data for name, data in files.items()}


def tar_of(entries: Mapping[str, bytes | Special], dialect: int = tarfile.GNU_FORMAT) -> bytes:
    buffer = io.BytesIO()
    with tarfile.open(fileobj=buffer, mode="w", format=dialect, encoding="utf-8") as archive:
        for name, entry in entries.items():
            info = tarfile.TarInfo(name)
            if isinstance(entry, Special):
                info.type, info.linkname, info.mode = entry.type, entry.target, 0o755
                archive.addfile(info)
            else:
                info.size = len(entry)
                archive.addfile(info, io.BytesIO(entry))
    return buffer.getvalue()


def _gzip(data: bytes, level: int = 6) -> bytes:
    return gzip.compress(data, level, mtime=0)


def tgz_of(entries: Mapping[str, bytes | Special], dialect: int = tarfile.GNU_FORMAT) -> bytes:
    return _gzip(tar_of(entries, dialect))


def zip_of(files: _Files) -> bytes:
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w") as archive:
        for name, data in files.items():
            info = zipfile.ZipInfo()
            info.filename = name  # The constructor would rewrite backslashes on Windows.
            info.create_system = 0
            archive.writestr(info, data, zipfile.ZIP_DEFLATED)
    return buffer.getvalue()


def _oversized_graph(mebibytes: int = 300) -> bytes:
    """A well-formed tgz whose graph.nnef is hundreds of MiB of spaces."""
    chunk = b" " * 2**20
    info = tarfile.TarInfo(GRAPH)
    info.size = mebibytes * len(chunk)
    body, crc, size = b"", 0, 0
    deflate = zlib.compressobj(wbits=-15)
    for data, repeats in (info.tobuf(), 1), (chunk, mebibytes), (bytes(1024), 1):
        # After a full flush a block stands alone, so it is compressed only once.
        body += (deflate.compress(data) + deflate.flush(zlib.Z_FULL_FLUSH)) * repeats
        size += len(data) * repeats
        for _ in range(repeats):
            crc = zlib.crc32(data, crc)
    return _gzip(b"")[:10] + body + deflate.flush() + struct.pack("<II", crc, size % 2**32)


def _ordinary() -> Iterator[_Form]:
    model, tgz = model_files(), "model.nnef.tgz"
    tar = tar_of(model)
    wrapped = _prefixed("model.nnef/", model)

    # Containers.
    yield "directory", "model.nnef", model
    yield "path-to-graph-file", GRAPH, model[GRAPH]
    yield "tar", "model.nnef.tar", tar
    yield "tgz", tgz, _gzip(tar)
    yield "tar-gz", "model.nnef.tar.gz", _gzip(tar)
    yield "upper-case-extension", "MODEL.NNEF.TGZ", _gzip(tar)
    yield "tgz-named-nnef", "model.nnef", _gzip(tar)
    yield "tar-named-tgz", tgz, tar
    yield "tar-xz", "model.nnef.tar.xz", lzma.compress(tar)
    yield "tar-bz2", "model.nnef.tar.bz2", bz2.compress(tar)
    yield "zip-of-folder", "model.zip", zip_of(wrapped)
    yield "zip-backslashes", "model.zip", zip_of(_backslashed(model))
    yield "multi-member-gzip", tgz, _gzip(tar[:1024]) + _gzip(tar[1024:])
    yield "spaces-and-accents-in-path", "mod\u00e8le \u6a21\u578b (1).nnef.tgz", _gzip(tar)

    # Entry names and order.
    folders = {name: Special(tarfile.DIRTYPE) for name in ("./", "layer.0/", "layer.1/")}
    link = Special(tarfile.LNKTYPE, "layer.0/bias.dat")
    long_label = "encoder.block." * 6 + "0/" + "attention." * 6 + "weight"
    long_names = _relabelled(long_label, long_label)
    yield "dot-slash-entries", tgz, tgz_of(_prefixed("./", model))
    yield "top-level-folder", tgz, tgz_of(wrapped)
    yield "dot-backslash-entries", tgz, tgz_of(_backslashed(_prefixed("./", model)))
    yield "backslash-entries", tgz, tgz_of(_backslashed(model))
    yield "long-names-gnu", tgz, tgz_of(long_names, tarfile.GNU_FORMAT)
    yield "long-names-pax", tgz, tgz_of(long_names, tarfile.PAX_FORMAT)
    yield "long-names-ustar", tgz, tgz_of(long_names, tarfile.USTAR_FORMAT)
    yield "directory-entries", tgz, tgz_of({**folders, **model})
    yield "graph-last", tgz, tgz_of(dict(reversed(model.items())))
    yield "hard-linked-tensor", tgz, tgz_of({**model, "layer.1/bias.dat": link})

    # Files that came along.
    mac = {"._graph.nnef": _APPLE_DOUBLE, "layer.0/._weight.dat": _APPLE_DOUBLE}
    extras = {"README.md": b"# Model\n", "Thumbs.db": b"\xd0\xcf\x11\xe0" + bytes(60)}
    yield "macos-tgz", tgz, tgz_of({**mac, ".DS_Store": _DS_STORE, **model})
    yield "macos-zip", "model.zip", zip_of({**wrapped, **_prefixed("__MACOSX/model.nnef/", mac)})
    yield "readme-and-thumbs-db", "model.nnef", {**model, **extras}
    yield "unrelated-dat-file", "model.nnef", {**model, "labels.dat": b"cat\ndog\nfish\n"}

    # Labels against file names.
    for name, prefix in ("dot-slash", "./"), ("dot-two-slashes", ".//"), ("bare", ""):
        files = _relabelled("/" + WEIGHT_LABEL, prefix + WEIGHT_LABEL)
        yield f"slash-label-stored-{name}", tgz, tgz_of(files)
    accented = "entr\u00e9e/weight"
    yield "accented-label", tgz, tgz_of(_relabelled(accented, accented))
    yield (
        "nfd-file-name",
        tgz,
        tgz_of(_relabelled(accented, unicodedata.normalize("NFD", accented))),
    )
    yield "letter-case-differs", tgz, tgz_of(_relabelled("Layer.0/Weight", WEIGHT_LABEL))

    # The graph's text.
    crlf = TEXT.replace("\n", "\r\n")
    remark = " # \u6a21\u578b \u2014 l'entr\u00e9e"
    commented = "# mod\u00e8le\n" + TEXT.replace("(x, w);", "(x, w);" + remark)
    yield "crlf", "model.nnef", model_files(crlf)
    yield "utf8-bom", "model.nnef", model_files(TEXT, "utf-8-sig")
    yield "utf16-bom", "model.nnef", model_files("\ufeff" + crlf, "utf-16-le")
    yield "tabs", "model.nnef", model_files(TEXT.replace("    ", "\t").replace(" = ", "\t=\t"))
    yield "non-ascii-comments", "model.nnef", model_files(commented)
    yield "cp1252-comment", "model.nnef", model_files("# mod\u00e8le\n" + TEXT, "cp1252")
    yield "no-final-newline", "model.nnef", model_files(TEXT.rstrip())
    yield "double-quotes", "model.nnef", model_files(TEXT.replace("'", '"'))

    # An old Khronos writer put four extra bytes between the header and the data.
    old = {name: data[:128] + bytes(4) + data[128:] for name, data in _without(GRAPH).items()}
    yield "132-byte-dat-header", "model.nnef", {**model, **old}


def _broken(outside: Path) -> Iterator[tuple[_Form, tuple[str, ...]]]:
    model, tgz, folder = model_files(), "model.nnef.tgz", "model.nnef"

    # Not a model, or a damaged archive.
    lfs = b"version https://git-lfs.github.com/spec/v1\noid sha256:%s\nsize 4096\n" % (b"ab" * 32)
    html = b"<!DOCTYPE html>\n<html><head><title>404 Not Found</title></head></html>\n"
    whole = tgz_of(model)
    flipped = bytearray(_gzip(tar_of(model), level=0))
    flipped[flipped.index(WEIGHT.astype("<f4").tobytes()) + 3] ^= 0x80  # One weight's sign.
    two = {**_prefixed("first/", model), **_prefixed("second/", model)}
    yield ("empty-file", tgz, b""), ("empty", "0 bytes")
    yield ("git-lfs-pointer", tgz, lfs), ("lfs",)
    yield ("html-page", tgz, html), ("html", "web page")
    yield ("onnx-file", tgz, _ONNX), ("onnx",)
    cut_short = ("truncated", "incomplete", "ended before", "unexpected end")
    yield ("truncated-tgz", tgz, whole[: len(whole) * 3 // 4]), cut_short
    yield ("bad-gzip-crc", tgz, bytes(flipped)), ("crc", "checksum", "corrupt", "damaged")
    yield ("missing-graph", tgz, tgz_of(_without(GRAPH))), (GRAPH,)
    yield ("two-graphs", tgz, tgz_of(two)), ("second/", "more than one", "several", "multiple")

    # Tensor files. Naming the tensor counts, and so does naming the fault.
    weight = model[WEIGHT_FILE]
    words: tuple[str, ...]
    for name, data, words in (
        ("truncated-dat", weight[:-8], ("truncated", "size")),
        ("dat-wrong-magic", b"\x93NUM" + weight[4:], ("magic",)),
        ("dat-is-lfs-pointer", lfs, ("lfs",)),
        ("dat-claims-4-gb", _dat(WEIGHT, (32000, 32000)), ("truncated", "size")),
        ("dat-rank-9", _dat(WEIGHT, (4, 3, 1, 1, 1, 1, 1, 1, 1)), ("rank",)),
    ):
        yield (name, folder, {**model, WEIGHT_FILE: data}), (WEIGHT_LABEL, *words)

    # A small file that asks for unbounded work.
    yield ("huge-graph-in-tgz", tgz, _oversized_graph()), ("too large",)

    # References to a real tensor file that is not part of the model.
    escaping = {**_without(WEIGHT_FILE), GRAPH: TEXT.replace(WEIGHT_LABEL, "../outside").encode()}
    linked = tgz_of({**model, WEIGHT_FILE: Special(tarfile.SYMTYPE, str(outside))})
    yield ("label-leaves-folder", folder, escaping), ("outside", "escape")
    yield ("symlink-leaves-archive", tgz, linked), ("link", "outside", "escape")


def _write(path: Path, content: bytes | _Files) -> Path:
    if isinstance(content, bytes):
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content)
    else:
        for name, data in content.items():
            _write(path / name, data)
    return path


def make(directory: str | Path) -> list[Case]:
    """Write every case under ``directory`` and return them, ordinary ones first."""
    root = Path(directory).resolve()
    outside = _write(root / "outside.dat", _dat(-WEIGHT))
    forms = [*((form, ()) for form in _ordinary()), *_broken(outside)]
    cases = []
    for number, ((name, filename, content), hints) in enumerate(forms):
        home = root / f"case{number:02}"  # A descriptive name would leak hints into messages.
        if name == "path-to-graph-file":
            _write(home, model_files())
        elif name == "label-leaves-folder":
            _write(home / outside.name, outside.read_bytes())
        cases.append(Case(name, _write(home / filename, content), not hints, hints))
    return cases
