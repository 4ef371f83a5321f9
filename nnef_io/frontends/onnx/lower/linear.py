"""Lowers matmuls, determinants and inverses."""

from __future__ import annotations

from nnef_io import ops
from nnef_io.frontends.onnx.lower.operands import broadcast_one_way, check_rank
from nnef_io.frontends.onnx.registry import MICROSOFT, lowers
from nnef_io.ir.builder import Builder
from nnef_io.ir.graph import Value
from nnef_io.ir.types import F64


@lowers("MatMul")
def matmul(b: Builder, x: Value, y: Value) -> Value:
    return ops.matmul(x, y)


@lowers("Gemm")
def gemm(
    b: Builder,
    x: Value,
    y: Value,
    bias: Value | None = None,
    *,
    alpha: float = 1.0,
    beta: float = 1.0,
    transA: int = 0,
    transB: int = 0,
    broadcast: int = 0,
    opset: int = 13,
) -> Value:
    """Lower Gemm. The bias always broadcasts, so the old `broadcast` attribute is ignored."""
    if opset < 29:  # 29 allows any rank; before it, onnxruntime treats a vector as a row
        check_rank(x, 1, 2)
        x = ops.with_rank(x, 2)
    check_rank(y, 2)
    dtype, is_plain = x.dtype, alpha == 1 and (bias is None or beta in (0, 1))
    if not is_plain and dtype.kind == "f":
        x, y = ops.widened(x), ops.widened(y)
    product = ops.matmul(x, y, bool(transA), bool(transB))
    if dtype.kind != "f" and not (float(alpha).is_integer() and float(beta).is_integer()):
        product = ops.cast(product, F64)
    product = product if alpha == 1 else product * alpha
    if bias is not None and beta != 0:
        bias = ops.cast(broadcast_one_way(bias, product), product.dtype)
        product = product + (bias if beta == 1 else bias * beta)
    return ops.cast(product, dtype)


@lowers("GroupedMatMul", since=29)
def grouped_matmul(
    b: Builder,
    x: Value,
    weights: Value,
    groups: Value,
    bias: Value | None = None,
    *,
    transB: int = 0,
) -> Value:
    """Multiply by all groups' matrices and select the results, to avoid a matrix for each row."""
    check_rank(x, 2)
    check_rank(weights, 3)
    every = ops.move_axis(ops.matmul(x, weights, transpose_b=bool(transB)), 0, 1)
    every = every if bias is None else every + bias
    return ops.gather_nd(every, ops.unsqueeze(groups, 2), batch=1)


@lowers("Einsum")
def einsum(b: Builder, *operands: Value, equation: str) -> Value:
    return ops.einsum(equation, operands)


def _find_pivot(matrix: Value, k: Value) -> tuple[Value, Value, Value]:
    """Find the row from `k` on whose element in column `k` has the largest magnitude.

    Return that row, the matrix with row `k` copied into its place, and its index.
    """
    last, rows = matrix.rank - 1, ops.iota(k.builder, matrix.shape[-2], 0, 2)
    best = ops.arg_reduce("max", ops.where(rows >= k, abs(ops.gather(matrix, k, last)), -1), -2)
    is_best = ops.equal(rows, best)
    pivot_row = ops.reduce("sum", ops.where(is_best, matrix, 0), [-2])
    return pivot_row, ops.where(is_best, ops.gather(matrix, k, last - 1), matrix), best


def _square_matrix(x: Value) -> Value:
    return ops.widened(ops.coerce(x, x.axis(-1), x.shape[x.axis(-2)]))


@lowers("Det")
def det(b: Builder, x: Value) -> Value:
    """Lower Det by Gaussian elimination with row pivoting, one column in each step of a scan."""
    wide = _square_matrix(x)
    n, last = wide.shape[-1], wide.rank - 1

    def step(states: list[Value], slices: list[Value]) -> tuple[list[Value], list[Value]]:
        (matrix, product), (k,) = states, slices
        pivot_row, swapped, best = _find_pivot(matrix, k)
        pivot = ops.gather(pivot_row, k, last)
        factors = ops.gather(swapped, k, last) / ops.where(ops.equal(pivot, 0), 1, pivot)
        is_own = ops.equal(ops.iota(b, n, 0, 2), k)
        matrix = ops.where(is_own, pivot_row, swapped - factors * pivot_row)
        return [matrix, product * ops.where(ops.equal(best, k), pivot, -pivot)], []

    ones = ops.full(1, (*wide.shape[:-2], 1, 1), wide)
    (_, product), _ = ops.scan(step, [wide, ones], [ops.iota(b, n)])
    return ops.cast(ops.squeeze(product, -2, -1), x.dtype)


@lowers("Inverse", domain=MICROSOFT)
def inverse(b: Builder, x: Value) -> Value:
    """Lower Inverse by Gauss-Jordan elimination: `[x, identity] -> [identity, inverse]`."""
    wide = _square_matrix(x)
    n, last = wide.shape[-1], wide.rank - 1

    def step(states: list[Value], slices: list[Value]) -> tuple[list[Value], list[Value]]:
        (k,) = slices
        pivot_row, swapped, _ = _find_pivot(states[0], k)
        unit_row = pivot_row / ops.gather(pivot_row, k, last)
        cleared = swapped - ops.gather(swapped, k, last) * unit_row
        return [ops.where(ops.equal(ops.iota(b, n, 0, 2), k), unit_row, cleared)], []

    identity = ops.cast(ops.equal(ops.iota(b, n, 0, 2), ops.iota(b, n, 1, 2)), wide.dtype)
    both = ops.concat([wide, ops.broadcast_to(identity, wide.shape)], last)
    (both,), _ = ops.scan(step, [both], [ops.iota(b, n)])
    return ops.cast(ops.narrow(both, last, n, 2 * n), x.dtype)
