"""Defines the types of operations' parameters, and converts arguments to them.

tract turns every assigned value into a tensor, so a tensor is accepted as an attribute too if its
elements are known when the model is loaded.
"""

from __future__ import annotations

from collections.abc import Callable, Collection, Sequence
from typing import Annotated, Any, NamedTuple, TypeVar, get_args, get_origin

from nnef_io import ops
from nnef_io.errors import GraphError
from nnef_io.frontends.nnef import limits
from nnef_io.frontends.nnef.context import Context
from nnef_io.frontends.nnef.terms import Term
from nnef_io.ir.dims import Dim, Expr
from nnef_io.ir.graph import Value
from nnef_io.ir.symbolic_values import is_small

T = TypeVar("T")
Converter = Callable[[Context, Term], Any]


class Mismatch(Exception):
    """Raised when an argument cannot be converted to the type of its parameter."""


def one_of(name: str, given: str, choices: Collection[str]) -> str:
    if given not in choices:
        raise GraphError(f"{name} must be one of {', '.join(map(repr, choices))}, not {given!r}")
    return given


def _number(term: Term) -> Term:
    """Return the value of a constant one-element tensor, or any other term unchanged."""
    if not isinstance(term, Value) or term.type.size != 1:
        return term
    known = term.scalar if term.dtype.kind == "f" else ops.known_dims(term)[0]
    return term if known is None else known


def size(r: Context, term: Term) -> Dim:
    """Convert a term to a dimension, which is data-dependent if the term is a run-time tensor."""
    if type(term) is int or type(term) is Expr:
        return term
    if isinstance(term, Value) and term.type.size == 1:
        return ops.measure(term)[0]
    if isinstance(term, float) and r.is_tract and term.is_integer():
        return int(term)
    raise Mismatch


def integer(r: Context, term: Term) -> int:
    if type(term) is int:
        return term
    number = _number(term)
    if type(number) is int or (r.is_tract and isinstance(number, bool)):
        return int(number)
    raise Mismatch


def _axis(r: Context, term: Term) -> int:
    if (axis := integer(r, term)) < 0:
        raise Mismatch
    return axis


def scalar(r: Context, term: Term) -> float:
    number = _number(term)
    if type(number) is float or type(number) is int:
        return float(number)
    raise Mismatch


def _boolean(r: Context, term: Term) -> bool:
    number = _number(term)
    if isinstance(number, bool) or (r.is_tract and isinstance(number, int)):
        return bool(number)
    raise Mismatch


def string(r: Context, term: Term) -> str:
    if isinstance(term, str):
        return term
    raise Mismatch


def _tensor(r: Context, term: Term) -> Value:
    if type(term) is Value:
        return term
    if isinstance(term, tuple) or (isinstance(term, str) and not r.is_tract):
        raise Mismatch
    return r.tensor(term)


def _array(convert_element: Callable[[Context, Term], T]) -> Callable[[Context, Term], list[T]]:
    def convert(r: Context, term: Term) -> list[T]:
        if isinstance(term, list | tuple):
            r.spend(len(term))
            return [convert_element(r, part) for part in term]
        if not r.is_tract:
            raise Mismatch
        if isinstance(term, Value) and term.rank and is_small(term.type):
            return [
                convert_element(r, ops.pick(term, 0, i)) for i in range(term.type.fixed_shape[0])
            ]
        return [convert_element(r, term)]

    return convert


def _terms(r: Context, term: Term) -> Terms:
    if isinstance(term, list | tuple):
        r.spend(limits.STEP * len(term))
        return term
    if not r.is_tract:
        raise Mismatch
    return [term]


def _tensors(r: Context, term: Term) -> Tensors:
    return [_tensor(r, x) for x in _terms(r, term)]


def _pair(r: Context, term: Term) -> tuple[Dim, Dim]:
    pair = _array(size)(r, term)
    if len(pair) != 2:
        raise Mismatch
    return pair[0], pair[1]


def _per_axis(convert_element: Converter) -> Converter:
    """Return a converter for arrays with one element per axis, which rejects overlong ones."""
    array = _array(convert_element)

    def convert(r: Context, term: Term) -> Any:
        if isinstance(term, list) and len(term) > limits.RANK:
            raise Mismatch
        return array(r, term)

    return convert


def _dims(r: Context, term: Term) -> Any:
    """Convert a term to a shape. In tract's dialect, one level of nested arrays is flattened."""
    if r.is_tract and isinstance(term, list) and len(term) <= limits.RANK:
        term = [x for part in term for x in (part if isinstance(part, list) else [part])]
    return _per_axis(size)(r, term)


class ParameterType(NamedTuple):
    convert: Converter
    description: str


_FEW = f"an array of at most {limits.RANK} integers"
Axis = Annotated[int, _axis, "an integer that is not negative"]
Axes = Annotated[Sequence[int], _per_axis(_axis), f"{_FEW}, none negative"]
Integers = Annotated[Sequence[int], _array(integer), "an array of integers"]
Scalars = Annotated[Sequence[float], _array(scalar), "an array of scalars"]
Dims = Annotated[Sequence[Dim], _dims, _FEW]
Padding = Annotated[
    Sequence[tuple[Dim, Dim]], _per_axis(_pair), "an array with a pair of integers for each axis"
]
Terms = Annotated[Sequence[Term], _terms, "an array"]
Tensors = Annotated[Sequence[Value], _tensors, "an array of tensors"]

_PLAIN: dict[object, ParameterType] = {
    Dim: ParameterType(size, "an integer"),
    Value: ParameterType(_tensor, "a tensor"),
    int: ParameterType(integer, "an integer"),
    float: ParameterType(scalar, "a scalar"),
    bool: ParameterType(_boolean, "true or false"),
    str: ParameterType(string, "a string"),
}


def parameter_type(annotation: Any) -> ParameterType:
    """Return the converter and description for an annotation: a type above, or `Term`."""
    if type(None) in get_args(annotation):
        annotation = get_args(annotation)[0]
    if get_origin(annotation) is Annotated:
        return ParameterType(*annotation.__metadata__)
    return (
        ParameterType(lambda r, term: term, "anything")
        if annotation is Term
        else _PLAIN[annotation]
    )
