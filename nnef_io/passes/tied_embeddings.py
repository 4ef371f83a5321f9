"""Finds an embedding table that an exporter stored a second time, transposed, for a matmul."""

from __future__ import annotations

import numpy as np

from nnef_io import ops
from nnef_io.ir.graph import Graph, Value
from nnef_io.ir.rules import Outcome, Site, rewrite
from nnef_io.ir.types import BOOL
from nnef_io.passes.matrices import as_linear, matrix_of
from nnef_io.weights.packed import LARGE
from nnef_io.weights.rows import Rowwise, Transposed, slabs
from nnef_io.weights.tensors import Weight

_SAMPLES = 8


@rewrite("dedupe", ops.MatMul)
def tied_table(site: Site[ops.MatMul], *operands: Value) -> Outcome:
    """matmul(x, copy)  ->  matmul(x, table, transpose_b)"""
    tables = site.analysis(_tables)
    matrix = matrix_of(site.node) if tables else None
    if matrix is None or (copy := matrix.source.data) is None or copy.dtype != site.result.dtype:
        return None
    for table in map(site.current, tables.get(copy.shape[::-1], ())):
        if table.data is not None and _is_transpose(copy, table.data):
            break
    else:
        return None
    return as_linear(site.node, matrix, lambda x: ops.matmul(x, table, False, matrix.transposed))


def _tables(graph: Graph) -> dict[tuple[int, ...], list[Value]]:
    found: dict[tuple[int, ...], list[Value]] = {}
    for x in dict.fromkeys(n.inputs[0] for n in graph.nodes if isinstance(n.op, ops.Gather)):
        if x.data is not None and x.rank == 2 and x.data.size >= LARGE:
            found.setdefault(x.data.shape, []).append(x)
    return found


def _is_transpose(copy: Weight, table: Weight) -> bool:
    """Tell whether `copy` equals `table` transposed. Both are read whole only if samples agree."""
    if copy.storage is table.storage or copy.dtype != table.dtype:
        return False
    if not (copy.streams and table.streams):
        return False
    rows, columns = table.shape
    for step in range(_SAMPLES):
        row, column = rows * step // _SAMPLES, columns * (_SAMPLES - 1 - step) // _SAMPLES
        ours, theirs = column * rows + row, row * columns + column
        if copy.items(ours, ours + 1) != table.items(theirs, theirs + 1):
            return False
    same = Rowwise(np.equal, [Transposed(copy), table], BOOL, table.shape)
    return all(slab.all() for slab in slabs(same))
