"""The tar format: make headers, and scan those of any writer.

The standard library's tarfile takes several times as long for each member.
"""

from __future__ import annotations

import struct
import zlib
from collections.abc import Callable, Iterator
from functools import lru_cache
from typing import NamedTuple

from nnef_io.container.limits import Budget
from nnef_io.errors import FileError

BLOCK = 512
END = bytes(2 * BLOCK)

FILE, HARD_LINK, SYMBOLIC_LINK = b"0", b"1", b"2"
_OLD_FILES = (b"\0", b"7")
_WITHOUT_DATA = {HARD_LINK, SYMBOLIC_LINK, b"3", b"4", b"5", b"6"}
_PAX, _SOLARIS_PAX, _LONG_NAME, _LONG_LINK, _SPARSE = b"x", b"X", b"L", b"K", b"S"
_EXTENSIONS = {_PAX, _SOLARIS_PAX, _LONG_NAME, _LONG_LINK}

_NAME_BYTES = 100
_MAX_OCTAL = 8**11 - 1
_MTIME = 315532800  # 1980, the earliest time that every file system and zip can hold
_USTAR = b"ustar\x0000"
_EMPTY = bytes(BLOCK)
_ADLER_MODULUS = 65521
# name, size, kind, link, magic, prefix
_FIELDS = struct.Struct("100s24x12s20xc100s8s80x155s12x")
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
    name = name[:_NAME_BYTES]
    fields = b"0000644\x000000000\x000000000\x00%011o\x00%011o\x00" % (size, _MTIME)
    checksum = sum(name) + sum(fields + b" " * 8 + kind + _USTAR)
    return name.ljust(_NAME_BYTES, b"\0") + b"%b%06o\x00 %b%b" % (fields, checksum, kind, _TAIL)


def _pax_record(key: bytes, value: bytes) -> bytes:
    body = b" %b=%b\n" % (key, value)
    length = len(body) + len(str(len(body)))
    return b"%d%b" % (len(body) + len(str(length)), body)  # the length counts its own digits


def is_header(block: bytes) -> bool:
    """Whether a block carries the right checksum, which is the only mark of the oldest tars."""
    # The low half of Adler-32 is the sum of the bytes, modulo a prime.
    total = zlib.adler32(block, 0) & 0xFFFF
    return len(block) == BLOCK and total == _stated_total(block[148:156])


@lru_cache(maxsize=4096)
def _stated_total(field: bytes) -> int | None:
    """What a header with this checksum field adds up to. The field itself counted as spaces."""
    checksum = _number(field)
    return None if checksum is None else (checksum - sum(b" " * 8) + sum(field)) % _ADLER_MODULUS


@lru_cache(maxsize=4096)
def _number(field: bytes) -> int | None:
    if field.startswith(b"\x80"):
        return int.from_bytes(field[1:], "big")
    digits = field.strip(b"\0 ")
    return None if digits.strip(b"01234567") else int(digits or b"0", 8)


def scan(read: Callable[[int, int], bytes], source: str, budget: Budget) -> Iterator[Entry]:
    """The files and links in order.

    `read(offset, size)` is asked for rising offsets, and may give less only at the end.
    """
    offset = 0
    extended: dict[bytes, bytes] = {}
    while is_header(block := read(offset, BLOCK)):
        name, size_field, kind, link, magic, prefix = _FIELDS.unpack(block)
        size = _number(size_field)
        if size is None:
            raise FileError(f"{source}: the archive is damaged: a header holds no valid size")
        offset += BLOCK
        if kind in _EXTENSIONS:
            budget.add_record(source, size)
            extended |= _extension(kind, read(offset, size), source, budget)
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
    _check_end(block, source, offset)


def _check_end(block: bytes, source: str, offset: int) -> None:
    if _EMPTY.startswith(block):
        return
    if len(block) < BLOCK:
        raise FileError(f"{source}: the archive is truncated: it ends inside a header")
    raise FileError(f"{source}: the archive is damaged: wrong header checksum at byte {offset:,}")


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
