"""Reads and writes tensor files: a header of 128 bytes, then the elements in row-major order."""

from __future__ import annotations

import math
import os
import struct
from collections.abc import Iterator, Sequence
from contextlib import suppress
from functools import partial
from pathlib import Path

import numpy as np

from nnef_io.container.atomic import atomic_file
from nnef_io.container.sniff import HEAD, TENSOR, describe_bad_download
from nnef_io.errors import FileError, UnsupportedError
from nnef_io.weights import packed
from nnef_io.weights.blobs import Blob, Bytes, FileRange, MemoryBlob, reading
from nnef_io.weights.tensors import Array, BlobWeight, DType, Elementwise, InMemory, Recipe, Weight

HEADER_BYTES = 128
MAX_RANK = 8
MAX_BYTES = 2**32 - 1

_MAGIC = b"\x4e\xef"
# magic, major and minor version, payload bytes, rank, extents, bits, code, vendor, parameters
_HEADER = struct.Struct("<2sBBII8IIHH8s68x")
_OLD_PADDING = 4  # an early Khronos writer put this many bytes after the header
_KHRONOS, _TRACT = 0, 0x5452
_FLOAT, _UNSIGNED, _QUANTIZED_UNSIGNED, _QUANTIZED_SIGNED, _SIGNED, _LOGICAL = range(6)
_QUANTIZED = {_UNSIGNED: _QUANTIZED_UNSIGNED, _SIGNED: _QUANTIZED_SIGNED}
_INTEGERS = {*_QUANTIZED, *_QUANTIZED.values()}
_WIDTHS = 8, 16, 32, 64
_TRACT_STRING = 0x1000

_BOOL, _BYTE = np.dtype(bool), np.dtype(np.uint8)
_DTYPES: dict[tuple[int, int], DType] = {
    (code, 8 * size): np.dtype(f"{kind}{size}")
    for code, kind, sizes in [
        (_FLOAT, "f", (2, 4, 8)),
        (_UNSIGNED, "u", (1, 2, 4, 8)),
        (_QUANTIZED_UNSIGNED, "u", (1, 2, 4, 8)),
        (_QUANTIZED_SIGNED, "i", (1, 2, 4, 8)),
        (_SIGNED, "i", (1, 2, 4, 8)),
    ]
    for size in sizes
} | {(_LOGICAL, 1): _BOOL, (_LOGICAL, 8): _BOOL}
_PORTABLE_CODES = {
    dtype: (code, bits)
    for (code, bits), dtype in _DTYPES.items()
    if code in (_FLOAT, _UNSIGNED, _SIGNED)
} | {_BOOL: (_LOGICAL, 1)}


def read_tensor(path: str | os.PathLike[str]) -> Array:
    """Return the array that an NNEF tensor file (.dat) holds."""
    with reading(Path(path)) as file:
        data = file.read()
    return open_tensor(MemoryBlob(data), os.fspath(path)).read().copy()


def write_tensor(path: str | os.PathLike[str], array: Array) -> None:
    """Write `array` as an NNEF tensor file (.dat), atomically."""
    blob = encode_tensor(InMemory(np.asarray(array)), os.fspath(path))
    with atomic_file(path, TENSOR) as file:
        file.writelines(blob.chunks())


def encode_tensor(weight: Weight, name: str, quantized: bool = False) -> Blob:
    """Return the tensor file for `weight`. The weight is read only when the file's bytes are.

    With `quantized`, the header marks the integers as quantized values, whose scale and zero point
    are in graph.quant.
    """
    dtype = weight.dtype if weight.dtype.isnative else weight.dtype.newbyteorder("=")
    if dtype not in _PORTABLE_CODES:
        raise UnsupportedError(
            f"tensor {name!r}: NNEF cannot store the dtype {dtype}",
            "cast it to a bool, integer, float16, float32 or float64 type",
        )
    rank = len(weight.shape)
    if rank > MAX_RANK:
        raise UnsupportedError(
            f"tensor {name!r}: NNEF cannot store rank {rank}; the limit is {MAX_RANK}",
            "store it with fewer axes and reshape it in the graph",
        )
    code, bits = _PORTABLE_CODES[dtype]
    code = _QUANTIZED.get(code, code) if quantized else code
    # tract's size check underflows on booleans without a payload, but lets a spare byte pass.
    spare = b"\0" if code == _LOGICAL and not weight.size else b""
    size, vendor, payload = _byte_count(weight.size, bits) + len(spare), _KHRONOS, weight
    if isinstance(weight, packed.Packed):
        payload, vendor = weight.blocks, _TRACT
        size, code, bits = payload.size, packed.Q4_0_CODE, 2**32 - 1
    if max((size, *weight.shape)) > MAX_BYTES:
        raise UnsupportedError(
            f"tensor {name!r}: {dtype}{list(weight.shape)} ({size:,} bytes) is too large;"
            " an NNEF tensor file holds less than 4 GiB",
            "split it into smaller tensors",
        )
    extents = weight.shape + (0,) * (MAX_RANK - rank)
    header = _HEADER.pack(_MAGIC, 1, 0, size, rank, *extents, bits, code, vendor, b"")
    return _TensorFile(header + spare, payload, HEADER_BYTES + size)


