"""Works out the types of a model's inputs, from its declarations and the user's options."""

from __future__ import annotations

import re
from collections.abc import Mapping, Sequence

from nnef_io.advice import Message, Option
from nnef_io.errors import ConversionError, UnsupportedError, UsageError
from nnef_io.frontends.onnx import elements
from nnef_io.frontends.onnx.protobuf.messages import ValueInfo
from nnef_io.frontends.onnx.specs import Spec
from nnef_io.ir import dims
from nnef_io.ir.dims import Dim, Expr, Symbol
from nnef_io.ir.types import TensorType, type_name
from nnef_io.weights.tensors import DType

_ANONYMOUS = ("", "?", "-1", "*", "none", "null", "unk", "unknown")


class ShapelessInputError(ConversionError):
    """The model declares no shape or no dtype for an input, and no spec gives it one."""


class UnusableInputError(ConversionError):
    """An input is not a tensor of a dtype that NNEF has."""


def input_types(
    source: str,
    inputs: Sequence[ValueInfo],
    specs: Mapping[str, Spec],
    symbols: Mapping[str, int],
    least: Mapping[str, int],
) -> list[TensorType]:
    """Return each input's type, with the user's specs and symbol sizes applied.

    A spec that fixes or renames a symbol does so in the other inputs too.
    """
    taken = {n for x in inputs for n in x.shape or () if isinstance(n, str)}
    given = (n for spec in specs.values() for n in spec.shape if n is not None)
    taken |= {size.name for size in dims.symbols_of(given)}
    declared = [_declared_shape(source, x, specs.get(x.name), taken) for x in inputs]
    wishes = [specs[x.name].shape if x.name in specs else [] for x in inputs]
    renamed: dict[Dim, set[Dim]] = {}
    for shape, wish in zip(declared, wishes, strict=True):
        for old, new in zip(shape, wish, strict=False):
            if isinstance(old, Expr) and new is not None:
                renamed.setdefault(old, set()).add(new)
    agreed = {old: next(iter(new)) for old, new in renamed.items() if len(new) == 1}
    shapes = [
        [
            agreed.get(n, n) if not wish or wish[i] is None else wish[i] or 0
            for i, n in enumerate(shape)
        ]
        for shape, wish in zip(declared, wishes, strict=True)
    ]
    found = dims.symbols_of(n for shape in shapes for n in shape)
    bounded = {
        s: dims.of_atom(Symbol(s.name, least=least[s.name])) for s in found if s.name in least
    }
    sizes = {**bounded, **_fixed_sizes(symbols, found)}
    types = [
        TensorType(
            _dtype(source, x, specs.get(x.name)), tuple(dims.substitute(n, sizes) for n in shape)
        )
        for x, shape in zip(inputs, shapes, strict=True)
    ]
    for x, type in zip(inputs, types, strict=True):
        if any(isinstance(n, int) and n < 0 for n in type.shape):
            raise UsageError(f"the input {x.name!r} would have the shape {type}")
    return types


def _declared_shape(source: str, x: ValueInfo, spec: Spec | None, taken: set[str]) -> list[Dim]:
    """Return an input's declared shape. Each unnamed dimension gets a symbol not in `taken`."""
    if x.shape is None and spec is None and x.kind == "tensor":
        raise ShapelessInputError(f"{source}: the input {x.name!r} has no declared shape")
    sizes = [""] * len(spec.shape if spec else ()) if x.shape is None else x.shape
    only_type = spec is not None and not spec.shape  # `i64=16000` also pins a vector of length 1
    if spec and not only_type and len(spec.shape) != len(sizes):
        raise UsageError(
            spec.option + f": the input {x.name!r} has {len(sizes)} axes, {list(sizes)}, "
            f"and the spec has {len(spec.shape)}"
        )
    shape: list[Dim] = []
    for axis, size in enumerate(sizes):
        if isinstance(size, int) and size >= 0:
            shape.append(size)
            continue
        name = str(size).strip()
        if isinstance(size, int) or name.lower() in _ANONYMOUS:
            name = f"{_as_identifier(x.name) or 'input'}_{axis}"
            while name in taken or name[0].isdigit():
                name = f"d_{name}"
            taken.add(name)
        shape.append(int(name) if name.isascii() and name.isdigit() else dims.symbol(name))
    return shape


def _dtype(source: str, x: ValueInfo, spec: Spec | None) -> DType:
    if spec and spec.dtype and x.kind == "tensor" and not x.element:
        return spec.dtype
    try:
        if x.kind != "tensor":
            raise UnsupportedError(f"It is a {x.kind}, and NNEF has only tensors.")
        if not x.element:
            raise ShapelessInputError(f"{source}: the input {x.name!r} has no declared dtype")
        dtype = elements.holder(x.element)
    except UnsupportedError as error:
        raise UnusableInputError(
            f"{source}: the input {x.name!r} cannot be converted. {error}"
        ) from None
    if spec and spec.dtype and spec.dtype != dtype:
        raise UsageError(
            spec.option + f": the input {x.name!r} has type {type_name(dtype)}, "
            f"not {type_name(spec.dtype)}"
        )
    return dtype


def _fixed_sizes(symbols: Mapping[str, int], found: set[Symbol]) -> dict[Symbol, Dim]:
    """Match the user's sizes to the model's symbols, by their ONNX names or their NNEF names."""
    sizes: dict[Symbol, Dim] = {}
    for name, size in symbols.items():
        option = Message(Option("symbols", {name: size}))
        exact = [s for s in found if s.name == name]
        alike = exact or [
            s for s in found if name in (_as_identifier(s.name), f"t_{_as_identifier(s.name)}")
        ]
        if len(alike) != 1:
            names = sorted(s.name for s in found)
            known = f"its symbols are {names}" if names else "all its shapes are fixed"
            raise UsageError(option + f": the model has no such symbol; {known}")
        if not hasattr(size, "__index__") or not 0 <= size < 2**31:
            raise UsageError(option + f": a size is a whole number from 0 up, not {size!r}")
        sizes[alike[0]] = int(size)
    return sizes


def _as_identifier(name: str) -> str:
    return re.sub(r"\W+", "_", name, flags=re.ASCII).strip("_")
