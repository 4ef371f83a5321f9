"""Forms of slices and broadcasts that stay correct if a file is pulsed without `--stream`."""

from __future__ import annotations

from collections.abc import Sequence

from nnef_io import ops
from nnef_io.backends.tract.stages import EXPAND, rule
from nnef_io.ir import dims
from nnef_io.ir.dims import Dim
from nnef_io.ir.graph import Value
from nnef_io.ir.rules import Outcome, Site


def fenced_slice(x: Value, axis: int, end: Dim) -> Value:
    """Return `x[:end]`, padded first, because tract moves no slice or stride past a padding."""
    return ops.narrow(ops.pad_axis(x, axis, 0, 1), axis, 0, end)


@rule(EXPAND, "pulsed-slice", ops.Slice)
def begin_at_a_number(site: Site[ops.Slice], x: Value) -> Outcome:
    """Pad before a slice, so that its start needs no clamp. tract would clamp it to one pulse."""
    op, length = site.op, x.shape[site.op.axis]
    if site.target.stream:
        return None
    if len(symbols := dims.symbols_of([op.begin, length])) != 1 or dims.is_measured(length):
        return None
    at_one, begin = (dims.substitute(op.begin, dict.fromkeys(symbols, n)) for n in (1, 1 << 24))
    if at_one == begin or op.begin != dims.minimum(begin, length):
        return None
    padded = ops.pad_axis(x, op.axis, 0, begin)
    return ops.narrow(padded, op.axis, begin, begin + op.end - op.begin, op.stride)


def uneven_axis(operands: Sequence[Value], y: Value) -> int | None:
    """Return the only axis on which the operands' sizes differ from `y`'s, apart from sizes of 1.

    Return None unless those sizes are all functions of one symbol, which is not data-dependent.
    """
    axes = {axis for x in operands for axis, n in enumerate(x.shape) if n not in (1, y.shape[axis])}
    sizes = [x.shape[axis] for x in operands for axis in axes if x.shape[axis] != 1]
    is_alike = len(dims.symbols_of(sizes)) == 1 and not any(isinstance(n, int) for n in sizes)
    return axes.pop() if len(axes) == 1 and is_alike and not dims.is_measured(sizes[0]) else None
