"""Rewrites attention whose mask is a band, so that it computes only the scores within that band.

Full attention has the streamed axis twice, for queries and for keys, and tract can pulse only one.
So the queries are cut into *blocks*, of one frame or of one chunk of the mask, and each block
attends to a *window* of keys. `[..., queries, keys] -> [..., blocks, queries of a block, window]`
"""

from __future__ import annotations

import math
from collections.abc import Collection
from typing import NamedTuple

import numpy as np

from nnef_io import ops
from nnef_io.backends.tract.operations import failing_where
from nnef_io.backends.tract.stages import BANDS, rule
from nnef_io.backends.tract.streaming import frames
from nnef_io.backends.tract.streaming.positions import Formula, formulas
from nnef_io.ir.dims import Dim
from nnef_io.ir.graph import Graph, Node, Value
from nnef_io.ir.op import Trait
from nnef_io.ir.rules import Outcome, Site
from nnef_io.ir.types import BOOL
from nnef_io.ops.elementwise import BINARY, COMPARISONS
from nnef_io.weights.tensors import Array

_WEAKEST_MASK = -1e4  # exporters hide a key by setting or adding this, or less
_SURE_MASK = -1e30  # no score outweighs this
_WIDEST_BAND = 2048
_SCALINGS = ops.Binary("mul"), ops.Binary("div")


class _Comparison(NamedTuple):
    """A mask that compares `sign * (query // chunk - key // chunk) + offset` with 0."""

    name: str
    sign: int
    chunk: int
    offset: int

    def table(self, block: int, keys: Array) -> Array:
        """Evaluate the mask for the first `block` queries (rows) and these keys (columns)."""
        distance = np.arange(block)[:, None] // self.chunk - keys // self.chunk
        return BINARY[self.name][0](self.sign * distance + self.offset, np.array(0))


class _Band(NamedTuple):
    """The nodes that compute banded attention weights, and the band's width in blocks of keys."""

    nodes: list[Node]
    comparisons: dict[Node, _Comparison]
    block: int
    before: int
    after: int
    mask: float
    """The greatest score that the softmax can see for a hidden key, if its own score is 0."""


@rule(BANDS, "chunked-attention", ops.MatMul, needs=(ops.Iota,))
def over_chunks(site: Site[ops.MatMul], weights: Value, values: Value) -> Outcome:
    """Compute attention chunk by chunk if its mask allows, as tract cannot pulse full attention."""
    band = None if site.target.stream else _find_band(site, _SURE_MASK)
    return _banded_attention(site, band, values) if band and band.block > 1 else None


@rule(BANDS, "banded-attention", ops.MatMul, needs=(ops.Iota,))
def over_any_band(site: Site[ops.MatMul], weights: Value, values: Value) -> Outcome:
    """Compute attention only within the band of its mask, as tract cannot pulse full attention."""
    band = _find_band(site, _WEAKEST_MASK) if site.target.stream else None
    return _banded_attention(site, band, values) if band else None


