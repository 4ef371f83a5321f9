"""Names, weights and files."""

import tracemalloc
from dataclasses import dataclass

import numpy as np
import onnx
import pytest

from nnef_io import ops
from nnef_io.backends.onnx import files, save_onnx, to_onnx
from nnef_io.errors import ConversionError, FileError
from nnef_io.ir.dims import symbol
from nnef_io.ir.graph import Origin
from nnef_io.ir.op import Op
from nnef_io.ir.types import F32
from nnef_io.weights.stores import open_file
from nnef_io.weights.tensors import BlobWeight
from tests.backends.onnx.support import agree, exported, feed, graph_of, numbers, session_of

N = symbol("batch")


def layers(x):
    for i in range(3):
        weights = x.builder.constant(numbers("f4", 30, 30, seed=i) / 5, name=f"w{i}")
        x = ops.tanh(ops.matmul(x, weights) + x.builder.constant(numbers("f4", 30), name="bias"))
    return x


def test_names_shapes_and_metadata_are_kept():
    def build(x):
        x.builder.origin = Origin("/layer/Relu", "Relu")
        hidden = ops.relu(x)
        hidden.name = "out:0"
        return {"out:0": ops.concat([hidden, x], 0)}

    graph = graph_of(build, (F32, [N, 3]))
    graph.input_names = ["in put/é"]
    model = to_onnx(graph, {"author": "me"})
    onnx.checker.check_model(model, full_check=True)
    session = session_of(model)
    assert [(x.name, x.shape) for x in session.get_inputs()] == [("in put/é", ["batch", 3])]
    assert [(y.name, y.shape) for y in session.get_outputs()] == [("out:0", ["2*batch", 3])]
    assert session.get_modelmeta().custom_metadata_map == {"author": "me"}
    assert [node.name for node in model.graph.node] == ["/layer/Relu", "/layer/Relu_2"]


def test_outputs_may_be_inputs_constants_or_each_other():
    def build(x):
        y, one = -x, x.builder.constant(1.0, F32)
        return {"x0": x, "copy": x, "a": y, "b": y, "one": one, "again": one, "sum": y + one}

    graph = graph_of(build, (F32, [N]))
    agree(graph, [numbers("f4", 3)])
    assert [y.name for y in exported(graph).graph.output] == graph.output_names


def test_a_weight_is_stored_once_whatever_its_shapes():
    def build(x):
        table = x.builder.constant(numbers("f4", 30, 30), name="table")
        return [ops.matmul(x, table), ops.matmul(x, ops.reshape(table, [3, 30, 10]))]

    graph = graph_of(build, (F32, [N, 30]))
    agree(graph, [numbers("f4", 2, 30)])
    assert [t.name for t in exported(graph).graph.initializer if len(t.raw_data) > 99] == ["table"]


def test_random_numbers_and_rms_norm_run_in_one_model():
    def build(x):
        noise = x.builder.apply(ops.Random("uniform", (0, 1), x.shape, F32))
        return x.builder.apply(ops.RmsNorm(1, 0), x + noise)

    session = session_of(exported(graph_of(build, (F32, [N, 30]))))
    (y,) = session.run(None, feed(numbers("f4", 2, 30)))
    np.testing.assert_allclose((y * y).mean(1), 1, rtol=1e-5)


def test_depth_is_no_obstacle():
    def build(x):
        for _ in range(3000):
            x = -x
        return x

    assert len(to_onnx(graph_of(build, (F32, [N]))).graph.node) == 3000


@dataclass(frozen=True)
class Strange(Op):
    def infer(self, x):
        return x


def test_every_blocker_is_named_and_nothing_is_written(tmp_path):
    def build(x):
        for name in "first", "second":
            x.builder.origin = Origin(name, "strange")
            x = ops.relu(x.builder.apply(Strange(), x))
        return x

    with pytest.raises(ConversionError) as caught:
        save_onnx(graph_of(build, (F32, [N])), tmp_path / "m.onnx")
    assert [blocker.node for blocker in caught.value.blockers] == ["first", "second"]
    assert not list(tmp_path.iterdir())


def test_the_file_is_the_model(tmp_path):
    graph, heard = graph_of(layers, (F32, [N, 30])), []
    paths = save_onnx(graph, tmp_path / "m.onnx", {"k": "v"}, lambda *counts: heard.append(counts))
    assert paths == list(tmp_path.iterdir())
    assert onnx.load(paths[0]) == to_onnx(graph, {"k": "v"})
    assert heard[-1] == (3 * 4 * 930,) * 2


def test_weights_go_outside_a_file_that_would_be_too_large(tmp_path, monkeypatch):
    monkeypatch.setattr(files, "LARGEST_FILE", 5000)
    graph, inputs = graph_of(layers, (F32, [N, 30])), feed(numbers("f4", 2, 30))
    model, data = save_onnx(graph, tmp_path / "m.onnx")
    assert sorted(tmp_path.iterdir()) == [model, tmp_path / "m.onnx.data"] == [model, data]
    assert model.stat().st_size < 5000
    onnx.checker.check_model(model, full_check=True)
    expected = session_of(to_onnx(graph)).run(None, inputs)
    np.testing.assert_array_equal(session_of(model).run(None, inputs), expected)


def stored_sum(path, items):
    weight = BlobWeight(open_file(path).blob().part(0, 4 * items), F32, [items])
    return graph_of(lambda x: x + x.builder.constant(weight), (F32, [items]))


def test_weights_are_streamed(tmp_path):
    (tmp_path / "weights").write_bytes(bytes(32 << 20))
    graph = stored_sum(tmp_path / "weights", 8 << 20)
    tracemalloc.start()
    try:
        save_onnx(graph, tmp_path / "m.onnx")
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert peak < 8 << 20 < (tmp_path / "m.onnx").stat().st_size / 4


@pytest.mark.parametrize("largest", [1000, 10**9])
def test_a_failure_leaves_the_old_file(tmp_path, monkeypatch, largest):
    monkeypatch.setattr(files, "LARGEST_FILE", largest)
    (tmp_path / "weights").write_bytes(bytes(100))
    (tmp_path / "m.onnx").write_bytes(b"old")
    with pytest.raises(FileError, match="truncated"):
        save_onnx(stored_sum(tmp_path / "weights", 1000), tmp_path / "m.onnx")
    assert sorted(path.name for path in tmp_path.iterdir()) == ["m.onnx", "weights"]
    assert (tmp_path / "m.onnx").read_bytes() == b"old"
