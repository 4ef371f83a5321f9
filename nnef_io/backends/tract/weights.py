"""Writes large weights in forms that tract keeps small in memory, or prepares only once."""

from __future__ import annotations

import math
import operator
from collections.abc import Callable, Hashable, Sequence
from functools import partial, reduce

from nnef_io import ops
from nnef_io.advice import Message, Option
from nnef_io.backends.nnef.fragments import FragmentCall
from nnef_io.backends.tract import q4
from nnef_io.backends.tract.narrow import narrowed
from nnef_io.backends.tract.operations import Native, barrier, native
from nnef_io.backends.tract.releases import NARROW_WEIGHTS
from nnef_io.backends.tract.stages import SELECT, WEIGHTS, native_form, rule
from nnef_io.backends.tract.workarounds import workaround
from nnef_io.ir.builder import Builder
from nnef_io.ir.graph import Graph, Value
from nnef_io.ir.op import Op
from nnef_io.ir.rules import Outcome, Site
from nnef_io.ir.types import F16, F32, I64, TensorType
from nnef_io.ops.blocks import DequantizeBlocks
from nnef_io.passes.matrices import Matrix, as_linear, blocks_of, matrix_of
from nnef_io.passes.patterns import operands_of
from nnef_io.weights.packed import LARGE, Packed
from nnef_io.weights.tensors import Weight

LARGEST_FOLDED = 2**20  # the most floats in a result that tract computes on loading


class _Q4Matrices(dict[Hashable, q4.MatrixSum | None]):
    """The Q4_0 form of each matrix met so far, so that all its users share its files."""


def _as_q4(site: Site[Op], matrix: Matrix | None) -> q4.MatrixSum | None:
    """Return a weight matrix as a sum of Q4_0 terms, or None if it has no such form."""
    if matrix is None or matrix.transposed:
        return None
    sums = site.state(_Q4Matrices, across_bodies=True)
    source, weights = matrix.source, blocks_of(matrix.source)
    op = source.producer and source.producer.op
    key = matrix.stored, source.shape, op, *(x.storage for x in weights)
    if key not in sums and source.data is not None:
        sums[key] = q4.of_constant(source.data)
    elif key not in sums and isinstance(op, DequantizeBlocks) and not op.codebook:
        codes, scales, zero_points, *_ = *weights, None
        sums[key] = q4.of_blocks(op.bits, codes, scales, zero_points)
    return sums.get(key)


def _name(matrix: Matrix) -> str:
    """Return the name of the constant that stores a weight matrix."""
    return (matrix.source.producer.inputs[0] if matrix.source.producer else matrix.source).name


def _sum_of_terms(
    site: Site[Op], matrix: Matrix, parts: q4.MatrixSum, read: Callable[[Value], Value]
) -> Value:
    """Apply the matmul or gather `read` to each Q4_0 term, and return the results' weighted sum."""
    if len(parts.terms) > 1:
        site.report.note(
            "Q4_0 has float16 scales, so 4-bit weights with finer ones are stored twice to stay "
            "exact. "
            + Message(
                Option("weights", "q4_0"), " rounds the scales, which halves their size and time."
            )
        )
    results = [(read(site.b.constant(w, name=_name(matrix))), by) for w, by in parts.terms]
    return reduce(operator.add, [y if by == 1 else y * by for y, by in results])


