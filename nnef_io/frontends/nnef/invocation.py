"""Calls an operation, also on tensors that are quantized or have no known shape."""

from __future__ import annotations

from collections.abc import Iterator

from nnef_io.errors import LimitError, UnsupportedError
from nnef_io.frontends.nnef import limits, quantization
from nnef_io.frontends.nnef.context import Context
from nnef_io.frontends.nnef.signatures import Arguments, Operation
from nnef_io.frontends.nnef.terms import Opaque, Quantized, Term
from nnef_io.ir.graph import Value


def invoke(r: Context, operation: Operation, arguments: Arguments) -> Term:
    """The operation's result. What is valid but cannot be expressed has an `Opaque` one."""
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
    return next((x for x in _leaves(r, terms) if isinstance(x, Opaque)), None)


def _mixed(r: Context, operation: Operation, arguments: Arguments) -> Term:
    """Most operations work on real values, and quantize their result as their first operand."""
    terms = (*arguments.positional, *arguments.named.values())
    if blocked := first_opaque(r, *terms):
        return blocked
    first = next((x for x in _leaves(r, terms) if isinstance(x, Quantized)), None)
    if first is None or operation.raw:
        return operation(r, arguments)
    positional = [_real(x) for x in arguments.positional]
    result = operation(r, Arguments(positional, {k: _real(x) for k, x in arguments.named.items()}))
    levels = r.quant_type() or first.type

    def requantized(x: Term) -> Term:
        is_real = isinstance(x, Value) and x.dtype.kind == "f"
        return quantization.convert(r, x, levels) if is_real else x

    if isinstance(result, list | tuple):
        return type(result)(map(requantized, result))
    return requantized(result)


def _leaves(r: Context, terms: list[Term] | tuple[Term, ...]) -> Iterator[Term]:
    r.spend(len(terms))
    for term in terms:
        if isinstance(term, list | tuple):
            yield from _leaves(r, term)
        else:
            yield term


def _real(term: Term) -> Term:
    if isinstance(term, list | tuple):
        return type(term)(map(_real, term))
    return quantization.real(term) if isinstance(term, Quantized) else term
