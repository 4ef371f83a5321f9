"""Builds the entries of graph.quant, which state the quantization parameters of float tensors."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import cache
from typing import Any

import numpy as np

from nnef_io import ops
from nnef_io.backends.khronos.operations import Annotate, QuantParams, is_integer, physical
from nnef_io.ir.graph import Graph, Node, Value, readers
from nnef_io.ir.rules import Site
from nnef_io.syntax import tree


def params_of(
    op: ops.Quantize | ops.Dequantize, x: Value, *parameters: Value
) -> QuantParams | None:
    """Return the parameters of a `Quantize` or `Dequantize`, if an entry can express them."""
    quantized = parameters[-1] if isinstance(op, ops.Quantize) else x
    weights = [physical(parameter).data for parameter in parameters]
    if op.block or not is_integer(quantized) or None in weights:
        return None
    scale, zero, *_ = *(data.read() for data in weights if data is not None), np.array(0)
    if not (np.isfinite(scale) & (scale > 0)).all():
        return None
    scale, zero = np.broadcast_arrays(scale.reshape(-1), zero.reshape(-1))
    if scale.size > 1 and scale.size != x.shape[op.axis]:
        return None
    limits = np.iinfo(quantized.dtype)
    return QuantParams(
        tuple(scale.astype(np.float32).tolist()),
        tuple(zero.astype(np.int64).tolist()),
        x.axis(op.axis) if scale.size > 1 else None,
        *((op.low, op.high) if isinstance(op, ops.Quantize) else (limits.min, limits.max)),
    )


def hint(site: Site[Any]) -> Annotate | None:
    """Return an entry for a quantization that the graph computes too. A consumer may ignore it."""
    if isinstance(site.op, ops.Quantize) and (is_integer(site.node.inputs[0]) or _is_shared(site)):
        return None  # the entry would round an integer, or a tensor that has other users
    params = params_of(site.op, *site.node.inputs)
    return Annotate(params.entry()) if params else None


def with_entries(graph: Graph, entries: Mapping[Value, tree.Call]) -> Graph:
    """Return the graph of a loaded file, with an `Annotate` node for each of its entries."""
    b = graph.outputs[0].builder

    @cache
    def listed(old: Value, new: Value) -> Value:
        new.name = new.name or old.name
        return b.apply(Annotate(entries[old]), new) if old in entries else new

    def rebuilt(node: Node, operands: Sequence[Value]) -> list[Value]:
        operands = [listed(x, x) if x.is_constant else x for x in operands]
        return list(map(listed, node.outputs, b.apply_all(node.op, *operands)))

    with b.region() as nodes:
        outputs = b.inline(graph, [listed(x, x) for x in graph.inputs], rebuilt)
    return replace(graph, nodes=nodes, outputs=outputs)


def _is_shared(site: Site[Any]) -> bool:
    """Return whether anything other than this `Quantize` uses its float input."""
    real = site.original.inputs[0]
    return real in site.graph.outputs or len(site.analysis(readers)[real]) != 1
