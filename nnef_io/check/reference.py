"""The reference: the model whose answers count as correct."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager

import numpy as np

from nnef_io.check.steps import Step, exact_decisions
from nnef_io.errors import UnsupportedError
from nnef_io.ir.graph import Graph
from nnef_io.ir.types import TensorType
from nnef_io.weights.tensors import Array

Sample = dict[str, Array]
"""An array for each input of the checked file, in the order of those inputs."""

Run = Callable[[Mapping[str, Array]], list[Array]]
"""A function that runs a loaded model on a sample. It raises `ConsumerError`."""


class Reference(ABC):
    """`inputs` and `outputs` use this model's names, but follow the checked file's order."""

    title: str  # what messages call the model
    runtime: str  # the name of the program that runs it
    inputs: dict[str, TensorType]
    outputs: list[str]
    pinned: dict[str, Array]  # the inputs that the checked file holds as constants
    steps: list[Step]
    is_quantized: bool  # whether it rounds its activations to integers
    categories: Mapping[str, Sequence[str]] = {}  # the strings that an input's indices stand for
    roles: Mapping[str, str] = {}  # an operator's own name for an input, such as position_ids

    @abstractmethod
    def open(self, outputs: Sequence[str]) -> AbstractContextManager[Run]:
        """Load the model so that it returns these tensors. Raises `ConsumerError`."""

    @abstractmethod
    def lowered(self) -> Graph:
        """Return the converter's graph of the model, with the checked file's inputs and outputs."""

    def missing_operator(self, failure: str) -> UnsupportedError | None:
        """Explain a failure to load the reference, if its runtime lacks one of the operators."""
        return None

    @contextmanager
    def open_perturbed(self, outputs: Sequence[str], error: float) -> Iterator[Run]:
        """Load the model so that each run has new random relative errors, of up to `error`."""
        with self.open(outputs) as run:
            yield self._with_perturbed_inputs(run, error)

    def _with_perturbed_inputs(self, run: Run, error: float) -> Run:
        """Add errors to the float inputs, except those that `exact_decisions` lists."""
        random, exact = np.random.default_rng(0), exact_decisions(self.steps, self.inputs)

        def perturbed(name: str, x: Array) -> Array:
            if x.dtype.kind != "f" or name in exact:
                return x
            moved = x * random.uniform(1 - error, 1 + error, x.shape)
            is_whole = x == np.rint(x)  # Whole numbers may be indices.
            return np.where(is_whole, x, moved).astype(x.dtype)

        return lambda sample: run({name: perturbed(name, x) for name, x in sample.items()})

    def _matched(
        self, kind: str, names: list[str], declared: list[str], known: Collection[str]
    ) -> list[str]:
        """Match the file's inputs or outputs to the reference's, by name or else by position."""
        if all(name in known for name in names):
            return names
        if len(names) == len(declared):
            return declared
        raise UnsupportedError(
            f"The NNEF file has the {kind}s {names}, and {self.title} has {declared}."
        )
