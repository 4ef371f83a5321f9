"""Whether tract runs a document of the standard, and gives the standard's results."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

from nnef_io.syntax import tree, walk
from nnef_io.syntax.tokens import LITERAL_WORDS

MISSING = {
    "constant", "update", "cast", "rcp", "selu", "gelu", "silu", "split", "gather", "argmax_pool",
    "sample", "desample", "separable_deconv", "nearest_downsample", "area_downsample",
    "nearest_upsample", "multilinear_upsample", "avg_roi_pool", "max_roi_pool", "roi_resample",
    "avg_roi_align", "max_roi_align", "min_max_linear_quantize", "linear_quantize",
    "zero_point_linear_quantize", "logarithmic_quantize", "copy_n", "add_n",
}  # fmt: skip
_MISREAD = {
    "deconv": "tract reads the filter of `deconv` in another layout",
    "max_pool_with_index": "tract counts the index of `max_pool_with_index` in another way",
}
_POOLS = ("box", "avg_pool", "rms_pool", "max_pool")


def tract_obstacle(document: tree.Document, quant: Sequence[tree.QuantEntry] = ()) -> str | None:
    """Why tract would refuse or miscompute a strict model, or None.

    `quant` holds the entries of its graph.quant. Attributes are judged where they are literals.
    """
    graph = document.graph
    declared = [s.target for s in graph.body if getattr(s.value, "name", "") == "external"]
    if declared != list(graph.inputs):
        return "tract takes the inputs in the order of their `external` statements"
    if fault := next(filter(None, map(_fault, walk.reached(document))), None):
        return fault
    return "tract changes the item type of the tensors in graph.quant" if quant else None


def _fault(expr: tree.Expr) -> str | None:
    if isinstance(expr, tree.Identifier) and expr.name.startswith(LITERAL_WORDS):
        return f"tract reads the start of the name `{expr.name}` as a literal"
    if isinstance(expr, tree.Unary | tree.Conditional | tree.Comprehension | tree.Span) or (
        isinstance(expr, tree.Binary) and expr.operator in ("&&", "||", "in")
    ):
        return "tract evaluates no prefix or logical operator, condition, comprehension or range"
    if isinstance(expr, tree.Binary) and getattr(expr.left, "bare", False):
        return "tract binds the sign of a number more tightly"
    if not isinstance(expr, tree.Call):
        return None
    if expr.name in MISSING or expr.name in ("length_of", "range_of"):
        return f"tract has no `{expr.name}`"
    given = {a.name: value for a in expr.arguments if (value := _constant(a.value)) is not None}
    if attribute := _misread_attribute(expr.name, given):
        return f"tract does not follow this `{attribute}` of `{expr.name}`"
    return _MISREAD.get(expr.name)


def _constant(expr: tree.Expr) -> Any:
    if isinstance(expr, tree.ArrayExpr | tree.TupleExpr):
        items = [_constant(item) for item in expr.items]
        return None if None in items else items
    return expr.value if isinstance(expr, tree.Literal) else None


def _numbers(value: Any) -> list[float]:
    if isinstance(value, list):
        return [number for item in value for number in _numbers(item)]
    return [value] if isinstance(value, int | float) else []


def _misread_attribute(name: str, given: Mapping[str | None, Any]) -> str | None:
    def numbers(attribute: str) -> list[float]:
        return _numbers(given.get(attribute))

    border, padding = given.get("border", "constant"), numbers("padding")
    borders = ["constant", *["reflect"] * (name == "pad"), *["ignore"] * (name in _POOLS)]
    slides = name in _POOLS or name.startswith("local_")
    padded = any(padding) or not padding
    faults = {
        "alpha": name == "elu" and given.get("alpha", 1) != 1,
        "shape": name == "reshape" and given.get("shape") == [],
        "axes": name.endswith("_reduce") and numbers("axes") != sorted(numbers("axes")),
        "groups": given.get("groups") == 0,
        "border": border not in borders or (name == "max_pool" and border != "ignore" and padded),
        "size": slides and (set(numbers("size")[:2]) - {1} or len(numbers("size")) == 2),
        "padding": min(padding, default=0) < 0
        or (slides and any(padding[:4]))
        or (name == "debox" and not padding),
        "stride": min(numbers("stride"), default=1) < 0
        or (slides and set(numbers("stride")[:2]) - {1})
        or (name == "slice" and given.get("stride") == []),
        "begin": name == "slice" and min(numbers("begin"), default=0) < 0,
        "end": name == "slice" and (0, 0) in zip(numbers("begin"), numbers("end"), strict=False),
    }
    return next((attribute for attribute, fault in faults.items() if fault), None)
