"""Run-time checks, for a format that cannot raise an error.

A rule attaches a condition to a value with a `RuntimeGuard`. After every operation has been
expanded, `with_marked_outputs` joins all the conditions. If one fails, the whole run counts as
failed: float outputs are NaN, and integer outputs are `FAILED_INTEGER`. Marking only the guarded
value would not do, because a later `max`, comparison or `argmax` turns NaN into an ordinary number.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import reduce

import numpy as np

from nnef_io import ops
from nnef_io.advice import Message, Option, either
from nnef_io.backends.khronos.operations import Convert, as_f32, convert, physical
from nnef_io.backends.khronos.ranges import Range
from nnef_io.errors import GraphError, ShapeError, UnsupportedError
from nnef_io.ir.graph import Graph, Node, Value, live_nodes
from nnef_io.ir.op import Op
from nnef_io.ir.report import RewriteReport, listed
from nnef_io.ir.rules import Outcome, Site, rewrite
from nnef_io.ir.types import BOOL, F32, I64, TensorType

FAILED_INTEGER = -(2**31)
LARGE_INTEGERS = "integers are computed in f32, which is exact only up to 2^24"
NARROWING_ADVICE = either(
    Option("target", "tract"), Message(Option("allow_narrowing", True), " to accept the loss")
)


@dataclass(frozen=True)
class RuntimeGuard(Op):
    """Pass `x` on, and mark the run as failed unless every element of the condition is true.

    `failure` completes the sentence "The outputs are NaN if ...". `needs_nan` means that the source
    model has an answer where the guard fails, so the file must have a float output to show NaN in.
    """

    failure: str
    needs_nan: bool = False
    foldable = False

    def infer(self, x: TensorType, condition: TensorType) -> TensorType:
        return x


EXACT_INTEGERS = RuntimeGuard("an integer in a computation reaches 2^24", needs_nan=True)


def guarded(guard: RuntimeGuard, x: Value, condition: Value) -> Value:
    return x.builder.apply(guard, physical(x), condition)


def narrow(site: Site[Op], loss: str) -> None:
    """Refuse a node that f32 cannot compute correctly, or record the loss if that is allowed."""
    if not site.target.allow_narrowing:
        raise UnsupportedError(f"In Khronos NNEF, {loss}.", NARROWING_ADVICE)
    site.lose_precision(loss)


def if_exact(site: Site[Op], x: Value, condition: Value) -> Value:
    """Guard an integer result that is exact only where `condition` holds, and zero it elsewhere.

    The zeros keep the result inside its proved range, on which the safety of a gather may rest.
    """
    if site.target.allow_narrowing:
        site.lose_precision(LARGE_INTEGERS)
        return x
    return guarded(EXACT_INTEGERS, ops.where(condition, x, 0), condition)


def is_exact(x: Value, bounds: Range) -> Value:
    """Return the condition that the f32 copy of an integer tensor has lost no digits."""
    x = as_f32(x)
    if bounds.low < 0:
        return abs(x) < bounds.exact_below
    # A host that narrows a large unsigned input to 32 bits makes it negative.
    return (x >= 0) & (x < bounds.exact_below)


def checked_indices(indices: Value, bounds: Range, sizes: Sequence[int]) -> Value:
    """Return the indices made non-negative, with a guard unless they are proved to be in range.

    `sizes` has one dimension for all indices, or one for each position on their last axis.
    Khronos's executor does not check an index, and would read outside the tensor.
    """
    b, lengths = indices.builder, np.squeeze(sizes)
    if indices.data is not None:
        known = indices.data.read().astype(np.int64)
        if ((known < -lengths) | (known >= lengths)).any():
            raise ShapeError(f"an index is outside the dimensions {list(sizes)}")
        if bounds.low >= 0:
            return indices
        return b.constant(np.where(known < 0, known + lengths, known), name=indices.name)
    wanted = indices
    if bounds.low < 0:
        wanted = ops.from_front(as_f32(indices), b.constant(lengths, F32))
    if -min(sizes) <= bounds.low and bounds.high < min(sizes):
        return wanted
    inside = ops.clamp(as_f32(wanted), 0, b.constant(lengths - 1, F32))
    return guarded(
        RuntimeGuard("an index is out of range"), inside, ops.equal(inside, as_f32(wanted))
    )


def has_guard(graph: Graph) -> bool:
    return any(isinstance(node.op, RuntimeGuard) for node in graph.nodes)


def with_marked_outputs(report: RewriteReport, graph: Graph) -> Graph:
    """Return the graph with outputs that are NaN, or `FAILED_INTEGER`, when any guard fails."""
    if report.blockers:  # the results of a refused node have no proved range
        return graph
    guards = {node: node.op for node in graph.nodes if isinstance(node.op, RuntimeGuard)}
    guards = {node: guard for node, guard in guards.items() if not _always_holds(node)}
    shown_by = {"f"} if any(guard.needs_nan for guard in guards.values()) else {"f", "i"}
    if guards and shown_by.isdisjoint(_kinds(graph)):
        graph = _with_float_outputs(report, graph)
    kinds = _kinds(graph)
    for node, guard in guards.items():
        always_fails = node.inputs[1].is_constant
        if guard.needs_nan and (always_fails or "f" not in kinds):
            reason = f"In Khronos NNEF, {LARGE_INTEGERS}, and these can be larger."
            if not always_fails:
                reason += " The model has no output that could show it by becoming NaN."
            report.block(node, node.origin, UnsupportedError(reason, NARROWING_ADVICE))
        elif always_fails:
            error = GraphError(f"the model fails on every input of these shapes: {guard.failure}")
            report.block(node, node.origin, error)
    if not guards or report.blockers:
        return graph
    report.note(_note(kinds, [guard.failure for guard in guards.values()]))
    with graph.inputs[0].builder.region() as added:
        conditions = dict.fromkeys(node.inputs[1] for node in guards)
        passed = reduce(Value.__and__, map(_all, conditions))
        outputs = [_marked(y, passed) for y in graph.outputs]
    return replace(graph, nodes=live_nodes([*graph.nodes, *added], outputs), outputs=outputs)


def _always_holds(guard: Node) -> bool:
    condition = guard.inputs[1].data
    return condition is not None and bool(condition.read().all())


def _kinds(graph: Graph) -> set[str]:
    """Return "f", "i" and "b" for the kinds of output that have elements."""
    return {y.dtype.kind.replace("u", "i") for y in graph.outputs if 0 not in y.shape}


def _with_float_outputs(report: RewriteReport, graph: Graph) -> Graph:
    """Give outputs as floats, so that they can be NaN.

    These are the integers that were computed in f32 or, if there are none, the bools.
    """
    floats = {
        y: y.producer.inputs[0]
        for y in graph.outputs
        if y.producer and y.producer.op == Convert(I64) and y.producer.inputs[0].dtype == F32
    }
    kind, advice = (
        "integers",
        Message(
            " For integer outputs that are not checked, add ", Option("allow_narrowing", True), "."
        ),
    )
    with graph.inputs[0].builder.region() as added:
        if not floats:
            kind, advice = "bools", Message(" True is 1 and false is 0.")
            floats = {y: convert(y, F32) for y in graph.outputs if y.dtype == BOOL and y.type.size}
    pairs = zip(graph.output_names, graph.outputs, strict=True)
    if names := [name for name, y in pairs if y in floats]:
        given = f"The file gives the {kind} of {listed(names)} as floats, so that they can be NaN."
        report.note(Message(given, advice))
    outputs = [floats.get(y, y) for y in graph.outputs]
    return replace(graph, nodes=[*graph.nodes, *added], outputs=outputs)


def _all(condition: Value) -> Value:
    flat = ops.reshape(condition, [condition.type.size])
    return flat if flat.shape == (1,) else ops.reduce("all", flat, [0])


def _marked(y: Value, passed: Value) -> Value:
    """Return an output that holds NaN or `FAILED_INTEGER` unless `passed`. Bools cannot."""
    if y.dtype == BOOL or 0 in y.shape:
        return y
    passed = ops.reshape(passed, [1] * y.rank)
    if y.dtype.kind == "f":
        return ops.where(passed, as_f32(y), math.nan)
    return ops.where(passed, convert(y, I64), FAILED_INTEGER)


def _note(kinds: set[str], failures: Sequence[str]) -> str:
    effects = {
        "f": "float outputs are NaN",
        "i": "integer outputs are -2^31",
        "b": "bool outputs are meaningless",
    }
    shown = [effect for kind, effect in effects.items() if kind in kinds]
    causes = "; or if ".join(dict.fromkeys(failures))
    return f"A Khronos NNEF model cannot raise an error. Its {' and its '.join(shown)} if {causes}."


@rewrite("guard", RuntimeGuard)
def drop_guard(site: Site[RuntimeGuard], x: Value, condition: Value) -> Outcome:
    """Make the graph's outputs NaN if a run-time check here fails.

    `with_marked_outputs` has already wired the condition to the outputs, so the node can go.
    """
    x.name = x.name or site.result.name
    return x
