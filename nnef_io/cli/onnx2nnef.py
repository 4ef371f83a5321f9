"""Implements the `onnx2nnef` command."""

from __future__ import annotations

import argparse
import os
import sys
from collections.abc import Sequence

from nnef_io.cli import console, options

_EXAMPLES = """\
examples:
  onnx2nnef model.onnx                        write model.nnef.tgz, keeping dynamic axes
  onnx2nnef model.onnx out.nnef --check       write a folder, if its results match onnxruntime
  onnx2nnef model.onnx -i ids:1,T,i64         set the shape and dtype of the input ids
  onnx2nnef model.onnx --set batch=1          give the dynamic axis batch a fixed size
  onnx2nnef model.onnx --target khronos -i 1,3,224,224,f32
  onnx2nnef model.onnx --output-node logits   end the model at the tensor logits
  onnx2nnef whisper/ out/ --check             convert each whisper/NAME.onnx to out/NAME.nnef.tgz

exit status: 0 done, 1 the model or the check failed, 2 wrong usage"""


def build_parser() -> console.Parser:
    parser = console.Parser("onnx2nnef", "Convert an ONNX model to NNEF.", _EXAMPLES)
    parser.add_argument(
        "model", nargs="?", metavar="MODEL.onnx", help="an ONNX model, or a folder of them"
    )
    parser.add_argument(
        "out",
        nargs="?",
        metavar="OUT",
        help="the .nnef.tgz, .tar.gz, .tar or folder to write (default: MODEL.nnef.tgz)",
    )
    parser.add_version()
    parser.add_verbosity()
    options.add_json_flag(parser)

    group = parser.add_argument_group("what to convert")
    options.add_shape_flags(group)
    options.add_cut_flags(group, "this tensor or node")
    options.add_plugin_flag(group)

    group = parser.add_argument_group("what to write")
    options.add_writing_flags(group, "tract")

    group = parser.add_argument_group("the optimizer")
    options.add_optimizer_flags(group)
    group.add_argument(
        "--list-passes", action="store_true", help="list the optimizer's passes, and exit"
    )

    group = parser.add_argument_group("the check")
    group.add_argument(
        "--check",
        action="store_true",
        help="write the file only if its results match those of onnxruntime",
    )
    options.add_check_flags(group)
    parser.set_defaults(command=_convert)
    return parser


def main(argv: Sequence[str] | None = None) -> int:
    return console.run(build_parser(), argv)


def _convert(arguments: argparse.Namespace) -> int:
    if not arguments.check and "numpy" not in sys.modules:
        os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")  # idle BLAS threads would use up CPU

    from pathlib import Path

    from nnef_io.cli import conversion
    from nnef_io.errors import UsageError
    from nnef_io.frontends.onnx.source import is_pipe
    from nnef_io.passes import PASSES

    if arguments.list_passes:
        console.say("\n".join(f"{name:16}{job}" for name, job in PASSES.items()))
        return console.DONE
    if not arguments.model:
        raise UsageError("name the ONNX model to convert\n  see: onnx2nnef --help")
    if arguments.plugins:
        from nnef_io.cli.plugins import load_plugins

        load_plugins(arguments.plugins)
    if os.path.isdir(arguments.model):  # noqa: PTH112 (Path.is_dir raises on an overlong name)
        from nnef_io.cli.folders import convert_folder

        return convert_folder(arguments)
    if is_pipe(arguments.model) and not arguments.out:
        raise UsageError("name the output: a model from a pipe has no name")
    stem = arguments.model[:-5] if arguments.model.lower().endswith(".onnx") else arguments.model
    out = Path(arguments.out or f"{stem}.nnef.tgz")
    model = conversion.convert_one(arguments, arguments.model, out)
    if arguments.json:
        console.say_json(conversion.as_json(arguments, model, out))
    elif not arguments.quiet:
        conversion.say_summary(arguments, model, out)
    return console.DONE