def open_tensor(blob: Blob, name: str) -> Weight:
    """Return the lazy weight in a tensor file. Only the header is read and checked."""
    head = blob.head(HEADER_BYTES)
    if not head.startswith(_MAGIC):
        wrong_magic = "not an NNEF tensor file: the magic number is wrong"
        raise _fault(name, describe_bad_download(blob.head(HEAD)) or wrong_magic)
    if len(head) < HEADER_BYTES:
        raise _fault(name, f"the file is truncated: {blob.size} bytes do not hold a header")
    _, major, minor, size, rank, *extents, bits, code, vendor, parameters = _HEADER.unpack(head)
    if major != 1:
        raise _fault(name, f"version {major}.{minor} of the tensor file format is unknown")
    if rank > MAX_RANK:
        raise _fault(name, f"the header gives rank {rank}, where the limit is {MAX_RANK}")
    shape = extents[:rank]
    if 0 in shape and math.prod(filter(None, shape)) >= 2**59:  # numpy's limit, even if empty
        raise _fault(name, f"the shape {shape} is too large")
    if vendor == _TRACT and code in packed.FORMATS:
        layout = packed.FORMATS[code]
        if rank < 2 or math.prod(shape[1:]) % packed.BLOCK_SIZE:
            raise _fault(name, f"the shape {shape} does not divide into {layout.name} blocks")
        needed = math.prod(shape) // packed.BLOCK_SIZE * layout.block_bytes
        blocks = BlobWeight(_payload(blob, name, shape, size, needed), _BYTE, [needed])
        if not needed:
            return InMemory(np.zeros(shape, np.float32))
        return packed.BlockQuantized(blocks, layout, shape)
    code = _SIGNED if code == _UNSIGNED and any(parameters[:4]) else code
    dtype = _dtype_of(name, vendor, code, bits)
    needed = _byte_count(math.prod(shape), bits)
    if dtype is _BOOL and not needed:
        needed = min(size, 1)  # with or without the spare byte that tract needs
    payload = _payload(blob, name, shape, size, needed)
    if dtype is _BOOL:
        return _Booleans(payload, bits, shape)
    weight: Weight = BlobWeight(payload, dtype, shape)
    if bits != 8 * dtype.itemsize:
        stream = BlobWeight(payload, _BYTE, [needed])
        weight = Recipe(partial(_unpacked, weight.size, bits, dtype), [stream], dtype, shape)
    if code in _QUANTIZED.values() and any(limits := struct.unpack("<2f", parameters)):
        return _dequantized(weight, name, bits, *limits)
    return weight


def _unpacked(count: int, bits: int, dtype: DType, stream: Array) -> Array:
    """Unpack `count` integers of `bits` bits each from a stream of bytes.

    The stream starts at the top bit of its first byte, and each integer starts with its low byte.
    """
    rows = np.unpackbits(stream, count=count * bits).reshape(count, bits)
    items = np.zeros(count, f"u{dtype.itemsize}")
    for low in range(0, bits, 8):
        byte = np.packbits(rows[:, low : low + 8], 1)[:, 0] >> max(low + 8 - bits, 0)
        items |= byte.astype(items.dtype) << low
    spare = 8 * dtype.itemsize - bits
    return (items << spare).view(dtype) >> spare  # which extends a sign


def _dequantized(levels: Weight, name: str, bits: int, low: float, high: float) -> Weight:
    """Dequantize integers by the range that an old tensor file has in its header.

    Unsigned integers are spread linearly over the range, and signed ones logarithmically.
    """
    steps, is_linear = 2**bits - 1, levels.dtype.kind == "u"
    if not -math.inf < low <= high < math.inf or not (is_linear or low in (0, -high)):
        raise _fault(name, f"the header's range, {low} to {high}, is invalid")
    if low and not is_linear:
        raise UnsupportedError(f"tensor {name!r}: NNEF does not say which bit is its sign")

    def real(q: Array) -> Array:
        if is_linear:
            return q / steps * (high - low) + low
        below_top = steps - (q.astype(np.uint64) & steps)
        return 2.0 ** (math.ceil(math.log2(high)) - below_top.astype(np.float64))

    return Elementwise(real, [levels], np.dtype(np.float32), levels.shape)


def is_quantized(blob: Blob) -> bool:
    """Tell whether the header of a valid tensor file marks its integers as quantized values."""
    code, vendor = _HEADER.unpack(blob.head(HEADER_BYTES))[-3:-1]
    return vendor == _KHRONOS and code in _QUANTIZED.values()


