"""Builds small graphs, and checks that the optimizer keeps their meaning."""

import numpy as np

from nnef_io import interpreter, ops
from nnef_io.ir import dims
from nnef_io.ir.builder import Builder
from nnef_io.ir.graph import Graph, Value, with_bodies
from nnef_io.ir.types import F32, TensorType
from nnef_io.passes import optimize

N = dims.symbol("N")
NHWC, NCHW = (0, 2, 3, 1), (0, 3, 1, 2)


class Maker:
    """Gives a test its inputs and seeded weights."""

    def __init__(self):
        self.b, self.inputs, self.random = Builder(), [], np.random.default_rng(0)

    def x(self, *shape, dtype=F32):
        self.inputs.append(self.b.input(TensorType(dtype, shape), f"x{len(self.inputs)}"))
        return self.inputs[-1]

    def w(self, *shape, dtype=F32, name=""):
        signs = self.random.choice([-1, 1], shape)
        return self.b.constant(signs * self.random.uniform(0.5, 3, shape), dtype, name)

    def conv(self, x=None, out=6, groups=1, bias=True, padding=0, w=None):
        x = self.x(N, 6, 6, 6) if x is None else x
        w = self.w(out, x.shape[1] // groups, 3, 3, dtype=x.dtype) if w is None else w
        return ops.conv(x, w, self.w(out, dtype=x.dtype) if bias else None, window(padding), groups)

    def deconv(self, x=None, groups=1, padding=0):
        x = self.x(N, 6, 3, 3) if x is None else x
        w = self.w(6, 2, 3, 3)
        return ops.deconv(x, w, self.w(2 * groups), window(padding, stride=2), groups)

    def bn(self, y, epsilon=0.1):
        scale, bias, mean, variance = (self.w(y.shape[1], dtype=y.dtype) for _ in range(4))
        return self.b.apply(ops.BatchNorm(epsilon), y, scale, bias, mean, abs(variance))


def window(padding=0, stride=1):
    return ops.Window((3, 3), (stride, stride), (1, 1), ((padding, padding),) * 2)


def build(function):
    m = Maker()
    results = function(m)
    outputs = [results] if isinstance(results, Value) else list(results)
    names = [f"y{i}" for i in range(len(outputs))]
    return Graph(m.inputs, m.b.nodes, outputs, [x.name for x in m.inputs], names)


def sample(graph):
    random = np.random.default_rng(1)
    shapes = ([n if isinstance(n, int) else 3 for n in x.shape] for x in graph.inputs)
    return {
        x.name: random.uniform(0 if x.dtype.kind == "u" else -3, 3, shape).astype(x.dtype)
        for x, shape in zip(graph.inputs, shapes, strict=True)
    }


def assert_close(got, want):
    assert (got.dtype, got.shape) == (want.dtype, want.shape)
    if want.dtype.kind != "f":
        np.testing.assert_array_equal(got, want)
        return
    tolerance = {2: 5e-3, 4: 1e-5, 8: 1e-12}[want.dtype.itemsize]
    largest = np.abs(want[np.isfinite(want)]).max(initial=0)
    np.testing.assert_allclose(got, want, rtol=tolerance, atol=tolerance * largest)


def optimized(graph, skip=()):
    """The optimized graph, once it has given the results of the original."""
    result = optimize(graph, skip)
    inputs = sample(graph)
    got, want = interpreter.run(result, inputs), interpreter.run(graph, inputs)
    assert list(got) == list(want)
    assert [y.type for y in result.outputs] == [y.type for y in graph.outputs]
    for name in want:
        assert_close(got[name], want[name])
    return result


def kinds(graph):
    """The operations in order, as words."""
    return " ".join(getattr(n.op, "name", type(n.op).__name__.lower()) for n in graph.nodes)


def stored_bytes(graph):
    values = (x for inner in with_bodies(graph) for x in inner.operands())
    return sum(weight.nbytes for weight in {x.data.storage for x in values if x.is_constant})
