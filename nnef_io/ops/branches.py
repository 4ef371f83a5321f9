"""Makes a branch safe to run when it is not taken, and selects between two branches' results."""

from __future__ import annotations

from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace

from nnef_io.errors import UnsupportedError
from nnef_io.ir import dims
from nnef_io.ir.dims import Dim, Expr, Symbol
from nnef_io.ir.graph import Graph, Node, Value, with_bodies
from nnef_io.ir.op import Op, Trait
from nnef_io.ir.types import Shape
from nnef_io.ops.conditions import (
    clamped_symbols,
    conditions,
    find_valid_sizes,
    lower_bounds,
    needed_length,
)
from nnef_io.ops.control import Scan
from nnef_io.ops.elementwise import DIV, equal, full, minimum, where
from nnef_io.ops.indexing import Gather, GatherElements, ScatterElements, gather
from nnef_io.ops.layout import Coerce, coerce_shape, concat, narrow, reshape
from nnef_io.ops.linear import MatMul
from nnef_io.ops.padding import pad_axis
from nnef_io.ops.quantized import IntegerConv, IntegerMatMul
from nnef_io.ops.sizes import Measure, Require, iota, known_dims, require
from nnef_io.ops.window import Conv, Deconv

_LARGE_LAYER = 1 << 16  # the number of weights from which a layer is worth skipping


def inline_guarded(
    graph: Graph, arguments: Sequence[Value], wanted: Value, facts: Sequence[Dim]
) -> list[Value]:
    """Inline a graph so that no check, index, division or size can fail unless `wanted` is true.

    When `wanted` is false, the graph runs at small sizes that it is valid for, so the results may
    have other shapes. `facts` are size expressions that are known not to be negative.
    """
    b, wanted = wanted.builder, reshape(wanted, [])
    if wanted.scalar:
        return b.inline(graph, arguments)
    nodes = [node for inner in with_bodies(graph) for node in inner.nodes]
    own = {node.op.measures for node in nodes if isinstance(node.op, Measure)}
    safe = _safe_sizes(graph, own, facts)
    raised = lower_bounds(_own_conditions(graph.nodes), clamped_symbols(graph.nodes))
    sizes: dict[Symbol, Dim] = {}
    for old in sorted(safe.keys() - own, key=str):
        length = where(wanted, b.extents(dims.of_atom(old)), safe[old])
        if old in raised:
            length = require(length, length >= raised[old].least, "an input is too short")
        sizes[old] = _new_measured_size(length, raised.get(old, old).least)

    def harmless(node: Node, operands: Sequence[Value]) -> Sequence[Value]:
        op = node.op.bound(sizes) if sizes else node.op
        if Trait.INDEXES in op.traits and not _needs_no_guard(op, *operands):
            operands = [operands[0], where(wanted, operands[1], 0), *operands[2:]]
        elif op == DIV and operands[1].dtype.kind != "f" and not operands[1].scalar:
            operands = [operands[0], where(wanted, operands[1], 1)]
        elif isinstance(op, Measure):
            operands = [where(wanted, operands[0], safe.get(op.measures, op.measures.least))]
        elif isinstance(op, Require):
            return [require(operands[0], operands[1] | ~wanted, op.reason)]
        elif isinstance(op, Coerce):
            x = operands[0]
            fits = equal(b.extents(x.shape[op.axis]), op.extent) | ~wanted
            x = require(x, fits, f"axis {op.axis} of {x.type} must have size {op.extent}")
            return [crop_or_pad(x, x.type.with_extent(op.axis, op.extent).shape)]
        elif isinstance(step := op, Scan):
            types = [x.type.with_shape(resized(x)) for x in step.body.inputs]
            body, captured = b.trace(types, lambda *xs: b.inline(step.body, xs, harmless))
            op, operands = replace(step, body=body), [*operands, *captured]
        return [*map(coerce_shape, b.apply_all(op, *operands), map(resized, node.outputs))]

    def resized(x: Value) -> Shape:
        return tuple(dims.substitute(dim, sizes) for dim in x.shape)

    return b.inline(graph, [crop_or_pad(x, resized(x)) for x in arguments], harmless)


def _needs_no_guard(op: Op, x: Value, indices: Value, *_: Value) -> bool:
    """Tell whether constant indices fit their axis, or will once the axis has a safe size."""
    if not indices.is_constant or not isinstance(op, Gather | GatherElements | ScatterElements):
        return False
    return not dims.at_least(needed_length(indices), x.shape[op.axis] + 1)


def guard_conditions(graph: Graph) -> list[Expr]:
    """Return the size expressions that must not be negative for `inline_guarded`'s nodes to run."""
    nodes = list(graph.nodes)
    for node in nodes:  # the sizes that a scan measures are guarded too
        if isinstance(node.op, Scan) and node.op.measures_sizes:
            nodes += node.op.body.nodes
    coerced = [node.op.extent for node in nodes if isinstance(node.op, Coerce)]
    return _own_conditions(nodes) + [size for size in coerced if isinstance(size, Expr)]


