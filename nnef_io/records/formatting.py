"""Writes the parts of a record as Python expressions, in ASCII and on one line."""

from __future__ import annotations

import math
from collections.abc import Iterable, Sequence
from keyword import iskeyword

import numpy as np

from nnef_io.ir import dims
from nnef_io.ir.dims import Atom, Expr, Quotient, Symbol
from nnef_io.ir.namespace import Names
from nnef_io.ir.types import TensorType, type_name
from nnef_io.weights.tensors import Array


def is_python_name(name: str) -> bool:
    return name.isascii() and name.isidentifier() and not iskeyword(name)


def format_text(text: str) -> str:
    """Quote text from the model. Braces are escaped, since tract can take them for a template."""
    return ascii(text).replace("{", r"\x7b")


def format_name(name: str) -> str:
    """Write a tensor's name, in quotes if Python would not read it as a name."""
    return name if is_python_name(name) else format_text(name)


def format_tuple(parts: Iterable[str]) -> str:
    texts = list(parts)
    return f"({texts[0]},)" if len(texts) == 1 else f"({', '.join(texts)})"


def format_record(targets: Sequence[str], value: str) -> str:
    names = [format_name(name) for name in targets]
    return f"{names[0] if len(names) == 1 else format_tuple(names)} == {value}"


def format_elements(array: Array) -> str:
    """Write the elements of a constant in row-major order, or just one if they are all the same."""
    flat = array.reshape(-1)
    return ", ".join(map(_element, flat[:1] if is_uniform(array) else flat))


def is_uniform(array: Array) -> bool:
    """Tell whether all elements have the same bits, so that 0 and -0 count as different."""
    bits = np.ascontiguousarray(array).reshape(-1).view(f"u{array.dtype.itemsize}")
    return bool((bits == bits[:1]).all())


def _element(number: np.generic) -> str:
    if number.dtype.kind != "f":
        return repr(number.item())
    shortest = float(str(number))
    return _float(shortest if number.dtype.type(shortest) == number else number.item())


def _float(number: float) -> str:
    return repr(number) if math.isfinite(number) else f"float('{number}')"


class AttributeFormatter:
    """Writes attributes and types, and collects the declarations of the symbols in them."""

    def __init__(self) -> None:
        self.declarations: list[str] = []
        self._aliases: dict[Symbol, str] = {}
        self._names = Names()

    def type(self, type: TensorType) -> str:
        """Write a type, such as `f32[1, T]`. A scalar is `f32[()]`."""
        return f"{type_name(type.dtype)}[{', '.join(map(self.attribute, type.shape)) or '()'}]"

    def attribute(self, value: object) -> str:
        """Write one attribute of an operation. Raises `TypeError` if it has no notation."""
        if isinstance(value, np.generic):
            value = value.item()
        if isinstance(value, Expr):
            text = self._polynomial(value)
            return text if value.least is None else f"at_least({text}, {value.least})"
        if isinstance(value, Symbol):
            return self.symbol(value)
        if isinstance(value, tuple):
            return format_tuple(map(self.attribute, value))
        if isinstance(value, np.dtype):
            return f"dtype('{type_name(value)}')"
        if isinstance(value, float):
            return _float(value)
        if isinstance(value, str):
            return format_text(value)
        if value is None or isinstance(value, int):
            return repr(value)
        raise TypeError(f"a record cannot hold {value!r}")

    def symbol(self, size: Symbol) -> str:
        """Return the symbol's name in records. Declare it if it is renamed, bounded or measured."""
        for new in [*dims.definitions([size], self._aliases), size]:
            if new not in self._aliases:
                self._declare(new)
        return self._aliases[size]

    def _declare(self, size: Symbol) -> None:
        facts = [format_text(size.name)]
        if size.measured:
            facts.append("measured=True")
        if size.least:
            facts.append(f"least={size.least}")
        if math.isfinite(size.most):
            facts.append(f"most={int(size.most)}")
        if size.definition is not None:
            facts.append(f"definition={self.attribute(size.definition)}")
        alias = self._names.claim(size.name if is_python_name(size.name) else "size")
        self._aliases[size] = alias
        if alias != size.name or len(facts) > 1:
            self.declarations.append(f"{alias} == symbol({', '.join(facts)})")

    def _polynomial(self, size: Expr) -> str:
        text = ""
        for monomial, coefficient in size.terms.items():
            factors = [self._atom(atom) for atom in monomial]
            if abs(coefficient) != 1 or not factors:
                factors.insert(0, str(abs(coefficient)))
            text += (" - " if coefficient < 0 else " + ") + "*".join(factors)
        return text[3:] if text.startswith(" + ") else f"-{text[3:]}"

    def _atom(self, atom: Atom) -> str:
        if isinstance(atom, Symbol):
            return self.symbol(atom)
        if isinstance(atom, Quotient):
            return f"quotient({self.attribute(atom.numerator)}, {atom.divisor})"
        return f"{atom.kind}({', '.join(map(self.attribute, atom.options))})"
