"""Parses the messages of an ONNX file into named tuples.

Not using the onnx package for this avoids its import and a copy of every weight.
"""

from __future__ import annotations

import struct
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from nnef_io.frontends.onnx.protobuf import keys
from nnef_io.frontends.onnx.protobuf.wire import (
    MalformedError,
    Payload,
    by_key,
    fields,
    merged,
    text,
    varints,
    whole,
)

_DEEPEST = 48


class Tensor(NamedTuple):
    """A TensorProto whose data is not decoded. `stored` holds each data field's chunks by name."""

    name: str
    element: int
    shape: list[int]
    stored: dict[str, list[Payload | int]]
    external: dict[str, str] | None


class SparseTensor(NamedTuple):
    values: Tensor
    indices: Tensor | None
    shape: list[int]


class ValueInfo(NamedTuple):
    """A declared type. `shape` has numbers, names and "" for unknown, or is None if absent."""

    name: str
    kind: str
    element: int
    shape: list[int | str] | None


class Attribute(NamedTuple):
    """A node's attribute. In a function, `reference` can name the call's attribute to use."""

    value: Any
    reference: str
    encoded: Payload


class NodeMessage(NamedTuple):
    name: str
    operator: str
    domain: str
    overload: str
    inputs: list[str]
    outputs: list[str]
    attributes: dict[str, Attribute]


class GraphMessage(NamedTuple):
    name: str
    nodes: list[NodeMessage]
    initializers: dict[str, Tensor | SparseTensor]
    inputs: list[ValueInfo]
    outputs: list[ValueInfo]
    declared: list[Payload]  # the value_info, which is seldom needed


class Function(NamedTuple):
    key: tuple[str, str, str]  # domain, name and overload
    body: GraphMessage
    defaults: dict[str, Attribute | None]
    opsets: dict[str, int]


class ModelMessage(NamedTuple):
    graph: GraphMessage
    opsets: dict[str, int]
    functions: dict[tuple[str, str, str], Function]
    metadata: dict[str, str]


def read_model(message: Payload) -> ModelMessage:
    parts = by_key(message)
    if not parts[keys.ModelProto.GRAPH]:
        raise MalformedError("it holds no graph")
    functions = map(read_function, parts[keys.ModelProto.FUNCTIONS])
    return ModelMessage(
        _graph(parts[keys.ModelProto.GRAPH], 0),
        dict(map(_opset, parts[keys.ModelProto.OPSET_IMPORT])),
        {function.key: function for function in functions},
        dict(map(_entry, parts[keys.ModelProto.METADATA_PROPS])),
    )


def read_function(message: Payload) -> Function:
    parts, proto = by_key(message), keys.FunctionProto
    domain, name, overload = (
        _last_text(parts[key]) for key in (proto.DOMAIN, proto.NAME, proto.OVERLOAD)
    )
    inputs, outputs = (
        [ValueInfo(text(x), "tensor", 0, None) for x in parts[key]]
        for key in (proto.INPUT, proto.OUTPUT)
    )
    body = GraphMessage(
        name, [_node(node, 0) for node in parts[proto.NODE]], {}, inputs, outputs, []
    )
    defaults: dict[str, Attribute | None] = dict.fromkeys(map(text, parts[proto.ATTRIBUTE]))
    defaults.update(map(read_attribute, parts[proto.ATTRIBUTE_PROTO]))
    opsets = dict(map(_opset, parts[proto.OPSET_IMPORT]))
    return Function((_domain(domain), name, overload), body, defaults, opsets)


def _graph(pieces: Sequence[Payload], depth: int) -> GraphMessage:
    if depth > _DEEPEST:
        raise MalformedError(f"its graphs nest more than {_DEEPEST} deep")
    graph = GraphMessage("", [], {}, [], [], [])
    for key, value in merged(pieces):
        if key == keys.GraphProto.NODE:
            graph.nodes.append(_node(value, depth))
        elif key == keys.GraphProto.INITIALIZER:
            tensor = _tensor([value])
            graph.initializers[tensor.name] = tensor
        elif key == keys.GraphProto.VALUE_INFO:
            graph.declared.append(value)
        elif key == keys.GraphProto.INPUT:
            graph.inputs.append(read_value_info(value))
        elif key == keys.GraphProto.OUTPUT:
            graph.outputs.append(read_value_info(value))
        elif key == keys.GraphProto.SPARSE_INITIALIZER:
            sparse = _sparse([value])
            graph.initializers[sparse.values.name] = sparse
        elif key == keys.GraphProto.NAME:
            graph = graph._replace(name=text(value))
    return graph


