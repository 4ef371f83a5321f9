"""Holds the table of the functions that lower ONNX operators, and the decorator that adds one."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from importlib import import_module
from typing import Any, TypeVar

from nnef_io.advice import Message, Wording
from nnef_io.errors import GraphError, UnsupportedError
from nnef_io.frontends.onnx.protobuf.messages import Attribute, GraphMessage, SparseTensor, Tensor

NEWEST = {"": 29, "ai.onnx.ml": 5}
"""The last opset of each domain whose operators the built-in lowerings know."""

MICROSOFT = "com.microsoft"
"""The domain of onnxruntime's own operators."""

_RESERVED = ("outputs", "opset")
_KINDS: dict[str, tuple[str, Any]] = {
    "int": ("an integer", int),
    "float": ("a number", int | float),
    "str": ("a string", str),
    "Ints": ("a list of integers", int),
    "Floats": ("a list of numbers", int | float),
    "Sequence[str]": ("a list of strings", str),
    "Value": ("a tensor", Tensor | SparseTensor),
    "Subgraph": ("a graph", GraphMessage),
}
_VARIADIC = 0x04  # the flag of a code object that takes *args
_Function = TypeVar("_Function", bound=Callable[..., Any])


class Lowering:
    """A function that lowers an operator, with the inputs and attributes that it accepts."""

    def __init__(self, function: Callable[..., Any], since: int, any_values: bool) -> None:
        self.function, self.since, self.any_values = function, since, any_values
        self.is_built_in = function.__module__.startswith("nnef_io.")
        code = getattr(function, "__wrapped__", function).__code__
        count = code.co_argcount
        self.inputs = code.co_varnames[1:count]
        leading = self.inputs[: len(self.inputs) - len(function.__defaults__ or ())]
        hints = function.__annotations__
        self.required = [i for i, x in enumerate(leading) if "None" not in str(hints.get(x, ""))]
        self.variadic = bool(code.co_flags & _VARIADIC)
        keywords = code.co_varnames[count : count + code.co_kwonlyargcount]
        self.reserved = [name for name in keywords if name in _RESERVED]
        named = [k for k in sorted(keywords) if k not in _RESERVED or not self.is_built_in]
        self.attributes = {k.removesuffix("_"): k for k in named}
        defaults = [*(function.__kwdefaults__ or {}), *_RESERVED]
        self.mandatory = [name for name, k in self.attributes.items() if k not in defaults]

    def check(self, inputs: Sequence[str], attributes: Mapping[str, Attribute]) -> None:
        """Refuse a node whose inputs or attributes do not match the function's signature."""
        for name, attribute in attributes.items():
            if name not in self.attributes:
                raise UnsupportedError(f"Its attribute {name!r} is not handled.")
            hint = str(self.function.__annotations__.get(self.attributes[name]))
            if self.is_built_in and (kind := _expected_kind(attribute.value, hint)):
                raise GraphError(f"Its attribute {name!r} must be {kind}.")
        if not self.variadic and any(inputs[len(self.inputs) :]):
            extra = next(filter(None, inputs[len(self.inputs) :]))
            raise UnsupportedError(f"Its input {extra!r} is not handled.")
        for name in self.mandatory:
            if name not in attributes:
                raise GraphError(f"It lacks the attribute {name!r}.")
        for position in self.required:
            if position >= len(inputs) or not inputs[position]:
                raise GraphError(f"It lacks input {position + 1}, {self.inputs[position]!r}.")


def _expected_kind(value: object, hint: str) -> str | None:
    """Return what an attribute should be, such as "an integer", or None if it fits `hint`."""
    kind, types = _KINDS.get(hint.removesuffix(" | None"), ("", object))
    if kind.startswith("a list"):
        return (
            None if isinstance(value, list) and all(isinstance(x, types) for x in value) else kind
        )
    return None if isinstance(value, types) else kind


LOWERINGS: dict[tuple[str, str], list[Lowering]] = {}
REFUSALS: dict[tuple[str, str], tuple[str, str]] = {}
"""The reason and the advice for each operator that is refused. `*` stands for a whole domain."""


def lowers(
    *operators: str, since: int = 1, domain: str = "", any_values: bool = False
) -> Callable[[_Function], _Function]:
    """Register a function that builds an ONNX operator from `nnef_io.ops`.

    The function takes a `Builder`, the node's inputs by position (None for one left out) and its
    attributes as keyword-only parameters, and returns one `Value` or several. A node with an
    input or attribute that the function does not name is refused. An input may be left out if it
    has a default, or is annotated `Value | None`. The keywords `outputs` and `opset` receive the
    node's number of outputs and its opset, unless it has an attribute of that name. A keyword
    that ends in `_` is always an attribute. With `any_values`, an input may also be a sequence
    (a tuple) or an empty optional (None).

    The function applies from opset `since` on, up to the next `since` registered for the operator.
    A function of your own is preferred to a built-in one.
    """

    def register(function: _Function) -> _Function:
        lowering = Lowering(function, since, any_values)
        if not lowering.is_built_in:
            load_built_ins()
        for operator in operators:
            versions = LOWERINGS.setdefault(("" if domain == "ai.onnx" else domain, operator), [])
            versions.insert(0, lowering)
            versions.sort(key=lambda version: (version.is_built_in, -version.since))
        return function

    return register


def load_built_ins() -> None:
    import_module("nnef_io.frontends.onnx.lower")
    for module in "branches", "loop", "scan", "sequences":
        import_module(f"nnef_io.frontends.onnx.control_flow.{module}")


def find(domain: str, operator: str, opset: int) -> Lowering | None:
    """Return an operator's lowering at an opset, or None. A user's comes before a built-in one."""
    for lowering in LOWERINGS.get((domain, operator), ()):
        if lowering.since <= opset:
            return lowering
    return None


def refusal(domain: str, operator: str, opset: int) -> UnsupportedError:
    """Return the error for an operator that has no lowering.

    The onnx package's function bodies are no fallback, because they differ between its releases.
    """
    if known := REFUSALS.get((domain, operator)) or REFUSALS.get((domain, "*")):
        return UnsupportedError(*known)
    if opset > (newest := NEWEST.get(domain, opset)):
        return UnsupportedError(
            f"The operator changed after opset {newest}, which is the newest that is known.",
            f"upgrade nnef_io, or export the model at opset {newest}",
        )
    how = Wording("", ", in a file that you name with --plugin FILE.py")
    return UnsupportedError(
        "There is no lowering for this operator at this opset.",
        Message("register one with @nnef_io.lowers", how),
    )
