"""Finds the categories of a model's string inputs, which the host passes as indices.

A string input can be converted if the model only moves it around and compares it with constant
strings. Those strings are its categories, and every other string has the same effect.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator, Sequence

from nnef_io.frontends.onnx import classes, elements
from nnef_io.frontends.onnx.protobuf import messages
from nnef_io.frontends.onnx.schedule import reads

CATEGORIES = "nnef_io.categories."
"""The prefix of the metadata key that lists a string input's categories, as JSON."""

_KEYS = "cats_strings", "keys_strings", "keys_tensor", "classes_strings"
_CONSTANTS = "value", "value_string", "value_strings"


def categories_of(graph: messages.GraphMessage, names: Sequence[str]) -> dict[str, tuple[str, ...]]:
    """Return the strings that each input is compared with.

    An input is left out if the model reads it, but never compares it.
    """
    if not names:
        return {}
    users: dict[str, list[int]] = defaultdict(list)
    for position, node in enumerate(graph.nodes):
        for name in reads(node):
            users[name].append(position)
    constants = {name: [*_strings(tensor)] for name, tensor in graph.initializers.items()}
    for node in graph.nodes:
        if node.operator == "Constant" and node.outputs:
            constants[node.outputs[0]] = [*_in_attributes(node, _CONSTANTS)]
    found = {}
    for name in names:
        listed: list[str] = []
        for node in _reached(graph, users, name):
            listed += _in_attributes(node, _KEYS)
            if node.operator == "Equal":
                listed += [text for operand in node.inputs for text in constants.get(operand, ())]
        if listed or not users[name]:
            found[name] = tuple(dict.fromkeys(listed))
    return found


def _reached(
    graph: messages.GraphMessage, users: dict[str, list[int]], name: str
) -> list[messages.NodeMessage]:
    """Return the nodes that read an input's strings, in the model's order."""
    positions: set[int] = set()
    pending = [name]
    while pending:
        for position in set(users[pending.pop()]) - positions:
            positions.add(position)
            if classes.moves_strings(graph.nodes[position]):
                pending += graph.nodes[position].outputs
    return [graph.nodes[position] for position in sorted(positions)]


def _in_attributes(node: messages.NodeMessage, names: Sequence[str]) -> Iterator[str]:
    for name, attribute in node.attributes.items():
        if name in names:
            yield from _strings(attribute.value)


def _strings(value: object) -> Iterator[str]:
    if isinstance(value, messages.Tensor) and value.element == elements.STRING:
        yield from messages.strings(value)
    elif isinstance(value, str):
        yield value
    elif isinstance(value, list):
        yield from (text for text in value if isinstance(text, str))


def note(name: str, categories: Sequence[str | int]) -> str:
    return (
        f"NNEF lacks strings, so {name!r} is i64. Pass each string's index among the categories "
        f"[{classes.shown(categories)}], or -1 for any other string. The metadata lists them under "
        f"{CATEGORIES + name!r}."
    )
