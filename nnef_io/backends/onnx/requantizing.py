"""Puts a QuantizeLinear and a DequantizeLinear after each node that moves dequantized values.

Quantizing tools write this pair, which changes no value, and toolchains need it to keep the node
in integers. onnxruntime adds a missing pair itself, and from opset 21 it then fails to load a model
in int8.
"""

from __future__ import annotations

from collections import defaultdict

import numpy as np

from nnef_io.backends.onnx.nodes import Block, Call, Wire

_MOVERS = "MaxPool", "Reshape", "Slice", "Squeeze", "Transpose", "Unsqueeze"


def add_pairs(block: Block, outer: dict[Wire, list[Wire]] | None = None) -> None:
    """Insert the quantize and dequantize pairs in a block and its loop bodies.

    `outer` has the scale and zero point of each dequantized tensor around the block.
    """
    parameters = dict(outer or {})
    users: dict[Wire | None, set[str]] = defaultdict(set)
    for call in block.calls:
        for x in call.inputs:
            users[x].add(call.operator)
    calls = []
    for call in block.calls:
        calls.append(call)
        result = call.outputs[0]
        if body := call.attributes.get("body"):
            add_pairs(body, parameters)
        elif call.operator == "DequantizeLinear" and _is_reversible(call):
            parameters[result] = list(filter(None, call.inputs[1:]))
        elif call.operator in _MOVERS and call.inputs[0] in parameters:
            if users[result] == {"QuantizeLinear"} and result not in block.outputs:
                continue
            parameters[result] = shared = parameters[call.inputs[0]]
            moved, quantized = Wire(), Wire()
            call.outputs = [moved]
            calls.append(Call("QuantizeLinear", [moved, *shared], [quantized], {}, call.hint))
            calls.append(Call("DequantizeLinear", [quantized, *shared], [result], {}, call.hint))
    block.calls = calls


def _is_reversible(call: Call) -> bool:
    """Tell whether 8-bit values with one constant scale survive being quantized again."""
    if len(call.inputs) < 3:
        return False
    scale, zero = (x.data if x else None for x in call.inputs[1:])
    if scale is None or zero is None or scale.shape or zero.dtype.itemsize > 1:
        return False
    limits = np.finfo(scale.dtype)
    return bool(limits.tiny <= scale.read() <= limits.max / 256)
