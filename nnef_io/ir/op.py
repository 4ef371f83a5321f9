"""The base class of all operations."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from enum import Flag, auto
from typing import Any, ClassVar, TypeVar

from nnef_io.ir.dims import Dim, Expr, Symbol, substitute, symbols_of
from nnef_io.ir.types import TensorType
from nnef_io.weights.tensors import Array

_OpT = TypeVar("_OpT", bound="Op")


class Trait(Flag):
    """A property that lets a rule handle an operation without knowing which one it is."""

    NONE = 0
    ELEMENTWISE = auto()
    """Each element of the result depends only on the operands' elements at the same position."""
    ALONG_AXES = auto()
    """The operation works along the axes that its attributes name, and treats all others alike."""
    MOVES_ELEMENTS = auto()
    """The operation only copies its operands' elements to other positions."""
    INDEXES = auto()
    """The second operand holds indices into the first, which can be out of range."""
    RANDOM = auto()
    """Two nodes with the same operands give different results, so they cannot be merged."""


@dataclass(frozen=True)
class Op:
    """An operation and its attributes. It knows no file format and no target.

    A subclass defines these methods, each with one parameter for each operand:

    - `infer` maps types to the result's type, or a tuple of them, and raises `ShapeError`.
    - `evaluate` does the same for numpy arrays. Its attributes hold no symbols by then.
    - `propagate`, optionally, does it for the symbolic elements of small tensors.
    """

    infer: ClassVar[Callable[..., TensorType | tuple[TensorType, ...]]]
    evaluate: ClassVar[Callable[..., Array | tuple[Array, ...]]]
    propagate: ClassVar[Callable[..., Array | None] | None] = None

    traits: ClassVar[Trait] = Trait.NONE
    foldable: ClassVar[bool] = True
    """Whether the result may be computed ahead of time from constant operands."""

    def symbols(self) -> set[Symbol]:
        """Return the symbols that appear in the attributes."""
        return symbols_of(self.expressions())

    def measured_symbol(self) -> Symbol | None:
        """Return the symbol to which this operation gives its value, if there is one."""
        return None

    def expressions(self) -> Iterator[Expr]:
        """Yield the symbolic dimensions among the attributes."""
        return _expressions(tuple(vars(self).values()))

    def bound(self: _OpT, values: Mapping[Symbol, Dim]) -> _OpT:
        """Return the same operation with these symbols replaced in its attributes."""
        return _bind(self, values)


def _expressions(attribute: object) -> Iterator[Expr]:
    if isinstance(attribute, Expr):
        yield attribute
    elif isinstance(attribute, tuple):
        for part in attribute:
            yield from _expressions(part)
    elif isinstance(attribute, Op):
        yield from _expressions(tuple(vars(attribute).values()))


def _bind(attribute: Any, values: Mapping[Symbol, Dim]) -> Any:
    if isinstance(attribute, Expr):
        return substitute(attribute, values)
    if isinstance(attribute, tuple):
        parts = [_bind(part, values) for part in attribute]
        return tuple(parts) if type(attribute) is tuple else type(attribute)(*parts)
    if isinstance(attribute, Op):
        fields = {name: _bind(part, values) for name, part in vars(attribute).items()}
        return dataclasses.replace(attribute, **fields)
    return attribute
