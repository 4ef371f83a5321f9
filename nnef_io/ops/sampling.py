"""Interpolation in a feature map, at coordinates that are computed at run time."""

from __future__ import annotations

import itertools
from collections.abc import Sequence
from dataclasses import dataclass

from nnef_io.errors import ShapeError
from nnef_io.ir import dims
from nnef_io.ir.composite import Composite
from nnef_io.ir.dims import Dim
from nnef_io.ir.graph import Value
from nnef_io.ir.types import I64
from nnef_io.ops.elementwise import cast, clamp, floor, like, maximum, round_even, where, widened
from nnef_io.ops.indexing import gather
from nnef_io.ops.layout import coerce, flatten, move_axis, pick, unsqueeze
from nnef_io.ops.padding import fold_positions
from nnef_io.ops.resize import cubic_weight
from nnef_io.ops.sizes import iota

MODES = ("nearest", "linear", "cubic")
PADDINGS = ("zeros", "border", "reflection")


def corners(
    x: Value, images: Value, positions: Sequence[Value], mode: str = "linear", edge: str = "zeros"
) -> list[Value]:
    """Return the weighted neighbours whose sum is the result of `sample`."""
    rows = flatten(move_axis(x, 1, -1), 0, x.rank - 1)
    axes = [_taps(p, n, mode, edge) for p, n in zip(positions, x.shape[2:], strict=True)]
    weighted = []
    for corner in itertools.product(*axes):
        index, weight = images, like(1, x)
        for (tap, share), dim in zip(corner, x.shape[2:], strict=True):
            index, weight = index * dim + tap, weight * share
        weighted.append(gather(rows, index) * unsqueeze(weight, -1))
    return weighted


def sample(
    x: Value, images: Value, positions: Sequence[Value], mode: str = "linear", edge: str = "zeros"
) -> Value:
    """Interpolate `x[images, :, *positions]` at fractional positions. The result is channels-last.

    `images` are batch indices. Positions are in pixels, and broadcast with them. `edge` is `zeros`
    or a padding mode.
    """
    first, *others = corners(x, images, positions, mode, edge)
    return sum(others, first)


def _taps(position: Value, dim: Dim, mode: str, edge: str) -> list[tuple[Value, Value]]:
    """Return the index and the weight of each element that is interpolated along one axis."""
    position = clamp(position, -(2.0**30), 2.0**30)
    base = round_even(position) if mode == "nearest" else floor(position)
    taps = []
    for offset in {"nearest": [0], "linear": [0, 1], "cubic": [-1, 0, 1, 2]}[mode]:
        distance = abs(position - base - offset)
        weight = cubic_weight(distance, -0.75) if mode == "cubic" else 1 - distance
        weight = like(1, position) if mode == "nearest" else weight
        tap = cast(base, I64) + offset
        if edge == "zeros":
            weight = where((tap >= 0) & (tap < dim), weight, 0)
        taps.append((fold_positions(tap, dim, "edge" if edge == "zeros" else edge), weight))
    return taps


@dataclass(frozen=True)
class GridSample(Composite):
    """Sample as ONNX's GridSample does. The grid has coordinates from -1 to 1, last axis first."""

    name = "grid_sample"
    operands = ("x", "grid")
    mode: str = "linear"
    padding: str = "zeros"
    align_corners: bool = False

    def decompose(self, x: Value, grid: Value) -> Value:
        if x.rank < 3 or grid.rank != x.rank or dims.never_equal(grid.shape[-1], x.rank - 2):
            raise ShapeError(f"the grid {grid.type} does not fit {x.type}")
        wide = widened(x if x.dtype.kind == "f" else cast(x, grid.dtype))
        grid = coerce(cast(grid, wide.dtype), 0, x.shape[0])
        positions = [
            self._position(pick(grid, -1, x.rank - 1 - axis), x.shape[axis])
            for axis in range(2, x.rank)
        ]
        mirror = "reflect" if self.align_corners else "symmetric"
        edge = {"zeros": "zeros", "border": "edge", "reflection": mirror}[self.padding]
        images = iota(x.builder, x.shape[0], 0, x.rank - 1)
        return cast(move_axis(sample(wide, images, positions, self.mode, edge), -1, 1), x.dtype)

    def _position(self, normalized: Value, dim: Dim) -> Value:
        """Convert grid coordinates to pixels.

        As in onnxruntime, NaN and positions too large for an i64 go to the start of the axis.
        """
        size = like(dim, normalized)
        if self.align_corners:
            position, edge = (normalized + 1) * 0.5 * maximum(size - 1, 0), 0.0
        else:
            position, edge = ((normalized + 1) * size - 1) * 0.5, -0.5
        return where(abs(position) <= 2.0**62, position, edge)
