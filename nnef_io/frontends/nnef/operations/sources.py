"""Reads inputs, variables, constants and casts."""

from __future__ import annotations

import json
import re
from typing import Any

import numpy as np

from nnef_io import ops
from nnef_io.errors import FileError, GraphError, ShapeError, UnsupportedError
from nnef_io.frontends.nnef import entries, quantization
from nnef_io.frontends.nnef.attributes import Dims, Terms
from nnef_io.frontends.nnef.context import Context
from nnef_io.frontends.nnef.signatures import reads
from nnef_io.frontends.nnef.terms import QuantizedType, Term
from nnef_io.ir import dims
from nnef_io.ir.graph import Value
from nnef_io.ir.types import BOOL, F32, I64, Shape, TensorType, show_shape
from nnef_io.weights.packed import BlockQuantized
from nnef_io.weights.tensors import DType, Recipe, Weight

_GENERIC_DTYPES = {"scalar": F32, "integer": I64, "logical": BOOL}


def _generic_dtype(r: Context) -> DType:
    if r.generic == "string":
        raise UnsupportedError("tensors of strings are not supported")
    return _GENERIC_DTYPES[r.generic or "scalar"]


def _checked_shape(shape: Dims) -> Shape:
    if any(isinstance(dim, int) and dim < 0 for dim in shape):
        raise ShapeError(f"the shape {show_shape(shape)} has a negative dimension")
    return tuple(shape)


@reads("external")
def external(r: Context, shape: Dims) -> Term:
    return _input(r, _generic_dtype(r), _checked_shape(shape))


@reads("tract_core_external")
def typed_external(r: Context, datum_type: str, shape: Dims) -> Term:
    return _input(r, quantization.parse_type(datum_type), _checked_shape(shape))


def _input(r: Context, type: DType | QuantizedType, shape: Shape) -> Term:
    type = r.quant_type() or type
    dtype = quantization.storage(type)
    if r.arguments is not None:
        return quantization.typed(r, _argument(r, TensorType(dtype, shape)), type)
    if not r.is_tract and r.target not in (name.name for name in r.source.document.graph.inputs):
        raise GraphError(f"{r.target!r} is not among the graph's inputs")
    name, original = r.source.originals.inputs.get(r.target, (r.target, dtype))
    if r.target in r.inputs:
        raise GraphError(f"the input {name!r} is already assigned")
    r.bind_symbols(shape)
    r.inputs[r.target] = r.b.input(TensorType(original, shape), name)
    return quantization.typed(r, ops.cast(r.inputs[r.target], dtype), type)


def _argument(r: Context, declared: TensorType) -> Value:
    """Take a submodel's next argument, and check it against the declared type of its input."""
    if not r.arguments:
        raise GraphError("the submodel has more inputs than it was given")
    x = r.tensor(r.arguments.pop(0))
    if (x.dtype, x.rank) != (declared.dtype, declared.rank):
        raise ShapeError(f"the submodel takes {declared}, not {x.type}")
    solved: dict[dims.Dim, dims.Dim] = {}
    for axis, dim in enumerate(declared.shape):
        if dim not in solved:
            solved[dim] = r.solved(dim, x.shape[axis])
        x = ops.coerce(x, axis, solved[dim])
    return x


@reads("variable")
def variable(r: Context, shape: Dims, label: str) -> Term:
    weight = r.source.weight(label)
    if weight is None:
        fault = f"the tensor file {label.lstrip('/') + '.dat'!r} is missing"
        if r.shared.needs_weights:
            raise FileError(fault)
        return r.placeholder(TensorType(_generic_dtype(r), _checked_shape(shape)), fault)
    if weight.shape != tuple(shape):
        if not isinstance(weight, BlockQuantized) or weight.size != dims.product(shape):
            raise ShapeError(
                f"the shape is {show_shape(shape)}, but the tensor file {label!r}"
                f" has the shape {show_shape(weight.shape)}"
            )
        fixed = TensorType(weight.dtype, _checked_shape(shape)).fixed_shape
        weight = r.source.weights[label] = weight.reshaped(fixed)
    if r.is_tract:
        return r.b.constant(weight, name=label)
    return _as_declared(r, weight, label)


