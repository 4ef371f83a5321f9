"""The meaning of each operation, one file for each family."""

from nnef_io.nnef.reader.operations import (
    attention,
    control,
    elementwise,
    indexing,
    layout,
    linear,
    normalization,
    onnx,
    pooling,
    recurrent,
    reduction,
    regions,
    sampling,
    slicing,
    sources,
    streaming,
    trees,
    window,
)
from nnef_io.nnef.reader.signatures import OPERATIONS

REGISTRIES = frozenset(
    f"tract_{name}"
    for name in ("nnef", "core", "onnx", "pulse", "extra", "transformers", "resource")
)

__all__ = [
    "OPERATIONS", "REGISTRIES", "attention", "control", "elementwise", "indexing", "layout",
    "linear", "normalization", "onnx", "pooling", "recurrent", "reduction", "regions", "sampling",
    "slicing", "sources", "streaming", "trees", "window",
]  # fmt: skip
