"""The messages of an ONNX file, as light records.

Reading them here, and not with the onnx package, spares its import and a copy of every weight.
"""

from __future__ import annotations

import struct
from typing import Any, NamedTuple

from nnef_io.frontends.onnx.protobuf.wire import (
    MalformedError,
    Payload,
    fields,
    text,
    varints,
    whole,
)

_DEEPEST = 48
_V, _F64, _S, _F32 = 0, 1, 2, 5  # the wire types: varint, eight bytes, sized, four bytes


class Tensor(NamedTuple):
    """`stored` holds the pieces of each data field, by field number."""

    name: str
    element: int
    shape: list[int]
    stored: dict[int, list[Payload | int]]
    external: dict[str, str] | None


class SparseTensor(NamedTuple):
    values: Tensor
    indices: Tensor
    shape: list[int]


class ValueInfo(NamedTuple):
    """An extent is a number or a name, which may be empty. `shape` is None for an unknown rank."""

    name: str
    kind: str
    element: int
    shape: list[int | str] | None


class Attribute(NamedTuple):
    """In a function's body, `reference` names the caller's attribute that gives the value."""

    value: Any
    reference: str
    encoded: Payload


class Node(NamedTuple):
    name: str
    operator: str
    domain: str
    overload: str
    inputs: list[str]
    outputs: list[str]
    attributes: dict[str, Attribute]


class Graph(NamedTuple):
    name: str
    nodes: list[Node]
    initializers: dict[str, Tensor | SparseTensor]
    inputs: list[ValueInfo]
    outputs: list[ValueInfo]
    declared: list[Payload]  # the value_info, which is seldom needed


class Function(NamedTuple):
    key: tuple[str, str, str]  # domain, name and overload
    body: Graph
    defaults: dict[str, Attribute | None]
    opsets: dict[str, int]


class Model(NamedTuple):
    graph: Graph
    opsets: dict[str, int]
    functions: dict[tuple[str, str, str], Function]
    metadata: dict[str, str]


def read_model(message: Payload) -> Model:
    graph, opsets, functions, metadata = None, {}, {}, {}
    for key, value in fields(message):
        if key == 7 << 3 | _S:
            graph = _graph(value, 0)
        elif key == 8 << 3 | _S:
            opsets.update(_opset(value))
        elif key == 14 << 3 | _S:
            metadata.update(_entry(value))
        elif key == 25 << 3 | _S:
            function = read_function(value)
            functions[function.key] = function
    if graph is None:
        raise MalformedError("it holds no graph")
    return Model(graph, opsets, functions, metadata)


def read_function(message: Payload) -> Function:
    parts: dict[int, list[Payload]] = {number: [] for number in range(16)}
    for key, value in fields(message):
        if key & 7 == _S and key >> 3 in parts:
            parts[key >> 3].append(value)
    name, domain, overload = ("".join(map(text, parts[number])) for number in (1, 10, 13))
    inputs, outputs = ([ValueInfo(text(x), "tensor", 0, None) for x in parts[n]] for n in (4, 5))
    body = Graph(name, [_node(node, 0) for node in parts[7]], {}, inputs, outputs, [])
    defaults: dict[str, Attribute | None] = dict.fromkeys(map(text, parts[6]))
    defaults.update(map(read_attribute, parts[11]))
    opsets = dict(pair for entry in parts[9] for pair in _opset(entry).items())
    return Function((_domain(domain), name, overload), body, defaults, opsets)


def _graph(message: Payload, depth: int) -> Graph:
    if depth > _DEEPEST:
        raise MalformedError(f"its graphs nest more than {_DEEPEST} deep")
    graph = Graph("", [], {}, [], [], [])
    for key, value in fields(message):
        if key == 1 << 3 | _S:
            graph.nodes.append(_node(value, depth))
        elif key == 5 << 3 | _S:
            tensor = _tensor(value)
            graph.initializers[tensor.name] = tensor
        elif key == 13 << 3 | _S:
            graph.declared.append(value)
        elif key == 11 << 3 | _S:
            graph.inputs.append(read_value_info(value))
        elif key == 12 << 3 | _S:
            graph.outputs.append(read_value_info(value))
        elif key == 15 << 3 | _S:
            sparse = _sparse(value)
            graph.initializers[sparse.values.name] = sparse
        elif key == 2 << 3 | _S:
            graph = graph._replace(name=text(value))
    return graph


def _node(message: Payload, depth: int) -> Node:
    name = operator = domain = overload = ""
    inputs, outputs, attributes = [], [], {}
    for key, value in fields(message):
        if key == 1 << 3 | _S:
            inputs.append(text(value))
        elif key == 2 << 3 | _S:
            outputs.append(text(value))
        elif key == 3 << 3 | _S:
            name = text(value)
        elif key == 4 << 3 | _S:
            operator = text(value)
        elif key == 5 << 3 | _S:
            label, attribute = read_attribute(value, depth)
            attributes[label] = attribute
        elif key == 7 << 3 | _S:
            domain = _domain(text(value))
        elif key == 8 << 3 | _S:
            overload = text(value)
    return Node(name, operator, domain, overload, inputs, outputs, attributes)


