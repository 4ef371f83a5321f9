"""Holds the back ends, each of which writes a graph for one consumer: tract, Khronos or ONNX.

A back end first *legalizes* the graph: it rewrites it, in stages, until only operations that the
consumer supports are left. Then it prints it. `target` drives those stages. `packed`, `qlinear` and
`shared` hold rules that several back ends use, and `nnef/` prints NNEF text.
"""
