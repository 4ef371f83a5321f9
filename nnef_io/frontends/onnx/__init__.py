"""Reads an ONNX file, and converts its nodes to a graph of `nnef_io.ops`.

To *lower* a node is to build it from those operations (`lower/`, `control_flow/`). A node that
fails is a *blocker*: its outputs are *poisoned*, and lowering goes on to find the others. A blocker
is *invalid* if it would fail in ONNX too, as when shapes conflict. A *spec* is the user's type for
an input, and can *pin* it to a constant. To *cut* a model is to make inner tensors its inputs or
outputs. An `element` parameter is ONNX's number for an element type, and a type that NNEF lacks,
such as int4, is *narrow*. To *coerce* an axis is to declare its size, which the model then checks.

`source.py` opens the file, `importer.py` types its inputs, and `translate.py` lowers its nodes.
`blockers.py`, `suggestions.py` and `pins.py` write the refusals and their advice.
"""
