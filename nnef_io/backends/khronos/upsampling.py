"""Recognizes the resizes that equal a standard upsampling, which vendors' compilers know."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from nnef_io import interpreter, ops
from nnef_io.backends.khronos.layout import HIGHEST_RANK
from nnef_io.backends.khronos.operations import Upsample, as_f32, as_typed
from nnef_io.ir.graph import Value
from nnef_io.ir.rules import Outcome, Site, rewrite
from nnef_io.ir.types import F16, F32, TensorType

_LONGEST_AXIS = 2**16  # a longer one is not worth trying out


@rewrite("upsample", ops.Resize)
def upsample(site: Site[ops.Resize], x: Value) -> Outcome:
    """Use the standard's upsampling for a resize by whole factors."""
    op, old, new = site.op, x.type.fixed_shape, site.result.type.fixed_shape
    if x.dtype not in (F32, F16) or not 3 <= x.rank <= HIGHEST_RANK or op.region or 0 in old:
        return None
    factors = [size // length for length, size in zip(old, new, strict=True)]
    is_whole = all(size % length == 0 for length, size in zip(old, new, strict=True))
    is_exact = all(scale in (0, factor) for scale, factor in zip(op.scales, factors, strict=True))
    if not (is_whole and is_exact) or factors[:2] != [1, 1] or max(new[2:]) > _LONGEST_AXIS:
        return None
    if op.mode == "nearest":
        matches = all(_repeats(op, axis, old[axis], factors[axis]) for axis in range(2, x.rank))
    else:  # Khronos's executor interpolates only by a factor of 2
        is_symmetric = op.coordinates in (
            "half_pixel",
            "half_pixel_symmetric",
            "pytorch_half_pixel",
        )
        matches = op.mode == "linear" and is_symmetric and factors[2:] == [2, 2]
    if not matches:
        return None
    standard = Upsample(tuple(factors[2:]), is_linear=op.mode == "linear")
    return as_typed(site.result, site.b.apply(standard, as_f32(x)))


def _repeats(op: ops.Resize, axis: int, length: int, factor: int) -> bool:
    """Return whether the resize repeats each element along an axis, by trying it on positions."""
    line = replace(op, sizes=(1, 1, length * factor), scales=(1.0, 1.0, op.scales[axis]))
    graph = line.body(TensorType(F32, (1, 1, length)))
    positions = np.arange(length, dtype=F32).reshape(1, 1, length)
    named = replace(graph, input_names=["x"], output_names=["y"])
    return np.array_equal(
        interpreter.run(named, {"x": positions})["y"], positions.repeat(factor, 2)
    )