def _as_declared(r: Context, weight: Weight, label: str) -> Value:
    """Return a weight as the f32, i64 or bool that it is declared as, whatever its file stores."""
    dtype = _generic_dtype(r)
    if dtype == F32 and weight.dtype.kind in "iu" and (listed := r.quant_entry()):
        return entries.decoded(r, r.b.constant(weight, name=label), *listed)
    if weight.dtype.kind.replace("u", "i") != dtype.kind:
        r.detect_tract()  # tract's writer declares every variable as a scalar
    elif weight.dtype != dtype:
        weight = Recipe(np.asarray, [weight], dtype, weight.shape)
    return r.b.constant(weight, name=label)


@reads("constant")
def constant(r: Context, shape: Dims, value: Terms) -> Value:
    numbers = [element for element in value if isinstance(element, int | float)]
    if len(numbers) != len(value):
        raise GraphError("'value' must be an array of literals")
    deduced = BOOL if numbers and isinstance(numbers[0], bool) else F32
    elements = r.b.constant(numbers, _generic_dtype(r) if r.generic else deduced)
    if len(numbers) == 1:
        return ops.broadcast_to(ops.reshape(elements, []), shape)
    if len(numbers) != dims.product(shape):
        raise ShapeError(f"{len(numbers)} values do not fill the shape {show_shape(shape)}")
    return ops.reshape(elements, shape)


@reads("update")
def update(r: Context, variable: Value, value: Value) -> Value:
    r.shared.update = r.shared.update or r.place()
    r.warn("the update is not kept: every run starts from the stored value of the variable")
    return ops.coerce_shape(value, variable.shape)


@reads("copy", raw=True)
def copy(r: Context, x: Term) -> Term:
    if isinstance(x, str | tuple):
        r.tensor(x)
    return x


@reads("cast")
def cast(r: Context, input: Value) -> Value:
    if r.generic is None:
        raise GraphError("cast needs a type, as in cast<integer>(x)")
    return ops.cast(input, _generic_dtype(r))


@reads("tract_core_cast", raw=True)
def cast_to(r: Context, input: Term, to: str | None = None) -> Term:
    named, listed = None if to is None else quantization.parse_type(to), r.quant_type()
    if listed and (named is None or quantization.storage(named) == listed.dtype):
        named = listed
    if named is None:
        raise GraphError("the cast needs the argument 'to', or an entry in graph.quant")
    dtype = quantization.storage(named)
    if isinstance(input, str):
        input = r.b.constant(float(input) if dtype.kind == "f" else int(input), dtype)
    elif isinstance(input, int) and dtype is named and dtype.kind in "iu":
        input = r.b.extents(int(input), dtype)
    return quantization.convert(r, input, named)


@reads("tract_core_shape_of", raw=True)
def shape_of(input: Value) -> Term:
    return list(input.shape)


@reads("tract_core_force_eval", raw=True)
def force_eval(inputs: Terms, slots: Term = ()) -> Term:
    return tuple(inputs)


@reads("tract_resource_get")
def resource(r: Context, label: str, key: str) -> Term:
    """Return the value at a path such as `$.sizes[0]` in one of the model's JSON files."""
    member = r.source.container.find(f"{label}.json")
    if member is None:
        raise FileError(f"the file {label + '.json'!r} is missing")
    blob = r.source.container.members[member]
    r.spend(blob.size)
    found: Any = json.loads(bytes(blob.read()))
    try:
        for name, index in re.findall(r"([^.\[\]$]+)|\[(\d+)\]", key):
            found = found[name or int(index)]
    except (LookupError, TypeError):
        raise GraphError(f"{label}.json has nothing at {key!r}") from None
    return _from_json(found)


def _from_json(found: Any) -> Term:
    if isinstance(found, list):
        return [_from_json(element) for element in found]
    if not isinstance(found, int | float | str):
        raise GraphError("a resource must be a number, a bool, a string or an array of them")
    return found
