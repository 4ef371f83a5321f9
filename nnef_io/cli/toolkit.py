"""Defines the subcommands of `nnef-io` and their flags."""

from __future__ import annotations

import argparse
from collections.abc import Callable, Sequence

from nnef_io.cli import console, options, tools

_EXAMPLES = """\
examples:
  nnef-io info model.nnef.tgz
  nnef-io shapes model.onnx -o annotated.onnx
  nnef-io check model.onnx model.nnef.tgz
  nnef-io reduce model.onnx -o small.onnx
  nnef-io run model.nnef.tgz --inputs in.npz -o out.npz
  nnef-io fmt model.nnef/graph.nnef
  nnef-io pack from-windows.zip model.nnef.tgz
  nnef-io view model.nnef.tgz

exit status: 0 done, 1 the model or the check failed, 2 wrong usage"""


def build_parser() -> console.Parser:
    parser = console.Parser("nnef-io", "Inspect, check, run and repack NNEF models.", _EXAMPLES)
    parser.add_version()
    commands = parser.add_subparsers(title="commands", metavar="COMMAND", required=True)

    def add(command: Callable[[argparse.Namespace], int], job: str) -> console.Parser:
        sub = commands.add_parser(command.__name__, help=job, description=f"nnef-io: {job}")
        sub.add_verbosity()
        sub.set_defaults(command=command)
        return sub

    sub = add(
        tools.info, "describe an NNEF model, and say whether tract and Khronos's tools load it"
    )
    options.add_nnef_source(sub, "MODEL")
    sub.add_argument(
        "--from-text",
        action="store_true",
        help="inspect only the text, without loading the model in tract or Khronos's parser",
    )
    options.add_json_flag(sub)

    sub = add(tools.shapes, "infer the shape of every tensor of an ONNX model")
    sub.add_argument("model", metavar="MODEL.onnx", help="the ONNX model")
    sub.add_argument(
        "-o", "--out", metavar="OUT.onnx", help="write a copy of the model with these shapes"
    )
    options.add_shape_flags(sub)
    options.add_plugin_flag(sub)
    options.add_json_flag(sub)

    sub = add(tools.check, "compare an NNEF model with its ONNX model, or with another NNEF model")
    sub.add_argument("reference", metavar="REFERENCE", help="an ONNX model, or another NNEF model")
    sub.add_argument("model", metavar="MODEL.nnef", help="the NNEF model to check")
    options.add_check_flags(sub)
    options.add_plugin_flag(sub)
    options.add_json_flag(sub)

    sub = add(tools.reduce, "cut a failing ONNX model down to a small one that you can share")
    sub.add_argument("model", metavar="MODEL.onnx", help="the ONNX model")
    sub.add_argument("-o", "--out", metavar="SMALL.onnx", required=True, help="the file to write")
    options.add_json_flag(sub)
    group = sub.add_argument_group("the flags of onnx2nnef with which the model fails")
    options.add_shape_flags(group)
    options.add_cut_flags(group, "this tensor or node")
    options.add_plugin_flag(group)
    options.add_target_flags(group, "tract")
    options.add_optimizer_flags(group)
    group.add_argument("--check", action="store_true", help="not needed: reduce always checks")
    options.add_check_flags(group)

    sub = add(tools.run, "run an NNEF model in numpy")
    options.add_nnef_source(sub, "MODEL")
    sub.add_argument("--inputs", metavar="IN.npz", help="an array for each input, under its name")
    sub.add_argument(
        "-o", "--out", metavar="OUT.npz", help="save the outputs instead of printing them"
    )

    sub = add(tools.fmt, "format NNEF text in place")
    sub.add_argument(
        "files", nargs="+", metavar="FILE", help="a graph.nnef, a graph.quant or a model's folder"
    )
    sub.add_argument("--check", action="store_true", help="change nothing; exit 1 if unformatted")

    sub = add(
        tools.pack, "copy an NNEF model to an archive or folder, or rewrite it with new options"
    )
    options.add_nnef_source(sub, "SOURCE")
    sub.add_argument("out", metavar="DESTINATION", help="a .nnef.tgz, .tar.gz, .tar or folder")
    options.add_writing_flags(sub, "keep the text as it is")
    sub.add_argument(
        "--no-stream",
        action="store_false",
        dest="stream",
        default=None,
        help="turn off the streaming that the source was written for",
    )
    options.add_set_flag(sub)
    options.add_cut_flags(sub, "this tensor")
    sub.add_argument(
        "--check",
        action="store_true",
        help="write the file only if its results match those of the source",
    )
    options.add_check_flags(sub)

    sub = add(tools.view, "show an NNEF model's graph in Netron")
    options.add_nnef_source(sub, "MODEL")
    sub.add_argument(
        "--port", type=int, default=0, help="the port on 127.0.0.1 (default: any free one)"
    )
    sub.add_argument("--no-browser", action="store_true", help="only print the address")
    return parser


def main(argv: Sequence[str] | None = None) -> int:
    return console.run(build_parser(), argv)
