"""Builds the nodes for each NNEF operation, with one file for each family of operations."""

from nnef_io.frontends.nnef.operations import (
    attention,
    control,
    elementwise,
    experts,
    indexing,
    layout,
    linear,
    normalization,
    onnx,
    pooling,
    recurrent,
    reduction,
    roi,
    sampling,
    slicing,
    sources,
    streaming,
    trees,
    window,
)
from nnef_io.frontends.nnef.signatures import OPERATIONS

REGISTRIES = frozenset(
    f"tract_{name}"
    for name in ("nnef", "core", "onnx", "pulse", "extra", "transformers", "resource")
)

__all__ = [
    "OPERATIONS", "REGISTRIES", "attention", "control", "elementwise", "experts", "indexing",
    "layout", "linear", "normalization", "onnx", "pooling", "recurrent", "reduction", "roi",
    "sampling", "slicing", "sources", "streaming", "trees", "window",
]  # fmt: skip
