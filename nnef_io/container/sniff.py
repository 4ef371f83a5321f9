"""Tell what a file really is from its first bytes."""

from __future__ import annotations

import codecs
import json
import re
import tarfile
from contextlib import suppress

HEAD = 4096
"""How many leading bytes the functions here want to see."""

GZIP, XZ, BZIP2 = b"\x1f\x8b", b"\xfd7zXZ\x00", b"BZh"
_SIGNATURES = {GZIP: "gzip", XZ: "xz", b"PK\x03\x04": "zip", b"PK\x05\x06": "zip"}
_REPACK = "which is not supported; unpack it and load the folder"
_OTHER_FORMATS = {
    b"\x28\xb5\x2f\xfd": f"a Zstandard archive, {_REPACK}",
    b"7z\xbc\xaf\x27\x1c": f"a 7-Zip archive, {_REPACK}",
    b"Rar!\x1a\x07": f"a RAR archive, {_REPACK}",
    b"\x4e\xef": "a single NNEF tensor, not a model; load the folder that holds graph.nnef",
    b"\x93NUMPY": "a NumPy array, not an NNEF model",
    b"GGUF": "a GGUF model, not an NNEF model",
    b"\x89HDF": "an HDF5 file, not an NNEF model",
}
_FLATBUFFERS = {b"TFL3": "a TensorFlow Lite model", b"ORTM": "an ONNX Runtime (.ort) model"}


def describe_bad_download(head: bytes) -> str | None:
    """Explain a file that a failed download left in place of the real one.

    The answer is a clause that can follow the file's name and a colon.
    """
    if not head:
        return "the file is empty (0 bytes)"
    start = head.removeprefix(codecs.BOM_UTF8).lstrip()[:HEAD].lower()
    if start.startswith(b"version https://git-lfs"):
        return "the file is a Git LFS pointer, not the data it stands for; run 'git lfs pull'"
    if start.startswith(b"<") and re.search(rb"<(!doctype html|html|head|body)\b", start):
        return "the file is an HTML web page; download it again from the link to the raw file"
    return None


def describe_other_format(head: bytes) -> str:
    """Explain a file that is no NNEF container, in a clause of the same kind."""
    if reason := describe_bad_download(head):
        return reason
    for signature, description in _OTHER_FORMATS.items():
        if head.startswith(signature):
            return f"the file is {description}"
    if head[4:8] in _FLATBUFFERS:
        return f"the file is {_FLATBUFFERS[head[4:8]]}, not an NNEF model"
    if re.match(rb"\x08[\x01-\x1f][\x12\x1a\x22\x28\x32\x3a\x42]", head):
        return "the file is an ONNX model, not an NNEF model; convert it with onnx2nnef"
    if not head.strip(b"\0"):
        return "the file starts with nothing but zeros: an empty archive or an incomplete download"
    return "not an NNEF model: expected a folder, a tar or zip archive, or the text of graph.nnef"


def archive_format(head: bytes) -> str | None:
    """One of "tar", "gzip", "xz", "bzip2" and "zip", if the file bears that format's mark."""
    if head.startswith((b"ustar\0", b"ustar  \0"), 257):
        return "tar"
    with suppress(tarfile.HeaderError):  # the oldest tars have no mark but their checksum
        tarfile.TarInfo.frombuf(head[: tarfile.BLOCKSIZE], "utf-8", "replace")
        return "tar"
    if head.startswith(BZIP2) and head[4:10] in (b"1AY&SY", b"\x17rE8P\x90"):
        return "bzip2"
    return next((kind for mark, kind in _SIGNATURES.items() if head.startswith(mark)), None)


def is_graph_text(head: bytes) -> bool:
    """Whether the file starts as an NNEF document does."""
    text = head.decode(json.detect_encoding(head), "replace")
    code = "\n".join(line.partition("#")[0] for line in text.splitlines()).lstrip()
    return re.match(r"version\s+\d", code) is not None or (not code and "#" in text)