def _node(message: Payload, depth: int) -> NodeMessage:
    name = operator = domain = overload = ""
    inputs, outputs, attributes = [], [], {}
    for key, value in fields(message):
        if key == keys.NodeProto.INPUT:
            inputs.append(text(value))
        elif key == keys.NodeProto.OUTPUT:
            outputs.append(text(value))
        elif key == keys.NodeProto.NAME:
            name = text(value)
        elif key == keys.NodeProto.OP_TYPE:
            operator = text(value)
        elif key == keys.NodeProto.ATTRIBUTE:
            label, attribute = read_attribute(value, depth)
            attributes[label] = attribute
        elif key == keys.NodeProto.DOMAIN:
            domain = _domain(text(value))
        elif key == keys.NodeProto.OVERLOAD:
            overload = text(value)
    return NodeMessage(name, operator, domain, overload, inputs, outputs, attributes)


def read_attribute(message: Payload, depth: int = 0) -> tuple[str, Attribute]:
    """Parse an AttributeProto. A missing scalar is 0 or "", since proto3 writers omit those."""
    name = reference = ""
    kind = implied = 0
    values: dict[int, list[Any]] = {}
    for key, value in fields(message):
        if key == keys.AttributeProto.NAME:
            name = text(value)
        elif key == keys.AttributeProto.TYPE:
            kind = value
        elif key == keys.AttributeProto.REF_ATTR_NAME:
            reference = text(value)
        elif key in _ATTRIBUTE_KEYS:
            implied, decode = _ATTRIBUTE_KEYS[key]
            values.setdefault(implied, []).extend(decode(value))
    kind = kind or implied
    value = values.get(kind, [])
    if kind in _ZEROS:
        value = value[-1] if value else _ZEROS[kind]
    elif value and kind == _GRAPH:
        value = _graph(value, depth + 1)
    elif value and kind in (_TENSOR, _SPARSE):
        value = _tensor(value) if kind == _TENSOR else _sparse(value)
    return name, Attribute(value, reference, message)


def _floats(payload: Payload) -> tuple[float, ...]:
    data = whole(payload)
    if len(data) % 4:
        raise MalformedError("a list of floats is cut short")
    return struct.unpack(f"<{len(data) // 4}f", data)


_FLOAT, _INT, _STRING, _TENSOR, _GRAPH, _FLOATS, _INTS, _STRINGS, _TENSORS, _, _SPARSE = range(
    1, 12
)
_ZEROS = {_FLOAT: 0.0, _INT: 0, _STRING: ""}
_ATTRIBUTE_KEYS: dict[int, tuple[int, Callable[[Any], Sequence[Any]]]] = {
    keys.AttributeProto.F: (_FLOAT, _floats),
    keys.AttributeProto.I: (_INT, lambda x: [x]),
    keys.AttributeProto.S: (_STRING, lambda x: [text(x)]),
    keys.AttributeProto.T: (_TENSOR, lambda x: [x]),
    keys.AttributeProto.G: (_GRAPH, lambda x: [x]),
    keys.AttributeProto.FLOATS: (_FLOATS, _floats),
    keys.AttributeProto.PACKED_FLOATS: (_FLOATS, _floats),
    keys.AttributeProto.INTS: (_INTS, lambda x: [x]),
    keys.AttributeProto.PACKED_INTS: (_INTS, lambda x: varints(x).tolist()),
    keys.AttributeProto.STRINGS: (_STRINGS, lambda x: [text(x)]),
    keys.AttributeProto.TENSORS: (_TENSORS, lambda x: [_tensor([x])]),
    keys.AttributeProto.SPARSE_TENSOR: (_SPARSE, lambda x: [x]),
}


