"""Keeps block-quantized weights small where a consumer has no operation that reads them."""

from __future__ import annotations

from functools import cache

from nnef_io import ops
from nnef_io.ir.graph import Graph, Value, with_bodies
from nnef_io.ir.rules import Outcome, Site, rewrite
from nnef_io.ir.types import F16, U8
from nnef_io.ops.blocks import DequantizeBlocks
from nnef_io.passes.matrices import matrix_of, with_expressions
from nnef_io.weights.packed import BLOCK_SIZE, BlockQuantized, pack_bits, scales_of
from nnef_io.weights.rows import Rowwise
from nnef_io.weights.tensors import Weight


def explicit_blocks(graph: Graph) -> Graph:
    """Replace each constant in one of tract's block formats with a `DequantizeBlocks` node."""
    constants = (x for inner in with_bodies(graph) for x in inner.operands() if x.data is not None)
    if not any(map(_blocks, constants)):
        return graph
    parts = cache(_codes_and_scales)

    def expression(x: Value) -> Value | None:
        if (weight := _blocks(x)) is None:
            return None
        columns = next((n for n in x.type.fixed_shape[::-1] if n != 1), 1)
        columns = BLOCK_SIZE if columns % BLOCK_SIZE else columns
        shape = weight.size // columns, columns // BLOCK_SIZE
        codes, scales = parts(weight)
        return x.builder.apply(
            DequantizeBlocks(weight.layout.bits, columns),
            x.builder.constant(codes.reshaped([*shape, codes.shape[-1]]), name=x.name),
            x.builder.constant(scales.reshaped(shape), name=f"{x.name}_scales"),
        )

    return with_expressions(graph, expression)


def _blocks(x: Value) -> BlockQuantized | None:
    weight = x.data and x.data.storage
    return weight if type(weight) is BlockQuantized else None


def _codes_and_scales(weight: BlockQuantized) -> tuple[Weight, Weight]:
    blocks, (_, bits, _, unpack) = weight.blocks, weight.layout
    shape = *blocks.shape[:2], BLOCK_SIZE * bits // 8
    codes = Rowwise(lambda data: pack_bits(unpack(data), bits), [blocks], U8, shape)
    return codes, Rowwise(scales_of, [blocks], F16, shape[:2])


@rewrite("gather-first", ops.Gather, needs=(DequantizeBlocks,))
def gather_first(site: Site[ops.Gather], table: Value, indices: Value) -> Outcome:
    """Gather rows of a quantized table first, so that only those rows are dequantized."""
    matrix = matrix_of(site.node)
    if matrix is None or matrix.transposed or site.op.axis or not matrix.source.producer:
        return None
    node = matrix.source.producer
    rows = site.b.apply(node.op, *(ops.gather(x, indices) for x in node.inputs))
    return ops.cast(rows, table.dtype)
