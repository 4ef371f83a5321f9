"""Refuses the inputs that the standard cannot declare."""

from __future__ import annotations

import shlex

from nnef_io.errors import ConversionError, one_line
from nnef_io.ir import dims
from nnef_io.ir.graph import Graph
from nnef_io.ir.types import type_name


def check_inputs(graph: Graph, source: str) -> None:
    if not graph.inputs:
        raise ConversionError(
            f"{source}: the model has no input, and a Khronos NNEF graph needs one\n"
            "    try: --target tract"
        )
    named = zip(graph.input_names, graph.inputs, strict=True)
    dynamic = {name: x.type for name, x in named if not x.type.is_fixed}
    extents = [extent for type in dynamic.values() for extent in type.shape]
    ones = {s: 1 for extent in extents for s in sorted(dims.symbols_of([extent]), key=str)}
    if not ones:
        return
    settings = [word for symbol in ones for word in ("--set", f"{symbol.name}=1")]
    specs = []
    for name, type in dynamic.items():
        sizes = [str(dims.substitute(extent, dict(ones))) for extent in type.shape]
        specs += ["-i", f"{name}:{','.join([*sizes, type_name(type.dtype)])}"]
    lines = [
        f"{source}: Khronos NNEF has only fixed shapes, and no size is given for "
        + ", ".join(symbol.name for symbol in ones),
        *(f"  input {name!r} {type}" for name, type in dynamic.items()),
        f"    try, with your sizes in place of 1: {shlex.join(settings)}",
        f"    or: {shlex.join(specs)}",
    ]
    raise ConversionError("\n".join(map(one_line, lines)))
