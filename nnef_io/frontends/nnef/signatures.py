"""The table of operations. Each is a plain function, whose signature is that of the NNEF call.

A parameter's annotation is a key of `attributes.TYPES`, with `| None` if it is optional. A first
parameter `r` receives the `Context`, and a trailing underscore is not part of a name.
"""

from __future__ import annotations

import inspect
from collections.abc import Callable, Collection, Sequence
from functools import cached_property
from typing import Any, NamedTuple, TypeVar

from nnef_io.errors import GraphError
from nnef_io.frontends.nnef.attributes import TYPES, Converter, Mismatch
from nnef_io.frontends.nnef.context import Context
from nnef_io.frontends.nnef.terms import Scope, Term, describe

_Function = TypeVar("_Function", bound=Callable[..., Any])


class Arguments(NamedTuple):
    positional: list[Term]
    named: Scope


class _Parameter(NamedTuple):
    keyword: str
    convert: Converter
    expected: str
    required: bool
    optional: bool


class Operation:
    """`raw` operations see quantised tensors as they are. tract ignores `unnamed` ones' names."""

    def __init__(self, name: str, function: Callable[..., Term], raw: bool, unnamed: bool) -> None:
        self.name = name
        self.function = function
        self.raw = raw
        self.unnamed = unnamed

    @cached_property
    def _signature(self) -> tuple[bool, dict[str, _Parameter], list[str]]:
        declared = dict(inspect.signature(self.function).parameters)
        takes_context = declared.pop("r", None) is not None
        parameters = {
            keyword.rstrip("_"): _Parameter(
                keyword,
                *TYPES[parameter.annotation.removesuffix(" | None")],
                parameter.default is parameter.empty,
                parameter.default is None,
            )
            for keyword, parameter in declared.items()
            if parameter.annotation.removesuffix(" | None") in TYPES
        }
        return takes_context, parameters, [name for name, p in parameters.items() if p.required]

    def __call__(self, r: Context, arguments: Arguments) -> Term:
        takes_context, parameters, required = self._signature
        if self.unnamed and r.is_tract and arguments.named:
            arguments = Arguments([*arguments.positional, *arguments.named.values()], {})
        keywords: dict[str, Any] = {"r": r} if takes_context else {}
        for name, term in match(r, self.name, parameters, required, arguments).items():
            keyword, convert, expected, _, optional = parameters[name]
            if optional and term is False and r.is_tract:  # how tract writes "absent"
                continue
            try:
                keywords[keyword] = convert(r, term)
            except Mismatch:
                raise GraphError(f"{name!r} must be {expected}, not {describe(term)}") from None
        return self.function(**keywords)


OPERATIONS: dict[str, Operation] = {}


def reads(
    *names: str, raw: bool = False, unnamed: bool = False
) -> Callable[[_Function], _Function]:
    """Register a function as the meaning of these operations."""

    def register(function: _Function) -> _Function:
        OPERATIONS.update({name: Operation(name, function, raw, unnamed) for name in names})
        return function

    return register


def match(
    r: Context,
    operation: str,
    parameters: Collection[str],
    required: Sequence[str],
    arguments: Arguments,
) -> Scope:
    """The arguments by the names of their parameters."""
    positional, named = arguments
    if len(positional) > len(parameters):
        raise GraphError(f"{operation} takes {len(parameters)} arguments, not {len(positional)}")
    matched = dict(zip(parameters, positional, strict=False))
    for name, term in named.items():
        if name in matched:
            raise GraphError(f"the argument {name!r} is given twice")
        if name in parameters:
            matched[name] = term
            continue
        fault = f"{operation} has no parameter {name!r}; it has {', '.join(parameters) or 'none'}"
        if not r.is_tract:
            raise GraphError(fault)
        r.warn(f"{fault}. The argument is ignored, as in tract")
    for name in required:
        if name not in matched:
            raise GraphError(f"{operation} needs the argument {name!r}")
    return matched
