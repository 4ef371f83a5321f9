"""The model whose answers count as right."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Mapping, Sequence
from contextlib import AbstractContextManager
from typing import NamedTuple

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

    @abstractmethod
    def open(self, outputs: Sequence[str]) -> AbstractContextManager[Run]:
        """The model, loaded and ready to give these tensors. Raises `ConsumerError`."""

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
