"""Names the symbols that a user could fix to make the file several times faster."""

from __future__ import annotations

import math

from nnef_io import ops
from nnef_io.ir import dims
from nnef_io.ir.graph import Graph, Node

_LEAST_SHARE = 0.5  # of the multiplications, which must be in convolutions over an image
_TYPICAL_SIZE = 256


def symbols_worth_fixing(graph: Graph) -> list[str]:
    """Return the names of the symbols in the height and width of a convolutional model's images.

    Users can resize or pad an image. They cannot choose the length of a sentence or a recording,
    so the size along which a 1-D convolution runs is never named. Neither is the batch: once it is
    the only symbol, the file runs each row with fixed shapes.
    """
    over_images = total = 0
    sizes: set[dims.Symbol] = set()
    images = dims.symbols_of(size for x in graph.inputs if x.rank > 3 for size in x.shape[1:])
    for node in graph.nodes:
        work = _multiplications(node)
        total += work
        if isinstance(node.op, ops.Conv | ops.IntegerConv):
            spatial = dims.symbols_of(node.inputs[0].shape[2:])
            if node.inputs[0].rank > 3 and spatial and spatial <= images:
                over_images += work
                sizes |= spatial
    return sorted(size.name for size in sizes) if over_images > _LEAST_SHARE * total else []


def _multiplications(node: Node) -> int:
    """Estimate the work of a convolution or a matmul, with a typical value for each symbol."""
    if isinstance(node.op, ops.Conv | ops.IntegerConv):
        depth = dims.product(node.inputs[1].shape[1:])
    elif isinstance(node.op, ops.MatMul | ops.IntegerMatMul):
        depth = node.inputs[0].shape[-1]
    else:
        return 0
    sizes = [*node.outputs[0].shape[1:], depth]
    typical = dict.fromkeys(dims.symbols_of(sizes), _TYPICAL_SIZE)
    return math.prod(int(dims.bounds(dims.substitute(size, typical))[0]) for size in sizes)
