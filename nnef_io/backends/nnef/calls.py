"""Builds NNEF call expressions, including those that tract and Khronos write in the same way."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from nnef_io import ops
from nnef_io.syntax import tree

Attribute = tree.Expr | bool | int | float | str | Sequence["Attribute"]


def expression(value: Attribute) -> tree.Expr:
    """Convert a Python value to an NNEF expression. A list becomes an array, a tuple a tuple."""
    if isinstance(value, bool | int | float | str):
        return tree.Literal(value)
    if isinstance(value, tuple):
        return tree.TupleExpr(tuple(map(expression, value)))
    if isinstance(value, Sequence):
        return tree.ArrayExpr(tuple(map(expression, value)))
    return value


def call(name: str, /, *tensors: Attribute, **attributes: Attribute) -> tree.Call:
    """Build the call `name(tensors, attribute = value)`. `name` may be like `external<scalar>`."""
    arguments = [tree.Argument(None, expression(tensor)) for tensor in tensors]
    arguments += [tree.Argument(key, expression(value)) for key, value in attributes.items()]
    name, _, generic = name.removesuffix(">").partition("<")
    return tree.Call(name, tuple(arguments), generic or None)


def shortest(number: float) -> float:
    """Round a number to the shortest decimal that parses back to the same float32."""
    with np.errstate(over="ignore"):
        return float(str(np.float32(number)))


def window_call(op: ops.Conv | ops.Deconv | ops.Pool, *tensors: Attribute) -> tree.Call:
    """Build the call for a convolution, a transposed convolution or a pool.

    Symbolic padding is written as `[]`, so it must equal NNEF's automatic padding.
    """
    window = op.window
    leading = 2 if isinstance(op, ops.Pool) else 0  # pools also list the batch and channel axes
    padding = [(a, b) for a, b in window.padding if isinstance(a, int) and isinstance(b, int)]
    steps: dict[str, Attribute] = {
        "padding": [] if op.symbols() else [(0, 0)] * leading + padding,
        "stride": [1] * leading + list(window.stride),
        "dilation": [1] * leading + list(window.dilation),
    }
    if not isinstance(op, ops.Pool):
        name = "conv" if isinstance(op, ops.Conv) else "deconv"
        return call(name, *tensors, **steps, groups=op.groups)
    name = "max_pool" if op.name == "max" else "avg_pool"
    border = "constant" if op.name == "padded_mean" else "ignore"
    return call(name, *tensors, size=[1, 1, *window.size], border=border, **steps)


def matmul_call(op: ops.MatMul, *tensors: Attribute) -> tree.Call:
    flags = {"transposeA": op.transpose_a, "transposeB": op.transpose_b}
    return call("matmul", *tensors, **{name: True for name, flag in flags.items() if flag})


def pad_call(op: ops.Pad, x: Attribute) -> tree.Call:
    fill = {"value": shortest(op.value)} if op.mode == "constant" else {}
    return call("pad", x, padding=list(op.amounts), border=op.mode, **fill)
