"""Records which release of tract added each operation, which decides what a file may use."""

from __future__ import annotations

import re
from typing import NamedTuple

from nnef_io.advice import Option
from nnef_io.errors import UnsupportedError, UsageError
from nnef_io.syntax import tree, walk


class Release(NamedTuple):
    """A version of tract. Older versions compare as smaller."""

    major: int
    minor: int
    patch: int

    def __str__(self) -> str:
        return ".".join(map(str, self))


def release_named(text: str) -> Release:
    """Parse a version of tract, or raise `UsageError`.

    `0.22` means 0.22.0, but `0.21` means 0.21.7, the first release with correct scans and sizes.
    """
    found = re.fullmatch(r"v?(\d{1,4})\.(\d{1,4})(?:\.(\d{1,4}))?", str(text).strip())
    if not found:
        raise UsageError(f"{text!r} is not a release of tract, such as 0.22 or 0.23.9")
    release = Release(*map(int, found.groups("7" if found[2] == "21" else "0")))
    if release < OLDEST:
        raise UsageError(f"the oldest tract that a file can be written for is {OLDEST}, not {text}")
    return release


OLDEST = Release(0, 21, 0)
SCATTER_REDUCTION = "reduction"
SYMBOLS = "symbols"
SUBSCRIPT = "subscript"
ALGEBRA = "algebra"  # tract expands products of sizes, and knows that no size is negative
NARROW_WEIGHTS = "weights"  # matmuls of f32 with Q4_0 or f16, and gathers from Q4_0
NARROW_WEIGHT_CALLS = "matmul", "tract_core_gather"  # they are `Native` only for such weights
_HEADING = re.compile(r"for tract (\d{1,4})\.(\d{1,4})\.(\d{1,4}) and later")
_STATED = re.compile(f"Written {_HEADING.pattern}")
_ADDED_IN = {
    "0.21.5": "tract_core_softmax",
    "0.21.7": f"tract_core_scan {SYMBOLS}",
    "0.21.11": NARROW_WEIGHTS,
    "0.21.13": "tract_transformers_apply_rope tract_transformers_gelu_approx "
    "tract_transformers_rms_norm tract_transformers_scaled_masked_softmax tract_transformers_silu",
    "0.21.17": "tract_core_log_softmax",
    "0.22.0": "tract_transformers_sdpa",
    "0.23.0": "copy all_reduce any_reduce debox tract_core_is_nan tract_core_is_inf "
    "tract_core_silu tract_core_gelu_approx tract_core_rms_norm tract_onnx_grid_sample "
    f"tract_onnx_resize tract_transformers_dyn_kv_cache {SCATTER_REDUCTION} {SUBSCRIPT} " + ALGEBRA,
    "0.23.2": "tract_core_lstm_epilogue",
    "0.23.3": "tract_core_resize tract_core_grid_sample",
    "0.23.5": "tract_onnx_non_zero",
    "0.23.6": "tract_core_gru_epilogue tract_core_pow_const",
    "0.23.7": "tract_core_scaled_rms_norm",
    "0.23.8": "tract_core_gru_seq",
    "0.23.9": "tract_core_cumsum",
}
SINCE = {name: release_named(text) for text, names in _ADDED_IN.items() for name in names.split()}
"""The first release in which each feature works. A scatter ignores `reduction` before 0.23."""
_DESCRIPTIONS = {
    SCATTER_REDUCTION: "a scatter with a reduction",
    SYMBOLS: "symbolic sizes",
    "tract_core_scan": "loops",
}


def may_write(name: str, release: Release | None) -> bool:
    """Say whether a file for this release may use a feature. None stands for the newest release."""
    return release is None or SINCE.get(name, OLDEST) <= release


def stated_release(document: tree.Document) -> Release | None:
    """Return the release that a file was written for, if one was named."""
    comments = (text for extension in document.extensions for text in extension.comments)
    found = next(filter(None, map(_STATED.search, comments)), None)
    return Release(*map(int, found.groups())) if found else None


def oldest_release(document: tree.Document) -> Release:
    """Return the oldest tract that has every feature of a document and that its heading allows."""
    comments = (text for extension in document.extensions for text in extension.comments)
    named = {Release(*map(int, x.groups())) for x in map(_HEADING.search, comments) if x}
    reached = [*walk.reached(document)]
    features = set(map(_feature, reached))
    if any(x.name == "tract_symbol" for x in document.extensions):
        features.add(SYMBOLS)
        features.update(ALGEBRA for x in reached if _clamps_a_slice(x))
    return max({OLDEST, *named, *(SINCE.get(feature, OLDEST) for feature in features)})


def _clamps_a_slice(expr: tree.Expr) -> bool:
    """Tell whether an expression is a slice that takes a `min` or `max` of a named value."""
    if not (isinstance(expr, tree.Call) and expr.name == "slice"):
        return False
    clamps = (x for x in walk.calls([expr]) if x.name in ("min", "max"))
    return any(name for x in clamps for name in walk.names(x))


def heading(release: Release | None, has_narrow_weights: bool) -> tuple[str, ...]:
    """Return the comment that states the oldest tract a file is for, if it needs one.

    The operations alone do not show it: an older release may have them all, but with defects.
    """
    if not release and has_narrow_weights:  # no call shows that these need a newer tract
        return (f"Its weights are for tract {SINCE[NARROW_WEIGHTS]} and later.",)
    return (f"Written for tract {release} and later.",) if release else ()


def check_form(form: tree.Expr, is_fixed: bool, release: Release | None) -> None:
    """Refuse a statement if `release` lacks its operation, or the symbolic sizes that it needs."""
    for name in _feature(form), "" if is_fixed else SYMBOLS:
        if not may_write(name, release):
            feature = _DESCRIPTIONS.get(name, f"`{name}`")
            reason = f"It needs {feature}, which came with tract {SINCE[name]}."
            raise UnsupportedError(reason, Option("tract_version", str(SINCE[name])))


def _feature(expr: tree.Expr) -> str:
    """Return the feature that an expression uses, as `SINCE` names it, or an empty string."""
    if not isinstance(expr, tree.Call):
        return SUBSCRIPT if isinstance(expr, tree.Subscript) else ""
    reduces = expr.name.startswith("tract_core_scatter_") and any(
        x.name == "reduction" and getattr(x.value, "value", None) != "none" for x in expr.arguments
    )
    return SCATTER_REDUCTION if reduces else expr.name
