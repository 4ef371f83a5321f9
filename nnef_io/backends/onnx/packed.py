"""Products with block-quantized weights as onnxruntime's MatMulNBits, which keeps them packed."""

from __future__ import annotations

from nnef_io import ops
from nnef_io.backends.onnx.native import operator
from nnef_io.ir.graph import Value
from nnef_io.ir.rules import Outcome, Site, rewrite
from nnef_io.ir.types import F32, U8
from nnef_io.ops.blocks import DequantizeBlocks
from nnef_io.passes.matrices import as_linear, blocks_of, matrix_of
from nnef_io.weights.packed import pack_bits
from nnef_io.weights.rows import Rowwise

_BLOCKS = 16, 32, 64, 128, 256


@rewrite("native-n-bits", ops.MatMul, needs=(DequantizeBlocks,))
def n_bits(site: Site[ops.MatMul], *operands: Value) -> Outcome:
    matrix = matrix_of(site.node)
    if matrix is None or matrix.transposed or (node := matrix.source.producer) is None:
        return None
    op, (codes, scales, *zeros) = node.op, node.inputs
    assert isinstance(op, DequantizeBlocks)
    rows, blocks, size = codes.type.fixed_shape
    block = size * 8 // op.bits
    if op.codebook or block not in _BLOCKS or blocks != -(-op.length // block):
        return None
    if zeros and zeros[0].dtype == U8:
        shape, levels = (rows, -(-blocks * op.bits // 8)), blocks_of(matrix.source)[2]
        packed = Rowwise(lambda x: pack_bits(x, op.bits), [levels], U8, shape)
        zeros = [site.b.constant(packed, name=zeros[0].name)]
    elif zeros and op.bits != 4:
        return None

    def product(x: Value) -> Value:
        inputs = [ops.widened(v) for v in (x, codes, scales, *zeros)]
        result = x.type.with_extent(x.rank - 1, rows).with_dtype(F32)
        options = {"K": op.length, "N": rows, "bits": op.bits, "block_size": block}
        return operator("com.microsoft.MatMulNBits", inputs, [result], **options)[0]

    return as_linear(site.node, matrix, product)
