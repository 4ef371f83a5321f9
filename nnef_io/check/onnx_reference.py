"""An ONNX model as the reference, run by onnxruntime."""

from __future__ import annotations

import json
import os
from collections.abc import Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, closing, contextmanager, suppress
from importlib.util import find_spec
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from nnef_io.advice import Message, Option, Wording, either
from nnef_io.check.child import ChildProcess
from nnef_io.check.onnx_operators import INTEGER_MATMULS, MATMULS, QUANTIZERS, ROLES
from nnef_io.check.pinned import pinned_inputs
from nnef_io.check.reference import Reference, Run
from nnef_io.check.steps import Step
from nnef_io.errors import FileError, GraphError, UnsupportedError
from nnef_io.frontends.onnx import elements
from nnef_io.frontends.onnx.categories import CATEGORIES, categories_of
from nnef_io.frontends.onnx.classes import CLASSES
from nnef_io.frontends.onnx.importer import import_model
from nnef_io.frontends.onnx.protobuf import messages
from nnef_io.frontends.onnx.schedule import label, reads, schedule
from nnef_io.frontends.onnx.source import open_source
from nnef_io.ir.dims import Dim
from nnef_io.ir.graph import Graph
from nnef_io.ir.types import F32, TensorType, type_name
from nnef_io.weights.tensors import Array

if TYPE_CHECKING:
    from onnx import ModelProto

    from nnef_io.frontends.onnx.source import OnnxSource
    from nnef_io.model.opened import OpenedModel


