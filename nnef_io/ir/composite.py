"""Operations that are defined by other operations, and stay whole until a back end expands them."""

from __future__ import annotations

import ast
from collections.abc import Callable
from dataclasses import dataclass
from functools import lru_cache
from typing import Any, ClassVar

from nnef_io.ir.builder import Builder
from nnef_io.ir.graph import Graph, Value, live_nodes
from nnef_io.ir.op import Op
from nnef_io.ir.types import TensorType

COMPOSITES: dict[str, type[Composite]] = {}


@dataclass(frozen=True)
class Composite(Op):
    """An operation whose `decompose` method builds it from other operations.

    `name` becomes the name of its NNEF fragment, and `operands` those of the parameters. Attributes
    are numbers, strings, booleans and tuples of them. The decomposition may not use `Measure`.
    """

    name: ClassVar[str]
    operands: ClassVar[tuple[str, ...]] = ("x",)
    decompose: ClassVar[Callable[..., Value | tuple[Value, ...]]]

    def __init_subclass__(cls, **options: Any) -> None:
        super().__init_subclass__(**options)
        if "name" in vars(cls):
            COMPOSITES[cls.name] = cls

    def operand_names(self) -> tuple[str, ...]:
        return self.operands

    def signature(self) -> str:
        """Return the name and attributes as a Python call. Files store it, so rename no field."""
        attributes = (f"{key}={_bare(value)!r}" for key, value in vars(self).items())
        return f"{self.name}({', '.join(attributes)})"

    @staticmethod
    def from_signature(text: str) -> Composite:
        """Parse a `signature`. Any other text raises `ValueError`, `TypeError` or `KeyError`."""
        try:
            call = ast.parse(text, mode="eval").body
        except (SyntaxError, RecursionError, MemoryError):
            raise ValueError(text) from None
        if not isinstance(call, ast.Call):
            raise ValueError(text)
        attributes = {str(k.arg): ast.literal_eval(k.value) for k in call.keywords}
        return COMPOSITES[text.partition("(")[0]](**attributes)

    def infer(self, *types: TensorType) -> tuple[TensorType, ...]:
        return tuple(result.type for result in self.body(*types).outputs)

    def body(self, *types: TensorType) -> Graph:
        """Return the decomposition for these operand types. It is cached: do not change it."""
        return _body(self, types)


def _bare(attribute: object) -> object:
    """Turn the named tuples in an attribute into plain ones, whose `repr` is a literal."""
    return tuple(map(_bare, attribute)) if isinstance(attribute, tuple) else attribute


@lru_cache(maxsize=1024)
def _body(op: Composite, types: tuple[TensorType, ...]) -> Graph:
    b = Builder()
    inputs = [b.input(type, name) for type, name in zip(types, op.operand_names(), strict=False)]
    results = op.decompose(*inputs)
    outputs = list(results) if isinstance(results, tuple) else [results]
    return Graph(inputs, live_nodes(b.nodes, outputs), outputs, name=op.name)
