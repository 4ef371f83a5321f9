"""Converts every ONNX model in a folder, continues after failures, and prints a summary table."""

from __future__ import annotations

import gc
from argparse import Namespace
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Any

from nnef_io.check.options import CheckOptions
from nnef_io.cli import console, conversion
from nnef_io.container.guard import is_named_as_file
from nnef_io.container.paths import folded, is_os_metadata
from nnef_io.errors import FileError, NnefError, UsageError, show_size
from nnef_io.frontends.onnx.protobuf import messages
from nnef_io.frontends.onnx.source import open_source
from nnef_io.model.options import WriteOptions
from nnef_io.passes import enabled_passes

_FlagValues = dict[str, list[Any]]
"""Maps "set", "input" and "keep_weights" to the values given for that flag."""


def convert_folder(arguments: Namespace) -> int:
    """Convert each `IN/NAME.onnx` to `OUT/NAME.nnef.tgz`, and return the exit status."""
    folder, out = Path(arguments.model), Path(arguments.out or arguments.model)
    if not out.is_dir() and (out.exists() or is_named_as_file(out)):
        raise UsageError(f"{out}: {folder} is a folder of models, so the output must be a folder")
    WriteOptions.of(WriteOptions.given(vars(arguments)))  # wrong usage is reported only once
    CheckOptions.requested(vars(arguments))
    enabled_passes(arguments.skip)

    sources = _models_in(folder)
    matching = {source: _matching_values(arguments, source) for source in sources}
    records = []
    for source in sources:
        arguments.warnings = []
        own = Namespace(**vars(arguments) | _values_for(arguments, source, matching))
        records.append(_convert(own, source, out / f"{source.stem}.nnef.tgz"))
        gc.collect()  # `console.run` has disabled automatic collection

    is_done = all(record["ok"] for record in records)
    if arguments.json:
        console.say_json({"ok": is_done, "models": records})
    elif not (arguments.quiet and is_done):
        if not arguments.quiet:
            _say_notes(records)
        console.say("\n".join(_table(records)))
    return console.DONE if is_done else console.FAILED


def _models_in(folder: Path) -> list[Path]:
    try:
        entries = sorted(entry for entry in folder.iterdir() if not is_os_metadata(entry.name))
    except OSError as error:
        raise FileError(f"{folder}: cannot be read: {error.strerror}") from None
    sources = [x for x in entries if x.suffix.lower() == ".onnx" and not x.is_dir()]
    if not sources:
        inner = next(iter(sorted(folder.glob("*/*.onnx"))), None)
        hint = f", but {inner.parent} does" if inner else ""
        raise FileError(f"{folder}: the folder holds no .onnx file{hint}")
    by_name: dict[str, Path] = {}
    for source in sources:
        if (other := by_name.setdefault(folded(source.stem), source)) != source:
            raise FileError(f"{other} and {source} would get the same output; rename one of them")
    return sources


def _matching_values(arguments: Namespace, source: Path) -> _FlagValues:
    """Return the values of `--set`, `-i` and `--keep-weights` that name something in a model."""
    matching: _FlagValues = {"set": [], "input": [], "keep_weights": []}
    if not any(vars(arguments)[flag] for flag in matching):
        return matching
    with suppress(NnefError):  # an unreadable model is reported when it is converted
        graph = open_source(source).model.graph
        prefixes = tuple(f"{x.name}:" for x in graph.inputs)
        matching["input"] = [spec for spec in arguments.input if spec.startswith(prefixes)]
        symbols = {size for x in graph.inputs for size in x.shape or ()}
        symbols.update(
            word for spec in matching["input"] for word in spec.replace(":", ",").split(",")
        )
        matching["set"] = [(name, size) for name, size in arguments.set if name in symbols]
        names = set(_names_in(graph))
        for pattern in arguments.keep_weights or ():
            if pattern in names or any(fnmatchcase(name, pattern) for name in names):
                matching["keep_weights"].append(pattern)
    return matching


def _names_in(graph: messages.GraphMessage) -> Iterator[str]:
    yield from graph.initializers
    for node in graph.nodes:
        yield node.name
        for attribute in node.attributes.values():
            if isinstance(attribute.value, messages.GraphMessage):
                yield from _names_in(attribute.value)


def _values_for(
    arguments: Namespace, source: Path, matching: Mapping[Path, _FlagValues]
) -> _FlagValues:
    """Return the values of `--set`, `-i` and `--keep-weights` to use for one model of a folder.

    Those that match only other models are left out. One that matches no model stays, and so fails.
    """
    values: _FlagValues = {}
    for flag, own in matching[source].items():
        if given := vars(arguments)[flag]:
            meant = {value for scoped in matching.values() for value in scoped[flag]}
            values[flag] = [value for value in given if value in own or value not in meant]
    return values


def _convert(arguments: Namespace, source: Path, out: Path) -> dict[str, Any]:
    """Convert one model, print its summary or its error, and return its entry for the report."""
    try:
        model = conversion.convert_one(arguments, source, out)
    except (NnefError, MemoryError) as error:
        text = console.error_text(error, arguments.verbose)
        text = text if text.startswith(str(source)) else f"{source}: " + text
        console.complain("error", text)
        return {"source": str(source), **console.failure_as_json(error, text)}
    if arguments.json:
        return {"source": str(source), **conversion.as_json(arguments, model, out)}
    if not arguments.quiet:
        conversion.say_summary(arguments, model, out, with_notes=False)
    facts = conversion.written_facts(arguments, model, out)
    return {"source": str(source), "ok": True, "check": model.report, "notes": model.notes, **facts}


def _say_notes(records: Sequence[Mapping[str, Any]]) -> None:
    """Print each distinct note once, after the names of the models that it applies to."""
    models: dict[str, list[str]] = {}
    for record in records:
        for note in record.get("notes", ()):
            models.setdefault(note, []).append(Path(record["source"]).name)
    for note, names in models.items():
        subject = "every model" if len(names) == len(records) > 1 else ", ".join(names)
        console.say(console.printable(f"note: {subject}: " + note))


def _table(records: Sequence[Mapping[str, Any]]) -> Iterator[str]:
    rows = [("model", "result", "size")]
    for record in records:
        size = show_size(record["bytes"]) if record["ok"] else ""
        rows.append((console.printable(Path(record["source"]).name), _result(record), size))
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    for name, result, size in rows:
        yield f"{name:{widths[0]}}  {result:{widths[1]}}  {size:>{widths[2]}}".rstrip()
    done = sum(record["ok"] for record in records)
    yield f"converted {done:,} of {console.counted(len(records), 'model')}"


def _result(record: Mapping[str, Any]) -> str:
    if record["ok"]:
        return "converted and checked" if record["check"] else "converted"
    if record["check"]:
        return "failed the check"
    if blockers := record["blockers"]:
        return f"refused at {console.counted(len(blockers), 'node')}"
    return "failed"
