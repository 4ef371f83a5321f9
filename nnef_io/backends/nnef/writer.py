"""Turns a graph into the files of an NNEF model."""

from __future__ import annotations

import warnings
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from nnef_io.backends.nnef.body import Body
from nnef_io.backends.nnef.module import Module
from nnef_io.backends.nnef.names import plain
from nnef_io.container.originals import Originals
from nnef_io.errors import ConversionError, PrecisionWarning, UsageError
from nnef_io.ir.dims import symbols_of
from nnef_io.ir.graph import Graph, Value
from nnef_io.ir.namespace import Names
from nnef_io.syntax import tree
from nnef_io.syntax.printer import format_nnef
from nnef_io.weights.blobs import Blob, MemoryBlob
from nnef_io.weights.tensors import DType

TARGETS = ("tract", "khronos")


@dataclass(frozen=True)
class Written:
    """A model's files, still unread, and what its user should know about deploying it."""

    document: tree.Document
    members: list[tuple[str, Blob]]
    notes: list[str]


def check_target(target: str) -> None:
    if target not in TARGETS:
        raise UsageError(f"the target must be {' or '.join(map(repr, TARGETS))}, not {target!r}")


def write_graph(
    graph: Graph,
    target: str = "tract",
    *,
    extended_identifiers: bool = False,
    flat: bool = False,
    metadata: Mapping[str, str] | None = None,
    source: str = "the model",
) -> Written:
    """Raises `ConversionError` with every node that the target cannot take."""
    check_target(target)
    module = Module(extended_identifiers, flat, _spell_symbols(graph))
    body = body_class(target)(module)
    graph = body.admit(graph, source)
    inputs, outputs = body.interface(graph)
    for value, name in zip(graph.inputs, inputs, strict=True):
        body.statements.append(tree.Assignment(name, body.external(value)))
        body.receive(value, name)
    body.write(graph, outputs)
    if module.blockers:
        count = f"{len(module.blockers)} node{'s' * (len(module.blockers) > 1)}"
        summary = f"{source}: {count} cannot be written for target {target!r}"
        raise ConversionError(summary, list(module.blockers.values()))
    _warn(module, source)
    if slow := [name for name in module.symbols if name in module.slow_symbols]:
        flags = " ".join(f"--set {module.symbols[name]}=SIZE" for name in slow)
        module.note(f"tract runs convolutions several times faster on fixed shapes: add {flags}.")

    statements = tuple(body.statements)
    title = module.operation_name(plain(graph.name or "network"))
    definition = tree.GraphDefinition(title, tuple(inputs), tuple(outputs), statements)
    document = tree.Document("1.0", tuple(body.extensions()), tuple(module.fragments), definition)
    originals = Originals(
        _changed(body, inputs, graph.input_names, graph.inputs),
        _changed(body, outputs, graph.output_names, graph.outputs),
        {spelling: name for name, spelling in module.symbols.items() if spelling != name},
        dict(metadata or {}),
    )
    text = MemoryBlob(format_nnef(document).encode())
    members = [("graph.nnef", text), *body.finish(document), *originals.members(), *module.tensors]
    return Written(document, members, module.notes)


def body_class(target: str) -> type[Body]:
    """Only the chosen target is imported."""
    if target == "khronos":
        from nnef_io.backends.khronos.body import KhronosBody

        return KhronosBody
    from nnef_io.backends.tract.body import TractBody

    return TractBody


def _spell_symbols(graph: Graph) -> dict[str, str]:
    """A tensor of the same name would hide a symbol."""
    extents = [extent for value in graph.inputs for extent in value.shape]
    found = [s.name for extent in extents for s in sorted(symbols_of([extent]), key=str)]
    names = Names([*graph.input_names, *graph.output_names])
    ordinary_first = sorted(dict.fromkeys(found), key=lambda name: plain(name) != name)
    return {name: names.claim(plain(name)) for name in ordinary_first}


def _changed(
    body: Body, spelled: Sequence[tree.Identifier], names: Sequence[str], values: Sequence[Value]
) -> dict[str, tuple[str, DType]]:
    return {
        identifier.name: (name, value.dtype)
        for identifier, name, value in zip(spelled, names, values, strict=True)
        if (identifier.name, body.interface_dtype(value.dtype)) != (name, value.dtype)
    }


def _warn(module: Module, source: str) -> None:
    lines = []
    for reason, names in module.narrowed.items():
        more = f" and {len(names) - 5} more" if len(names) > 5 else ""
        lines.append(f"{reason}: {', '.join(map(repr, list(names)[:5]))}{more}")
    if lines:
        warnings.warn(PrecisionWarning(f"{source}: {'; '.join(lines)}"), stacklevel=4)
