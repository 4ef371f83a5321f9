"""Spells symbolic sizes such that tract computes them rightly, and can prove them equal.

tract must prove extents equal when it loads a model, and its simplifier is weaker than ours. So
each atom has one spelling in the whole file, which makes every identity between our polynomials
one between tract's. Where tract derives an extent by other means, a rule restates it.
"""

from __future__ import annotations

from functools import reduce

from nnef_io.backends.nnef.calls import call
from nnef_io.backends.nnef.printer import Printer
from nnef_io.errors import UnsupportedError
from nnef_io.ir import dims
from nnef_io.ir.dims import Atom, Choice, Dim, Expr, Quotient, Symbol
from nnef_io.ir.graph import Graph, with_bodies
from nnef_io.syntax import tree

SHIELD = 2**31 - 1
"""tract miscomputes some sums of quotients, such as `N - N/2`. `min(N/2, SHIELD)` hides one."""


def shielded_quotients(graph: Graph) -> set[Quotient]:
    """Those that tract would merge with a symbol of the opposite sign, somewhere in the graph."""
    sizes = {
        size
        for inner in with_bodies(graph)
        for node in inner.nodes
        for size in (*node.op.expressions(), *(n for y in node.outputs for n in y.shape))
        if isinstance(size, Expr)
    }
    return {quotient for size in sizes for quotient in quotients_at_risk(size)}


def quotients_at_risk(size: Dim) -> set[Quotient]:
    terms = dims.terms(size)
    plain = [c for m, c in terms.items() if m and all(isinstance(atom, Symbol) for atom in m)]
    return {
        monomial[0]
        for monomial, c in terms.items()
        if len(monomial) == 1 and isinstance(monomial[0], Quotient)
        if any(other * c < 0 and other % c == 0 for other in plain)
    }


def nests_quotients(size: Dim) -> bool:
    """Say whether a size divides a sum that holds a quotient itself."""
    quotients = (atom for m in dims.terms(size) for atom in m if isinstance(atom, Quotient))
    inner = (atom for q in quotients for m in q.numerator.terms for atom in m)
    return any(isinstance(atom, Quotient) for atom in inner)


class SizeWriter:
    """The spellings in one block of statements."""

    def __init__(self, printer: Printer, shielded: set[Quotient]) -> None:
        self.shielded = shielded
        self._printer = printer
        self._known_axes: dict[Symbol, tuple[tree.Expr, int]] = {}  # a tensor and its axis
        self._written: dict[tuple[Expr, bool], tree.Expr] = {}
        self._atoms: dict[Atom, tree.Expr] = {}

    def learn(self, tensor: tree.Expr, shape: tuple[Dim, ...]) -> None:
        """tract names a data-dependent size itself, so we know it only as a tensor's extent."""
        for axis, dim in enumerate(shape):
            if isinstance(dim, Expr) and isinstance(size := dim.atom, Symbol):
                self._known_axes.setdefault(size, (tensor, axis))

    def write(self, size: Dim, is_part: bool = False) -> tree.Expr:
        """Inside an atom, a quotient needs no shield but against the terms beside it."""
        if isinstance(size, int):
            return tree.Literal(size)
        if (size, is_part) not in self._written:
            written = self._polynomial(size, quotients_at_risk(size) if is_part else self.shielded)
            kinds = {type(atom) for monomial in size.terms for atom in monomial}
            if not is_part and Quotient in kinds and Choice not in kinds:
                written = self._named(written)
            self._written[size, is_part] = written
        return self._written[size, is_part]

    def _named(self, size: tree.Expr) -> tree.Expr:
        """Give a size a statement of its own, so that tract computes it only once.

        tract compares the result of each operator with every size before it, which is slow for
        quotients.
        """
        return size if isinstance(size, tree.Identifier) else self._printer.assign(size, "size")

    def _polynomial(self, size: Expr, shielded: set[Quotient]) -> tree.Expr:
        total: tree.Expr | None = None
        for monomial, c in sorted(size.terms.items(), key=lambda term: term[1] < 0):
            factors = [
                call("min", self._atom(x), SHIELD) if x in shielded else self._atom(x)
                for x in monomial
            ]
            shown = c if total is None else abs(c)
            if shown != 1 or not factors:
                factors.insert(0, tree.Literal(shown))
            term = reduce(lambda a, b: tree.Binary("*", a, b), factors)
            total = term if total is None else tree.Binary("+" if c > 0 else "-", total, term)
        assert total is not None
        return total

    def _atom(self, atom: Atom) -> tree.Expr:
        if atom not in self._atoms:
            if isinstance(atom, Symbol):
                self._atoms[atom] = self._symbol(atom)
            elif isinstance(atom, Quotient):
                self._atoms[atom] = self._named(self._quotient(atom))
            else:
                self._atoms[atom] = self._choice(atom)
        return self._atoms[atom]

    def _symbol(self, size: Symbol) -> tree.Expr:
        if not size.measured:
            return tree.Identifier(self._printer.document.symbols.get(size.name, size.name))
        if size not in self._known_axes:
            raise UnsupportedError("A size that depends on data is used where tract cannot see it.")
        return self._dimension(*self._known_axes[size])

    def _quotient(self, atom: Quotient) -> tree.Expr:
        numerator, divisor = self.write(atom.numerator, True), tree.Literal(atom.divisor)
        if dims.at_least(atom.numerator, 0):
            return tree.Binary("/", numerator, divisor)
        below = call("max", self.write(atom.divisor - 1 - atom.numerator, True), 0)
        up, down = (  # tract's division truncates
            call("min", tree.Binary("/", side, divisor), SHIELD)
            for side in (call("max", numerator, 0), below)
        )
        return tree.Binary("-", up, down)

    def _choice(self, atom: Choice) -> tree.Expr:
        options = [self.write(option, True) for option in atom.options]
        if atom.kind != "broadcast":
            return reduce(lambda a, b: call(atom.kind, a, b), options)
        assign = self._printer.assign  # tract has such a size, but its text has no word for it
        rows = [assign(call("tract_core_broadcast", 0.0, shape=[n]), "row") for n in options]
        return self._dimension(reduce(lambda a, b: assign(call("add", a, b), "row"), rows), 0)

    def _dimension(self, tensor: tree.Expr, axis: int) -> tree.Expr:
        """tract has subscripts only from 0.23 on."""
        shape = self._printer.assign(call("tract_core_shape_of", tensor))
        row = call("slice", shape, axes=[0], begin=[axis], end=[axis + 1])
        return self._printer.assign(call("squeeze", self._printer.assign(row), axes=[0]), "extent")
