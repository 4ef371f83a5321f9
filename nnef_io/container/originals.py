"""Reads and writes originals.json, which keeps the names and dtypes that graph.nnef cannot hold."""

from __future__ import annotations

import json
import re
from collections.abc import Mapping
from dataclasses import dataclass, field

from nnef_io.errors import FileError, LimitError, UsageError
from nnef_io.ir.types import DTYPES, type_name
from nnef_io.weights.blobs import Blob, MemoryBlob
from nnef_io.weights.tensors import DType

MEMBER = "originals.json"
_FORMAT = "nnef_io originals"
_VERSION = 1
_LARGEST = 1 << 26


@dataclass
class Originals:
    """The source model's names, types and metadata, keyed by the names in graph.nnef."""

    inputs: dict[str, tuple[str, DType]] = field(default_factory=dict)
    outputs: dict[str, tuple[str, DType]] = field(default_factory=dict)
    symbols: dict[str, str] = field(default_factory=dict)
    metadata: dict[str, str] = field(default_factory=dict)

    def members(self) -> list[tuple[str, Blob]]:
        """Return a list that holds originals.json, or is empty if there is nothing to record."""
        if self == Originals():
            return []
        record: dict[str, object] = {"format": _FORMAT, "version": _VERSION}
        for key, ends in ("inputs", self.inputs), ("outputs", self.outputs):
            record[key] = {k: {"name": n, "type": type_name(t)} for k, (n, t) in ends.items()}
        record |= {"symbols": self.symbols, "metadata": self.metadata}
        blob = MemoryBlob(json.dumps(record, indent=1).encode() + b"\n")
        if blob.size > _LARGEST:
            raise LimitError(
                f"the metadata is too large: the limit is {_LARGEST >> 20} MiB of JSON"
            )
        return [(MEMBER, blob)]

    @classmethod
    def read(cls, members: Mapping[str, Blob]) -> Originals:
        """Read a model's originals.json. A file of that name from another tool is ignored."""
        blob = members.get(MEMBER)
        if blob is None or blob.size > _LARGEST or _FORMAT.encode() not in bytes(blob.read()):
            return cls()
        try:
            record = json.loads(bytes(blob.read()))
            if record["version"] != _VERSION:
                raise FileError(f"{MEMBER}: version {record['version']!r} needs a newer nnef_io")
            inputs, outputs = (
                {k: (str(end["name"]), DTYPES[end["type"]]) for k, end in record[key].items()}
                for key in ("inputs", "outputs")
            )
            symbols, metadata = (
                {k: str(text) for k, text in record[key].items()} for key in ("symbols", "metadata")
            )
        except (ValueError, KeyError, TypeError, AttributeError, RecursionError) as error:
            raise FileError(f"{MEMBER}: the file is damaged: {error!r}") from None
        return cls(inputs, outputs, symbols, metadata)


def checked_metadata(metadata: object) -> dict[str, str]:
    """Return a copy of a user's metadata, or raise `UsageError` unless it maps text to text."""
    if not isinstance(metadata, Mapping):
        raise UsageError(f"the metadata must be a mapping, not {type(metadata).__name__}")
    for key, value in metadata.items():
        if not (isinstance(key, str) and isinstance(value, str)):
            found = type(value if isinstance(key, str) else key).__name__
            raise UsageError(f"the metadata {key!r} must be text, not {found}")
        if re.search("[\ud800-\udfff]", key + value):
            raise UsageError(f"the metadata {key!r} is not valid Unicode")
    return dict(metadata)
