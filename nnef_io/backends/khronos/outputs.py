"""Gives the graph's outputs the dtypes that the file declares, and checks what they would lose."""

from __future__ import annotations

from dataclasses import dataclass, replace

from nnef_io.backends.khronos import doubles, guards
from nnef_io.backends.khronos.operations import (
    StandardCast,
    as_typed,
    convert,
    is_integer,
    physical,
    range_of,
)
from nnef_io.ir.graph import Graph, Origin, Value, live_nodes
from nnef_io.ir.op import Op
from nnef_io.ir.report import RewriteReport
from nnef_io.ir.rules import Outcome, Site, rewrite
from nnef_io.ir.types import BOOL, F32, F64, I32, I64, TensorType

_CUT = "integers are held in 32 bits"


@dataclass(frozen=True)
class Output(Op):
    """Mark a value as an output, so that a rule can convert it or refuse it by name."""

    foldable = False

    def infer(self, x: TensorType) -> TensorType:
        return x


def with_output_nodes(report: RewriteReport, graph: Graph) -> Graph:
    """Return the graph with an `Output` node for each output, and add notes on its interface."""
    inputs = list(zip(graph.input_names, graph.inputs, strict=True))
    outputs = list(zip(graph.output_names, graph.outputs, strict=True))
    for name, x in inputs + outputs:
        if 0 in x.shape:
            report.note(f"{name!r} has no elements, which not every consumer allows.")
    if wide := [name for name, x in inputs if is_integer(x) and not range_of(x).fits(I32)]:
        names = ", ".join(map(repr, wide))
        report.note(f"Khronos's executor takes 32-bit integers: the values of {names} must fit.")
    b = graph.inputs[0].builder
    results: list[Value] = []
    with b.region() as added:
        for name, y in outputs:
            results += b.add(Output(), (y,), [y.type])
            added[-1].origin = (y.producer and y.producer.origin) or Origin(name, "output", (y,))
            results[-1].name = y.name
    return replace(graph, nodes=[*graph.nodes, *added], outputs=results)


@rewrite("output", Output)
def check_output(site: Site[Output], y: Value) -> Outcome:
    """Check that f32 holds an integer or f64 output exactly."""
    held = physical(y)
    if 0 in y.shape or not (y.dtype == F64 or is_integer(y)):
        return y
    if y.dtype == F64:
        if not doubles.is_exact(y):
            guards.narrow(site, doubles.LOSS)
        return y
    bounds = range_of(y)
    if is_integer(held):
        if held.is_constant and not bounds.fits(I32):
            guards.narrow(site, _CUT)
        return y
    if bounds.is_exact:
        return y
    return as_typed(y, guards.if_exact(site, held, guards.is_exact(held, bounds)), bounds)


def with_physical_outputs(graph: Graph) -> Graph:
    """Return the graph with physical outputs. Integers held in f32 become integers again."""
    with graph.inputs[0].builder.region() as added:
        results = [_declared(y) for y in graph.outputs]
    return replace(graph, nodes=live_nodes([*graph.nodes, *added], results), outputs=results)


def _declared(y: Value) -> Value:
    if y.dtype == BOOL and 0 in y.shape:
        # tract and Khronos disagree on an empty file of bools, and `ne` crashes on an empty tensor.
        return y.builder.add(StandardCast(BOOL), (convert(y, F32),), [y.type])[0]
    return convert(y, I64) if is_integer(y) and not is_integer(physical(y)) else physical(y)
