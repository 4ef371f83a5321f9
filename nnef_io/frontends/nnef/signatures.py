"""Registers the functions that read NNEF operations, and binds a call's arguments to them.

A function has the signature of its NNEF operation, annotated with the types in `attributes`. A
first parameter `r` receives the `Context`, and a trailing underscore is not part of a name.
"""

from __future__ import annotations

import inspect
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from functools import cached_property
from typing import Any, NamedTuple, TypeVar

from nnef_io.errors import GraphError
from nnef_io.frontends.nnef.attributes import Mismatch, ParameterType, parameter_type
from nnef_io.frontends.nnef.context import Context
from nnef_io.frontends.nnef.terms import Bindings, Term, describe
from nnef_io.syntax import tree

_Function = TypeVar("_Function", bound=Callable[..., Any])


class Arguments(NamedTuple):
    positional: list[Term]
    named: Bindings


class _Parameter(NamedTuple):
    keyword: str
    type: ParameterType
    optional: bool


class Operation:
    """Calls the function for one NNEF operation, with arguments converted to its annotated types.

    With `raw`, the function gets quantized tensors without their being dequantized first. With
    `positional`, tract binds the arguments by position and ignores their names.
    """

    def __init__(
        self, name: str, function: Callable[..., Term], raw: bool, positional: bool
    ) -> None:
        self.name = name
        self.function = function
        self.raw = raw
        self.positional = positional

    @cached_property
    def _declared(self) -> Mapping[str, inspect.Parameter]:
        return inspect.signature(self.function, eval_str=True).parameters

    @cached_property
    def parameters(self) -> dict[str, _Parameter]:
        return {
            keyword.rstrip("_"): _Parameter(
                keyword, parameter_type(p.annotation), p.default is None
            )
            for keyword, p in self._declared.items()
            if keyword != "r"
        }

    @cached_property
    def _required(self) -> list[str]:
        empty = inspect.Parameter.empty
        return [
            name
            for name, p in self.parameters.items()
            if self._declared[p.keyword].default is empty
        ]

    def __call__(self, r: Context, arguments: Arguments) -> Term:
        keywords: dict[str, Any] = {"r": r} if "r" in self._declared else {}
        for name, term in match(self.name, self.parameters, self._required, arguments).items():
            keyword, (convert, expected), optional = self.parameters[name]
            if optional and term is False and r.is_tract:  # tract writes false for "not given"
                continue
            try:
                keywords[keyword] = convert(r, term)
            except Mismatch:
                raise GraphError(f"{name!r} must be {expected}, not {describe(term)}") from None
        return self.function(**keywords)


OPERATIONS: dict[str, Operation] = {}


def reads(
    *names: str, raw: bool = False, positional: bool = False
) -> Callable[[_Function], _Function]:
    """Register the decorated function for these NNEF operations. `Operation` explains the flags."""

    def register(function: _Function) -> _Function:
        OPERATIONS.update({name: Operation(name, function, raw, positional) for name in names})
        return function

    return register


def match(
    operation: str, parameters: Collection[str], required: Sequence[str], arguments: Arguments
) -> Bindings:
    """Return a call's arguments by parameter name. Reject unknown, repeated or missing ones."""
    positional, named = arguments
    if len(positional) > len(parameters):
        raise GraphError(f"{operation} takes {len(parameters)} arguments, not {len(positional)}")
    matched = dict(zip(parameters, positional, strict=False))
    for name, term in named.items():
        if name in matched:
            raise GraphError(f"the argument {name!r} is given twice")
        if name not in parameters:
            known = ", ".join(parameters) or "none"
            raise GraphError(f"{operation} has no parameter {name!r}; it has {known}")
        matched[name] = term
    for name in required:
        if name not in matched:
            raise GraphError(f"{operation} needs the argument {name!r}")
    return matched


def bind_as_tract(
    r: Context, call: tree.Call, parameters: Collection[str], positional: bool
) -> Iterable[tuple[str, tree.Expr]]:
    """Pair each parameter with an argument as tract does: by name first, then by position.

    tract ignores the arguments that are left over, so each of them gets a warning.
    """
    bound: dict[str, tree.Argument] = {}
    for name, argument in zip(parameters, call.arguments, strict=False):
        if argument.name is not None and not positional:
            break
        bound[name] = argument
    if not positional:
        for argument in reversed(call.arguments):
            if argument.name is not None and argument.name in parameters:
                bound[argument.name] = argument
    if len(bound) < len(call.arguments):
        used = set(map(id, bound.values()))
        for position, argument in enumerate(call.arguments, 1):
            if id(argument) not in used:
                r.ignores(f"the argument {argument.name or position!r} of {call.name}")
    return [(name, argument.value) for name, argument in bound.items()]
