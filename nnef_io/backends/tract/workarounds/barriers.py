"""Puts barriers before the operands about which tract's optimizer would draw wrong conclusions."""

from __future__ import annotations

from collections.abc import Collection, Sequence

from nnef_io import ops
from nnef_io.backends.nnef.fragments import FragmentCall
from nnef_io.backends.tract.operations import Barrier, Native, barrier
from nnef_io.backends.tract.stages import BARRIERS, EXPAND, rule
from nnef_io.backends.tract.workarounds import workaround
from nnef_io.ir.graph import Graph, Node, Value
from nnef_io.ir.op import Op, Trait
from nnef_io.ir.rules import Outcome, Site
from nnef_io.ir.symbolic_values import Dimensions
from nnef_io.ir.types import BOOL, I32, I64
from nnef_io.ops.elementwise import COMPARISONS, MUL

_MAY_MULTIPLY = ops.MatMul, ops.Conv, ops.Deconv, ops.Scan, FragmentCall, Native
_SOURCES = ops.Iota, ops.Measure, Dimensions
_MISLEADING = tuple(map(ops.Binary, ("and", "mul", "div", "min", "max", *COMPARISONS)))


@rule(EXPAND, "item-types", Dimensions)
def sizes_as_i64(site: Site[Dimensions]) -> Outcome:
    """Compute sizes in i64 and cast them after a barrier, as tract would keep them symbolic."""
    op = site.op
    if op.dtype == I64:
        return None
    sizes = site.b.apply(Dimensions(op.dims, op.shape, I64))
    return ops.cast(barrier(sizes, "expressions"), op.dtype)


@workaround(
    BARRIERS,
    "followed-expression",
    ops.Select,
    ops.Cast,
    *_MISLEADING,
    *_MAY_MULTIPLY,
    seen_in="0.23.9",
    needs=(*_SOURCES, ops.Broadcast),
)
def hide_expression(site: Site[Op], *operands: Value) -> Outcome:
    """Put a barrier after ranges, sizes and broadcast integers, because tract tracks their elements
    as symbolic expressions and simplifies those incorrectly.

    It gives masks the wrong shape, mistakes a factor for a mask, takes a float `x * 0.5` for an
    integer division, gives every step of a scan the first step's value, and is slow on clamps.
    """
    if not _misleads(site.op):
        return None
    return _with_barriers("expressions", site, site.analysis(_tracked_as_expressions))


@workaround(BARRIERS, "dropped-broadcast", ops.Binary, *_MAY_MULTIPLY, seen_in="0.23.9")
def keep_broadcast(site: Site[Op], *operands: Value) -> Outcome:
    """Put a barrier after a broadcast, which tract would drop and so give the wrong shape.

    It drops one that only a multiplication uses, or that fills an exponent with one number. Before
    that, its optimizer moves broadcasts past other operations, and makes new ones from constants.
    """
    lazy = site.analysis(_possible_broadcasts)
    if not lazy or (isinstance(site.op, ops.Binary) and _has_full_operand(site.original, lazy)):
        return None
    return _with_barriers(
        "broadcast", site, {x for x in site.original.inputs if x.dtype != BOOL} & lazy
    )


def _with_barriers(kind: str, site: Site[Op], hidden: Collection[Value]) -> Outcome:
    """Copy the node with a barrier before each operand in `hidden`. Return None if it has none."""
    if not any(x in hidden for x in site.original.inputs):
        return None
    pairs = zip(site.original.inputs, site.node.inputs, strict=True)
    operands = tuple(barrier(x, kind) if old in hidden else x for old, x in pairs)
    return site.copied(operands)


def _misleads(op: Op) -> bool:
    """Tell whether tract can miscompute this operation if it tracks an operand as an expression."""
    if isinstance(op, ops.Cast):
        return op.to not in (I32, I64)
    return op in _MISLEADING or isinstance(op, (ops.Select, *_MAY_MULTIPLY))


def _tracked_as_expressions(graph: Graph) -> set[Value]:
    """Return the values whose elements tract's optimizer tracks as symbolic expressions."""
    found: set[Value] = set()
    for node in graph.nodes:
        op, operands = node.op, node.inputs
        if isinstance(op, ops.Broadcast) and operands[0].scalar is not None:
            follows = operands[0].dtype.kind != "f"
        elif not found or found.isdisjoint(operands):
            follows = isinstance(op, _SOURCES)
        else:
            moves = isinstance(op, ops.Reshape | ops.Transpose | ops.Broadcast | ops.Measure)
            passes = moves or (Trait.ELEMENTWISE in op.traits and not _misleads(op))
            follows = passes and all(x in found or x.is_constant for x in operands)
        if follows or isinstance(op, ops.Measure):
            found.update(node.outputs)
    return found


def _possible_broadcasts(graph: Graph) -> set[Value]:
    """Return the values that tract's optimizer may turn into the result of a broadcast."""
    found: set[Value] = set()
    for node in graph.nodes:
        if _may_become_broadcast(node, node.op, node.inputs, found):
            found.update(node.outputs)
    return found


def _may_become_broadcast(node: Node, op: Op, operands: Sequence[Value], lazy: set[Value]) -> bool:
    """Tell whether tract may make a result a broadcast. `lazy` holds the earlier such results."""
    if isinstance(op, ops.Binary) and op.name in COMPARISONS and lazy.isdisjoint(operands):
        return False  # no constant absorbs the other operand
    if isinstance(op, ops.Binary | ops.Select):
        plain = [x for x in operands if not (x.is_constant or x in lazy)]
        if isinstance(op, ops.Select) and operands[0] not in plain:
            return True
        if len(plain) == len(operands):
            return False
        multiplies_by_zero = op == MUL and any(x.scalar == 0 for x in operands)
        return multiplies_by_zero or not _has_full_operand(node, lazy, plain)
    if isinstance(op, ops.CumSum):  # over one element, it is that element or a broadcast 0
        return node.outputs[0].shape[op.axis] == 1
    if isinstance(op, ops.Broadcast | ops.Tile):
        return True
    passes = op.traits & (Trait.ELEMENTWISE | Trait.MOVES_ELEMENTS) or op == Barrier("expressions")
    return bool(passes) and not lazy.isdisjoint(operands)


def _has_full_operand(
    node: Node, lazy: set[Value], operands: Sequence[Value] | None = None
) -> bool:
    """Tell whether an operand outside `lazy`, the possible broadcasts, has the result's shape."""
    shape = node.outputs[0].shape
    return any(
        x not in lazy and x.shape == shape for x in (node.inputs if operands is None else operands)
    )
