"""Turns the options of a conversion into a target, once. Only the chosen one is imported."""

from __future__ import annotations

from nnef_io.backends.nnef.target import NnefTarget
from nnef_io.errors import UsageError


def target_named(
    name: str, *, flat: bool = False, extended_identifiers: bool = False
) -> NnefTarget:
    if name == "tract":
        from nnef_io.backends.tract.target import Tract

        return Tract(flat, extended_identifiers)
    if name == "khronos":
        from nnef_io.backends.khronos.target import Khronos

        if extended_identifiers:
            raise UsageError("extended identifiers are tract's, and not part of Khronos NNEF")
        return Khronos(flat)
    raise UsageError(f"the target must be 'tract' or 'khronos', not {name!r}")
