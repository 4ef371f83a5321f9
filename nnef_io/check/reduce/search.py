"""Searches for the smallest part of a model that fails in the same way as the whole."""

from __future__ import annotations

import logging
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import cache
from pathlib import Path
from typing import NamedTuple

import onnx

from nnef_io.advice import Message, Option
from nnef_io.check.reduce.anonymize import anonymized
from nnef_io.check.reduce.failure import Failure, Settings, failures_of
from nnef_io.check.reduce.parts import Parts
from nnef_io.container.atomic import atomic_file
from nnef_io.container.guard import AnyPath, Guard
from nnef_io.container.sniff import ONNX
from nnef_io.errors import NnefError
from nnef_io.frontends.onnx.source import is_pipe, open_source, repeatable
from nnef_io.passes import enabled_passes

_LOGGER = logging.getLogger(__name__)
_MOST_TRIALS = 300
_SEEDS = 3


class ReductionError(NnefError):
    """There is no small model to write."""


class Reduction(NamedTuple):
    """The small `model`, how it fails, and the settings under which it does."""

    model: onnx.ModelProto
    failure: Failure
    settings: Settings
    nodes_before: int
    keeps_round_numbers: bool


def reduce_model(
    path: str, destination: Path, settings: Settings, also_read: Sequence[AnyPath] = ()
) -> Reduction:
    """Write an anonymous part of a model that fails as the model does, or raise `NnefError`."""
    enabled_passes(settings.skip)
    source = repeatable(path)
    reads = [*also_read, *settings.checking.reads(), *open_source(source).data_paths()]
    if not is_pipe(path):
        reads.append(path)
    Guard(reads).check(destination, ONNX)
    failures = failures_of(source, settings)
    if not failures:
        raise ReductionError(
            f"{path}: it converts and passes the check, so there is nothing to reduce;"
            " give the options with which it fails"
        )
    wanted = failures[0]
    if wanted.kind == "unchecked":
        raise ReductionError(f"{path}: the check finds no fault to reduce. " + wanted.message)
    parts, settings = Parts(source, settings), settings.for_parts()
    part = _smallest_part(parts, wanted, settings)
    if part is None:
        reason = f"{path}: no part of it fails in the same way by itself, so nothing was written."
        hint = Message(" Parts get made-up inputs, and not those of ", Option("samples"), ".")
        raise ReductionError(reason + hint)
    for keeps_round_numbers in False, True:
        for seed in range(_SEEDS):
            small, symbols = anonymized(part, seed, keeps_round_numbers)
            stream = settings.writing.stream
            writing = replace(settings.writing, stream=symbols.get(stream or "", stream))
            own = replace(settings, writing=writing)
            if failure := _failure_like(wanted, small, own):
                with atomic_file(destination, ONNX, reads) as file:
                    file.write(small.SerializeToString())
                return Reduction(small, failure, own, len(parts.nodes), keeps_round_numbers)
    operators = ", ".join(dict.fromkeys(node.op_type for node in part.graph.node))
    raise ReductionError(
        f"{path}: it fails only with its real weights, so nothing was written."
        f" The smallest part that fails has these operators: {operators}."
    )


def _failure_like(wanted: Failure, model: onnx.ModelProto, settings: Settings) -> Failure | None:
    try:
        failures = failures_of(model, settings, check=wanted.needs_check)
    except NnefError:  # The part may lack the streamed axis, for instance.
        return None
    return next(filter(wanted.is_like, failures), None)


def _smallest_part(parts: Parts, wanted: Failure, settings: Settings) -> onnx.ModelProto | None:
    """Grow a part around the node at fault until it fails, then remove what it can do without."""

    @cache
    def fails(nodes: frozenset[int]) -> bool:
        if not nodes or fails.cache_info().currsize >= _MOST_TRIALS:
            return False
        model = parts.build(nodes)
        is_failing = model is not None and _failure_like(wanted, model, settings) is not None
        _LOGGER.info("reduce: %d nodes %s", len(nodes), "fail" if is_failing else "do not fail")
        return is_failing

    culprit = None if wanted.node is None else parts.position_of(wanted.node)
    required = frozenset() if culprit is None else frozenset([culprit])
    chosen, data_nodes = set(required), set(parts.data_nodes)
    while not fails(required | (chosen & data_nodes)):
        size = len(chosen)
        while len(chosen) < 2 * size and (more := parts.neighbours(chosen) - chosen):
            chosen |= more
        if len(chosen) == size:
            if chosen >= data_nodes:
                return parts.build(parts.nodes) if fails(frozenset(parts.nodes)) else None
            chosen |= data_nodes
    optional = [i for i in parts.data_nodes if i in chosen and i not in required]
    needed = _minimized(optional, lambda nodes: fails(required.union(nodes)))
    return parts.build(required.union(needed))


def _minimized(nodes: list[int], fails: Callable[[list[int]], bool]) -> list[int]:
    """Remove ever shorter runs of nodes for as long as the rest fails, as delta debugging does."""
    length = len(nodes)
    while nodes:
        length, before = max(length // 2, 1), len(nodes)
        for start in reversed(range(0, len(nodes), length)):
            rest = nodes[:start] + nodes[start + length :]
            if fails(rest):
                nodes = rest
        if length == 1 and len(nodes) == before:
            break
    return nodes
