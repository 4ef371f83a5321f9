"""Asks the onnx package about operators' versions and types. Ordinary models never import it."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

import onnx

from nnef_io.errors import UnsupportedError
from nnef_io.frontends.onnx.protobuf import messages
from nnef_io.frontends.onnx.protobuf.wire import whole

Described = tuple[int, Sequence[int | str | None]] | None
"""A tensor's ONNX element type and shape, or None for a value that is not a known tensor."""


def version_in_force(domain: str, operator: str, opset: int) -> int:
    """Return the latest opset, up to `opset`, in which an operator's definition changed."""
    newest = onnx.defs.onnx_ml_opset_version() if domain else onnx.defs.onnx_opset_version()
    if opset > newest:
        raise UnsupportedError(
            f"Opset {opset} is newer than the installed onnx package, which ends at {newest}, "
            "so the operator's meaning is unknown.",
            f"upgrade onnx and nnef_io, or export the model at opset {newest} or earlier",
        )
    schema = _schema(domain, operator, opset)
    return schema.since_version if schema else opset


def inferred_outputs(
    node: messages.NodeMessage,
    attributes: Mapping[str, messages.Attribute],
    opset: int,
    types: Sequence[Described],
) -> dict[str, messages.ValueInfo]:
    """Return the types that onnx's shape inference finds for a node's outputs, by name."""
    return _inferred(node, attributes, opset, [_type(type) for type in types])


def inferred_from(
    node: messages.NodeMessage, opset: int, operands: Sequence[messages.ValueInfo | None]
) -> dict[str, messages.ValueInfo]:
    """Infer a node's outputs like `inferred_outputs`, from inputs that may be partly known."""
    types = []
    for x in operands:
        shape = None if x is None or x.shape is None else [n if n != "" else None for n in x.shape]
        is_tensor = x is not None and x.kind == "tensor"
        types.append(
            onnx.helper.make_tensor_type_proto(x.element, shape) if x and is_tensor else _type(None)
        )
    return _inferred(node, node.attributes, opset, types)


def _inferred(
    node: messages.NodeMessage,
    attributes: Mapping[str, messages.Attribute],
    opset: int,
    types: Sequence[onnx.TypeProto],
) -> dict[str, messages.ValueInfo]:
    schema = _schema(node.domain, node.operator, opset)
    given = {name: type for name, type in zip(node.inputs, types, strict=True) if name}
    try:
        found = onnx.shape_inference.infer_node_outputs(schema, _node(node, attributes), given)
    except Exception:  # there is no schema, or the C++ layer rejects the node
        return {}
    infos = (onnx.ValueInfoProto(name=name, type=type) for name, type in found.items())
    return {x.name: messages.read_value_info(x.SerializeToString()) for x in infos}


def _schema(domain: str, operator: str, opset: int) -> Any:
    """Return an operator's schema or None, as `Any` because onnx's stubs lack most members."""
    try:
        return onnx.defs.get_schema(operator, opset, domain)
    except (onnx.defs.SchemaError, TypeError):
        return None


def _node(
    node: messages.NodeMessage, attributes: Mapping[str, messages.Attribute]
) -> onnx.NodeProto:
    message = onnx.helper.make_node(node.operator, node.inputs, node.outputs, domain=node.domain)
    for name, attribute in attributes.items():
        message.attribute.add().ParseFromString(whole(attribute.encoded))
        message.attribute[-1].name = name
    return message


def _type(type: Described) -> onnx.TypeProto:
    return onnx.TypeProto() if type is None else onnx.helper.make_tensor_type_proto(*type)
