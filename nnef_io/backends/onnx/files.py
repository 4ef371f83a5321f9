"""Joins a model with its weights, in memory or streamed to a file."""

from __future__ import annotations

import os
from collections.abc import Collection, Mapping
from contextlib import ExitStack
from pathlib import Path
from typing import BinaryIO

import onnx
from onnx import helper

from nnef_io.backends.onnx.protos import model_without_weights
from nnef_io.container.atomic import atomic_file
from nnef_io.container.guard import AnyPath
from nnef_io.container.sniff import ONNX
from nnef_io.errors import FileError, LimitError
from nnef_io.ir.graph import Graph
from nnef_io.weights.blobs import Progress, ProgressCounter
from nnef_io.weights.tensors import Weight

LARGEST_FILE = 2_000_000_000  # protobuf reads no message of 2 GiB
_SMALLEST_EXTERNAL = 1024  # shape inference needs the elements of small tensors
_ALIGNMENT = 4096  # so that a runtime can map the weights


def to_onnx(
    graph: Graph, metadata: Mapping[str, str] | None = None, opset: int | None = None
) -> onnx.ModelProto:
    """Return the graph as an ONNX model that holds its weights."""
    model, weights = model_without_weights(graph, metadata, opset)
    for name, weight in weights.items():
        tensor = model.graph.initializer.add()
        tensor.CopyFrom(_header(name, weight))
        tensor.raw_data = b"".join(weight.chunks())
    return model


def save_onnx(
    graph: Graph,
    path: str | os.PathLike[str],
    metadata: Mapping[str, str] | None = None,
    progress: Progress | None = None,
    reads: Collection[AnyPath] = (),
    opset: int | None = None,
) -> list[Path]:
    """Write the graph as an ONNX file, atomically, and return the paths of the files written.

    Past 2 GB the weights go to a second file, whose name is the first one's with `.data` added.
    `progress` is called with the bytes of weights written so far, and their total. Neither file may
    replace one of `reads`, the files that the graph is read from.
    """
    model, weights = model_without_weights(graph, metadata, opset)
    counter = ProgressCounter(sum(weight.nbytes for weight in weights.values()), progress)
    paths = [Path(path)]
    with ExitStack() as files:  # the model is published last
        file = files.enter_context(atomic_file(path, ONNX, reads))
        if _Layout(model, weights).size > LARGEST_FILE:
            paths.append(paths[0].with_name(f"{paths[0].name}.data"))
            if paths[1].exists() and not paths[0].exists():
                raise FileError(f"{paths[1]} may be another model's weights; name another output")
            data = files.enter_context(atomic_file(paths[1], "a file of weights", reads))
            for name in [name for name in weights if weights[name].nbytes >= _SMALLEST_EXTERNAL]:
                tensor = _write_external(name, weights.pop(name), data, paths[1].name, counter)
                model.graph.initializer.append(tensor)
        layout = _Layout(model, weights)
        if layout.size > LARGEST_FILE:
            raise LimitError(f"{path}: the graph is over 2 GB even without its large weights")
        file.write(layout.start)
        for name, prefix in layout.prefixes.items():
            file.write(prefix)
            _copy(name, weights[name], file, counter)
        file.flush()
    return paths


class _Layout:
    """Holds a serialized model except for its weights' bytes, so that those can be streamed.

    The initializers come last, since protobuf allows fields in any order.
    """

    def __init__(self, model: onnx.ModelProto, weights: Mapping[str, Weight]) -> None:
        self.prefixes = {name: _prefix(name, weight) for name, weight in weights.items()}
        tensors = sum(len(self.prefixes[name]) + weight.nbytes for name, weight in weights.items())
        graph = model.graph.SerializeToString()
        shell = onnx.ModelProto()
        shell.CopyFrom(model)
        shell.ClearField("graph")
        opening = _field(onnx.ModelProto.GRAPH_FIELD_NUMBER, len(graph) + tensors)
        self.start = shell.SerializeToString() + opening + graph
        self.size = len(self.start) + tensors


def _copy(name: str, weight: Weight, file: BinaryIO, counter: ProgressCounter) -> None:
    counter.count(name, weight.nbytes, map(file.write, weight.chunks()))


def _write_external(
    name: str, weight: Weight, file: BinaryIO, location: str, counter: ProgressCounter
) -> onnx.TensorProto:
    file.write(bytes(-file.tell() % _ALIGNMENT))
    tensor = _header(name, weight)
    tensor.data_location = onnx.TensorProto.EXTERNAL
    for key, value in ("location", location), ("offset", file.tell()), ("length", weight.nbytes):
        tensor.external_data.add(key=key, value=str(value))
    _copy(name, weight, file, counter)
    return tensor


def _header(name: str, weight: Weight) -> onnx.TensorProto:
    code = helper.np_dtype_to_tensor_dtype(weight.dtype)
    return onnx.TensorProto(name=name, data_type=code, dims=weight.shape)


def _prefix(name: str, weight: Weight) -> bytes:
    """Serialize an initializer up to the point where its raw data starts."""
    header = _header(name, weight).SerializeToString()
    header += _field(onnx.TensorProto.RAW_DATA_FIELD_NUMBER, weight.nbytes)
    return _field(onnx.GraphProto.INITIALIZER_FIELD_NUMBER, len(header) + weight.nbytes) + header


def _field(number: int, size: int) -> bytes:
    """Encode the tag and length that start a protobuf field of `size` bytes."""
    return _varint(number << 3 | 2) + _varint(size)


def _varint(number: int) -> bytes:
    groups = bytearray()
    while number >= 0x80:
        groups.append(number & 0x7F | 0x80)
        number >>= 7
    return bytes([*groups, number])
