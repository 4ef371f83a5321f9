"""Padding and cropping."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from nnef_io.errors import ShapeError
from nnef_io.ir import dims
from nnef_io.ir.dims import Dim
from nnef_io.ir.graph import Operand, Value
from nnef_io.ir.op import Op, Trait
from nnef_io.ir.types import TensorType
from nnef_io.ops.elementwise import clamp, full, like, maximum, minimum
from nnef_io.ops.indexing import gather
from nnef_io.ops.layout import concat, narrow, reshape
from nnef_io.ops.sizes import iota
from nnef_io.weights.tensors import Array

Padding = tuple[tuple[Dim, Dim], ...]
MODES = ("constant", "reflect", "symmetric", "edge", "wrap")  # numpy's names


@dataclass(frozen=True)
class Pad(Op):
    """Pad by fixed, non-negative amounts. `mode` is `constant`, or `reflect` with amounts smaller
    than the axis.
    """

    amounts: tuple[tuple[int, int], ...]
    mode: str = "constant"
    value: float = 0
    traits = Trait.ALONG_AXES

    def infer(self, x: TensorType) -> TensorType:
        return x.with_shape(n + a + b for n, (a, b) in zip(x.shape, self.amounts, strict=True))

    def evaluate(self, x: Array) -> Array:
        if self.mode == "reflect":
            return np.pad(x, self.amounts, "reflect")
        return np.pad(x, self.amounts, constant_values=np.array(self.value, x.dtype))


def pad(
    x: Value, amounts: Sequence[tuple[Dim, Dim]], mode: str = "constant", value: Operand = 0
) -> Value:
    """Pad each axis by `(before, after)`; negative amounts crop first. `mode` is `constant`,
    `reflect`, `symmetric`, `edge` or `wrap`, as in numpy.
    """
    if len(amounts) != x.rank:
        raise ShapeError(f"{x.type} needs {x.rank} pairs of padding, not {len(amounts)}")
    fill = reshape(like(value, x), [])
    fixed = [(0, 0)] * x.rank
    for axis, pair in enumerate(amounts):
        if pair[0] == pair[1] == 0:
            continue
        pair = pair[0], _up_to_even(pair[1], x.shape[axis])
        before, after = (dims.within_budget(dims.maximum(amount, 0)) for amount in pair)
        left = x.shape[axis] + pair[0] + pair[1] - before - after
        left = 0 if (before, after) == (*pair,) else left  # without cropping, any size will do
        has_known_signs = all(dims.at_least(n, 0) or dims.at_least(0, n) for n in pair)
        can_crop_first = has_known_signs and dims.at_least(left, 0)
        if mode == "constant" and before + after != 0 and not can_crop_first:
            x = _pad_and_crop(x, axis, *pair, fill)
            continue
        x = narrow(x, axis, before - pair[0], x.shape[axis] - (after - pair[1]))
        if before == after == 0:
            continue
        if isinstance(before, int) and isinstance(after, int) and x.shape[axis] != 0:
            narrow_enough = dims.at_least(x.shape[axis], max(before, after) + 1)
            if (mode == "constant" and fill.is_constant) or (mode == "reflect" and narrow_enough):
                fixed[axis] = (before, after)
                continue
        if mode == "constant":
            ends = [full(fill, x.type.with_extent(axis, n).shape, x) for n in (before, after)]
            x = concat([ends[0], x, ends[1]], axis)
        else:
            positions = iota(x.builder, before + x.shape[axis] + after) - before
            x = gather(x, fold_positions(positions, x.shape[axis], mode), axis)
    if not any(map(any, fixed)):
        return x
    return x.builder.apply(Pad(tuple(fixed), mode, fill.scalar or 0), x)


def _up_to_even(amount: Dim, dim: Dim) -> Dim:
    """Rewrite padding of `dim % 2`, so that half the padded size simplifies to `(dim + 1)//2`."""
    if isinstance(amount, int) or amount != dim % 2:
        return amount
    return dims.known_at_least(2 * dims.ceil_divide(dim, 2) - dim, 0)


def pad_to(x: Value, axis: int, before: Value, dim: Dim, fill: Operand) -> Value:
    """Pad or crop an axis to a known size, where the amount in front is computed at run time."""
    sources = clamp(iota(x.builder, dim) - before, -1, x.shape[axis])
    return gather(pad_axis(x, axis, 0, 1, fill), sources, axis)


def _pad_and_crop(x: Value, axis: int, before: Dim, after: Dim, fill: Value) -> Value:
    """Pad an axis by amounts that may have either sign, or may crop the other end's padding."""
    dim = x.shape[axis]
    if isinstance(before, int) and isinstance(after, int):
        padded, begin = pad_axis(x, axis, max(before, 0), max(after, 0), fill), max(-before, 0)
        return narrow(padded, axis, begin, begin + before + dim + after)
    return pad_to(x, axis, x.builder.extents(before), before + dim + after, fill)


def pad_axis(x: Value, axis: int, before: Dim, after: Dim, value: Operand = 0) -> Value:
    """Pad one axis with a constant."""
    axis = x.axis(axis)
    return pad(x, [(before, after) if i == axis else (0, 0) for i in range(x.rank)], value=value)


def fold_positions(positions: Value, dim: Dim, mode: str) -> Value:
    """Map indices outside an axis to the indices that this padding mode copies from."""
    if mode == "edge":
        return clamp(positions, 0, dim - 1)
    lengths = {"wrap": dim, "symmetric": 2 * dim, "reflect": 2 * dim - 2}
    period = maximum(like(lengths[mode], positions), 1)
    phase = positions - positions / period * period + period
    phase = phase - phase / period * period
    if mode == "wrap":
        return phase
    return minimum(phase, period - phase - int(mode == "symmetric"))
