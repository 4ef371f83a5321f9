"""Runs a graph in numpy."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from nnef_io.errors import NnefError, RunError, UsageError
from nnef_io.ir import dims
from nnef_io.ir.composite import Composite
from nnef_io.ir.dims import Dim, Expr, Symbol
from nnef_io.ir.graph import Graph, Node, Value
from nnef_io.ir.types import TensorType, type_name
from nnef_io.ops.control import Scan
from nnef_io.ops.sizes import Measure
from nnef_io.ops.state import with_explicit_state
from nnef_io.weights.tensors import Array

Sizes = dict[Symbol, Dim]
Observer = Callable[[Value, Array], None]


def run(
    graph: Graph, inputs: Mapping[str, Any], observe: Observer | None = None
) -> dict[str, Array]:
    """Run a graph once from its initial state, and return the outputs by name.

    `observe` is called with each node's results, except those inside loops and composites.
    """
    return State(graph).run(inputs, observe)


class State:
    """Runs a model repeatedly, and carries its state, such as a cache, from call to call."""

    def __init__(self, graph: Graph) -> None:
        self._graph, self._explicit = graph, with_explicit_state(graph)
        self._states = {name: weight.read() for name, weight in self._explicit.initial.items()}

    def run(self, inputs: Mapping[str, Any], observe: Observer | None = None) -> dict[str, Array]:
        """Run the model once and return its outputs by name. A failed call keeps the old state."""
        names = self._graph.input_names
        if not isinstance(inputs, Mapping):
            raise UsageError(f"the inputs must be a mapping with the keys {names}")
        missing = [name for name in names if name not in inputs]
        unknown = [name for name in inputs if name not in names]
        if missing or unknown:
            fault = f"has no input {unknown[0]!r}" if unknown else f"needs the input {missing[0]!r}"
            raise RunError(f"the model {fault}; its inputs are {names}")
        if observe and self._explicit.copies:
            observe = _by_original(observe, self._explicit.copies)
        results = _call(self._explicit.graph, {**inputs, **self._states}, observe)
        count = len(self._graph.outputs)
        self._states = dict(zip(self._states, results[count:], strict=True))
        return dict(zip(self._graph.output_names, results[:count], strict=True))


def _by_original(observe: Observer, copies: Mapping[Value, Value]) -> Observer:
    """Wrap an observer so that it is told the original graph's values, and not their copies."""
    originals: dict[Value, list[Value]] = {}
    for original, copy in copies.items():
        originals.setdefault(copy, []).append(original)

    def show(copy: Value, array: Array) -> None:
        for original in originals.get(copy, ()):
            observe(original, array)

    return show


def _call(graph: Graph, inputs: Mapping[str, Any], observe: Observer | None) -> list[Array]:
    declared = dict(zip(graph.input_names, (x.type for x in graph.inputs), strict=True))
    arrays = {name: _input_array(name, inputs[name], type) for name, type in declared.items()}
    sizes = _solve_sizes(declared, arrays)
    with np.errstate(all="ignore"):
        results = _run(graph, list(arrays.values()), sizes, observe)
    return [np.array(x, order="C") for x in results]


def _input_array(name: str, given: Any, type: TensorType) -> Array:
    """Return an input as an array, after checking its dtype and rank against the model's.

    Python numbers and lists are converted to the declared dtype if they fit it.
    """
    try:
        array = np.asarray(given)
        if not hasattr(given, "dtype") and np.can_cast(array.dtype, type.dtype, "same_kind"):
            array = np.array(given, type.dtype)
    except (ValueError, OverflowError) as error:
        raise RunError(f"input {name!r} is not a tensor of {type}: {error}") from None
    if array.dtype.newbyteorder("=") != type.dtype:
        raise RunError(
            f"input {name!r} has type {array.dtype}, and the model takes {type.dtype} "
            f"({type_name(type.dtype)})"
        )
    if array.ndim != type.rank:
        raise RunError(f"input {name!r} has shape {list(array.shape)}, and the model takes {type}")
    return array.astype(type.dtype, copy=False)


