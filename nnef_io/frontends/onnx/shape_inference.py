"""Infers the dtype and the symbolic shape of every tensor of an ONNX model."""

from __future__ import annotations

import contextlib
import os
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from nnef_io.container.atomic import atomic_file
from nnef_io.container.sniff import ONNX
from nnef_io.errors import ConversionError, FileError, GraphError, LimitError, UnsupportedError
from nnef_io.frontends.onnx import elements, schemas
from nnef_io.frontends.onnx.context import Held
from nnef_io.frontends.onnx.importer import bind_inputs
from nnef_io.frontends.onnx.protobuf import messages
from nnef_io.frontends.onnx.protobuf.wire import MalformedError
from nnef_io.frontends.onnx.scope import POISON, Scope
from nnef_io.frontends.onnx.source import OpenedOnnx, open_source
from nnef_io.frontends.onnx.specs import Specs
from nnef_io.frontends.onnx.translate import Translator
from nnef_io.ir import dims
from nnef_io.ir.graph import Value
from nnef_io.ir.types import TensorType

if TYPE_CHECKING:
    import onnx

    from nnef_io.frontends.onnx.source import OnnxSource


class _Survey(Translator):
    """Lowers every node to record its results' types, with placeholders where a node fails."""

    def __init__(self, source: OpenedOnnx) -> None:
        super().__init__(source)
        self.found: dict[int, dict[str, Value]] = {}  # by the identity of the graph
        self.varied: set[tuple[int, str]] = set()  # tensors whose rank differs between lowerings
        self._input_symbols: set[str] = set()
        self._declared: dict[int, dict[str, messages.ValueInfo]] = {}

    def lower(self, scope: Scope, wanted: Sequence[str], given: Any = ()) -> list[Any]:
        made = [x for node in scope.graph.nodes for x in node.outputs if x and scope.keeps_names]
        return super().lower(scope, [*wanted, *made], given)[: len(wanted)]

    def define(self, scope: Scope, name: str, held: Held) -> None:
        super().define(scope, name, held)
        if not isinstance(held, Value) or not scope.keeps_names:
            return
        seen = self.found.setdefault(id(scope.graph), {})
        first = seen.setdefault(name, held)
        if first.rank != held.rank:
            self.varied.add((id(scope.graph), name))
        elif first.shape != held.shape:  # the steps of an unrolled loop differ
            pairs = zip(first.shape, held.shape, strict=True)
            shape = (a if a == b else self.b.new_symbol("size") for a, b in pairs)
            seen[name] = self.b.input(held.type.with_shape(shape))

    def give_up(self, node: messages.NodeMessage, scope: Scope, inputs: Sequence[Any]) -> None:
        """Give a failed node's outputs the types that onnx infers, or that the file declares."""
        graph, inferred = scope.graph, {}
        if POISON not in inputs and len(inputs) == len(node.inputs):
            attributes, opset = scope.resolve(node.attributes), scope.opsets.get(node.domain, 1)
            inferred = schemas.inferred_outputs(node, attributes, opset, self.described(inputs))
        if id(graph) not in self._declared:
            infos = *map(messages.read_value_info, graph.declared), *graph.outputs
            self._declared[id(graph)] = {x.name: x for x in infos}
        known = {str(n): n for x in inputs if isinstance(x, Value) for n in x.shape}
        known |= {name: dims.symbol(name) for name in self._input_symbols}
        for name in node.outputs:
            claims = inferred.get(name), self._declared[id(graph)].get(name)
            info = next((x for x in claims if x and x.shape is not None), None)
            if name and name not in scope.values and info and info.shape is not None:
                shape = [self._dimension(size, known) for size in info.shape]
                with contextlib.suppress(UnsupportedError):
                    type = TensorType(elements.holder(info.element), tuple(shape))
                    self.define(scope, name, self.b.as_element(self.b.input(type), info.element))
        super().give_up(node, scope, inputs)

    def _dimension(self, size: int | str, known: Mapping[str, dims.Dim]) -> dims.Dim:
        if isinstance(size, int) and size >= 0:
            return size
        return known.get(str(size)) or self.b.new_symbol("size")

    def survey(self, inputs: Specs | None, symbols: Mapping[str, int] | None) -> None:
        try:
            scope, _ = bind_inputs(self, inputs, symbols or {}, tolerant=True)
            self._input_symbols = set(self.b.symbol_names)
            given = {name: x for name, x in scope.values.items() if isinstance(x, Value)}
            self.found[id(scope.graph)] = given
            self.lower(scope, [], set(scope.values))
        except (GraphError, UnsupportedError, MalformedError) as error:
            raise ConversionError(f"{self.source.name}: {error}") from None

    def value(self, graph: messages.GraphMessage, name: str) -> Value | None:
        return None if (id(graph), name) in self.varied else self.found.get(id(graph), {}).get(name)


