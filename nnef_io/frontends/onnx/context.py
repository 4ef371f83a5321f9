"""Defines what the built-in lowerings receive besides tensors: their builder, and subgraphs."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import NamedTuple

from nnef_io.errors import Blocker, NnefError, UnsupportedError
from nnef_io.frontends.onnx import elements
from nnef_io.frontends.onnx.control_flow.stacks import Parts
from nnef_io.ir import dims
from nnef_io.ir.builder import Builder
from nnef_io.ir.dims import Dim
from nnef_io.ir.graph import Value
from nnef_io.ops.elementwise import Cast

Held = Value | Parts | None
"""What an ONNX name stands for: a tensor, a sequence, or an empty optional."""

Branch = Callable[[], Sequence[Held]]


def tensors(values: Sequence[Held]) -> list[Value]:
    """Return the values as tensors, and refuse a sequence or an empty optional among them."""
    found = [x for x in values if isinstance(x, Value)]
    if len(found) < len(values):
        raise UnsupportedError("It has a sequence or an empty optional where a tensor is needed.")
    return found


class OnnxBuilder(Builder):
    """A graph builder that also tracks what lowerings need to know of the ONNX model.

    `narrow` gives the ONNX type of each tensor that is held in a wider dtype, as int4 is in i8.
    """

    def __init__(self) -> None:
        super().__init__()
        self.narrow: dict[Value, int] = {}
        self.masks: dict[Value, Value] = {}  # maps each NonZero's result to its input
        self.kept_axes: dict[Value, tuple[int, ...]] = {}  # see kept_axes.py
        self.window_counts: set[Dim] = set()  # output sizes of convolutions and pools, never 0
        self.loop_depth = 0
        self.facts: Sequence[Dim] = ()  # sizes known to be >= 0 in the current loop body
        self.given: set[Value] = set()  # the model's inputs
        self.notes: list[str] = []

    @contextmanager
    def inside_loop(self, most: Dim | None) -> Iterator[None]:
        """Enter a loop's body, where the trip count `most` can be assumed to be at least 1."""
        outer, self.loop_depth = self.facts, self.loop_depth + 1
        self.facts = outer if most is None else [*outer, most - 1]
        try:
            yield
        finally:
            self.facts, self.loop_depth = outer, self.loop_depth - 1

    def has_elements(self, sizes: Sequence[Dim]) -> Value:
        """Return a bool tensor that is true if no size is 0. It is a constant if that is proved."""
        unsure = [n for n in sizes if not (dims.at_least(n, 1) or n in self.window_counts)]
        return self.extents(dims.product(unsure)) > 0

    def element(self, x: Value) -> int:
        """Return ONNX's number for a tensor's element type, which may be one that NNEF lacks."""
        return self.narrow.get(x) or elements.CODES[x.dtype]

    def as_element(self, x: Value, element: int) -> Value:
        """Mark `x` as having an ONNX element type. Its dtype must be `elements.holder(element)`."""
        if self.element(x) == element:
            return x
        x = self.apply(Cast(x.dtype), x) if x.data is None else self.constant(x.data, name=x.name)
        if element in elements.NARROW:
            self.narrow[x] = element
        return x


class Subgraph(NamedTuple):
    """A node's graph attribute. Each `run(*inputs)` lowers it again, or raises `BlockedError`."""

    run: Callable[..., list[Held]]
    inputs: int
    outputs: int


class BlockedError(NnefError):
    """Reports the failed nodes of a subgraph or function. If `invalid`, one fails in ONNX too."""

    def __init__(self, blockers: Sequence[Blocker], invalid: bool) -> None:
        super().__init__("; ".join(blocker.reason for blocker in blockers))
        self.blockers, self.invalid = blockers, invalid
        self.is_continuation = False  # true if the failed nodes follow an If, outside its branches


class ForkError(NnefError):
    """An If's branches cannot be merged, so the nodes after it must be lowered for each branch."""

    def __init__(self, reason: str, condition: Value, then: Branch, otherwise: Branch) -> None:
        super().__init__(reason)
        self.condition, self.then, self.otherwise = condition, then, otherwise
