"""Evaluates dimensions and conditions from the sizes and switches, for many sizes at once."""

from __future__ import annotations

from collections.abc import Mapping
from functools import reduce
from typing import Any

import numpy as np

from nnef_io import ops
from nnef_io.ir import dims
from nnef_io.ir.dims import Atom, Dim, Quotient, Symbol
from nnef_io.ir.graph import Value
from nnef_io.ir.symbolic_values import Dimensions
from nnef_io.ops.layout import Rearrangement

Formula = Dim | Value
"""A dimension, or a tensor of one element."""

_DEEPEST = 100


class UnknownError(Exception):
    """The formula depends on more than the sizes and the switches."""


class Evaluator:
    """Evaluates formulas for given symbols and switches. A value may be a vector of candidates."""

    def __init__(self, values: Mapping[Any, Any], tied: Mapping[Symbol, Dim]) -> None:
        self._values, self._tied = values, tied
        self._computed: dict[Atom | Value, Any] = {}
        self.read: set[Symbol | Value] = set()  # the symbols and switches used so far

    def __call__(self, formula: Formula, depth: int = 0) -> Any:
        """Return the formula's value. Raises `UnknownError`."""
        if isinstance(formula, Value):
            return self._part(formula, depth + 1)
        return sum(
            reduce(np.multiply, (self._part(atom, depth + 1) for atom in atoms), np.float64(c))
            for atoms, c in dims.terms(formula).items()
        )

    def _part(self, part: Atom | Value, depth: int) -> Any:
        if depth > _DEEPEST:
            raise UnknownError
        if isinstance(part, Symbol | Value) and part in self._values:
            self.read.add(part)
            return self._values[part]
        if part not in self._computed:
            found = (
                self._element(part, depth) if isinstance(part, Value) else self._atom(part, depth)
            )
            self._computed[part] = found
        return self._computed[part]

    def _atom(self, atom: Atom, depth: int) -> Any:
        if isinstance(atom, Symbol):
            if (definition := self._tied.get(atom, atom.definition)) is None:
                raise UnknownError
            return self(definition, depth)
        if isinstance(atom, Quotient):
            return self(atom.numerator, depth) // atom.divisor
        options = (self(option, depth) for option in atom.options)
        return reduce(np.minimum if atom.kind == "min" else np.maximum, options)

    def _element(self, x: Value, depth: int) -> Any:
        if x.scalar is not None:
            return x.scalar
        if x.type.size != 1 or x.producer is None:
            raise UnknownError
        op, operands = x.producer.op, x.producer.inputs
        if isinstance(op, Dimensions):
            return self(op.dims[0], depth)
        keeps_value = isinstance(op, Rearrangement | ops.Reduce | ops.Require)
        if keeps_value and not isinstance(op, ops.Concat):
            return self(operands[0], depth)
        if not isinstance(op, ops.Binary | ops.Unary | ops.Cast | ops.Select):
            raise UnknownError
        with np.errstate(all="ignore"):
            arrays = [np.asarray(self(y, depth)).astype(y.dtype) for y in operands]
            if op == ops.Binary("div"):  # Some candidate may make the divisor 0.
                arrays[1] = arrays[1] + (arrays[1] == 0)
            return op.evaluate(*arrays)
