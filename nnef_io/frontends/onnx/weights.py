"""Opens ONNX's tensors as lazy weights, however and wherever their elements are stored."""

from __future__ import annotations

import math
import os
from itertools import chain, groupby
from pathlib import Path, PureWindowsPath
from typing import Any

import numpy as np

from nnef_io.container.sniff import HEAD, describe_bad_download
from nnef_io.errors import FileError
from nnef_io.frontends.onnx import elements
from nnef_io.frontends.onnx.protobuf.messages import SparseTensor, Tensor
from nnef_io.frontends.onnx.protobuf.wire import MalformedError, Payload, varints, whole
from nnef_io.ir.types import BOOL, F16, U8, U16
from nnef_io.weights.blobs import Blob, MemoryBlob
from nnef_io.weights.packed import unpack_bits
from nnef_io.weights.rows import Rowwise
from nnef_io.weights.stores import DiskFile, open_file
from nnef_io.weights.tensors import Array, BlobWeight, DType, Elementwise, Recipe, Weight

_FIELDS_OF_BYTES = "raw_data", "float_data", "double_data"
_MOST_ELEMENTS = 2**40


class Weights:
    """Opens the tensors of one model. External data must lie in or under the model's folder."""

    def __init__(self, source: str, path: Path | None) -> None:
        self._source = source
        self._path = path
        self._files: dict[str, Blob] = {}
        self.opened: list[DiskFile] = []

    def path_of(self, location: str) -> Path:
        assert self._path is not None
        written = PureWindowsPath(location)  # accepts both / and \ as separators
        return self._path.parent.joinpath(*() if written.anchor else written.parts)

    def open(self, tensor: Tensor | SparseTensor) -> Weight:
        named = tensor if isinstance(tensor, Tensor) else tensor.values
        try:
            count = math.prod(filter(None, tensor.shape))
            if min(tensor.shape, default=0) < 0 or count > _MOST_ELEMENTS or len(tensor.shape) > 32:
                raise MalformedError(f"its shape {tensor.shape[:33]} is impossible")
            return self._dense(tensor) if isinstance(tensor, Tensor) else self._sparse(tensor)
        except MalformedError as error:
            raise FileError(f"{self._source}: tensor {named.name!r} is damaged: {error}") from None

    def _dense(self, tensor: Tensor) -> Weight:
        dtype, narrow = elements.holder(tensor.element), elements.NARROW.get(tensor.element)
        count = math.prod(tensor.shape)
        bits = narrow.bits if narrow else 8 * dtype.itemsize
        size = -(-count * bits // 8)
        if tensor.external is not None:
            blob = self._external(tensor.name, tensor.external, size)
        elif field := next((name for name in _FIELDS_OF_BYTES if name in tensor.stored), ""):
            blob = _joined(tensor.stored[field])
        else:
            unit = (U16 if bits == 16 else U8) if narrow or dtype in (F16, BOOL) else dtype
            blob = MemoryBlob(_integers(tensor, unit.newbyteorder("<")))
            bits, size = (8, count) if bits == 6 else (bits, size)  # int32_data is not packed
        if blob.size != size:
            raise MalformedError(f"its shape {tensor.shape} takes {size} bytes, not {blob.size}")
        if narrow and bits >= 8:
            codes, own = BlobWeight(blob, U16 if bits == 16 else U8, tensor.shape), narrow.dtype
            return Elementwise(lambda x: x.view(own), [codes], dtype, tensor.shape)
        if narrow and bits in (2, 4) and count and count * bits % 8 == 0:
            own, shape = narrow.dtype, (size, 8 // bits)
            codes = BlobWeight(blob, U8, [size, 1])
            unpacked = Rowwise(lambda x: unpack_bits(x, bits).view(own), [codes], dtype, shape)
            return unpacked.reshaped(tensor.shape)
        if narrow:
            packed = BlobWeight(blob, U8, [size])
            own = narrow.dtype
            return Recipe(lambda x: _unpack(x, bits, own)[:count], [packed], dtype, tensor.shape)
        if dtype == BOOL:
            return Elementwise(
                lambda x: x != 0, [BlobWeight(blob, U8, tensor.shape)], BOOL, tensor.shape
            )
        return BlobWeight(blob, dtype, tensor.shape)

    def _sparse(self, tensor: SparseTensor) -> Weight:
        values = self.open(tensor.values)
        places: Array = self.open(tensor.indices).read() if tensor.indices else np.zeros(0, int)
        size = math.prod(tensor.shape)
        if places.ndim == 2 and places.shape[1] == len(tensor.shape):
            places = places @ [math.prod(tensor.shape[i + 1 :]) for i in range(places.shape[1])]
        fits = places.dtype.kind == "i" and places.shape == values.shape == (values.size,)
        if not fits or ((places < 0) | (places >= size)).any():
            raise MalformedError("its indices do not fit its shape and values")

        def dense(stored: Array) -> Array:
            array = np.zeros(size, values.dtype)
            array[places] = stored
            return array

        if values.dtype.itemsize * size >= 2**32:
            raise MalformedError("it takes 4 GiB or more when it is written out")
        return Recipe(dense, [values], values.dtype, tensor.shape)

    def _external(self, name: str, place: dict[str, str], size: int) -> Blob:
        location = place.get("location", "")
        fault = f"{self._source}: the external data of tensor {name!r}, {location!r},"
        if location not in self._files:
            self._files[location] = self._file(location, fault)
        file = self._files[location]
        try:
            offset, length = int(place.get("offset") or 0), int(place.get("length") or size)
        except ValueError:
            raise MalformedError("its offset or length is not a number") from None
        if min(offset, length) < 0 or offset + length > file.size:
            shortage = f"it has {file.size:,} bytes, and the tensor ends at {offset + length:,}"
            raise FileError(f"{fault} is truncated: {shortage}")
        return file.part(offset, length)

    def _file(self, location: str, fault: str) -> Blob:
        if self._path is None:
            raise FileError(f"{fault} is not loaded; pass the model's path instead of a ModelProto")
        if "\0" in location:
            raise MalformedError("the name of its external data holds a null character")
        path = Path(os.path.realpath(self.path_of(location)))
        # A download cache links a model and its data into one other folder.
        homes = Path(os.path.realpath(self._path.parent)), Path(os.path.realpath(self._path)).parent
        if PureWindowsPath(location).anchor or not any(map(path.is_relative_to, homes)):
            raise FileError(f"{fault} lies outside the model's folder; copy it beside the model")
        if not os.path.isfile(path):  # noqa: PTH113 - `Path.is_file` raises for overlong names
            raise FileError(f"{fault} is missing; it belongs beside the model")
        self.opened.append(open_file(path))
        file = self.opened[-1].blob()
        if file.size and (reason := describe_bad_download(file.head(HEAD))):
            raise FileError(f"{fault} is not there: {reason}")
        return file


def _joined(pieces: list[Payload | int]) -> Blob:
    if len(pieces) == 1 and isinstance(pieces[0], Blob):
        return pieces[0]
    return MemoryBlob(b"".join([whole(x) for x in pieces if not isinstance(x, int)]))


def _integers(tensor: Tensor, dtype: DType) -> bytes:
    """Return a tensor's integer fields as raw bytes. They hold single or packed numbers."""
    pieces = chain.from_iterable(tensor.stored.values())
    arrays: list[Array] = []
    for is_number, run in groupby(pieces, lambda piece: isinstance(piece, int)):
        alike: list[Any] = list(run)
        arrays += (
            [np.array(alike).astype(dtype)] if is_number else [varints(x, dtype) for x in alike]
        )
    return b"".join(array.data for array in arrays)


def _unpack(data: Array, bits: int, dtype: DType) -> Array:
    digits = np.unpackbits(data, bitorder="little", count=data.size * 8 // bits * bits)
    return np.packbits(digits.reshape(-1, bits), axis=1, bitorder="little").reshape(-1).view(dtype)
