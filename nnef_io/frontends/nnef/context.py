"""Holds the state that operations share while a graph.nnef is read."""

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
    """Holds the builder, options and warnings that a model shares with its submodels."""

    work: limits.Work
    needs_weights: bool
    sizes: Mapping[str, int]  # the symbols that the caller fixes
    rounds: bool = True  # whether the entries of a quantized model are applied, or only noted
    b: Builder = field(default_factory=Builder)
    placeholders: dict[Value, str] = field(default_factory=dict)  # why each cannot be computed
    warnings: dict[str, str] = field(default_factory=dict)  # each message, and its first place
    update: str | None = None  # the place of the first `update` of a variable
    scans: int = 0  # the number of scans around the current statement
    plain: bool = True  # no term so far is quantized or opaque


class Context(ABC):
    """Holds the state of reading one graph.nnef. `guessed` says that the dialect is a guess."""

    def __init__(self, source: Source, shared: Shared, dialect: str, guessed: bool) -> None:
        self.source = source
        self.shared = shared
        self.b = shared.b
        self.spend = shared.work.spend
        self.is_tract = dialect == TRACT
        self.guessed = guessed
        self.inputs: dict[str, Value] = {}
        self.arguments: list[Term] | None = None  # a submodel's arguments that are not yet used
        self.symbols: dict[str, Dim] = {}
        self.maxima: dict[Dim, tuple[Dim, Dim]] = {}  # the operands of each `max` of sizes
        self.target = ""  # the first name that the current statement assigns
        self.generic: str | None = None  # the `T` of the current call, as in `cast<T>(x)`
        self._unbound: dict[Symbol, str] = {}  # symbols that nothing has given a value yet
        for extension in source.document.extensions:
            if extension.name == "tract_symbol":
                self.declare(extension.text.strip())

    @abstractmethod
    def place(self) -> str:
        """Return the file and line of the current statement, for a message."""

    @abstractmethod
    def fragment(self, name: str) -> tree.Fragment:
        """Return the fragment with this name. Raise if it is missing or has no body."""

    @abstractmethod
    def expand(self, fragment: tree.Fragment, scope: Bindings) -> list[Term]:
        """Evaluate a fragment's body with the arguments in `scope`, and return its results."""

    @abstractmethod
    def submodel(self, label: str, arguments: Sequence[Term]) -> list[Term]:
        """Inline the nested model with this label on these inputs, and return its outputs."""

    @abstractmethod
    def quant_entry(self) -> tuple[str, Bindings] | None:
        """Return the method and arguments of the entry for `target` in graph.quant, if any."""

    @abstractmethod
    def quant_type(self) -> QuantizedType | None:
        """Return the quantized dtype that graph.quant gives `target` in tract, if any."""

    def detect_tract(self) -> None:
        """Restart the reading in tract's dialect, if the Khronos dialect was only a guess.

        Call this on meeting something that tract accepts and Khronos refuses.
        """
        if self.guessed and not self.is_tract:
            raise WrittenForTract

    def warn(self, message: str) -> None:
        self.shared.warnings.setdefault(message, self.place())

    def ignores(self, what: str) -> bool:
        """Tell whether the dialect is tract's, and if so warn that tract ignores `what`."""
        if self.is_tract:
            self.warn(f"{what} is ignored, as in tract")
        return self.is_tract

    def placeholder(self, type: TensorType, reason: str) -> Value:
        """Return a stand-in for a tensor that has a known type but cannot be computed."""
        value = self.b.input(type)
        self.shared.placeholders[value] = f"{self.place()}: {reason}"
        return value

    def quantized(self, raw: Value, type: QuantizedType) -> Quantized:
        self.shared.plain = False
        return Quantized(raw, type)

    def declare(self, identifier: str) -> Dim:
        """Return the dimension that a symbol's identifier stands for, declaring it if new."""
        if identifier not in self.symbols:
            found = Symbol(self.source.originals.symbols.get(identifier, identifier))
            if self.arguments is not None:  # keep a submodel's symbols apart from the model's
                found = Symbol(f"{self.source.name}/{found.name}")
            self.symbols[identifier] = self.shared.sizes.get(found.name, dims.of_atom(found))
            self.b.symbol_names.add(found.name)
            self._unbound[found] = identifier
        return self.symbols[identifier]

    def bind_symbols(self, shape: Sequence[Dim]) -> None:
        """Note that the symbols in an input's shape get their values from that input."""
        for found in dims.symbols_of(shape):
            self._unbound.pop(found, None)

    def is_unbound(self, size: Dim) -> bool:
        return isinstance(size, Expr) and not size.symbols.isdisjoint(self._unbound)

    def solved(self, declared: Dim, actual: Dim) -> Dim:
        """Solve `declared == actual` for the one symbol in `declared` that has no value yet.

        Return `declared` with that value substituted, or unchanged if there is no such symbol.
        """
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
        """Convert a term to a tensor. Only tract's dialect accepts an array here."""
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
    """Wrap an integer around to the range of int64. Other numbers stay unchanged."""
    return (number + 2**63) % 2**64 - 2**63 if type(number) is int else number
