"""Protobuf's wire format. A long field stays in its file, so that weights are never read here."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

import numpy as np

from nnef_io.weights.blobs import Blob
from nnef_io.weights.tensors import Array

Payload = bytes | Blob

_LONG = 1 << 14
_WINDOW = 1 << 16
_LONGEST_HEADER = 20


class MalformedError(Exception):
    """The bytes are not the message that they should be."""


class TruncatedError(MalformedError):
    """A field runs past the end of its message."""


def fields(message: Payload) -> Iterator[tuple[int, Any]]:
    """The key and the value of each field: an integer for a varint, else a `Payload`.

    A key is the field's number times eight plus its wire type, so a field of the wrong type
    matches nothing, as in protobuf.
    """
    blob = None if isinstance(message, bytes) else message
    data = message if isinstance(message, bytes) else b""
    size = len(data) if blob is None else blob.size
    base = at = 0  # `data` starts at `base`, and `at` counts from there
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
            if key < 8 or kind not in (0, 1, 2, 5):
                raise MalformedError("a field has an impossible key")
            if kind & 1:
                value = 8 if kind == 1 else 4
            else:
                value = data[at]
                at += 1
                if value > 127:
                    value, at = _varint(data, at - 1)
                if not kind:
                    yield key, value - (value >> 63 << 64)
                    continue
            if base + at + value > size:
                raise TruncatedError(f"{base + at + value - size:,} bytes are missing")
            long = blob and value > _LONG
            yield key, blob.part(base + at, value) if blob and long else data[at : at + value]
            at += value
    except IndexError:
        raise TruncatedError("it ends inside a number") from None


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
    """Bytes that are not UTF-8 become escapes, which keeps different names apart."""
    return whole(payload).decode("utf-8", "backslashreplace")


def varints(payload: Payload) -> Array:
    """A packed field of integers, as i64."""
    data = np.frombuffer(whole(payload), np.uint8)
    ends = np.flatnonzero(data < 128)
    lengths = np.diff(ends, prepend=-1)
    if data.size and (data[-1] > 127 or lengths.max() > 10):
        raise MalformedError("a packed number is cut short or too long")
    values = np.zeros(len(ends), np.uint64)
    for place in range(lengths.max(initial=0)):
        longer = lengths > place
        digits = data[(ends - lengths + 1 + place)[longer]] & 127
        values[longer] |= digits.astype(np.uint64) << np.uint64(7 * place)
    return values.view(np.int64)
