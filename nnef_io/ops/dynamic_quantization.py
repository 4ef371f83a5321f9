"""Quantization to 8 bits, over the range that a tensor has when the model runs."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from nnef_io.ir.graph import Value
from nnef_io.ops.elementwise import clamp, maximum, minimum, round_even, where
from nnef_io.ops.layout import reshape
from nnef_io.ops.recurrent import Lstm, Recurrence
from nnef_io.ops.reduction import reduce


def dynamic_range(x: Value) -> tuple[Value, Value]:
    """Return the scale and the zero point, as floats, with which u8 covers 0 and all of `x`."""
    low = minimum(reshape(reduce("min", x), []), 0)
    high = maximum(reshape(reduce("max", x), []), 0)
    scale = where(high > low, (high - low) / 255, 1)
    return scale, round_even(clamp(-low / scale, 0, 255))


def _rounded(x: Value) -> Value:
    scale, zero = dynamic_range(x)
    return clamp(round_even(x / scale), -zero, 255 - zero) * scale


class _RoundingState(Lstm):
    """An LSTM that rounds `h` to 8 bits before each step. Only the step's matmul reads `h`."""

    def unfold(
        self,
        cell: Callable[..., Sequence[Value]],
        projected: Value,
        states: Sequence[Value],
        lengths: Value | None,
    ) -> tuple[Value, ...]:
        return super().unfold(lambda x, h, c: cell(x, _rounded(h), c), projected, states, lengths)


@dataclass(frozen=True)
class QuantizingLstm(Recurrence):
    """Run an `Lstm` that rounds `x`, and each step's `h`, to 8 bits before their matmuls."""

    name = "quantizing_lstm"
    peepholes: bool = False
    input_forget: bool = False

    def operand_names(self) -> tuple[str, ...]:
        return Lstm(**vars(self)).operand_names()

    def decompose(self, x: Value, *others: Value) -> tuple[Value, ...]:
        return _RoundingState(**vars(self)).decompose(_rounded(x), *others)
