"""Removes duplicate weights, duplicate nodes and the nodes that no output needs."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable
from dataclasses import replace

from nnef_io.ir.graph import Graph, Node, Value, draws_numbers, live_nodes, with_bodies
from nnef_io.ir.op import Op
from nnef_io.ir.report import RewriteReport, place_of
from nnef_io.ir.rules import Outcome, Rule, Site
from nnef_io.weights.blobs import CHUNK
from nnef_io.weights.tensors import Weight

_FEW = 8  # constants up to this size are compared by their elements, not by their storage
_SAMPLE = 32  # the elements in each sample that is compared


def without_dead_code(graph: Graph, report: RewriteReport) -> Graph:
    """Return the graph without the nodes that no output needs. Loop bodies never have any."""
    nodes = live_nodes(graph.nodes, graph.outputs)
    if len(nodes) < len(graph.nodes):
        live = set(nodes)
        report.done["dead-code"] += [place_of(node) for node in graph.nodes if node not in live]
    return replace(graph, nodes=nodes)


def common_subexpressions() -> Rule:
    """Return a rule, good for one sweep, that replaces a node with an identical earlier one."""
    seen: dict[Hashable, Node] = {}

    def reuse(site: Site[Op], *operands: Value) -> Outcome:
        node = site.node
        key = (site.graph, node.op, *map(identity, operands))
        twin = seen.setdefault(key, node)
        if twin is node or draws_numbers(node.op):
            return None
        results = [*map(site.current, twin.outputs)]
        if not any(map(site.uses, results)):
            seen[key] = node
            return None
        return results

    return Rule("cse", (Op,), reuse)


def identity(x: Value) -> Hashable:
    """Return a key that is equal for two values only if they hold the same elements."""
    if (weight := x.data) is None:
        return x
    if weight.size <= _FEW:
        return weight.dtype, weight.shape, weight.read().tobytes()
    return weight.storage, weight.shape


def duplicate_weights(graph: Graph, report: RewriteReport) -> dict[Value, Value]:
    """Map each constant that repeats the bytes of an earlier one to a view of that earlier one.

    A weight is read whole only if its dtype, its size and samples of it agree with another's.
    """
    views: dict[Weight, dict[Value, None]] = defaultdict(dict)
    for inner in with_bodies(graph):
        for x in inner.operands():
            if x.data is not None and x.data.size > _FEW:
                views[x.data.storage][x] = None
    groups = [[weight for weight in views if weight.streams or weight.nbytes <= CHUNK]]
    for key in (_type_and_size, _head, _middle_and_tail, _digest):
        groups = [alike for group in groups for alike in _alike(group, key)]
    exchanges = {}
    for first, *repeats in groups:
        by_shape = {x.shape: x for x in views[first]}
        for x in (x for weight in repeats for x in views[weight]):
            if x.shape not in by_shape:
                view = first.reshaped(x.type.fixed_shape)
                by_shape[x.shape] = x.builder.constant(view, name=x.name)
            exchanges[x] = by_shape[x.shape]
    report.done["dedupe"] += exchanges
    return exchanges


def _alike(weights: Iterable[Weight], key: Callable[[Weight], Hashable]) -> list[list[Weight]]:
    groups = defaultdict(list)
    for weight in weights:
        groups[key(weight)].append(weight)
    return [group for group in groups.values() if len(group) > 1]


def _type_and_size(weight: Weight) -> Hashable:
    return weight.dtype, weight.size


def _sample(weight: Weight, start: int) -> bytes:
    return weight.items(max(start, 0), min(start + _SAMPLE, weight.size)).tobytes()


def _head(weight: Weight) -> Hashable:
    return _sample(weight, 0)


def _middle_and_tail(weight: Weight) -> Hashable:
    return _sample(weight, weight.size // 2), _sample(weight, weight.size - _SAMPLE)


def _digest(weight: Weight) -> Hashable:
    from hashlib import sha256  # slow to import, and seldom needed

    digest = sha256()
    for chunk in weight.chunks():
        digest.update(chunk)
    return digest.digest()
