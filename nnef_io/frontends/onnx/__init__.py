"""Scans an ONNX file, and lowers its nodes to a graph."""
