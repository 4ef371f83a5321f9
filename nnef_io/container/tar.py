"""The tar format: make headers, and scan those of any writer.

The standard library's tarfile takes over ten times as long for each member.
"""

from __future__ import annotations

import struct
import zlib
from collections.abc import Callable, Iterator
from typing import NamedTuple

from nnef_io.blobs import Bytes
from nnef_io.container.limits import Budget
from nnef_io.errors import FileError

BLOCK = 512
END = bytes(2 * BLOCK)

FILE, HARD_LINK, SYMBOLIC_LINK = b"0", b"1", b"2"
_OLD_FILES = (b"\0", b"7")
_WITHOUT_DATA = b"123456"
_PAX, _SOLARIS_PAX, _LONG_NAME, _LONG_LINK, _SPARSE = b"x", b"X", b"L", b"K", b"S"

_NAME_BYTES = 100
_MAX_OCTAL = 8**11 - 1
_MTIME = 315532800  # 1980, the earliest time that every file system and zip can hold
_USTAR = b"ustar\x0000"
_EMPTY = bytes(BLOCK)
_ADLER_MODULUS = 65521
# name, size, checksum, kind, link, magic, prefix
_FIELDS = struct.Struct("100s24x12s12x8sc100s8s80x155s12x")
_TAIL = (bytes(100) + _USTAR).ljust(BLOCK - 157, b"\0")


class Entry(NamedTuple):
    """A file or link. The file's bytes lie at `offset` in the uncompressed archive."""

    path: str
    kind: bytes
    offset: int
    size: int
    link: str


def header(path: str, size: int) -> bytes:
    """What precedes a file's bytes. It records nothing of the machine or the moment."""
    name = path.encode("utf-8", "surrogateescape")
    records = b""
    if len(name) > _NAME_BYTES or not name.isascii():
        records += _pax_record(b"path", name)
    if size > _MAX_OCTAL:
        records += _pax_record(b"size", b"%d" % size)
    block = _block(name, size if size <= _MAX_OCTAL else 0, FILE)
    if not records:
        return block
    return _block(b"PaxHeader", len(records), _PAX) + records + padding(len(records)) + block


def padding(size: int) -> bytes:
    return bytes(-size % BLOCK)


def _block(name: bytes, size: int, kind: bytes) -> bytes:
    name = name[:_NAME_BYTES].ljust(_NAME_BYTES, b"\0")
    start = b"%b0000644\x000000000\x000000000\x00%011o\x00%011o\x00" % (name, size, _MTIME)
    checksum = sum(start) + sum(b" " * 8 + kind + _USTAR)
    return b"%b%06o\x00 %b%b" % (start, checksum, kind, _TAIL)


def _pax_record(key: bytes, value: bytes) -> bytes:
    body = b" %b=%b\n" % (key, value)
    length = len(body) + len(str(len(body)))
    return b"%d%b" % (len(body) + len(str(length)), body)  # the length counts its own digits


def is_header(block: Bytes) -> bool:
    """Whether a block carries the right checksum, which is the only mark of the oldest tars."""
    if len(block) != BLOCK:
        return False
    field = bytes(block[148:156])
    try:
        stated = int(field.strip(b"\0 "), 8)
    except ValueError:
        return False
    total = zlib.adler32(block, 0) & 0xFFFF  # the low half is the sum of the bytes
    return (total - sum(field) + 8 * ord(" ") - stated) % _ADLER_MODULUS == 0


def scan(read: Callable[[int, int], Bytes], source: str, budget: Budget) -> Iterator[Entry]:
    """The files and links in order.

    `read(offset, size)` is asked for rising offsets, and may give less only at the end.
    """
    offset = 0
    extended: dict[bytes, bytes] = {}
    while (block := read(offset, BLOCK)) and not _is_end(block, source, offset):
        name, size_field, _, kind, link, magic, prefix = _FIELDS.unpack(block)
        size = _size(size_field, source)
        offset += BLOCK
        if kind in (_PAX, _SOLARIS_PAX, _LONG_NAME, _LONG_LINK):
            budget.add_record(source, size)
            extended |= _extension(kind, bytes(read(offset, size)), source, budget)
        else:
            name = name.partition(b"\0")[0]
            if prefix[0] and magic == _USTAR:
                name = prefix.partition(b"\0")[0] + b"/" + name
            if extended:
                name = extended.get(b"path", name)
                link = extended.get(b"linkpath", link)
                size = int(extended.get(b"size", size))
                if any(key.startswith(b"GNU.sparse.") for key in extended):
                    kind, name = _SPARSE, extended.get(b"GNU.sparse.name", name)
                extended = {}
            budget.add_member(source, len(name))
            if kind in _WITHOUT_DATA:
                size = 0
            path = _decode(name)
            if kind == FILE or kind in _OLD_FILES:
                yield Entry(path, FILE, offset, size, "")
            elif kind in (HARD_LINK, SYMBOLIC_LINK):
                yield Entry(path, kind, offset, 0, _decode(link.partition(b"\0")[0]))
            elif kind == _SPARSE:
                raise FileError(
                    f"{source}: {path!r} is stored as a sparse file, which is not supported;"
                    " unpack the archive and load the folder"
                )
        offset += size + -size % BLOCK


def _is_end(block: Bytes, source: str, offset: int) -> bool:
    if is_header(block):
        return False
    if _EMPTY.startswith(block):
        return True
    if len(block) < BLOCK:
        raise FileError(f"{source}: the archive is truncated: it ends inside a header")
    raise FileError(f"{source}: the archive is damaged: wrong header checksum at byte {offset:,}")


def _size(field: bytes, source: str) -> int:
    if field[0] == 0x80:
        return int.from_bytes(field[1:], "big")
    digits = field.strip(b"\0 ")
    if digits.strip(b"01234567"):
        raise FileError(f"{source}: the archive is damaged: a header holds no valid size")
    return int(digits or b"0", 8)


def _extension(kind: bytes, data: bytes, source: str, budget: Budget) -> dict[bytes, bytes]:
    """What an extension header says about the next member, under the keys of pax."""
    if kind in (_LONG_NAME, _LONG_LINK):
        return {b"path" if kind == _LONG_NAME else b"linkpath": data.partition(b"\0")[0]}
    fields = {}
    start = 0
    while start < len(data) and data[start]:
        digits = data[start : start + 8].partition(b" ")[0]
        length = int(digits) if digits.isdigit() else 0
        key, equals, value = data[start + len(digits) + 1 : start + length].partition(b"=")
        value = value[:-1]
        if not equals or (key == b"size" and not (value.isdigit() and len(value) < 20)):
            raise FileError(f"{source}: the archive is damaged: an extended header is malformed")
        if key in (b"path", b"linkpath", b"size", b"GNU.sparse.name", b"GNU.sparse.size"):
            fields[key] = value
        budget.add_record(source, 0)
        start += length
    return fields


def _decode(name: bytes) -> str:
    try:
        return name.decode()
    except UnicodeDecodeError:  # Windows tools store names in the local code page
        return name.decode("cp1252", "replace")
