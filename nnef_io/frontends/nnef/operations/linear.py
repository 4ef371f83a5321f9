"""Reads matmuls and einsums, on float and on quantized tensors."""

from __future__ import annotations

import re
from collections.abc import Sequence
from itertools import permutations

from nnef_io import ops
from nnef_io.errors import GraphError, ShapeError
from nnef_io.frontends.nnef import limits, quantization
from nnef_io.frontends.nnef.attributes import Axes, Tensors
from nnef_io.frontends.nnef.context import Context
from nnef_io.frontends.nnef.operations.elementwise import aligned, retyped
from nnef_io.frontends.nnef.signatures import reads
from nnef_io.frontends.nnef.terms import Quantized, QuantizedType, Term
from nnef_io.ir.graph import Value
from nnef_io.ir.types import F32, F64, I32
from nnef_io.weights.packed import BlockQuantized
from nnef_io.weights.tensors import DType

_PLAIN_MATMUL = re.compile(r"(\w*)(\w)(\w),\3(\w),,,,\4?,,,->\1\2\4")


@reads("matmul", raw=True)
def matmul(
    r: Context, A: Term, B: Term, transposeA: bool = False, transposeB: bool = False
) -> Term:
    y = _matmul(r, A, B, transposeA, transposeB)
    if not isinstance(y, Quantized):
        return y
    if r.quant_type():
        r.warn("tract 0.23 miscomputes a quantized matmul whose result is listed in graph.quant")
    return requantized_sum(r, y.raw, y.type)


def _matmul(r: Context, A: Term, B: Term, transposeA: bool, transposeB: bool) -> Value | Quantized:
    """Multiply matrices. Quantized ones give i32 sums, with the product of their scales."""
    a, b = r.tensor(A), r.tensor(B)
    if (a.rank != b.rank and not r.is_tract) or min(a.rank, b.rank) < 2:
        raise ShapeError(f"the shapes of {a.type} and {b.type} must have equal rank, 2 or more")
    if isinstance(A, Quantized) or isinstance(B, Quantized):
        if "f" not in (a.dtype.kind, b.dtype.kind):
            p, q = quantized_type_of(r, A), quantized_type_of(r, B)
            a, b = ops.cast(a, I32) - p.zero, ops.cast(b, I32) - q.zero
            total = ops.matmul(a, b, transposeA, transposeB)
            return r.quantized(total, QuantizedType(I32, 0, p.scale * q.scale))
        a, b = (r.tensor(quantization.convert(r, x, F32)) for x in (A, B))
    if r.is_tract:
        if _is_block_quantized(a):  # tract sums along the blocks, whatever the call says
            transposeA = False
        elif _is_block_quantized(b):
            transposeB = True
        dtype = b.dtype if a.is_constant and not b.is_constant else a.dtype
        a, b = retyped(a, dtype), retyped(b, dtype)
    return ops.matmul(a, b, transposeA, transposeB)


def _is_block_quantized(x: Value) -> bool:
    return x.data is not None and isinstance(x.data.storage, BlockQuantized)


def quantized_type_of(r: Context, x: Term) -> QuantizedType:
    return x.type if isinstance(x, Quantized) else QuantizedType(r.tensor(x).dtype, 0, 1.0)


def requantized_sum(r: Context, total: Value, sum_type: QuantizedType) -> Term:
    """Requantize i32 sums of type `sum_type` to the dtype that graph.quant gives, if any."""
    to = r.quant_type()
    if to is None:
        return r.quantized(total, sum_type)
    scale, zero = r.b.constant(sum_type.scale / to.scale, F32), r.b.constant(to.zero, I32)
    return rescaled(r, total, scale, zero, to)


def rescaled(
    r: Context, total: Value, scale: Value, zero: Value, to: DType | QuantizedType
) -> Term:
    """Return `round(total * scale) + zero`, saturated to the dtype `to`."""
    dtype = quantization.storage(to)
    if (scale.scalar, zero.scalar, dtype) != (1, 0, I32):
        wide = ops.cast(total, F64) * ops.cast(scale, F64)
        total = ops.round_even(wide) + ops.cast(zero, F64)
    return quantization.typed(r, ops.cast(total, dtype), to)


@reads("linear", raw=True)
def linear(r: Context, input: Term, filter: Term, bias: Term = 0.0) -> Term:
    """Return `input @ filter.T + bias`. If quantized, an integer bias has the scale of the sums."""
    x, weights = r.tensor(input), r.tensor(filter)
    if x.rank != weights.rank or x.rank < 2:
        raise ShapeError(f"the shapes of {x.type} and {weights.type} must have equal rank")
    if isinstance(input, Quantized) or isinstance(filter, Quantized):
        y = _matmul(r, input, filter, False, True)
    else:
        y = ops.matmul(x, retyped(weights, x.dtype), transpose_b=True)
    if isinstance(y, Quantized):
        total, offset = aligned(y.raw, r.tensor(quantization.convert(r, bias, y.type)))
        return r.quantized(total if offset.scalar == 0 else total + offset, y.type)
    offset = quantization.real(bias) if isinstance(bias, Quantized) else r.tensor(bias)
    if offset.scalar == 0:
        return y
    y, offset = aligned(y, retyped(offset, y.dtype))
    return y + offset


