"""Moves transposes past elementwise and axis operations, where that leaves fewer transposes."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from nnef_io import ops
from nnef_io.ir.graph import Graph, Node, Value, readers, with_bodies
from nnef_io.ir.op import Op, Trait
from nnef_io.ir.report import RewriteReport, place_of
from nnef_io.ir.rules import Outcome, Rule, Site, rewrite
from nnef_io.passes.patterns import operands_of

Axes = tuple[int, ...]

_QUANTIZATION = (ops.Quantize, ops.Dequantize)


@rewrite("transpose", ops.Transpose)
def merge_transposes(site: Site[ops.Transpose], y: Value) -> Outcome:
    op = site.op
    if y.producer is None or not isinstance(y.producer.op, ops.Transpose):
        return y if op.axes == tuple(range(y.rank)) else None
    return ops.transpose(y.producer.inputs[0], [y.producer.op.axes[axis] for axis in op.axes])


@rewrite("transpose", ops.MatMul)
def transposed_factor(site: Site[ops.MatMul], a: Value, b: Value) -> Outcome:
    """matmul(a, transpose(b))  ->  matmul(a, b, transpose_b)"""
    op, swap = site.op, ops.Transpose((*range(a.rank - 2), a.rank - 1, a.rank - 2))
    left, right = operands_of(a, swap), operands_of(b, swap)
    if not left and not right:
        return None
    flipped = ops.MatMul(op.transpose_a != bool(left), op.transpose_b != bool(right))
    return a.builder.apply(flipped, *(left or [a]), *(right or [b]))


@dataclass(eq=False)
class _Group:
    """Transposes with one permutation, and the connected nodes that they could be moved past."""

    axes: Axes
    sources: list[Node]
    nodes: list[Node] = field(default_factory=list)


def sinking(graph: Graph, report: RewriteReport) -> Rule | None:
    """Return a rule for one sweep that moves transposes past later nodes, or None if useless.

    The rule surrounds each node with a transpose and its inverse. `merge_transposes` cancels them.
    """
    plan = {node: axes for inner in with_bodies(graph) for node, axes in _plan(inner, report)}

    def sink(site: Site[Op], *operands: Value) -> Outcome:
        axes = plan.get(site.original)
        if axes is None:
            return None
        count = len(_aligned_operands(site.node))
        aligned = [_permuted(x, _inverse(axes)) for x in operands[:count]]
        moved = operands[0].builder.apply(_before(site.op, axes), *aligned, *operands[count:])
        return ops.transpose(moved, axes)

    return Rule("transpose", (Op,), sink) if plan else None


def _plan(graph: Graph, report: RewriteReport) -> Iterator[tuple[Node, Axes]]:
    """Yield each node that transposes should be moved past, with their permutation."""
    groups = _groups(graph)
    read_by = readers(graph) if groups else {}
    outputs, claimed = set(graph.outputs), set[Node]()
    for group in groups:
        gone, added = _balance(group, read_by, outputs)
        if len(gone) <= added:
            reason = "moving it would not leave fewer transposes"
            report.declined["transpose", reason] += map(place_of, group.sources)
        elif claimed.isdisjoint(gone):  # otherwise another group removes them first
            claimed |= gone
            yield from ((node, group.axes) for node in group.nodes)


def _groups(graph: Graph) -> list[_Group]:
    group_of: dict[Value, _Group] = {}
    for node in graph.nodes:
        if isinstance(node.op, ops.Transpose):
            group_of[node.outputs[0]] = _Group(node.op.axes, [node])
        elif group_of and _is_passable(node.op):
            met = dict.fromkeys(group_of[x] for x in _aligned_operands(node) if x in group_of)
            if not met:
                continue
            alike = [group for group in met if group.axes == next(iter(met)).axes]
            largest = max(alike, key=lambda group: len(group.nodes) + len(group.sources))
            for other in alike:
                if other is not largest:
                    largest.sources += other.sources
                    largest.nodes += other.nodes
                    group_of.update((n.outputs[0], largest) for n in other.sources + other.nodes)
            largest.nodes.append(node)
            group_of[node.outputs[0]] = largest
    return [group for group in dict.fromkeys(group_of.values()) if group.nodes]


def _balance(
    group: _Group, read_by: Mapping[Value, Sequence[Node]], outputs: set[Value]
) -> tuple[set[Node], int]:
    """Return the transposes that moving a group would remove, and how many it would add."""
    inside, undo = set(group.nodes), ops.Transpose(_inverse(group.axes))
    gone, added = set[Node](), 0
    for node in group.sources + group.nodes:
        (y,) = node.outputs
        outside = [user for user in read_by[y] if user not in inside]
        gone.update(user for user in outside if user.op == undo)
        needed = y in outputs or not all(isinstance(r.op, ops.Transpose) for r in outside)
        if node in inside:
            added += needed and not is_reshape(y, undo.axes)
        elif not needed:
            gone.add(node)
    own = inside.union(group.sources)
    foreign = {x for node in group.nodes for x in _aligned_operands(node) if x.producer not in own}
    return gone, added + sum(not x.is_constant and not is_reshape(x, undo.axes) for x in foreign)


def _is_passable(op: Op) -> bool:
    return bool(op.traits & (Trait.ELEMENTWISE | Trait.ALONG_AXES)) or isinstance(op, _QUANTIZATION)


def _aligned_operands(node: Node) -> Sequence[Value]:
    """Return the leading operands whose axes correspond to those of the node's result."""
    if isinstance(node.op, _QUANTIZATION):
        return () if node.op.block else node.inputs[:1]
    return node.inputs


def _before(op: Any, axes: Axes) -> Op:
    """Return the operation that, applied before a transpose, does what `op` does after it."""
    if isinstance(op, ops.Reduce):
        return replace(op, axes=tuple(sorted(axes[axis] for axis in op.axes)))
    if isinstance(op, ops.Pad):
        return replace(op, amounts=tuple(op.amounts[axis] for axis in _inverse(axes)))
    return replace(op, axis=axes[op.axis % len(axes)]) if hasattr(op, "axis") else op


def _inverse(axes: Axes) -> Axes:
    return tuple(map(axes.index, range(len(axes))))


def is_reshape(x: Value, axes: Axes) -> bool:
    """Tell whether transposing `x` by `axes` moves only axes of size 1, as a reshape could."""
    moved = [axis for axis in axes if x.shape[axis] != 1]
    return moved == sorted(moved)


def _permuted(x: Value, axes: Axes) -> Value:
    cancels = x.producer is not None and isinstance(x.producer.op, ops.Transpose)
    if is_reshape(x, axes) and not cancels:
        return ops.reshape(x, [x.shape[axis] for axis in axes])
    return ops.transpose(x, axes)
