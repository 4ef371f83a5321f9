"""Builds small graphs, and compares their export in onnxruntime with the numpy interpreter."""

import os

import numpy as np
import onnx
import pytest

from nnef_io import interpreter
from nnef_io.backends.onnx import to_onnx
from nnef_io.ir.builder import Builder
from nnef_io.ir.dims import symbol
from nnef_io.ir.graph import Graph, Value, live_nodes
from nnef_io.ir.types import TensorType

onnxruntime = pytest.importorskip("onnxruntime")

OPSET = int(os.environ.get("NNEF_IO_OPSET", 0)) or None
TOLERANCES = {2: 1e-2, 4: 1e-4, 8: 1e-12}


def graph_of(build, *types):
    """The graph of `build`, which gives a value, a list of them, or a dict by output name."""
    b = Builder()
    inputs = [b.input(TensorType(np.dtype(dtype), tuple(shape))) for dtype, shape in types]
    results = build(*inputs)
    if not isinstance(results, dict):
        values = [results] if isinstance(results, Value) else results
        results = {f"y{i}": value for i, value in enumerate(values)}
    outputs = list(results.values())
    names = [f"x{i}" for i in range(len(inputs))]
    return Graph(inputs, live_nodes(b.nodes, outputs), outputs, names, list(results))


def types_of(arrays, symbolic):
    """With `symbolic`, each extent in it has a symbol in its place."""
    return [(x.dtype, [symbol(f"n{n}") if n in symbolic else n for n in x.shape]) for x in arrays]


def session_of(model, optimized=True):
    options = onnxruntime.SessionOptions()
    options.log_severity_level = 4
    options.intra_op_num_threads = 1
    if not optimized:
        options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    source = model.SerializeToString() if isinstance(model, onnx.ModelProto) else str(model)
    return onnxruntime.InferenceSession(source, options)


def exported(graph, opset=OPSET):
    model = to_onnx(graph, opset=opset)
    onnx.checker.check_model(model, full_check=True)
    return model


def feed(*arrays):
    return {f"x{i}": np.asarray(x) for i, x in enumerate(arrays)}


def agree(graph, *samples, tolerance=None, opset=OPSET):
    """Check the export on each list of inputs, and return the names of its operators."""
    model = exported(graph, opset)
    session = session_of(model)
    for arrays in samples:
        expected = interpreter.run(graph, feed(*arrays))
        results = session.run(None, feed(*arrays))
        for (name, want), got in zip(expected.items(), results, strict=True):
            assert (got.dtype, got.shape) == (want.dtype, want.shape), name
            if want.dtype.kind == "f":
                limit = tolerance or TOLERANCES[want.itemsize]
                np.testing.assert_allclose(got, want, limit, limit, err_msg=name)
            else:
                np.testing.assert_array_equal(got, want, err_msg=name)
    return [node.op_type for node in model.graph.node]


def check(build, *arrays, symbolic=(), **options):
    return agree(graph_of(build, *types_of(arrays, symbolic)), arrays, **options)


def numbers(dtype, *shape, seed=0):
    """Seeded items. Integers span their whole range."""
    dtype, random = np.dtype(dtype), np.random.default_rng([seed, *shape])
    if dtype.kind == "f":
        return np.asarray(random.standard_normal(shape), dtype)
    if dtype.kind == "b":
        return np.asarray(random.random(shape) < 0.5)
    limits = np.iinfo(dtype)
    return np.asarray(random.integers(limits.min, limits.max, shape, dtype, endpoint=True))
