"""Convert ONNX models to NNEF and back."""

__version__ = "0.1.0"
