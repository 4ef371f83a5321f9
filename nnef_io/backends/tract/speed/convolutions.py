"""Faster forms of the convolutions that suffer most from a symbolic size.

With a symbol in its input's shape, tract first copies the input once for each tap of the filter,
and then runs one matmul for each group. Neither form here can be pulsed, so they are used only
along sizes that could not be pulsed anyway.
"""

from __future__ import annotations

import operator
from functools import reduce
from itertools import product

from nnef_io import ops
from nnef_io.backends.tract.stages import EXPAND, rule
from nnef_io.ir import dims
from nnef_io.ir.dims import Dim, Symbol
from nnef_io.ir.graph import Graph, Value, with_bodies
from nnef_io.ir.rules import Declined, Outcome, Site
from nnef_io.ir.types import F32, I64

_LEAST_CHANNELS = 16  # of a depthwise convolution, to fill tract's vectors
_MOST_CHANNELS = 64  # of a tiled convolution: with more, the matmul outweighs the copy
_LEAST_TAPS = 5  # of a tiled convolution
_LEAST_UPSAMPLING = 64  # an axis of `64*T` or more is taken to be long, as in a vocoder
_TILE = 512


@rule(EXPAND, "depthwise-by-gathers", ops.Conv)
def depthwise_by_gathers(site: Site[ops.Conv], x: Value, weights: Value, *bias: Value) -> Outcome:
    """Sum shifted copies of the input, because tract's depthwise kernel needs fixed shapes.

    The channels move to the last axis. One gather adds an axis for the taps along the last spatial
    axis, and each tap along the other axes takes a further gather.
    """
    window, channels, sizes = site.op.window, site.op.groups, site.result.shape[2:]
    if not x.shape[1] == site.result.shape[1] == channels >= _LEAST_CHANNELS:
        return None
    if (declined := _declined(site, x, weights)) is not None:
        return declined

    def positions(axis: int) -> Value:
        steps = ops.iota(site.b, sizes[axis])
        return steps if window.stride[axis] == 1 else steps * window.stride[axis]

    last, taps = len(sizes) - 1, window.size[-1]
    padded = ops.pad(ops.move_axis(x, 1, -1), [(0, 0), *window.padding, (0, 0)])
    offsets = site.b.constant([[tap * window.dilation[-1] for tap in range(taps)]], I64)
    windows = ops.gather(padded, ops.unsqueeze(positions(last), 1) + offsets, 1 + last)
    cells = list(product(*map(range, window.size[:-1])))
    rows = ops.reshape(weights, [channels, len(cells), *(1 for _ in sizes), taps])
    filters, terms = ops.move_axis(rows, 0, -1), []
    for row, cell in enumerate(cells):
        shifted = windows
        for axis, tap in enumerate(cell):
            indices = positions(axis) + tap * window.dilation[axis] if tap else positions(axis)
            shifted = ops.gather(shifted, indices, 1 + axis)
        terms.append(shifted * ops.narrow(filters, 0, row, row + 1))
    total = ops.squeeze(ops.reduce("sum", reduce(operator.add, terms), [-2]), -2)
    if bias:
        total = total + ops.squeeze(bias[0], 0)
    return ops.move_axis(total, -1, 1)


@rule(EXPAND, "convolution-in-tiles", ops.Conv)
def convolution_in_tiles(site: Site[ops.Conv], x: Value, weights: Value, *bias: Value) -> Outcome:
    """Convolve short tiles in a scan, as tract's copy of a long signal would not fit the cache."""
    op, window = site.op, site.op.window
    if x.rank != 3 or op.groups != 1 or window.stride != (1,) or window.size[0] < _LEAST_TAPS:
        return None
    (batch, channels, length), span = site.result.shape, window.spans[0]
    is_narrow = max(weights.shape[:2], key=dims.bounds) in range(2, _MOST_CHANNELS + 1)
    if not (is_narrow and _is_long(length) and span <= _TILE // 4):
        return None
    if (declined := _declined(site, x, weights)) is not None:
        return declined

    ((before, after),), count = window.padding, dims.ceil_divide(length, _TILE)
    padded = ops.pad_axis(x, 2, before, after + _TILE)
    starts = ops.iota(site.b, count, 0, 2) * _TILE
    tiles = ops.gather(padded, starts + ops.iota(site.b, _TILE + span - 1, 1, 2), 2)

    def step(states: list[Value], items: list[Value]) -> tuple[list[Value], list[Value]]:
        # Without a gather at each end, tract would lift the convolution out of the scan.
        (zero,), (tile, tick) = states, items
        y = site.b.apply(ops.Conv(window.unpadded()), ops.gather(tile, zero), weights, *bias)
        return [ops.minimum(zero, tick)], [ops.gather(y, zero)]

    # Without this gather, tract before 0.23.9 would fail on moving the reshape into the scan.
    steps = ops.iota(site.b, batch * count)
    scanned = [ops.gather(ops.flatten(ops.move_axis(tiles, 2, 1), 0, 2), steps), steps]
    _, (pieces,) = ops.scan(step, [site.b.constant([0], I64)], scanned)
    joined = ops.move_axis(ops.reshape(pieces, [batch, count, channels, _TILE]), 1, 2)
    return ops.narrow(ops.flatten(joined, 2), 2, 0, length)


def _is_long(size: Dim) -> bool:
    """Tell whether a symbolic size is a large multiple of its symbols, such as `256*T`."""
    factors = [factor for monomial, factor in dims.terms(size).items() if monomial]
    return bool(factors) and min(factors) >= _LEAST_UPSAMPLING


def _declined(site: Site[ops.Conv], x: Value, weights: Value) -> Declined | None:
    """Return the reason to leave a convolution as it is, if there is one."""
    symbols = dims.symbols_of(x.shape[2:])
    if not symbols:
        return Declined("its spatial sizes are fixed")
    if x.dtype != F32 or site.op.symbols() or not weights.type.is_fixed:
        return Declined("it needs f32, and a fixed filter and padding")
    if isinstance(site.parent, ops.Scan):
        return Declined("it is inside a loop")
    could_be_pulsed = symbols - site.analysis(_summarized, across_bodies=True)
    if site.target.stream or (len(symbols) == 1 and could_be_pulsed):
        return Declined("the model may be pulsed, which the faster form cannot be")
    return None


def _summarized(graph: Graph) -> set[Symbol]:
    """Return the symbols that cannot be pulsed, since they depend on data or are reduced over."""
    found: set[Symbol] = set()
    for node in (node for inner in with_bodies(graph) for node in inner.nodes):
        if isinstance(node.op, ops.Reduce):
            found |= dims.symbols_of(node.inputs[0].shape[axis] for axis in node.op.axes)
        elif isinstance(node.op, ops.Measure):
            found.add(node.op.measures)
    return found
