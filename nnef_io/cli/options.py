"""Defines the flags that several commands share, and maps them to Python keywords."""

from __future__ import annotations

import argparse

TYPE_CHECKING = False  # `--help` is quicker without `typing`
if TYPE_CHECKING:
    from typing import Any


def add_shape_flags(parser: argparse._ActionsContainer) -> None:
    parser.add_argument(
        "-i",
        "--input",
        action="append",
        default=[],
        metavar="[NAME:]SPEC",
        help="set an input's shape and dtype (ids:1,T,i64), or make it a constant (sr:i64=16000)",
    )
    add_set_flag(parser)


def add_cut_flags(parser: argparse._ActionsContainer, what: str) -> None:
    for end in "input", "output":
        parser.add_argument(
            f"--{end}-node",
            action="append",
            default=[],
            metavar="NAME",
            help=f"cut the model at {what}, which becomes an {end}",
        )


def add_plugin_flag(parser: argparse._ActionsContainer) -> None:
    parser.add_argument(
        "--plugin",
        action="append",
        default=[],
        dest="plugins",
        metavar="FILE.py",
        help="load custom operators from a Python file that uses @nnef_io.lowers",
    )


def add_set_flag(parser: argparse._ActionsContainer) -> None:
    parser.add_argument(
        "--set",
        action="append",
        default=[],
        type=_size,
        metavar="SYMBOL=SIZE",
        help="give a dynamic axis a fixed size, such as batch=1",
    )


def _size(text: str) -> tuple[str, int]:
    name, _, size = text.rpartition("=")
    if not (name and size.isascii() and size.strip().isdigit() and len(size) < 20):
        raise argparse.ArgumentTypeError(f"{text!r} is not a symbol and a size, such as N=4")
    return name, int(size)


def add_check_flags(parser: argparse._ActionsContainer) -> None:
    parser.add_argument(
        "--inputs",
        action="append",
        dest="samples",
        metavar="IO.npz",
        help="check on these inputs instead of generated ones; repeat the flag for more samples",
    )
    parser.add_argument("--rtol", type=float, metavar="X", help="the check's relative tolerance")
    parser.add_argument("--atol", type=float, metavar="X", help="the check's absolute tolerance")
    parser.add_argument(
        "--max-error",
        type=float,
        metavar="X",
        help="fail if rounding the weights changes an output by more than X times its norm",
    )
    parser.add_argument(
        "--timeout",
        type=float,
        metavar="SECONDS",
        help="the check's time limit for loading a model, and for each run (default: 120)",
    )


def add_optimizer_flags(parser: argparse._ActionsContainer) -> None:
    parser.add_argument("--no-optimize", action="store_true", help="turn the optimizer off")
    parser.add_argument(
        "--skip", action="append", default=[], metavar="PASS", help="turn one optimizer pass off"
    )


def add_target_flags(parser: argparse._ActionsContainer, default_target: str) -> None:
    """Add the flags that choose the target, and how the graph and weights are written for it."""
    parser.add_argument(
        "--target",
        choices=["tract", "khronos"],
        help=f"write for the tract runtime, or strict Khronos NNEF (default: {default_target})",
    )
    parser.add_argument(
        "--tract-version",
        metavar="VERSION",
        help="the oldest tract that must run the file (0.21 or later); newer allows faster files",
    )
    parser.add_argument(
        "--stream",
        metavar="SYMBOL",
        help="make the model streamable in tract along this dynamic axis, such as time",
    )
    parser.add_argument(
        "--weights",
        choices=["f32", "f16", "int8", "q4_0"],
        help="the format in which to store large weights (default: unchanged)",
    )
    parser.add_argument(
        "--keep-weights",
        action="append",
        metavar="GLOB",
        help="exempt from --weights the weights whose name or node name matches this pattern",
    )
    parser.add_argument(
        "--quantization",
        choices=["compute", "annotate"],
        help="for quantized models with --target khronos: 'compute' (the default) rounds in the"
        " graph; 'annotate' writes plain operations and leaves rounding to graph.quant",
    )
    parser.add_argument(
        "--flat",
        action=argparse.BooleanOptionalAction,
        help="inline all fragments, NNEF's functions (default: on for Khronos, off for tract)",
    )
    parser.add_argument(
        "--allow-narrowing",
        action="store_true",
        default=None,
        help="for Khronos: use f32 for f64 and for integers beyond 2^24, which loses precision",
    )
    parser.add_argument(
        "--extended-identifiers",
        action="store_true",
        default=None,
        help="for tract: keep the exact names of intermediate tensors, such as /layer.0/Conv",
    )


def add_writing_flags(parser: argparse._ActionsContainer, default_target: str) -> None:
    add_target_flags(parser, default_target)
    parser.add_argument(
        "--metadata",
        action="append",
        default=[],
        type=_entry,
        metavar="KEY=VALUE",
        help="add a metadata entry, which tract's property() can read",
    )
    parser.add_argument(
        "--force", action="store_true", help="overwrite an output folder that already holds a model"
    )
    parser.add_argument(
        "--compression-level",
        type=int,
        choices=range(10),
        metavar="0-9",
        help="the gzip level of a .tgz: 0 is uncompressed, 9 is the smallest and slowest",
    )


def writing_keywords(arguments: argparse.Namespace) -> dict[str, Any]:
    """Return the keywords that `convert` and `Model.save` share, from a command's flags."""
    from nnef_io.model.options import WriteOptions

    return {
        **WriteOptions.given(vars(arguments)),
        **check_keywords(arguments),
        "check": arguments.check,
        "input_nodes": arguments.input_node,
        "output_nodes": arguments.output_node,
        "symbols": dict(arguments.set),
        "metadata": dict(arguments.metadata),
        "force": arguments.force,
        "compression_level": arguments.compression_level,
    }


def check_keywords(arguments: argparse.Namespace) -> dict[str, Any]:
    from nnef_io.check.options import CheckOptions

    return CheckOptions.given(vars(arguments))


def _entry(text: str) -> tuple[str, str]:
    key, equals, value = text.partition("=")
    if not (key and equals):
        raise argparse.ArgumentTypeError(f"{text!r} is not a key and a value, such as rate=16000")
    return key, value


def add_nnef_source(parser: argparse._ActionsContainer, metavar: str) -> None:
    parser.add_argument("model", metavar=metavar, help="an NNEF folder, archive or graph.nnef")
    parser.add_argument(
        "--dialect",
        choices=["tract", "khronos"],
        help="interpret the NNEF text as this consumer does (default: detect it)",
    )


def add_json_flag(parser: argparse._ActionsContainer) -> None:
    parser.add_argument("--json", action="store_true", help="print the result as JSON")
