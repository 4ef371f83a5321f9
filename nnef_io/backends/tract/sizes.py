"""Writes symbolic sizes so that tract computes them correctly, and can prove them equal.

tract must prove dimensions equal when it loads a model, and its simplifier is weaker than ours. So
each atom has one form in the whole file, which makes every identity between our polynomials one
between tract's. Where tract derives a dimension by other means, a rule restates it.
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
"""tract gets sums such as `N - N/2` wrong, unless the quotient is shielded: `min(N/2, SHIELD)`."""


def shielded_quotients(graph: Graph) -> set[Quotient]:
    """Return the quotients that tract would simplify wrongly in any of the graph's sizes."""
    sizes = {
        size
        for inner in with_bodies(graph)
        for node in inner.nodes
        for size in (*node.op.expressions(), *(n for y in node.outputs for n in y.shape))
        if isinstance(size, Expr)
    }
    return {quotient for size in sizes for quotient in quotients_at_risk(size)}


def quotients_at_risk(size: Dim) -> set[Quotient]:
    """Return the quotients in a sum that tract would wrongly merge with a term of opposite sign."""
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


class SizeExpressions:
    """Writes the symbolic sizes of one block of statements, and reuses those already written."""

    def __init__(self, printer: Printer, shielded: set[Quotient]) -> None:
        self.shielded = shielded
        self._printer = printer
        self._known_axes: dict[Symbol, tuple[tree.Expr, int]] = {}  # a tensor and its axis
        self._written: dict[tuple[Expr, bool], tree.Expr] = {}
        self._atoms: dict[Atom, tree.Expr] = {}

    def learn(self, tensor: tree.Expr, shape: tuple[Dim, ...]) -> None:
        """Remember which axis of `tensor` has each symbol of `shape` as its dimension.

        tract names data-dependent sizes itself, so a file must read them from a tensor's shape.
        """
        for axis, dim in enumerate(shape):
            if isinstance(dim, Expr) and isinstance(size := dim.atom, Symbol):
                self._known_axes.setdefault(size, (tensor, axis))

    def write(self, size: Dim, is_part: bool = False) -> tree.Expr:
        """Return the NNEF expression for a size.

        `is_part` means that it is inside an atom. There, a quotient gets a `SHIELD` only if this
        sum needs one, whereas elsewhere it gets one if any size in the file does.
        """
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

        tract compares each size that it computes with all earlier ones, which is slow on quotients.
        """
        return size if isinstance(size, tree.Identifier) else self._printer.assign(size, "size")

    def _polynomial(self, size: Expr, shielded: set[Quotient]) -> tree.Expr:
        """Write a size as a sum of products, with its positive terms first."""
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
            raise UnsupportedError(
                "It needs a data-dependent dimension that tract cannot read from any tensor here."
            )
        return self._dimension(*self._known_axes[size])

    def _quotient(self, atom: Quotient) -> tree.Expr:
        """Write a floor division with tract's division, which truncates towards zero."""
        numerator, divisor = self.write(atom.numerator, True), tree.Literal(atom.divisor)
        if dims.at_least(atom.numerator, 0):
            return tree.Binary("/", numerator, divisor)
        below = call("max", self.write(atom.divisor - 1 - atom.numerator, True), 0)
        up, down = (
            call("min", tree.Binary("/", side, divisor), SHIELD)
            for side in (call("max", numerator, 0), below)
        )
        return tree.Binary("-", up, down)

    def _choice(self, atom: Choice) -> tree.Expr:
        """Write the minimum, the maximum or the broadcast of several sizes."""
        options = [self.write(option, True) for option in atom.options]
        if atom.kind != "broadcast":
            return reduce(lambda a, b: call(atom.kind, a, b), options)
        assign = self._printer.assign  # NNEF text has no syntax for a broadcast of sizes
        rows = [assign(call("tract_core_broadcast", 0.0, shape=[n]), "row") for n in options]
        return self._dimension(reduce(lambda a, b: assign(call("add", a, b), "row"), rows), 0)

    def _dimension(self, tensor: tree.Expr, axis: int) -> tree.Expr:
        """Write `shape_of(tensor)[axis]` as a slice, as tract before 0.23 has no subscripts."""
        shape = self._printer.assign(call("tract_core_shape_of", tensor))
        row = call("slice", shape, axes=[0], begin=[axis], end=[axis + 1])
        return self._printer.assign(call("squeeze", self._printer.assign(row), axes=[0]), "extent")
