"""Turns the options of a conversion into a target, once. Only the chosen one is imported."""

from __future__ import annotations

from nnef_io.backends.nnef.target import NnefTarget
from nnef_io.errors import UsageError


def target_named(
    name: str,
    *,
    flat: bool = False,
    extended_identifiers: bool = False,
    tract_version: str | None = None,
    stream: str | None = None,
    quantization: str | None = None,
) -> NnefTarget:
    if quantization not in (None, "compute", "annotate"):
        raise UsageError(f"--quantization is 'compute' or 'annotate', not {quantization!r}")
    if name == "tract":
        if quantization == "annotate":
            raise UsageError("--quantization annotate is for Khronos; add --target khronos")
        from nnef_io.backends.tract.releases import release_named
        from nnef_io.backends.tract.target import Tract

        release = None if tract_version is None else release_named(tract_version)
        if stream is None:
            return Tract(flat, extended_identifiers, release=release)
        from nnef_io.backends.tract.streaming.stream import Stream

        return Tract(flat, extended_identifiers, release=release, stream=Stream(stream))
    if name == "khronos":
        from nnef_io.backends.khronos.target import Khronos

        if extended_identifiers:
            raise UsageError("extended identifiers are tract's, and not part of Khronos NNEF")
        if tract_version is not None:
            raise UsageError("--tract-version is for the target 'tract', not 'khronos'")
        if stream is not None:
            raise UsageError("--stream is for the target 'tract', not 'khronos'")
        return Khronos(flat, annotates=quantization == "annotate")
    raise UsageError(f"the target must be 'tract' or 'khronos', not {name!r}")
