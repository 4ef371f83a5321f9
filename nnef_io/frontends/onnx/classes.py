"""Represents strings and maps, which NNEF lacks, as tensors over a fixed list of classes."""

from __future__ import annotations

import json
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from nnef_io import ops
from nnef_io.errors import UnsupportedError
from nnef_io.frontends.onnx import elements
from nnef_io.frontends.onnx.protobuf import messages
from nnef_io.ir.builder import Builder
from nnef_io.ir.graph import Value
from nnef_io.ir.types import I64
from nnef_io.weights.tensors import Array

CLASSES = "nnef_io.classes."
"""The prefix of the metadata key that lists an output's classes, as JSON."""

LOOKUPS = ("CategoryMapper", "LabelEncoder", "OneHotEncoder")
"""The operators whose lowerings receive strings as a `StandIn`, and look them up among keys."""

_MOVERS = (
    "ArrayFeatureExtractor", "Concat", "Expand", "Flatten", "Gather", "Identity", "Reshape",
    "Slice", "Split", "Squeeze", "Transpose", "Unsqueeze", "Where",
)  # fmt: skip
_MOST_SHOWN = 5


@dataclass(frozen=True)
class StandIn:
    """A tensor that holds strings as indices into `classes`, or maps as one column per class.

    Strings that come from the model's inputs can also be -1, for a string that is not among the
    input's categories. `categories` then holds the strings that -1 is known to differ from.
    """

    tensor: Value
    classes: tuple[str | int, ...]
    is_maps: bool = False
    categories: frozenset[str] | None = None

    def indices_of(self, keys: Sequence[str]) -> Array:
        """Return each key's index among the classes, or an unused index if it is not there."""
        if self.is_maps or not (self.categories is None or self.categories.issuperset(keys)):
            raise refusal([self])
        numbers = {text: i for i, text in enumerate(dict.fromkeys([*self.classes, *keys]))}
        return np.array([numbers[key] for key in keys], np.int64)

    def note(self, name: str) -> str:
        lacked, held = (
            ("maps", "is a matrix with a column for each of")
            if self.is_maps
            else ("strings", "holds each label's position among")
        )
        return (
            f"NNEF lacks {lacked}, so {name!r} {held} the classes {shown(self.classes)}."
            f" The metadata lists them under {CLASSES + name!r}."
        )


def shown(classes: Sequence[str | int]) -> str:
    listed = ", ".join(map(repr, classes[:_MOST_SHOWN]))
    return listed + ", ..." if len(classes) > _MOST_SHOWN else listed


def strings(b: Builder, texts: Sequence[str], shape: Sequence[int] = (-1,)) -> StandIn:
    """Return a constant tensor of strings as indices into the list of its distinct strings."""
    positions = {text: position for position, text in enumerate(dict.fromkeys(texts))}
    table = np.reshape([positions[text] for text in texts], shape)
    return StandIn(b.constant(table, I64), tuple(positions))


def moves_strings(node: messages.NodeMessage) -> bool:
    """Tell whether a node only copies or rearranges strings, without looking at them."""
    if node.operator == "Cast":
        return "to" in node.attributes and node.attributes["to"].value == elements.STRING
    return node.operator in _MOVERS


def passed_on(
    node: messages.NodeMessage, inputs: Sequence[Any], lower: Callable[..., Any]
) -> list[Any]:
    """Lower a node that reads strings, by calling `lower` on indices into their merged classes."""
    stand_ins = [x for x in inputs if isinstance(x, StandIn)]
    if node.operator in ("Identity", "Cast") and moves_strings(node):
        return list(stand_ins)
    is_handled = moves_strings(node) or node.operator in ("Equal", "Shape", "Size")
    if not is_handled or any(x.is_maps for x in stand_ins):
        raise refusal(inputs)
    if node.operator == "Equal":  # -1 must differ from every string that the other side can hold
        for x, other in zip(stand_ins, stand_ins[::-1], strict=True):
            if x.categories is not None and other.categories is not None:
                raise refusal(inputs)
            x.indices_of(list(map(str, other.classes)))
    classes = tuple(dict.fromkeys(text for x in stand_ins for text in x.classes))
    results = lower([_renumbered(x, classes) if isinstance(x, StandIn) else x for x in inputs])
    if not moves_strings(node):
        return list(results)
    known = [x.categories for x in stand_ins if x.categories is not None]
    categories = frozenset.intersection(*known) if known else None
    return [StandIn(y, classes, categories=categories) for y in results]


def _renumbered(x: StandIn, classes: Sequence[str | int]) -> Value:
    """Return the strings' positions in a longer list of classes. -1 stays -1."""
    if x.classes == classes[: len(x.classes)]:
        return x.tensor
    positions = {text: position for position, text in enumerate(classes)}
    table = x.tensor.builder.constant([*map(positions.get, x.classes), -1], I64)
    return ops.gather(table, x.tensor)


def refusal(held: Sequence[Any]) -> UnsupportedError:
    if any(isinstance(x, StandIn) and x.is_maps for x in held):
        return UnsupportedError("It works on maps, which NNEF can stand in for only as outputs.")
    return UnsupportedError(
        "It works on strings, and NNEF has only their positions in a fixed list. Those can be "
        "moved, looked up by an encoder and compared with constants, outside subgraphs."
    )


def recorded(outputs: Mapping[str, StandIn]) -> dict[str, str]:
    return {CLASSES + k: json.dumps(x.classes, ensure_ascii=False) for k, x in outputs.items()}