@native_form(WEIGHTS, "native-q4", ops.MatMul, calls=NARROW_WEIGHTS)
def q4_matmul(site: Site[Op], *operands: Value) -> Outcome:
    """Multiply by block-quantized weights in Q4_0, which tract keeps packed in memory."""
    matrix = matrix_of(site.node)
    if matrix is None or (parts := _as_q4(site, matrix)) is None:
        return None
    b, depth = site.b, parts.terms[0][0].shape[1]

    def multiply(x: Value) -> Value:
        x = ops.pad_axis(ops.widened(x), -1, 0, depth - x.shape[-1])
        y = _sum_of_terms(site, matrix, parts, partial(_linear, x))
        if parts.offsets is None:
            return y
        count = parts.offsets.shape[1]
        blocks = ops.reshape(x, [*x.shape[:-1], count, depth // count])
        totals = ops.squeeze(ops.reduce("sum", blocks, [-1]), -1)
        offsets = b.constant(parts.offsets, name=f"{_name(matrix)}_offsets")
        return y + ops.matmul(totals, offsets, transpose_b=True)

    return as_linear(site.node, matrix, multiply)


def _linear(x: Value, matrix: Value) -> Value:
    """Return `x @ matrix.T`. The matrix is unsqueezed to match, since tract cannot reshape Q4_0."""
    result = x.type.with_extent(x.rank - 1, matrix.shape[0])
    if axes := tuple(range(x.rank - 2)):
        stacked = matrix.type.with_shape([*[1] * len(axes), *matrix.shape])
        matrix = _call("unsqueeze", [matrix], stacked, axes=axes)
    return _call("matmul", [x, matrix], result, transposeB=True)


def _call(name: str, operands: Sequence[Value], result: TensorType, **attributes: object) -> Value:
    """Call an operation of tract's that has one result, of the type `result`."""
    return native(name, operands, [operands[0].builder.input(result)], **attributes)[0]


@native_form(WEIGHTS, "native-q4", ops.Gather, calls=NARROW_WEIGHTS)
def q4_gather(site: Site[ops.Gather], table: Value, indices: Value) -> Outcome:
    """Look up rows of a block-quantized table in Q4_0, which tract keeps packed in memory.

    A table that needs several terms or offsets would grow, so it stays unless a matmul uses it too.
    """
    if site.target.stream:  # tract cannot pulse a gather from Q4_0
        return None
    matrix = None if site.op.axis else matrix_of(site.node)
    if matrix is None or (parts := _as_q4(site, matrix)) is None:
        return None
    has_several_parts = parts.offsets or len(parts.terms) > 1
    if has_several_parts and matrix.stored not in site.analysis(_multiplied):
        return None
    indices, width = ops.from_front(indices, table.shape[0]), parts.terms[0][0].shape[1]
    rows = TensorType(F32, (*indices.shape, width))

    def gathered(term: Value) -> Value:
        return _call("tract_core_gather", [term, indices], rows, axis=0, datum_type="f32")

    y = _sum_of_terms(site, matrix, parts, gathered)
    if parts.offsets is not None:
        count = parts.offsets.shape[1]
        offsets = ops.gather(
            site.b.constant(parts.offsets, name=f"{_name(matrix)}_offsets"), indices
        )
        blocks = ops.reshape(y, [*indices.shape, count, width // count])
        y = ops.reshape(blocks + ops.unsqueeze(offsets, -1), rows.shape)
    return ops.cast(ops.narrow(y, -1, 0, table.shape[1]), table.dtype)


def _weights_used_by(kind: type[Op], graph: Graph) -> set[Weight]:
    """Return the stored weight matrices that the graph's operations of this kind read."""
    matrices = (matrix_of(node) for node in graph.nodes if isinstance(node.op, kind))
    return {matrix.stored for matrix in matrices if matrix}


_multiplied, _looked_up = (
    partial(_weights_used_by, ops.MatMul),
    partial(_weights_used_by, ops.Gather),
)


@workaround(SELECT, "packed-product", Native, seen_in="0.23.9")
def hide_layout(site: Site[Native], *operands: Value) -> Outcome:
    """Put a no-op before a matmul with Q4_0 weights, so that tract does not rearrange them.

    tract moves a reshape or a concatenation from before a matmul onto its weights. With Q4_0 it
    then aborts or sums the wrong elements.
    """
    if site.op.name != "matmul":
        return None
    x, matrix = operands
    data = (matrix.producer.inputs[0] if matrix.producer else matrix).data
    is_hidden = len(set(operands_of(x, ops.Binary("max")))) == 1  # by an earlier conversion
    if is_hidden or not isinstance(data, Packed):
        return None
    return site.rebuilt([barrier(x, "broadcast"), matrix])


@workaround(SELECT, "packed-gather", Native, seen_in="0.23.9")
def stop_slices(site: Site[Native], *operands: Value) -> Outcome:
    """Follow a gather from Q4_0 by a plain one, or tract would move a slice onto it and abort."""
    if site.op.name != "tract_core_gather" or not isinstance(operands[0].data, Packed):
        return None
    (rows,) = site.rebuilt(operands)
    return ops.gather(ops.unsqueeze(rows, 0), site.b.constant(0, I64))


@native_form(WEIGHTS, "float-weights", ops.MatMul, calls=NARROW_WEIGHTS)
def float_matmul(site: Site[ops.MatMul], *operands: Value) -> Outcome:
    """Multiply in f32 by large weights as they are stored, so that tract prepares them only once.

    tract reads f16 weights directly. If a gather reads the weights too, tract would repack them in
    every call, so they are split and rejoined, which gives the matmul its own copy on loading.
    """
    matrix = matrix_of(site.node)
    if matrix is None or (data := matrix.source.data) is None or data.size < LARGE:
        return None
    is_tied = data.nbytes > 4 * LARGEST_FOLDED and matrix.stored in site.analysis(_looked_up)
    if not is_tied and F16 not in (data.dtype, site.result.dtype):
        return None

    def multiply(x: Value) -> Value:
        w = matrix.source
        w = ops.concat(ops.split(w, 0, [1, data.shape[0] - 1]), 0) if is_tied else w
        result = TensorType(F32, (*x.shape[:-1], data.shape[matrix.transposed]))
        factors = [ops.widened(x), ops.with_rank(w, x.rank)]
        y = _call("matmul", factors, result, transposeB=not matrix.transposed)
        return narrowed(y, F16) if x.dtype == F16 else y

    return as_linear(site.node, matrix, multiply)


@rule(WEIGHTS, "float-weights", ops.Gather)
def float_gather(site: Site[ops.Gather], table: Value, indices: Value) -> Outcome:
    """Look up rows before casting them, so that the whole table is never cast."""
    node = table.producer
    if node is None or not isinstance(node.op, ops.Cast) or not node.inputs[0].is_constant:
        return None
    if node.inputs[0].dtype.kind != "f":
        return None
    return ops.cast(ops.gather(node.inputs[0], indices, site.op.axis), table.dtype)


@rule(SELECT, "expand-on-loading", DequantizeBlocks)
def expand_blocks(site: Site[DequantizeBlocks], *operands: Value) -> Outcome:
    """Dequantize large weights in pieces, which tract computes only once, on loading."""
    op = site.op
    if not blocks_of(site.result):
        return None
    site.report.note(
        "Some quantized weights are small only in the file: tract expands them to f32 as it loads "
        "them. Those that "
        + Message(Option("weights", "q4_0"), " can round stay small in memory too.")
    )
    codes = operands[0].type.fixed_shape
    step = max(LARGEST_FOLDED * op.bits // (8 * math.prod(codes[1:])), 1)
    if len(codes) < 3 or codes[0] <= step:
        return None
    body, _ = Builder().trace(
        [x.type for x in operands], lambda *xs: [_in_pieces(op.decompose, xs, step)]
    )
    for x, name in zip(body.inputs, op.operands, strict=False):
        x.name = name
    return site.b.apply(FragmentCall(body, op.name, op.signature(), composite=True), *operands)


@rule(SELECT, "expand-on-loading", ops.Cast(F32))
def expand_narrow_weights(site: Site[Op], x: Value) -> Outcome:
    """Cast large weights to f32 in pieces, which tract computes only once, on loading."""
    if x.data is None or x.dtype.itemsize > 2 or x.data.size <= LARGEST_FOLDED:
        return None
    axis = next(axis for axis, dim in enumerate(x.shape) if dim != 1)
    rows = ops.reshape(x, x.shape[axis:])
    step = max(LARGEST_FOLDED // math.prod(x.data.shape[axis + 1 :]), 1)
    return ops.reshape(_in_pieces(partial(ops.cast, to=F32), [rows], step), x.shape)


def _in_pieces(expand: Callable[..., Value], operands: Sequence[Value], step: int) -> Value:
    """Apply `expand` to `step` rows of the operands at a time, and concatenate the results.

    tract would compute one large result in every call, but it joins small ones while it loads.
    """
    count = operands[0].type.fixed_shape[0]
    ranges = [(start, min(start + step, count)) for start in range(0, count, step)]
    return ops.concat([expand(*(ops.narrow(x, 0, *span) for x in operands)) for span in ranges], 0)
