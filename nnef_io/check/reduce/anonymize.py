"""Rebuilds an ONNX model with neutral names, random weights and no metadata.

The new model is made from nothing, and only the fields that are named here are copied into it. So
a field that this module does not know, such as a doc string, cannot leak.
"""

from __future__ import annotations

from collections.abc import Iterable, Sequence

import numpy as np
import onnx
from onnx import AttributeProto, numpy_helper

from nnef_io.check.onnx_edits import graphs
from nnef_io.check.reduce.constants import (
    LARGEST_STRUCTURAL,
    PUBLIC_DOMAINS,
    Scrambler,
    index_tensors,
    structural_tensors,
)
from nnef_io.errors import FileError
from nnef_io.weights.tensors import Array

# The attributes whose strings choose a variant of a public operator, and are not the user's text.
_VARIANTS = {
    "activation", "activation_type", "activations", "aggregate_function", "approximate", "auto_pad",
    "case_change_action", "coordinate_transformation_mode", "direction", "equation",
    "keep_aspect_ratio_policy", "kernel_type", "metric", "mode", "nearest_mode", "nodes_modes",
    "norm", "padding_mode", "post_transform", "reduction", "round_mode", "update_rule",
}  # fmt: skip
_FLOAT_SETTINGS = {"activation_alpha", "activation_beta", "scales"}
_LABELS = {
    "cats_int64s", "classlabels_int64s", "classlabels_ints", "default_int64", "int64_vocabulary",
    "keys_int64s", "pool_int64s", "values_int64s",
}  # fmt: skip
_FUNCTION_DOMAIN = "local"


def anonymized(
    model: onnx.ModelProto, seed: int, keeps_round_numbers: bool
) -> tuple[onnx.ModelProto, dict[str, str]]:
    """Return the anonymous model, and the new name of each symbolic dimension."""
    copier = _Copier(model, Scrambler(seed, keeps_round_numbers))
    return copier.model(), copier.symbols


class _Renaming(dict[str, str]):
    """Gives each name a numbered one when it is first looked up. The empty name stays empty."""

    def __init__(self, prefix: str) -> None:
        super().__init__()
        self._prefix = prefix

    def __missing__(self, name: str) -> str:
        return self.setdefault(name, f"{self._prefix}{len(self)}") if name else name


