"""Resizing, one axis at a time. Each result is a weighted sum of input elements, its *taps*."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from fractions import Fraction

import numpy as np

from nnef_io.errors import ShapeError, UnsupportedError
from nnef_io.ir.composite import Composite
from nnef_io.ir.dims import Dim
from nnef_io.ir.graph import Operand, Value
from nnef_io.ir.types import F32, I64, Shape
from nnef_io.ops.elementwise import (
    cast,
    ceil,
    clamp,
    floor,
    like,
    maximum,
    minimum,
    round_even,
    where,
    widened,
)
from nnef_io.ops.indexing import gather
from nnef_io.ops.layout import on_axis, pick, reshape
from nnef_io.ops.reduction import reduce
from nnef_io.ops.sizes import iota, measure

MODES = ("nearest", "linear", "cubic")
COORDINATES = (
    "half_pixel", "half_pixel_symmetric", "pytorch_half_pixel", "align_corners", "asymmetric",
    "tf_half_pixel_for_nn", "tf_crop_and_resize",
)  # fmt: skip
_TIE = 2.0**-20  # as in onnxruntime, a position this close to a half counts as a tie
_MOST_TAPS = 2048  # each tap adds several nodes to the graph
ROUNDINGS: dict[str, Callable[[Value], Value]] = {
    "floor": floor,
    "ceil": ceil,
    "round_prefer_floor": lambda x: floor(x) + cast(x - floor(x) > 0.5 + _TIE, x.dtype),
    "round_prefer_ceil": lambda x: floor(x) + cast(x - floor(x) >= 0.5 - _TIE, x.dtype),
}


def cubic_weight(distance: Value, a: float) -> Value:
    """Return the weight of Keys' cubic interpolation kernel at a non-negative distance."""
    near = (distance * (a + 2) - (a + 3)) * distance * distance + 1
    far = ((distance - 5) * distance + 8) * distance * a - 4 * a
    return where(distance <= 1, near, where(distance < 2, far, 0))


