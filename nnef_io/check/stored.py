"""Checks a file that `Model.save` wrote against the stored model that it came from.

If a part was cut out, the reference is the stored text with other inputs and outputs. Its
statements are unchanged, so a fault in our reader or a back end cannot affect the reference.
"""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory

from nnef_io.backends.nnef.calls import call
from nnef_io.backends.nnef.names import plain
from nnef_io.check.options import CheckOptions
from nnef_io.check.report import Report
from nnef_io.check.run import prove
from nnef_io.container.paths import GRAPH
from nnef_io.container.writer import Members, write_container
from nnef_io.ir.dims import Dim, Symbol
from nnef_io.ir.graph import Graph
from nnef_io.ir.namespace import Names
from nnef_io.ir.types import type_name
from nnef_io.model.opened import OpenedModel
from nnef_io.model.write import Conversion
from nnef_io.syntax import tree, walk
from nnef_io.syntax.printer import format_nnef
from nnef_io.weights.blobs import MemoryBlob

_STANDARD_TYPES = {"f": "scalar", "b": "logical", "i": "integer", "u": "integer"}


def prove_saved(
    model: OpenedModel,
    members: Members,
    draft: Path,
    options: CheckOptions,
    conversion: Conversion | None,
    is_cut: bool,
) -> Report:
    """Raise `CheckError` unless the file `draft` computes what `model`, stored as `members`, does.

    The reference is a copy, since the model may have no path, or one that its consumer cannot read.
    """
    files = dict(members)
    if conversion and is_cut:
        files[GRAPH] = MemoryBlob(format_nnef(_text_of_part(model, conversion.graph)).encode())
    with TemporaryDirectory() as folder:
        reference = Path(folder, "source.nnef.tar")
        write_container(reference, list(files.items()))
        return prove(reference, draft, options, conversion)


def _text_of_part(model: OpenedModel, part: Graph) -> tree.Document:
    """Return the model's text with the inputs and outputs of `part`, in the same order."""
    document, graph = model.document, model.document.graph
    own_inputs = _identifiers(graph.inputs, model.source.originals.inputs)
    known = own_inputs | _identifiers(graph.outputs, model.source.originals.outputs)

    def identifier(name: str) -> tree.Identifier:
        return known.get(name) or tree.Identifier(name if name in model.types else plain(name))

    inputs, outputs = (tuple(map(identifier, x)) for x in (part.input_names, part.output_names))
    cuts = [x for x in inputs if x not in own_inputs.values()]
    externals = _Externals(model)
    declarations = {x.name: externals.declaration(x) for x in cuts}
    for statement in graph.body:
        if statement.target in own_inputs.values():
            declarations[walk.names(statement.target)[0]] = statement
    body = [declarations[x.name] for x in inputs]
    body += _needed_statements(graph.body, inputs, outputs, externals.names)
    symbols = (tree.Extension("tract_symbol", name) for name in externals.new_symbols.values())
    return replace(
        document,
        extensions=(*document.extensions, *symbols),
        graph=tree.GraphDefinition(graph.name, inputs, outputs, tuple(body)),
    )


def _identifiers(
    identifiers: Sequence[tree.Identifier], originals: Mapping[str, tuple[str, object]]
) -> dict[str, tree.Identifier]:
    return {originals.get(x.name, (x.name,))[0]: x for x in identifiers}


class _Externals:
    """Declares inner tensors as inputs. Each size that is a formula becomes a new symbol."""

    def __init__(self, model: OpenedModel) -> None:
        self._model = model
        self._identifiers = {name: x for x, name in model.source.originals.symbols.items()}
        self.names = Names([*model.types, *(x.text for x in model.document.extensions)])
        self.new_symbols: dict[Dim, str] = {}

    def declaration(self, name: tree.Identifier) -> tree.Assignment:
        type = self._model.types[name.name]
        assert type is not None
        shape = [self._size(size) for size in type.shape]
        if self._model.dialect == "tract":
            value = call("tract_core_external", shape=shape, datum_type=type_name(type.dtype))
        else:
            value = call(f"external<{_STANDARD_TYPES[type.dtype.kind]}>", shape=shape)
        return tree.Assignment(name, value)

    def _size(self, size: Dim) -> int | tree.Identifier:
        if isinstance(size, int):
            return size
        if isinstance(size.atom, Symbol) and not size.atom.measured:
            return tree.Identifier(self._identifiers.get(size.atom.name, size.atom.name))
        if size not in self.new_symbols:
            self.new_symbols[size] = self.names.claim("size")
        return tree.Identifier(self.new_symbols[size])


def _needed_statements(
    body: Sequence[tree.Assignment],
    inputs: Sequence[tree.Identifier],
    outputs: Sequence[tree.Identifier],
    names: Names,
) -> Iterator[tree.Assignment]:
    """Return the statements between the inputs and the outputs, in order."""
    given, wanted, kept = {x.name for x in inputs}, {y.name for y in outputs}, []

    def without_inputs(target: tree.Expr) -> tree.Expr:
        if isinstance(target, tree.ArrayExpr | tree.TupleExpr):
            return type(target)(tuple(map(without_inputs, target.items)))
        is_input = isinstance(target, tree.Identifier) and target.name in given
        return tree.Identifier(names.claim("unused")) if is_input else target

    for statement in reversed(body):
        if wanted.intersection(walk.names(statement.target)) - given:
            kept.append(tree.Assignment(without_inputs(statement.target), statement.value))
            wanted.update(walk.names(statement.value))
    return reversed(kept)
