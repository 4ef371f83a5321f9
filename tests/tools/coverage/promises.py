"""What every file written by nnef_io must satisfy, whatever it computes."""

from __future__ import annotations

import re
import tarfile
from pathlib import Path

import onnx

from tests.tools.coverage.zoo import op_types

PORTABLE_PART = re.compile(r"[\w-]([\w.-]*[\w-])?", re.ASCII)
WINDOWS_DEVICE = re.compile(r"(con|prn|aux|nul|com\d|lpt\d)(\..*)?", re.IGNORECASE)
BEYOND_TRACT_CORE = re.compile(r"NonZero|NonMaxSuppression|Compress|Unique|Random.*|Multinomial")


def check_paths(model: Path) -> None:
    """Member names mean the same on Windows and Linux."""
    if model.is_dir():
        names = [p.relative_to(model).as_posix() for p in model.rglob("*") if p.is_file()]
    else:
        with tarfile.open(model) as archive:
            names = [member.name for member in archive if not member.isdir()]
    if len({name.lower() for name in names}) < len(names):
        raise ValueError("two member names differ only in letter case")
    for name in names:
        parts = name.split("/")
        legal = all(PORTABLE_PART.fullmatch(p) and not WINDOWS_DEVICE.fullmatch(p) for p in parts)
        if not legal or len(name) > 100:
            raise ValueError(f"the member name {name!r} is not portable")


def check_names(model: Path, inputs: list[str], outputs: list[str]) -> None:
    """load_nnef gives the ONNX model's own names, in its order."""
    from nnef_io import load_nnef

    loaded = load_nnef(model)
    if (list(loaded.inputs), list(loaded.outputs)) != (inputs, outputs):
        raise ValueError(f"renamed to {list(loaded.inputs)} -> {list(loaded.outputs)}")


def needs_onnx_registry(graph: onnx.GraphProto) -> bool:
    """Any other model must load in a default tract.nnef()."""
    return any(BEYOND_TRACT_CORE.fullmatch(op) for op in op_types(graph))
