"""Lowers Resize, its predecessor Upsample, and GridSample."""

from __future__ import annotations

import functools
from collections.abc import Sequence

from nnef_io import ops
from nnef_io.errors import GraphError, ShapeError
from nnef_io.frontends.onnx.lower import operands
from nnef_io.frontends.onnx.lower.operands import Floats, Ints, fixed_vector, one_of
from nnef_io.frontends.onnx.registry import lowers
from nnef_io.ir.builder import Builder
from nnef_io.ir.dims import Dim
from nnef_io.ir.graph import Operand, Value
from nnef_io.ir.types import F32
from nnef_io.ops.resize import COORDINATES, MODES, ROUNDINGS
from nnef_io.ops.sampling import PADDINGS

_Scale = float | Value


def _numbers(x: Value, role: str) -> list[_Scale]:
    """Return the elements of a short vector, as Python floats where they are constant."""
    x = ops.cast(fixed_vector(x, role), F32)
    elements = [ops.pick(x, 0, i) for i in range(x.type.fixed_shape[0])]
    return [element if element.scalar is None else element.scalar for element in elements]


def _unless_empty(x: Value | None) -> Value | None:
    return None if x is None or x.type.size == 0 else x


@lowers("Resize", since=11)
def resize(
    b: Builder,
    x: Value,
    roi: Value | None = None,
    scales: Value | None = None,
    sizes: Value | None = None,
    *,
    antialias: int = 0,
    axes: Ints = (),
    coordinate_transformation_mode: str = "half_pixel",
    cubic_coeff_a: float = -0.75,
    exclude_outside: int = 0,
    extrapolation_value: float = 0.0,
    keep_aspect_ratio_policy: str = "stretch",
    mode: str = "nearest",
    nearest_mode: str = "round_prefer_floor",
) -> Value:
    chosen = [x.axis(axis) for axis in axes or range(x.rank)]
    roi, scales, sizes = _unless_empty(roi), _unless_empty(scales), _unless_empty(sizes)
    if scales is not None and sizes is None:
        factors = _numbers(scales, "scales")
        _check_count(factors, chosen)
        lengths = [ops.scaled_extent(x, *pair) for pair in zip(chosen, factors, strict=True)]
    elif sizes is not None and scales is None:
        lengths, factors = operands.sizes(sizes, "sizes"), [0.0] * len(chosen)
        _check_count(lengths, chosen)
        policies = ("stretch", "not_larger", "not_smaller")
        if one_of(keep_aspect_ratio_policy, policies, "policy") != "stretch":
            lengths, factors = _keep_aspect_ratio(x, chosen, lengths, keep_aspect_ratio_policy)
    else:
        raise GraphError("it must have either scales or sizes")
    region: list[tuple[Operand, Operand]] = []
    if coordinate_transformation_mode == "tf_crop_and_resize" and roi is not None:
        bounds = _numbers(roi, "region")
        _check_count(bounds, chosen * 2)
        spans = {axis: (bounds[i], bounds[len(chosen) + i]) for i, axis in enumerate(chosen)}
        region = [spans.get(axis, (0.0, 1.0)) for axis in range(x.rank)]
    shape = dict(enumerate(x.shape)) | dict(zip(chosen, lengths, strict=True))
    every = dict.fromkeys(range(x.rank), 1.0) | dict(zip(chosen, factors, strict=True))
    op = ops.Resize(
        tuple(shape.values()),
        (),
        one_of(mode, MODES, "mode"),
        one_of(coordinate_transformation_mode, COORDINATES, "coordinate transformation"),
        one_of(nearest_mode, ROUNDINGS, "nearest mode"),
        cubic_coeff_a,
        bool(exclude_outside),
        bool(antialias),
        outside=extrapolation_value,
    )
    return op.applied(x, list(every.values()), region)


def _check_count(numbers: Sequence[object], axes: Ints) -> None:
    if len(numbers) != len(axes):
        raise ShapeError(f"it needs {len(axes)} scales, sizes or bounds, not {len(numbers)}")


def _keep_aspect_ratio(
    x: Value, axes: Ints, wanted: Sequence[Dim], policy: str
) -> tuple[list[Dim], list[_Scale]]:
    b = x.builder
    old, new = (ops.cast(b.extents(n), F32) for n in ([x.shape[axis] for axis in axes], wanted))
    scale = ops.reduce("min" if policy == "not_larger" else "max", new / old)
    return ops.measure(ops.floor(old * scale + 0.5)), _numbers(scale, "scale") * len(axes)


@lowers("Resize", since=10)
@lowers("Upsample", since=9)
def upsample(b: Builder, x: Value, scales: Value, *, mode: str = "nearest") -> Value:
    """Lower Upsample and Resize-10. `nearest` rounds down where an axis grows, and otherwise up."""
    along = functools.partial(resize, b, coordinate_transformation_mode="asymmetric")
    if one_of(mode, ("nearest", "linear", "bilinear"), "mode") != "nearest":
        return along(x, None, scales, mode="linear")
    grown = along(x, None, ops.maximum(scales, 1), nearest_mode="floor")
    return along(grown, None, ops.minimum(scales, 1), nearest_mode="ceil")


@lowers("Upsample", since=7)
def upsample_by_attribute(b: Builder, x: Value, *, scales: Floats, mode: str = "nearest") -> Value:
    return upsample(b, x, b.constant(scales, F32), mode=mode)


@lowers("Upsample")
def upsample_image(
    b: Builder, x: Value, *, height_scale: float, width_scale: float, mode: str = "nearest"
) -> Value:
    return upsample(b, x, b.constant([1, 1, height_scale, width_scale], F32), mode=mode)


@lowers("GridSample")
def grid_sample(
    b: Builder,
    x: Value,
    grid: Value,
    *,
    align_corners: int = 0,
    mode: str = "linear",
    padding_mode: str = "zeros",
) -> Value:
    mode = one_of(mode.removeprefix("bi"), MODES, "mode")
    op = ops.GridSample(mode, one_of(padding_mode, PADDINGS, "padding"), bool(align_corners))
    return b.apply(op, x, grid)
