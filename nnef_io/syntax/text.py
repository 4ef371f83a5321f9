"""From the bytes of graph.nnef or graph.quant to text."""

from __future__ import annotations

import codecs

from nnef_io.errors import FileError
from nnef_io.syntax.limits import check_size

# UTF-32 comes first: its little-endian mark starts with that of UTF-16.
_MARKS = (
    (codecs.BOM_UTF32_LE, "utf-32-le"),
    (codecs.BOM_UTF32_BE, "utf-32-be"),
    (codecs.BOM_UTF16_LE, "utf-16-le"),
    (codecs.BOM_UTF16_BE, "utf-16-be"),
)

# The text starts with ASCII, so where there is no mark its zero bytes tell the encoding.
_ZERO_BYTES: dict[tuple[bool, ...], str] = {
    (False, True, True, True): "utf-32-le",
    (True, True, True, False): "utf-32-be",
    (False, True, False, True): "utf-16-le",
    (True, False, True, False): "utf-16-be",
}


def decode_text(data: bytes, filename: str) -> str:
    """Decode UTF-8, UTF-16 or UTF-32, with or without a byte order mark, or else cp1252."""
    check_size(len(data), filename)
    marked = next((name for mark, name in _MARKS if data.startswith(mark)), None)
    if encoding := marked or _ZERO_BYTES.get(tuple(byte == 0 for byte in data[:4])):
        try:
            return data.decode(encoding).removeprefix("\ufeff")
        except UnicodeDecodeError as error:
            raise FileError(
                f"{filename} is damaged: it starts as {encoding.upper()} text, "
                f"but is not at byte {error.start}"
            ) from None
    data = data.removeprefix(codecs.BOM_UTF8)
    try:
        return data.decode("utf-8")
    except UnicodeDecodeError:
        return data.decode("cp1252", errors="replace")