def _own_conditions(nodes: Sequence[Node]) -> list[Expr]:
    """Return the nodes' size conditions, except for `Coerce`, whose operand is made to fit."""
    return conditions(node for node in nodes if not isinstance(node.op, Coerce))


def _safe_sizes(graph: Graph, own: Collection[Symbol], facts: Sequence[Dim]) -> dict[Symbol, Dim]:
    """Choose the values that symbols take when the branch is not taken.

    A symbol needs one if it could make a node fail, or is costly. The graph itself measures `own`.
    """
    axis_sizes = [dim for x in graph.inputs for dim in x.shape]
    known = [*facts, *axis_sizes]
    raised = lower_bounds(known, _base_symbols(known))
    bounded: dict[Symbol, Dim] = {old: dims.of_atom(new) for old, new in raised.items()}

    def may_be_negative(size: Dim, values: Mapping[Symbol, Dim]) -> bool:
        return size not in known and not dims.at_least(dims.substitute(size, values), 0)

    sizes: list[Dim] = [*guard_conditions(graph), *axis_sizes]
    costly = _costly_symbols(graph) - {*own}
    risky = costly | _base_symbols([size for size in sizes if may_be_negative(size, bounded)])
    if not risky:
        return {}
    while (
        linked := _base_symbols([n for n in sizes if not risky.isdisjoint(_base_symbols([n]))])
        - risky
    ):
        risky |= linked
    sizes = [size for size in sizes if not risky.isdisjoint(_base_symbols([size]))]
    if (safe := find_valid_sizes(sizes, sorted(risky, key=str))) is None:
        raise UnsupportedError(
            "NNEF runs a branch even when it is not taken, "
            "and no input sizes were found at which this one can run."
        )
    inner = {symbol: size for symbol, size in safe.items() if symbol in own}
    return (
        safe if costly or any(may_be_negative(size, bounded | inner) for size in sizes) else inner
    )


def _costly_symbols(graph: Graph) -> set[Symbol]:
    """Return the symbols that are worth shrinking, because they multiply the work of large layers.

    Shrinking costs a copy of each operand of the graph that has the symbol. A batch size is in
    nearly all of them, caches included, so it is chosen only for a layer that has no other symbol.
    """
    found: set[Symbol] = set()
    for node in graph.nodes:
        if not isinstance(node.op, MatMul | Conv | Deconv | IntegerMatMul | IntegerConv):
            continue
        x, weights = node.inputs[:2]
        if isinstance(count := weights.type.size, int) and count >= _LARGE_LAYER:
            batch = _base_symbols(x.shape[:1])
            found |= (_base_symbols(x.shape[1:]) - batch) or batch
    return found


def _base_symbols(sizes: Sequence[Dim]) -> set[Symbol]:
    return {symbol for symbol in dims.symbols_of(sizes) if symbol.definition is None}


def _new_measured_size(length: Value, least: int = 0) -> Expr:
    """Return a new symbol for a length, which is easier to reason with than its expression."""
    (new,) = length.builder.new_symbol("size").symbols
    new = replace(new, least=least)
    length.builder.apply(Measure(new), length)
    return dims.of_atom(new)


def crop_or_pad(x: Value, shape: Sequence[Dim]) -> Value:
    """Give `x` this shape by cropping it, or padding it with zeros, at the end of each axis."""
    for axis, (old, new) in enumerate(zip(x.shape, shape, strict=True)):
        if old == new:
            continue
        if old == 0:
            return full(0, shape, x)
        if isinstance(gap := new - old, int):
            x = narrow(pad_axis(x, axis, 0, max(gap, 0)), axis, 0, new)
        else:
            longer = concat([x, full(0, x.type.with_extent(axis, 1).shape, x)], axis)
            x = gather(longer, minimum(iota(x.builder, new), old), axis)
    return x


class BranchSelector:
    """Selects between the results of two branches, whose shapes may differ.

    All axes that have the same pair of sizes in the two branches share one measured size.
    """

    def __init__(self, condition: Value) -> None:
        self.condition = reshape(condition, [])
        self._sizes: dict[tuple[Dim, Dim], Dim] = {}

    def of(self, x: Value, y: Value, first: Shape, second: Shape) -> Value:
        """Select `x` or `y`, whose shapes are `first` and `second` when their branch is taken."""
        if x is y:
            return x
        shape = [*map(self._size, first, second, x.shape, y.shape)]
        return where(self.condition, crop_or_pad(x, shape), crop_or_pad(y, shape))

    def _size(self, first: Dim, second: Dim, of_x: Dim, of_y: Dim) -> Dim:
        """Return the size of a selected axis, which is `first` or `second` by the condition.

        No new symbol is needed if the condition compares the two, as in "resize unless equal".
        """
        b, holds = self.condition.builder, known_dims(self.condition)
        same = equal(b.extents(first), second)
        if first == second or holds == known_dims(same):
            return second
        if holds == known_dims(~same):
            return first
        if (first, second) not in self._sizes:
            self._sizes[first, second] = _new_measured_size(
                where(self.condition, b.extents(of_x), of_y)
            )
        return self._sizes[first, second]
