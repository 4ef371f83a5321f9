"""Composite operations become fragments or their parts, and loops are unrolled."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import TYPE_CHECKING

from nnef_io import ops
from nnef_io.backends.khronos import quantization
from nnef_io.backends.khronos.ranges import Range
from nnef_io.backends.khronos.standard import Rewritten, is_integer, scalar
from nnef_io.backends.nnef.body import describe
from nnef_io.errors import UnsupportedError
from nnef_io.ir.composite import Composite
from nnef_io.ir.graph import Graph, Node, Value
from nnef_io.ir.types import F32

if TYPE_CHECKING:
    from nnef_io.backends.khronos.body import KhronosBody

MOST_STEPS = 4096
MOST_UNROLLED = 250_000  # operations, those of inner loops included


def _is_standard(op: Composite) -> bool:
    """Whether the standard has the operation, and both consumers compute it rightly."""
    if isinstance(op, ops.Softmax):
        return len(op.axes) == 1
    if isinstance(op, ops.LeakyRelu):
        return abs(op.alpha) < 2**127
    return op == ops.Elu()


def composite(body: KhronosBody, node: Node, op: Composite, operands: Sequence[Value]) -> Rewritten:
    y, quantizes = node.outputs[0], isinstance(op, ops.Quantize | ops.Dequantize)
    if isinstance(op, ops.Quantize) and is_integer(y):
        body.ranges[y] = Range(op.low, op.high)
    elif isinstance(op, ops.IntegerConv):
        largest = 255 * 255 * math.prod(operands[1].type.fixed_shape[1:])
        body.ranges[y] = Range(-largest, largest)
    if quantizes and (entry := quantization.entry(body, node)):
        body.quantized.append(entry)
    if any(map(is_integer, node.inputs)) and not quantizes:
        return op.decompose(*node.inputs)
    if _is_standard(op):
        is_carried = node.inputs[0].dtype == operands[0].dtype == F32
        return None if is_carried else y.builder.apply(op, scalar(operands[0]))
    scalars = [scalar(x) for x in operands]
    graph = op.body(*(x.type for x in scalars))
    loops = any(isinstance(part.op, ops.Scan) for part in graph.nodes)
    if loops or (op.foldable and all(x.is_constant for x in operands)):
        return op.decompose(*scalars)
    return body.invoke(op.name, graph, scalars, describe(op))


def unroll(body: KhronosBody, node: Node, op: ops.Scan) -> list[Value]:
    """One call of a fragment for each step."""
    fixed, length = op.states + op.scanned, _steps(node)
    if length > MOST_STEPS or _operations(node) > MOST_UNROLLED:
        raise UnsupportedError(
            f"Khronos NNEF has no loops, and unrolling these {length:,} steps would take "
            f"{_operations(node):,} operations. The limits are {MOST_STEPS:,} steps and "
            f"{MOST_UNROLLED:,} operations.",
            "--target tract, or a shorter sequence with -i or --set",
        )
    states, pieces = list(node.inputs[: op.states]), []
    for step in reversed(range(length)) if op.reverse else range(length):
        items = [ops.narrow(x, 0, step, step + 1) for x in node.inputs[op.states : fixed]]
        results = body.invoke("step", op.body, [*states, *items, *node.inputs[fixed:]])
        states = results[: op.states]
        pieces.append(results[op.states :])
    if not pieces:
        return [*states, *map(_empty, node.outputs[op.states :])]
    in_order = reversed(pieces) if op.reverse else pieces
    return [*states, *(ops.concat(parts, 0) for parts in zip(*in_order, strict=True))]


def _empty(like: Value) -> Value:
    return ops.broadcast_to(like.builder.constant(0, like.dtype), like.shape)


def _steps(node: Node) -> int:
    assert isinstance(node.op, ops.Scan)
    return node.inputs[node.op.states].type.fixed_shape[0]


def _operations(node: Node) -> int:
    graph: Graph
    if isinstance(node.op, ops.Scan):
        times, graph = _steps(node), node.op.body
    elif isinstance(node.op, Composite):
        times, graph = 1, node.op.body(*(x.type for x in node.inputs))
    else:
        return 1
    return times * (1 + sum(map(_operations, graph.nodes)))
