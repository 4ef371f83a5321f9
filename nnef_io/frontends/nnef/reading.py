"""Reads a whole NNEF model, and restores the original names and dtypes of inputs and outputs."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass

from nnef_io import ops
from nnef_io.errors import GraphError, NnefError, UnsupportedError
from nnef_io.frontends.nnef import limits
from nnef_io.frontends.nnef.context import Shared
from nnef_io.frontends.nnef.dialects import KHRONOS, TRACT, WrittenForTract, is_marked_for_tract
from nnef_io.frontends.nnef.expansion import Expansion
from nnef_io.frontends.nnef.source import Source
from nnef_io.frontends.nnef.terms import Opaque, Term, unwrapped
from nnef_io.ir.graph import Graph, Value, live_nodes
from nnef_io.ir.namespace import Names
from nnef_io.syntax import tree
from nnef_io.weights.tensors import DType, Weight

Named = dict[str, Value | None]
"""Maps names to tensors, or to None where an unknown operation hides a tensor's shape."""


@dataclass(frozen=True)
class Reading:
    """Holds the graph that was read from an NNEF model, with its tensors, weights and warnings.

    If `obstacle` is set, it says why the model cannot be run, and the graph must not be used.
    """

    dialect: str
    graph: Graph
    outputs: Named
    named: Named
    weights: dict[str, Weight]
    obstacle: str | None
    entries: dict[Value, tree.Call]  # the entries of graph.quant that are only hints
    warnings: list[str]
    update: str | None  # the place of an `update`, which the graph leaves out

    def check_translatable(self) -> None:
        """Raise `UnsupportedError` unless the graph holds everything that the model does."""
        if self.obstacle:
            raise UnsupportedError(self.obstacle)
        if self.update:
            raise UnsupportedError(
                f"{self.update}: a translation would lose this update of a variable; make the"
                " variable an input and its new value an output, or copy the model as it is"
            )


def read(
    source: Source,
    dialect: str | None = None,
    needs_weights: bool = True,
    sizes: Mapping[str, int] | None = None,
    rounds: bool = True,
) -> Reading:
    """Validate a model and build its graph, replacing the symbols in `sizes` by their values.

    If `needs_weights` is false, a missing tensor file sets `Reading.obstacle` instead of raising.
    If `rounds` is false, the entries of graph.quant are only hints, even in a quantized model.
    """

    def read_as(dialect: str, guessed: bool) -> Reading:
        shared = Shared(limits.Work(source.document), needs_weights, sizes or {}, rounds)
        r = Expansion(source, shared, dialect, guessed)
        return finish(r, r.outputs())

    if dialect is None and not is_marked_for_tract(source.document):
        try:
            return read_as(KHRONOS, guessed=True)
        except WrittenForTract:
            pass
    return read_as(dialect or TRACT, guessed=False)


def finish(r: Expansion, terms: list[Term]) -> Reading:
    """Build the `Reading` once all statements are evaluated. `terms` are the graph's outputs."""
    header, placeholders = r.source.document.graph, r.shared.placeholders
    r.b.origin = None
    outputs = _outputs(r, terms)
    known = {name: value for name, value in outputs.items() if value is not None}
    order = r.inputs if r.is_tract else dict.fromkeys(name.name for name in header.inputs)
    inputs, results = [r.inputs[name] for name in order], list(known.values())
    nodes = live_nodes(r.b.nodes, results)
    graph = Graph(inputs, nodes, results, [x.name for x in inputs], list(known), header.name)

    reasons = [term.reason for term in terms if isinstance(term, Opaque)]
    if placeholders:
        reasons += [placeholders[x] for x in graph.operands() if x in placeholders]
    warnings = [f"{place}: {message}" for message, place in r.shared.warnings.items()]
    dialect, obstacle = TRACT if r.is_tract else KHRONOS, reasons[0] if reasons else None
    weights, update = r.source.weights, r.shared.update
    return Reading(
        dialect, graph, outputs, _named(r), weights, obstacle, r.entries, warnings, update
    )


def _outputs(r: Expansion, terms: list[Term]) -> Named:
    """Return the outputs by their original names. A name that repeats gets a number as a suffix."""
    identifiers = [name.name for name in r.source.document.graph.outputs]
    originals = [
        r.source.originals.outputs.get(identifier, (identifier, None)) for identifier in identifiers
    ]
    names = Names(name for name, _ in originals)
    outputs: Named = {}
    for (name, dtype), term in zip(originals, terms, strict=True):
        try:
            value = None if isinstance(term, Opaque) else r.tensor(term)
        except NnefError as error:
            raise GraphError(f"{r.place()}: the output {name!r}: {error}") from None
        value = value if value is None or dtype is None else _in_original_dtype(value, dtype)
        outputs[names.claim(name) if name in outputs else name] = value
    return outputs


def _in_original_dtype(y: Value, dtype: DType) -> Value:
    """Cast an output back to the dtype that it had in the original model.

    A file writes an integer output as floats only so that NaN can mark an inexact result. The cast
    therefore fails on NaN.
    """
    if y.dtype.kind == "f" and dtype.kind in "iu":
        is_exact = ops.reduce("all", ~ops.is_nan(y))
        y = ops.require(y, is_exact, "the file cannot compute these inputs exactly in f32")
    return ops.cast(y, dtype)


def _named(r: Expansion) -> Named:
    terms = ((name, unwrapped(term)) for name, term in r.scope.items())
    return {
        name: term if isinstance(term, Value) else None
        for name, term in terms
        if isinstance(term, Value | Opaque)
    }