@dataclass(frozen=True)
class Resize(Composite):
    """Resize as ONNX's Resize does. A scale of 0 stands for the ratio of the new size to the old.

    `region` is empty, or has a start and an end for each axis, as fractions of it.
    """

    name = "resize"
    sizes: Shape
    scales: tuple[float, ...]
    mode: str = "nearest"
    coordinates: str = "half_pixel"
    rounding: str = "round_prefer_floor"
    cubic_a: float = -0.75
    exclude_outside: bool = False
    antialias: bool = False
    region: tuple[tuple[float, float], ...] = ()
    outside: float = 0.0

    def decompose(self, x: Value) -> Value:
        if not len(self.sizes) == len(self.scales) == x.rank:
            raise ShapeError(f"{x.type} needs {x.rank} sizes or scales")
        return self._build(x, list(self.scales), list(self.region))

    def applied(
        self, x: Value, scales: list[Operand], region: list[tuple[Operand, Operand]]
    ) -> Value:
        """Resize `x` by one `Resize` node, or by its parts if they need run-time values."""
        numbers = [*scales, *(bound for span in region for bound in span)]
        measures_taps = self.antialias and any(
            scale == 0 and new != old and not isinstance(new, int)
            for scale, old, new in zip(scales, x.shape, self.sizes, strict=True)
        )
        if measures_taps or any(isinstance(number, Value) for number in numbers):
            return self._build(x, scales, region)
        if self.sizes == x.shape and {*scales} <= {0, 1} and not region:
            return x
        return x.builder.apply(replace(self, scales=(*scales,), region=(*region,)), x)  # type: ignore[arg-type]

    def _build(
        self, x: Value, scales: list[Operand], region: list[tuple[Operand, Operand]]
    ) -> Value:
        whole = (0.0, 1.0)
        y = x if self.mode == "nearest" else widened(x) if x.dtype.kind == "f" else cast(x, F32)
        inside = None
        for axis, scale in enumerate(scales):
            span = region[axis] if region else whole
            unchanged = self.sizes[axis] == x.shape[axis] and scale in (0, 1) and span == whole
            if unchanged and (self.coordinates != "tf_half_pixel_for_nn" or axis < 2):
                continue
            position, factor = self._positions(y, axis, scale, span)
            if self.coordinates == "tf_crop_and_resize":
                within = on_axis((position >= 0) & (position <= x.shape[axis] - 1), axis, x.rank)
                inside = within if inside is None else inside & within
            y = self._sample(y, axis, position, factor, scale)
        if inside is not None:
            y = where(inside, y, self.outside)
        rounds = y.dtype.kind != x.dtype.kind and self.antialias
        return cast(round_even(y) if rounds else y, x.dtype)

    def _positions(
        self, x: Value, axis: int, scale: Operand, span: tuple[Operand, Operand]
    ) -> tuple[Value, Value]:
        """Return the input coordinate of each result along an axis, and the scale of that axis."""
        index = iota(x.builder, self.sizes[axis], dtype=F32)
        old, new = like(x.shape[axis], index), like(self.sizes[axis], index)
        factor = new / old if scale == 0 else like(scale, index)
        steps = maximum(new - 1, 1)
        if self.coordinates == "asymmetric":
            return index / factor, factor
        if self.coordinates == "align_corners":
            return index * (old - 1) / steps, factor
        if self.coordinates == "tf_half_pixel_for_nn":
            return (index + 0.5) / factor, factor
        if self.coordinates == "tf_crop_and_resize":
            start, end = (like(bound, index) for bound in span)
            spaced = start * (old - 1) + index * (end - start) * (old - 1) / steps
            return where(new > 1, spaced, (start + end) * 0.5 * (old - 1)), factor
        position = (index + 0.5) / factor - 0.5
        if self.coordinates == "half_pixel_symmetric":
            position = position + old * 0.5 * (1 - new / (factor * old))
        if self.coordinates == "pytorch_half_pixel":
            position = where(new > 1, position, 0)
        return position, factor

    def _sample(self, x: Value, axis: int, position: Value, factor: Value, scale: Operand) -> Value:
        last = x.shape[axis] - 1
        if self.mode == "nearest":
            return gather(x, clamp(cast(ROUNDINGS[self.rounding](position), I64), 0, last), axis)
        squeeze = minimum(factor, 1) if self.antialias else like(1, position)
        half_width = self._reach(x, axis, squeeze, scale)
        offsets = iota(x.builder, 2 * half_width, 1, 2, F32) + (1 - half_width)
        taps = on_axis(floor(position), 0, 2) + offsets
        distance = abs(taps - on_axis(position, 0, 2)) * squeeze
        linear = self.mode == "linear"
        weights = maximum(1 - distance, 0) if linear else cubic_weight(distance, self.cubic_a)
        if self.exclude_outside:
            weights = where((taps >= 0) & (taps <= last), weights, 0)
        if self.exclude_outside or self.antialias:
            weights = weights / reduce("sum", weights, [1])
        indices, weights = clamp(cast(taps, I64), 0, last), cast(weights, x.dtype)
        if not isinstance(half_width, int):
            weights = reshape(weights, [*weights.shape, *[1] * (x.rank - 1 - axis)])
            total = reduce("sum", gather(x, indices, axis) * weights, [axis + 1])
            return reshape(total, x.type.with_extent(axis, self.sizes[axis]).shape)
        first, *others = (
            gather(x, pick(indices, 1, tap), axis) * on_axis(pick(weights, 1, tap), axis, x.rank)
            for tap in range(2 * half_width)
        )
        return sum(others, first)

    def _reach(self, x: Value, axis: int, squeeze: Value, scale: Operand) -> Dim:
        """Return the number of taps on each side. To antialias, `squeeze` shrinks distances."""
        radius, new = 1 if self.mode == "linear" else 2, self.sizes[axis]
        if squeeze.scalar is not None:
            half_width = math.ceil(radius / squeeze.scalar)
            if 2 * half_width > _MOST_TAPS:
                raise UnsupportedError(
                    f"Its antialiasing filter has {2 * half_width:,} taps, and the limit is "
                    f"{_MOST_TAPS:,}.",
                    "resize in two steps",
                )
            return half_width
        if scale == 0 and isinstance(new, int):
            return radius * x.shape[axis] // max(new, 1) + radius
        return measure(ceil(radius / squeeze))[0]


def scaled_extent(x: Value, axis: int, scale: float | Value) -> Dim:
    """Return `floor(size * scale)` for an axis of `x`, with the multiplication rounded to f32."""
    dim = x.shape[axis]
    if not isinstance(scale, Value):
        if not 0 < scale < math.inf:
            raise ShapeError(f"a scale must be positive, not {scale}")
        if isinstance(dim, int):
            return int(np.float32(dim) * np.float32(scale))
        simple = Fraction(scale).limit_denominator(1024)
        if simple <= scale and np.float32(float(simple)) == np.float32(scale):
            return dim * simple.numerator // simple.denominator
    return measure(floor(cast(x.builder.extents(dim), F32) * scale))[0]
