"""Lowers AffineGrid and CenterCropPad, which select a region of an image."""

from __future__ import annotations

from nnef_io import ops
from nnef_io.errors import ShapeError
from nnef_io.frontends.onnx.lower.operands import Ints, sizes
from nnef_io.frontends.onnx.registry import lowers
from nnef_io.ir import dims
from nnef_io.ir.builder import Builder
from nnef_io.ir.graph import Value


@lowers("AffineGrid", since=20)
def affine_grid(b: Builder, theta: Value, size: Value, *, align_corners: int = 0) -> Value:
    """Lower AffineGrid. `theta` has a column per axis, last axis first, then the translation."""
    spatial = sizes(size, "size")[2:]
    if len(spatial) not in (2, 3):
        raise ShapeError(f"its size {size.type} must have 4 or 5 elements")
    count = len(spatial)
    wide = ops.coerce_shape(ops.widened(theta), (theta.shape[0], count, count + 1))
    *columns, grid = (
        ops.unsqueeze(ops.pick(wide, 2, i), *range(1, count + 1)) for i in range(count + 1)
    )
    for axis, (dim, column) in enumerate(zip(spatial, reversed(columns), strict=True), 1):
        length = ops.like(dim, wide)
        left = (length - 1 - ops.iota(b, dim, axis, count + 2, wide.dtype)) * 2
        to_end = left / ops.maximum(length - 1, 1) if align_corners else (left + 1) / length
        grid = grid + (1 - to_end) * column
    return ops.cast(grid, theta.dtype)


@lowers("CenterCropPad", since=18)
def center_crop_pad(b: Builder, x: Value, shape: Value, *, axes: Ints = ()) -> Value:
    for axis, wanted in zip(axes or range(x.rank), sizes(shape, "shape"), strict=True):
        dim = x.shape[x.axis(axis)]
        missing, excess = dims.maximum(wanted - dim, 0), dims.maximum(dim - wanted, 0)
        x = ops.pad_axis(x, axis, missing // 2, missing - missing // 2)
        x = ops.narrow(x, axis, excess // 2, excess // 2 + wanted)
    return x
