"""Reads ONNX's protobuf messages without reading their weights."""
