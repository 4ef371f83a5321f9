"""Finds out what a graph does with each input, which tells the values that suit it."""

from __future__ import annotations

from collections import defaultdict
from dataclasses import dataclass, field

import numpy as np

from nnef_io import ops
from nnef_io.ir import dims
from nnef_io.ir.dims import Dim, Expr
from nnef_io.ir.graph import Graph, Node, Value, downstream
from nnef_io.ir.types import BOOL
from nnef_io.ops.layout import Rearrangement
from nnef_io.ops.recurrent import Recurrence

_GATHERS = ops.Gather, ops.GatherElements, ops.GatherND
_CARRIERS = Rearrangement, ops.Cast, ops.Coerce, ops.Require, ops.Pad, ops.TopK, *_GATHERS
_MOST_CHOICES = 1 << 16


@dataclass
class Use:
    """How a graph uses the values of one input."""

    indexes: list[Dim] = field(default_factory=list)  # the dimensions that it indexes
    counts: list[Dim] = field(default_factory=list)  # the dimensions along which it gives a length
    choices: set[float] = field(default_factory=set)  # the constants that it is tested to equal
    limits: set[float] = field(default_factory=set)  # the constants that it meets in < or >
    cache: tuple[Dim, Dim] | None = None  # its length before and after new data is appended to it
    categories: int = 0  # how many strings it can stand for, if it replaces a string input
    is_size: bool = False  # whether it sets a dimension
    is_flag: bool = False  # whether it is cast to bool


def uses_of(graph: Graph) -> list[Use]:
    """Return the use of each input, following it through the nodes that pass its values on."""
    uses = [Use() for _ in graph.inputs]
    carried: dict[Value, set[int]] = defaultdict(set, {x: {i} for i, x in enumerate(graph.inputs)})
    ramps: dict[Value, Dim] = {}  # the tensors that hold 0, 1, 2, ... and their lengths
    data = downstream(graph, graph.inputs)
    for node in graph.nodes:
        result = node.outputs[0]
        if isinstance(node.op, ops.Iota | ops.Measure):
            ramps[result] = result.shape[0]
        for position, x in enumerate(node.inputs):
            for source in carried.get(x, ()):
                _note(uses[source], node, position, ramps)
                if position == 0 and uses[source].cache is None:
                    uses[source].cache = _growth(node, data)
            if (x in carried or x in ramps) and _passes_on(node, position):
                carried[result] |= carried.get(x, set())
                if x in ramps:
                    ramps[result] = ramps[x]
    return uses


def _passes_on(node: Node, position: int) -> bool:
    """Return whether a node's result holds values of the operand at this position."""
    op = node.op
    if isinstance(op, ops.Concat | ops.Select):
        return node.inputs[position].dtype == node.outputs[0].dtype
    if isinstance(op, ops.Binary | ops.Reduce):
        return op.name in ("min", "max")
    return position == 0 and isinstance(op, _CARRIERS) and op != ops.Cast(BOOL)


def _growth(node: Node, data: set[Value]) -> tuple[Dim, Dim] | None:
    """Return the first operand's length before and after, if the node appends new data to it."""
    if not isinstance(node.op, ops.Concat) or node.outputs[0].dtype.kind != "f":
        return None
    past, *appended = (x.shape[node.op.axis] for x in node.inputs if x in data)
    if not (isinstance(past, Expr) and appended) or past.symbols & dims.symbols_of(appended):
        return None
    padding = dims.terms(appended[0]).get((), 0) if isinstance(appended[0], Expr) else 0
    return past, past + appended[0] - padding


def _note(use: Use, node: Node, position: int, ramps: dict[Value, Dim]) -> None:
    """Record in `use` what a node does with the operand at this position."""
    op, x = node.op, node.inputs[0]
    if position == 1 and isinstance(op, ops.Gather | ops.GatherElements | ops.ScatterElements):
        use.indexes.append(x.shape[op.axis])
    elif position == 1 and isinstance(op, ops.GatherND | ops.ScatterND):
        depth, first = node.inputs[1].shape[-1], op.batch if isinstance(op, ops.GatherND) else 0
        use.indexes += x.shape[first:][: depth if isinstance(depth, int) else 0]
    elif isinstance(op, Recurrence) and op.operand_names()[position] == "lengths":
        use.counts.append(x.shape[0])
    elif isinstance(op, ops.Measure):
        use.is_size = True
    elif op == ops.Cast(BOOL):
        use.is_flag = True
    elif isinstance(op, ops.Binary):
        other = node.inputs[1 - position]
        if op.name in ("lt", "le", "gt", "ge") and other in ramps:
            use.counts.append(ramps[other])
        elif op.name in ("lt", "le", "gt", "ge") and other.scalar is not None:
            use.limits.add(other.scalar)
        elif op.name in ("eq", "ne") and other in ramps:
            use.indexes.append(ramps[other])
        elif op.name in ("eq", "ne") and other.data and other.data.size <= _MOST_CHOICES:
            use.choices.update(np.unique(other.data.read()).tolist())
