"""Implements the subcommands of `nnef-io`. Each function returns an exit status."""

from __future__ import annotations

import time
from argparse import Namespace
from collections.abc import Iterable

import nnef_io
from nnef_io.cli import console, options
from nnef_io.cli.console import DONE, FAILED, printable, say
from nnef_io.errors import RunError, UsageError, show_size


def info(arguments: Namespace) -> int:
    with nnef_io.load_nnef(arguments.model, arguments.dialect) as model:
        summary = nnef_io.summarize(model, from_text=arguments.from_text)
    if arguments.json:
        console.say_json(summary.as_json())
        return DONE
    say(printable(f"{summary.name}: NNEF in the {summary.dialect} dialect"))
    shares = (
        (
            name,
            f"{x.items:,} in {console.counted(x.tensors, 'tensor')}, {show_size(x.bytes)}",
        )
        for name, x in summary.parameters.items()
    )
    verdicts = ((x, _verdict(why, summary.caveats[x])) for x, why in summary.refusals.items())
    _section("inputs", summary.inputs.items())
    _section("outputs", summary.outputs.items())
    _section("operations", summary.operations.items())
    _section("parameters", shares)
    for title, names in ("symbols", summary.symbols), ("registries", summary.registries):
        say(printable(f"{title}: {', '.join(names) or 'none'}"))
    if summary.oldest_tract:
        say(f"oldest tract: {summary.oldest_tract}")
    _section("consumers", verdicts)
    return DONE


def _verdict(refusal: str | None, caveat: str | None) -> str:
    if caveat is None:
        return f"no: {refusal}" if refusal else "yes"
    return f"no ({caveat}): {refusal}" if refusal else f"probably ({caveat})"


def _section(title: str, rows: Iterable[tuple[str, object]]) -> None:
    lines = _columns(rows)
    say(f"{title}:" + ("".join(f"\n  {line}" for line in lines) or " none"))


def _columns(rows: Iterable[tuple[str, object]]) -> list[str]:
    cells = [(printable(name), printable(str("?" if x is None else x))) for name, x in rows]
    width = min(max((len(name) for name, _ in cells), default=0), 60)
    return [f"{name:{width}}  {text}" for name, text in cells]


def _load_plugins(arguments: Namespace) -> None:
    if arguments.plugins:
        from nnef_io.cli.plugins import load_plugins

        load_plugins(arguments.plugins)


def shapes(arguments: Namespace) -> int:
    _load_plugins(arguments)
    given = arguments.input, dict(arguments.set)
    if arguments.out:
        types = nnef_io.annotate_shapes(arguments.model, arguments.out, *given)
    else:
        types = nnef_io.infer_shapes(arguments.model, *given)
    if arguments.json:
        from nnef_io.api.summary import type_as_json

        console.say_json({name: type_as_json(type) for name, type in types.items()})
    elif not arguments.out:
        say("\n".join(_columns(types.items())))
    elif not arguments.quiet:
        known = sum(type is not None for type in types.values())
        say(printable(f"wrote {arguments.out}: the shapes of {known:,} of {len(types):,} tensors"))
    return DONE


def check(arguments: Namespace) -> int:
    _load_plugins(arguments)
    keywords = options.check_keywords(arguments)
    report = nnef_io.verify(arguments.reference, arguments.model, **keywords)
    if arguments.json:
        console.say_json({"ok": report.passed, **report.as_json()})
    elif not (arguments.quiet and report.passed):
        say(report.text(arguments.verbose))
        if report.shows_fault and report.reference == "onnxruntime":
            say("If onnx2nnef wrote the file, nnef-io reduce makes a small model to report.")
    return DONE if report.passed else FAILED


def reduce(arguments: Namespace) -> int:
    from nnef_io.cli.reduce import run

    _load_plugins(arguments)
    return run(arguments)


def run(arguments: Namespace) -> int:
    import numpy as np

    from nnef_io.container.npz import read_npz, write_npz

    with nnef_io.load_nnef(arguments.model, arguments.dialect) as model:
        if model.inputs and not arguments.inputs:
            raise UsageError(f"add --inputs IN.npz, with the arrays {list(model.inputs)}")
        stored = read_npz(arguments.inputs, model.inputs) if arguments.inputs else {}
        if missing := [name for name in model.inputs if name not in stored]:
            raise RunError(f"{arguments.inputs}: there is no {missing[0]!r}, only {list(stored)}")
        outputs = model.run({name: stored[name] for name in model.inputs})
    if arguments.out:
        write_npz(arguments.out, outputs, [*model.reads(), *filter(None, [arguments.inputs])])
        if arguments.quiet:
            return DONE
    for name, array in outputs.items():
        say(printable(f"{name}  {nnef_io.TensorType(array.dtype, array.shape)}"))
        if not arguments.out:
            say(np.array2string(array, threshold=100))
    return DONE


def fmt(arguments: Namespace) -> int:
    from nnef_io.api.format import text_files

    status = DONE
    for path in (path for given in arguments.files for path in text_files(given)):
        try:
            changes = nnef_io.format_file(path, arguments.check)
        except nnef_io.NnefError as error:  # go on with the other files
            console.complain("error", str(error))
            status = FAILED
            continue
        if changes and arguments.check:
            say(printable(f"not formatted: {path}"))
            status = FAILED
        elif changes and not arguments.quiet:
            say(printable(f"formatted {path}"))
    return status


def pack(arguments: Namespace) -> int:
    model = nnef_io.load_nnef(arguments.model, arguments.dialect)
    with model, console.progress_bar(arguments.quiet) as progress:
        size = model.save(arguments.out, progress=progress, **options.writing_keywords(arguments))
    if not arguments.quiet:
        if model.report:
            say(model.report.text(arguments.verbose))
        console.say_written(f"{arguments.out}: {show_size(size)}", model.notes)
    return DONE


def view(arguments: Namespace) -> int:
    import contextlib
    import webbrowser

    with nnef_io.load_nnef(arguments.model, arguments.dialect) as model:
        viewer = nnef_io.Viewer(model, arguments.port)
    with viewer, contextlib.suppress(KeyboardInterrupt):
        print(viewer.url, flush=True)
        if not arguments.quiet:
            console.complain("note", "Ctrl-C stops the server")
        if not arguments.no_browser:
            webbrowser.open(viewer.url)
        while True:
            time.sleep(3600)
    return DONE
