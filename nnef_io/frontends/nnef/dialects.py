"""Detects whether a file is for tract or for Khronos. `docs/reading.md` lists the differences."""

from __future__ import annotations

from nnef_io.errors import UsageError
from nnef_io.syntax import tree

TRACT, KHRONOS = "tract", "khronos"

MISSING_IN_TRACT = {
    "constant", "update", "cast", "rcp", "selu", "gelu", "silu", "split", "gather", "argmax_pool",
    "sample", "desample", "separable_deconv", "nearest_downsample", "area_downsample",
    "multilinear_upsample", "avg_roi_pool", "max_roi_pool", "roi_resample", "avg_roi_align",
    "max_roi_align", "min_max_linear_quantize", "linear_quantize", "zero_point_linear_quantize",
    "logarithmic_quantize", "copy_n", "add_n", "nearest_upsample",
}  # fmt: skip
"""The standard operations that tract lacks. It has `nearest_upsample` only with tract_core."""


class WrittenForTract(Exception):
    """Raised when a file that was guessed to be standard NNEF uses something only tract reads."""


def check_dialect(dialect: str | None) -> None:
    if dialect not in (None, TRACT, KHRONOS):
        raise UsageError(f"the dialect must be {TRACT!r} or {KHRONOS!r}, not {dialect!r}")


def is_marked_for_tract(document: tree.Document) -> bool:
    """Tell whether the name of any extension or fragment starts with `tract_`."""
    names = [e.name for e in document.extensions] + [f.name for f in document.fragments]
    return any(name.startswith("tract_") for name in names)


def allows_operators(document: tree.Document) -> bool:
    """Tell whether a file declares the extension that Khronos requires for operators like `+`."""
    lines = (extension.name + extension.text for extension in document.extensions)
    return any("KHR_enable_operator_expressions" in line for line in lines)
