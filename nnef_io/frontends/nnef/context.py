"""What the operations of one document share while it is read."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np

from nnef_io import ops
from nnef_io.errors import GraphError, ShapeError, UnsupportedError
from nnef_io.frontends.nnef import limits
from nnef_io.frontends.nnef.dialects import TRACT, WrittenForTract
from nnef_io.frontends.nnef.source import Source
from nnef_io.frontends.nnef.terms import Bindings, Quantized, QuantizedType, Term, describe
from nnef_io.ir import dims
from nnef_io.ir.builder import Builder
from nnef_io.ir.dims import Dim, Expr, Symbol
from nnef_io.ir.graph import Value
from nnef_io.ir.types import BOOL, F32, I64, TensorType
from nnef_io.syntax import tree

_LITERAL_TYPES = {bool: BOOL, int: I64, float: F32}


@dataclass
class Shared:
    """What a model has in common with its submodels."""

    work: limits.Work
    needs_weights: bool
    sizes: Mapping[str, int]  # the symbols that the caller fixes
    rounds: bool = True  # whether the entries of a quantized model are applied, or only noted
    b: Builder = field(default_factory=Builder)
    placeholders: dict[Value, str] = field(default_factory=dict)  # why each cannot be computed
    warnings: dict[str, str] = field(default_factory=dict)  # the first place of each
    update: str | None = None  # the place of the first `update` of a variable
    scans: int = 0  # how many enclose the current statement
    plain: bool = True  # no term so far is quantized or opaque


class Context(ABC):
    """The state of reading one document. A `guessed` dialect may still prove wrong."""

    def __init__(self, source: Source, shared: Shared, dialect: str, guessed: bool) -> None:
        self.source = source
        self.shared = shared
        self.b = shared.b
        self.spend = shared.work.spend
        self.is_tract = dialect == TRACT
        self.guessed = guessed
        self.inputs: dict[str, Value] = {}
        self.arguments: list[Term] | None = None  # a submodel's inputs that are still to come
        self.symbols: dict[str, Dim] = {}
        self.maxima: dict[Dim, tuple[Dim, Dim]] = {}  # the operands of each `max` of sizes
        self.target = ""  # the first name that the current statement assigns
        self.generic: str | None = None  # the item type that the current call names
        self._unbound: dict[Symbol, str] = {}  # symbols that nothing has given a value yet
        for extension in source.document.extensions:
            if extension.name == "tract_symbol":
                self.declare(extension.text.strip())

    @abstractmethod
    def place(self) -> str:
        """The file and line of the current statement."""

    @abstractmethod
    def fragment(self, name: str) -> tree.Fragment:
        """A fragment with a body."""

    @abstractmethod
    def expand(self, fragment: tree.Fragment, scope: Bindings) -> list[Term]:
        """A fragment's results, given its parameters."""

    @abstractmethod
    def submodel(self, label: str, arguments: Sequence[Term]) -> list[Term]:
        """The outputs of a nested model."""

    @abstractmethod
    def quant_entry(self) -> tuple[str, Bindings] | None:
        """The operation and arguments that graph.quant gives for `target`."""

    @abstractmethod
    def quant_type(self) -> QuantizedType | None:
        """The quantized type that tract gives `target`."""

    def detect_tract(self) -> None:
        """The text holds something that Khronos refuses and tract reads: a guess was wrong."""
        if self.guessed and not self.is_tract:
            raise WrittenForTract

    def warn(self, message: str) -> None:
        self.shared.warnings.setdefault(message, self.place())

    def ignores(self, what: str) -> bool:
        """Whether this dialect ignores something that the text asks for. If so it warns."""
        if self.is_tract:
            self.warn(f"{what} is ignored, as in tract")
        return self.is_tract

    def placeholder(self, type: TensorType, reason: str) -> Value:
        """A tensor whose type is known, but which cannot be computed."""
        value = self.b.input(type)
        self.shared.placeholders[value] = f"{self.place()}: {reason}"
        return value

    def quantized(self, raw: Value, type: QuantizedType) -> Quantized:
        self.shared.plain = False
        return Quantized(raw, type)

    def declare(self, identifier: str) -> Dim:
        """The symbol with this spelling, under its original name."""
        if identifier not in self.symbols:
            found = Symbol(self.source.originals.symbols.get(identifier, identifier))
            if self.arguments is not None:  # it must not be mistaken for one of the outer model
                found = Symbol(f"{self.source.name}/{found.name}")
            self.symbols[identifier] = self.shared.sizes.get(found.name, dims.of_atom(found))
            self.b.symbol_names.add(found.name)
            self._unbound[found] = identifier
        return self.symbols[identifier]

    def bind_symbols(self, shape: Sequence[Dim]) -> None:
        """An input's shape gives its symbols their values."""
        for found in dims.symbols_of(shape):
            self._unbound.pop(found, None)

    def is_unbound(self, size: Dim) -> bool:
        return isinstance(size, Expr) and not size.symbols.isdisjoint(self._unbound)

    def solved(self, declared: Dim, actual: Dim) -> Dim:
        """`declared`, once a symbol in it that has no value yet has the one that gives `actual`."""
        unknown = [found for found in dims.symbols_of([declared]) if found in self._unbound]
        if len(unknown) != 1:
            return declared
        offset = dims.substitute(declared, {unknown[0]: 0})
        step = dims.substitute(declared, {unknown[0]: 1}) - offset
        if step == 0 or declared != offset + step * dims.of_atom(unknown[0]):
            raise ShapeError(f"{declared} = {actual} cannot be solved for {unknown[0]}")
        value = dims.exact_quotient(actual - offset, step)
        if value is None and isinstance(step, int):
            value = (actual - offset) // step
        elif value is None:
            divisor = ops.maximum(self.b.extents(step), 1)
            (value,) = ops.measure(self.b.extents(actual - offset) / divisor)
        self.symbols[self._unbound.pop(unknown[0])] = value
        return offset + step * value

    def tensor(self, term: Term) -> Value:
        """A tensor, or a literal as one. In tract's dialect an array is one too."""
        if type(term) is Value:
            return term
        if isinstance(term, Quantized):
            return term.raw
        if isinstance(term, Expr):
            return self.b.extents(term)
        if isinstance(term, bool | int | float):
            return self.b.constant(_wrapped(term), _LITERAL_TYPES[type(term)])
        if isinstance(term, str) and self.is_tract:
            raise UnsupportedError("tensors of strings are not supported")
        if not isinstance(term, list):
            raise GraphError(f"expected a tensor, not {describe(term)}")
        self.detect_tract()
        return self._stacked(term)

    def _stacked(self, array: list[Term]) -> Value:
        shape, elements = [len(array)], array
        while elements and all(isinstance(element, list) for element in elements):
            rows = [element for element in elements if isinstance(element, list)]
            if any(len(row) != len(rows[0]) for row in rows) or len(shape) == limits.RANK:
                raise ShapeError("the rows of an array that is used as a tensor differ in length")
            shape.append(len(rows[0]))
            self.spend(len(rows) * (shape[-1] + 1))
            elements = [element for row in rows for element in row]
        self.spend(len(elements))
        kinds = {type(element) for element in elements}
        if kinds <= _LITERAL_TYPES.keys():
            dtype = F32 if float in kinds or not kinds else I64 if int in kinds else BOOL
            numbers = [
                _wrapped(element) for element in elements if isinstance(element, int | float)
            ]
            return self.b.constant(np.array(numbers, object).reshape(shape), dtype)
        self.spend(limits.NODE * len(elements))
        if kinds <= {int, Expr}:
            return ops.reshape(self.b.extents([n for n in elements if isinstance(n, Dim)]), shape)
        parts = [self.tensor(element) for element in elements]
        dtype = next((x for x in parts if not x.is_constant), parts[0]).dtype
        joined = ops.stack([ops.cast(part, dtype) for part in parts], 0)
        return ops.reshape(joined, [*shape, *joined.shape[1:]])


def _wrapped(number: float) -> float:
    """An integer as 64 bits hold it."""
    return (number + 2**63) % 2**64 - 2**63 if type(number) is int else number
