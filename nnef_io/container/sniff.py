"""Tells a file's format from its first bytes."""

from __future__ import annotations

import codecs
import json
import re
import tarfile
from contextlib import suppress

HEAD = 4096
"""The number of leading bytes that the functions in this module need."""

GZIP, XZ, BZIP2 = b"\x1f\x8b", b"\xfd7zXZ\x00", b"BZh"
ARCHIVE, TEXT, TENSOR = "an archive", "NNEF text", "an NNEF tensor"
ARRAYS, ONNX = "an .npz file", "an ONNX model"

NNEF_2 = "an NNEF 2.0 (SkriptND) model"
ONLY_NNEF_1 = "only NNEF 1.0 can be read, so export it to ONNX with Khronos's tools first"

_SIGNATURES = {GZIP: "gzip", XZ: "xz", b"PK\x03\x04": "zip", b"PK\x05\x06": "zip"}
_OTHER_ARCHIVES = {
    b"\x28\xb5\x2f\xfd": "a Zstandard archive",
    b"7z\xbc\xaf\x27\x1c": "a 7-Zip archive",
    b"Rar!\x1a\x07": "a RAR archive",
}
ONNX_TEXT = rb'\s*[<{]?\s*"?(ir_version|irVersion)"?\s*:'
"""Matches the start of an ONNX model in ONNX's own syntax, in protobuf's text format or in JSON."""
_KINDS = {
    rb"\x08[\x01-\x1f][\x12\x1a\x22\x28\x32\x3a\x42]|" + ONNX_TEXT: ONNX,
    rb"\x4e\xef": TENSOR,
    rb"PK\x03\x04.{26}[^\0]*?\.npy": ARRAYS,
    rb"PK\x03\x04.{26}[^\0]*?/data\.pkl": "a PyTorch model",
    rb"(?:\s|#[^\n]*+)*+(?:import [\w, ]+;|(?:graph|operator) \w+\s*\{\s*@)": NNEF_2,
    rb"\x93NUMPY": "a NumPy array",
    rb"GGUF": "a GGUF model",
    rb"\x89HDF": "an HDF5 file",
    rb"....TFL3": "a TensorFlow Lite model",
    rb"....ORTM": "an ONNX Runtime (.ort) model",
    rb'....\0\0\0\0\{"': "a safetensors file",
}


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
    """Explain a file that is no NNEF container, in a clause that can follow its name."""
    if reason := describe_bad_download(head):
        return reason
    for signature, archive in _OTHER_ARCHIVES.items():
        if head.startswith(signature):
            return f"the file is {archive}, which is not supported; unpack it and load the folder"
    kind = kind_of(head)
    if kind == TENSOR:
        return (
            "the file is a single NNEF tensor, not a model; load the folder that holds graph.nnef"
        )
    if kind == NNEF_2:
        return f"the file is {NNEF_2}; {ONLY_NNEF_1}"
    if kind:
        advice = "; convert it with onnx2nnef" if kind == ONNX else ""
        return f"the file is {kind}, not an NNEF model{advice}"
    if not head.strip(b"\0"):
        return "the file starts with nothing but zeros: an empty archive or an incomplete download"
    return "not an NNEF model: expected a folder, a tar or zip archive, or the text of graph.nnef"


def kind_of(head: bytes) -> str | None:
    """Return the words for a file's format, such as "an ONNX model", or None if it is not known.

    The content of an `ARCHIVE` is not examined.
    """
    packing = archive_format(head)
    if packing in (None, "zip"):  # a tar starts with a name, which may look like anything
        for pattern, kind in _KINDS.items():
            if re.match(pattern, head, re.DOTALL):
                return kind
    return ARCHIVE if packing else TEXT if is_graph_text(head) else None


def archive_format(head: bytes) -> str | None:
    """Return "tar", "gzip", "xz", "bzip2" or "zip" if the file has that format's signature."""
    if head.startswith((b"ustar\0", b"ustar  \0"), 257):
        return "tar"
    with suppress(tarfile.HeaderError):  # the oldest tars have no mark but their checksum
        tarfile.TarInfo.frombuf(head[: tarfile.BLOCKSIZE], "utf-8", "replace")
        return "tar"
    if head.startswith(BZIP2) and head[4:10] in (b"1AY&SY", b"\x17rE8P\x90"):
        return "bzip2"
    return next((kind for mark, kind in _SIGNATURES.items() if head.startswith(mark)), None)


def is_graph_text(head: bytes) -> bool:
    """Tell whether the file starts as an NNEF document does."""
    text = head.decode(json.detect_encoding(head), "replace")
    code = "\n".join(line.partition("#")[0] for line in text.splitlines()).lstrip()
    return re.match(r"version\s+\d", code) is not None or (not code and "#" in text)
