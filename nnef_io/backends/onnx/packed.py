"""Writes block-quantized weights with onnxruntime's own operators, which keep them packed."""

from __future__ import annotations

from typing import NamedTuple

from nnef_io import ops
from nnef_io.backends.onnx.kernels import operator
from nnef_io.ir.graph import Value
from nnef_io.ir.op import Op
from nnef_io.ir.rules import Outcome, Site, rewrite
from nnef_io.ir.types import F32, U8
from nnef_io.ops.blocks import DequantizeBlocks
from nnef_io.passes.matrices import Matrix, as_linear, blocks_of, matrix_of
from nnef_io.weights.packed import pack_bits
from nnef_io.weights.rows import Rowwise

_BLOCK_SIZES = 16, 32, 64, 128, 256


class _Blocks(NamedTuple):
    codes: Value
    parameters: list[Value]
    """The scales, and any zero points."""
    attributes: dict[str, int]


def _blocks(matrix: Matrix | None) -> _Blocks | None:
    """Return a packed matrix in the form that MatMulNBits takes, or None if it has no such form."""
    if matrix is None or matrix.transposed or (node := matrix.source.producer) is None:
        return None
    op, (codes, scales, *zeros) = node.op, node.inputs
    assert isinstance(op, DequantizeBlocks)
    rows, blocks, size = codes.type.fixed_shape
    block = size * 8 // op.bits
    if op.codebook or block not in _BLOCK_SIZES or blocks != -(-op.length // block):
        return None
    if zeros and zeros[0].dtype == U8:
        shape, zero_points = (rows, -(-blocks * op.bits // 8)), blocks_of(matrix.source)[2]
        packed = Rowwise(lambda x: pack_bits(x, op.bits), [zero_points], U8, shape)
        zeros = [codes.builder.constant(packed, name=zeros[0].name)]
    elif zeros and op.bits != 4:
        return None
    parameters = [ops.widened(p) for p in (scales, *zeros)]
    return _Blocks(codes, parameters, {"bits": op.bits, "block_size": block})


@rewrite("native-blocks", ops.MatMul, needs=(DequantizeBlocks,))
def block_matmul(site: Site[Op], *operands: Value) -> Outcome:
    matrix = matrix_of(site.node)
    if matrix is None or (blocks := _blocks(matrix)) is None:
        return None
    rows, length = matrix.source.shape

    def multiply(x: Value) -> Value:
        inputs = [ops.widened(x), blocks.codes, *blocks.parameters]
        result = x.type.with_extent(x.rank - 1, rows).with_dtype(F32)
        attributes = {"K": length, "N": rows, **blocks.attributes}
        return operator("com.microsoft.MatMulNBits", inputs, [result], **attributes)[0]

    return as_linear(site.node, matrix, multiply)


@rewrite("native-blocks", ops.Gather(0), needs=(DequantizeBlocks,))
def block_gather(site: Site[Op], table: Value, indices: Value) -> Outcome:
    blocks = _blocks(matrix_of(site.node))
    if blocks is None or any(zeros.dtype != U8 for zeros in blocks.parameters[1:]):
        return None
    inputs = [ops.flatten(blocks.codes, 1), indices, *blocks.parameters]
    width = blocks.codes.shape[1] * blocks.attributes["block_size"]
    result = site.result.type.with_extent(indices.rank, width).with_dtype(F32)
    (y,) = operator("com.microsoft.GatherBlockQuantized", inputs, [result], **blocks.attributes)
    return ops.cast(ops.narrow(y, -1, 0, table.shape[1]), table.dtype)
