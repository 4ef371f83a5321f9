"""Lowers If. NNEF has no branches, so both run, and one result is selected."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import NamedTuple

from nnef_io import ops
from nnef_io.errors import UnsupportedError
from nnef_io.frontends.onnx import context
from nnef_io.frontends.onnx.context import (
    BlockedError,
    Branch,
    ForkError,
    Held,
    OnnxBuilder,
    Subgraph,
)
from nnef_io.frontends.onnx.control_flow import shared_tail, stacks
from nnef_io.frontends.onnx.control_flow.stacks import EarlierElements, Parts, Stack
from nnef_io.frontends.onnx.pins import pins
from nnef_io.frontends.onnx.registry import lowers
from nnef_io.ir.graph import Graph, Node, Value, with_bodies
from nnef_io.ops.branches import BranchSelector, guard_conditions, inline_guarded

_MANY_NODES, _MANY_WEIGHTS = 50, 1 << 16


class _Traced(NamedTuple):
    """A branch lowered to its own graph, with the outer values that it reads, and its results."""

    graph: Graph
    captured: list[Value]
    results: Sequence[Held]


@lowers("If")
def if_(
    b: OnnxBuilder, condition: Value, *, then_branch: Subgraph, else_branch: Subgraph
) -> list[Held]:
    return list(either(b, condition, then_branch.run, else_branch.run))


def either(b: OnnxBuilder, condition: Value, then: Branch, otherwise: Branch) -> Sequence[Held]:
    """Lower two branches, and return the results of the one that the condition selects.

    A branch whose shapes conflict could only fail, so the model checks that it is not taken. Raises
    `ForkError` if the two branches give results that cannot be merged.
    """
    condition = ops.reshape(condition, [])
    if condition.scalar is not None:
        return then() if condition.scalar else otherwise()
    traced, faults = [], []
    for branch, wanted in (then, condition), (otherwise, ~condition):
        try:
            traced.append((_trace(b, branch), wanted))
        except BlockedError as error:
            faults.append(error)
    if unsupported := [fault for fault in faults if not fault.invalid]:
        raise BlockedError([x for fault in unsupported for x in fault.blockers], invalid=False)
    if not traced:
        raise faults[0]
    if faults:
        ((graph, captured, results), wanted), reason = traced[0], str(faults[0])
        tensors = b.inline(graph, captured)
        return _regrouped(results, (ops.require(x, wanted, reason) for x in tensors))
    (first, _), (second, _) = traced
    for x, y in zip(first.results, second.results, strict=True):
        if not _can_merge(x, y):
            reason = (
                f"One branch gives {_show(x)} and the other {_show(y)}, which cannot be merged."
            )
            raise ForkError(reason, condition, then, otherwise)
    tails = {}
    if all(isinstance(x, Value) for x in first.results):
        tails = shared_tail.shared_tails(first.graph, second.graph)
    if tails:
        traced = [(_without_tails(branch, tails), wanted) for branch, wanted in traced]
        (first, _), (second, _) = traced
    of_second = set(guard_conditions(second.graph))
    facts = [*b.facts, *(size for size in guard_conditions(first.graph) if size in of_second)]
    try:
        xs, ys = (
            _regrouped(results, inline_guarded(graph, captured, wanted, facts))
            for (graph, captured, results), wanted in traced
        )
    except UnsupportedError as error:
        error.advice = pins(condition, "fix what decides it:")
        raise
    if b.origin and _is_large(first.graph, second.graph) and (advice := pins(condition, "add")):
        b.notes.append(
            f"Both branches of {b.origin.name!r} run on every call. For a file with only one, "
            + advice
            + "."
        )
    choice = BranchSelector(condition)
    rows = zip(xs, ys, first.results, second.results, strict=True)
    chosen = [_chosen(choice, *row) for row in rows]
    for position, tail in tails.items():
        chosen[position] = shared_tail.finished(tail, *context.tensors([chosen[position]]))
    return chosen


def _without_tails(branch: _Traced, tails: dict[int, Node]) -> _Traced:
    graph = shared_tail.without_tails(branch.graph, tails)
    return _Traced(graph, branch.captured, graph.outputs)


def _trace(b: OnnxBuilder, branch: Branch) -> _Traced:
    results: list[Held] = []

    def tensors() -> list[Value]:
        results.extend(branch())
        return [x for held in results for x in stacks.tensors_of(_parts(held))]

    return _Traced(*b.trace([], tensors), results)


def _parts(held: Held) -> Parts:
    return (held,) if isinstance(held, Value) else held or ()


def _regrouped(pattern: Sequence[Held], tensors: Iterable[Value]) -> list[Held]:
    """Group a flat list of tensors into the tensors, sequences and optionals of `pattern`."""
    rest = iter(tensors)
    return [
        next(rest) if isinstance(held, Value) else held and stacks.refilled(held, rest)
        for held in pattern
    ]


def _is_large(*branches: Graph) -> bool:
    graphs = [graph for branch in branches for graph in with_bodies(branch)]
    weights = (x.data.size for graph in graphs for x in graph.operands() if x.data is not None)
    return sum(len(graph.nodes) for graph in graphs) >= _MANY_NODES or sum(weights) >= _MANY_WEIGHTS


def _is_listed(*held: Held) -> bool:
    """Tell whether the values consist only of single tensors, with no stack among their parts."""
    return all(isinstance(part, Value) for x in held for part in _parts(x))


def _can_merge(x: Held, y: Held) -> bool:
    first, second = ([(v.dtype, v.rank) for v in stacks.tensors_of(_parts(z))] for z in (x, y))
    return type(x) is type(y) and (first == second or not _is_listed(x, y))


def _chosen(choice: BranchSelector, x: Held, y: Held, traced_x: Held, traced_y: Held) -> Held:
    """Select between the results `x` and `y`. `traced_*` have their shapes before guarding."""
    if not _is_listed(x, y):
        return _chosen_sequence(choice, _parts(x), _parts(y))
    columns = (stacks.listed(_parts(held)) for held in (x, y, traced_x, traced_y))
    selected = tuple(choice.of(p, q, r.shape, s.shape) for p, q, r, s in zip(*columns, strict=True))
    return selected[0] if isinstance(x, Value) else x and selected


def _chosen_sequence(choice: BranchSelector, x: Parts, y: Parts) -> Parts:
    if x and isinstance(x[0], EarlierElements) and x[:1] == y[:1]:
        return (x[0], *_chosen_sequence(choice, x[1:], y[1:]))
    if not (x or y):
        return ()
    first, second = (stacks.merged(parts) if parts else _emptied(x or y) for parts in (x, y))
    axes = sorted({*first.lengths, *second.lengths})
    sides = ([stack.padded, *map(stack.lengths_on, axes)] for stack in (first, second))
    padded, *lengths = (choice.of(p, q, p.shape, q.shape) for p, q in zip(*sides, strict=True))
    return (Stack(padded, dict(zip(axes, lengths, strict=True))),)


def _emptied(parts: Parts) -> Stack:
    padded = stacks.merged(parts).padded
    return Stack(ops.full(0, (0, *padded.shape[1:]), padded))


def _show(held: Held) -> str:
    if isinstance(held, Value):
        return str(held.type)
    return "nothing" if held is None else f"a sequence of length {len(held)}"