class OnnxReference(Reference):
    """The part of an ONNX model between the inputs and the outputs of an NNEF model.

    The NNEF model shows what the conversion's options did. Its inputs and outputs name the tensors
    at which the model was cut, its types have the fixed sizes, and its metadata the pinned inputs.
    """

    title, runtime = "the ONNX model", "onnxruntime"

    def __init__(self, source: OnnxSource, model: OpenedModel, timeout: float) -> None:
        self._source, self._timeout = source, timeout
        self._path = os.fspath(source) if isinstance(source, str | os.PathLike) else None
        opened = open_source(source)
        graph = self._graph = opened.model.graph
        self._declared = {x.name: x for x in graph.inputs}
        self._dtypes = {x.name: elements.holder(x.element) for x in graph.inputs if _has_dtype(x)}
        self.pinned = pinned_inputs(model, self._dtypes)
        free = [x for x in self._declared if x not in graph.initializers and x not in self.pinned]
        made = (name for node in graph.nodes for name in node.outputs)
        known = {*self._declared, *graph.initializers, *made}
        names = self._matched("input", list(model.inputs), free, known)
        self.inputs = dict(zip(names, model.inputs.values(), strict=True))
        self.outputs = self._matched("output", list(model.outputs), self._all_outputs(), known)
        self._classes = {
            name: model.metadata.get(CLASSES + theirs, "")
            for name, theirs in zip(self.outputs, model.outputs, strict=True)
        }
        self.categories = {
            name: _categories(graph, name, model.metadata[CATEGORIES + theirs])
            for name, theirs in zip(self.inputs, model.inputs, strict=True)
            if CATEGORIES + theirs in model.metadata
        }
        self._dtypes |= dict.fromkeys(self.categories, np.dtype(object))
        try:
            nodes = schedule(graph, self.outputs, [*self.inputs, *self.pinned])
        except GraphError as error:
            raise FileError(f"{opened.name}: {error}") from None
        self.steps = [Step(label(n), n.operator, reads(n), n.outputs, _truncates(n)) for n in nodes]
        self.is_quantized = any(
            node.operator in QUANTIZERS for inner in _graphs(graph) for node in inner.nodes
        )
        self.roles = {
            name: ROLES[node.operator, position]
            for node in nodes
            for position, name in enumerate(node.inputs)
            if (node.operator, position) in ROLES
        }
        needed = {*self.outputs, *(name for step in self.steps for name in step.inputs)}
        if missing := [name for name in free if name in needed and name not in self.inputs]:
            raise UnsupportedError(f"The NNEF file lacks the input {missing[0]!r}.")
        if not find_spec("onnxruntime"):
            raise UnsupportedError("onnxruntime is not installed.", "pip install 'nnef_io[check]'")

    def open(self, outputs: Sequence[str]) -> AbstractContextManager[Run]:
        if self._path and outputs == self._all_outputs() and self._runs_unedited():
            return self._loaded(self._path, outputs)  # This avoids two copies of the weights.
        return self._loaded(self._edited(outputs).SerializeToString(), outputs)

    def lowered(self) -> Graph:
        symbols: dict[Dim, str] = {}

        def word(dim: Dim) -> str:
            return str(dim) if isinstance(dim, int) else symbols.setdefault(dim, f"d{len(symbols)}")

        specs = {}
        for name, x in self.inputs.items():
            dtype = [] if name in self.categories else [type_name(x.dtype)]
            specs[name] = ",".join([*map(word, x.shape), *dtype])
        for name, pinned in self.pinned.items():
            values = ",".join(map(str, pinned.reshape(-1).tolist()))
            specs[name] = (
                ",".join([*map(str, pinned.shape), type_name(pinned.dtype)]) + f"={values}"
            )
        cuts = [name for name in self.inputs if name not in self._declared]
        is_whole = not cuts and self.outputs == self._all_outputs()
        outputs = [] if is_whole else self.outputs
        return import_model(open_source(self._source), specs, None, cuts, outputs).graph

    def missing_operator(self, failure: str) -> UnsupportedError | None:
        def is_missing(node: messages.NodeMessage) -> bool:
            phrases = (
                f":{node.operator}(-1) is not a registered",
                f"Op registered for {node.operator} ",
            )
            return any(phrase in failure for phrase in phrases)

        nodes = (node for graph in _graphs(self._graph) for node in graph.nodes)
        if (node := next(filter(is_missing, nodes), None)) is None:
            return None
        operator = ".".join(filter(None, [node.domain, node.operator]))
        reason = (
            f"onnxruntime lacks the operator {operator} of node {label(node)!r}, so it has no"
            " answer to compare the file with."
        )
        made = {name for other in self._graph.nodes for name in other.outputs}
        is_top = any(other is node for other in self._graph.nodes)
        before = [name for name in node.inputs if name and name in made and is_top]
        after = [name for name in node.outputs if name and name not in self.outputs and is_top]
        ways = [
            Message(Option(keyword, names), f" to check what comes {side} it")
            for keyword, names, side in [
                ("output_nodes", before, "before"),
                ("input_nodes", after, "after"),
            ]
            if names
        ]
        run = Wording("`Model.run`", "nnef-io run")
        own = Message("convert without the check, and compare ", run, " with your own reference")
        return UnsupportedError(reason, either(*ways, own))

    @contextmanager
    def open_perturbed(self, outputs: Sequence[str], error: float) -> Iterator[Run]:
        """Perturb each quantizer or matmul too, since integer inputs cannot be perturbed."""
        from nnef_io.check import onnx_edits

        model, seeds = self._edited(outputs), np.random.default_rng(0)
        onnx_edits.perturb(model, QUANTIZERS if self.is_quantized else MATMULS, error)
        with self._loaded(model.SerializeToString(), outputs) as seeded:
            run = self._with_perturbed_inputs(seeded, error)
            yield lambda x: run({**x, onnx_edits.SEED: np.array(seeds.uniform(1e4, 1e5), F32)})

    @contextmanager
    def _loaded(self, model: str | bytes, outputs: Sequence[str]) -> Iterator[Run]:
        folder = str(Path(self._path).absolute().parent if self._path else Path.cwd())
        with closing(ChildProcess("onnxruntime", model, folder, timeout=self._timeout)) as child:
            yield lambda sample: list(map(self._as_tensor, outputs, child.run(self._feed(sample))))

    def _feed(self, sample: Mapping[str, Array]) -> dict[str, Array]:
        typed = {name: x.astype(self._dtypes.get(name, x.dtype)) for name, x in sample.items()}
        for name, strings in self.categories.items():
            other = "?" + max(strings, key=len, default="")  # No category is as long.
            is_known = (sample[name] >= 0) & (sample[name] < len(strings))
            indices = np.where(is_known, sample[name], -1)
            typed[name] = np.array(np.array([*strings, other], object)[indices], object)
        return typed | self.pinned

    def _as_tensor(self, name: str, result: Any) -> Any:
        """Turn a classifier's maps or strings into the tensor that the NNEF file has instead."""
        is_maps = isinstance(result, list)
        if name not in self._classes or not (is_maps or result.dtype == object):
            return result
        try:
            classes = json.loads(self._classes[name])
            if is_maps:
                rows = [[row[key] for key in classes] for row in result]
                return np.array(rows, np.float32).reshape(-1, len(classes))
            return np.array([*map(classes.index, result.flat)], np.int64).reshape(result.shape)
        except (ValueError, TypeError, LookupError, AttributeError, RecursionError):
            reason = (
                f"{name!r} is no tensor of numbers, and the NNEF file does not list its classes."
            )
            raise UnsupportedError(reason) from None

    def _all_outputs(self) -> list[str]:
        return [y.name for y in self._graph.outputs]

    def _runs_unedited(self) -> bool:
        free = {name for name in self._declared if name not in self._graph.initializers}
        takes_our_inputs = free == {*self.inputs, *self.pinned} and all(
            not isinstance(theirs, int) or theirs < 0 or theirs == ours
            for name, type in self.inputs.items()
            for theirs, ours in zip(self._declared[name].shape or (), type.shape, strict=False)
        )
        return takes_our_inputs and not any(map(_needs_normalizing, _graphs(self._graph)))

    def _edited(self, outputs: Sequence[str]) -> ModelProto:
        """Return a copy of the model that has the NNEF file's inputs, and these outputs."""
        import onnx

        from nnef_io.check import onnx_edits

        if isinstance(self._source, str | os.PathLike):
            model = onnx.load(self._source, "protobuf", load_external_data=False)
        else:
            model = onnx.ModelProto()
            model.CopyFrom(self._source)
        types = self.inputs | {n: TensorType(x.dtype, x.shape) for n, x in self.pinned.items()}
        types = {n: TensorType(self._dtypes.get(n, x.dtype), x.shape) for n, x in types.items()}
        kept = {id(node) for node in schedule(self._graph, outputs, types)}
        onnx_edits.cut(model, [id(node) in kept for node in self._graph.nodes], types, outputs)
        onnx_edits.normalize(model)
        return model


