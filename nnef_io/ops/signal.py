"""The Fourier transform. A complex tensor has a last axis of (real, imaginary)."""

from __future__ import annotations

import math
from dataclasses import dataclass

from nnef_io.errors import ShapeError
from nnef_io.ir.composite import Composite
from nnef_io.ir.dims import Dim
from nnef_io.ir.graph import Value
from nnef_io.ops.elementwise import cast, cos, like, sin, widened
from nnef_io.ops.indexing import gather
from nnef_io.ops.layout import move_axis, pick, stack
from nnef_io.ops.linear import matmul
from nnef_io.ops.padding import pad_axis
from nnef_io.ops.sizes import iota


@dataclass(frozen=True)
class Fft(Composite):
    """Compute the discrete Fourier transform along an axis. The last axis holds (real, imaginary),
    and the inverse is not divided by the length.
    """

    name = "fft"
    axis: int
    inverse: bool = False

    def decompose(self, x: Value) -> Value:
        if not 0 <= self.axis < x.rank - 1 or x.shape[-1] != 2:
            raise ShapeError(
                f"{x.type} needs an axis {self.axis}, followed by a last axis of size 2"
            )
        b, n, wide = x.builder, x.shape[self.axis], widened(x)
        steps = iota(b, n, 0, 2) * iota(b, n, 1, 2)
        turns = cast(steps - steps / n * n, wide.dtype) / like(n, wide)
        angle = turns * (2 * math.pi if self.inverse else -2 * math.pi)
        c, s = cos(angle), sin(angle)
        real, imaginary = (move_axis(pick(wide, -1, part), self.axis, -1) for part in (0, 1))
        parts = [matmul(real, c) - matmul(imaginary, s), matmul(real, s) + matmul(imaginary, c)]
        return cast(move_axis(stack(parts, -1), -2, self.axis), x.dtype)


@dataclass(frozen=True)
class WindowedFft(Composite):
    """Multiply frames by a window, and take their Fourier transform along the last axis but one."""

    name = "windowed_fft"
    operands = ("frames", "window")

    def decompose(self, frames: Value, window: Value) -> Value:
        tapered = pad_axis(frames * window, -1, 0, 2 - frames.shape[-1])
        return frames.builder.apply(Fft(frames.rank - 2), tapered)


def frames(x: Value, axis: int, length: Dim, step: int) -> Value:
    """Cut an axis into frames that start every `step` elements. It becomes `[frames, length]`."""
    if step < 1:
        raise ShapeError(f"the step between frames must be positive, not {step}")
    count = (x.shape[axis] - length) // step + 1
    if isinstance(count, int) and count < 0:
        raise ShapeError(f"a frame of {length} does not fit axis {axis} of {x.type}")
    return gather(x, iota(x.builder, count, 0, 2) * step + iota(x.builder, length, 1, 2), axis)
