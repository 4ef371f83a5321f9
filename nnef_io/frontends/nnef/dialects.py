"""Which consumer a file was written for. `docs/reading.md` lists what depends on it."""

from __future__ import annotations

from nnef_io.errors import UsageError
from nnef_io.syntax import tree

TRACT, KHRONOS = "tract", "khronos"


class WrittenForTract(Exception):
    """A file that was taken for standard NNEF holds something that only tract reads."""


def check_dialect(dialect: str | None) -> None:
    if dialect not in (None, TRACT, KHRONOS):
        raise UsageError(f"the dialect must be {TRACT!r} or {KHRONOS!r}, not {dialect!r}")


def is_marked_for_tract(document: tree.Document) -> bool:
    """Whether an extension or a fragment has one of tract's names."""
    names = [e.name for e in document.extensions] + [f.name for f in document.fragments]
    return any(name.startswith("tract_") for name in names)


def allows_operators(document: tree.Document) -> bool:
    """Whether the Khronos parser would accept an operator."""
    lines = (extension.name + extension.text for extension in document.extensions)
    return any("KHR_enable_operator_expressions" in line for line in lines)
