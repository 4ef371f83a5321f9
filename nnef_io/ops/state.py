"""Turns the state that a graph keeps between calls into inputs and outputs of its own.

A *state* is a tensor that one call leaves for the next, such as the last frames that a pulsed
convolution has seen. `Stateful` operations and some scans have states. After `with_explicit_state`,
the graph is an ordinary function, and its caller feeds each state back.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import ClassVar

import numpy as np

from nnef_io.ir import dims
from nnef_io.ir.graph import Graph, Node, Value, live_nodes, readers
from nnef_io.ir.namespace import Names
from nnef_io.ir.op import Op
from nnef_io.ir.types import BOOL, Shape
from nnef_io.ops.control import Scan
from nnef_io.ops.elementwise import Binary, Select, where
from nnef_io.ops.layout import Broadcast, Reshape, Slice, broadcast_to
from nnef_io.ops.padding import Pad
from nnef_io.weights.tensors import InMemory, Weight


@dataclass(frozen=True)
class Stateful(Op):
    """An operation whose result depends on earlier calls of the model.

    In place of `evaluate`, a subclass defines `step(memory, *operands)`. That builds one call from
    ordinary operations, and reads and writes its states through the `Memory`.
    """

    step: ClassVar[Callable[..., Value]]
    foldable = False


class Memory:
    """Collects the states of one graph: each one's input, initial value and next value."""

    def __init__(self, graph: Graph) -> None:
        self.names = Names([*graph.input_names, *graph.output_names])
        self.initial: dict[Value, Weight] = {}
        self.following: dict[Value, Value] = {}
        sizes = (dim for x in graph.inputs for dim in x.shape)
        self._symbols = Names(symbol.name for symbol in dims.symbols_of(sizes))
        self._inputs: dict[Value, Value] = {}  # by the value that `recall` returned
        self._has_started: Value | None = None

    def recall(self, first: Value, name: str = "", shape: Shape | None = None) -> Value:
        """Add a state, and return what the last call kept in it, or `first` on the first call.

        For a state that grows from call to call, pass a `shape` whose length is a symbol.
        """
        b, shape = first.builder, first.shape if shape is None else shape
        name = self.names.claim(name or f"state_{len(self.initial)}")
        # An initial value has a fixed shape. It is stretched along axes such as a symbolic batch.
        fixed = [dim if isinstance(dim, int) else 1 for dim in first.shape]
        declared = list(shape)
        for axis, dim in enumerate(first.shape):
            if not isinstance(dim, int):
                declared[axis] = dims.symbol(self._symbols.claim(f"{name}_dim{axis}"))
        given = b.input(first.type.with_shape(declared), name)
        constant = _repeated_constant(first, fixed)
        self.initial[given] = constant or InMemory(np.zeros(fixed, first.dtype))
        recalled = broadcast_to(given, shape)
        if constant is None:
            recalled = where(self._started(first), recalled, first)
        self._inputs[recalled] = given
        return recalled

    def keep(self, recalled: Value, value: Value) -> None:
        """Leave a value for the next call, in the state that `recall` returned."""
        self.following[self._inputs[recalled]] = value

    def _started(self, like: Value) -> Value:
        """Return a flag that is false on the first call only."""
        if self._has_started is None:
            self._has_started = self.recall(like.builder.constant(False, BOOL))
            self.keep(self._has_started, like.builder.constant(True, BOOL))
        return self._has_started


def _repeated_constant(x: Value, shape: Sequence[int]) -> Weight | None:
    """Return `x` in this shape, if it is a constant or the broadcast of one."""
    if x.producer and isinstance(x.producer.op, Broadcast):
        x = x.producer.inputs[0]
    if x.data is None or any(n not in (1, m) for n, m in zip(x.data.shape, shape, strict=True)):
        return None
    if x.data.shape == tuple(shape):
        return x.data
    return InMemory(np.broadcast_to(x.data.read(), shape))


