"""Reads a whole model, and gives it the names and types that it had before it was written."""

from __future__ import annotations

import warnings
from dataclasses import dataclass

from nnef_io import ops
from nnef_io.errors import GraphError, NnefError
from nnef_io.ir.graph import Graph, Value, live_nodes
from nnef_io.ir.types import TensorType
from nnef_io.nnef.reader import limits
from nnef_io.nnef.reader.context import Shared
from nnef_io.nnef.reader.dialects import KHRONOS, TRACT, WrittenForTract, is_marked_for_tract
from nnef_io.nnef.reader.expansion import Expansion
from nnef_io.nnef.reader.source import Source
from nnef_io.nnef.reader.terms import Term, Unshaped, unwrapped
from nnef_io.tensors import Weight


@dataclass(frozen=True)
class Reading:
    """What a model means. With an `obstacle`, the graph is incomplete and must not be used.

    None stands for a tensor whose shape depends on an operation that is not known.
    """

    dialect: str
    graph: Graph
    outputs: dict[str, TensorType | None]
    named: dict[str, Value | None]
    weights: dict[str, Weight]
    obstacle: str | None


def read(source: Source, dialect: str | None = None, needs_weights: bool = True) -> Reading:
    """Check and expand a model. Without `needs_weights`, a missing tensor is only an obstacle."""
    if dialect is None and not is_marked_for_tract(source.document):
        try:
            return _read(source, KHRONOS, needs_weights, guessed=True)
        except WrittenForTract:
            pass
    return _read(source, dialect or TRACT, needs_weights, guessed=False)


def _read(source: Source, dialect: str, needs_weights: bool, guessed: bool) -> Reading:
    header, originals = source.document.graph, source.originals
    shared = Shared(limits.Work(len(header.body)), needs_weights)
    r = Expansion(source, shared, dialect, guessed)
    terms = r.outputs()
    shared.b.origin = None
    outputs: dict[str, Value | None] = {}
    for identifier, term in zip(header.outputs, terms, strict=True):
        value = _output(r, identifier.name, term)
        name, dtype = originals.outputs.get(identifier.name, (identifier.name, None))
        outputs[name] = value if value is None or dtype is None else ops.cast(value, dtype)
    known = {name: value for name, value in outputs.items() if value is not None}
    order = r.inputs if r.is_tract else dict.fromkeys(name.name for name in header.inputs)
    inputs, results = [r.inputs[name] for name in order], list(known.values())
    nodes = live_nodes(shared.b.nodes, results)
    graph = Graph(inputs, nodes, results, [x.name for x in inputs], list(known), header.name)

    reasons = [term.reason for term in terms if isinstance(term, Unshaped)]
    if shared.stand_ins:
        reasons += [shared.stand_ins[x] for x in graph.operands() if x in shared.stand_ins]
    for message in shared.warnings:
        warnings.warn(message, stacklevel=5)
    types = {name: value and value.type for name, value in outputs.items()}
    return Reading(
        dialect, graph, types, _named(r), source.weights, reasons[0] if reasons else None
    )


def _output(r: Expansion, name: str, term: Term) -> Value | None:
    try:
        return None if isinstance(term, Unshaped) else r.tensor(term)
    except NnefError as error:
        raise GraphError(f"{r.place()}: the output {name!r}: {error}") from None


def _named(r: Expansion) -> dict[str, Value | None]:
    terms = ((name, unwrapped(term)) for name, term in r.scope.items())
    return {
        name: term if isinstance(term, Value) else None
        for name, term in terms
        if isinstance(term, Value | Unshaped)
    }
