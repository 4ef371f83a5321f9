"""Resolves the tensor names and attribute references in an ONNX graph or function."""

from __future__ import annotations

import copy
from collections.abc import Callable, Mapping
from typing import Any

from nnef_io.errors import GraphError
from nnef_io.frontends.onnx.protobuf import messages

POISON = object()
"""Stands for the result of a node that could not be lowered."""


class Scope:
    """Maps one graph's tensor names to values. It sees outer graphs' names, and may shadow them.

    `arguments` holds the attributes of the call when this is, or is inside, a function's body.
    """

    def __init__(
        self,
        graph: messages.GraphMessage,
        constant: Callable[[messages.Tensor | messages.SparseTensor], Any],
        opsets: Mapping[str, int],
        arguments: Mapping[str, messages.Attribute] | None = None,
        outer: Scope | None = None,
    ) -> None:
        self.graph, self.opsets, self.outer = graph, opsets, outer
        self.values: dict[str, Any] = {}
        self.wanted: set[str] = set()
        self.needed: set[str] = set()  # the wanted names, and those that the nodes read
        self.keeps_names = arguments is None
        self.is_main = self.keeps_names and outer is None
        self._constant, self._arguments = constant, arguments

    def nested(self, graph: messages.GraphMessage) -> Scope:
        return Scope(graph, self._constant, self.opsets, self._arguments, self)

    def copy(self) -> Scope:
        twin = copy.copy(self)
        twin.values = dict(self.values)
        return twin

    def find(self, name: str) -> Any:
        scope: Scope | None = self
        while scope is not None:
            if name in scope.values:
                return scope.values[name]
            if name in scope.graph.initializers:
                scope.values[name] = self._constant(scope.graph.initializers[name])
                return scope.values[name]
            scope = scope.outer
        raise GraphError(f"no input, initializer or node gives the tensor {name!r}")

    def resolve(
        self, attributes: Mapping[str, messages.Attribute]
    ) -> Mapping[str, messages.Attribute]:
        """Return a node's attributes, with references replaced by the function call's values."""
        if (given := self._arguments) is None:
            return attributes
        return {
            name: given[x.reference] if x.reference else x
            for name, x in attributes.items()
            if not x.reference or x.reference in given
        }
