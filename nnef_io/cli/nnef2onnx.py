"""Implements the `nnef2onnx` command."""

from __future__ import annotations

import argparse
import re
from collections.abc import Sequence

from nnef_io.cli import console, options

_EXAMPLES = """\
examples:
  nnef2onnx model.nnef.tgz                    write model.onnx, unless that exists
  nnef2onnx model.nnef back.onnx              convert a model that is a folder
  nnef2onnx model.nnef.tgz --opset 17         write an older opset
  nnef2onnx model.zip --dialect khronos       read the text as Khronos's tools do

If the model is larger than 2 GB, its weights are written to OUT.onnx.data.
exit status: 0 done, 1 the model failed, 2 wrong usage"""


def build_parser() -> console.Parser:
    parser = console.Parser("nnef2onnx", "Convert an NNEF model to ONNX.", _EXAMPLES)
    options.add_nnef_source(parser, "MODEL")
    parser.add_argument("out", nargs="?", metavar="OUT.onnx", help="default: named after MODEL")
    parser.add_argument(
        "--opset",
        type=int,
        choices=range(17, 24),
        metavar="17-23",
        help="the opset to write (default: 21, or 23 for a model with RMS normalization)",
    )
    parser.add_version()
    parser.add_verbosity()
    parser.add_argument(
        "--force", action="store_true", help="overwrite the default output if it exists"
    )
    parser.set_defaults(command=_convert)
    return parser


def main(argv: Sequence[str] | None = None) -> int:
    return console.run(build_parser(), argv)


def _convert(arguments: argparse.Namespace) -> int:
    from pathlib import Path

    from nnef_io.api.load import load_nnef
    from nnef_io.errors import FileError, show_size

    with load_nnef(arguments.model, arguments.dialect) as model:
        source = Path(arguments.model)
        source = source.resolve() if source.name in ("", "..") else source
        stem = re.sub(r"(?i)(\.nnef)?(\.tar)?(\.(t?gz|t?xz|t?bz2|zip))?$", "", source.name)
        out = Path(arguments.out or source.with_name(f"{stem or 'model'}.onnx"))
        if out.exists() and not (arguments.out or arguments.force):  # it is probably the original
            raise FileError(f"{out}: the file exists; name the output, or replace it with --force")
        with console.progress_bar(arguments.quiet) as progress:
            written = model.save_onnx(out, progress, opset=arguments.opset)
    if not arguments.quiet:
        size = show_size(sum(path.stat().st_size for path in written))
        console.say_written(f"{' and '.join(map(str, written))}: {size}")
    return console.DONE
