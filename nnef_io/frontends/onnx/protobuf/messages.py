"""The messages of an ONNX file, as light records.

Reading them here, and not with the onnx package, spares its import and a copy of every weight.
"""

from __future__ import annotations

import struct
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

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
    indices: Tensor | None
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
    parts = by_key(message)
    if not parts[7 << 3 | _S]:
        raise MalformedError("it holds no graph")
    functions = {function.key: function for function in map(read_function, parts[25 << 3 | _S])}
    opsets, metadata = dict(map(_opset, parts[8 << 3 | _S])), dict(map(_entry, parts[14 << 3 | _S]))
    return Model(_graph(parts[7 << 3 | _S], 0), opsets, functions, metadata)


def read_function(message: Payload) -> Function:
    found = by_key(message)
    parts = [found[number << 3 | _S] for number in range(14)]
    name, domain, overload = (_last_text(parts[number]) for number in (1, 10, 13))
    inputs, outputs = ([ValueInfo(text(x), "tensor", 0, None) for x in parts[n]] for n in (4, 5))
    body = Graph(name, [_node(node, 0) for node in parts[7]], {}, inputs, outputs, [])
    defaults: dict[str, Attribute | None] = dict.fromkeys(map(text, parts[6]))
    defaults.update(map(read_attribute, parts[11]))
    opsets = dict(map(_opset, parts[9]))
    return Function((_domain(domain), name, overload), body, defaults, opsets)


def _graph(pieces: Sequence[Payload], depth: int) -> Graph:
    if depth > _DEEPEST:
        raise MalformedError(f"its graphs nest more than {_DEEPEST} deep")
    graph = Graph("", [], {}, [], [], [])
    for key, value in merged(pieces):
        if key == 1 << 3 | _S:
            graph.nodes.append(_node(value, depth))
        elif key == 5 << 3 | _S:
            tensor = _tensor([value])
            graph.initializers[tensor.name] = tensor
        elif key == 13 << 3 | _S:
            graph.declared.append(value)
        elif key == 11 << 3 | _S:
            graph.inputs.append(read_value_info(value))
        elif key == 12 << 3 | _S:
            graph.outputs.append(read_value_info(value))
        elif key == 15 << 3 | _S:
            sparse = _sparse([value])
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
    """Its type tells the field that counts. Writers that follow proto3 leave out a zero."""
    name = reference = ""
    kind = implied = 0
    values: dict[int, list[Any]] = {}
    for key, value in fields(message):
        if key == 1 << 3 | _S:
            name = text(value)
        elif key == 20 << 3 | _V:
            kind = value
        elif key == 21 << 3 | _S:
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
    2 << 3 | _F32: (_FLOAT, _floats),
    3 << 3 | _V: (_INT, lambda x: [x]),
    4 << 3 | _S: (_STRING, lambda x: [text(x)]),
    5 << 3 | _S: (_TENSOR, lambda x: [x]),
    6 << 3 | _S: (_GRAPH, lambda x: [x]),
    7 << 3 | _F32: (_FLOATS, _floats),
    7 << 3 | _S: (_FLOATS, _floats),
    8 << 3 | _V: (_INTS, lambda x: [x]),
    8 << 3 | _S: (_INTS, lambda x: varints(x).tolist()),
    9 << 3 | _S: (_STRINGS, lambda x: [text(x)]),
    10 << 3 | _S: (_TENSORS, lambda x: [_tensor([x])]),
    22 << 3 | _S: (_SPARSE, lambda x: [x]),
}


def _tensor(pieces: Sequence[Payload]) -> Tensor:
    name, element, is_external = "", 0, False
    shape: list[int] = []
    stored: dict[int, list[Payload | int]] = {}
    place: dict[str, str] = {}
    for key, value in merged(pieces):
        if key == 1 << 3 | _V:
            shape.append(value)
        elif key == 2 << 3 | _V:
            element = value
        elif key == 8 << 3 | _S:
            name = text(value)
        elif key == 9 << 3 | _S:
            stored[9] = [value]
        elif key in _DATA_KEYS:
            stored.setdefault(key >> 3, []).append(value)
        elif key == 1 << 3 | _S:
            shape += varints(value).tolist()
        elif key == 13 << 3 | _S:
            place.update([_entry(value)])
        elif key == 14 << 3 | _V:
            is_external = value == 1
    return Tensor(name, element, shape, stored, place if is_external else None)


_DATA_KEYS = {
    number << 3 | kind
    for number, own in {4: _F32, 5: _V, 6: _S, 7: _V, 10: _F64, 11: _V}.items()
    for kind in (own, _S)
}


def strings(tensor: Tensor) -> list[str]:
    return [text(x) for x in tensor.stored.get(6, ()) if not isinstance(x, int)]


def _sparse(pieces: Sequence[Payload]) -> SparseTensor:
    parts = by_key(*pieces)
    values, indices = parts[1 << 3 | _S], parts[2 << 3 | _S]
    if not values:
        raise MalformedError("a sparse tensor lacks its values")
    shape = parts[3 << 3 | _V] + [n for x in parts[3 << 3 | _S] for n in varints(x).tolist()]
    return SparseTensor(_tensor(values), _tensor(indices) if indices else None, shape)


def read_value_info(message: Payload) -> ValueInfo:
    info = by_key(message)
    name, type = _last_text(info[1 << 3 | _S]), by_key(*info[2 << 3 | _S])
    if 9 << 3 | _S in type:  # an optional input is one that is always given
        type = by_key(*by_key(*type[9 << 3 | _S])[1 << 3 | _S])
    for number, kind in (4, "sequence"), (5, "map"), (8, "sparse tensor"):
        if number << 3 | _S in type:
            return ValueInfo(name, kind, 0, None)
    tensor = by_key(*type[1 << 3 | _S])
    pieces = tensor[2 << 3 | _S]
    shape = [*map(_extent, by_key(*pieces)[1 << 3 | _S])] if pieces else None
    return ValueInfo(name, "tensor", [0, *tensor[1 << 3 | _V]][-1], shape)


def _extent(message: Payload) -> int | str:
    given = [value for key, value in fields(message) if key in (1 << 3 | _V, 2 << 3 | _S)]
    return given[-1] if given and isinstance(given[-1], int) else _last_text(given)


def _last_text(values: Sequence[Payload]) -> str:
    return text(values[-1]) if values else ""


def _entry(message: Payload) -> tuple[str, str]:
    entry = by_key(message)
    return _last_text(entry[1 << 3 | _S]), _last_text(entry[2 << 3 | _S])


def _opset(message: Payload) -> tuple[str, int]:
    entry = by_key(message)
    return _domain(_last_text(entry[1 << 3 | _S])), [1, *entry[2 << 3 | _V]][-1]


def _domain(name: str) -> str:
    return "" if name == "ai.onnx" else name
