"""Calls an operation, including on tensors that are quantized or have no known shape."""

from __future__ import annotations

from nnef_io.errors import LimitError, UnsupportedError
from nnef_io.frontends.nnef import limits, quantized_calls
from nnef_io.frontends.nnef.context import Context
from nnef_io.frontends.nnef.quantized_calls import leaves
from nnef_io.frontends.nnef.signatures import Arguments, Operation
from nnef_io.frontends.nnef.terms import Opaque, Quantized, Term
from nnef_io.ir.graph import Value


def invoke(r: Context, operation: Operation, arguments: Arguments) -> Term:
    """Call an operation and return its result, or `Opaque` if the call is valid but unsupported."""
    nodes = r.b.nodes
    before = len(nodes)
    try:
        result = operation(r, arguments) if r.shared.plain else _mixed(r, operation, arguments)
    except UnsupportedError as error:
        return opaque(r, f"{operation.name} cannot be run: {error}")
    r.spend(limits.NODE * (len(nodes) - before or 1))
    if type(result) is Value and len(result.type.shape) > limits.RANK:
        raise LimitError(f"a tensor has too many axes: the limit is {limits.RANK}")
    return result[0] if type(result) is tuple and len(result) == 1 else result


def opaque(r: Context, reason: str) -> Opaque:
    r.shared.plain = False
    return Opaque(f"{r.place()}: {reason}")


def first_opaque(r: Context, *terms: Term) -> Opaque | None:
    if r.shared.plain:
        return None
    return next((x for x in leaves(r, terms) if isinstance(x, Opaque)), None)


def _mixed(r: Context, operation: Operation, arguments: Arguments) -> Term:
    """Call an operation whose arguments may be opaque or quantized."""
    terms = (*arguments.positional, *arguments.named.values())
    if blocked := first_opaque(r, *terms):
        return blocked
    if operation.raw or not any(isinstance(x, Quantized) for x in leaves(r, terms)):
        return operation(r, arguments)
    return quantized_calls.call(r, operation, arguments)
