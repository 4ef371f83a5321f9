"""Moves transposes past the operations that do not mind, where that leaves fewer of them."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from nnef_io import ops
from nnef_io.ir.graph import Graph, Node, Value
from nnef_io.ir.op import Op
from nnef_io.passes.report import Report
from nnef_io.passes.rules import Outcome, Rule, Site, operands_of, rewrite
from nnef_io.passes.walk import readers_in, with_bodies

Axes = tuple[int, ...]

_QUANTIZATION = (ops.Quantize, ops.Dequantize)
_PASSABLE = (
    ops.Unary, ops.Binary, ops.Select, ops.Cast, *_QUANTIZATION,
    ops.Elu, ops.Gelu, ops.HardSigmoid, ops.HardSwish, ops.LeakyRelu, ops.Mish, ops.Silu,
    ops.Softplus,
    ops.Reduce, ops.ArgReduce, ops.CumSum, ops.Concat, ops.Pad, ops.Slice, ops.Reverse, ops.Coerce,
)  # fmt: skip


@rewrite("transpose", ops.Transpose)
def merge_transposes(site: Site, y: Value) -> Outcome:
    op = site.node.op
    assert isinstance(op, ops.Transpose)
    if y.producer is None or not isinstance(y.producer.op, ops.Transpose):
        return y if op.axes == tuple(range(y.rank)) else None
    return ops.transpose(y.producer.inputs[0], [y.producer.op.axes[axis] for axis in op.axes])


@rewrite("transpose", ops.MatMul)
def transposed_factor(site: Site, a: Value, b: Value) -> Outcome:
    """matmul(a, transpose(b))  ->  matmul(a, b, transpose_b)"""
    op, swap = site.node.op, ops.Transpose((*range(a.rank - 2), a.rank - 1, a.rank - 2))
    assert isinstance(op, ops.MatMul)
    left, right = operands_of(a, swap), operands_of(b, swap)
    if not left and not right:
        return None
    flipped = ops.MatMul(op.transpose_a != bool(left), op.transpose_b != bool(right))
    return a.builder.apply(flipped, *(left or [a]), *(right or [b]))


@dataclass(eq=False)
class _Region:
    """Transposes by the same axes, and the connected nodes that they could be moved past."""

    axes: Axes
    sources: list[Node]
    nodes: list[Node] = field(default_factory=list)


def sinking(graph: Graph, report: Report) -> Rule | None:
    """The rule for one sweep that moves transposes to the far edges of the regions that gain.

    It puts each node between a transpose and its inverse, and `merge_transposes` does the rest.
    """
    plan = {node: axes for inner in with_bodies(graph) for node, axes in _plan(inner, report)}

    def sink(site: Site, *operands: Value) -> Outcome:
        axes = plan.get(site.original)
        if axes is None:
            return None
        count = len(_images(site.node))
        images = [_permuted(x, _inverse(axes)) for x in operands[:count]]
        moved = operands[0].builder.apply(_before(site.node.op, axes), *images, *operands[count:])
        return ops.transpose(moved, axes)

    return Rule("transpose", _PASSABLE, sink) if plan else None


def _plan(graph: Graph, report: Report) -> Iterator[tuple[Node, Axes]]:
    regions = _regions(graph)
    readers = readers_in([graph]) if regions else {}
    outputs, claimed = set(graph.outputs), set[Node]()
    for region in regions:
        gone, added = _balance(region, readers, outputs)
        if len(gone) <= added:
            reason = "moving it would not leave fewer transposes"
            report.declined["transpose", reason] += region.sources
        elif claimed.isdisjoint(gone):  # else a neighbour counts on them, and goes first
            claimed |= gone
            yield from ((node, region.axes) for node in region.nodes)


def _regions(graph: Graph) -> list[_Region]:
    region_of: dict[Value, _Region] = {}
    for node in graph.nodes:
        if isinstance(node.op, ops.Transpose):
            region_of[node.outputs[0]] = _Region(node.op.axes, [node])
        elif region_of and isinstance(node.op, _PASSABLE):
            met = dict.fromkeys(region_of[x] for x in _images(node) if x in region_of)
            if not met:
                continue
            alike = [region for region in met if region.axes == next(iter(met)).axes]
            largest = max(alike, key=lambda region: len(region.nodes) + len(region.sources))
            for other in alike:
                if other is not largest:
                    largest.sources += other.sources
                    largest.nodes += other.nodes
                    region_of.update((n.outputs[0], largest) for n in other.sources + other.nodes)
            largest.nodes.append(node)
            region_of[node.outputs[0]] = largest
    return [region for region in dict.fromkeys(region_of.values()) if region.nodes]


def _balance(
    region: _Region, readers: Mapping[Value, Sequence[Node]], outputs: set[Value]
) -> tuple[set[Node], int]:
    """The transposes that would go if the region's were moved, and how many new ones it takes."""
    inside, undo = set(region.nodes), ops.Transpose(_inverse(region.axes))
    gone, added = set[Node](), 0
    for node in region.sources + region.nodes:
        (y,) = node.outputs
        outside = [reader for reader in readers[y] if reader not in inside]
        gone.update(reader for reader in outside if reader.op == undo)
        needed = y in outputs or not all(isinstance(r.op, ops.Transpose) for r in outside)
        if node in inside:
            added += needed and not is_reshape(y, undo.axes)
        elif not needed:
            gone.add(node)
    own = inside.union(region.sources)
    foreign = {x for node in region.nodes for x in _images(node) if x.producer not in own}
    return gone, added + sum(not x.is_constant and not is_reshape(x, undo.axes) for x in foreign)


def _images(node: Node) -> Sequence[Value]:
    """The leading operands, whose axes are those of the result."""
    if isinstance(node.op, _QUANTIZATION):
        return () if node.op.block else node.inputs[:1]
    return node.inputs


def _before(op: Any, axes: Axes) -> Op:
    """The operation that does before a transpose what `op` does after it."""
    if isinstance(op, ops.Reduce):
        return replace(op, axes=tuple(sorted(axes[axis] for axis in op.axes)))
    if isinstance(op, ops.Pad):
        return replace(op, amounts=tuple(op.amounts[axis] for axis in _inverse(axes)))
    return replace(op, axis=axes[op.axis % len(axes)]) if hasattr(op, "axis") else op


def _inverse(axes: Axes) -> Axes:
    return tuple(map(axes.index, range(len(axes))))


def is_reshape(x: Value, axes: Axes) -> bool:
    """Whether the transpose moves only extents of 1."""
    moved = [axis for axis in axes if x.shape[axis] != 1]
    return moved == sorted(moved)


def _permuted(x: Value, axes: Axes) -> Value:
    cancels = x.producer is not None and isinstance(x.producer.op, ops.Transpose)
    if is_reshape(x, axes) and not cancels:
        return ops.reshape(x, [x.shape[axis] for axis in axes])
    return ops.transpose(x, axes)
