"""Opens an ONNX model, and says what a file is when it is not one."""

from __future__ import annotations

import os
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

from nnef_io.container import sniff
from nnef_io.errors import FileError, UsageError
from nnef_io.frontends.onnx.protobuf import messages
from nnef_io.frontends.onnx.protobuf.wire import MalformedError, TruncatedError
from nnef_io.frontends.onnx.weights import Weights
from nnef_io.weights.blobs import Blob, FileBlob, MemoryBlob, reading

if TYPE_CHECKING:
    from onnx import ModelProto

    OnnxSource = str | os.PathLike[str] | ModelProto

_OTHER_FORMATS = {
    b"ORTM": "an ONNX Runtime (.ort) model, which is not ONNX; convert the .onnx it was made from",
    b"TFL3": "a TensorFlow Lite model; export it to ONNX first",
}


class Source(NamedTuple):
    """An opened model. `name` is what messages call it."""

    name: str
    model: messages.Model
    weights: Weights


def open_source(source: OnnxSource) -> Source:
    if isinstance(source, str | os.PathLike):
        name, path = os.fspath(source), Path(source)
        blob = _file(path)
    elif hasattr(source, "SerializeToString"):
        name, path = "the model", None
        try:
            blob = MemoryBlob(source.SerializeToString())
        except Exception as error:  # each protobuf backend has its own error for 2 GB
            advice = "save it with external data, and pass its path"
            raise FileError(f"the model cannot be serialised ({error}); {advice}") from None
    else:
        raise UsageError(f"the source must be a path or a ModelProto, not {type(source).__name__}")
    try:
        model = messages.read_model(blob)
        if not model.opsets:  # they follow the graph in the file
            raise TruncatedError("it names no opset")
    except MalformedError as error:
        raise FileError(f"{name}: {_explain(blob.head(sniff.HEAD), error)}") from None
    return Source(name, model, Weights(name, path))


def _file(path: Path) -> Blob:
    if os.path.isdir(path):  # noqa: PTH112 - `Path.is_dir` raises for overlong names
        raise FileError(f"{path}: this is a folder; name the .onnx file")
    with reading(path) as file:
        if not file.seekable():
            return MemoryBlob(file.read())
        return FileBlob(path.absolute(), 0, file.seek(0, os.SEEK_END))


def _explain(head: bytes, error: MalformedError) -> str:
    if reason := sniff.describe_bad_download(head):
        return reason
    if head[4:8] in _OTHER_FORMATS:
        return f"the file is {_OTHER_FORMATS[head[4:8]]}"
    if sniff.is_graph_text(head):
        return "the file is NNEF already; nnef2onnx converts in that direction"
    if kind := sniff.archive_format(head):
        return (
            f"the file is a {kind} archive, not an ONNX model; unpack it, export it to ONNX if"
            " it is a checkpoint, or use nnef2onnx if it is NNEF"
        )
    if not head.startswith(b"\x08"):
        return "the file is not an ONNX model"
    if isinstance(error, TruncatedError) or "no graph" in str(error):
        return f"the ONNX model is truncated: {error}; download or export it again"
    return f"the ONNX model is damaged: {error}"
