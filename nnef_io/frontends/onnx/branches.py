"""A choice between two computations, for a format without one: both run, and one is selected."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from nnef_io import ops
from nnef_io.frontends.onnx.context import BlockedError, Branch, ForkError, Held
from nnef_io.ir.graph import Graph, Value


class _Traced(NamedTuple):
    graph: Graph
    captured: list[Value]
    results: Sequence[Held]


def either(condition: Value, then: Branch, otherwise: Branch) -> Sequence[Held]:
    """The results of the branch that the condition picks.

    A branch whose shapes conflict could only fail, so the model checks that it is not picked.
    """
    condition = ops.reshape(condition, [])
    if condition.scalar is not None:
        return then() if condition.scalar else otherwise()
    traced, faults = [], []
    for branch, wanted in (then, condition), (otherwise, ~condition):
        try:
            traced.append((_trace(condition, branch), wanted))
        except BlockedError as error:
            faults.append(error)
    if unsupported := [fault for fault in faults if not fault.invalid]:
        raise BlockedError([x for fault in unsupported for x in fault.blockers], invalid=False)
    if not traced:
        raise faults[0]
    if faults:
        ((graph, captured, results), wanted), reason = traced[0], str(faults[0])
        tensors = condition.builder.inline(graph, captured)
        return _regrouped(results, (ops.require(x, wanted, reason) for x in tensors))
    (first, _), (second, _) = traced
    for x, y in zip(first.results, second.results, strict=True):
        if _kind(x) != _kind(y):
            reason = (
                f"One branch gives {_show(x)} and the other {_show(y)}, which cannot be merged."
            )
            raise ForkError(reason, condition, then, otherwise)
    xs, ys = (ops.guarded(branch.graph, branch.captured, wanted) for branch, wanted in traced)
    chosen = (ops.choose(condition, x, y) for x, y in zip(xs, ys, strict=True))
    return _regrouped(first.results, chosen)


def _trace(condition: Value, branch: Branch) -> _Traced:
    results: list[Held] = []

    def tensors() -> list[Value]:
        results.extend(branch())
        return [x for held in results for x in _tensors(held)]

    return _Traced(*condition.builder.trace([], tensors), results)


def _tensors(held: Held) -> tuple[Value, ...]:
    return (held,) if isinstance(held, Value) else held or ()


def _regrouped(pattern: Sequence[Held], tensors: Iterator[Value]) -> list[Held]:
    return [
        next(tensors) if isinstance(held, Value) else held and tuple(next(tensors) for _ in held)
        for held in pattern
    ]


def _kind(held: Held) -> object:
    return type(held), [(x.dtype, x.rank) for x in _tensors(held)]


def _show(held: Held) -> str:
    if isinstance(held, Value):
        return str(held.type)
    return "nothing" if held is None else f"the sequence {[x.type for x in held]}"
