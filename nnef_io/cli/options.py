"""The flags that several commands have."""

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
        help="an input's sizes and type, such as ids:1,T,i64; sr:i64=16000 pins its value",
    )
    add_set_flag(parser)


def add_cut_flags(parser: argparse._ActionsContainer, what: str) -> None:
    for end in "input", "output":
        parser.add_argument(
            f"--{end}-node",
            action="append",
            default=[],
            metavar="NAME",
            help=f"make {what} an {end}",
        )


def add_plugin_flag(parser: argparse._ActionsContainer) -> None:
    parser.add_argument(
        "--plugin",
        action="append",
        default=[],
        dest="plugins",
        metavar="FILE.py",
        help="first run this Python file, which registers operators with @nnef_io.lowers",
    )


def add_set_flag(parser: argparse._ActionsContainer) -> None:
    parser.add_argument(
        "--set",
        action="append",
        default=[],
        type=_size,
        metavar="SYMBOL=SIZE",
        help="fix a symbolic size",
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
        help="real inputs, instead of made-up ones; give it once for each sample",
    )
    parser.add_argument("--rtol", type=float, metavar="X", help="the relative tolerance")
    parser.add_argument("--atol", type=float, metavar="X", help="the absolute tolerance")
    parser.add_argument(
        "--max-error",
        type=float,
        metavar="X",
        help="fail if rounding the weights moves an output by more than X times its norm",
    )
    parser.add_argument(
        "--timeout", type=float, metavar="SECONDS", help="to load, and for each run (default: 120)"
    )


def add_optimizer_flags(parser: argparse._ActionsContainer) -> None:
    parser.add_argument("--no-optimize", action="store_true", help="run no pass")
    parser.add_argument("--skip", action="append", default=[], metavar="PASS", help="omit a pass")


def add_target_flags(parser: argparse._ActionsContainer, default_target: str) -> None:
    """Add the flags that decide the graph and the weights which are written."""
    parser.add_argument(
        "--target",
        choices=["tract", "khronos"],
        help=f"the consumer to write for (default: {default_target})",
    )
    parser.add_argument(
        "--tract-version",
        metavar="VERSION",
        help="the oldest tract that must run the file, from 0.21 on; a new one allows faster files",
    )
    parser.add_argument("--stream", metavar="SYMBOL", help="the size that tract will pulse along")
    parser.add_argument(
        "--weights",
        choices=["f32", "f16", "int8", "q4_0"],
        help="how to store large weights (default: as the model has them, with no loss)",
    )
    parser.add_argument(
        "--keep-weights",
        action="append",
        metavar="GLOB",
        help="do not round the weights whose name, or whose node's name, matches",
    )
    parser.add_argument(
        "--quantization",
        choices=["compute", "annotate"],
        help="for Khronos: round in the graph, or write plain operations and graph.quant",
    )
    parser.add_argument(
        "--flat",
        action=argparse.BooleanOptionalAction,
        help="write no fragment definitions (default: flat for Khronos, and not for tract)",
    )
    parser.add_argument(
        "--allow-narrowing",
        action="store_true",
        default=None,
        help="compute in f32 what the target cannot compute exactly: f64, or integers beyond 2^24",
    )
    parser.add_argument(
        "--extended-identifiers",
        action="store_true",
        default=None,
        help="keep every inner name exactly",
    )


def add_writing_flags(parser: argparse._ActionsContainer, default_target: str) -> None:
    add_target_flags(parser, default_target)
    parser.add_argument(
        "--metadata",
        action="append",
        default=[],
        type=_entry,
        metavar="KEY=VALUE",
        help="add a text, which tract's property() reads",
    )
    parser.add_argument("--force", action="store_true", help="replace a folder that holds a model")
    parser.add_argument(
        "--compression-level",
        type=int,
        choices=range(10),
        metavar="0-9",
        help="of a .tgz: 0 stores, and 9 is the smallest and slowest",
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
    """Return the keywords of the check, from a command's flags."""
    from nnef_io.check.options import CheckOptions

    return CheckOptions.given(vars(arguments))


def _entry(text: str) -> tuple[str, str]:
    key, equals, value = text.partition("=")
    if not (key and equals):
        raise argparse.ArgumentTypeError(f"{text!r} is not a key and a value, such as rate=16000")
    return key, value


def add_nnef_source(parser: argparse._ActionsContainer, metavar: str) -> None:
    parser.add_argument("model", metavar=metavar, help="a folder, an archive or a graph.nnef")
    parser.add_argument("--dialect", choices=["tract", "khronos"], help="by default the file tells")


def add_json_flag(parser: argparse._ActionsContainer) -> None:
    parser.add_argument("--json", action="store_true", help="print the outcome as JSON")
