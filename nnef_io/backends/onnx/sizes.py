"""Computes symbolic dimensions from the shapes of the inputs, and from data-dependent lengths."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from copy import copy
from functools import partial, reduce
from itertools import chain, groupby

import numpy as np

from nnef_io.backends.onnx.nodes import Block, Constants, Wire
from nnef_io.errors import UnsupportedError
from nnef_io.ir import dims
from nnef_io.ir.dims import Atom, Choice, Dim, Expr, Monomial, Quotient, Symbol


def _is_intricate(atom: Atom) -> bool:
    """Tell whether an atom is a minimum, a maximum, a broadcast or a symbol with a definition."""
    return isinstance(atom, Choice) or (isinstance(atom, Symbol) and atom.definition is not None)


class SizeWriter:
    """Writes the nodes that compute each dimension, once, as an i64 vector of one element."""

    def __init__(self, main: Block, constants: Constants) -> None:
        self._emit = main.emit
        self._literal = constants.literal
        self._known: dict[Dim, Wire] = {}
        self._holders: dict[Dim, tuple[Wire, int]] = {}
        self._defined: set[Symbol] = set()
        self._vectors: dict[tuple[Dim, ...], Wire] = {}

    def inside(self, body: Block) -> SizeWriter:
        """Return a writer for a loop's body that has data-dependent sizes of its own."""
        inner = copy(self)
        inner._emit, inner._defined = body.emit, set(self._defined)
        inner._known, inner._vectors = dict(self._known), dict(self._vectors)
        return inner

    def learn(self, inputs: Sequence[Wire]) -> None:
        """Read the inputs' dimensions, and solve those such as `2 * N + 1` for their symbol."""
        for wire in inputs:
            assert wire.type is not None
            for axis, dim in enumerate(wire.type.shape):
                if isinstance(dim, Expr) and dim not in self._known:
                    self.take(dim, wire, axis)
        equations = [e for e in self._known if isinstance(e, Expr) and e.atom is None]
        while any(self._solve(dim) for dim in equations):
            pass

    def take(self, size: Dim, wire: Wire, axis: int) -> None:
        """From now on, read a size from the shape of this tensor."""
        self._known[size] = self._emit("Shape", wire, start=axis, end=axis + 1)

    def offer(self, wire: Wire, shape: Sequence[Dim]) -> None:
        """Remember a tensor of the main graph, to read complicated sizes from its shape."""
        for axis, size in enumerate(shape):
            if isinstance(size, Expr) and any(map(_is_intricate, chain(*size.terms))):
                self._holders[size] = wire, axis

    def scalar(self, dim: Dim) -> Wire:
        if isinstance(dim, int):
            return self._literal(dim)
        return self._emit("Squeeze", self._of(dim))

    def vector(self, sizes: Sequence[Dim]) -> Wire:
        key = tuple(sizes)
        if key not in self._vectors:
            parts: list[Wire] = []
            for fixed, run in groupby(key, lambda dim: isinstance(dim, int)):
                elements = list(run)
                parts += [self._literal(elements)] if fixed else map(self._of, elements)
            if len(parts) > 1:
                parts = [self._emit("Concat", *parts, axis=0)]
            self._vectors[key] = parts[0] if parts else self._literal([])
        return self._vectors[key]

    def _solve(self, dim: Expr) -> bool:
        """Compute the one unknown symbol of an input's dimension, and tell whether that worked."""
        unknown = [found for found in dim.symbols if dims.of_atom(found) not in self._known]
        if len(unknown) != 1:
            return False
        size = dims.of_atom(unknown[0])
        factor = dim.terms.get((unknown[0],), 0)
        rest = dim - size * factor
        if unknown[0] in dims.symbols_of([rest]):
            return False
        share = self._emit("Sub", self._known[dim], self._of(rest))
        self._known[size] = self._emit("Div", share, self._of(factor))
        return True

    def _of(self, dim: Dim) -> Wire:
        if isinstance(dim, int):
            return self._literal([dim])
        if dim not in self._known:
            if dim in self._holders:
                self.take(dim, *self._holders[dim])
            elif dim.atom is not None:
                self._known[dim] = self._atom(dim.atom)
            else:
                terms = [self._term(*term) for term in dim.terms.items()]
                self._known[dim] = reduce(partial(self._emit, "Add"), terms)
        return self._known[dim]

    def _term(self, monomial: Monomial, coefficient: int) -> Wire:
        factors = [self._of(dims.of_atom(atom)) for atom in monomial]
        if coefficient != 1 or not factors:
            factors.append(self._of(coefficient))
        return reduce(partial(self._emit, "Mul"), factors)

    def _atom(self, atom: Atom) -> Wire:
        if isinstance(atom, Symbol) and atom.definition is not None:
            for earlier in dims.definitions([atom], self._defined)[:-1]:  # avoids deep recursion
                self._of(dims.of_atom(earlier))
            self._defined.add(atom)
            return self._of(atom.definition)
        if isinstance(atom, Symbol):
            raise UnsupportedError(f"No input's shape gives the size {atom.name!r}.")
        if isinstance(atom, Quotient):
            numerator, divisor = self._of(atom.numerator), self._of(atom.divisor)
            if not dims.at_least(atom.numerator, 0):  # Div rounds towards zero
                numerator = self._emit("Sub", numerator, self._emit("Mod", numerator, divisor))
            return self._emit("Div", numerator, divisor)
        if atom.kind == "broadcast":
            return self._broadcast(atom.options)
        return self._emit(atom.kind.title(), *map(self._of, atom.options))

    def _broadcast(self, options: Iterable[Dim]) -> Wire:
        """Broadcast an empty tensor to each size, so that shape inference sees a broadcast."""
        empty = self._literal(np.zeros((0, 1)))
        for option in options:
            empty = self._emit("Expand", empty, self.vector([1, option]))
        return self._emit("Shape", empty, start=1, end=2)
