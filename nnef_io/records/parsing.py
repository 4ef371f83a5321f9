"""Reads the parts of a record. Python's parser gives the syntax tree, and nothing is executed.

Text that is no record raises `ValueError`, `TypeError` or `LookupError`.
"""

from __future__ import annotations

import ast
import math
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any

from nnef_io.ir import dims
from nnef_io.ir.dims import Choice, Dim, Expr, Quotient, Symbol
from nnef_io.ir.types import DTYPES, TensorType


@dataclass(frozen=True)
class Record:
    """One parsed comment, `targets == value`, where the value is a call or a tensor's name."""

    text: str
    targets: list[str]
    value: ast.expr

    @property
    def function(self) -> str | None:
        """The name that the value calls, or None if the value is a tensor or a constant."""
        match self.value:
            case ast.Call(func=ast.Name(name)):
                return name
        return None

    def operands(self) -> Iterator[ast.expr]:
        """Yield each tensor or constant that the record reads, and a loop body's results."""
        if self.function is None:
            yield self.value
        elif self.function not in ("symbol", "body", "digest"):
            assert isinstance(self.value, ast.Call)
            yield from self.value.args
            for keyword in self.value.keywords:
                if keyword.arg == "body":
                    yield from elements(keyword.value)


def parse_record(text: str) -> Record:
    try:
        parsed = ast.parse(text.strip(), mode="eval").body
    except (SyntaxError, RecursionError, MemoryError):
        raise ValueError(text) from None
    match parsed:
        case ast.Compare(left, [ast.Eq()], [value]):
            names = [tensor_name(x) for x in elements(left)]
            if None not in names:
                return Record(text, [str(name) for name in names], value)
    raise ValueError(text)


def elements(node: ast.expr) -> list[ast.expr]:
    """Return the elements of a tuple. Anything else counts as a tuple of one."""
    return node.elts if isinstance(node, ast.Tuple) else [node]


def tensor_name(node: ast.expr) -> str | None:
    """Return the name of the tensor that an operand refers to, or None for a constant."""
    match node:
        case ast.Name(name) | ast.Constant(str(name)):
            return name
    return None


def stored_label(node: ast.expr) -> str | None:
    """Return the label in a constant such as `f32[3, 4]('label')`, or None for other operands."""
    match node:
        case ast.Call(ast.Subscript(), [ast.Constant(str(label))]):
            return label
    return None


_FUNCTIONS: Mapping[str, Callable[..., Any]] = {
    "at_least": dims.known_at_least,
    "broadcast": lambda *options: dims.of_atom(Choice("broadcast", options)),
    "dtype": DTYPES.__getitem__,
    "float": float,
    "max": lambda *options: dims.of_atom(Choice("max", options)),
    "min": lambda *options: dims.of_atom(Choice("min", options)),
    "quotient": lambda numerator, divisor: dims.of_atom(Quotient(numerator, divisor)),
}


class AttributeParser:
    """Reads attributes and types, and remembers the symbols that have been declared."""

    def __init__(self) -> None:
        self.symbols: dict[str, Symbol] = {}

    def declare(self, record: Record) -> Symbol:
        """Read a record of the form `alias == symbol('name', least=1, ...)`."""
        assert isinstance(record.value, ast.Call)
        facts = self.keywords(record.value)
        definition: Dim | None = facts.get("definition")
        named = dims.symbols_of([definition or 0])
        size = self.symbols[record.targets[0]] = Symbol(
            str(self.attribute(record.value.args[0])),
            bool(facts.get("measured")),
            int(facts.get("least", 0)),
            facts.get("most", math.inf),
            frozenset(source for source in named if source.definition is None),
            definition,
        )
        return size

    def keywords(self, call: ast.Call) -> dict[str, Any]:
        """Read the attributes of a call, apart from a body."""
        given = (keyword for keyword in call.keywords if keyword.arg != "body")
        return {str(keyword.arg): self.attribute(keyword.value) for keyword in given}

    def type(self, node: ast.expr) -> TensorType:
        match node:
            case ast.Subscript(ast.Name(dtype), shape):
                return TensorType(DTYPES[dtype], tuple(map(self._size, elements(shape))))
        raise ValueError("a type is needed")

    def attribute(self, node: ast.expr) -> Any:
        match node:
            case ast.Constant(value):
                return value
            case ast.Name(alias):
                return dims.of_atom(self.symbols.get(alias) or Symbol(alias))
            case ast.Tuple(parts):
                return tuple(map(self.attribute, parts))
            case ast.UnaryOp(ast.USub(), operand):
                return -self.attribute(operand)
            case ast.BinOp(left, ast.Add(), right):
                return self._size(left) + self._size(right)
            case ast.BinOp(left, ast.Sub(), right):
                return self._size(left) - self._size(right)
            case ast.BinOp(left, ast.Mult(), right):
                return self._size(left) * self._size(right)
            case ast.Call(ast.Name(function), arguments, []):
                return _FUNCTIONS[function](*map(self.attribute, arguments))
        raise ValueError("an attribute is needed")

    def _size(self, node: ast.expr) -> Dim:
        size = self.attribute(node)
        if not isinstance(size, int | Expr):
            raise TypeError("a size is needed")
        return size
