"""Proves a conversion by running the ONNX model and the written NNEF file on the same inputs."""
