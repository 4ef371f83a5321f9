"""Reads the user's own samples, and checks that they fit the model."""

from __future__ import annotations

import os
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from nnef_io.check.reference import Reference
from nnef_io.check.tolerance import described
from nnef_io.container.npz import read_npz
from nnef_io.errors import UsageError
from nnef_io.ir.types import TensorType
from nnef_io.weights.tensors import Array

_Source = str | os.PathLike[str] | Mapping[str, Any]
Samples = _Source | Sequence[_Source]
"""Arrays by input name, or the path of an .npz file of them, or a list of either."""


def read_samples(samples: Samples, reference: Reference) -> list[dict[str, Array]]:
    """Return each sample in the order and the dtypes of the inputs, ignoring other arrays."""
    several = [samples] if isinstance(samples, str | os.PathLike | Mapping) else samples
    if not isinstance(several, Sequence) or not several:
        raise UsageError("the inputs must be an .npz file, arrays by name, or a list of those")
    return [_sample(sample, reference) for sample in several]


def _sample(sample: _Source, reference: Reference) -> dict[str, Array]:
    place, arrays = "the inputs", sample
    if isinstance(sample, str | os.PathLike):
        place, arrays = os.fspath(sample), read_npz(sample, [*reference.inputs, *reference.pinned])
    if not isinstance(arrays, Mapping):
        raise UsageError(f"a sample must hold arrays by name, not {type(sample).__name__}")
    if missing := [name for name in reference.inputs if name not in arrays]:
        raise UsageError(f"{place}: there is no array {missing[0]!r}, only {list(arrays)}")
    for name, pinned in reference.pinned.items():
        given = _as_type(
            place, name, arrays.get(name, pinned), TensorType(pinned.dtype, pinned.shape)
        )
        if not np.array_equal(given, pinned):
            raise UsageError(f"{place}: {name!r} differs from its pinned value, {pinned.tolist()}")
    indices = {name: _as_indices(arrays[name], x) for name, x in reference.categories.items()}
    arrays = {**arrays, **indices}
    return {name: _as_type(place, name, arrays[name], t) for name, t in reference.inputs.items()}


def _as_indices(given: Any, categories: Sequence[str]) -> Any:
    """Replace strings by their indices among the categories, or -1. Numbers stay as they are."""
    values = np.array(given, object)
    if not all(isinstance(x, str) for x in values.flat):
        return given
    index = {text: i for i, text in enumerate(categories)}
    return np.array([index.get(x, -1) for x in values.flat], np.int64).reshape(values.shape)


def _as_type(place: str, name: str, given: Any, type: TensorType) -> Array:
    """Cast an array to an input's type. Floats may be rounded, but other values must not change."""
    try:
        array = np.asarray(given)
        if array.dtype.kind not in "fiub":
            raise ValueError
    except ValueError:
        raise UsageError(f"{place}: {name!r} is not an array of numbers") from None
    with np.errstate(all="ignore"):
        cast = array.astype(type.dtype, order="C")
    pairs = zip(type.shape, array.shape, strict=False)
    fits = array.ndim == type.rank and all(n == m for n, m in pairs if isinstance(n, int))
    if not fits or (type.dtype.kind != "f" and not np.array_equal(cast, array)):
        raise UsageError(f"{place}: {name!r} is {described(array)}, and the model takes {type}")
    return cast