def infer_shapes(
    source: OnnxSource, inputs: Specs | None = None, symbols: Mapping[str, int] | None = None
) -> dict[str, TensorType | None]:
    """Return the type of each tensor of an ONNX model, by name, or None where it is unknown.

    Dimensions are expressions of the inputs' symbols; a size that depends on data is a symbol of
    its own. A subgraph's tensors follow its node, and a name that is used again gets a number.
    `inputs` and `symbols` are as for `convert`.
    """
    survey = _Survey(open_source(source))
    survey.survey(inputs, symbols)
    return _types(survey)


def _types(survey: _Survey) -> dict[str, TensorType | None]:
    types: dict[str, TensorType | None] = {}
    uses: dict[str, int] = {}
    for graph, name in _tensors(survey.source.model.graph):
        value, uses[name] = survey.value(graph, name), uses.get(name, 0) + 1
        key = name if uses[name] == 1 else f"{name} ({uses[name]})"
        types[key] = None if value is None else value.type
    return types


def _tensors(graph: messages.GraphMessage) -> Iterator[tuple[messages.GraphMessage, str]]:
    yield from ((graph, x.name) for x in graph.inputs if x.name not in graph.initializers)
    for node in graph.nodes:
        yield from ((graph, name) for name in node.outputs if name)
        for attribute in node.attributes.values():
            if isinstance(attribute.value, messages.GraphMessage):
                yield from _tensors(attribute.value)


def annotate_shapes(
    source: OnnxSource,
    destination: str | os.PathLike[str],
    inputs: Specs | None = None,
    symbols: Mapping[str, int] | None = None,
) -> dict[str, TensorType | None]:
    """Write an ONNX model whose declared shapes are those of `infer_shapes`, and return them.

    External data is not copied, so such a model must be written into its own folder. It may
    replace its source.
    """
    opened = open_source(source)
    survey = _Survey(opened)
    survey.survey(inputs, symbols)
    data = opened.data_paths()
    if data and Path(opened.name).parent.resolve() != Path(destination).parent.resolve():
        raise FileError(
            f"{destination}: the model has external data; write it beside {opened.name}"
        )
    model = opened.proto()
    _annotate(model.graph, opened.model.graph, survey)
    with atomic_file(destination, ONNX, data) as file:
        file.write(model.SerializeToString())
    return _types(survey)


def _annotate(message: onnx.GraphProto, graph: messages.GraphMessage, survey: _Survey) -> None:
    from onnx.helper import make_tensor_type_proto

    interface = {x.name for x in (*graph.inputs, *graph.outputs)}
    del message.value_info[:]
    for node, scanned in zip(message.node, graph.nodes, strict=True):
        for name in scanned.outputs:
            if name not in interface and survey.value(graph, name):
                message.value_info.add(name=name)
        for attribute in node.attribute:
            inner = scanned.attributes.get(attribute.name)
            if attribute.HasField("g") and inner and isinstance(inner.value, messages.GraphMessage):
                _annotate(attribute.g, inner.value, survey)
    for info in *message.input, *message.value_info, *message.output:
        if (value := survey.value(graph, info.name)) and not info.type.HasField("optional_type"):
            ((element, shape),) = filter(None, survey.described([value]))
            if any(isinstance(size, int) and size >= 2**63 for size in shape):
                raise LimitError(
                    f"{survey.source.name}: the tensor {info.name!r} is {value.type}, and ONNX"
                    " cannot hold a size beyond 64 bits"
                )
            info.type.CopyFrom(make_tensor_type_proto(element, shape))