@dataclass(frozen=True)
class ExplicitState:
    """A graph with one more input and one more output for each state, after the model's own."""

    graph: Graph
    initial: dict[str, Weight]
    """The first value of each state, by the name of its input."""
    copies: dict[Value, Value]
    """The value of the new graph that stands for each value of the original one."""


def with_explicit_state(graph: Graph) -> ExplicitState:
    """Return the graph as a function of its inputs and its states."""
    if not any(map(has_state, graph.nodes)):
        return ExplicitState(graph, {}, {})
    b, memory = graph.nodes[0].outputs[0].builder, Memory(graph)
    copies: dict[Value, Value] = {}
    with b.region() as nodes:
        for node in graph.nodes:
            op, operands, b.origin = node.op, [copies.get(x, x) for x in node.inputs], node.origin
            results: Sequence[Value]
            if isinstance(op, Stateful):
                results = [op.step(memory, *operands)]
            elif isinstance(op, Scan) and has_state(node):
                results = _scan_with_memory(op, memory, operands)
            else:
                results = b.add(op, tuple(operands), [y.type for y in node.outputs])
            for old, new in zip(node.outputs, results, strict=True):
                copies[old], new.name = new, new.name or old.name
    b.origin = None
    states = list(memory.initial)
    outputs = [*(copies.get(y, y) for y in graph.outputs), *(memory.following[x] for x in states)]
    explicit = Graph(
        [*graph.inputs, *states],
        live_nodes(nodes, outputs),
        outputs,
        [*graph.input_names, *(x.name for x in states)],
        [*graph.output_names, *(memory.names.claim(f"next_{x.name}") for x in states)],
        graph.name,
    )
    return ExplicitState(explicit, {x.name: memory.initial[x] for x in states}, copies)


def has_state(node: Node) -> bool:
    op = node.op
    if isinstance(op, Scan):
        return op.keeps_state and not _restarts_at_every_call(op, node.inputs)
    return isinstance(op, Stateful)


def _scan_with_memory(op: Scan, memory: Memory, operands: Sequence[Value]) -> Sequence[Value]:
    states = [memory.recall(first) for first in operands[: op.states]]
    b = operands[0].builder
    results = b.apply_all(replace(op, keeps_state=False), *states, *operands[op.states :])
    for state, last in zip(states, results, strict=False):
        memory.keep(state, last)
    return results


def _restarts_at_every_call(op: Scan, operands: Sequence[Value]) -> bool:
    """Recognize a scan that discards its states at a flag which marks the first frame of a call.

    Our tract back end writes such scans, so that a program that embeds tract can pulse the file.
    """
    last = op.states + op.scanned - 1
    if op.reverse or not _marks_first_frame(operands[last]):
        return False
    users = readers(op.body)

    def discards(user: Node, state: Value) -> bool:
        if user.op != Select() or user.inputs[1] is state:
            return False
        return _before_reshapes(user.inputs[0]) is op.body.inputs[last]

    return all(
        state not in op.body.outputs and all(discards(user, state) for user in users[state])
        for state in op.body.inputs[: op.states]
    )


def _marks_first_frame(flags: Value) -> bool:
    """Recognize `pad(ones, before=1)[:-1] < ones`, where `ones = max(anything, 1)`."""
    comparison = _before_reshapes(flags).producer
    if not comparison or comparison.op != Binary("lt"):
        return False
    shifted, ones = comparison.inputs
    cut, floor = shifted.producer, ones.producer
    if not (floor and floor.op == Binary("max") and floor.inputs[1].scalar == 1):
        return False
    if not (cut and isinstance(cut.op, Slice) and cut.op.begin == 0):
        return False
    padding = cut.inputs[0].producer
    return padding is not None and padding.op == Pad(((1, 0),))


def _before_reshapes(x: Value) -> Value:
    while x.producer and isinstance(x.producer.op, Reshape):
        x = x.producer.inputs[0]
    return x
