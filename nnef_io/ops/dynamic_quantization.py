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
    """The scale and the zero point, as floats, whose levels span 0 and all of `x`."""
    low = minimum(reshape(reduce("min", x), []), 0)
    high = maximum(reshape(reduce("max", x), []), 0)
    scale = where(high > low, (high - low) / 255, 1)
    return scale, round_even(clamp(-low / scale, 0, 255))


def _rounded(x: Value) -> Value:
    scale, zero = dynamic_range(x)
    return clamp(round_even(x / scale), -zero, 255 - zero) * scale


class _RoundingState(Lstm):
    """An LSTM's cell reads `h` only to multiply it by the weights."""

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
    """An `Lstm` whose products take `x`, and each step's `h`, rounded to their dynamic range."""

    name = "quantizing_lstm"
    peepholes: bool = False
    input_forget: bool = False

    def operand_names(self) -> tuple[str, ...]:
        return Lstm(**vars(self)).operand_names()

    def decompose(self, x: Value, *others: Value) -> tuple[Value, ...]:
        return _RoundingState(**vars(self)).decompose(_rounded(x), *others)
