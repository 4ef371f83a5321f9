"""Finds bounds on the elements of an integer tensor, by following the nodes that compute it."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from functools import reduce
from typing import NamedTuple

import numpy as np

from nnef_io import ops
from nnef_io.ir import dims
from nnef_io.ir.composite import Composite
from nnef_io.ir.dims import Dim
from nnef_io.ir.graph import Graph, Node, Value, with_bodies
from nnef_io.ir.op import Trait
from nnef_io.ir.symbolic_values import Dimensions
from nnef_io.ir.types import BOOL
from nnef_io.ops.elementwise import DIV, MUL, SUB
from nnef_io.passes.patterns import operands_of
from nnef_io.weights.tensors import DType

_DEEPEST = 48  # how many nodes back a value is followed
_LARGEST_CONSTANT = 1 << 24  # elements that are read to find a constant's range


class IntegerRange(NamedTuple):
    """Every element is at least `low` and at most `high`. A bool counts as 0 or 1."""

    low: Dim
    high: Dim


def whole_range(dtype: DType) -> IntegerRange:
    """Return the range of all values that an integer or bool dtype can hold."""
    if dtype == BOOL:
        return IntegerRange(0, 1)
    return IntegerRange(int(np.iinfo(dtype).min), int(np.iinfo(dtype).max))


class BodyInput(NamedTuple):
    """The loop operand that feeds a body's input and, for a state, its value in the next step."""

    operand: Value
    next_value: Value | None


def body_inputs(graph: Graph) -> dict[Value, BodyInput]:
    """Map the inputs of loop bodies to their sources. A body that loops share is left out."""
    loops: dict[Graph, list[Node]] = {}
    for node in (node for inner in with_bodies(graph) for node in inner.nodes):
        if isinstance(node.op, ops.Scan):
            loops.setdefault(node.op.body, []).append(node)
    found = {}
    for body, (node, *others) in loops.items():
        if others or not isinstance(node.op, ops.Scan):
            continue
        for i, (x, operand) in enumerate(zip(body.inputs, node.inputs, strict=True)):
            found[x] = BodyInput(operand, body.outputs[i] if i < node.op.states else None)
    return found