def _tensor(pieces: Sequence[Payload]) -> Tensor:
    name, element, is_external = "", 0, False
    shape: list[int] = []
    stored: dict[str, list[Payload | int]] = {}
    place: dict[str, str] = {}
    for key, value in merged(pieces):
        if key == keys.TensorProto.DIMS:
            shape.append(value)
        elif key == keys.TensorProto.DATA_TYPE:
            element = value
        elif key == keys.TensorProto.NAME:
            name = text(value)
        elif key == keys.TensorProto.RAW_DATA:
            stored["raw_data"] = [value]
        elif key in _DATA_FIELDS:
            stored.setdefault(_DATA_FIELDS[key], []).append(value)
        elif key == keys.TensorProto.PACKED_DIMS:
            shape += varints(value).tolist()
        elif key == keys.TensorProto.EXTERNAL_DATA:
            place.update([_entry(value)])
        elif key == keys.TensorProto.DATA_LOCATION:
            is_external = value == 1
    return Tensor(name, element, shape, stored, place if is_external else None)


_DATA_FIELDS = {
    keys.TensorProto.FLOAT_DATA: "float_data",
    keys.TensorProto.PACKED_FLOAT_DATA: "float_data",
    keys.TensorProto.INT32_DATA: "int32_data",
    keys.TensorProto.PACKED_INT32_DATA: "int32_data",
    keys.TensorProto.STRING_DATA: "string_data",
    keys.TensorProto.INT64_DATA: "int64_data",
    keys.TensorProto.PACKED_INT64_DATA: "int64_data",
    keys.TensorProto.DOUBLE_DATA: "double_data",
    keys.TensorProto.PACKED_DOUBLE_DATA: "double_data",
    keys.TensorProto.UINT64_DATA: "uint64_data",
    keys.TensorProto.PACKED_UINT64_DATA: "uint64_data",
}


def strings(tensor: Tensor) -> list[str]:
    return [text(x) for x in tensor.stored.get("string_data", ()) if not isinstance(x, int)]


def _sparse(pieces: Sequence[Payload]) -> SparseTensor:
    parts = by_key(*pieces)
    values, indices = parts[keys.SparseTensorProto.VALUES], parts[keys.SparseTensorProto.INDICES]
    if not values:
        raise MalformedError("a sparse tensor lacks its values")
    shape = parts[keys.SparseTensorProto.DIMS] + [
        n for x in parts[keys.SparseTensorProto.PACKED_DIMS] for n in varints(x).tolist()
    ]
    return SparseTensor(_tensor(values), _tensor(indices) if indices else None, shape)


def read_value_info(message: Payload) -> ValueInfo:
    info = by_key(message)
    name = _last_text(info[keys.ValueInfoProto.NAME])
    type = by_key(*info[keys.ValueInfoProto.TYPE])
    if keys.TypeProto.OPTIONAL_TYPE in type:  # an optional input is one that is always given
        optional = by_key(*type[keys.TypeProto.OPTIONAL_TYPE])
        type = by_key(*optional[keys.OptionalTypeProto.ELEM_TYPE])
    for key, kind in _OTHER_KINDS.items():
        if key in type:
            return ValueInfo(name, kind, 0, None)
    tensor = by_key(*type[keys.TypeProto.TENSOR_TYPE])
    pieces = tensor[keys.TensorTypeProto.SHAPE]
    shape = [*map(_dimension, by_key(*pieces)[keys.TensorShapeProto.DIM])] if pieces else None
    return ValueInfo(name, "tensor", [0, *tensor[keys.TensorTypeProto.ELEM_TYPE]][-1], shape)


_OTHER_KINDS = {
    keys.TypeProto.SEQUENCE_TYPE: "sequence",
    keys.TypeProto.MAP_TYPE: "map",
    keys.TypeProto.SPARSE_TENSOR_TYPE: "sparse tensor",
}


def _dimension(message: Payload) -> int | str:
    given = [
        value
        for key, value in fields(message)
        if key in (keys.DimensionProto.DIM_VALUE, keys.DimensionProto.DIM_PARAM)
    ]
    return given[-1] if given and isinstance(given[-1], int) else _last_text(given)


def _last_text(values: Sequence[Payload]) -> str:
    return text(values[-1]) if values else ""


def _entry(message: Payload) -> tuple[str, str]:
    entry, proto = by_key(message), keys.StringStringEntryProto
    return _last_text(entry[proto.KEY]), _last_text(entry[proto.VALUE])


def _opset(message: Payload) -> tuple[str, int]:
    entry = by_key(message)
    versions = entry[keys.OperatorSetIdProto.VERSION] or [1]
    return _domain(_last_text(entry[keys.OperatorSetIdProto.DOMAIN])), versions[-1]


def _domain(name: str) -> str:
    return "" if name == "ai.onnx" else name
