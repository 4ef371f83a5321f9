"""Tries an NNEF model in a consumer for `nnef-io info`, with `Model.run` as the reference."""

from __future__ import annotations

import math
import re
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager, suppress
from itertools import islice
from pathlib import Path

import numpy as np

from nnef_io.check.child import ChildProcess, ConsumerError, HangError
from nnef_io.check.consumers import BROKEN
from nnef_io.check.inputs.generate import InputGenerator
from nnef_io.check.reference import Sample
from nnef_io.check.tolerance import Tolerance, compare
from nnef_io.container.writer import write_container
from nnef_io.errors import NnefError
from nnef_io.ir import dims
from nnef_io.ir.graph import Graph, Value, with_bodies
from nnef_io.ir.op import Trait
from nnef_io.ir.types import BOOL, F16, F32, I64
from nnef_io.model.opened import OpenedModel
from nnef_io.weights.tensors import Array

TIMEOUT = 10.0
"""The seconds that a consumer may take to load the model, and for each run."""
MOST_ELEMENTS = 2**25

_TYPICAL_SIZE = 16
_ATTEMPTS = 4
_ROUNDING = 0.2  # A quantized or f16 model may be off by this share of an output's norm.
_UNREACHABLE = re.compile(r"in the public API|to match fact .*\bQ[IU]\d")
_STANDARD_TYPES = {"f": F32, "b": BOOL, "i": I64, "u": I64}


class InconclusiveError(Exception):
    """The probe could not tell whether the consumer takes the model."""


def probe_khronos(model: OpenedModel) -> str | None:
    """Return why Khronos's parser refuses the model, or None if it accepts it."""
    with _on_disk(model, as_folder=True) as path:
        try:
            ChildProcess("Khronos parser", str(path), timeout=TIMEOUT).close()
        except HangError:
            raise InconclusiveError(f"Khronos's parser took more than {TIMEOUT:g} s") from None
        except ConsumerError as error:
            return _refusal("Khronos's parser", error)
    return None


def probe_tract(model: OpenedModel) -> str | None:
    """Return why tract refuses the model or where it disagrees with `Model.run`, or else None."""
    if (
        not model.obstacle
        and max(map(_typical_size, _tensors(model.graph)), default=0) > MOST_ELEMENTS
    ):
        raise InconclusiveError("its tensors are too large to try quickly")
    with _on_disk(model) as path:
        try:
            with closing(ChildProcess("tract", str(path), timeout=TIMEOUT)) as tract:
                for sample, expected in _examples(model, path):
                    given = {name: _as_declared(model, x) for name, x in sample.items()}
                    if output := _first_difference(model, tract.run(given), expected):
                        return f"tract computes another {output!r} than Model.run does"
        except HangError:
            raise InconclusiveError(f"tract took more than {TIMEOUT:g} s") from None
        except ConsumerError as error:
            return _refusal("tract", error)
    return None


def _refusal(consumer: str, error: ConsumerError) -> str:
    """Describe a refusal. Raises `InconclusiveError` if only the Python package is at fault."""
    if str(error).startswith(BROKEN):
        raise InconclusiveError(f"{consumer}: {error}")
    if _UNREACHABLE.search(str(error)):
        raise InconclusiveError(f"{consumer} loads it, but Python lacks its dtypes")
    return f"{consumer} refuses it: {error}"


@contextmanager
def _on_disk(model: OpenedModel, as_folder: bool = False) -> Iterator[Path]:
    """Give the model's own path if possible, since its packing matters too, or else a copy."""
    path, container = model.source.path, model.source.container
    if path and container.path and (path.is_dir() or not as_folder):
        yield path
        return
    if container.incompatibility:
        raise InconclusiveError("the source is no file that a consumer could be given")
    with ExitStack() as resources:
        try:
            path = Path(resources.enter_context(tempfile.TemporaryDirectory()), "model.nnef")
            write_container(path, list(container.members.items()))
        except (NnefError, OSError) as error:
            raise InconclusiveError(f"it cannot be unpacked: {error}") from None
        yield path


def _tensors(graph: Graph) -> list[Value]:
    nodes = (node for inner in with_bodies(graph) for node in inner.nodes)
    return [*graph.inputs, *(y for node in nodes for y in node.outputs)]


def _typical_size(x: Value) -> int:
    sizes = dict.fromkeys(dims.symbols_of(x.shape), _TYPICAL_SIZE)
    return math.prod(n for dim in x.shape if isinstance(n := dims.substitute(dim, sizes), int))


def _examples(model: OpenedModel, path: Path) -> list[tuple[Sample, list[Array]]]:
    """Return made-up samples that `Model.run` accepts, each with its outputs.

    tract misreads some standard operations only for one sign, so a standard file gets both signs.
    """
    if model.obstacle:
        raise InconclusiveError("tract loads it, but Model.run has no result to compare")
    found: list[tuple[Sample, list[Array]]] = []
    attempts = InputGenerator(model._restored_graph, list(model.inputs)).attempts(1)
    with (
        suppress(ConsumerError),
        closing(
            ChildProcess("Model.run", str(path), model.dialect, timeout=TIMEOUT)
        ) as interpreter,
    ):
        for _, sample in islice(attempts, _ATTEMPTS):
            mirrored = {name: -x for name, x in sample.items() if x.dtype.kind == "f"}
            both = mirrored and model.dialect != "tract"
            for inputs in [sample, sample | mirrored] if both else [sample]:
                try:
                    found.append((inputs, interpreter.run(inputs)))
                except HangError:
                    raise
                except ConsumerError:
                    continue
            if found:
                break
    if not found:
        raise InconclusiveError("tract loads it, but Model.run fails or is slow on made-up inputs")
    return found


def _as_declared(model: OpenedModel, x: Array) -> Array:
    """Cast an input to the dtype that tract expects. Standard NNEF has only one of each kind."""
    return np.asarray(x, x.dtype if model.dialect == "tract" else _STANDARD_TYPES[x.dtype.kind])


def _first_difference(
    model: OpenedModel, results: Sequence[Array | None], expected: Sequence[Array]
) -> str | None:
    """Name the first output that differs, ignoring NaN and infinities, which NNEF leaves open."""
    graph = model.graph
    if any(Trait.RANDOM in n.op.traits for inner in with_bodies(graph) for n in inner.nodes):
        return None
    types = {x.dtype for x in _tensors(graph)}
    rounds = F16 in types or any(t.kind in "iu" and t.itemsize == 1 for t in types)
    for name, got, want in zip(model.outputs, results, expected, strict=False):
        if got is None:  # It is a symbolic size, which Python cannot receive.
            continue
        if got.shape != want.shape or (got.dtype.kind == "f") != (want.dtype.kind == "f"):
            return name
        finite = np.isfinite(want)
        got, want = got[finite].astype(want.dtype), want[finite]
        error, size = (np.linalg.norm(want.astype(float) - other) for other in (got, 0))
        is_near = rounds and error <= _ROUNDING * size
        if not is_near and compare(name, [(got, want)], Tolerance()).verdict == "differs":
            return name
    return None
