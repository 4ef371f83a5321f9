"""Limits the files and bytes that a container may hold. Real models stay far below each limit."""

from __future__ import annotations

from nnef_io.errors import LimitError

MEMBERS = 500_000
PATH_LENGTH = 4096
ALL_PATH_LENGTHS = 70_000_000
HEADER_RECORDS = 4 * MEMBERS
HEADER_BYTES = 128 << 20
ZIP_DIRECTORY_BYTES = 48 << 20
TEXT_BYTES = 64 << 20  # the parser's limit, applied early so that a longer text is not inflated
NESTING = 16
COMPRESSION_LAYERS = 3  # a web server may compress a .tgz once more
XZ_MEMORY = 256 << 20

# Parallel compressors join many streams, but each of them holds real data.
STREAMS = 10_000
BYTES_PER_FURTHER_STREAM = 32 << 10

# A file may inflate to INFLATED_BYTES plus INFLATION times its size.
INFLATED_BYTES = 4 << 30
INFLATION = 100
SLOW_CODEC_COST = 8  # a byte from xz or bzip2 counts this much against INFLATED_BYTES


class Budget:
    """Counts the files and the inflated bytes of one model, including the archives nested in it."""

    def __init__(self) -> None:
        self._members = MEMBERS
        self._path_lengths = ALL_PATH_LENGTHS
        self._records = HEADER_RECORDS
        self._header_bytes = HEADER_BYTES
        self._proportional = 0
        self._flat = INFLATED_BYTES

    def allow_for(self, packed_size: int) -> None:
        """Raise the limit on inflated bytes, in proportion to the size of a compressed source."""
        self._proportional += INFLATION * packed_size

    def add_member(self, source: str, path_length: int) -> None:
        self._members -= 1
        self._path_lengths -= path_length
        if self._members < 0:
            raise LimitError(f"{source}: too many files: the limit is {MEMBERS:,}")
        if self._path_lengths < 0 or path_length > PATH_LENGTH:
            raise LimitError(
                f"{source}: file names are too long: the limit is {PATH_LENGTH:,} characters each"
                f" and {ALL_PATH_LENGTHS:,} in all"
            )

    def add_record(self, source: str, size: int) -> None:
        """Count an extended tar header, or one record in it."""
        self._records -= 1
        self._header_bytes -= size
        if self._records < 0 or self._header_bytes < 0:
            raise LimitError(f"{source}: the archive's extended headers are too large")

    def inflate(self, source: str, size: int, *, slow: bool) -> None:
        """Count `size` inflated bytes. Those from a `slow` decompressor count several times."""
        self.check_room(source, size, slow=slow)
        covered = min(size, self._proportional)
        self._proportional -= covered
        self._flat -= (size - covered) * (SLOW_CODEC_COST if slow else 1)

    def check_room(self, source: str, size: int, *, slow: bool) -> None:
        """Raise `LimitError` if inflating `size` more bytes would pass the limit."""
        cost = SLOW_CODEC_COST if slow else 1
        if (size - self._proportional) * cost > self._flat:
            flat = INFLATED_BYTES // cost
            raise LimitError(
                f"{source}: the content is too large: the limit is {flat >> 20:,} MiB plus"
                f" {INFLATION} times the archive's size; if you trust it, unpack it first"
            )


def check_text_size(source: str, path: str, size: int) -> None:
    """Refuse a graph.nnef or graph.quant that is too large to parse."""
    if size > TEXT_BYTES and path.lower().endswith(("graph.nnef", "graph.quant")):
        limit = f"the limit is {TEXT_BYTES >> 20} MiB of text"
        raise LimitError(f"{source}: {path!r} is too large: {limit}")


def check_stream_count(source: str, count: int, inflated: int) -> None:
    if count > STREAMS + inflated // BYTES_PER_FURTHER_STREAM:
        raise LimitError(f"{source}: the archive is joined from too many tiny compressed streams")
