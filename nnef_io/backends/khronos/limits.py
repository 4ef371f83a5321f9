"""Refuses what the standard cannot express."""

from __future__ import annotations

import math

from nnef_io import ops
from nnef_io.advice import Option, either
from nnef_io.backends.khronos.layout import HIGHEST_RANK
from nnef_io.errors import ConversionError, UnsupportedError, one_line
from nnef_io.ir import dims
from nnef_io.ir.graph import Graph, Value
from nnef_io.ir.op import Op, Trait
from nnef_io.ir.remedies import spec_of
from nnef_io.ir.rules import Outcome, Rules, Site

RULES = Rules()
LARGEST_INTEGER = 2**31 - 1


@RULES.add("limits", Op)
def refuse(site: Site[Op], *operands: Value) -> Outcome:
    """Refuse data-dependent sizes, random numbers, and tensors or windows that are too large."""
    op, results = site.op, site.node.outputs
    if isinstance(op, ops.Measure):
        raise UnsupportedError(
            "The size of its result depends on the data, and Khronos NNEF has only fixed shapes.",
            Option("target", "tract"),
        )
    if not all(x.type.is_fixed for x in (*operands, *results)) or any(op.expressions()):
        return results  # the node that gives the size has been refused
    numbers = [math.prod(y.type.fixed_shape) for y in (*operands, *results)]
    if isinstance(op, ops.Conv | ops.Deconv | ops.Pool | ops.IntegerConv):
        numbers += [*op.window.stride, *op.window.spans, *op.window.dilation]
    if max(numbers) > LARGEST_INTEGER:
        raise UnsupportedError(
            f"It has {max(numbers):,} elements in a tensor or a stride, and Khronos's tools "
            "count in 32 bits.",
            either(Option("target", "tract"), "smaller inputs"),
        )
    if Trait.RANDOM in op.traits:
        raise UnsupportedError("Khronos NNEF has no random numbers.", Option("target", "tract"))
    if isinstance(op, ops.Conv | ops.Deconv | ops.Pool) and operands[0].rank > HIGHEST_RANK:
        raise UnsupportedError("Khronos's executor slides windows over at most three axes.")
    return None


def check_inputs(graph: Graph, source: str) -> None:
    """Refuse a graph with no input or with symbolic input shapes, and say how to fix them."""
    if not graph.inputs:
        raise ConversionError(
            f"{source}: the model has no input, and a Khronos NNEF graph needs one"
            + either(Option("target", "tract"), lead="\n    try: ")
        )
    named = zip(graph.input_names, graph.inputs, strict=True)
    dynamic = {name: x.type for name, x in named if not x.type.is_fixed}
    sizes = [size for type in dynamic.values() for size in type.shape]
    ones = {s: 1 for size in sizes for s in sorted(dims.symbols_of([size]), key=str)}
    if not ones:
        return
    settings = Option("symbols", {symbol.name: 1 for symbol in ones})
    specs = {
        name: spec_of(type.with_shape(dims.substitute(size, dict(ones)) for size in type.shape))
        for name, type in dynamic.items()
    }
    lines = [
        f"{source}: Khronos NNEF has only fixed shapes, and no size is given for "
        + ", ".join(symbol.name for symbol in ones),
        *(f"  input {name!r} {type}" for name, type in dynamic.items()),
    ]
    advice = either(
        settings, Option("inputs", specs), lead="\n    try, with your sizes in place of 1: "
    )
    raise ConversionError("\n".join(map(one_line, lines)) + advice)