def read_attribute(message: Payload, depth: int = 0) -> tuple[str, Attribute]:
    name = reference = ""
    kind, single = 0, None
    several: list[Any] = []
    for key, value in fields(message):
        if key == 1 << 3 | _S:
            name = text(value)
        elif key == 20 << 3 | _V:
            kind = value
        elif key == 3 << 3 | _V:
            single = value
        elif key == 8 << 3 | _V:
            several.append(value)
        elif key == 2 << 3 | _F32:
            (single,) = _floats(value)
        elif key in (7 << 3 | _F32, 7 << 3 | _S):
            several += _floats(value)
        elif key == 8 << 3 | _S:
            several += varints(value).tolist()
        elif key == 4 << 3 | _S:
            single = text(value)
        elif key == 9 << 3 | _S:
            several.append(text(value))
        elif key == 5 << 3 | _S:
            single = _tensor(value)
        elif key == 10 << 3 | _S:
            several.append(_tensor(value))
        elif key == 6 << 3 | _S:
            single = _graph(value, depth + 1)
        elif key == 22 << 3 | _S:
            single = _sparse(value)
        elif key == 21 << 3 | _S:
            reference = text(value)
    if single is None:  # writers that follow proto3 leave out a value of zero
        single = {1: 0.0, 2: 0, 3: ""}.get(kind, several)
    return name, Attribute(single, reference, message)


def _tensor(message: Payload) -> Tensor:
    name, element, is_external = "", 0, False
    shape: list[int] = []
    stored: dict[int, list[Payload | int]] = {}
    place: dict[str, str] = {}
    for key, value in fields(message):
        if key == 1 << 3 | _V:
            shape.append(value)
        elif key == 2 << 3 | _V:
            element = value
        elif key == 8 << 3 | _S:
            name = text(value)
        elif key in _DATA_KEYS:
            stored.setdefault(key >> 3, []).append(value)
        elif key == 1 << 3 | _S:
            shape += varints(value).tolist()
        elif key == 13 << 3 | _S:
            place.update(_entry(value))
        elif key == 14 << 3 | _V:
            is_external = value == 1
    return Tensor(name, element, shape, stored, place if is_external else None)


_DATA_KEYS = {
    number << 3 | kind
    for number, own in {4: _F32, 5: _V, 7: _V, 9: _S, 10: _F64, 11: _V}.items()
    for kind in (own, _S)
}


def _sparse(message: Payload) -> SparseTensor:
    parts: dict[int, Tensor] = {}
    shape: list[int] = []
    for key, value in fields(message):
        if key in (1 << 3 | _S, 2 << 3 | _S):
            parts[key >> 3] = _tensor(value)
        elif key in (3 << 3 | _V, 3 << 3 | _S):
            shape += [value] if isinstance(value, int) else varints(value).tolist()
    if len(parts) < 2:
        raise MalformedError("a sparse tensor lacks its values or its indices")
    return SparseTensor(parts[1], parts[2], shape)


def read_value_info(message: Payload) -> ValueInfo:
    info = dict(fields(message))
    name, type = text(info.get(1 << 3 | _S, b"")), dict(fields(info.get(2 << 3 | _S, b"")))
    if 9 << 3 | _S in type:  # an optional input is one that is always given
        type = dict(fields(dict(fields(type[9 << 3 | _S])).get(1 << 3 | _S, b"")))
    for number, kind in (4, "sequence"), (5, "map"), (8, "sparse tensor"):
        if number << 3 | _S in type:
            return ValueInfo(name, kind, 0, None)
    tensor = dict(fields(type.get(1 << 3 | _S, b"")))
    shape = None
    if 2 << 3 | _S in tensor:
        axes = [dict(fields(x)) for key, x in fields(tensor[2 << 3 | _S]) if key == 1 << 3 | _S]
        shape = [axis.get(1 << 3 | _V, text(axis.get(2 << 3 | _S, b""))) for axis in axes]
    return ValueInfo(name, "tensor", tensor.get(1 << 3 | _V, 0), shape)


def _floats(payload: Payload) -> tuple[float, ...]:
    data = whole(payload)
    if len(data) % 4:
        raise MalformedError("a list of floats is cut short")
    return struct.unpack(f"<{len(data) // 4}f", data)


def _entry(message: Payload) -> dict[str, str]:
    entry = dict(fields(message))
    return {text(entry.get(1 << 3 | _S, b"")): text(entry.get(2 << 3 | _S, b""))}


def _opset(message: Payload) -> dict[str, int]:
    entry = dict(fields(message))
    return {_domain(text(entry.get(1 << 3 | _S, b""))): entry.get(2 << 3 | _V, 1)}


def _domain(name: str) -> str:
    return "" if name == "ai.onnx" else name