def _parse_equation(expr: str, operands: int) -> tuple[list[str], str]:
    """Split an einsum equation into the letters of each operand and those of the result.

    As in tract, an empty result gets the letters that occur in only one operand.
    """
    left, _, right = expr.replace(" ", "").partition("->")
    terms = left.split(",")
    if len(terms) != operands or not all(c.isalpha() for c in "".join(terms) + right):
        raise GraphError(f"the expression {expr!r} does not fit {operands} operands")
    if max(map(len, (*terms, right))) > limits.RANK:
        raise GraphError(f"the expression has more than {limits.RANK} axes for one tensor")
    once = (c for c in sorted(set(left) - {","}) if sum(c in term for term in terms) == 1)
    return terms, right or "".join(once)


def _contracted(terms: Sequence[str], result: str, operands: Sequence[Value]) -> Value:
    """Compute an einsum, as a single matmul on the unchanged operands where that is possible."""
    if len(operands) == 2 and len(result) >= 2 and len(set(result)) == len(result):
        batch, m, n = result[:-2], result[-2], result[-1]
        for (p, a), (q, b) in permutations(zip(terms, operands, strict=True)):
            k = p[-2:].replace(m, "", 1)
            sums_one_axis = len(k) == 1 and k not in result and sorted(q[-2:]) == sorted(k + n)
            ranks_fit = (len(p), len(q)) == (a.rank, b.rank) and m in p[-2:]
            batches_fit = p[:-2] == batch and batch.endswith(q[:-2])
            is_matmul = sums_one_axis and ranks_fit and batches_fit
            if is_matmul and a.shape[p.index(k)] == b.shape[q.index(k)]:
                return ops.matmul(a, b, p[-1] == m, q[-1] == k)
    return ops.contract(terms, result, operands)


@reads("tract_core_einsum")
def einsum(r: Context, inputs: Tensors, expr: str, acc: str, output: str = "") -> Value:
    r.spend(len(expr) * len(inputs))
    dtype = quantization.storage(quantization.parse_type(acc))
    return _contracted(*_parse_equation(expr, len(inputs)), [retyped(x, dtype) for x in inputs])


@reads("tract_core_einsum_q", raw=True)
def quantized_einsum(
    r: Context,
    inputs: Tensors,
    expr: str,
    acc: str,
    output: str,
    bias: Value,
    a0: Value,
    a_scale: Value,
    b0: Value,
    b_scale: Value,
    c0: Value,
    c_scale: Value,
) -> Term:
    """Contract two integer tensors and requantize. `expr` has terms for all nine tensors."""
    if len(inputs) != 2:
        raise GraphError(f"'inputs' must be two tensors, not {len(inputs)}")
    terms, result = _parse_equation(expr, 9)
    a, b = inputs

    def placed(index: int, x: Value, letters: str, dtype: DType) -> Value:
        return ops.contract([terms[index]], letters, [ops.cast(x, dtype)])

    if _PLAIN_MATMUL.fullmatch(expr) and a.dtype.itemsize == b.dtype.itemsize == 1:
        total = r.b.apply(ops.IntegerMatMul(), a, b, _narrowed(a0, a), _narrowed(b0, b))
    else:
        a = ops.cast(a, I32) - placed(3, a0, terms[0], I32)
        b = ops.cast(b, I32) - placed(5, b0, terms[1], I32)
        total = _contracted(terms[:2], result, [a, b])
    if bias.scalar != 0:
        total = total + placed(2, bias, result, I32)
    scale = placed(4, a_scale, result, F32) * placed(6, b_scale, result, F32)
    scale = scale / placed(8, c_scale, result, F32)
    return rescaled(r, total, scale, placed(7, c0, result, I32), quantization.parse_type(output))


def _narrowed(zero: Value, x: Value) -> Value:
    """Return a zero point in the dtype of `x` if it is known to fit, or else unchanged."""
    node = zero.producer
    if node and isinstance(node.op, ops.Cast) and node.inputs[0].dtype == x.dtype:
        return node.inputs[0]
    if zero.data is not None and (zero.data.read().astype(x.dtype) == zero.data.read()).all():
        return x.builder.constant(zero.data.read().astype(x.dtype))
    return zero


def _legacy_expression(axes: Axes, rank: int) -> str:
    """Build an einsum equation from the axes of (m, k) in A, (k, n) in B and (m, n) in C."""
    if len(axes) != 6 or max(axes) >= rank or rank > 12:
        raise GraphError(f"'axes' must be six axes below {rank}")
    terms = []
    for letters, first, second in zip(("mk", "kn", "mn"), axes[::2], axes[1::2], strict=True):
        batch = iter("abcdefghijlo")
        placed = {first: letters[0], second: letters[1]}
        terms.append("".join(placed.get(axis) or next(batch) for axis in range(rank)))
    return "{},{}->{}".format(*terms)


@reads("tract_core_matmul")
def legacy_matmul(A: Value, B: Value, axes: Axes) -> Value:
    return _contracted(
        *_parse_equation(_legacy_expression(axes, A.rank), 2), [A, retyped(B, A.dtype)]
    )


@reads("tract_core_qmatmul", raw=True)
def legacy_quantized_matmul(
    r: Context,
    A: Value,
    B: Value,
    bias: Value,
    axes: Axes,
    a0: Value,
    a_scale: Value,
    b0: Value,
    b_scale: Value,
    c0: Value,
    c_scale: Value,
    output_type: str,
) -> Term:
    operands, result = _legacy_expression(axes, A.rank).split("->")
    of_bias = result if bias.rank == A.rank else "m" * bias.rank
    expr = f"{operands},{of_bias},,,,,,->{result}"
    parameters = bias, a0, a_scale, b0, b_scale, c0, c_scale
    return quantized_einsum(r, [A, B], expr, "i32", output_type, *parameters)
