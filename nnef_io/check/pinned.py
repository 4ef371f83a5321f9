"""Reads the values of the inputs that were pinned to constants when a file was written."""

from __future__ import annotations

import json
from collections.abc import Mapping

import numpy as np

from nnef_io.errors import UsageError
from nnef_io.frontends.onnx.importer import PINNED
from nnef_io.model.opened import OpenedModel
from nnef_io.weights.tensors import Array, DType


def pinned_inputs(model: OpenedModel, dtypes: Mapping[str, DType]) -> dict[str, Array]:
    """Return the pinned values from the file's metadata, in the reference's `dtypes`."""
    pinned = {}
    for key, text in model.metadata.items():
        name = key.removeprefix(PINNED)
        if name == key or name in model.inputs:
            continue
        try:
            values = np.array(json.loads(text), object)
            guess = np.dtype("f4" if any(isinstance(x, float) for x in values.flat) else "i8")
            pinned[name] = values.astype(dtypes.get(name, guess))
        except (ValueError, TypeError, OverflowError, RecursionError):
            raise UsageError(f"the pinned value of {name!r} does not fit the model") from None
    return pinned