def with_current_header(blob: Blob) -> Blob:
    """Rewrite a valid tensor file that consumers would misread, or else return `blob` itself.

    They misread unusual bit widths, a quantization range in the header, and an early writer's
    padding.
    """
    fields = _HEADER.unpack(blob.head(HEADER_BYTES))
    size, (bits, code, vendor, parameters) = fields[3], fields[-4:]
    if vendor == _KHRONOS and code in _INTEGERS and (any(parameters) or bits not in _WIDTHS):
        with suppress(UnsupportedError):
            return encode_tensor(open_tensor(blob, ""), "", code not in _QUANTIZED)
    if blob.size != HEADER_BYTES + _OLD_PADDING + size:
        return blob
    payload = BlobWeight(blob.part(blob.size - size, size), _BYTE, [size])
    return _TensorFile(_HEADER.pack(*fields), payload, HEADER_BYTES + size)


def _dtype_of(name: str, vendor: int, code: int, bits: int) -> DType:
    width = bits
    if code in _INTEGERS:
        width = next((wider for wider in _WIDTHS if 0 < bits <= wider), bits)
    if vendor == _KHRONOS and (code, width) in _DTYPES:
        return _DTYPES[code, width]
    if vendor == _TRACT and code in (_TRACT_STRING, _FLOAT, _SIGNED):
        items = "strings" if code == _TRACT_STRING else "complex numbers"
        raise UnsupportedError(f"tensor {name!r}: it holds {items}, which are not supported")
    raise _fault(name, f"unknown dtype: code {code:#x} of vendor {vendor:#x}, {bits} bits")


def _payload(blob: Blob, name: str, shape: list[int], stated: int, needed: int) -> Blob:
    """Return the bytes after the header, once the stated and the actual size have been checked."""
    if stated != needed:
        raise _fault(
            name, f"the header gives a size of {stated:,} bytes, but shape {shape} takes {needed:,}"
        )
    present = blob.size - HEADER_BYTES
    if present - needed not in (0, _OLD_PADDING):
        fault = "truncated" if present < needed else "too long"
        raise _fault(
            name, f"the file is {fault}: shape {shape} takes {needed:,} bytes, not {present:,}"
        )
    return blob.part(blob.size - needed, needed)


def _byte_count(items: int, bits: int) -> int:
    return (items * bits + 7) // 8


def _fault(name: str, reason: str) -> FileError:
    return FileError(f"tensor {name!r}: {reason}")


class _Booleans(Weight):
    """A weight of booleans that take one bit or one byte each. Any byte but zero is true."""

    def __init__(self, blob: Blob, bits: int, shape: Sequence[int]) -> None:
        super().__init__(_BOOL, shape)
        self._blob = blob
        self._bits = bits

    def read(self) -> Array:
        items = self._decode(self._blob.read())[: self.size].reshape(self.shape)
        items.flags.writeable = False
        return items

    def chunks(self) -> Iterator[Bytes]:
        left = self.size
        for chunk in self._blob.chunks():
            items = self._decode(chunk)[:left]
            left -= items.size
            yield items.view(np.uint8).data

    def _decode(self, data: Bytes) -> Array:
        stored = np.frombuffer(data, np.uint8)
        return np.unpackbits(stored).view(bool) if self._bits == 1 else stored != 0


class _TensorFile(Blob):
    """A tensor file whose bytes are made from a header and a weight while they are read."""

    def __init__(self, header: bytes, weight: Weight, size: int) -> None:
        self._header = header
        self._weight = weight
        self.size = size

    def read(self) -> Bytes:
        return b"".join(self.chunks())

    def part(self, offset: int, size: int) -> Blob:
        if offset + size <= HEADER_BYTES:
            return MemoryBlob(self._header[offset : offset + size])
        return _Excerpt(self, offset, size)

    def chunks(self) -> Iterator[Bytes]:
        yield self._header
        items = self._weight.chunks()
        yield from _packed_bits(items) if self._weight.dtype == _BOOL else items

    def pieces(self) -> Iterator[Bytes | FileRange]:
        storage = self._weight.storage
        if isinstance(storage, BlobWeight) and storage.dtype != _BOOL:
            yield self._header
            yield from storage.blob.pieces()
        else:
            yield from self.chunks()


class _Excerpt(Blob):
    """A range of a blob whose bytes can only be produced in order, from the start."""

    def __init__(self, whole: Blob, offset: int, size: int) -> None:
        self._whole = whole
        self._offset = offset
        self.size = size

    def read(self) -> Bytes:
        return b"".join(self.chunks())

    def part(self, offset: int, size: int) -> Blob:
        return _Excerpt(self._whole, self._offset + offset, size)

    def chunks(self) -> Iterator[Bytes]:
        start, end = self._offset, self._offset + self.size
        for chunk in self._whole.chunks():
            if end <= 0:
                return
            if start < len(chunk):
                yield chunk[max(start, 0) : end]
            start, end = start - len(chunk), end - len(chunk)


def _packed_bits(chunks: Iterator[Bytes]) -> Iterator[bytes]:
    rest = b""
    for chunk in chunks:
        items = rest + bytes(chunk)
        whole = len(items) - len(items) % 8
        rest = items[whole:]
        yield np.packbits(np.frombuffer(items[:whole], np.uint8)).tobytes()
    if rest:
        yield np.packbits(np.frombuffer(rest, np.uint8)).tobytes()
