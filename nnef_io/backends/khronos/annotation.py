"""Writes a quantized model as plain float operations, and leaves the rounding to graph.quant."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import replace
from functools import partial

import numpy as np

from nnef_io import ops
from nnef_io.backends.khronos.operations import (
    Annotate,
    Linear,
    QuantizedVariable,
    QuantParams,
    is_integer,
)
from nnef_io.backends.khronos.quantization import params_of
from nnef_io.container.dat import MAX_RANK
from nnef_io.ir.graph import Graph, Node, Value, live_nodes, with_bodies
from nnef_io.ir.op import Op, Trait
from nnef_io.ir.report import RewriteReport, listed, place_of
from nnef_io.ir.rules import Outcome, Rules, Site
from nnef_io.ir.types import F32
from nnef_io.ops.blocks import DequantizeBlocks
from nnef_io.ops.elementwise import ADD
from nnef_io.weights.tensors import Array, Recipe

RULES = Rules()
_LONGEST_PATH = 64  # the most nodes through which a quantized tensor is followed back
_COMPUTED = ops.Quantize, ops.Dequantize, ops.IntegerConv, ops.IntegerMatMul, DequantizeBlocks


def annotated(report: RewriteReport, graph: Graph) -> Graph:
    """Return the graph with each dequantization replaced by an annotated float tensor.

    A dequantization stays if no entry of graph.quant can express it, and a note names it.
    """
    b = graph.inputs[0].builder
    found: dict[tuple[Value, QuantParams], Value | None] = {}

    def real(quantized: Value, params: QuantParams, depth: int = 0) -> Value | None:
        if (quantized, params) not in found:
            found[quantized, params] = traced(quantized, params, depth)
        return found[quantized, params]

    def traced(quantized: Value, params: QuantParams, depth: int) -> Value | None:
        """Return the float tensor that `quantized` stands for, or None if none is found."""
        node = quantized.producer
        if quantized.rank > MAX_RANK:
            return None
        if quantized.data is not None:
            return _named(b.apply(QuantizedVariable(quantized.data, params)), quantized)
        if node is None or depth > _LONGEST_PATH:
            return None
        if isinstance(op := node.op, ops.Quantize):
            x, own = node.inputs[0], params_of(op, *node.inputs)
            if (
                x.dtype != F32
                or not own
                or replace(own, low=params.low, high=params.high) != params
            ):
                return None
            if x.data is None:
                return b.apply(Annotate(own.entry()), x)
            stored = Recipe(partial(_quantize, own), [x.data], quantized.dtype, x.data.shape)
            return _named(b.apply(QuantizedVariable(stored, own)), x)
        if params.axis is not None or not (moved := _moved_operands(node)):
            return None
        operands = list(node.inputs)
        for position in moved:
            if (operand := real(operands[position], params, depth + 1)) is None:
                return None
            operands[position] = operand
        if isinstance(op, ops.Pad):
            op = replace(op, value=(op.value - params.zeros[0]) * params.scales[0])
        return b.apply(Annotate(params.entry()), _named(b.apply(op, *operands), quantized))

    def rebuilt(node: Node, operands: Sequence[Value]) -> Sequence[Value] | None:
        op = node.op
        if isinstance(op, ops.Dequantize) and op.to == "f32" and 0 not in operands[0].shape:
            y = (params := params_of(op, *operands)) and real(operands[0], params)
            return [y] if y else None
        return None

    with b.region() as nodes:
        outputs = b.inline(graph, graph.inputs, rebuilt)
    graph = replace(graph, nodes=live_nodes(nodes, outputs), outputs=outputs)
    left = [n for inner in with_bodies(graph) for n in inner.nodes if isinstance(n.op, _COMPUTED)]
    if left:
        report.note(
            f"The graph itself computes the quantization of {listed(map(place_of, left))}:"
            " graph.quant holds only constant scales of f32 tensors, outside loops."
        )
    return graph


def _named(x: Value, like: Value) -> Value:
    x.name = like.name
    return x


def _quantize(params: QuantParams, x: Array) -> Array:
    shape = [-1 if axis == params.axis else 1 for axis in range(x.ndim)]
    scales, zeros = (np.array(p, F32).reshape(shape) for p in (params.scales, params.zeros))
    return np.clip(np.rint(x / scales) + zeros, params.low, params.high)


def _moved_operands(node: Node) -> Sequence[int]:
    """Return the positions of the operands whose elements the node only selects or moves."""
    op, every = node.op, range(len(node.inputs))
    if not is_integer(node.outputs[0]):
        return ()
    if isinstance(op, ops.Select):
        return 1, 2
    if isinstance(op, ops.Gather | ops.GatherElements | ops.GatherND | ops.Pad | ops.Coerce):
        return (0,)
    if isinstance(op, ops.Resize):
        return (0,) if op.mode == "nearest" and not op.region else ()
    picks = isinstance(op, ops.Binary | ops.Reduce | ops.Pool) and op.name in ("min", "max")
    return every if picks or Trait.MOVES_ELEMENTS in op.traits else ()


def _variable(x: Value) -> QuantizedVariable | None:
    return x.producer.op if x.producer and isinstance(x.producer.op, QuantizedVariable) else None


@RULES.add("quantized-variable", ops.Reshape)
def reshaped(site: Site[Op], x: Value) -> Outcome:
    """Store a quantized weight already reshaped, if its per-channel axis survives."""
    if not (variable := _variable(x)) or site.result.rank > MAX_RANK:
        return None
    old, new, params = x.type.fixed_shape, site.result.type.fixed_shape, variable.params
    if (axis := params.axis) is not None:
        place = math.prod(old[:axis]), old[axis]
        same = [i for i, size in enumerate(new) if (math.prod(new[:i]), size) == place]
        if not same:
            return None
        params = replace(params, axis=same[0])
    site.result.name = x.name
    return site.b.apply(QuantizedVariable(variable.quantized.reshaped(new), params))


@RULES.add("quantized-variable", ops.Transpose)
def transposed(site: Site[ops.Transpose], x: Value) -> Outcome:
    """Store a quantized weight already transposed."""
    if not (variable := _variable(x)):
        return None
    axes, quantized, params = site.op.axes, variable.quantized, variable.params
    shape = site.result.type.fixed_shape
    moved = Recipe(
        lambda elements: np.transpose(elements, axes), [quantized], quantized.dtype, shape
    )
    axis = None if params.axis is None else axes.index(params.axis)
    site.result.name = x.name
    return site.b.apply(QuantizedVariable(moved, replace(params, axis=axis)))


@RULES.add("linear", ADD)
def linear(site: Site[Op], product: Value, bias: Value) -> Outcome:
    """Merge a matmul and its bias into `linear`, since the sums between them have no scale."""
    node = product.producer
    if not (node and isinstance(op := node.op, ops.MatMul) and site.uses(product) == 1):
        return None
    x, weights = node.inputs
    is_layer = _variable(weights) and _variable(bias) and not op.transpose_a
    if not is_layer or product.rank != 2 or bias.shape != (1, product.shape[1]):
        return None
    filters = weights if op.transpose_b else ops.transpose(weights, [1, 0])
    return site.b.apply(Linear(), x, filters, bias)
