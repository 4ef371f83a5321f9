"""Decodes protobuf's wire format. Long fields stay in the file, so weights are not read here."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Iterator
from itertools import chain
from typing import Any

import numpy as np

from nnef_io.weights.blobs import Blob, MemoryBlob
from nnef_io.weights.tensors import Array, DType

Payload = bytes | Blob

_LONG = 1 << 14  # a field with more bytes than this stays in the file
_WINDOW = 1 << 16  # how many bytes are read at a time
_LONGEST_HEADER = 20
_I64 = np.dtype(np.int64)


class MalformedError(Exception):
    """The bytes are not the message that they should be."""


class TruncatedError(MalformedError):
    """A field runs past the end of its message."""


def fields(message: Payload) -> Iterator[tuple[int, Any]]:
    """Yield the key and the value of each field: an integer for a varint, else a `Payload`.

    A key is the field's number times eight plus its wire type, so a field of the wrong type matches
    nothing, as in protobuf. ONNX has no groups, so their fields are passed over.
    """
    blob = None if isinstance(message, bytes) else message
    data = message if isinstance(message, bytes) else b""
    size = len(data) if blob is None else blob.size
    base = at = 0  # `data` starts at `base`, and `at` counts from there
    groups: list[int] = []
    try:
        while base + at < size:
            if blob and len(data) - at < _LONG + _LONGEST_HEADER and base + len(data) < size:
                base, at = base + at, 0
                data = bytes(blob.part(base, min(_WINDOW, size - base)).read())
            key = data[at]
            at += 1
            if key > 127:
                key, at = _varint(data, at - 1)
            kind = key & 7
            if key < 8 or kind > 5 or (kind == 4 and groups[-1:] != [key - 1]):
                raise MalformedError("a field has an impossible key")
            if kind in (3, 4):  # the start and the end of a group
                if kind == 3:
                    groups.append(key)
                else:
                    groups.pop()
                continue
            if kind & 1:
                value = 8 if kind == 1 else 4
            else:
                value = data[at]
                at += 1
                if value > 127:
                    value, at = _varint(data, at - 1)
                if not kind:
                    yield 0 if groups else key, value - (value >> 63 << 64)
                    continue
            if base + at + value > size:
                raise TruncatedError(f"{base + at + value - size:,} bytes are missing")
            long = blob and value > _LONG
            payload = blob.part(base + at, value) if blob and long else data[at : at + value]
            yield 0 if groups else key, payload
            at += value
    except IndexError:
        raise TruncatedError("it ends inside a number") from None
    if groups:
        raise TruncatedError("it ends inside a group")


def merged(pieces: Iterable[Payload]) -> Iterator[tuple[int, Any]]:
    """Yield the fields of every occurrence of a message, which protobuf reads as one message."""
    return chain.from_iterable(map(fields, pieces))


def by_key(*pieces: Payload) -> defaultdict[int, list[Any]]:
    """Group a message's values by key. For a field that is not repeated, the last one counts."""
    found = defaultdict(list)
    for key, value in merged(pieces):
        found[key].append(value)
    return found


def _varint(data: bytes, at: int) -> tuple[int, int]:
    value = 0
    for shift in range(0, 70, 7):
        value |= (data[at] & 127) << shift
        at += 1
        if data[at - 1] < 128:
            return value & (2**64 - 1), at
    raise MalformedError("a number is longer than ten bytes")


def whole(payload: Payload) -> bytes:
    return payload if isinstance(payload, bytes) else bytes(payload.read())


def text(payload: Payload) -> str:
    """Decode a string field. Invalid UTF-8 becomes escapes, which keeps different names apart."""
    return whole(payload).decode("utf-8", "backslashreplace")


def varints(payload: Payload, dtype: DType = _I64) -> Array:
    """Decode a packed field of integers, in chunks so that only the result takes much memory."""
    blob = MemoryBlob(payload) if isinstance(payload, bytes) else payload
    parts, at = [np.zeros(0, dtype)], 0
    while at < blob.size:
        data = np.frombuffer(blob.part(at, min(_WINDOW, blob.size - at)).read(), np.uint8)
        ends = np.flatnonzero(data < 128)
        parts.append(_decoded(data, ends).astype(dtype))
        at += int(ends[-1]) + 1
    return np.concatenate(parts)


def _decoded(data: Array, ends: Array) -> Array:
    lengths = np.diff(ends, prepend=-1)
    if not ends.size or lengths.max() > 10:
        raise MalformedError("a packed number is cut short or too long")
    values = np.zeros(len(ends), np.uint64)
    for place in range(lengths.max()):
        longer = lengths > place
        digits = data[(ends - lengths + 1 + place)[longer]] & 127
        values[longer] |= digits.astype(np.uint64) << np.uint64(7 * place)
    return values.view(np.int64)
