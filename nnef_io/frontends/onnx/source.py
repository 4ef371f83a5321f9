"""Opens an ONNX model, and says what a file is when it is not one."""

from __future__ import annotations

import os
import re
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

from nnef_io.container import sniff
from nnef_io.errors import FileError, UsageError
from nnef_io.frontends.onnx.protobuf import messages
from nnef_io.frontends.onnx.protobuf.wire import MalformedError, TruncatedError
from nnef_io.frontends.onnx.weights import Weights
from nnef_io.weights.blobs import Blob, MemoryBlob, reading
from nnef_io.weights.stores import DiskFile, open_file

if TYPE_CHECKING:
    from onnx import ModelProto

    OnnxSource = str | os.PathLike[str] | ModelProto

_OTHER_FORMATS = {
    b"ORTM": "an ONNX Runtime (.ort) model, which is not ONNX; convert the .onnx it was made from",
    b"TFL3": "a TensorFlow Lite model; export it to ONNX first",
}


class OpenedOnnx(NamedTuple):
    """A scanned ONNX model with access to its weights. Messages refer to it by `name`."""

    name: str
    model: messages.ModelMessage
    weights: Weights
    blob: Blob
    file: DiskFile | None

    def files(self) -> list[DiskFile]:
        """Return the model's file and the external data files that have been opened so far."""
        return [self.file, *self.weights.opened] if self.file else []

    def data_paths(self) -> list[Path]:
        """Return the external data files of the main graph's initializers, and any opened since."""
        if self.file is None:
            return []
        tensors = (
            x for x in self.model.graph.initializers.values() if isinstance(x, messages.Tensor)
        )
        locations = {x.external.get("location") for x in tensors if x.external}
        named = [self.weights.path_of(x).absolute() for x in sorted(filter(None, locations))]
        return [*named, *(Path(file.name) for file in self.weights.opened)]

    def proto(self) -> ModelProto:
        """Parse the whole model into an `onnx.ModelProto`, without loading its external data."""
        import onnx

        data = bytes(self.blob.read())
        try:
            return onnx.ModelProto.FromString(data)
        except Exception as error:  # each protobuf backend has its own error type
            raise FileError(f"{self.name}: the ONNX model is damaged: {error}") from None


def is_pipe(source: OnnxSource) -> bool:
    """Tell whether a source is a path that can be read only once, or only by this process."""
    if not isinstance(source, str | os.PathLike):
        return False
    with suppress(OSError, ValueError):
        return os.fspath(source).startswith(("/dev/stdin", "/dev/fd/")) or Path(source).is_fifo()
    return False


def repeatable(source: OnnxSource) -> OnnxSource:
    """Return a source that can be opened several times, by reading a pipe into a ModelProto."""
    return open_source(source).proto() if is_pipe(source) else source


def open_source(source: OnnxSource) -> OpenedOnnx:
    file = None
    if isinstance(source, str | os.PathLike):
        name, path = os.fspath(source), Path(source)
        blob, file = _file(path)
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
        if not model.opsets:  # the opsets follow the graph, so a truncated file lacks them
            raise TruncatedError("it names no opset")
    except MalformedError as error:
        raise FileError(f"{name}: {_explain(blob.head(sniff.HEAD), error)}") from None
    return OpenedOnnx(name, model, Weights(name, path), blob, file)


def _file(path: Path) -> tuple[Blob, DiskFile | None]:
    if os.path.isdir(path):  # noqa: PTH112 - `Path.is_dir` raises for overlong names
        raise FileError(f"{path}: this is a folder; name the .onnx file")
    if is_pipe(path) and not path.is_file():
        with reading(path) as stream:
            return MemoryBlob(stream.read()), None
    file = open_file(path)
    return file.blob(), file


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
    if re.match(sniff.ONNX_TEXT, head):
        return "the file is ONNX in a text form; try: onnx.save(onnx.load(FILE), 'model.onnx')"
    if not head.startswith(b"\x08"):
        return "the file is not an ONNX model"
    if isinstance(error, TruncatedError) or "no graph" in str(error):
        return f"the ONNX model is truncated: {error}; download or export it again"
    return f"the ONNX model is damaged: {error}"
