"""The entries of graph.quant.

The graph computes quantization in full, so a consumer that ignores the entries loses nothing.
They tell the others which tensors of scalars can be held as integers, and on which grid.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import cache
from typing import Any

import numpy as np

from nnef_io import ops
from nnef_io.backends.khronos.operations import Grid, is_integer, physical
from nnef_io.backends.nnef.calls import call
from nnef_io.ir.graph import Graph, Node, Value, readers
from nnef_io.ir.rules import Site
from nnef_io.syntax import tree
from nnef_io.weights.tensors import Array


def grid(site: Site[Any]) -> Grid | None:
    """That of the real tensor that a node quantizes or gives back, if it is constant."""
    op, node = site.op, site.node
    ends = node.inputs[0], node.outputs[0]
    real, levels = ends if isinstance(op, ops.Quantize) else ends[::-1]
    parameters = [physical(x).data for x in node.inputs[1:]]
    if op.block or is_integer(real) or not is_integer(levels) or None in parameters:
        return None
    if isinstance(op, ops.Quantize) and _is_shared(site):
        return None  # something else needs all its digits
    scale, zero, *_ = *(data.read() for data in parameters if data is not None), np.array(0)
    if not (np.isfinite(scale) & (scale > 0)).all():
        return None

    if scale.size != zero.size:
        scale, zero = np.broadcast_arrays(scale, zero)

    def along_axis(items: Array) -> Array:
        """NNEF broadcasts from the left."""
        return items.reshape([] if items.size == 1 else [1] * real.axis(op.axis) + [-1])

    bits = 8 * levels.dtype.itemsize
    if isinstance(op, ops.Quantize):
        bits = (op.high - op.low).bit_length()
    entry = call(
        "zero_point_linear_quantize",
        zero_point=along_axis(zero).astype(np.int64).tolist(),
        scale=along_axis(scale).astype(np.float32).astype(str).astype(float).tolist(),
        bits=bits,
        signed=levels.dtype.kind == "i",
        symmetric=False,
    )
    return Grid(entry)


def with_entries(graph: Graph, entries: Mapping[Value, tree.Call]) -> Graph:
    """The graph of a file that was read, with the entries of its graph.quant."""
    b = graph.outputs[0].builder

    @cache
    def listed(old: Value, new: Value) -> Value:
        new.name = new.name or old.name
        return b.apply(Grid(entries[old]), new) if old in entries else new

    def rebuilt(node: Node, operands: Sequence[Value]) -> list[Value]:
        operands = [listed(x, x) if x.is_constant else x for x in operands]
        return list(map(listed, node.outputs, b.apply_all(node.op, *operands)))

    with b.region() as nodes:
        outputs = b.inline(graph, [listed(x, x) for x in graph.inputs], rebuilt)
    return replace(graph, nodes=nodes, outputs=outputs)


def _is_shared(site: Site[Any]) -> bool:
    real = site.original.inputs[0]
    return real in site.graph.outputs or len(site.analysis(readers)[real]) != 1
