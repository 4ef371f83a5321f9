"""Converts one ONNX model with the flags of `onnx2nnef`, and describes the outcome."""

from __future__ import annotations

from argparse import Namespace
from pathlib import Path
from typing import Any

from nnef_io.api.convert import convert
from nnef_io.api.model import Model
from nnef_io.backends.tract.releases import oldest_release
from nnef_io.cli import console, options
from nnef_io.cli.reduce import pointing_to_reduce
from nnef_io.container.guard import Guard
from nnef_io.container.writer import check_destination
from nnef_io.errors import show_size
from nnef_io.model.options import WriteOptions


def convert_one(arguments: Namespace, source: str | Path, out: Path) -> Model:
    """Convert `source` to `out` with the command's flags. Refuse to overwrite a plugin's file."""
    if arguments.plugins:
        check_destination(out, Guard(arguments.plugins, force=arguments.force))
    with console.progress_bar(arguments.quiet) as progress, pointing_to_reduce(arguments, source):
        return convert(
            source,
            out,
            inputs=arguments.input,
            optimize=not arguments.no_optimize,
            skip=arguments.skip,
            progress=progress,
            **options.writing_keywords(arguments),
        )


def written_facts(arguments: Namespace, model: Model, out: Path) -> dict[str, Any]:
    """Return a written model's path, target and sizes, for both the text and the JSON summary."""
    target = WriteOptions.of(WriteOptions.given(vars(arguments))).target
    files = [file for file in out.rglob("*") if file.is_file()] if out.is_dir() else [out]
    return {
        "destination": str(out),
        "target": target,
        "oldest_tract": str(oldest_release(model.document)) if target == "tract" else None,
        "bytes": sum(file.stat().st_size for file in files),
        "statements": len(model.document.graph.body),
        "tensors": sum(path.endswith(".dat") for path, _ in model.members()),
    }


def as_json(arguments: Namespace, model: Model, out: Path) -> dict[str, Any]:
    """Return the object that `--json` prints for a model that was converted."""
    from nnef_io.api.summary import type_as_json

    return {
        "ok": True,
        **written_facts(arguments, model, out),
        "inputs": {name: type_as_json(type) for name, type in model.inputs.items()},
        "outputs": {name: type_as_json(type) for name, type in model.outputs.items()},
        "notes": model.notes,
        "warnings": arguments.warnings,
        "check": model.report and model.report.as_json(),
    }


def say_summary(arguments: Namespace, model: Model, out: Path, with_notes: bool = True) -> None:
    if model.report:
        console.say(model.report.text(arguments.verbose))
    facts = written_facts(arguments, model, out)
    statements = console.counted(facts["statements"], "statement")
    tensors = console.counted(facts["tensors"], "tensor")
    written = f"{out} for {facts['target']}: {statements}, {tensors}, {show_size(facts['bytes'])}"
    oldest = facts["oldest_tract"]
    if oldest and not any(f"needs tract {oldest}" in note for note in model.notes):
        written += f"; needs tract {oldest} or later"
    console.say_written(written, model.notes if with_notes else ())
