"""What the onnx package knows of the standard's operators. Ordinary models never need it."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

import onnx

from nnef_io.errors import GraphError, UnsupportedError
from nnef_io.frontends.onnx.protobuf import messages
from nnef_io.frontends.onnx.protobuf.wire import whole

Described = tuple[int, Sequence[int | str | None]] | None
"""The element type and the shape of a tensor."""


def version_in_force(domain: str, operator: str, opset: int) -> int:
    """The opset in which an operator last changed, up to this one."""
    newest = onnx.defs.onnx_ml_opset_version() if domain else onnx.defs.onnx_opset_version()
    if opset > newest:
        raise UnsupportedError(
            f"Opset {opset} is newer than the installed onnx package, which ends at {newest}, "
            "so the operator's meaning is unknown.",
            f"upgrade onnx and nnef_io, or export the model at opset {newest} or earlier",
        )
    schema = _schema(domain, operator, opset)
    return schema.since_version if schema else opset


def has_function(node: messages.Node, opset: int) -> bool:
    schema = _schema(node.domain, node.operator, opset)
    return bool(schema and (schema.has_function or schema.has_context_dependent_function))


def function_body(
    node: messages.Node,
    attributes: Mapping[str, messages.Attribute],
    opset: int,
    types: Sequence[Described],
) -> messages.Function | None:
    """The function by which the standard defines this node, if there is one."""
    schema = _schema(node.domain, node.operator, opset)
    if schema is None:
        return None
    plain = schema.function_opset_versions
    versions = plain or schema.context_dependent_function_opset_versions
    if not versions:
        return None
    version = max((v for v in versions if v <= opset), default=min(versions))
    if plain:
        encoded = schema.get_function_with_opset_version(version)
    else:
        try:
            encoded = schema.get_context_dependent_function_with_opset_version(
                version,
                _node(node, attributes).SerializeToString(),
                [_type(type).SerializeToString() for type in types],
            )
        except Exception as error:  # the C++ layer raises several unrelated kinds
            raise GraphError(f"The standard's definition rejects it: {error}") from None
    function = messages.read_function(encoded)
    if not function.body.nodes:
        raise GraphError("The standard's definition rejects its inputs or attributes.")
    for name, attribute in schema.attributes.items():
        default = attribute.default_value.SerializeToString()
        function.defaults[name] = messages.read_attribute(default)[1] if default else None
    return function


def inferred_outputs(
    node: messages.Node,
    attributes: Mapping[str, messages.Attribute],
    opset: int,
    types: Sequence[Described],
) -> dict[str, messages.ValueInfo]:
    """The types that onnx's own inference gives a node's outputs, as far as it can."""
    schema = _schema(node.domain, node.operator, opset)
    given = {name: _type(type) for name, type in zip(node.inputs, types, strict=True) if name}
    try:
        found = onnx.shape_inference.infer_node_outputs(schema, _node(node, attributes), given)
    except Exception:  # there is no schema, or the C++ layer rejects the node
        return {}
    infos = (onnx.ValueInfoProto(name=name, type=type) for name, type in found.items())
    return {x.name: messages.read_value_info(x.SerializeToString()) for x in infos}


def _schema(domain: str, operator: str, opset: int) -> Any:
    """The schema or None. The stubs of its class lack most of its members."""
    try:
        return onnx.defs.get_schema(operator, opset, domain)
    except (onnx.defs.SchemaError, TypeError):
        return None


def _node(node: messages.Node, attributes: Mapping[str, messages.Attribute]) -> onnx.NodeProto:
    message = onnx.helper.make_node(node.operator, node.inputs, node.outputs, domain=node.domain)
    for name, attribute in attributes.items():
        message.attribute.add().ParseFromString(whole(attribute.encoded))
        message.attribute[-1].name = name
    return message


def _type(type: Described) -> onnx.TypeProto:
    return onnx.TypeProto() if type is None else onnx.helper.make_tensor_type_proto(*type)
