"""Protobuf's rules for fields that are split, repeated or unknown. The onnx package judges."""

import numpy as np
import onnx
import pytest
from onnx import helper, numpy_helper

import nnef_io
from tests.consumers import assert_agree, in_onnxruntime
from tests.frontends.onnx.support import model, noise, samples_for


def varint(number):
    return bytes([number]) if number < 128 else bytes([number & 127 | 128]) + varint(number >> 7)


def field(number, *parts):
    data = b"".join(x if isinstance(x, bytes) else x.SerializeToString() for x in parts)
    return varint(number << 3 | 2) + varint(len(data)) + data


def group(number, content):
    return varint(number << 3 | 3) + content + varint(number << 3 | 4)


def without(message, name):
    rest = type(message)()
    rest.CopyFrom(message)
    rest.ClearField(name)
    return rest


BASE = model("(float[N,2] x) => (float[] y) { y = Add(x, w) }", w=noise(2))
HEAD, GRAPH = without(BASE, "graph"), BASE.graph
(W,), (X,) = GRAPH.initializer, GRAPH.input
OTHER = noise(2, seed=1).tobytes()
VALUE = onnx.AttributeProto(name="value", type=onnx.AttributeProto.TENSOR)
ALPHA = onnx.AttributeProto(name="alpha", type=onnx.AttributeProto.FLOAT, f=0.5, i=3)
GRAPHS = {
    "a graph in two pieces": field(7, without(GRAPH, "node")) + field(7, field(1, GRAPH.node[0])),
    "raw data given twice": field(7, without(GRAPH, "initializer"), field(5, W, field(9, OTHER))),
    "a group that holds a graph": field(7, GRAPH) + group(99, group(98, b"") + field(7, GRAPH)),
    "a type in two pieces": field(
        7, without(GRAPH, "input"), field(11, X, field(2, field(6, b"TENSOR")))
    ),
    "an attribute's tensor in two pieces": field(
        7,
        without(without(GRAPH, "initializer"), "node"),
        field(
            1,
            helper.make_node("Constant", [], ["w"]),
            field(5, VALUE, field(5, without(W, "raw_data")), field(5, field(9, OTHER))),
        ),
        field(1, GRAPH.node[0]),
    ),
    "an attribute with a field of another type": field(
        7, without(GRAPH, "node"), field(1, helper.make_node("Elu", ["x"], ["y"]), field(5, ALPHA))
    ),
}


@pytest.mark.parametrize("name", GRAPHS)
def test_read_as_protobuf_reads_it(name, tmp_path):
    data = HEAD.SerializeToString() + GRAPHS[name]
    (tmp_path / "m.onnx").write_bytes(data)
    parsed, samples = onnx.load_from_string(data), samples_for(BASE)
    for attribute in (a for node in parsed.graph.node for a in node.attribute):
        attribute.ClearField("i")
    converted = nnef_io.convert(tmp_path / "m.onnx")
    assert_agree([converted.run(x).values() for x in samples], in_onnxruntime(parsed, samples))


@pytest.mark.parametrize("tail", [varint(99 << 3 | 3), varint(99 << 3 | 4)])
def test_half_a_group_is_damage(tail, tmp_path):
    (tmp_path / "m.onnx").write_bytes(BASE.SerializeToString() + tail)
    with pytest.raises(nnef_io.FileError, match=r"truncated|damaged"):
        nnef_io.convert(tmp_path / "m.onnx")


@pytest.mark.parametrize("dtype", ["int8", "float16", "int64", "uint64"])
def test_a_typed_field_of_many_windows(dtype):
    items = np.random.default_rng(0).integers(0, 256, 100_000 * 8, np.uint8).view(dtype)[:100_000]
    items = np.nan_to_num(items)
    name = helper.tensor_dtype_to_string(numpy_helper.from_array(items).data_type)[12:].lower()
    source = model(f"(int64[N] x) => ({name}[] y) {{ y = Gather(w, x) }}")
    element = numpy_helper.from_array(items).data_type
    source.graph.initializer.append(helper.make_tensor("w", element, items.shape, items))
    assert not source.graph.initializer[0].raw_data
    np.testing.assert_array_equal(nnef_io.convert(source).tensors["w"], items)
