"""The `onnx2nnef` command."""

from __future__ import annotations

import argparse
import os
import sys
from collections.abc import Sequence

from nnef_io.cli import console, options

TYPE_CHECKING = False
if TYPE_CHECKING:
    from pathlib import Path

_EXAMPLES = """\
examples:
  onnx2nnef model.onnx                        write model.nnef.tgz, with its dynamic axes
  onnx2nnef model.onnx out.nnef --check       write a folder, once it matches onnxruntime
  onnx2nnef model.onnx -i ids:1,T,i64         restate an input
  onnx2nnef model.onnx --set batch=1          fix a size
  onnx2nnef model.onnx --target khronos -i 1,3,224,224,f32
  onnx2nnef model.onnx --output-node logits   leave out what follows a tensor

exit status: 0 done, 1 the model or the check failed, 2 wrong usage"""


def build_parser() -> console.Parser:
    parser = console.Parser("onnx2nnef", "Convert an ONNX model to NNEF.", _EXAMPLES)
    parser.add_argument("model", nargs="?", metavar="MODEL.onnx")
    parser.add_argument(
        "out", nargs="?", metavar="OUT", help="a .nnef.tgz (the default), .tar.gz, .tar or folder"
    )
    parser.add_version()
    parser.add_verbosity()
    options.add_json_flag(parser)

    group = parser.add_argument_group("what to convert")
    options.add_shape_flags(group)
    for end in "input", "output":
        group.add_argument(
            f"--{end}-node",
            action="append",
            default=[],
            metavar="NAME",
            help=f"make this tensor, or this node's results, an {end}",
        )

    group = parser.add_argument_group("what to write")
    options.add_writing_flags(group, "tract")

    group = parser.add_argument_group("the optimizer")
    group.add_argument("--no-optimize", action="store_true", help="run no pass")
    group.add_argument("--skip", action="append", default=[], metavar="PASS", help="omit a pass")
    group.add_argument("--list-passes", action="store_true", help="describe the passes, and stop")

    group = parser.add_argument_group("the check")
    group.add_argument("--check", action="store_true", help="compare the file with onnxruntime")
    options.add_check_flags(group)
    parser.set_defaults(command=_convert)
    return parser


def main(argv: Sequence[str] | None = None) -> int:
    return console.run(build_parser(), argv)


def _convert(arguments: argparse.Namespace) -> int:
    if not arguments.check and "numpy" not in sys.modules:
        os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")  # its idle threads spin on our cores

    from pathlib import Path

    from nnef_io.api.convert import convert
    from nnef_io.backends.tract.releases import oldest_release
    from nnef_io.errors import UsageError, show_size
    from nnef_io.frontends.onnx.source import is_pipe
    from nnef_io.model.options import WriteOptions
    from nnef_io.passes import PASSES

    if arguments.list_passes:
        console.say("\n".join(f"{name:16}{job}" for name, job in PASSES.items()))
        return console.DONE
    if not arguments.model:
        raise UsageError("name the ONNX model to convert\n  see: onnx2nnef --help")
    if is_pipe(arguments.model) and not arguments.out:
        raise UsageError("name the output: a model from a pipe has no name")
    stem = arguments.model[:-5] if arguments.model.lower().endswith(".onnx") else arguments.model
    out = Path(arguments.out or f"{stem}.nnef.tgz")
    with console.progress_bar(arguments.quiet) as progress:
        model = convert(
            arguments.model,
            out,
            inputs=arguments.input,
            input_nodes=arguments.input_node,
            output_nodes=arguments.output_node,
            optimize=not arguments.no_optimize,
            skip=arguments.skip,
            check=arguments.check,
            progress=progress,
            **options.writing_keywords(arguments),
            **options.check_keywords(arguments),
        )
    if arguments.quiet and not arguments.json:
        return console.DONE
    target = WriteOptions.of(WriteOptions.given(vars(arguments))).target
    statements, size = len(model.document.graph.body), _size_of(out)
    tensors = sum(path.endswith(".dat") for path, _ in model.members())
    oldest = str(oldest_release(model.document)) if target == "tract" else None
    if arguments.json:
        from nnef_io.api.summary import type_as_json

        console.say_json(
            {
                "ok": True,
                "destination": str(out),
                "target": target,
                "oldest_tract": oldest,
                "bytes": size,
                "statements": statements,
                "tensors": tensors,
                "inputs": {name: type_as_json(type) for name, type in model.inputs.items()},
                "outputs": {name: type_as_json(type) for name, type in model.outputs.items()},
                "notes": model.notes,
                "warnings": arguments.warnings,
                "check": model.report and model.report.as_json(),
            }
        )
    else:
        if model.report:
            console.say(model.report.text(arguments.verbose))
        counts = f"{console.counted(statements, 'statement')}, {console.counted(tensors, 'tensor')}"
        written = f"{out} for {target}: {counts}, {show_size(size)}"
        needs = f"; needs tract {oldest} or later" if oldest else ""
        console.say_written(written + needs, model.notes)
    return console.DONE


def _size_of(path: Path) -> int:
    files = [file for file in path.rglob("*") if file.is_file()] if path.is_dir() else [path]
    return sum(file.stat().st_size for file in files)
