"""Builds graphs, writes them as strict NNEF, and runs them in the real consumers."""

import warnings
from dataclasses import dataclass

import numpy as np

from nnef_io.container.writer import write_container
from nnef_io.errors import PrecisionWarning
from nnef_io.ir.builder import Builder
from nnef_io.ir.graph import Graph, Origin, Value, live_nodes
from nnef_io.ir.types import TensorType
from nnef_io.model.options import WriteOptions
from tests.consumers import outcome


def as_standard(x):
    """Convert an input to the dtype that a standard file declares for it."""
    return x.astype({"f": "f4", "b": "?", "i": "i8", "u": "i8"}[x.dtype.kind])


def run_all(consumer, jobs):
    """Return the outcome of each (folder, inputs) in `nnef` or `tract`."""
    return [outcome(consumer, path, [*map(as_standard, xs)]) for path, xs in jobs]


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
        written = WriteOptions.of({"target": "khronos", **options}).consumer().write(graph)
    return Strict(dict(written.members), written.notes, [str(w.message) for w in caught])


def assert_same(got, expected, tolerance=2e-5):
    assert not isinstance(got, str), got
    for ours, right in zip(got, expected, strict=True):
        assert ours.shape == right.shape
        assert ours.dtype.kind in {"f": "f", "b": "bf"}.get(right.dtype.kind, "if")
        if right.dtype.kind == "f":
            close = max(tolerance, 4e-3) if right.dtype == "f2" else tolerance
            np.testing.assert_allclose(ours, right, rtol=close, atol=close)
        else:
            np.testing.assert_array_equal(ours, right)
