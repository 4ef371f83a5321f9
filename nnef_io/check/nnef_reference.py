"""Another NNEF model as the reference, run by its own consumer."""

from __future__ import annotations

import os
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import TypeGuard

from nnef_io.check.pinned import pinned_inputs
from nnef_io.check.reference import Reference, Run
from nnef_io.check.runtimes import SYMBOLIC_OUTPUT, Runtime
from nnef_io.check.steps import Step
from nnef_io.container import sniff
from nnef_io.errors import UnsupportedError
from nnef_io.ir.graph import Graph
from nnef_io.ir.types import I8, U8, TensorType
from nnef_io.model.opened import OpenedModel
from nnef_io.syntax import tree, walk
from nnef_io.weights.blobs import reading
from nnef_io.weights.tensors import Array


def is_nnef(source: object) -> TypeGuard[str | os.PathLike[str]]:
    """Return whether a source is the path of an NNEF model, going by its first bytes."""
    if not isinstance(source, str | os.PathLike):
        return False
    if not os.path.isfile(source):  # noqa: PTH113 - `Path.is_file` raises for overlong names
        return os.path.isdir(source)  # noqa: PTH112
    with reading(Path(source)) as file:
        head = file.read(sniff.HEAD)
    return bool(sniff.archive_format(head)) or sniff.is_graph_text(head)


class NnefReference(Reference):
    """The NNEF model `own`. The checked `model` may drop its outputs, or fix inputs and sizes."""

    title = "the reference"

    def __init__(self, own: OpenedModel, path: Path, model: OpenedModel, timeout: float) -> None:
        self._own, self._path, self._runtime = own, path, Runtime.of(own, own.dialect, timeout)
        self.runtime = self._runtime.name
        dtypes = {name: type.dtype for name, type in own.inputs.items()}
        self.pinned = {k: x for k, x in pinned_inputs(model, dtypes).items() if k in dtypes}
        free = [name for name in own.inputs if name not in self.pinned]
        names = self._matched("input", list(model.inputs), free, free)
        if missing := [name for name in free if name not in names]:
            raise UnsupportedError(f"The NNEF file lacks the input {missing[0]!r}.")
        self.inputs = {
            name: _common_type(name, own.inputs[name], type)
            for name, type in zip(names, model.inputs.values(), strict=True)
        }
        self.outputs = self._matched("output", list(model.outputs), list(own.outputs), own.outputs)
        self.steps = list(_steps(own))
        has_bytes = any(type and type.dtype in (I8, U8) for type in own.types.values())
        operators = (step.operator.replace("dequantize", "") for step in self.steps)
        self.is_quantized = has_bytes or any("quantize" in operator for operator in operators)

    def lowered(self) -> Graph:
        return self._own._restored_graph

    @contextmanager
    def open(self, outputs: Sequence[str]) -> Iterator[Run]:
        inner = [name for name in outputs if name not in self._own.outputs]
        with self._runtime.open_with_outputs(self._own, self._path, inner) as child:

            def run(sample: Mapping[str, Array]) -> list[Array]:
                given = {**sample, **self.pinned}
                fed = {name: given[name].astype(x.dtype) for name, x in self._own.inputs.items()}
                results = dict(zip([*inner, *self._own.outputs], child.run(fed), strict=True))
                if any(results[name] is None for name in self.outputs):
                    raise UnsupportedError(f"In the reference, {SYMBOLIC_OUTPUT}.")
                return [results[name] for name in outputs]

            yield run


def _common_type(name: str, own: TensorType, other: TensorType) -> TensorType:
    """Return an input's type in the checked file, with the sizes that the reference fixes."""
    pairs = list(zip(own.shape, other.shape, strict=False))
    if own.rank != other.rank or any(type(a) is type(b) is int and a != b for a, b in pairs):
        raise UnsupportedError(f"The input {name!r} is {other}, and {own} in the reference.")
    return other.with_shape(a if isinstance(a, int) else b for a, b in pairs)


def _steps(model: OpenedModel) -> Iterator[Step]:
    graph = model.document.graph
    identifiers = (x.name for x in (*graph.inputs, *graph.outputs))
    originals = dict(zip(identifiers, (*model.inputs, *model.outputs), strict=True))
    for statement in graph.body:
        inputs, outputs = (
            [originals.get(name, name) for name in walk.names(side)]
            for side in (statement.value, statement.target)
        )
        operator = statement.value.name if isinstance(statement.value, tree.Call) else "expression"
        yield Step(", ".join(outputs), operator, inputs, outputs)
