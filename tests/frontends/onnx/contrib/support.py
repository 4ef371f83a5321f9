"""Builds a model of one node from arrays, and holds each way of running it to onnxruntime."""

import warnings

import numpy as np
import onnx
from onnx import helper, numpy_helper

import nnef_io
from tests.consumers import assert_agree, has, in_khronos, in_onnxruntime
from tests.frontends.onnx.support import assert_converts

MICROSOFT = "com.microsoft"


class Fed:
    """An input of the model. Its shape has numbers, and names or sums of names of sizes.

    `draw(random, shape, sizes)` gives its items, which are normal noise by default.
    """

    def __init__(self, *shape, dtype=np.float32, draw=None):
        self.shape, self.dtype = shape, np.dtype(dtype)
        self.draw = draw or (lambda random, shape, sizes: random.normal(size=shape))

    def declared(self, name):
        return helper.make_tensor_value_info(
            name, helper.np_dtype_to_tensor_dtype(self.dtype), self.shape
        )

    def sample(self, random, sizes):
        shape = [sizes.get(n, n) for n in self.shape]
        return np.asarray(self.draw(random, shape, sizes)).astype(self.dtype).reshape(shape)


def whole(low, high, *shape, dtype=np.int32):
    """An input of integers from `low` up to `high`, which may name a size."""

    def draw(random, shape, sizes):
        return random.integers(low, sizes.get(high, high), shape, endpoint=True)

    return Fed(*shape, dtype=dtype, draw=draw)


def given(name, *shape, dtype=np.int32):
    """An input whose items stand beside the sizes."""
    return Fed(*shape, dtype=dtype, draw=lambda random, shape, sizes: sizes[name])


def node(operator, *inputs, outputs=1, domain=MICROSOFT, **attributes):
    """An input is `Fed`, None or a constant. `outputs` is a count, or a mark for each: "x--x"."""
    names = ["" if x is None else f"in{i}" for i, x in enumerate(inputs)]
    marks = "x" * outputs if isinstance(outputs, int) else outputs
    results = [f"out{i}" if mark == "x" else "" for i, mark in enumerate(marks)]
    named = {name: x for name, x in zip(names, inputs, strict=True) if name}
    fed = {name: x for name, x in named.items() if isinstance(x, Fed)}
    graph = helper.make_graph(
        [helper.make_node(operator, names, results, domain=domain, **attributes)],
        "g",
        [x.declared(name) for name, x in fed.items()],
        [onnx.ValueInfoProto(name=name) for name in results if name],
        [numpy_helper.from_array(np.asarray(x), k) for k, x in named.items() if k not in fed],
    )
    opsets = [helper.make_opsetid("", 23), helper.make_opsetid(MICROSOFT, 1)]
    return helper.make_model(graph, ir_version=10, opset_imports=opsets), fed


def samples_of(case, sizes):
    random = np.random.default_rng(0)
    return [{name: x.sample(random, known) for name, x in case[1].items()} for known in sizes]


def assert_right(case, sizes, folder, reference=None, pinned=()):
    """In tract, `Model.run` and the way back at all the sizes, and for Khronos at the last.

    `reference` gives a sample's outputs where onnxruntime has no kernel. The `pinned` inputs are
    sizes, which Khronos must know.
    """
    source, samples = case[0], samples_of(case, sizes)
    expected = [*map(reference, samples)] if reference else in_onnxruntime(source, samples)
    assert_converts(source, folder, samples, expected)
    if not has("nnef"):
        return
    last = dict(samples[-1])
    specs = {name: ",".join(map(str, x.shape)) for name, x in last.items() if x.ndim}
    specs |= {name: f"i32={last.pop(name)}" for name in pinned}
    with warnings.catch_warnings(action="ignore", category=nnef_io.PrecisionWarning):
        nnef_io.convert(source, folder / "strict", target="khronos", inputs=specs)
    assert_agree(in_khronos(folder / "strict", [last]), expected[-1:], typed=False)
