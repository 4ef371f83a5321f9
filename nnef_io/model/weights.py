"""What the summary says about the sizes of stored weights."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence

from nnef_io.container.dat import open_tensor
from nnef_io.container.paths import TENSOR_SUFFIX
from nnef_io.errors import show_size
from nnef_io.ir.graph import Graph, with_bodies
from nnef_io.ir.report import listed
from nnef_io.ir.types import type_name
from nnef_io.passes.storage import Stored
from nnef_io.weights.blobs import Blob
from nnef_io.weights.packed import BlockQuantized
from nnef_io.weights.tensors import Weight


def size_notes(before: Graph, stored: Stored, members: Sequence[tuple[str, Blob]]) -> list[str]:
    """Describe the sizes of the weights before and after, and name those stored otherwise."""
    operands = (x for inner in with_bodies(before) for x in inner.operands())
    given = {x.data.storage for x in operands if x.data is not None}
    sizes: Counter[str] = Counter()
    for path, blob in members:
        if path.endswith(TENSOR_SUFFIX):
            format, size = format_and_size(open_tensor(blob, path))
            sizes[format] += size
    parts = ", ".join(f"{show_size(size)} of {format}" for format, size in sizes.most_common())
    total = show_size(sum(format_and_size(weight)[1] for weight in given))
    return [
        f"The weights took {total}, and are now {parts or 'all in the text'}.",
        *(f"Weights {how}: {listed(names)}." for how, names in stored.exceptions.items()),
    ]


def format_and_size(weight: Weight) -> tuple[str, int]:
    """The name of its format, and its bytes in that."""
    if isinstance(weight, BlockQuantized):
        return weight.layout.name.lower(), weight.blocks.nbytes
    return type_name(weight.dtype), weight.nbytes