def _find_band(site: Site[ops.MatMul], masked: float) -> _Band | None:
    """Return the band outside which the weights are 0. A score `<= masked` gets the weight 0."""
    weights = site.original.inputs[0]
    length = weights.shape[-1]
    if site.op.transpose_a or isinstance(length, int) or weights.shape[-2] != length:
        return None
    nodes, comparisons = _weight_nodes(weights, site)
    block = math.lcm(*(comparison.chunk for comparison in comparisons.values()))
    reach = max((c.chunk * (abs(c.offset) + 1) for c in comparisons.values()), default=0)
    if not 0 < reach <= _WIDEST_BAND or block > _WIDEST_BAND:
        return None
    keys = np.arange(-reach - 1, block + reach + 1)
    tables = {node: comparison.table(block, keys) for node, comparison in comparisons.items()}
    far_past, own_frame, far_future = (
        {node: table[0, column] for node, table in tables.items()} for column in (0, reach + 1, -1)
    )
    # A finite mask hides a key only if another key is visible. A query that sees no key at all
    # spreads its weights over the whole signal.
    if _has_other_masks(nodes, comparisons) or not _is_visible(nodes, own_frame):
        masked = -math.inf
    if not (_vanishes(nodes, far_past, masked) and _vanishes(nodes, far_future, masked)):
        return None
    first = min(keys[(table != table[0, 0]).any(0)].min() for table in tables.values())
    last = max(keys[(table != table[0, -1]).any(0)].max() for table in tables.values())
    before, after = max(-(int(first) // block), 0), max(int(last) // block, 0)
    hidden = (_known_elements(nodes, far, masked) for far in (far_past, far_future))
    scores = [known.get(node.inputs[0]) for known in hidden for node in _softmaxes(nodes)]
    mask = max(filter(None, scores), default=-math.inf)
    return _Band(nodes, comparisons, block, before, after, mask)


def _weight_nodes(
    weights: Value, site: Site[ops.MatMul]
) -> tuple[list[Node], dict[Node, _Comparison]]:
    """Return the `[..., queries, keys]` nodes that compute the weights, and the masks among them.

    The search stops at matmuls and masks. It returns nothing if it meets an unknown operation.
    """
    square, pending = weights.shape[-2:], [weights]
    found: set[Node] = set()
    comparisons = {}
    while pending:
        node = (x := pending.pop()).producer
        if x.shape[-2:] != square or node in found:
            continue
        if node is None:
            return [], {}
        found.add(node)
        if comparison := _as_comparison(node, site.analysis(formulas)):
            comparisons[node] = comparison
        elif _is_row_wise(node):
            pending += node.inputs
        elif not isinstance(node.op, ops.MatMul):
            return [], {}
    return sorted(found, key=site.analysis(_node_positions).__getitem__), comparisons


def _node_positions(graph: Graph) -> dict[Node, int]:
    return {node: position for position, node in enumerate(graph.nodes)}


def _as_comparison(node: Node, known: dict[Value, Formula]) -> _Comparison | None:
    """Describe a node that compares the positions of queries and keys. Return None for others."""
    op, rank = node.op, node.outputs[0].rank
    if not isinstance(op, ops.Binary) or op.name not in COMPARISONS:
        return None
    if not all(x in known for x in node.inputs) or node.outputs[0].shape[:-2] != (1,) * (rank - 2):
        return None
    slopes, offset = known[node.inputs[0]].plus(known[node.inputs[1]].times(-1))
    if not slopes:
        return None
    (_, chunk), sign = min(slopes.items())
    if abs(sign) == 1 and slopes == {(rank - 2, chunk): sign, (rank - 1, chunk): -sign}:
        return _Comparison(op.name, sign, chunk, int(offset.item()))
    return None


def _is_row_wise(node: Node) -> bool:
    """Tell whether a node treats each query's row separately, and so works on a band as well."""
    op, y = node.op, node.outputs[0]
    if isinstance(op, ops.Softmax):
        return op.axes == (y.rank - 1,)
    if isinstance(op, ops.Reshape):
        return node.inputs[0].shape[-2:] == y.shape[-2:]
    is_plain = isinstance(op, ops.Broadcast) or Trait.ELEMENTWISE in op.traits
    allowed: Collection[Dim] = (1, y.shape[-1])
    return is_plain and all(n in allowed for x in node.inputs for n in x.shape[-2:])


def _has_other_masks(nodes: list[Node], comparisons: Collection[Node]) -> bool:
    """Tell whether anything but the comparisons, such as a mask of padded keys, can hide a key."""
    square = nodes[-1].outputs[0].shape[-2:]
    for node in nodes:
        if node in comparisons or not _is_row_wise(node):
            continue
        for x in node.inputs:
            is_factor = x.shape[-2:] == (1, 1) and (x.is_constant or node.op in _SCALINGS)
            if x.shape[-2:] != square and not is_factor:
                return True
    return False


def _is_visible(nodes: list[Node], masks: dict[Node, np.bool_]) -> bool:
    """Tell whether a key reaches each softmax unmasked, if the comparisons give these values."""
    known = _known_elements(nodes, masks, -math.inf)
    return all(known.get(node.inputs[0]) is None for node in _softmaxes(nodes))


def _vanishes(nodes: list[Node], masks: dict[Node, np.bool_], masked: float) -> bool:
    """Tell whether a key's weight is 0, after each softmax too, if the comparisons give `masks`."""
    known = _known_elements(nodes, masks, masked)
    return all(known[node.outputs[0]] == 0 for node in (*_softmaxes(nodes), nodes[-1]))


def _softmaxes(nodes: list[Node]) -> list[Node]:
    return [node for node in nodes if isinstance(node.op, ops.Softmax)]


def _known_elements(
    nodes: list[Node], masks: dict[Node, np.bool_], masked: float
) -> dict[Value, float | None]:
    """Return each node's value for one query and key, given the comparisons' values in `masks`.

    None means that it depends on the data. A score plus a large negative mask counts as that mask.
    """
    known: dict[Value, float | None] = {}
    for node in nodes:
        op, operands = node.op, [known.get(x, x.scalar) for x in node.inputs]
        lowest = min((x for x in operands if x is not None), default=math.inf)
        result: float | None = None
        if node in masks:
            result = bool(masks[node])
        elif isinstance(op, ops.Softmax):
            result = 0 if lowest <= masked else None
        elif isinstance(op, ops.Reshape | ops.Broadcast):
            result = operands[0]
        elif isinstance(op, ops.Select):
            condition, if_true, if_false = operands
            if condition is not None or if_true == if_false:
                result = if_true if condition else if_false
        elif isinstance(op, ops.Unary | ops.Binary | ops.Cast) and None not in operands:
            result = op.evaluate(*map(np.array, operands, (x.dtype for x in node.inputs))).item()
        elif op == ops.Binary("add") and lowest <= _WEAKEST_MASK:
            result = lowest
        elif op in (ops.Binary("mul"), ops.Binary("and")) and 0 in operands:
            result = 0
        known[node.outputs[0]] = result
    return known


def _banded_attention(site: Site[ops.MatMul], band: _Band, values: Value) -> Value:
    """Rebuild the weights on blocks of queries and windows of keys, and multiply by `values`."""
    b, block, length = site.b, band.block, site.result.shape[-2]
    count = band.before + 1 + band.after

    def of_queries(x: Value) -> Value:
        return frames.blocks(x, x.rank - 2, block)

    def of_keys(x: Value) -> Value:
        joined = frames.windows(ops.pad_axis(of_queries(x), -3, 0, band.after), x.rank - 2, count)
        return ops.narrow(joined, -3, band.after, joined.shape[-3])

    def swapped(x: Value, is_needed: bool = True) -> Value:
        return ops.move_axis(x, -1, -2) if is_needed else x

    def operand(x: Value) -> Value:
        if x in banded:
            return banded[x]
        x = site.current(x)
        if x.shape[-2] != 1:
            return of_queries(x)
        return ops.unsqueeze(x, -3) if x.shape[-1] == 1 else swapped(of_keys(swapped(x)))

    exists = swapped(of_keys(ops.cast(ops.iota(b, length, 0, 2) + 1, values.dtype))) > 0
    keys = np.arange(count * block) - band.before * block
    banded: dict[Value, Value] = {}
    for node in band.nodes:
        op, y = node.op, node.outputs[0]
        if node in band.comparisons:
            table = b.constant(band.comparisons[node].table(block, keys), BOOL)
            banded[y] = ops.with_rank(table, y.rank + 1)
        elif isinstance(op, ops.MatMul):
            q, k = map(site.current, node.inputs)
            q, k = of_queries(swapped(q, op.transpose_a)), of_keys(swapped(k, not op.transpose_b))
            banded[y] = ops.matmul(q, k, transpose_b=True)
        elif isinstance(op, ops.Softmax):
            scores = ops.where(exists, operand(node.inputs[0]), -math.inf)
            if band.mask > _SURE_MASK:
                is_query = of_queries(ops.cast(ops.iota(b, length, 0, 2) + 1, values.dtype)) > 0
                is_high = ops.reduce("any", scores > -band.mask / 2, [y.rank])
                is_large = is_high | ops.reduce("all", scores < band.mask / 2, [y.rank])
                scores = failing_where(scores, is_query & is_large, "score_as_large_as_mask")
            banded[y] = b.apply(ops.Softmax((y.rank,)), scores)
        elif isinstance(op, ops.Reshape | ops.Broadcast):
            x = operand(node.inputs[0])
            shaped = ops.reshape if isinstance(op, ops.Reshape) else ops.broadcast_to
            banded[y] = shaped(x, [*y.shape[:-2], *x.shape[-3:]])
        else:
            banded[y] = b.apply(op, *map(operand, node.inputs))
    weights = ops.where(exists, banded[site.original.inputs[0]], 0)
    result = ops.matmul(weights, of_keys(swapped(values, site.op.transpose_b)))
    return ops.narrow(ops.flatten(result, result.rank - 3, result.rank - 1), -2, 0, length)
