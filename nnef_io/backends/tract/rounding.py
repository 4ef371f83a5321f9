"""Finds the divisions that tract's shortcut would visibly get wrong.

tract computes `x / y` as `x * (1 / y)`, which can be off in the last bit. That is harmless until
the quotient is rounded or compared: `floor(49 / 49)` would be 0.
"""

from __future__ import annotations

from collections.abc import Sequence

from nnef_io import ops
from nnef_io.ir.graph import Node, Value
from nnef_io.ops.layout import Rearrangement

_ROUNDS = {ops.Unary(name) for name in ("floor", "ceil", "round_even")}
_ROUNDS_TOO = {ops.Binary("eq"), ops.Binary("ne")}
_PASSES = ("neg", "abs", "relu", "add", "sub", "mul", "div", "min", "max")


def sensitive_divisions(nodes: Sequence[Node]) -> set[Node]:
    """The floating-point divisions that reach a rounding through simple arithmetic alone."""
    divide = ops.Binary("div")
    sensitive: set[Value] = set()
    found = set()
    for node in reversed(nodes):
        op = node.op
        if isinstance(op, ops.Unary | ops.Binary):
            rounds, passes = op in _ROUNDS or op in _ROUNDS_TOO, op.name in _PASSES
        else:
            rounds = isinstance(op, ops.Cast) and op.to.kind in "iu"
            passes = isinstance(op, Rearrangement | ops.Select | ops.Cast)
        if rounds or (passes and node.outputs[0] in sensitive):
            sensitive.update(x for x in node.inputs if x.dtype.kind == "f")
            if op == divide:
                found.add(node)
    return found
