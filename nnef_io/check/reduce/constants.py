"""Separates shapes and indices from learned weights, and makes up values for the weights."""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Sequence
from functools import cache

import numpy as np
import onnx

from nnef_io.weights.tensors import Array

PUBLIC_DOMAINS = {"", "ai.onnx", "ai.onnx.ml", "com.microsoft"}
LARGEST_STRUCTURAL = 16  # A larger list of indices may be a table that the model has learned.

_FLOAT_SIZES = {"Range": (0, 1, 2), "Resize": (1, 2), "Upsample": (1,), "OneHot": (1,)}
_MATH = math.pi, math.sqrt(2), math.sqrt(0.5), math.sqrt(2 / math.pi), 0.044715, 1 / 3, 1 / 6


def structural_tensors(nodes: Sequence[onnx.NodeProto]) -> set[str]:
    """Return the tensors that serve only as shapes, axes or indices, or to compute those."""
    uses: dict[str, list[bool]] = defaultdict(list)
    for node in reversed(nodes):
        if node.op_type in ("Shape", "Size"):
            continue
        makes_structure = all(uses[y] and all(uses[y]) for y in node.output)
        for position, name in enumerate(node.input):
            is_size = position in _FLOAT_SIZES.get(node.op_type, ())
            is_table = position == 0 and node.op_type.startswith("Gather")
            is_index = _takes_indices(node.op_type, node.domain, position)
            uses[name].append(is_size or is_index or (makes_structure and not is_table))
    return {name for name, found in uses.items() if name and found and all(found)}


def index_tensors(nodes: Sequence[onnx.NodeProto]) -> set[str]:
    return {
        name
        for node in nodes
        for position, name in enumerate(node.input)
        if _takes_indices(node.op_type, node.domain, position)
    }


@cache
def _takes_indices(operator: str, domain: str, position: int) -> bool:
    """Return whether ONNX's schema allows only the dtypes of indices for an input."""
    domain = "" if domain == "ai.onnx" else domain
    if not onnx.defs.has(operator, domain):
        return False
    inputs = onnx.defs.get_schema(operator, domain).inputs
    types = set(inputs[position].types) if position < len(inputs) else set()
    return "tensor(int64)" in types and types <= {"tensor(int32)", "tensor(int64)"}


class Scrambler:
    """Makes up values that share only their sign and their order of magnitude with the real ones.

    With `keeps_round_numbers`, a constant stays if all its elements are one round number, such as
    an exponent of 2 or an epsilon. Many patterns that the converter matches need those.
    """

    def __init__(self, seed: int, keeps_round_numbers: bool) -> None:
        self._random, self._keeps_round_numbers = np.random.default_rng(seed), keeps_round_numbers

    def indices(self, values: Array) -> Array:
        """Return random indices within the range that spans the real ones and 0."""
        low, high = values.min(initial=0), values.max(initial=0)
        return self._random.integers(low, high, values.shape, values.dtype, endpoint=True)

    def weights(self, values: Array) -> Array:
        dtype, shape = values.dtype, values.shape
        if dtype.kind == "c":
            return self.weights(values.real).astype(dtype)
        numbers = values.astype(np.float64)
        if not values.size or (self._keeps_round_numbers and _is_one_round_number(numbers)):
            return values
        sizes = np.abs(numbers[np.isfinite(numbers) & (numbers != 0)])
        scale = 2.0 ** np.floor(np.log2(np.median(sizes))) if sizes.size else 1.0
        if (numbers >= 0).all():
            drawn = self._random.uniform(0.25, 1, shape)
        elif (numbers <= 0).all():
            drawn = -self._random.uniform(0.25, 1, shape)
        else:
            drawn = self._random.uniform(-1, 1, shape)
        if dtype.kind == "b":
            return np.array(self._random.random(shape) < 0.5)
        if "int" in dtype.name:  # This covers ONNX's 4-bit types too.
            return np.array(np.trunc(drawn * 2 * scale), np.int64).astype(dtype)
        return np.array(drawn * scale).astype(dtype)


def _is_one_round_number(numbers: Array) -> bool:
    """Return whether all elements are one number that has two digits, is huge or is well known."""
    size = abs(float(numbers.flat[0]))
    if not np.array_equal(numbers, np.full(numbers.shape, numbers.flat[0]), equal_nan=True):
        return False
    known = float(f"{size:.2g}"), 127, 128, 255, *_MATH
    return not size < 1e18 or any(math.isclose(size, x, rel_tol=2e-7) for x in known)
