"""Chooses the files or the graph to write when a loaded model is saved again."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace
from numbers import Integral

from nnef_io.advice import Message, Option
from nnef_io.container import originals
from nnef_io.container.dat import open_tensor, with_current_header
from nnef_io.container.paths import GRAPH, QUANT, SUBMODEL_SUFFIXES, TENSOR_SUFFIX, normalise
from nnef_io.errors import FileError, UnsupportedError, UsageError
from nnef_io.frontends.nnef.dialects import KHRONOS, TRACT
from nnef_io.frontends.nnef.reading import Reading, read
from nnef_io.frontends.nnef.restoring import restore
from nnef_io.frontends.nnef.source import Source
from nnef_io.ir.dims import symbols_of
from nnef_io.ir.graph import Graph
from nnef_io.model.cut import Cut
from nnef_io.model.options import WriteOptions
from nnef_io.syntax import properties
from nnef_io.syntax.printer import format_nnef
from nnef_io.weights.blobs import Blob, MemoryBlob

Members = list[tuple[str, Blob]]


def cleaned_members(source: Source) -> Members:
    """Return a model's files, with UTF-8 text and with each tensor file as consumers expect it."""
    members = source.container.members
    files: dict[str, Blob] = {
        name: MemoryBlob(source.text(name).encode()) for name in (GRAPH, QUANT) if name in members
    }
    for label, member in source.files.items():
        files[normalise(label + TENSOR_SUFFIX) or member] = with_current_header(members[member])
    for name, blob in _other_files(source).items():
        files.setdefault(name, blob)
    return list(files.items())


def packing_problem(source: Source) -> str | None:
    """Return why consumers cannot load the files, if a copy by `cleaned_members` would fix that."""
    container = source.container
    for name in container.members.keys() & {GRAPH, QUANT}:
        if source.text(name).encode() != container.members[name].read():
            return f"{name} is not plain UTF-8"
    for label, member in source.files.items():
        if label.lstrip("/") + TENSOR_SUFFIX != member:
            return f"the label {label!r} does not match its file, {member!r}"
        if with_current_header(blob := container.members[member]) is not blob:
            return f"{member!r} has an outdated header"
    if container.members.keys() - kept_members(source):
        return f"it holds a {TENSOR_SUFFIX} file that is no tensor"
    return container.incompatibility


def graph_to_write(
    source: Source, literal: Reading, options: WriteOptions, sizes: Mapping[str, int], cut: Cut
) -> Graph:
    """Return a stored model's graph for rewriting, with `sizes` fixed and `cut` applied.

    `literal` is the model as its statements are written, before `restore` has applied its records.
    """
    literal.check_translatable()
    if fixed := _checked_sizes(literal.graph, sizes):
        literal = read(source, TRACT, sizes=fixed)
    if options.target == literal.dialect == KHRONOS and source.quant:
        from nnef_io.backends.khronos.quantization import with_entries

        # With "annotate", the new graph.quant does the rounding, so the graph must not.
        reading = read(source, KHRONOS, rounds=options.quantization != "annotate")
        reading = cut.of(reading) if cut else reading
        return with_entries(reading.graph, reading.entries)
    restored = restore(source, literal, fixed)
    if not cut:
        return restored.graph
    return cut.of(restored if cut.is_within(restored) else literal).graph


def _checked_sizes(graph: Graph, sizes: Mapping[str, int]) -> dict[str, int]:
    known = sorted(found.name for found in symbols_of(n for x in graph.inputs for n in x.shape))
    for name, size in sizes.items():
        if name not in known:
            raise UsageError(f"the model has no symbol {name!r}; it has {known or 'none'}")
        if not isinstance(size, Integral) or not 0 <= int(size) < 2**31:
            raise UsageError(f"the symbol {name!r} must be given a whole number, not {size!r}")
    return {name: int(size) for name, size in sizes.items()}


def recorded_metadata(source: Source) -> dict[str, str]:
    """Return a model's stored metadata. Properties in the text win, as users may edit them."""
    return source.originals.metadata | properties.read_metadata(source.document)


def with_metadata(
    source: Source, dialect: str, metadata: Mapping[str, str]
) -> tuple[Members, list[str]]:
    """Return a model's files with its metadata replaced, and notes for the user."""
    files = dict(cleaned_members(source))
    if files.pop(originals.MEMBER, None) and source.originals == originals.Originals():
        raise FileError(f"{source.name}: metadata would replace its own {originals.MEMBER}")
    files.update(replace(source.originals, metadata=dict(metadata)).members())
    notes: list[str] = [
        Message(
            "Standard NNEF has no properties; for tract to read the metadata, add ",
            Option("target", "tract"),
            ".",
        )
    ]
    if dialect == TRACT:
        document, notes = properties.with_metadata(source.document, metadata)
        files[GRAPH] = MemoryBlob(format_nnef(document).encode())
    return list(files.items()), notes


def with_side_files(source: Source, written: Members) -> Members:
    """Append to newly written files the source's other files, such as a vocabulary or a licence."""
    files = dict(written)
    taken = {name.lower() for name in files}
    if source.originals != originals.Originals():
        taken.add(originals.MEMBER)
    inlined = _submodel_files(source)
    for name, blob in _other_files(source).items():
        if name.lower() not in taken and name not in inlined:
            files[name] = blob
    return list(files.items())


def needed_members(source: Source) -> set[str]:
    """Return the paths of the files without which the model cannot be loaded as it is."""
    known = source.container.members.keys() & {GRAPH, QUANT, originals.MEMBER}
    return {*known, *source.files.values(), *_submodel_files(source)}


def kept_members(source: Source) -> set[str]:
    """Return the paths of the files that are kept when the model is copied."""
    return {GRAPH, QUANT, *source.files.values(), *_other_files(source)}


def _submodel_files(source: Source) -> set[str]:
    archives = {label + suffix for label in source.submodels for suffix in SUBMODEL_SUFFIXES}
    folders = tuple(f"{label}/" for label in source.submodels)
    return {x for x in source.container.members if x in archives or x.startswith(folders)}


def _other_files(source: Source) -> dict[str, Blob]:
    """Return the files that the graph does not use, except bad .dat files, which break tract."""
    used = {GRAPH, QUANT, *source.files.values()}
    others = {}
    for name, blob in source.container.members.items():
        if name in used:
            continue
        if not name.endswith(TENSOR_SUFFIX):
            others[name] = blob
        elif _is_tensor(blob, name):
            others[name] = with_current_header(blob)
    return others


def _is_tensor(blob: Blob, name: str) -> bool:
    try:
        open_tensor(blob, name)
    except UnsupportedError:
        return True
    except FileError:
        return False
    return True
