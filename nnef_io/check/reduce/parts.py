"""Cuts parts out of an ONNX model, each of which is a valid model by itself."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Sequence
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING

import onnx
from onnx.external_data_helper import load_external_data_for_model

from nnef_io.check.onnx_edits import graphs, normalize_paths
from nnef_io.check.reduce.failure import Settings
from nnef_io.errors import FileError, GraphError, NnefError
from nnef_io.frontends.onnx import elements
from nnef_io.frontends.onnx.importer import tensors_named
from nnef_io.frontends.onnx.protobuf import messages
from nnef_io.frontends.onnx.schedule import label, reads, schedule
from nnef_io.frontends.onnx.shape_inference import infer_shapes
from nnef_io.frontends.onnx.source import open_source
from nnef_io.frontends.onnx.specs import assign
from nnef_io.ir import dims
from nnef_io.ir.types import TensorType

if TYPE_CHECKING:
    from nnef_io.frontends.onnx.source import OnnxSource

# A valid model declares a type for each output, even after an operator that nobody knows.
_UNKNOWN_TYPE = onnx.helper.make_tensor_type_proto(onnx.TensorProto.FLOAT, [None])


class Parts:
    """Builds a model from some of another's nodes, which are given by position.

    The search chooses only among the `data_nodes`, which compute on the values of the inputs. The
    nodes that compute constants and shapes for them are always included.
    """

    def __init__(self, source: OnnxSource, settings: Settings) -> None:
        opened = open_source(source)
        graph = self._graph = opened.model.graph
        self._model, self._name = opened.proto(), opened.name
        normalize_paths(self._model)
        self._types = _tensor_types(source, self._model, settings)
        self._pinned = self._pinned_inputs(settings.inputs)
        cuts = tensors_named(graph, settings.input_nodes, "input_nodes")
        self._outputs = tensors_named(graph, settings.output_nodes, "output_nodes")
        self._outputs = self._outputs or [y.name for y in graph.outputs]
        positions = {id(node): i for i, node in enumerate(graph.nodes)}
        try:
            self.nodes = [positions[id(node)] for node in schedule(graph, self._outputs, cuts)]
        except GraphError as error:
            raise FileError(f"{opened.name}: {error}") from None
        self._reads = {i: reads(graph.nodes[i]) for i in self.nodes}
        self._makers = {name: i for i in self.nodes for name in graph.nodes[i].outputs if name}
        self._users: dict[str, list[int]] = defaultdict(list)
        constants = {*graph.initializers, *self._pinned}
        data = {x.name for x in graph.inputs if x.name not in constants}.union(cuts)
        self.data_nodes: list[int] = []
        for i in self.nodes:
            for name in self._reads[i]:
                self._users[name].append(i)
            node = graph.nodes[i]
            if node.operator not in ("Shape", "Size") and not data.isdisjoint(self._reads[i]):
                data.update(node.outputs)
                self.data_nodes.append(i)
        self._data = data

    def position_of(self, name: str) -> int | None:
        """Find the node that messages call `name`, or the node whose subgraph holds it."""
        return next((i for i in self.nodes if name in _labels(self._graph.nodes[i])), None)

    def neighbours(self, nodes: Iterable[int]) -> set[int]:
        """Return the nodes that make an operand of these nodes, or use one of their results."""
        found: set[int] = set()
        for i in nodes:
            found.update(self._makers[name] for name in self._reads[i] if name in self._makers)
            found.update(user for y in self._graph.nodes[i].outputs for user in self._users[y])
        return found

    def build(self, chosen: Collection[int]) -> onnx.ModelProto | None:
        """Return the model of these nodes, or None if the type of one of its inputs is unknown."""
        kept = self._with_helpers(chosen)
        needed = dict.fromkeys(name for i in kept for name in self._reads[i])
        made = [name for i in kept for name in self._graph.nodes[i].outputs if name]
        is_used = {name for name in made if self._users[name] and name not in needed}
        outputs = [name for name in made if name in self._outputs or name in is_used]
        whole, model = self._model.graph, onnx.ModelProto()
        model.ir_version = max(self._model.ir_version, 4)  # Initializers need not be inputs then.
        model.opset_import.extend(self._model.opset_import)
        model.functions.extend(self._model.functions)
        graph = model.graph
        graph.node.extend(whole.node[i] for i in kept)
        stored = {x.name: x for x in whole.initializer} | self._pinned
        graph.initializer.extend(x for name, x in stored.items() if name in needed)
        sparse = (x for x in whole.sparse_initializer if x.values.name in needed)
        graph.sparse_initializer.extend(sparse)
        defined = {*made, *stored, *self._graph.initializers}
        for name in (name for name in needed if name not in defined):
            if name not in self._types:
                return None
            graph.input.add(name=name, type=self._types[name])
        for name in outputs:
            graph.output.add(name=name, type=self._types.get(name, _UNKNOWN_TYPE))
        try:
            load_external_data_for_model(model, str(Path(self._name).parent))
        except (OSError, ValueError, onnx.checker.ValidationError) as error:
            raise FileError(f"{self._name}: its external data cannot be read: {error}") from None
        return model

    def _with_helpers(self, chosen: Collection[int]) -> list[int]:
        """Add the nodes that compute constants and shapes for the chosen ones, and sort them."""
        kept = set(chosen)
        for i in reversed(self.nodes):
            if i in kept:
                helpers = (name for name in self._reads[i] if name not in self._data)
                kept.update(self._makers[name] for name in helpers if name in self._makers)
        return [i for i in self.nodes if i in kept]

    def _pinned_inputs(self, specs: Sequence[str]) -> dict[str, onnx.TensorProto]:
        """Return an initializer for each input whose value the user has pinned."""
        graph, pinned = self._graph, {}
        free = [x.name for x in graph.inputs if x.name not in graph.initializers]
        made = [name for node in graph.nodes for name in node.outputs]
        for name, spec in assign(specs, free, [*graph.initializers, *made]).items():
            if spec.values is not None and name in self._types:
                type = self._types[name].tensor_type
                shape = [dim.dim_value for dim in type.shape.dim]
                values = spec.pinned(elements.holder(type.elem_type), shape)
                pinned[name] = onnx.numpy_helper.from_array(values, name)
        return pinned


def _labels(node: messages.NodeMessage) -> Iterator[str]:
    yield label(node)
    for attribute in node.attributes.values():
        if isinstance(attribute.value, messages.GraphMessage):
            for inner in attribute.value.nodes:
                yield from _labels(inner)


def _tensor_types(
    source: OnnxSource, model: onnx.ModelProto, settings: Settings
) -> dict[str, onnx.TypeProto]:
    """Return the type of each tensor: the converter's where it knows one, or else onnx's."""
    graph = model.graph
    with suppress(Exception):  # onnx has many errors for a model that it finds invalid.
        graph = onnx.shape_inference.infer_shapes(model).graph
    declared = (*graph.value_info, *graph.output, *graph.input)
    types = {x.name: x.type for x in declared if x.type.WhichOneof("value")}
    inferred: dict[str, TensorType | None] = {}
    with suppress(NnefError):
        inferred = infer_shapes(source, settings.inputs, settings.symbols)
    inner = {x.name for sub in list(graphs(graph))[:-1] for x in sub.input}
    for name, type in inferred.items():
        if type is None or name in inner:
            continue
        element = onnx.helper.np_dtype_to_tensor_dtype(type.dtype)
        own = types[name].tensor_type.elem_type if name in types else element
        if own == elements.STRING or own in elements.NARROW:  # The converter uses other dtypes.
            element = own
        shape = [dim if isinstance(dim, int) else _symbol_for(dim) for dim in type.shape]
        types[name] = onnx.helper.make_tensor_type_proto(element, shape)
    return types


def _symbol_for(dim: dims.Expr) -> str:
    """Name a dimension. An expression becomes a symbol of its own, which equal ones share."""
    if isinstance(dim.atom, dims.Symbol):
        return dim.atom.name
    return "size_" + str(dim).encode().hex()
