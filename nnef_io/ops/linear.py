"""Matrix multiplication and einsum."""

from __future__ import annotations

import re
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from nnef_io.errors import ShapeError
from nnef_io.ir import dims
from nnef_io.ir.graph import Value
from nnef_io.ir.op import Op
from nnef_io.ir.types import F16, TensorType
from nnef_io.ops.elementwise import check_kind, check_same_dtype, full
from nnef_io.ops.indexing import gather
from nnef_io.ops.layout import (
    agree,
    broadcast_to,
    coerce,
    flatten,
    joint_shape,
    narrow,
    reshape,
    squeeze,
    transpose,
    unsqueeze,
    with_rank,
)
from nnef_io.ops.reduction import reduce
from nnef_io.ops.sizes import iota
from nnef_io.weights.tensors import Array


@dataclass(frozen=True)
class MatMul(Op):
    """Multiply the matrices on the last two axes. Ranks are equal, and leading axes broadcast."""

    transpose_a: bool = False
    transpose_b: bool = False

    def infer(self, a: TensorType, b: TensorType) -> TensorType:
        check_same_dtype("a matmul", a, b)
        check_kind("a matmul", a, "fiu")
        if a.rank != b.rank or a.rank < 2:
            raise ShapeError(f"{a} and {b} must have equal ranks of 2 or more")
        rows, inner = a.shape[:-3:-1] if self.transpose_a else a.shape[-2:]
        depth, columns = b.shape[:-3:-1] if self.transpose_b else b.shape[-2:]
        if inner != depth:
            raise ShapeError(f"{a} and {b} cannot be multiplied: {inner} is not {depth}")
        return a.with_shape((*joint_shape(a.shape[:-2], b.shape[:-2]), rows, columns))

    def evaluate(self, a: Array, b: Array) -> Array:
        if a.dtype == F16:
            a, b = a.astype(np.float32), b.astype(np.float32)
        a = a.swapaxes(-1, -2) if self.transpose_a else a
        return a @ (b.swapaxes(-1, -2) if self.transpose_b else b)


def matmul(a: Value, b: Value, transpose_a: bool = False, transpose_b: bool = False) -> Value:
    """Multiply as `numpy.matmul` does: vectors count as matrices, and leading axes broadcast."""
    if not a.rank or not b.rank:
        raise ShapeError(f"{a.type} and {b.type} cannot be multiplied as matrices")
    if a.rank == 1:
        product = matmul(unsqueeze(a, 0), b, False, transpose_b)
        return squeeze(product, -1 if b.rank == 1 else -2)
    if b.rank == 1:
        return squeeze(matmul(a, unsqueeze(b, 1), transpose_a), -1)
    a, b = agree((a, a.axis(-1 - transpose_a)), (b, b.axis(-2 + transpose_b)))
    a, b = broadcast_batch(a, b)
    op = MatMul(transpose_a, transpose_b)
    if a.shape[-1 - transpose_a] == 0:
        return full(0, op.infer(a.type, b.type).shape, a)
    return a.builder.apply(op, a, b)


def broadcast_batch(a: Value, b: Value) -> tuple[Value, Value]:
    """Give two stacks of matrices the same rank, and leading dimensions that are equal or 1."""
    batch = joint_shape(a.shape[:-2], b.shape[:-2])

    def stretched(x: Value) -> Value:
        x = with_rank(x, len(batch) + 2)
        leading = [1 if own == 1 else joint for own, joint in zip(x.shape, batch, strict=False)]
        return broadcast_to(x, [*leading, *x.shape[-2:]])

    return stretched(a), stretched(b)