def _categories(graph: messages.GraphMessage, name: str, recorded: str) -> list[str]:
    """Parse the categories that the file records for a string input. None may be missing."""
    needed = categories_of(graph, [name]).get(name, ())
    with suppress(ValueError, RecursionError):
        strings = json.loads(recorded)
        is_list = isinstance(strings, list) and all(isinstance(x, str) for x in strings)
        if is_list and set(needed) <= set(strings):
            return strings
    raise UnsupportedError(f"The NNEF file does not list all the categories of {name!r}.")


def _truncates(node: messages.NodeMessage) -> bool:
    """Return whether a node casts to an integer or a bool."""
    if node.operator != "Cast" or "to" not in node.attributes:
        return False
    dtype = elements.PLAIN.get(node.attributes["to"].value)
    return dtype is not None and dtype.kind != "f"


def _has_dtype(x: messages.ValueInfo) -> bool:
    return x.element in elements.PLAIN or x.element in elements.NARROW


def _graphs(graph: messages.GraphMessage) -> Iterator[messages.GraphMessage]:
    yield graph
    for node in graph.nodes:
        for attribute in node.attributes.values():
            if isinstance(attribute.value, messages.GraphMessage):
                yield from _graphs(attribute.value)


def _needs_normalizing(graph: messages.GraphMessage) -> bool:
    """Return whether `onnx_edits.normalize` may change anything in this graph."""
    attributes = [attribute.value for node in graph.nodes for attribute in node.attributes.values()]
    tensors = (
        x for x in (*graph.initializers.values(), *attributes) if isinstance(x, messages.Tensor)
    )
    has_windows_path = any("\\" in x.external.get("location", "") for x in tensors if x.external)
    may_round = any("accuracy_level" in node.attributes for node in graph.nodes)
    may_saturate = any(node.operator in INTEGER_MATMULS for node in graph.nodes)
    return has_windows_path or may_round or may_saturate
