"""How the operations that are left after rewriting are written."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np

from nnef_io import ops
from nnef_io.backends.khronos.standard import Convert, Invoke, Take
from nnef_io.backends.nnef.body import item_type
from nnef_io.backends.nnef.calls import Attribute, call
from nnef_io.ir.graph import Value
from nnef_io.ir.op import Op
from nnef_io.ir.types import BOOL
from nnef_io.syntax import tree
from nnef_io.weights.tensors import DType

if TYPE_CHECKING:
    from nnef_io.backends.khronos.body import KhronosBody


def literal(x: Value) -> tree.Literal | None:
    """A constant of one logical or one finite scalar. tract takes an integer for a dimension."""
    if (number := x.scalar) is None or x.dtype.kind not in "fb":
        return None
    if x.dtype == BOOL:
        return tree.Literal(number)
    return tree.Literal(_shortest(number)) if abs(number) <= np.finfo("f4").max.item() else None


def _shortest(number: float) -> float:
    """The shortest decimal that gives the same f32."""
    return float(str(np.float32(number)))


def converted(operand: tree.Expr, source: DType, to: DType) -> tree.Call:
    """tract has no `cast`, so it is used only where integers need it."""
    if (source.kind, to.kind) == ("b", "f"):
        return call("select", operand, 1.0, 0.0)
    if (source.kind, to.kind) == ("f", "b"):
        return call("ne", operand, 0.0)
    return call(f"cast<{item_type(to)}>", operand)


def spelling(body: KhronosBody, op: Op, y: Value, xs: Sequence[Value]) -> tree.Call:
    if isinstance(op, ops.Binary | ops.Select):
        name = op.name if isinstance(op, ops.Binary) else "select"
        return call(name, *_broadcast_operands(body, y, xs))
    names = [body.operand(x) for x in xs]
    x = names[0]
    match op:
        case ops.Unary():
            return call(op.name, x)
        case Convert():
            return converted(x, xs[0].dtype, op.to)
        case Invoke():
            return call(op.fragment, *names)
        case Take():
            return call("gather", *names, axis=op.axis)
        case ops.Reshape():
            return reshaped(x, xs[0].rank, y.type.fixed_shape)
        case ops.Transpose():
            return call("transpose", x, axes=list(op.axes))
        case ops.Tile():
            return call("tile", x, repeats=_numbers(op.repeats))
        case ops.Concat():
            return call("concat", names, axis=op.axis)
        case ops.Slice():
            begin, end = _numbers([op.begin]), _numbers([op.end])
            return call("slice", x, axes=[op.axis], begin=begin, end=end)
        case ops.Pad():
            fill = {"value": _shortest(op.value)} if op.mode == "constant" else {}
            return call("pad", x, padding=list(op.amounts), border=op.mode, **fill)
        case ops.Reduce():
            return call(f"{op.name}_reduce", x, axes=list(op.axes))
        case ops.ArgReduce():
            return call(f"arg{op.name}_reduce", x, axes=[op.axis])
        case ops.MatMul():
            flags = {"transposeA": op.transpose_a, "transposeB": op.transpose_b}
            return call("matmul", *names, **{name: True for name in flags if flags[name]})
        case ops.Conv():
            return call("conv", *names, **_window(op.window, 0), groups=op.groups)
        case ops.Pool():
            name = "max_pool" if op.name == "max" else "avg_pool"
            border = "constant" if op.name == "padded_mean" else "ignore"
            size = [1, 1, *op.window.size]
            return call(name, x, size=size, border=border, **_window(op.window, 2))
        case ops.Softmax():
            return call("softmax", x, axes=list(op.axes))
        case ops.LeakyRelu():
            return call("leaky_relu", x, alpha=_shortest(op.alpha))
    assert op == ops.Elu(), f"{op} has no strict spelling"
    return call("elu", x)


def reshaped(operand: tree.Expr, rank: int, shape: Sequence[int]) -> tree.Call:
    """tract cannot reshape to rank 0."""
    if not shape:
        return call("squeeze", operand, axes=list(range(rank)))
    if not rank:
        return call("unsqueeze", operand, axes=list(range(len(shape))))
    return call("reshape", operand, shape=list(shape))


def _broadcast_operands(body: KhronosBody, y: Value, xs: Sequence[Value]) -> list[tree.Expr]:
    """Khronos's executor crashes on a literal beside two tensors that broadcast each other."""
    literals = [literal(x) for x in xs]
    shapes = {x.shape for x, short in zip(xs, literals, strict=True) if short is None}
    if y.shape in shapes and all(shape == y.shape or set(shape) == {1} for shape in shapes):
        return [short or body.operand(x) for x, short in zip(xs, literals, strict=True)]
    return [body.operand(x) for x in xs]


def _numbers(extents: Sequence[object]) -> list[int]:
    return [extent for extent in extents if isinstance(extent, int)]


def _window(window: ops.Window, leading: int) -> dict[str, Attribute]:
    return {
        "padding": [(0, 0)] * leading + [tuple(_numbers(pair)) for pair in window.padding],
        "stride": [1] * leading + list(window.stride),
        "dilation": [1] * leading + list(window.dilation),
    }
