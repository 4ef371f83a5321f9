"""The ONNX side: which of its tensors the NNEF file stands for, and what they should be."""

from __future__ import annotations

import json
import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from nnef_io.check.child import Child
from nnef_io.errors import FileError, GraphError, UnsupportedError, UsageError
from nnef_io.frontends.onnx import elements
from nnef_io.frontends.onnx.importer import PINNED
from nnef_io.frontends.onnx.schedule import reads, schedule
from nnef_io.frontends.onnx.source import open_source
from nnef_io.ir.types import TensorType
from nnef_io.weights.tensors import Array, DType

if TYPE_CHECKING:
    from nnef_io.api.model import Model
    from nnef_io.frontends.onnx.source import OnnxSource


class Reference:
    """The part of an ONNX model between the inputs and the outputs of an NNEF model.

    The NNEF model says all that the options did: its ends name the tensors at which the model was
    cut, its types hold the sizes that were fixed, and its metadata the inputs that were pinned.
    """

    def __init__(self, source: OnnxSource, model: Model) -> None:
        self._source = source
        opened = open_source(source)
        self.name, self.graph = opened.name, opened.model.graph
        self._declared = {x.name: x for x in self.graph.inputs}
        pins = {
            k.removeprefix(PINNED): x for k, x in model.metadata.items() if k.startswith(PINNED)
        }
        pins = {k: x for k, x in pins.items() if k not in model.inputs}
        free = [x for x in self._declared if x not in self.graph.initializers and x not in pins]
        names = self._matched("input", list(model.inputs), free)
        self.inputs = dict(zip(names, model.inputs.values(), strict=True))
        self.outputs = self._matched("output", list(model.outputs), self._all_outputs())
        self.pinned = {name: self._pinned(name, text) for name, text in pins.items()}
        try:
            self.nodes = schedule(self.graph, self.outputs, [*self.inputs, *self.pinned])
        except GraphError as error:
            raise FileError(f"{self.name}: {error}") from None
        needed = {*self.outputs, *(name for node in self.nodes for name in reads(node))}
        if missing := [name for name in free if name in needed and name not in self.inputs]:
            raise UnsupportedError(f"The NNEF model lacks the input {missing[0]!r}.")

    def dtype(self, name: str, otherwise: DType) -> DType:
        """The item type of an input."""
        element = self._declared[name].element if name in self._declared else 0
        return elements.holder(element) if element else otherwise

    def open(self, outputs: Sequence[str]) -> Child:
        """onnxruntime, ready to give these tensors. Raises `ConsumerError`."""
        path = self._source if isinstance(self._source, str | os.PathLike) else None
        folder = str(Path(path).absolute().parent if path else Path.cwd())
        if path and outputs == self._all_outputs() and self._takes_our_inputs():
            return Child("onnxruntime", os.fspath(path), folder)
        return Child("onnxruntime", self._edited(outputs), folder)

    def feed(self, sample: Mapping[str, Array]) -> dict[str, Array]:
        """onnxruntime's inputs, from those of the NNEF model."""
        typed = {name: x.astype(self.dtype(name, x.dtype)) for name, x in sample.items()}
        return typed | self.pinned

    def _all_outputs(self) -> list[str]:
        return [y.name for y in self.graph.outputs]

    def _matched(self, end: str, names: list[str], declared: list[str]) -> list[str]:
        """By name, or by position for a converter that has renamed them."""
        made = (name for node in self.graph.nodes for name in node.outputs)
        if {*self._declared, *self.graph.initializers, *made}.issuperset(names):
            return names
        if len(names) == len(declared):
            return declared
        raise UnsupportedError(
            f"The NNEF model has the {end}s {names}, and the ONNX model has {declared}."
        )

    def _pinned(self, name: str, text: str) -> Array:
        try:
            items = np.array(json.loads(text), object)
            guess = np.dtype("f4" if any(isinstance(item, float) for item in items.flat) else "i8")
            return items.astype(self.dtype(name, guess))
        except (ValueError, TypeError, OverflowError, RecursionError):
            raise UsageError(f"the pinned value of {name!r} does not fit {self.name}") from None

    def _takes_our_inputs(self) -> bool:
        free = {name for name in self._declared if name not in self.graph.initializers}
        return free == {*self.inputs, *self.pinned} and all(
            not isinstance(theirs, int) or theirs < 0 or theirs == ours
            for name, type in self.inputs.items()
            for theirs, ours in zip(self._declared[name].shape or (), type.shape, strict=False)
        )

    def _edited(self, outputs: Sequence[str]) -> bytes:
        """The model with other ends, and without the shapes that it declares."""
        import onnx

        if isinstance(self._source, str | os.PathLike):
            model = onnx.load(self._source, "protobuf", load_external_data=False)
        else:
            model = onnx.ModelProto()
            model.CopyFrom(self._source)
        graph = model.graph
        types = self.inputs | {n: TensorType(x.dtype, x.shape) for n, x in self.pinned.items()}
        kept = {id(node) for node in schedule(self.graph, outputs, types)}
        for index in reversed(range(len(graph.node))):
            if id(self.graph.nodes[index]) not in kept:
                del graph.node[index]
        for node in graph.node:  # one result of several may have become an input
            node.output[:] = [f"{name} (cut)" if name in types else name for name in node.output]
        for index in reversed(range(len(graph.initializer))):
            if graph.initializer[index].name in types:
                del graph.initializer[index]
        for field in "input", "output", "value_info":
            graph.ClearField(field)
        model.ir_version = max(model.ir_version, 4)  # from which initializers need not be inputs
        for name, type in types.items():
            element = onnx.helper.np_dtype_to_tensor_dtype(self.dtype(name, type.dtype))
            extents = [n if isinstance(n, int) else None for n in type.shape]
            graph.input.append(onnx.helper.make_tensor_value_info(name, element, extents))
        graph.output.extend(onnx.ValueInfoProto(name=name) for name in outputs)
        return model.SerializeToString()
