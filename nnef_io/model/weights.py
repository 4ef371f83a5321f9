"""Describes the formats and sizes of stored weights, for notes and summaries."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence

from nnef_io.container.dat import open_tensor
from nnef_io.container.paths import TENSOR_SUFFIX
from nnef_io.errors import show_size
from nnef_io.ir.graph import Graph, with_bodies
from nnef_io.ir.report import listed
from nnef_io.ir.types import type_name
from nnef_io.ops.blocks import DequantizeBlocks
from nnef_io.passes.storage import Stored
from nnef_io.weights.blobs import Blob
from nnef_io.weights.packed import BlockQuantized
from nnef_io.weights.tensors import Weight


def size_notes(before: Graph, stored: Stored, members: Sequence[tuple[str, Blob]]) -> list[str]:
    """Return notes on the weights' old and new sizes, and on those not in the chosen format."""
    operands = (x for inner in with_bodies(before) for x in inner.operands())
    given = {x.data.storage for x in operands if x.data is not None}
    sizes: Counter[str] = Counter()
    for path, blob in members:
        if path.endswith(TENSOR_SUFFIX):
            format, size = format_and_size(open_tensor(blob, path))
            sizes[format] += size
    # Weights in int8 are stored with a zero point of 128, so their files have the dtype u8.
    if int8 := min(sizes["u8"], _int8_bytes(stored.graph)):
        sizes = sizes - Counter(u8=int8) + Counter(int8=int8)
    parts = ", ".join(f"{show_size(size)} of {format}" for format, size in sizes.most_common())
    total = show_size(sum(format_and_size(weight)[1] for weight in given))
    return [
        f"The weights took {total}, and are now {parts or 'all in the text'}.",
        *(f"Weights {how}: {listed(names)}." for how, names in stored.exceptions.items()),
    ]


def _int8_bytes(graph: Graph) -> int:
    """Return the number of bytes of 8-bit quantized values that a graph dequantizes."""
    nodes = (node for inner in with_bodies(graph) for node in inner.nodes)
    codes = (x.inputs[0] for x in nodes if isinstance(x.op, DequantizeBlocks) and x.op.bits == 8)
    return sum(weight.nbytes for weight in {x.data.storage for x in codes if x.data is not None})


def format_and_size(weight: Weight) -> tuple[str, int]:
    """Return the name of a weight's dtype or block format, and its size in bytes."""
    if isinstance(weight, BlockQuantized):
        return weight.layout.name.lower(), weight.blocks.nbytes
    return type_name(weight.dtype), weight.nbytes
