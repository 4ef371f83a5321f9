"""The stateful operations of pulsed models and of decoders."""

from __future__ import annotations

from dataclasses import dataclass

from nnef_io.errors import ShapeError
from nnef_io.ir import dims
from nnef_io.ir.dims import Dim
from nnef_io.ir.graph import Value
from nnef_io.ir.types import I64, TensorType
from nnef_io.ops.elementwise import clamp, full, where
from nnef_io.ops.indexing import gather
from nnef_io.ops.layout import concat, narrow
from nnef_io.ops.sizes import iota
from nnef_io.ops.state import Memory, Stateful


@dataclass(frozen=True)
class Delay(Stateful):
    """Output each frame `delay` frames late, and prepend the `overlap` frames before each chunk.

    The frames before the start of the stream are zeros.
    """

    axis: int
    delay: int
    overlap: int

    def infer(self, x: TensorType) -> TensorType:
        if min(self.delay, self.overlap) < 0:
            raise ShapeError("a delay or an overlap cannot be negative")
        return x.with_extent(self.axis, x.shape[self.axis] + self.overlap)

    def step(self, memory: Memory, x: Value) -> Value:
        axis, held = self.axis, self.delay + self.overlap
        earlier = memory.recall(full(0, x.type.with_extent(axis, held).shape, x))
        joined = concat([earlier, x], axis)
        memory.keep(earlier, narrow(joined, axis, x.shape[axis], joined.shape[axis]))
        return narrow(joined, axis, 0, x.shape[axis] + self.overlap)


@dataclass(frozen=True)
class StreamPad(Stateful):
    """Pad the start of a stream, by overwriting the `before` frames that precede position `begin`.

    They become `value`, or copies of the frame at `begin` if `value` is None. Each operand starts
    with the last `overlap` frames of the previous one. `after` and `end` describe the padding at
    the end of the stream. Only tract applies that, when it is told where the stream ends.
    """

    axis: int
    before: int
    begin: int
    after: Dim
    end: Dim
    overlap: int
    value: float | None

    def infer(self, x: TensorType) -> TensorType:
        return x

    def step(self, memory: Memory, x: Value) -> Value:
        if not self.begin:
            return x
        b, length = x.builder, x.shape[self.axis]
        start = memory.recall(b.constant([0], I64))
        memory.keep(start, start + (length - self.overlap))
        missing = self.begin - start
        # tract changes nothing in a call that ends before the padding starts.
        filled = where(missing < length + self.before, missing, 0)
        is_padding = iota(b, length, self.axis, x.rank) < filled
        if self.value is not None:
            return where(is_padding, self.value, x)
        return where(is_padding, gather(x, clamp(missing, 0, length - 1), self.axis), x)


@dataclass(frozen=True)
class Cache(Stateful):
    """Append the operand to the operands of all earlier calls, whose total length is `past`.

    With a `window`, only that many of the latest positions are kept and returned.
    """

    name: str
    axis: int
    past: Dim
    window: int | None = None

    def infer(self, x: TensorType) -> TensorType:
        length = self.past + x.shape[self.axis]
        return x.with_extent(self.axis, dims.minimum(length, self.window or length))

    def step(self, memory: Memory, x: Value) -> Value:
        axis, shape = self.axis, x.type.with_extent(self.axis, self.past).shape
        earlier = memory.recall(full(0, x.type.with_extent(axis, 0).shape, x), self.name, shape)
        joined = concat([earlier, x], axis)
        length = joined.shape[axis]
        kept = narrow(joined, axis, length - self.infer(x.type).shape[axis], length)
        memory.keep(earlier, kept)
        return kept
