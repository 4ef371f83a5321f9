"""Chooses the bounds that a file asserts for its symbols.

tract vectorizes and fuses an element-wise operation only if it can prove that the operand has
enough elements, and it bounds a product of symbols only if each has both bounds. It never checks an
assertion, but it simplifies sizes with them. So a bound is asserted only where no size in the file
can be simplified with it, and an input outside the bounds still gives the correct result.
"""

from __future__ import annotations

import math
from collections.abc import Iterable, Iterator

from nnef_io import ops
from nnef_io.backends.nnef.document import DocumentState
from nnef_io.backends.tract.operations import Native
from nnef_io.backends.tract.sizes import nests_quotients, quotients_at_risk, shielded_quotients
from nnef_io.ir import dims
from nnef_io.ir.dims import Choice, Dim, Expr, Quotient, Symbol
from nnef_io.ir.graph import Graph, Node, with_bodies

_MOST = 2**20  # tract needs the product of the upper bounds, often three, to fit in an i64
_MOST_SYMBOLS = 3  # with more, as in a decoder, upper bounds slow the load and gain nothing


def assertions(document: DocumentState, streamed: str | None) -> list[str]:
    """Return the text of each `tract_assert` line for the inputs' symbols.

    Each symbol is at least 0, which releases before 0.23 need to know in order to clamp a slice.
    But with any assertion, tract tries proofs about nested quotients that take it minutes.
    """
    if not document.symbols:
        return []
    may_be_zero, unbounded = _exceptions(document.graph)
    nodes = (node for inner in with_bodies(document.graph) for node in inner.nodes)
    nested = _names(filter(nests_quotients, {size for node in nodes for size in _sizes_of(node)}))
    if len(document.symbols) > _MOST_SYMBOLS:
        unbounded = set(document.symbols)
    lines = []
    for name, identifier in document.symbols.items():
        if name in nested:
            continue
        lines.append(f"{identifier} >= {0 if name in may_be_zero or name == streamed else 1}")
        if name not in unbounded and name != streamed:
            lines.append(f"{identifier} <= {_MOST}")
    return lines


def _exceptions(graph: Graph) -> tuple[set[str], set[str]]:
    """Return the symbols that must not be asserted `>= 1`, and those that must have no maximum."""
    nodes = [node for inner in with_bodies(graph) for node in inner.nodes]
    sizes = {size for node in nodes for size in _sizes_of(node) if isinstance(size, Expr)}
    may_be_zero = _joined_and_sliced(nodes)
    # The shield around a quotient is a minimum with a large number.
    unbounded = _names(quotient.numerator for quotient in shielded_quotients(graph))
    for atom in {atom for size in sizes for atom in dims.atoms_of(size)}:
        inside = _names(dims.parts(atom))
        if isinstance(atom, Quotient):
            if not dims.at_least(atom.numerator, 0):  # it is written with clamps and shields
                may_be_zero |= inside
                unbounded |= inside
            unbounded |= _names(
                quotient.numerator for quotient in quotients_at_risk(atom.numerator)
            )
        elif isinstance(atom, Choice):
            unbounded |= _names(
                q.numerator for size in atom.options for q in quotients_at_risk(size)
            )
            if _relies_on_zero(atom):
                may_be_zero |= inside
            if atom.kind != "broadcast" and _is_decided(
                atom, int(not _relies_on_zero(atom)), _MOST
            ):
                unbounded |= inside
    return may_be_zero, unbounded


def _sizes_of(node: Node) -> Iterator[Dim]:
    yield from node.op.expressions()
    for y in node.outputs:
        yield from y.shape


def _names(sizes: Iterable[Dim]) -> set[str]:
    return {size.name for size in dims.named_directly(sizes)}


def _relies_on_zero(choice: Choice) -> bool:
    """Tell whether tract would simplify this size wrongly if it took its symbols to be positive."""
    if choice.kind != "broadcast":
        return _is_decided(choice, 1, math.inf)
    # Between positive sizes tract takes the maximum, which is wrong for a 0 beside a 1.
    return len(_names(choice.options)) > 1 or any(_at(size, 0) != 0 for size in choice.options)


def _is_decided(choice: Choice, least: int, most: float) -> bool:
    """Tell whether these bounds settle the order of two options of a minimum or a maximum."""
    bounded = {
        size: dims.of_atom(Symbol(size.name, least=least, most=most))
        for size in dims.named_directly(choice.options)
        if not size.measured
    }
    options = [dims.substitute(option, bounded) for option in choice.options]
    return any(
        dims.at_least(a, b) for i, a in enumerate(options) for j, b in enumerate(options) if i != j
    )


def _at(size: Dim, value: int) -> Dim:
    return dims.substitute(size, dict.fromkeys(dims.named_directly([size]), value))


def _joined_and_sliced(nodes: list[Node]) -> set[str]:
    """Return the symbols of the axes that are both concatenated and sliced.

    tract takes such a slice from the one piece that it can prove to hold it.
    """
    joined, sliced = [], []
    for node in nodes:
        op = node.op
        if isinstance(op, ops.Concat):
            joined.append(node.outputs[0].shape[op.axis])
        elif isinstance(op, ops.Slice | ops.Gather):
            sliced.append(node.inputs[0].shape[op.axis])
        elif isinstance(op, Native) and op.name == "tract_core_dyn_slice":
            sliced.append(node.inputs[0].shape[dict(op.attributes)["axis"]])
    return _names(joined) & _names(sliced)