def einsum(equation: str, operands: Sequence[Value]) -> Value:
    """Compute `numpy.einsum` for this equation, by matmuls."""
    left, arrow, right = equation.replace(" ", "").partition("->")
    terms = left.split(",")
    if len(terms) != len(operands) or not all(
        re.fullmatch(r"[A-Za-z]*(\.\.\.)?[A-Za-z]*", term) for term in (*terms, right)
    ):
        raise ShapeError(f"the equation {equation!r} does not fit {len(operands)} operands")
    spans = [x.rank - len(t) + 3 for t, x in zip(terms, operands, strict=True) if "..." in t]
    dots = "".join(chr(0x100 + i) for i in range(max(spans, default=0)))
    terms = [
        term.replace("...", dots[max(len(dots) - (x.rank - len(term) + 3), 0) :])
        for term, x in zip(terms, operands, strict=True)
    ]
    once = sorted(letter for letter in set(left) if letter.isalpha() and left.count(letter) == 1)
    return contract(terms, right.replace("...", dots) if arrow else dots + "".join(once), operands)


def contract(terms: Sequence[str], result: str, operands: Sequence[Value]) -> Value:
    """Compute an einsum with one letter for each axis. A letter only in `result` gets size 1."""
    for term, x in zip(terms, operands, strict=True):
        if len(term) != x.rank:
            raise ShapeError(f"the axes {term!r} do not fit {x.type}")
    if len(set(result)) < len(result):
        raise ShapeError(f"the result {result!r} names an axis twice")
    letters, total = _simplify_operand(terms[0], operands[0], result + "".join(terms[1:]))
    for i in range(1, len(terms)):
        later = result + "".join(terms[i + 1 :])
        term, x = _simplify_operand(terms[i], operands[i], later + letters)
        letters, total = _contract_pair(letters, total, term, x, later)
    total = transpose(total, [letters.index(c) for c in result if c in letters])
    return unsqueeze(total, *(i for i, c in enumerate(result) if c not in letters))


def _simplify_operand(term: str, x: Value, needed: str) -> tuple[str, Value]:
    """Take an einsum operand's diagonals, and sum the axes whose letters are not `needed`."""
    while twice := next((c for c in term if term.count(c) > 1), None):
        first, last = term.index(twice), term.rindex(twice)
        others = [axis for axis in range(x.rank) if axis not in (first, last)]
        dim = x.shape[first]
        x = coerce(x, last, dim)
        x = flatten(transpose(x, [*others, first, last]), len(others))
        x = _diagonal(x, dim)
        term = "".join(term[axis] for axis in others) + twice
    summed = [axis for axis, c in enumerate(term) if c not in needed]
    return "".join(c for c in term if c in needed), squeeze(reduce("sum", x, summed), *summed)


def _diagonal(flat: Value, dim: dims.Dim) -> Value:
    if isinstance(dim, int):
        return narrow(flat, -1, 0, dim * dim, dim + 1)
    return gather(flat, iota(flat.builder, dim) * (dim + 1), -1)


def _contract_pair(p: str, a: Value, q: str, b: Value, needed: str) -> tuple[str, Value]:
    """Multiply `a` and `b`, whose axes are `p` and `q`. Return the result's letters and value."""
    batch = [c for c in p if c in q and c in needed]
    inner = [c for c in p if c in q and c not in needed]
    rows, columns = [c for c in p if c not in q], [c for c in q if c not in p]
    a = transpose(a, [p.index(c) for c in batch + rows + inner])
    b = transpose(b, [q.index(c) for c in batch + inner + columns])
    start, middle, stop = len(batch), len(batch) + len(rows), len(batch) + len(inner)
    depth = joint_shape(a.shape[middle:], b.shape[start:stop])
    a = broadcast_to(a, a.shape[:middle] + depth)
    b = broadcast_to(b, b.shape[:start] + depth + b.shape[stop:])
    outer = a.shape[start:middle] + b.shape[stop:]
    left = flatten(flatten(a, middle), start, middle)
    right = flatten(flatten(b, stop), start, stop)
    product = matmul(left, right) if inner else left * right
    return "".join(batch + rows + columns), reshape(product, product.shape[:start] + outer)
