"""Avoids the defects that tract shows when it merges equal nodes, or the batch axes of a matmul."""

from __future__ import annotations

from collections.abc import Hashable, Sequence
from dataclasses import dataclass, field
from string import ascii_uppercase

from nnef_io import ops
from nnef_io.backends.nnef.fragments import FragmentCall
from nnef_io.backends.tract.operations import Einsum, barrier
from nnef_io.backends.tract.stages import MERGE
from nnef_io.backends.tract.workarounds import workaround
from nnef_io.ir import dims
from nnef_io.ir.dims import Dim
from nnef_io.ir.graph import Graph, Value
from nnef_io.ir.op import Op
from nnef_io.ir.rules import Outcome, Site
from nnef_io.ops.elementwise import MUL
from nnef_io.passes.redundancy import common_subexpressions, identity


@workaround(MERGE, "equal-nodes", Op, seen_in="0.23.9")
def merge_first(site: Site[Op], *operands: Value) -> Outcome:
    """Merge equal nodes in advance, as tract can merge each into the other and so lose both."""
    return site.state(common_subexpressions).apply(site, *operands)


@workaround(MERGE, "equal-nodes", FragmentCall, seen_in="0.23.9")
def keep_calls_apart(site: Site[FragmentCall], *operands: Value) -> Outcome:
    """Give a fragment call its own copy of an operand, if an earlier call computes an equal node
    from it. tract can merge two equal nodes into each other, and lose both.
    """
    earlier = site.state(_EarlierCalls)
    seen, copies = earlier.joins, earlier.copies
    own = list(operands)

    def key(op: Op, places: Sequence[int]) -> Hashable:
        return op, frozenset(identity(own[i]) for i in places)

    joins = _joins(site.op.body) if any(site.uses(x) > 1 for x in operands) else []
    for op, places in joins:
        if (varying := [i for i in places if not own[i].is_constant]) and key(op, places) in seen:
            x = operands[place := min(varying, key=lambda i: own[i].rank)]
            own[place] = copies[x] = barrier(copies.get(x, x), "broadcast")
    seen.update(key(*join) for join in joins)
    return None if own == list(operands) else site.copied(own)


@dataclass
class _EarlierCalls:
    """The operations that earlier fragment calls compute, and the latest copy of each operand."""

    joins: set[Hashable] = field(default_factory=set)
    copies: dict[Value, Value] = field(default_factory=dict)


def _joins(body: Graph) -> list[tuple[Op, list[int]]]:
    """List a body's operations that have different operands, each with the inputs it depends on."""
    places = {x: {i} for i, x in enumerate(body.inputs)}
    joins = []
    for node in body.nodes:
        joint = set[int]().union(*(places.get(x, ()) for x in node.inputs))
        places.update(dict.fromkeys(node.outputs, joint))
        if len(set(node.inputs)) > 1:
            joins.append((node.op, sorted(joint)))
    return joins


@workaround(MERGE, "integer-square", MUL, seen_in="0.23.9")
def hide_square(site: Site[Op], x: Value, y: Value) -> Outcome:
    """Put a barrier before an integer factor. If tract finds the two factors equal, it squares them
    in f32, which rounds large values.
    """
    if x.dtype.kind == "f" or x.is_constant or y.is_constant or x.type.size != y.type.size:
        return None
    return site.copied((x, barrier(y, "square")))


@workaround(MERGE, "folded-batch", ops.MatMul, seen_in="0.23.9")
def name_the_batch(site: Site[ops.MatMul], a: Value, b: Value) -> Outcome:
    """Write a matmul that broadcasts a batch axis as an einsum. If a reshape made that axis, tract
    undoes the reshape in both operands, even in the one where its size is 1.
    """
    batch = site.result.shape[:-2]
    units = [[i for i, n in enumerate(batch) if x.shape[i] == 1 != n] for x in (a, b)]
    stretched = {batch[axis] for axes in units for axis in axes}
    if not any(_may_be_folded(size, site) for size in stretched):
        return None
    letters = ascii_uppercase[: len(batch)]
    matrix_axes = "km" if site.op.transpose_a else "mk", "nk" if site.op.transpose_b else "kn"
    terms = (
        "".join(c for i, c in enumerate(letters) if i not in axes) + last_two
        for axes, last_two in zip(units, matrix_axes, strict=True)
    )
    factors = (ops.squeeze(x, *axes) for x, axes in zip((a, b), units, strict=True))
    return site.b.apply(Einsum(f"{','.join(terms)}->{letters}mn", site.result.type), *factors)


def _may_be_folded(size: Dim, site: Site[Op]) -> bool:
    """Tell whether a reshape may have made this dimension, perhaps outside the current body."""
    if site.parent is None:
        return size in site.analysis(_folded_dimensions)
    return isinstance(size, int) or size.atom is None or dims.is_measured(size)


def _folded_dimensions(graph: Graph) -> set[Dim]:
    """Return the dimensions that some reshape has in its result but not in its input."""
    reshapes = (node for node in graph.nodes if isinstance(node.op, ops.Reshape))
    return {n for node in reshapes for n in node.outputs[0].shape if n not in node.inputs[0].shape}
