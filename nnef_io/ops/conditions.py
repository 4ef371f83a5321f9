"""Derives the sizes at which nodes can run, and lower bounds for their symbols.

A *condition* is a size expression that must not be negative: `T - 3` stands for `T >= 3`.
"""

from __future__ import annotations

from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace

from nnef_io.ir import dims
from nnef_io.ir.composite import Composite
from nnef_io.ir.dims import Choice, Dim, Expr, Quotient, Symbol
from nnef_io.ir.graph import Node, Value
from nnef_io.ir.op import Trait
from nnef_io.ops.control import Scan
from nnef_io.ops.indexing import ScatterElements, indexed_dims
from nnef_io.ops.layout import Broadcast, Coerce, Slice
from nnef_io.ops.padding import Pad
from nnef_io.ops.reduction import ArgReduce, TopK
from nnef_io.ops.signal import Fft, WindowedFft
from nnef_io.ops.window import Conv, Deconv, Pool

_MOST_DEFINITIONS = 2  # in one size; solving through more of them takes exponential time
_LARGEST_BOUND = 1 << 24


def conditions(nodes: Iterable[Node]) -> list[Expr]:
    """Return the size expressions that must not be negative for the nodes to run, in order."""
    found = dict.fromkeys(size + 0 for node in nodes for size in _node_conditions(node))
    return [size for size in found if isinstance(size, Expr) and not dims.at_least(size, 0)]


def _node_conditions(node: Node) -> Iterator[Dim]:
    op, operands, y = node.op, node.inputs, node.outputs[0]
    if isinstance(op, Scan):
        length = operands[op.states].shape[0]
        outer = op.symbols() | dims.symbols_of(n for x in operands for n in x.shape)
        yield from (size * length for size in conditions(op.body.nodes) if size.symbols <= outer)
    if all(x.type.is_fixed for x in (*operands, *node.outputs)) and not op.symbols():
        return
    yield from (dim for result in node.outputs for dim in result.shape)
    yield from kernel_conditions(node)
    if isinstance(op, Composite):
        yield from conditions(op.body(*(x.type for x in operands)).nodes)
    elif isinstance(op, Conv | Deconv | Pool):
        yield from (count - 1 for count in y.shape[2:])
    elif isinstance(op, Slice):
        yield from (op.begin, op.end - op.begin, operands[0].shape[op.axis] - op.end)
    elif isinstance(op, Coerce):
        yield from _equal(operands[0].shape[op.axis], op.extent)
    elif isinstance(op, TopK):
        yield operands[0].shape[op.axis] - op.k
    elif isinstance(op, ArgReduce):
        yield (operands[0].shape[op.axis] - 1) * y.type.size
    elif isinstance(op, Pad) and op.mode != "constant":
        for dim, amounts in zip(operands[0].shape, op.amounts, strict=True):
            if any(amounts):
                yield dim - 1 - (max(amounts) if op.mode == "reflect" else 0)
    elif Trait.INDEXES in op.traits:
        x, indices = operands[:2]
        sizes = indexed_dims(op, x.type, indices.type)
        for dim, needed in zip(sizes, _needed_lengths(indices, len(sizes)), strict=True):
            yield (dim - needed) * indices.type.size
    elif isinstance(op, Broadcast) or Trait.ELEMENTWISE in op.traits:
        for x in operands:
            for own, joint in zip(x.shape, y.shape, strict=True):
                if own not in (1, joint):
                    yield from _equal((own - 1) * (own - joint), 0)


def kernel_conditions(node: Node) -> Iterator[Dim]:
    """Yield the conditions that runtimes need, although the operation's definition does not."""
    op = node.op
    if isinstance(op, Fft):
        yield node.inputs[0].shape[op.axis] - 1
    elif isinstance(op, WindowedFft):  # a signal is at least as long as one frame
        yield from (count - 1 for count in node.inputs[0].shape[1:-2])
    elif isinstance(op, Pool | Deconv):
        yield from (dim - 1 for dim in node.inputs[0].shape[2:])
    elif isinstance(op, ScatterElements):
        pairs = enumerate(zip(node.inputs[0].shape, node.inputs[1].shape, strict=True))
        yield from (dim - count for axis, (dim, count) in pairs if axis != op.axis)


def _equal(a: Dim, b: Dim) -> tuple[Dim, Dim]:
    return a - b, b - a