class Ranges:
    """Computes the ranges of integer tensors on demand, assuming that `nonempty` is not 0.

    `nonempty` is the indexed dimension `n`, which has its own guard. So `clamp(i, 0, n - 1) >= 0`.
    """

    def __init__(self, sources: Mapping[Value, BodyInput], nonempty: Dim = 1) -> None:
        self._sources, self._nonempty = sources, nonempty
        self._known: dict[Value, IntegerRange] = {}
        self._depth = 0

    def proves(self, a: Dim, b: Dim) -> bool:
        """Say whether `a >= b` is certain."""
        if isinstance(a, int) and isinstance(b, int):
            return a >= b
        if dims.at_least(a, b):
            return True
        factors = (a - b + 1, a - b)
        return any(n not in (-1, 0) and self._is_factor(n) for n in factors)

    def _is_factor(self, size: Dim) -> bool:
        """Tell whether a symbolic size divides the nonempty dimension, and so is at least 1."""
        rest = None if isinstance(size, int) else dims.exact_quotient(self._nonempty, size)
        return rest is not None and dims.at_least(rest, 0)

    def of(self, x: Value) -> IntegerRange:
        """Return the range of an integer or bool tensor."""
        if x not in self._known:
            whole = self._known[x] = whole_range(x.dtype)  # for a state that needs itself
            if self._depth < _DEEPEST:
                self._depth += 1
                found = self._computed(x)
                self._depth -= 1
                if found is not None and _fits(found, x.dtype):
                    self._known[x] = found
                else:
                    self._known[x] = whole
        return self._known[x]

    def _computed(self, x: Value) -> IntegerRange | None:
        """Return the range of `x` if nothing wraps around, or None if it is unknown."""
        if x.data is not None:
            if not 0 < x.data.size <= _LARGEST_CONSTANT:
                return None
            array = x.data.read()
            return IntegerRange(int(array.min()), int(array.max()))
        if x.producer is not None:
            return self._of_result(x.producer, x)
        if x not in self._sources:
            return None
        operand, next_value = self._sources[x]
        if next_value is None:
            return self.of(operand)
        known = dict(self._known)  # what follows is computed with this state unknown
        following = self.of(next_value)
        self._known = known
        return self._union([self.of(operand), following])

    def _of_result(self, node: Node, y: Value) -> IntegerRange | None:
        """Return the range of the node's result `y` from its operands', or None if unknown."""
        op, operands = node.op, node.inputs
        if isinstance(op, ops.Iota | ops.Measure):
            return IntegerRange(0, y.shape[0] - 1)
        if isinstance(op, Dimensions):
            return self._union([IntegerRange(size, size) for size in op.dims])
        if isinstance(op, ops.ArgReduce) or (isinstance(op, ops.TopK) and y is node.outputs[1]):
            return IntegerRange(0, operands[0].shape[op.axis] - 1)
        if isinstance(op, ops.Select):
            condition = self.of(operands[0])
            if condition.low == condition.high and isinstance(condition.low, int):
                return self.of(operands[1 if condition.low else 2])
            return self._union([self.of(x) for x in operands[1:]])
        if isinstance(op, ops.Scan):
            position = node.outputs.index(y)
            is_state = position < op.states
            return self.of(op.body.inputs[position] if is_state else op.body.outputs[position])
        if any(x.dtype.kind == "f" for x in operands):
            return None
        if isinstance(op, Composite):
            with y.builder.region():
                results = y.builder.inline(op.body(*(x.type for x in operands)), operands)
            return self.of(results[node.outputs.index(y)])
        if isinstance(op, ops.Binary):
            return self._of_binary(op.name, *operands)
        if isinstance(op, ops.Unary):
            return self._of_unary(op.name, self.of(operands[0]))
        if isinstance(op, ops.Reduce | ops.CumSum):
            return self._of_reduction(op, operands[0])
        if isinstance(op, ops.Pad):
            return self._union([self.of(operands[0]), IntegerRange(int(op.value), int(op.value))])
        if isinstance(op, ops.ScatterElements | ops.ScatterND):
            is_copy = op.reduction in ("none", "min", "max")
            return self._union([self.of(operands[0]), self.of(operands[2])]) if is_copy else None
        if Trait.MOVES_ELEMENTS in op.traits:
            return self._union([self.of(x) for x in operands])
        keeps_values = isinstance(op, ops.Cast | ops.Coerce | ops.Require | ops.TopK)
        return self.of(operands[0]) if keeps_values or Trait.INDEXES in op.traits else None

    def _of_unary(self, name: str, x: IntegerRange) -> IntegerRange | None:
        if name == "neg":
            return IntegerRange(-x.high, -x.low)
        if name == "not":
            return IntegerRange(1 - x.high, 1 - x.low)
        if name == "abs":
            return IntegerRange(0, self._larger(x.high, -x.low))
        if name == "relu":
            return IntegerRange(0, self._larger(x.high, 0))
        return IntegerRange(-1, 1) if name == "sign" else None

    def _of_reduction(self, op: ops.Reduce | ops.CumSum, x: Value) -> IntegerRange | None:
        axes = op.axes if isinstance(op, ops.Reduce) else (op.axis,)
        count, elements = dims.product(x.shape[axis] for axis in axes), self.of(x)
        if isinstance(op, ops.CumSum) or op.name == "sum":
            if self.proves(elements.low, 0) and self.proves(elements.high, 0):
                return IntegerRange(0, elements.high * count)
            return None
        return elements if op.name in ("min", "max") and self.proves(count, 1) else None

    def _of_binary(self, name: str, x: Value, y: Value) -> IntegerRange | None:
        a, b = self.of(x), self.of(y)
        if name == "add":
            return IntegerRange(a.low + b.low, a.high + b.high)
        if name == "sub":
            return self._of_remainder(x, y) or IntegerRange(a.low - b.high, a.high - b.low)
        if name in ("mul", "and"):
            return self._of_product(a, b) or self._of_product(b, a)
        if name == "div":
            return self._of_quotient(a, b)
        if name == "min":
            high = self._mirror_peak(x, y)
            if high is None:
                high = self._tighter(a.high, b.high)
            return IntegerRange(self._smaller(a.low, b.low), high)
        if name in ("max", "or"):
            return IntegerRange(-self._tighter(-a.low, -b.low), self._larger(a.high, b.high))
        if name == "bitand" and self.proves(b.low, 0):
            return IntegerRange(0, b.high)
        if name == "shr" and self.proves(a.low, 0):
            return IntegerRange(0, a.high)
        is_never_true = (name == "lt" and self.proves(a.low, b.high)) or (
            name == "xor" and a.high == b.high == 0
        )
        return IntegerRange(0, 0) if is_never_true else None

    def _of_product(self, a: IntegerRange, b: IntegerRange) -> IntegerRange | None:
        if b.low == b.high and self.proves(b.low, 0):
            return IntegerRange(a.low * b.low, a.high * b.low)
        if b.low == b.high and self.proves(0, b.low):
            return IntegerRange(a.high * b.low, a.low * b.low)
        if self.proves(a.low, 0) and self.proves(b.low, 0):
            return IntegerRange(a.low * b.low, a.high * b.high)
        return None

    def _of_quotient(self, a: IntegerRange, b: IntegerRange) -> IntegerRange | None:
        """Return the range of `a / b`, which truncates, or None unless the divisor is positive."""
        if not self.proves(b.low, 1):
            return None
        divisor = b.low if isinstance(b.low, int) else 1
        if self.proves(a.low, 0):
            return IntegerRange(a.low // divisor if b.high == divisor else 0, a.high // divisor)
        return IntegerRange(self._smaller(a.low, 0), self._larger(a.high, 0) // divisor)

    def _of_remainder(self, x: Value, multiple: Value) -> IntegerRange | None:
        """Return the range of `x - multiple` if `multiple` is `x / p * p`, and otherwise None."""
        quotient, period = operands_of(multiple, MUL) or (None, None)
        if quotient is None or period is None:
            return None
        numerator, divisor = operands_of(quotient, DIV) or (None, None)
        if numerator is None or divisor is None:
            return None
        if not (_is_same(numerator, x) and _is_same(divisor, period)):
            return None
        low, high = self.of(period)
        if not self.proves(low, 0):  # a divisor of 0 has a guard of its own
            return None
        return IntegerRange(0 if self.proves(self.of(x).low, 0) else 1 - high, high - 1)

    def _mirror_peak(self, x: Value, y: Value) -> Dim | None:
        """Return the maximum of `min(x, y)` if `y` is `p - x - c`, as in reflection padding."""
        offset: Dim = 0
        for _ in range(2):
            left, right = operands_of(y, SUB) or (None, None)
            if left is None or right is None:
                return None
            if _is_same(right, x):
                total = self.of(left).high - offset
                return total // 2 if _fits(IntegerRange(0, total), x.dtype) else None
            y, offset = left, self.of(right).low
        return None

    def _union(self, ranges: Sequence[IntegerRange]) -> IntegerRange:
        lows, highs = zip(*dict.fromkeys(ranges), strict=True)
        return IntegerRange(reduce(self._smaller, lows), reduce(self._larger, highs))

    def _larger(self, a: Dim, b: Dim) -> Dim:
        """Return a size that is at least as large as both."""
        if self.proves(a, b) or _is_huge(a):
            return a
        return b if self.proves(b, a) or _is_huge(b) else dims.maximum(a, b)

    def _smaller(self, a: Dim, b: Dim) -> Dim:
        return -self._larger(-a, -b)

    def _tighter(self, a: Dim, b: Dim) -> Dim:
        """Return the smaller of two upper bounds, or `b` if their order cannot be proved."""
        return a if _is_huge(b) or self.proves(b, a) else b


def _is_huge(size: Dim) -> bool:
    """Tell whether a bound is near the limit of i64, and so larger than any dimension."""
    return isinstance(size, int) and size >= 2**62


def _fits(found: IntegerRange, dtype: DType) -> bool:
    """Say whether the dtype holds this range, so that nothing has wrapped around.

    A symbolic dimension is taken to be below 2^24 in 32 bits, and below 2^31 in 64 bits.
    """
    whole, largest = whole_range(dtype), 2**31 if dtype.itemsize == 8 else 2**24
    for bound in found:
        low, high = dims.bounds(bound)
        if dtype.itemsize >= 4 and not isinstance(bound, int):
            reach = sum(abs(c) * (largest if m else 1) for m, c in bound.terms.items())
            low, high = max(low, -reach), min(high, reach)
        if low < dims.bounds(whole.low)[0] or high > dims.bounds(whole.high)[1]:
            return False
    return True


def _is_same(x: Value, y: Value) -> bool:
    """Tell whether two operands are the same value, ignoring reshapes of a single element."""
    if x.scalar is not None:
        return x.scalar == y.scalar
    if x.elements is not None and x.type.size == 1:
        return x.elements == y.elements
    return x is y or (x.type.size == 1 and _before_reshape(x) is _before_reshape(y))


def _before_reshape(x: Value) -> Value:
    return x.producer.inputs[0] if x.producer and isinstance(x.producer.op, ops.Reshape) else x