def _solve_sizes(declared: Mapping[str, TensorType], arrays: Mapping[str, Array]) -> Sizes:
    """Infer each symbolic size from the inputs' shapes. Raises `RunError` if those disagree."""
    sizes: Sizes = {}
    equations = [
        (name, size, actual)
        for name, type in declared.items()
        for size, actual in zip(type.shape, arrays[name].shape, strict=True)
    ]
    for _ in range(len(equations)):
        before = len(sizes)
        for _, size, actual in equations:
            rest = dims.substitute(size, sizes)
            if isinstance(rest, Expr) and len(rest.symbols) == 1:
                (unknown,) = rest.symbols
                if set(rest.terms) <= {(), (unknown,)}:
                    value = (actual - rest.terms.get((), 0)) // rest.terms[unknown,]
                    sizes[unknown] = max(value, 0)
        if len(sizes) == before:
            break
    for name, size, actual in equations:
        expected = dims.substitute(size, sizes)
        if isinstance(expected, int) and expected != actual:
            known = f", where {size} is {expected}" if isinstance(size, Expr) else ""
            raise RunError(
                f"input {name!r} has shape {list(arrays[name].shape)}, "
                f"and the model takes {declared[name]}{known}"
            )
    return sizes


def _run(
    graph: Graph, arguments: Sequence[Array], sizes: Sizes, observe: Observer | None = None
) -> list[Array]:
    """Run a graph's nodes in order, freeing each array after its last use. This adds to `sizes`."""
    alive = dict(zip(graph.inputs, arguments, strict=True))
    last_user: dict[Value, Node | None] = {x: node for node in graph.nodes for x in node.inputs}
    last_user.update(dict.fromkeys(graph.outputs))

    def read(value: Value) -> Array:
        return alive[value] if value.data is None or value in alive else value.data.read()

    for node in graph.nodes:
        try:
            results = _evaluate(node, [read(x) for x in node.inputs], sizes)
        except (NnefError, ValueError, IndexError, MemoryError) as error:
            if node.origin is None:
                raise
            place = f"{node.origin.name} ({node.origin.operator})"
            raise RunError(f"{place}: {error or 'out of memory'}") from None
        for value, result in zip(node.outputs, results, strict=True):
            alive[value] = np.asarray(result).astype(value.dtype, copy=False)
            if observe:
                observe(value, alive[value])
        for value in (*node.inputs, *node.outputs):
            if last_user.get(value, node) is node:
                alive.pop(value, None)
    return [read(x) for x in graph.outputs]


def _evaluate(node: Node, operands: list[Array], sizes: Sizes) -> Sequence[Array]:
    op = node.op
    if isinstance(op, Scan):
        return _scan(op, operands, sizes)
    if isinstance(op, Composite):
        return _run(op.body(*(x.type for x in node.inputs)), operands, sizes)
    if needed := op.symbols():
        for size in dims.definitions(needed, sizes):
            sizes[size] = dims.substitute(size.definition or 0, sizes)
        if unknown := sorted(found.name for found in needed if found not in sizes):
            raise RunError(f"no input's shape gives the size {unknown[0]!r}")
        op = op.bound(sizes)
    results = op.evaluate(*operands)
    if isinstance(op, Measure):
        sizes[op.measures] = len(results)
    return results if isinstance(results, tuple) else [results]


def _scan(op: Scan, operands: list[Array], sizes: Sizes) -> list[Array]:
    first_fixed = op.states + op.scanned
    states, scanned = operands[: op.states], operands[op.states : first_fixed]
    length = len(scanned[0])
    joined = [
        np.empty(
            [length, *np.array([dims.substitute(n, sizes) for n in x.shape[1:]], int)], x.dtype
        )
        for x in op.body.outputs[op.states :]
    ]
    weights = {x: x.data.read() for x in op.body.operands() if x.data is not None}
    body = Graph([*op.body.inputs, *weights], op.body.nodes, op.body.outputs)
    fixed = [*operands[first_fixed:], *weights.values()]
    for step in reversed(range(length)) if op.reverse else range(length):
        slices = [x[step : step + 1] for x in scanned]
        results = _run(body, [*states, *slices, *fixed], sizes)
        states = results[: op.states]
        for whole, piece in zip(joined, results[op.states :], strict=True):
            whole[step] = piece[0]
    return [*states, *joined]
