"""The model whose answers count as right."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager
from typing import NamedTuple

import numpy as np

from nnef_io.errors import UnsupportedError
from nnef_io.ir.types import TensorType
from nnef_io.weights.tensors import Array

Run = Callable[[Mapping[str, Array]], list[Array]]
"""Gives the results for the inputs of the file that is checked. Raises `ConsumerError`."""


class Step(NamedTuple):
    """An ONNX node or an NNEF statement."""

    name: str
    operator: str
    inputs: Sequence[str]
    outputs: Sequence[str]


class Reference(ABC):
    """`inputs` and `outputs` are in the order of the file that is checked, under our own names."""

    title: str  # what messages call the model
    runtime: str  # who runs it
    inputs: dict[str, TensorType]
    outputs: list[str]
    pinned: dict[str, Array]
    steps: list[Step]
    is_quantized: bool  # whether it rounds its activations to integers
    roles: Mapping[
        str, str
    ] = {}  # an operator's own name for an input, where that tells its values

    @abstractmethod
    def open(self, outputs: Sequence[str]) -> AbstractContextManager[Run]:
        """The model, loaded and ready to give these tensors. Raises `ConsumerError`."""

    @contextmanager
    def open_perturbed(self, outputs: Sequence[str], share: float) -> Iterator[Run]:
        """The same, with relative errors up to `share`, and other ones in each run."""
        with self.open(outputs) as run:
            yield with_noisy_inputs(run, share)

    def data_tensors(self, through_sizes: bool = True) -> set[str]:
        """The inputs, and the tensors that are computed from them."""
        data = set(self.inputs)
        for step in self.steps:
            is_size = step.operator in ("Shape", "Size")
            if (through_sizes or not is_size) and not data.isdisjoint(step.inputs):
                data.update(filter(None, step.outputs))
        return data

    def matched(
        self, end: str, names: list[str], declared: list[str], known: Collection[str]
    ) -> list[str]:
        """Our names for the file's: the same, or by position if a converter has renamed them."""
        if all(name in known for name in names):
            return names
        if len(names) == len(declared):
            return declared
        raise UnsupportedError(
            f"The NNEF file has the {end}s {names}, and {self.title} has {declared}."
        )


def with_noisy_inputs(run: Run, share: float) -> Run:
    random = np.random.default_rng(0)

    def noisy(x: Array) -> Array:
        if x.dtype.kind != "f":
            return x
        moved = x * random.uniform(1 - share, 1 + share, x.shape)
        return np.where(x == np.rint(x), x, moved).astype(x.dtype)  # whole numbers may be indices

    return lambda sample: run({name: noisy(x) for name, x in sample.items()})