def needed_length(indices: Value) -> int:
    """Return the least length of an axis that these indices fit, or 1 if they are not constant."""
    return _needed_lengths(indices, 1)[0]


def _needed_lengths(indices: Value, count: int) -> list[int]:
    """Return how long each axis must be, for indices that are tuples of `count` coordinates."""
    if indices.data is None or not indices.data.size:
        return [1] * count
    columns = indices.data.read().reshape(-1, count).T
    return [max(int(column.max()) + 1, -int(column.min())) for column in columns]


def clamped_symbols(nodes: Sequence[Node]) -> set[Symbol]:
    """Return the input symbols that occur in a minimum, a maximum or another symbol's definition.

    A lower bound on such a symbol may simplify those sizes.
    """
    sizes = {n for node in nodes for y in node.outputs for n in y.shape if isinstance(n, Expr)}
    pending = [*sizes, *(size for node in nodes for size in node.op.expressions())]
    found: set[Symbol] = set()
    while pending:
        for atom in (atom for monomial in dims.terms(pending.pop()) for atom in monomial):
            if isinstance(atom, Quotient):
                pending.append(atom.numerator)
            elif isinstance(atom, Choice) or atom.definition is not None:
                found |= dims.of_atom(atom).symbols
    return {symbol for symbol in found if not symbol.measured}


def lower_bounds(sizes: Sequence[Dim], symbols: Collection[Symbol]) -> dict[Symbol, Symbol]:
    """Map each symbol whose lower bound the conditions raise to a copy with the new bound."""
    raised: dict[Symbol, Symbol] = {}
    smallest = _smallest_values(dims.symbols_of(sizes), raised)
    for size in sizes:
        if dims.bounds(dims.substitute(size, smallest))[0] >= 0:
            continue
        for symbol in sorted(dims.symbols_of([size]).intersection(symbols), key=str):
            known: dict[Symbol, Dim] = {old: dims.of_atom(new) for old, new in raised.items()}
            current = raised.get(symbol, symbol)
            simpler = dims.substitute(size, known)
            if len(dims.definitions(dims.symbols_of([simpler]))) > _MOST_DEFINITIONS:
                break
            if (least := _lower_bound(simpler, current)) > current.least:
                raised[symbol] = replace(symbol, least=least)
                smallest = _smallest_values(smallest.keys(), raised)
    return raised


def _smallest_values(
    symbols: Collection[Symbol], raised: Mapping[Symbol, Symbol]
) -> dict[Symbol, Dim]:
    """Map each symbol to its lower bound, and each defined symbol to its value at those bounds."""
    values: dict[Symbol, Dim] = {s: raised.get(s, s).least for s in symbols if s.definition is None}
    for symbol in dims.definitions(symbols):
        values[symbol] = dims.substitute(symbol.definition or 0, values)
    return values


def _lower_bound(size: Dim, symbol: Symbol) -> int:
    """Find by bisection a lower bound for `symbol`: any smaller value makes `size` negative."""

    def fails(low: int, high: int) -> bool:
        within = dims.of_atom(replace(symbol, least=low, most=high)) if low < high else low
        return dims.bounds(dims.substitute(size, {symbol: within}))[1] < 0

    least, step = symbol.least, 1
    while step and least < _LARGEST_BOUND:
        least, step = (
            (least + step, step * 2) if fails(least, least + step - 1) else (least, step // 2)
        )
    return least if least < _LARGEST_BOUND else symbol.least


def find_valid_sizes(sizes: Sequence[Dim], symbols: Sequence[Symbol]) -> dict[Symbol, Dim] | None:
    """Search for small values of the symbols at which no size is negative, or return None."""
    raised = lower_bounds(sizes, symbols)
    values: dict[Symbol, Dim] = {
        s: max(raised.get(s, s).least, int(not s.measured)) for s in symbols
    }  # kernels are more reliable on one element than on an empty tensor

    def faults(candidate: dict[Symbol, Dim]) -> int:
        return sum(dims.bounds(dims.substitute(size, candidate))[1] < 0 for size in sizes)

    left = faults(values)
    while left:
        numbers = sorted({*range(17), *(n for n in values.values() if isinstance(n, int))})
        groups = [*([s] for s in symbols), symbols]
        candidates = (
            values | {s: max(n, raised.get(s, s).least) for s in group}
            for group in groups
            for n in numbers
        )
        values = min(candidates, key=faults, default=values)
        if faults(values) >= left:
            return None
        left = faults(values)
    return values
