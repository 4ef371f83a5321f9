"""Puts a QuantizeLinear and a DequantizeLinear after each node that moves dequantized values.

The pair changes no value, but compilers need it to run the node in integers. onnxruntime adds a
missing pair itself, and from opset 21 it then fails to load a model in int8.
"""

from __future__ import annotations

from collections import defaultdict

import numpy as np

from nnef_io.backends.onnx.nodes import Block, OnnxNode, Wire

_MOVERS = "MaxPool", "Reshape", "Slice", "Squeeze", "Transpose", "Unsqueeze"


def add_pairs(block: Block, outer: dict[Wire, list[Wire]] | None = None) -> None:
    """Insert the quantize and dequantize pairs in a block and its loop bodies.

    `outer` has the scale and zero point of each dequantized tensor around the block.
    """
    parameters = dict(outer or {})
    users: dict[Wire | None, set[str]] = defaultdict(set)
    for node in block.nodes:
        for x in node.inputs:
            users[x].add(node.operator)
    nodes = []
    for node in block.nodes:
        nodes.append(node)
        result = node.outputs[0]
        if body := node.attributes.get("body"):
            add_pairs(body, parameters)
        elif node.operator == "DequantizeLinear" and _is_reversible(node):
            parameters[result] = list(filter(None, node.inputs[1:]))
        elif node.operator in _MOVERS and node.inputs[0] in parameters:
            if users[result] == {"QuantizeLinear"} and result not in block.outputs:
                continue
            parameters[result] = shared = parameters[node.inputs[0]]
            moved, quantized = Wire(), Wire()
            node.outputs = [moved]
            nodes += [
                OnnxNode("QuantizeLinear", [moved, *shared], [quantized], {}, node.hint),
                OnnxNode("DequantizeLinear", [quantized, *shared], [result], {}, node.hint),
            ]
    block.nodes = nodes


def _is_reversible(node: OnnxNode) -> bool:
    """Tell whether 8-bit values with one constant scale survive being quantized again."""
    if len(node.inputs) < 3:
        return False
    scale, zero = (x.data if x else None for x in node.inputs[1:])
    if scale is None or zero is None or scale.shape or zero.dtype.itemsize > 1:
        return False
    limits = np.finfo(scale.dtype)
    return bool(limits.tiny <= scale.read() <= limits.max / 256)
