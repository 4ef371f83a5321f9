"""Turns a graph into an ONNX model that onnxruntime runs.

1. `target.py` *legalizes* the graph: its rules leave only operations that the printer can write.
   `packed`, `idioms`, `recurrences`, `native` and `quantized` choose whole ONNX operators.
   `windows` and `dtypes` replace what onnxruntime lacks, which `kernels` lists.
2. `printer.py` writes each operation through a `BlockWriter`, and `sizes.py` computes symbolic
   dimensions. In their output (`nodes.py`), a *wire* is an ONNX tensor and a *block* is a graph.
3. `protos.py` names the wires and builds the ModelProto, and `files.py` adds the weights.
"""

from nnef_io.backends.onnx.files import save_onnx, to_onnx

__all__ = ["save_onnx", "to_onnx"]
