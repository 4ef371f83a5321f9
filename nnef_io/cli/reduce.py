"""Implements `nnef-io reduce`, and suggests that command when a conversion fails."""

from __future__ import annotations

import shlex
from argparse import Namespace
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from nnef_io.advice import Option, either
from nnef_io.check.options import CheckOptions
from nnef_io.cli import console
from nnef_io.errors import ConversionError, NnefError, show_size
from nnef_io.frontends.onnx.source import is_pipe
from nnef_io.model.options import WriteOptions


def run(arguments: Namespace) -> int:
    from nnef_io.check.reduce.failure import Settings
    from nnef_io.check.reduce.search import reduce_model

    settings = Settings(
        WriteOptions.of(WriteOptions.given(vars(arguments))),
        CheckOptions(**CheckOptions.given(vars(arguments))),
        not arguments.no_optimize,
        tuple(arguments.skip),
        arguments.input,
        dict(arguments.set),
        arguments.input_node,
        arguments.output_node,
    )
    found = reduce_model(arguments.model, Path(arguments.out), settings, arguments.plugins)
    keywords = _shared_keywords(arguments) | {
        "stream": found.settings.writing.stream,
        "keep_weights": None,
    }
    if found.failure.needs_check:
        keywords["check"] = True
    command = _command(["onnx2nnef", arguments.out], keywords)
    operators = [node.op_type for node in found.model.graph.node]
    if arguments.json:
        facts = {"destination": arguments.out, "operators": operators, "command": command}
        console.say_json({"ok": True, **facts, "failure": found.failure.message})
    elif not arguments.quiet:
        count = f"{len(operators):,} of {console.counted(found.nodes_before, 'node')}"
        names = ", ".join(dict.fromkeys(operators))
        size = show_size(found.model.ByteSize())
        kept = "operators, attributes and shapes"
        if found.keeps_round_numbers:
            kept += ", and the constants that are one round number"
        console.say_written(f"{arguments.out}: {count} ({names}), {size}")
        console.say(f"It has random weights and neutral names. It keeps the {kept}.")
        console.say(console.printable("It fails in the same way: " + found.failure.message))
        console.say(console.printable(f"To see that, run: {command}"))
    return console.DONE


@contextmanager
def pointing_to_reduce(arguments: Namespace, source: str | Path) -> Iterator[None]:
    """Suggest `nnef-io reduce` in an error that refuses a node or shows a wrong conversion."""
    try:
        yield
    except NnefError as error:
        from nnef_io.check.report import CheckError

        is_refused = isinstance(error, ConversionError) and error.blockers
        has_fault = isinstance(error, CheckError) and error.report.shows_fault
        if (is_refused or has_fault) and not is_pipe(source):
            error.advice = either(error.advice, _pointer(arguments, source))
        raise


def _pointer(arguments: Namespace, source: str | Path) -> str:
    """Return advice with the `nnef-io reduce` command that repeats these `onnx2nnef` flags."""
    keywords = {
        "inputs": arguments.input,
        "symbols": dict(arguments.set),
        "input_nodes": arguments.input_node,
        "output_nodes": arguments.output_node,
        "samples": arguments.samples,
        **_shared_keywords(arguments),
    }
    small = Path(source).with_suffix(".reduced.onnx")
    command = _command(["nnef-io", "reduce", str(source), "-o", str(small)], keywords)
    return console.printable(f"reporting it without your weights; run: {command}")


def _shared_keywords(arguments: Namespace) -> dict[str, Any]:
    """Return the options that apply unchanged to both a model and its reduced version."""
    return {
        **WriteOptions.given(vars(arguments)),
        **CheckOptions.given(vars(arguments) | {"samples": None, "max_error": None}),
        "optimize": False if arguments.no_optimize else None,
        "skip": arguments.skip,
        "plugins": arguments.plugins,
    }


def _command(words: list[str], keywords: dict[str, Any]) -> str:
    flags = (Option(name, x).as_flag() for name, x in keywords.items() if x is not None)
    return " ".join([shlex.join(words), *filter(None, flags)])
