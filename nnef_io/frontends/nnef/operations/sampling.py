"""Reads the operations that resize or resample an image."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from functools import partial

from nnef_io import ops
from nnef_io.errors import GraphError, ShapeError
from nnef_io.frontends.nnef.attributes import Dims, Integers, one_of
from nnef_io.frontends.nnef.context import Context
from nnef_io.frontends.nnef.operations.layout import padding_mode
from nnef_io.frontends.nnef.operations.pooling import box
from nnef_io.frontends.nnef.signatures import reads
from nnef_io.ir.dims import Dim
from nnef_io.ir.graph import Operand, Value
from nnef_io.ir.types import F32
from nnef_io.ops import resize, sampling

_METHODS = {"symmetric": "half_pixel", "asymmetric": "asymmetric", "aligned": "align_corners"}
_MODES = {"bilinear": "linear", "bicubic": "cubic", **{mode: mode for mode in sampling.MODES}}


def _factors(x: Value, factor: Integers) -> list[int]:
    """Check the scale factors of the spatial axes, and prepend 1 for the batch and the channels."""
    if len(factor) != x.rank - 2 or min(factor, default=1) < 1:
        raise ShapeError(f"'factor' must have a positive entry for each spatial axis of {x.type}")
    return [1, 1, *factor]


@reads("nearest_downsample")
def nearest_downsample(input: Value, factor: Integers) -> Value:
    for axis, step in enumerate(_factors(input, factor)):
        input = ops.narrow(input, axis, 0, input.shape[axis], step)
    return input


@reads("area_downsample")
def area_downsample(r: Context, input: Value, factor: Integers) -> Value:
    size = _factors(input, factor)
    return box(r, input, size, padding=[(0, 0)] * input.rank, stride=size, normalize=True)


def _upsampled(x: Value, factors: Sequence[int], mode: str, coordinates: str) -> Value:
    sizes = tuple(dim * factor for dim, factor in zip(x.shape, factors, strict=True))
    op = ops.Resize(sizes, tuple(map(float, factors)), mode, coordinates, "floor")
    return x.builder.apply(op, x)


@reads("nearest_upsample")
def nearest_upsample(input: Value, factor: Integers) -> Value:
    return _upsampled(input, _factors(input, factor), "nearest", "asymmetric")


@reads("multilinear_upsample")
def multilinear_upsample(
    r: Context, input: Value, factor: Integers, method: str = "symmetric", border: str = "replicate"
) -> Value:
    factors, mode = _factors(input, factor), padding_mode(r, border)
    coordinates = _METHODS[one_of("'method'", method, _METHODS)]
    if mode == "edge" or border == "ignore" or method == "aligned":
        return _upsampled(input, factors, "linear", coordinates)
    margins = [(int(step > 1),) * 2 for step in factors]
    y = _upsampled(
        ops.pad(input, [(a, b) for a, b in margins], mode), factors, "linear", coordinates
    )
    return ops.pad(y, [(-step, -step) if step > 1 else (0, 0) for step in factors])


@reads("tract_core_resize")
def core_resize(
    r: Context,
    input: Value,
    scales: Value | None = None,
    sizes: Dims | None = None,
    coord_transformer: str = "half_pixel",
    interpolator: str = "nearest",
    nearest_mode: str = "floor",
) -> Value:
    if (scales is None) == (sizes is None):
        raise GraphError("exactly one of 'scales' and 'sizes' must be given")
    op = _resize(coord_transformer, interpolator, nearest_mode)
    if scales is not None:
        return _by_scales(op, input, scales, None)
    return r.b.apply(replace(op, sizes=tuple(sizes or ()), scales=(0.0,) * input.rank), input)


@reads("tract_onnx_resize")
def onnx_resize(
    input: Value,
    scales: Value,
    roi: Value | None = None,
    coord_transformer: str = "half_pixel",
    interpolator: str = "nearest",
    nearest_mode: str = "floor",
    cubic_coeff_a: float = -0.75,
    exclude_outside: bool = False,
    antialias: bool = False,
    extrapolation_value: float = 0.0,
) -> Value:
    op = replace(
        _resize(coord_transformer, interpolator, nearest_mode),
        cubic_a=cubic_coeff_a,
        exclude_outside=exclude_outside,
        antialias=antialias,
        outside=extrapolation_value,
    )
    return _by_scales(op, input, scales, roi if op.coordinates == "tf_crop_and_resize" else None)


def _resize(coordinates: str, mode: str, rounding: str) -> ops.Resize:
    return ops.Resize(
        (),
        (),
        one_of("'interpolator'", mode, resize.MODES),
        one_of("'coord_transformer'", coordinates, resize.COORDINATES),
        one_of("'nearest_mode'", rounding, resize.ROUNDINGS),
    )


def _numbers(x: Value, count: int) -> list[float | Value]:
    x = ops.coerce_shape(ops.cast(x, F32), [count])
    elements = (ops.pick(x, 0, index) for index in range(count))
    return [element if element.scalar is None else element.scalar for element in elements]


def _by_scales(op: ops.Resize, x: Value, scales: Value, roi: Value | None) -> Value:
    factors = _numbers(scales, x.rank)
    bounds = [] if roi is None else _numbers(roi, 2 * x.rank)
    op = replace(op, sizes=tuple(ops.scaled_extent(x, *pair) for pair in enumerate(factors)))
    region: list[tuple[Operand, Operand]] = list(zip(bounds, bounds[x.rank :], strict=False))
    if op.coordinates == "align_corners":
        fractions = list(map(partial(_covered_fraction, x), x.shape, op.sizes, factors))
        if any(fraction != 1 for fraction in fractions):
            op, region = (
                replace(op, coordinates="tf_crop_and_resize"),
                [(0.0, n) for n in fractions],
            )
    return op.applied(x, list(factors), region)


def _covered_fraction(x: Value, old: Dim, new: Dim, scale: float | Value) -> float | Value:
    """Return the fraction of an input axis that tract's `align_corners` resize covers.

    It can be below 1, because tract aligns the last corner with the size before rounding.
    """
    if isinstance(scale, float) and scale.is_integer():
        return 1.0
    wanted = ops.cast(x.builder.extents(old), F32) * scale
    steps = ops.cast(x.builder.extents(new - 1), F32)
    fraction = ops.minimum(steps / ops.maximum(wanted - 1, 1), 1 - 2**-23)
    fraction = ops.where(ops.equal(steps + 1, wanted), 1, fraction)
    return fraction if fraction.scalar is None else fraction.scalar


@reads("tract_core_grid_sample", "tract_onnx_grid_sample")
def grid_sample(
    r: Context,
    input: Value,
    grid: Value,
    mode: str = "bilinear",
    padding_mode: str = "zeros",
    align_corners: bool = False,
) -> Value:
    one_of("'padding_mode'", padding_mode, sampling.PADDINGS)
    r.spend(20 * 4 ** min(input.rank, 16))
    op = ops.GridSample(_MODES[one_of("'mode'", mode, _MODES)], padding_mode, align_corners)
    if (op.mode, op.padding, grid.rank) == ("cubic", "border", input.rank):
        # tract first moves a point that is outside the image to the centre of the nearest pixel.
        sizes = ops.cast(r.b.extents(input.shape[:1:-1]), grid.dtype)
        edge = ops.like(1, grid) if align_corners else 1 - 1 / sizes
        grid = ops.where(ops.reduce("any", abs(grid) > 1, [-1]), ops.clamp(grid, -edge, edge), grid)
    return r.b.apply(op, input, grid)
