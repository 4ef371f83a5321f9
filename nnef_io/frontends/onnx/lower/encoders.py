"""Lowers the encoders of `ai.onnx.ml`, which look up numbers or strings in a list of keys."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from nnef_io import ops
from nnef_io.errors import GraphError, UnsupportedError
from nnef_io.frontends.onnx.classes import StandIn, strings
from nnef_io.frontends.onnx.lower.lookup import position_among
from nnef_io.frontends.onnx.lower.operands import Floats, Ints, constant
from nnef_io.frontends.onnx.lower.scores import DOMAIN, ambiguity_error
from nnef_io.frontends.onnx.registry import lowers
from nnef_io.ir.builder import Builder
from nnef_io.ir.graph import Value
from nnef_io.ir.types import F32, I64
from nnef_io.weights.tensors import Array

_Keys = Sequence[str] | Sequence[float]


def _as_numbers(x: Value | StandIn, keys: _Keys) -> tuple[Value, Array]:
    """Return `x` and `keys` as numbers, with each string replaced by its index."""
    if not len(keys) or isinstance(x, StandIn) != isinstance(keys[0], str):
        raise GraphError("it has no keys of its input's type")
    if isinstance(x, StandIn):
        return x.tensor, x.indices_of(list(map(str, keys)))
    return x, np.array(keys, x.dtype)


def _encode(x: Value | StandIn, keys: _Keys, table: Value | StandIn) -> list[Value | StandIn]:
    """Map each element of `x` to its key's entry in `table`, whose last entry is the default."""
    tensor, numbers = _as_numbers(x, keys)
    values = table.tensor if isinstance(table, StandIn) else table
    if values.shape != (len(numbers) + 1,):
        raise GraphError("its keys and values differ in number")
    distinct, first, groups = np.unique(numbers, return_index=True, return_inverse=True)
    entries = constant(values, "values")
    if not np.array_equal(entries[:-1], entries[first][groups], equal_nan=True):
        raise ambiguity_error("a key that is listed twice")
    values = tensor.builder.constant(entries[[*first, -1]], name="values")
    y = ops.gather(values, position_among(tensor, distinct))
    return [StandIn(y, table.classes) if isinstance(table, StandIn) else y]


def _to_list(tensor: Value | StandIn) -> list[Any]:
    if isinstance(tensor, StandIn):
        return [tensor.classes[index] for index in constant(tensor.tensor, "table").flat]
    return constant(tensor, "table").reshape(-1).tolist()


@lowers("OneHotEncoder", domain=DOMAIN)
def one_hot_encoder(
    b: Builder,
    x: Value | StandIn,
    *,
    cats_int64s: Ints = (),
    cats_strings: Sequence[str] = (),
    zeros: int = 1,
) -> Value:
    """Lower OneHotEncoder. Floats are truncated to integers, and NaN matches no category."""
    integers = x if isinstance(x, StandIn) else ops.cast(x, I64)
    tensor, categories = _as_numbers(integers, cats_strings or cats_int64s)
    if len(np.unique(categories)) < len(categories):
        raise ambiguity_error("a category that is listed twice")
    is_hot = ops.equal(ops.unsqueeze(tensor, -1), b.constant(categories))
    if isinstance(x, Value) and x.dtype.kind == "f":
        is_hot = is_hot & ops.unsqueeze(~ops.is_nan(x), -1)
    y, all_known = ops.cast(is_hot, F32), ops.reduce("all", ops.reduce("any", is_hot, [-1]))
    return y if zeros else ops.require(y, all_known, "a value is in none of the categories")


@lowers("CategoryMapper", domain=DOMAIN)
def category_mapper(
    b: Builder,
    x: Value | StandIn,
    *,
    cats_int64s: Ints,
    cats_strings: Sequence[str],
    default_int64: int = -1,
    default_string: str = "_Unused",
) -> list[Value | StandIn]:
    if isinstance(x, StandIn):
        return _encode(x, cats_strings, b.constant([*cats_int64s, default_int64], I64))
    return _encode(x, cats_int64s, strings(b, [*cats_strings, default_string]))


@lowers("LabelEncoder", domain=DOMAIN)
def label_encoder_by_position(
    b: Builder,
    x: Value | StandIn,
    *,
    classes_strings: Sequence[str],
    default_int64: int = -1,
    default_string: str = "_Unused",
) -> list[Value | StandIn]:
    return category_mapper(
        b, x, cats_int64s=range(len(classes_strings)), cats_strings=classes_strings,
        default_int64=default_int64, default_string=default_string,
    )  # fmt: skip


@lowers("LabelEncoder", since=2, domain=DOMAIN)
def label_encoder(
    b: Builder,
    x: Value | StandIn,
    *,
    default_float: float = -0.0,
    default_int64: int = -1,
    default_string: str = "_Unused",
    default_tensor: Value | None = None,
    keys_floats: Floats = (),
    keys_int64s: Ints = (),
    keys_strings: Sequence[str] = (),
    keys_tensor: Value | None = None,
    values_floats: Floats = (),
    values_int64s: Ints = (),
    values_strings: Sequence[str] = (),
    values_tensor: Value | None = None,
    opset: int,
) -> list[Value | StandIn]:
    if opset < 4 and np.isnan(keys_floats).any():
        raise UnsupportedError(
            "Runtimes disagree on a key that is NaN, before opset 4 of ai.onnx.ml.",
            "export the model with target_opset={'ai.onnx.ml': 4}",
        )
    keys = _to_list(keys_tensor) if keys_tensor else keys_strings or keys_floats or keys_int64s
    values = values_strings or values_floats or values_int64s
    values = _to_list(values_tensor) if values_tensor else values
    defaults = _to_list(default_tensor) if default_tensor else []
    if isinstance(values[0], str):
        return _encode(x, keys, strings(b, [*map(str, values), *(defaults or [default_string])]))
    dtype = values_tensor.dtype if values_tensor else F32 if values_floats else I64
    defaults = defaults or [default_float if dtype.kind == "f" else default_int64]
    return _encode(x, keys, b.constant(np.array([*values, *defaults]).astype(dtype)))
