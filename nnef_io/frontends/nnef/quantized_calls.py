"""Applies an operation to quantized tensors in the way that tract does.

Most operations dequantize their operands, and quantize the result like the first operand. An entry
of graph.quant then converts that result. The sets below list the exceptions.
"""

from __future__ import annotations

from collections.abc import Iterator

from nnef_io import ops
from nnef_io.errors import UnsupportedError
from nnef_io.frontends.nnef import quantization
from nnef_io.frontends.nnef.context import Context
from nnef_io.frontends.nnef.signatures import Arguments, Operation
from nnef_io.frontends.nnef.terms import Quantized, QuantizedType, Term, unwrapped
from nnef_io.ir.graph import Value

_BINARY = {"add", "sub", "mul", "div", "pow", "min", "max", "lt", "le", "gt", "ge", "eq", "ne"}
# These round towards zero, where every other operation rounds to the nearest value.
_TRUNCATING = {
    "neg", "abs", "sign", "floor", "round", "tract_core_round_even", "exp", "log", "sqrt", "rsqrt",
    "recip", "square", "sigmoid", "sin", "cos", "tan", "asin", "acos", "atan", "sinh", "cosh",
    "tanh", "asinh", "acosh", "atanh",
}  # fmt: skip
# These quantize straight to the type of their entry in graph.quant.
_USING_ENTRY = {*_BINARY, *_TRUNCATING, "concat", "stack", "softmax"}
# These fill in a stored integer, not a real number: a padding of 0 is not the zero point.
_FILLING = {"pad", "tract_core_trilu"}
# tract computes `ceil` as a reciprocal, and `debox` on the stored integers. It expands the others,
# and quantizes every exponent, constant and intermediate result like the input.
_MISCOMPUTED = {
    "ceil", "debox", "nearest_upsample", "multilinear_upsample", "sqr", "rsqr", "log2", "softabs",
    "softplus", "elu", "moments", "rms_pool", "batch_normalization", "l1_normalization",
    "l2_normalization", "local_response_normalization", "local_variance_normalization",
    "local_contrast_normalization",
}  # fmt: skip


def call(r: Context, operation: Operation, arguments: Arguments) -> Term:
    """Return the result of an operation with a quantized tensor among its arguments."""
    name, (positional, named) = operation.name, arguments
    terms = [*positional, *named.values()]
    if name in _MISCOMPUTED:
        raise UnsupportedError("tract miscomputes it on a quantized tensor; cast that to f32 first")
    if name in _BINARY and len(terms) == 2:
        terms = _with_constant_converted(r, *terms)
    unwrap = unwrapped if name in _FILLING else _dequantized
    given = [unwrap(term) for term in terms]
    count = len(positional)
    result = operation(r, Arguments(given[:count], dict(zip(named, given[count:], strict=True))))
    first = next((x for x in leaves(r, terms) if isinstance(x, Quantized) or _is_float(x)), None)
    if not isinstance(first, Quantized):
        return result
    to = (r.quant_type() if name in _USING_ENTRY else None) or first.type
    if name == "softmax" and to.zero:
        raise UnsupportedError("tract ignores the zero point of its result, which must be 0")
    if name in _FILLING:
        return r.quantized(r.tensor(result), to)
    if name in _TRUNCATING:
        return r.quantized(ops.cast(r.tensor(result) / to.scale + to.zero, to.dtype), to)
    return _quantized(r, result, to)


def leaves(r: Context, terms: list[Term] | tuple[Term, ...]) -> Iterator[Term]:
    """Yield the terms, with each array or tuple replaced by its elements."""
    r.spend(len(terms))
    for term in terms:
        if isinstance(term, list | tuple):
            yield from leaves(r, term)
        else:
            yield term


def _with_constant_converted(r: Context, x: Term, y: Term) -> list[Term]:
    """Cast a constant operand to the dtype of the other operand, unless both are quantized."""
    if isinstance(x, Quantized) and isinstance(y, Quantized):
        return [x, y]
    first, second = r.tensor(x), r.tensor(y)
    if first.is_constant and (first.type.size == 1 or second.scalar is None):
        return [quantization.convert(r, x, y.type if isinstance(y, Quantized) else second.dtype), y]
    if second.is_constant:
        return [x, quantization.convert(r, y, x.type if isinstance(x, Quantized) else first.dtype)]
    return [x, y]


def _is_float(term: Term) -> bool:
    return isinstance(term, Value) and term.dtype.kind == "f"


def _dequantized(term: Term) -> Term:
    if isinstance(term, list | tuple):
        return type(term)(map(_dequantized, term))
    return quantization.real(term) if isinstance(term, Quantized) else term


def _quantized(r: Context, term: Term, to: QuantizedType) -> Term:
    if isinstance(term, list | tuple):
        return type(term)(_quantized(r, part, to) for part in term)
    return quantization.convert(r, term, to) if _is_float(term) else term
