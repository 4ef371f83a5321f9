"""A classifier's strings and maps, which NNEF lacks, and the tensors that stand in for them."""

from __future__ import annotations

import json
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from nnef_io.errors import UnsupportedError
from nnef_io.frontends.onnx import elements
from nnef_io.frontends.onnx.protobuf import messages
from nnef_io.ir.builder import Builder
from nnef_io.ir.graph import Value
from nnef_io.ir.types import I64

CLASSES = "nnef_io.classes."
"""With an output's name, the metadata key under which its classes are recorded, as JSON."""

# These only move the items of their first input.
_MOVERS = ("ArrayFeatureExtractor", "Flatten", "Gather", "Reshape", "Squeeze", "Unsqueeze")
_MOST_SHOWN = 5


@dataclass(frozen=True)
class StandIn:
    """Strings as their positions among the classes, or maps as a matrix with a column for each."""

    tensor: Value
    classes: tuple[str | int, ...]
    is_maps: bool = False

    def note(self, name: str) -> str:
        shown = [
            *map(repr, self.classes[:_MOST_SHOWN]),
            *["..."] * (len(self.classes) > _MOST_SHOWN),
        ]
        lacked, held = (
            ("maps", "is a matrix with a column for each of")
            if self.is_maps
            else ("strings", "holds each label's position among")
        )
        return (
            f"NNEF lacks {lacked}, so {name!r} {held} the classes {', '.join(shown)}."
            f" The metadata lists them under {CLASSES + name!r}."
        )


def strings(b: Builder, items: Sequence[str], shape: Sequence[int] = (-1,)) -> StandIn:
    """A constant."""
    positions = {item: position for position, item in enumerate(dict.fromkeys(items))}
    table = np.reshape([positions[item] for item in items], shape)
    return StandIn(b.constant(table, I64), tuple(positions))


def passed_on(node: messages.Node, inputs: Sequence[Any], lower: Callable[..., Any]) -> StandIn:
    """The result of a node that reads a stand-in. `lower` builds the node for tensors."""
    x, *others = inputs
    if isinstance(x, StandIn) and not any(isinstance(other, StandIn) for other in others):
        to = node.attributes.get("to")
        if node.operator == "Identity" or (
            node.operator == "Cast" and to and to.value == elements.STRING
        ):
            return x
        if node.operator in _MOVERS and not x.is_maps:
            (moved,) = lower([x.tensor, *others])
            return replace(x, tensor=moved)
    raise refusal(inputs)


def refusal(held: Sequence[Any]) -> UnsupportedError:
    kind = "maps" if any(isinstance(x, StandIn) and x.is_maps for x in held) else "strings"
    return UnsupportedError(f"It works on {kind}, which NNEF can stand in for only as outputs.")


def recorded(outputs: Mapping[str, StandIn]) -> dict[str, str]:
    return {CLASSES + k: json.dumps(x.classes, ensure_ascii=False) for k, x in outputs.items()}
