"""Finds the inputs that scale a model's random numbers, and so can turn them off."""

from __future__ import annotations

from collections import defaultdict

import numpy as np

from nnef_io import interpreter, ops
from nnef_io.ir.graph import Graph, Value, ancestry
from nnef_io.ir.op import Trait
from nnef_io.ir.symbolic_values import is_small
from nnef_io.ops.layout import Rearrangement


def noise_gains(graph: Graph) -> dict[Value, set[int]]:
    """Return, for each small float input, the positions of its elements that multiply noise."""
    noise: set[Value] = set()
    gains: dict[Value, set[int]] = defaultdict(set)
    for node in graph.nodes:
        op, is_noisy = node.op, not noise.isdisjoint(node.inputs)
        if is_noisy and op == ops.Binary("mul"):
            for factor in node.inputs:
                if factor not in noise and is_small(factor.type):
                    for source, position in _source_elements(factor):
                        gains[source].add(position)
        passes_on = isinstance(op, Rearrangement | ops.Cast) or op == ops.Binary("mul")
        if Trait.RANDOM in op.traits or (is_noisy and passes_on):
            noise.update(node.outputs)
    return gains


def _source_elements(factor: Value) -> list[tuple[Value, int]]:
    """Return the elements of an input that make up this factor, if they were only moved."""
    nodes, sources = ancestry(factor)
    movers = Rearrangement, ops.Cast, ops.Gather
    if len(sources) != 1 or not all(isinstance(node.op, movers) for node in nodes):
        return []
    (x,) = sources
    if x.dtype.kind != "f" or not is_small(x.type) or any(node.symbols() for node in nodes):
        return []
    positions = np.arange(int(np.prod(x.type.fixed_shape)), dtype=x.dtype)
    part = Graph([x], nodes, [factor], ["x"], ["y"])
    found = interpreter.run(part, {"x": positions.reshape(x.type.fixed_shape)})["y"]
    return [(x, int(position)) for position in found.flat]
