"""Describes the symbol along which a model is pulsed, and how other sizes grow with it."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from fractions import Fraction
from functools import lru_cache
from typing import NamedTuple

from nnef_io.advice import Message, Option, either
from nnef_io.errors import UnsupportedError, UsageError
from nnef_io.ir import dims
from nnef_io.ir.dims import Atom, Choice, Dim, Expr, Quotient, Symbol
from nnef_io.ir.graph import Graph, Nested, Node, Value, with_bodies
from nnef_io.ir.remedies import fixed_sizes, spec_of
from nnef_io.ops.conditions import kernel_conditions, lower_bounds

_LONG = 1 << 24
_LONGEST_PERIOD = 1 << 16


class Growth(NamedTuple):
    """How a size grows: it is `rate * length`, plus a *surplus* that repeats every `period`."""

    rate: Fraction
    period: int = 1


@dataclass(frozen=True)
class Stream:
    """The symbol that stands for the signal's length, with queries about sizes that use it."""

    name: str

    def is_in(self, size: Dim) -> bool:
        """Tell whether a size depends on the signal's length."""
        return isinstance(size, Expr) and self.name in _input_names(size)

    def length(self, size: Dim) -> Expr:
        """Return the stream's symbol as it occurs in this size, with the range it has there."""
        return dims.of_atom(next(filter(self._is_stream, _symbols(size))))

    def axes(self, x: Value) -> list[int]:
        return [axis for axis, size in enumerate(x.shape) if self.is_in(size)]

    def axis(self, x: Value) -> int | None:
        """Return the axis of `x` that grows with the stream, or None unless there is just one."""
        axes = self.axes(x)
        return axes[0] if len(axes) == 1 else None

    def growth(self, size: Dim) -> Growth:
        """Return how the size grows once the signal is long."""
        return _growth(self, size)

    def is_clamped(self, size: Dim) -> bool:
        """Tell whether a min or max in a size chooses differently for short and long signals."""
        for atom in (atom for monomial in dims.terms(size) for atom in monomial):
            if isinstance(atom, Choice) and len({self.growth(n).rate for n in atom.options}) > 1:
                return True
            if any(map(self.is_clamped, dims.parts(atom))):
                return True
        return False

    def surpluses(self, size: Dim) -> Iterator[Fraction]:
        """Yield `size - rate * length` for each length in one period of a long signal.

        The first is the value after any whole number of pulses.
        """
        rate, period = self.growth(size)
        if period > _LONGEST_PERIOD:
            raise UnsupportedError(f"A pulse would be too long: the limit is {_LONGEST_PERIOD}.")
        for length in range(period * _LONG, period * (_LONG + 1)):
            frames = dims.substitute(
                size, dict.fromkeys(filter(self._is_stream, _symbols(size)), length)
            )
            assert isinstance(frames, int)
            yield frames - rate * length

    def symbol(self, graph: Graph) -> Symbol:
        """Return the stream's symbol from the graph's inputs, or raise if none of them has it."""
        symbols = dims.symbols_of(size for x in graph.inputs for size in x.shape)
        for symbol in filter(self._is_stream, symbols):
            return symbol
        ways: list[str | Option] = [Option("stream", name) for name in sorted(map(str, symbols))]
        if not ways and (spec := self._longest_axis(graph)):
            ways.append(Message("the axis of time as a symbol, such as ", Option("inputs", spec)))
        problem = f"the inputs have no symbolic size {self.name!r} to stream along"
        raise UsageError(problem + either(*ways, lead="\n  try: "))

    def _longest_axis(self, graph: Graph) -> dict[str, str]:
        """Return an `inputs` option that makes the first input's longest axis the streamed one."""
        for name, x in zip(graph.input_names, graph.inputs, strict=True):
            if x.rank:
                axis = x.shape.index(max(x.type.fixed_shape))
                return {name: spec_of(x.type.with_extent(axis, dims.symbol(self.name)))}
        return {}

    def lengthened(self, graph: Graph) -> Graph:
        """Raise the stream's lower bound, until a longer signal would simplify no size any further.

        This removes clamps, which tract would evaluate for one pulse and not for the whole signal.
        """
        symbol = self.symbol(graph)
        nodes = [node for inner in with_bodies(graph) for node in inner.nodes]
        sizes = {*filter(self.is_in, (size for node in nodes for size in _sizes(node)))}

        def at_least(least: int) -> dict[Symbol, Dim]:
            return {symbol: dims.of_atom(replace(symbol, least=least))}

        def formulas(least: int) -> list[str]:
            return [str(dims.substitute(size, at_least(least))) for size in sizes]

        least, step, settled = symbol.least, 1, formulas(_LONG)
        while step:
            is_short = formulas(least + step - 1) != settled and least < _LONG
            least, step = (least + step, step * 2) if is_short else (least, step // 2)
        # Later rules pad a pool's input, and would hide that the model rejects an empty one.
        needed = [size for node in graph.nodes for size in kernel_conditions(node)]
        least = max(least, lower_bounds(needed, [symbol]).get(symbol, symbol).least)
        return graph if least == symbol.least else _substituted(graph, at_least(least))

    def varying(self, subject: str, graph: Graph) -> UnsupportedError:
        """Return the error that `subject` varies with the length, with advice where possible."""
        period = 1
        for size in filter(self.is_in, (size for node in graph.nodes for size in _sizes(node))):
            with suppress(UnsupportedError):
                period = math.lcm(period, self.growth(size).period)
        specs = {}
        for name, x in zip(graph.input_names, graph.inputs, strict=False):
            if period > 1 and self.axes(x):
                shape = [size * period if self.is_in(size) else size for size in x.shape]
                specs[name] = spec_of(x.type.with_shape(shape))
        lead = f"if every length is a multiple of {period}, say so: "
        advice = Message(lead, Option("inputs", specs)) if specs else ""
        return UnsupportedError(f"{subject} varies with the signal's length.", advice)

    def _is_stream(self, symbol: Symbol) -> bool:
        return symbol.name == self.name and not symbol.measured

    def _term_growth(self, monomial: Sequence[Atom], size: Dim) -> Growth:
        if not monomial:
            return Growth(Fraction(0))
        atom = monomial[0]
        if len(monomial) > 1 or not self.is_in(dims.of_atom(atom)):
            raise UnsupportedError(
                f"A pulse would have no fixed number of frames: {size} has other sizes too.",
                fixed_sizes([size], but=self.name),
            )
        if isinstance(atom, Symbol):
            if atom.definition is not None:
                return self.growth(atom.definition)
            return Growth(Fraction(1))
        if isinstance(atom, Quotient):
            rate, period = self.growth(atom.numerator)
            return Growth(rate / atom.divisor, period * (rate * period / atom.divisor).denominator)
        rates, periods = zip(*map(self.growth, atom.options), strict=True)
        return Growth(min(rates) if atom.kind == "min" else max(rates), math.lcm(*periods))


@lru_cache(maxsize=1024)
def _growth(stream: Stream, size: Dim) -> Growth:
    rate, period = Fraction(0), 1
    for monomial, c in dims.terms(size).items():
        part = stream._term_growth(monomial, size)
        rate, period = rate + c * part.rate, math.lcm(period, part.period)
    return Growth(rate, period)


@lru_cache(maxsize=1024)
def _input_names(size: Expr) -> frozenset[str]:
    """Return the names of the inputs' symbols on which a size depends."""
    return frozenset(symbol.name for symbol in _symbols(size) if not symbol.measured)


def _symbols(size: Dim) -> set[Symbol]:
    """Return the symbols in a size, and those from which they are derived."""
    return {found for symbol in dims.symbols_of([size]) for found in (symbol, *symbol.sources)}


def _sizes(node: Node) -> list[Dim]:
    """Return the sizes in a node's attributes, and the symbolic dimensions of its results."""
    return [*node.op.expressions(), *(n for y in node.outputs for n in y.shape if type(n) is Expr)]


def _substituted(graph: Graph, values: dict[Symbol, Dim]) -> Graph:
    """Return a copy of the graph with these symbols replaced in all shapes and attributes."""
    copies: dict[Value, Value] = {}

    def copied(x: Value) -> Value:
        type = x.type.with_shape(dims.substitute(size, values) for size in x.shape)
        copies[x] = Value(x.builder, type, x.name)
        return copies[x]

    inputs, nodes = [*map(copied, graph.inputs)], []
    for node in graph.nodes:
        op = node.op.bound(values)
        op = replace(op, body=_substituted(op.body, values)) if isinstance(op, Nested) else op
        operands = tuple(copies.get(x, x) for x in node.inputs)
        nodes.append(Node(op, operands, tuple(map(copied, node.outputs)), node.origin))
        for y in nodes[-1].outputs:
            y.producer = nodes[-1]
    outputs = [copies.get(y, y) for y in graph.outputs]
    return replace(graph, inputs=inputs, nodes=nodes, outputs=outputs)
