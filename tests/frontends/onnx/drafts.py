"""An ONNX graph under construction, whose every node has run in onnxruntime at several sizes."""

import numpy as np
from onnx import helper, numpy_helper

from tests.consumers import in_onnxruntime

OPSETS = [helper.make_opsetid("", 21)]


class Rejected(Exception):
    """onnxruntime refuses the node at some size, or rounding could decide its result."""


def described(name, array, shape=None):
    return helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(array.dtype), shape)


def nudged(array, sign):
    """Move each finite float a little, by more than rounding would."""
    if array.dtype.kind != "f":
        return array
    signs = np.random.default_rng(0).choice([-sign, sign], array.shape)
    size = np.abs(np.nan_to_num(array, posinf=0, neginf=0))
    return np.asarray(array + signs * 2e-5 * (1 + size), array.dtype)


class Draft:
    def __init__(self, random, sizes):
        self.random, self.sizes = random, sizes
        self.arrays = {}  # each tensor's value at each of the sizes
        self.inputs, self.constants, self.nodes = [], {}, []

    def choose(self, *options):
        return options[self.random.integers(len(options))]

    def integer(self, low, high):
        return int(self.random.integers(low, high + 1))

    def noise(self, *shape):
        return self.random.standard_normal(shape).astype(np.float32)

    def rank(self, x):
        return self.arrays[x][0].ndim

    def axis(self, x):
        if not self.rank(x):
            raise Rejected
        return self.integer(-self.rank(x), self.rank(x) - 1)

    def extent(self, x, axis):
        """An extent that is the same at every size."""
        if self.rank(x) <= max(axis, ~axis) or len({a.shape[axis] for a in self.arrays[x]}) > 1:
            raise Rejected
        return self.arrays[x][0].shape[axis]

    def input(self, shape):
        name = f"x{len(self.inputs)}"
        self.arrays[name] = [self.noise(*(s.get(n, n) for n in shape)) for s in self.sizes]
        self.inputs.append(described(name, self.arrays[name][0], shape))
        return name

    def indices(self):
        """Add an input of two indices that are valid on every axis that is not empty."""
        name = f"x{len(self.inputs)}"
        self.arrays[name] = [self.random.integers(-1, 1, 2) for _ in self.sizes]
        self.inputs.append(described(name, self.arrays[name][0], [2]))
        return name

    def add(self, operator, *operands, outputs=1, **attributes):
        """An operand is a name, or else a constant. Python's floats become f32."""
        inputs = [x if isinstance(x, str) else self._constant(x) for x in operands]
        names = [f"t{len(self.arrays) + i}" for i in range(outputs)]
        node = helper.make_node(operator, inputs, names, **attributes)
        for name, arrays in zip(names, self._evaluate(node), strict=True):
            self.arrays[name] = arrays
        self.nodes.append(node)
        return names[0] if outputs == 1 else names

    def model(self, outputs):
        ends = [described(name, self.arrays[name][0]) for name in outputs]
        return self._model(self.nodes, self.inputs, ends)

    def samples(self):
        names = [x.name for x in self.inputs]
        return [{x: self.arrays[x][i] for x in names} for i in range(len(self.sizes))]

    def _constant(self, items):
        array = np.asarray(items)
        name = f"c{len(self.constants)}"
        self.constants[name] = array.astype(np.float32) if array.dtype == np.float64 else array
        return name

    def _model(self, nodes, inputs, outputs):
        used = dict.fromkeys(x for node in nodes for x in node.input if x in self.constants)
        weights = [numpy_helper.from_array(self.constants[name], name) for name in used]
        graph = helper.make_graph(nodes, "g", inputs, outputs, weights)
        return helper.make_model(graph, opset_imports=OPSETS, ir_version=10)

    def _evaluate(self, node):
        inner = (x for a in node.attribute for n in a.g.node for x in n.input)
        live = [x for x in dict.fromkeys([*node.input, *inner]) if x in self.arrays]
        exact = [{x: self.arrays[x][i] for x in live} for i in range(len(self.sizes))]
        moved = [{x: nudged(a, s) for x, a in f.items()} for s in (1, -1) for f in exact]
        ends = [helper.make_empty_tensor_value_info(name) for name in node.output]
        alone = self._model([node], [described(x, self.arrays[x][0]) for x in live], ends)
        try:
            results = in_onnxruntime(alone, exact + moved)
        except Exception:
            raise Rejected from None
        for results_of_size, others in zip(results[: len(exact)] * 3, results, strict=True):
            for y, other in zip(results_of_size, others, strict=True):
                is_sound = 0 < y.size < 20_000 and y.ndim < 7 and np.abs(y).max() < 1000
                if not (is_sound and y.shape == other.shape and np.allclose(y, other, 2e-3, 2e-3)):
                    raise Rejected
        return zip(*results[: len(exact)], strict=True)