class _Copier:
    def __init__(self, source: onnx.ModelProto, scrambler: Scrambler) -> None:
        self._source, self._scrambler = source, scrambler
        self.symbols, self._tensors, self._strings = map(_Renaming, "dts")
        self._function_names, self._parameters = _Renaming("f"), _Renaming("a")
        self._functions = {(x.domain, x.name, x.overload): x for x in source.functions}
        self._called: list[onnx.FunctionProto] = []
        self._domains = {"", "ai.onnx"}
        nodes = [node for graph in graphs(source.graph) for node in graph.node]
        nodes += [node for function in source.functions for node in function.node]
        self._structural, self._indices = structural_tensors(nodes), index_tensors(nodes)

    def model(self) -> onnx.ModelProto:
        model = onnx.ModelProto(ir_version=self._source.ir_version)
        model.graph.CopyFrom(self._graph(self._source.graph))
        functions = [self._function(function) for function in self._called]  # The list grows.
        model.functions.extend(functions)
        model.opset_import.extend(self._opsets(self._source.opset_import))
        for function, source in zip(model.functions, self._called, strict=True):
            function.opset_import.extend(self._opsets(source.opset_import))
        return model

    def _opsets(self, opsets: Iterable[onnx.OperatorSetIdProto]) -> list[onnx.OperatorSetIdProto]:
        used = {x.domain: x.version for x in opsets if x.domain in self._domains}
        if self._called:
            used[_FUNCTION_DOMAIN] = 1
        return [onnx.helper.make_opsetid(domain, version) for domain, version in used.items()]

    def _names(self, tensors: Iterable[str]) -> list[str]:
        return [self._tensors[name] for name in tensors]

    def _graph(self, source: onnx.GraphProto) -> onnx.GraphProto:
        return onnx.GraphProto(
            name="g",
            input=map(self._value_info, source.input),
            initializer=[self._tensor(x, x.name, is_named=True) for x in source.initializer],
            sparse_initializer=[self._sparse(x, x.values.name) for x in source.sparse_initializer],
            node=map(self._node, source.node),
            output=map(self._value_info, source.output),
        )

    def _function(self, source: onnx.FunctionProto) -> onnx.FunctionProto:
        return onnx.FunctionProto(
            name=self._function_name(source),
            domain=_FUNCTION_DOMAIN,
            input=self._names(source.input),
            output=self._names(source.output),
            attribute=[self._parameters[name] for name in source.attribute],
            attribute_proto=[self._argument(x) for x in source.attribute_proto],
            node=map(self._node, source.node),
        )

    def _function_name(self, function: onnx.FunctionProto) -> str:
        return self._function_names[repr((function.domain, function.name, function.overload))]

    def _node(self, source: onnx.NodeProto) -> onnx.NodeProto:
        node = onnx.NodeProto(input=self._names(source.input), output=self._names(source.output))
        if function := self._functions.get((source.domain, source.op_type, source.overload)):
            if not any(function is called for called in self._called):
                self._called.append(function)
            node.op_type, node.domain = self._function_name(function), _FUNCTION_DOMAIN
            node.attribute.extend(map(self._argument, source.attribute))
        else:
            self._domains.add(source.domain)
            node.op_type, node.domain = source.op_type, source.domain
            node.attribute.extend(self._attribute(x, source) for x in source.attribute)
        return node

    def _argument(self, source: AttributeProto) -> AttributeProto:
        """Copy an attribute of one of the model's own functions, whose name the user chose."""
        attribute = self._attribute(source, onnx.NodeProto(domain=_FUNCTION_DOMAIN))
        attribute.name = self._parameters[source.name]
        return attribute

    def _attribute(self, source: AttributeProto, node: onnx.NodeProto) -> AttributeProto:
        name, is_public = source.name, node.domain in PUBLIC_DOMAINS
        new = AttributeProto(name=name, type=source.type)
        if source.ref_attr_name:
            new.ref_attr_name = self._parameters[source.ref_attr_name]
            return new
        result = node.output[0] if node.output else ""
        if source.HasField("f"):
            (new.f,) = self._floats([source.f], name, node)
        if source.HasField("i"):
            (new.i,) = self._ints([source.i], name, node)
        new.floats.extend(self._floats(source.floats, name, node))
        new.ints.extend(self._ints(source.ints, name, node))
        is_variant = is_public and name in _VARIANTS
        if source.HasField("s"):
            new.s = source.s if is_variant else self._string(source.s)
        new.strings.extend(source.strings if is_variant else map(self._string, source.strings))
        if source.HasField("t"):
            new.t.CopyFrom(self._tensor(source.t, result, is_kept=is_variant))
        new.tensors.extend(self._tensor(x, result) for x in source.tensors)
        if source.HasField("sparse_tensor"):
            new.sparse_tensor.CopyFrom(self._sparse(source.sparse_tensor, result))
        if source.HasField("g"):
            new.g.CopyFrom(self._graph(source.g))
        if source.HasField("tp"):
            new.tp.CopyFrom(self._type(source.tp))
        return new

    def _string(self, text: bytes) -> bytes:
        return self._strings[text.hex()].encode()

    def _floats(self, values: Sequence[float], name: str, node: onnx.NodeProto) -> list[float]:
        """Return what replaces a float attribute. A public operator's epsilon or alpha stays."""
        if node.op_type == "Constant" and node.output:
            return self._values(np.array(values, np.float32), node.output[0]).tolist()
        is_neural = node.domain in PUBLIC_DOMAINS and node.domain != "ai.onnx.ml"
        if is_neural and (name in _FLOAT_SETTINGS or len(values) == 1):
            return list(values)
        new = self._scrambler.weights(np.array(values, np.float32)).tolist()
        return [*new[:2], *values[2:]] if name == "kernel_params" else new  # The third is a degree.

    def _ints(self, values: Sequence[int], name: str, node: onnx.NodeProto) -> list[int]:
        """Return what replaces an integer attribute. Axes, sizes and the like stay."""
        array = np.array(values, np.int64)
        if node.op_type == "Constant" and node.output:
            return self._values(array, node.output[0]).tolist()
        if name in _LABELS:
            return np.unique(array, return_inverse=True)[1].tolist()
        if name == "nodes_featureids":
            return self._scrambler.indices(array).tolist()
        is_small = max(map(abs, [len(values), *values])) <= LARGEST_STRUCTURAL
        if node.domain in PUBLIC_DOMAINS or is_small:
            return list(values)
        return self._scrambler.weights(array).tolist()

    def _values(self, values: Array, tensor: str) -> Array:
        """Return what replaces the values of a constant, going by how the model uses it."""
        if tensor in self._structural and values.size <= LARGEST_STRUCTURAL:
            return values
        if tensor in self._indices and values.dtype.kind == "i":
            return self._scrambler.indices(values)
        return self._scrambler.weights(values)

    def _tensor(
        self, source: onnx.TensorProto, tensor: str, is_named: bool = False, is_kept: bool = False
    ) -> onnx.TensorProto:
        name = self._tensors[tensor] if is_named else ""
        if source.data_type == onnx.TensorProto.STRING:
            texts = map(self._string, source.string_data)
            return onnx.TensorProto(
                name=name, data_type=source.data_type, dims=source.dims, string_data=texts
            )
        try:
            values = numpy_helper.to_array(source)
        except (ValueError, TypeError, KeyError) as error:
            raise FileError(f"the tensor {tensor!r} is damaged: {error}") from None
        return numpy_helper.from_array(values if is_kept else self._values(values, tensor), name)

    def _sparse(self, source: onnx.SparseTensorProto, tensor: str) -> onnx.SparseTensorProto:
        values = self._tensor(source.values, tensor, is_named=True)
        indices = numpy_helper.from_array(np.arange(np.prod(values.dims), dtype=np.int64))
        return onnx.SparseTensorProto(values=values, indices=indices, dims=source.dims)

    def _value_info(self, source: onnx.ValueInfoProto) -> onnx.ValueInfoProto:
        type = self._type(source.type) if source.HasField("type") else None
        return onnx.ValueInfoProto(name=self._tensors[source.name], type=type)

    def _type(self, source: onnx.TypeProto) -> onnx.TypeProto:
        helper = onnx.helper
        if source.HasField("sequence_type"):
            return helper.make_sequence_type_proto(self._type(source.sequence_type.elem_type))
        if source.HasField("optional_type"):
            return helper.make_optional_type_proto(self._type(source.optional_type.elem_type))
        if source.HasField("map_type"):
            values = self._type(source.map_type.value_type)
            return helper.make_map_type_proto(source.map_type.key_type, values)
        tensor, shape = source.tensor_type, None
        if tensor.HasField("shape"):
            shape = [
                dim.dim_value if dim.HasField("dim_value") else self.symbols[dim.dim_param] or None
                for dim in tensor.shape.dim
            ]
        return helper.make_tensor_type_proto(tensor.elem_type, shape)
