"""Builds graphs, writes them as strict NNEF, and runs them in the real consumers."""

import importlib.util
import os
import pickle
import subprocess
import sys
import warnings
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pytest

from nnef_io.backends.nnef.writer import write_graph
from nnef_io.container.writer import write_container
from nnef_io.errors import PrecisionWarning
from nnef_io.ir.builder import Builder
from nnef_io.ir.graph import Graph, Origin, Value, live_nodes
from nnef_io.ir.types import TensorType

# Each model runs in a fork of its own, because both consumers can abort.
_CHILD = """
import os, pickle, sys, numpy
consumer, jobs = pickle.load(sys.stdin.buffer)
peer = __import__(consumer)

def typed(inputs, integer):
    return [x.astype({"f": "f4", "b": "?"}.get(x.dtype.kind, integer)) for x in inputs]

def khronos(path, inputs):
    graph = peer.load_graph(path)
    own = sorted({op.name for op in graph.operations} - peer.StandardOperations)
    peer.infer_shapes(peer.load_graph(path, lowered=own))
    with peer.Session(path, lowered=own) as session:
        return list(session(*typed(inputs, "i4")))

def tract(path, inputs):
    return [y.to_numpy() for y in peer.nnef().load(path).into_runnable().run(typed(inputs, "i8"))]

for path, inputs in jobs:
    if not os.fork():
        try:
            result = (khronos if consumer == "nnef" else tract)(path, inputs)
        except Exception as error:
            result = repr(error)[:500]
        with open(f"{path}.{consumer}", "wb") as file:
            pickle.dump(result, file)
        os._exit(0)
    os.wait()
"""


def run_all(consumer, jobs):
    """For each (folder, inputs), the outputs in `nnef` or `tract`, or else why there are none."""
    if not hasattr(os, "fork") or importlib.util.find_spec(consumer) is None:
        pytest.skip(f"needs {consumer}")
    request = pickle.dumps((consumer, [(str(path), inputs) for path, inputs in jobs]))
    subprocess.run([sys.executable, "-c", _CHILD], input=request, check=True, timeout=600)
    answers = [Path(f"{path}.{consumer}") for path, _ in jobs]
    return [pickle.loads(path.read_bytes()) if path.exists() else "aborted" for path in answers]


def graph_of(function, *inputs):
    """The graph of a function of arrays or types. Each node is its own origin."""
    b = Builder()
    types = [x if isinstance(x, TensorType) else TensorType(x.dtype, x.shape) for x in inputs]
    values = [b.input(type, f"x{i}") for i, type in enumerate(types)]
    results = function(*values)
    outputs = [results] if isinstance(results, Value) else list(results)
    nodes = live_nodes(b.nodes, outputs)
    for i, node in enumerate(nodes):
        node.origin = Origin(f"node{i}", type(node.op).__name__, node.inputs)
    names = [f"y{i}" for i in range(len(outputs))]
    return Graph(values, nodes, outputs, [x.name for x in values], names)


@dataclass
class Strict:
    files: dict
    notes: list
    warnings: list

    @property
    def text(self):
        return bytes(self.files["graph.nnef"].read()).decode()

    def save(self, path):
        write_container(path, list(self.files.items()))
        return path


def strict(graph, **options):
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("error")
        warnings.simplefilter("always", PrecisionWarning)
        written = write_graph(graph, "khronos", **options)
    return Strict(dict(written.members), written.notes, [str(w.message) for w in caught])


def assert_same(got, expected, tolerance=2e-5):
    assert not isinstance(got, str), got
    for ours, right in zip(got, expected, strict=True):
        assert ours.shape == right.shape
        assert ours.dtype.kind == right.dtype.kind.replace("u", "i")
        if right.dtype.kind == "f":
            close = max(tolerance, 4e-3) if right.dtype == "f2" else tolerance
            np.testing.assert_allclose(ours, right, rtol=close, atol=close)
        else:
            np.testing.assert_array_equal(ours, right)
