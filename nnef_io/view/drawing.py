"""Describes a model's statements in Netron's JSON format."""

from __future__ import annotations

import re
from collections.abc import Mapping, Sequence
from typing import Any

from nnef_io.api.model import Model
from nnef_io.api.summary import type_as_json
from nnef_io.ir.types import TensorType
from nnef_io.syntax import tree, walk
from nnef_io.syntax.printer import format_expr

Json = dict[str, Any]

_INPUTS = ("external", "tract_core_external")
_LONGEST_ATTRIBUTE = 2000
_CATEGORIES = {  # each has a colour in Netron
    "Normalization": "norm",
    "Pool": "pool|box",
    "Layer": "conv|matmul|linear$|einsum|lstm|gru|rnn",
    "Activation": "elu|sigmoid|tanh|softmax|softplus|silu|swish|clamp",
    "Quantization": "quantize",
    "Shape": "reshape|squeeze|broadcast|tile",
    "Transform": "transpose|gather|scatter",
    "Tensor": "concat|slice|split|stack|pad",
    "Control": "scan|select",
}


def drawing(model: Model) -> Json:
    """Return the JSON with one node for each statement of the graph's body. No weight is read."""
    graph, types = model.document.graph, model.types
    signatures = {f.name: [p.name for p in f.parameters] for f in model.document.fragments}
    values: list[Json] = []
    current: dict[str, int] = {}  # tract lets a name be assigned again
    inputs, nodes = [], []
    for statement in graph.body:
        expr, targets = statement.value, walk.names(statement.target)
        operation = _operation(expr)
        node = _node(expr, operation, signatures.get(operation, ()), current)
        for name in targets:
            current[name] = len(values)
            values.append(_value(name, types.get(name), is_weight=operation == "variable"))
        results = [current[name] for name in targets]
        if operation in _INPUTS:
            inputs.append({"name": ", ".join(targets), "value": results})
        elif operation != "variable":
            outputs = [{"name": "result", "value": results}]
            nodes.append(node | {"name": ", ".join(targets), "outputs": outputs})
    ends = [{"name": end.name, "value": [current[end.name]]} for end in graph.outputs]
    return {
        "signature": "netron:nnef",
        "format": f"NNEF {model.document.version}",
        "description": f"{graph.name}, in the {model.dialect} dialect",
        "metadata": [{"name": key, "value": text} for key, text in model.metadata.items()],
        "graphs": [{"values": values, "inputs": inputs, "outputs": ends, "nodes": nodes}],
    }


def _operation(expr: tree.Expr) -> str:
    if isinstance(expr, tree.Call):
        return expr.name
    return expr.operator if isinstance(expr, tree.Unary | tree.Binary) else "="


def _node(
    expr: tree.Expr, operation: str, parameters: Sequence[str], known: Mapping[str, int]
) -> Json:
    arguments = expr.arguments if isinstance(expr, tree.Call) else [tree.Argument("value", expr)]
    inputs, attributes = [], []
    for i, argument in enumerate(arguments):
        name = argument.name or (parameters[i] if i < len(parameters) else str(i + 1))
        if read := [known[x] for x in walk.names(argument.value) if x in known]:
            inputs.append({"name": name, "value": read})
        if not (read and _is_names(argument.value)):
            text = format_expr(argument.value)[:_LONGEST_ATTRIBUTE]
            attributes.append({"name": name, "value": text, "type": "expression"})
    category = next((c for c, words in _CATEGORIES.items() if re.search(words, operation)), None)
    kind = {"name": operation, "category": category}
    return {"type": kind, "inputs": inputs, "attributes": attributes}


def _is_names(expr: tree.Expr) -> bool:
    items = expr.items if isinstance(expr, tree.ArrayExpr) else [expr]
    return all(isinstance(item, tree.Identifier) for item in items)


def _value(name: str, type: TensorType | None, is_weight: bool) -> Json:
    if (plain := type_as_json(type)) is None:
        return {"name": name}
    typed = {"type": {"dataType": plain["dtype"], "shape": {"dimensions": plain["shape"]}}}
    return {"name": name} | ({"initializer": typed} if is_weight else typed)
