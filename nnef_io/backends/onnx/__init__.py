"""Turns a graph into an ONNX model that onnxruntime runs."""

from nnef_io.backends.onnx.files import save_onnx, to_onnx

__all__ = ["save_onnx", "to_onnx"]
